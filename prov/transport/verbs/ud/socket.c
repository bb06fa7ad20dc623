/* SPDX-License-Identifier: BSD-2-Clause */
/* The UD queue pair that handshakes pass through. */
#include <errno.h>
#include <poll.h>
#include <sys/mman.h>

#include "internal.h"
#include "weft/mem/pages.h"

#define QKEY 0x77656674 /* "weft" */
#define SEND_PATIENCE_MS 100
#define ABSENCE_PER_SEARCH 3
#define WARY_MS 10000

struct weft_ud_buffers {
	struct weft_ud_message sends[WEFT_UD_SENDS];
	struct {
		struct ibv_grh routing_header;
		struct weft_ud_message message;
	} receives[WEFT_UD_RECEIVES];
};

static int post_receive(struct weft_ud_socket *socket, uint64_t index)
{
	struct ibv_sge piece = {(uintptr_t)&socket->buffers->receives[index],
				sizeof(*socket->buffers->receives), socket->mr->lkey};
	struct ibv_recv_wr request = {.wr_id = index, .sg_list = &piece, .num_sge = 1}, *refused;

	return ibv_post_recv(socket->qp, &request, &refused);
}

static bool create_queues(struct weft_ud_socket *socket)
{
	struct ibv_context *context = socket->pd->context;

	socket->channel = ibv_create_comp_channel(context);
	if (!socket->channel || weft_fd_set_nonblocking(socket->channel->fd))
		return false;
	socket->receive_cq = ibv_create_cq(context, WEFT_UD_RECEIVES, NULL, socket->channel, 0);
	socket->send_cq = ibv_create_cq(context, WEFT_UD_SENDS, NULL, NULL, 0);
	if (!socket->receive_cq || !socket->send_cq)
		return false;
	socket->qp = ibv_create_qp(
		socket->pd,
		&(struct ibv_qp_init_attr){.qp_type = IBV_QPT_UD,
					   .send_cq = socket->send_cq,
					   .recv_cq = socket->receive_cq,
					   .cap = {WEFT_UD_SENDS, WEFT_UD_RECEIVES, 1, 1, 0}});
	return socket->qp;
}

/* A parent that forks must keep the pages that the device writes to. */
static bool register_buffers(struct weft_ud_socket *socket)
{
	size_t size = sizeof(*socket->buffers);

	socket->buffers = weft_pages_map(&size);
	if (!socket->buffers || madvise(socket->buffers, size, MADV_DONTFORK))
		return false;
	socket->mr = ibv_reg_mr(socket->pd, socket->buffers, size, IBV_ACCESS_LOCAL_WRITE);
	return socket->mr;
}

static int start(struct weft_ud_socket *socket)
{
	socket->pkey_index = socket->route->pkey_index;
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
				   .port_num = socket->route->port,
				   .pkey_index = socket->pkey_index,
				   .qkey = QKEY};
	int error = ibv_modify_qp(socket->qp, &attr,
				  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);

	for (uint64_t i = 0; !error && i < WEFT_UD_RECEIVES; i++)
		error = post_receive(socket, i);
	attr.qp_state = IBV_QPS_RTR;
	error = error ? error : ibv_modify_qp(socket->qp, &attr, IBV_QP_STATE);
	attr.qp_state = IBV_QPS_RTS;
	return error ? error : ibv_modify_qp(socket->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

int weft_ud_socket_open(struct weft_ud_socket *socket, struct ibv_pd *pd,
			const struct weft_ud_route *route)
{
	*socket = (struct weft_ud_socket){.route = route, .pd = pd};
	if (create_queues(socket) && register_buffers(socket)) {
		errno = start(socket);
		if (!errno)
			return 0;
	}
	return weft_failed(FI_LOG_DOMAIN, "opening a queue pair for handshakes");
}

/* Returns false if more than so many sends are still out after a while. */
static bool await_sends(struct weft_ud_socket *socket, uint32_t most)
{
	struct ibv_wc wc;

	for (int naps = 0; socket->sent - socket->completed > most;) {
		if (ibv_poll_cq(socket->send_cq, 1, &wc) == 1)
			ibv_destroy_ah(socket->handles[socket->completed++ % WEFT_UD_SENDS]);
		else if (naps++ < SEND_PATIENCE_MS)
			poll(NULL, 0, 1);
		else
			return false;
	}
	return true;
}

/* Only a queue pair that is reset can change its partition. It keeps its number, which names have.
 */
void weft_ud_socket_follow_route(struct weft_ud_socket *socket)
{
	struct ibv_wc wc;

	if (socket->pkey_index == socket->route->pkey_index || !await_sends(socket, 0) ||
	    ibv_modify_qp(socket->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET},
			  IBV_QP_STATE))
		return;
	while (ibv_poll_cq(socket->receive_cq, 1, &wc) == 1)
		continue;
	errno = start(socket);
	if (errno)
		weft_failed(FI_LOG_EP_CTRL,
			    "moving the queue pair for handshakes to its partition");
}

