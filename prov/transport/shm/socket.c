/* SPDX-License-Identifier: BSD-2-Clause */
/* The abstract Unix sockets over which peers find each other and pass their shared memory. */
#include <poll.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#include "internal.h"
#include "weft/base/fork.h"

union fd_space {
	struct cmsghdr alignment;
	char bytes[CMSG_SPACE(WEFT_FD_COUNT * sizeof(int))];
};

static socklen_t name_for(enum weft_service service, const struct weft_address *address,
			  struct sockaddr_un *name)
{
	static const char *const services[] = {
		[WEFT_RELIABLE] = "rdm", [WEFT_CONNECTED] = "msg", [WEFT_DATAGRAM] = "dgram"};

	/* The leading zero byte makes the name abstract. */
	*name = (struct sockaddr_un){.sun_family = AF_UNIX};
	int length = snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "weft/%s/%s",
			      services[service], weft_address_text(address).text);
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

int weft_socket_open(enum weft_service service, const struct weft_address *address, bool binding)
{
	int fd = weft_withheld_socket(AF_UNIX, SOCK_SEQPACKET);
	struct sockaddr_un name;
	socklen_t length = name_for(service, address, &name);

	if (fd < 0)
		return weft_failed(FI_LOG_EP_CTRL, "socket");
	if (!(binding ? bind(fd, (struct sockaddr *)&name, length)
		      : connect(fd, (struct sockaddr *)&name, length)))
		return fd;
	int error = errno;
	weft_socket_close(fd);
	return weft_negative(-error);
}

int weft_socket_connect(const struct weft_connect_params *params)
{
	struct weft_address wildcard = {.family = params->to->family, .port = params->to->port};
	struct weft_address loopback = weft_address_loopback(params->to->family);
	int socket = weft_socket_open(params->service, params->to, false);

	if (socket != -FI_ECONNREFUSED || !params->to_this_host ||
	    weft_address_is_loopback(params->to))
		return socket;
	socket = weft_socket_open(params->service, &wildcard, false);
	if (socket != -FI_ECONNREFUSED || params->service != WEFT_CONNECTED)
		return socket;
	/* In a domain without a device, that is where a passive endpoint takes all callers. */
	loopback.port = params->to->port;
	return weft_socket_open(params->service, &loopback, false);
}

int weft_socket_check_peer(int socket, pid_t *pid)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return weft_failed(FI_LOG_EP_CTRL, "getsockopt(SO_PEERCRED)");
	if (peer.uid != geteuid())
		return weft_refuse(FI_EACCES, FI_LOG_EP_CTRL,
				   "no shared memory with process %d: it belongs to user %u",
				   peer.pid, peer.uid);
	*pid = peer.pid;
	return 0;
}

bool weft_socket_has_hung_up(int socket)
{
	return poll(&(struct pollfd){.fd = socket, .events = POLLRDHUP}, 1, 0) > 0;
}

void weft_socket_close(int socket)
{
	if (socket < 0)
		return;
	shutdown(socket, SHUT_RDWR);
	weft_withheld_close(socket);
}

int weft_handshake_send(int socket, struct weft_handshake *handshake,
			const struct weft_private_data *private_data, const int *fds,
			size_t fd_count)
{
	struct iovec body = {handshake, sizeof(*handshake)};
	struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1};
	union fd_space space = {.bytes = {0}};

	handshake->magic = WEFT_HANDSHAKE_MAGIC;
	handshake->private_data_length = (uint8_t)private_data->length;
	memcpy(handshake->private_data, private_data->bytes, private_data->length);
	if (fd_count) {
		struct cmsghdr *rights = &space.alignment;

		message.msg_control = space.bytes;
		message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
		rights->cmsg_level = SOL_SOCKET;
		rights->cmsg_type = SCM_RIGHTS;
		rights->cmsg_len = CMSG_LEN(fd_count * sizeof(int));
		memcpy(CMSG_DATA(rights), fds, fd_count * sizeof(int));
	}
	if (sendmsg(socket, &message, MSG_NOSIGNAL) >= 0)
		return 0;
	/* The kernel caps the descriptors that a user has in flight; peers will collect theirs. */
	if (errno == ETOOMANYREFS)
		return -FI_EAGAIN;
	return errno == EPIPE ? -FI_ECONNRESET : weft_negative(-errno);
}

static void collect_fds(struct msghdr *message, int fds[WEFT_FD_COUNT])
{
	struct cmsghdr *rights = CMSG_FIRSTHDR(message);

	if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS)
		memcpy(fds, CMSG_DATA(rights),
		       weft_min(rights->cmsg_len - CMSG_LEN(0), WEFT_FD_COUNT * sizeof(int)));
}

int weft_handshake_receive(int socket, struct weft_handshake *handshake,
			   struct weft_private_data *private_data, int fds[WEFT_FD_COUNT])
{
	struct iovec body = {handshake, sizeof(*handshake)};
	union fd_space space;
	struct msghdr message = {.msg_iov = &body,
				 .msg_iovlen = 1,
				 .msg_control = space.bytes,
				 .msg_controllen = sizeof(space.bytes)};
	ssize_t length = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);

	fds[WEFT_FD_SEGMENT] = fds[WEFT_FD_RINGS] = -1;
	/* A reset is reported once, ahead of what the peer sent before it left. */
	if (length < 0)
		return errno == ECONNRESET || errno == EINTR ? -FI_EAGAIN : weft_negative(-errno);
	if (!length)
		return -FI_ECONNRESET;
	collect_fds(&message, fds);
	if (message.msg_flags & MSG_CTRUNC)
		return weft_refuse(FI_EMFILE, FI_LOG_EP_CTRL,
				   "no descriptor left for shared memory; raise ulimit -n");
	if (length != sizeof(*handshake) || handshake->magic != WEFT_HANDSHAKE_MAGIC ||
	    handshake->private_data_length > WEFT_PRIVATE_DATA_MAX ||
	    handshake->doorbell_bit >= WEFT_DOORBELL_BITS)
		return weft_refuse(FI_ENOPROTOOPT, FI_LOG_EP_CTRL,
				   "a local peer speaks another version of the shm protocol");
	private_data->length = handshake->private_data_length;
	memcpy(private_data->bytes, handshake->private_data, private_data->length);
	return 0;
}
