/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The input's first byte chooses the side and the descriptors, and the rest is the handshake
 * that a local process sends. Its hello is the same as the one that comes over verbs.
 */
#include <sys/socket.h>

#include "transport/shm/internal.h"
#include "victim.h"

enum choice {
	REPLY = 1 << 0, /* To the victim's request, rather than a request to the victim. */
	WITH_DOORBELL = 1 << 1,
	WITH_RINGS = 1 << 2,
	SHORT_RINGS = 1 << 3,
};

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length);

static int new_segment(size_t size)
{
	void *mapping;
	int fd;

	REQUIRE(!weft_segment_create("fuzz", size, &fd, &mapping));
	weft_segment_unmap(mapping, size);
	return fd;
}

static void send_handshake(int socket, unsigned choices, const uint8_t *bytes, size_t length)
{
	int fds[] = {new_segment(sizeof(uint64_t)),
		     new_segment((choices & SHORT_RINGS ? 1 : 2) * sizeof(struct weft_ring))};
	size_t size = choices & WITH_DOORBELL ? (choices & WITH_RINGS ? 2 : 1) * sizeof(int) : 0;
	union {
		struct cmsghdr rights;
		char bytes[CMSG_SPACE(sizeof(fds))];
	} space = {.bytes = {0}};
	struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes, length},
				 .msg_iovlen = 1,
				 .msg_control = &space,
				 .msg_controllen = size ? CMSG_SPACE(size) : 0};

	space.rights = (struct cmsghdr){CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
	memcpy(CMSG_DATA(&space.rights), fds, size);
	REQUIRE(sendmsg(socket, &message, MSG_NOSIGNAL) == (ssize_t)length);
	weft_fd_close(fds[0]);
	weft_fd_close(fds[1]);
}

static int listen_somewhere(struct weft_address *address)
{
	int listener;

	*address = weft_address_loopback(AF_INET);
	do
		address->port++;
	while ((listener = weft_socket_open(WEFT_RELIABLE, address, true)) == -FI_EADDRINUSE);
	REQUIRE(!listen(listener, 8));
	return listener;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length)
{
	struct weft_address address;
	struct victim victim;
	int listener, socket;

	if (!length)
		return 0;
	victim_open(&victim);
	listener = listen_somewhere(&address);
	victim_start_work(&victim, &address);
	socket = *input & REPLY ? accept(listener, NULL, NULL)
				: weft_socket_open(WEFT_RELIABLE,
						   weft_endpoint_address(victim.endpoint), false);
	send_handshake(socket, *input, input + 1, length - 1);
	weft_worker_control(victim.worker);
	weft_worker_progress(victim.worker);
	victim_close(&victim);
	weft_socket_close(socket);
	weft_socket_close(listener);
	return 0;
}