void weft_ud_socket_close(struct weft_ud_socket *socket)
{
	await_sends(socket, 0);
	if (socket->qp)
		ibv_destroy_qp(socket->qp);
	while (socket->completed != socket->sent)
		ibv_destroy_ah(socket->handles[socket->completed++ % WEFT_UD_SENDS]);
	if (socket->send_cq)
		ibv_destroy_cq(socket->send_cq);
	if (socket->receive_cq)
		ibv_destroy_cq(socket->receive_cq);
	if (socket->channel)
		ibv_destroy_comp_channel(socket->channel);
	if (socket->mr)
		ibv_dereg_mr(socket->mr);
	if (socket->buffers)
		munmap(socket->buffers, sizeof(*socket->buffers));
}

static bool poll_or_arm(struct weft_ud_socket *socket, struct ibv_wc *wc)
{
	struct ibv_cq *cq;
	void *context;

	if (ibv_poll_cq(socket->receive_cq, 1, wc) == 1)
		return true;
	if (!ibv_get_cq_event(socket->channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	ibv_req_notify_cq(socket->receive_cq, 0);
	return ibv_poll_cq(socket->receive_cq, 1, wc) == 1;
}

static struct weft_ud_absence *absence_of(struct weft_ud_socket *socket, struct weft_address host)
{
	host.port = 0;
	return &socket->absent[weft_address_hash(&host) % WEFT_UD_ABSENT_HOSTS];
}

/*
 * Over Ethernet the kernel looks for an absent host for a second, and all other handshakes wait. So
 * a host is left alone for some multiple of the time that it has cost.
 */
static struct ibv_ah *create_handle(struct weft_ud_socket *socket, const struct weft_ud_place *to)
{
	struct weft_ud_absence *absence = absence_of(socket, to->address);
	struct ibv_ah_attr path = weft_ud_path(socket->route, to);
	uint64_t started_ms = weft_clock_ms();

	if (weft_address_same_ip(&absence->host, &to->address) && started_ms < absence->until_ms)
		return NULL;
	struct ibv_ah *handle = ibv_create_ah(socket->pd, &path);
	if (!handle && errno != ENOMEM) {
		weft_warn(FI_LOG_EP_CTRL, "no path to %s: %s",
			  weft_address_ip_text(&to->address).text, strerror(errno));
		uint64_t now_ms = weft_clock_ms();
		*absence = (struct weft_ud_absence){
			to->address, now_ms + ABSENCE_PER_SEARCH * (now_ms - started_ms)};
	}
	return handle;
}

/*
 * A stranger could name absent hosts as its senders, and keep this thread searching for them. The
 * routing header has the true one, but a peer may send from another GID than its address's.
 */
static bool has_credible_sender(struct weft_ud_socket *socket, const struct ibv_grh *routing_header,
				const struct weft_ud_place *sender)
{
	size_t ip_size = sender->address.family == AF_INET ? 4 : sizeof(sender->address.ip);
	uint64_t started_ms = weft_clock_ms();

	if (socket->route->lid ||
	    memmem(routing_header, sizeof(*routing_header), sender->address.ip, ip_size))
		return true;
	if (started_ms < socket->wary_until_ms)
		return false;
	struct ibv_ah *handle = create_handle(socket, sender);
	if (handle)
		ibv_destroy_ah(handle);
	else
		socket->wary_until_ms = weft_clock_ms() + WARY_MS;
	return handle;
}

/* What is not a whole message of ours is given without a type. */
bool weft_ud_socket_receive(struct weft_ud_socket *socket, struct weft_ud_message *message)
{
	struct ibv_wc wc;

	if (!poll_or_arm(socket, &wc))
		return false;
	*message = socket->buffers->receives[wc.wr_id].message;
	if (wc.status != IBV_WC_SUCCESS || wc.byte_len != sizeof(*socket->buffers->receives) ||
	    message->magic != WEFT_UD_MAGIC ||
	    !weft_sockaddr_size(message->offer.from.address.family) ||
	    message->offer.private_data_length > WEFT_PRIVATE_DATA_MAX ||
	    (message->type <= WEFT_UD_ACCEPT &&
	     !has_credible_sender(socket, &socket->buffers->receives[wc.wr_id].routing_header,
				  &message->offer.from)))
		message->type = 0;
	else
		absence_of(socket, message->offer.from.address)->until_ms = 0;
	if (wc.status != IBV_WC_WR_FLUSH_ERR)
		post_receive(socket, wc.wr_id);
	return true;
}

bool weft_ud_socket_send(struct weft_ud_socket *socket, const struct weft_ud_place *to,
			 const struct weft_ud_message *message)
{
	size_t slot = socket->sent % WEFT_UD_SENDS;
	struct weft_ud_message *copy = &socket->buffers->sends[slot];
	struct ibv_ah *handle =
		await_sends(socket, WEFT_UD_SENDS - 1) ? create_handle(socket, to) : NULL;
	struct ibv_sge piece = {(uintptr_t)copy, sizeof(*copy), socket->mr->lkey};
	struct ibv_send_wr *refused, request = {.sg_list = &piece,
						.num_sge = 1,
						.opcode = IBV_WR_SEND,
						.send_flags = IBV_SEND_SIGNALED,
						.wr.ud = {handle, to->ud_address.queue_pair, QKEY}};

	if (!handle)
		return false;
	*copy = *message;
	copy->magic = WEFT_UD_MAGIC;
	copy->offer.from.ud_address = weft_ud_address_of(socket->route);
	if (ibv_post_send(socket->qp, &request, &refused)) {
		ibv_destroy_ah(handle);
		return false;
	}
	socket->handles[slot] = handle;
	socket->sent++;
	return true;
}
