/* SPDX-License-Identifier: BSD-2-Clause */
/* Whether a NIC reaches device memory, and copies that it makes by sending to itself. */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "pair.h"

#define RETRY_MS 10

/* A driver that takes dma-bufs gets as far as looking at the descriptor. */
bool weft_verbs_pd_takes_dmabuf(struct ibv_pd *pd)
{
	return !ibv_reg_dmabuf_mr(pd, 0, 1, 0, -1, 0) && errno != EOPNOTSUPP &&
	       errno != EPROTONOSUPPORT;
}

unsigned weft_verbs_ways_to_devices(struct weft_backend *backend)
{
	struct weft_verbs_md *md = WEFT_CONTAINER(backend, struct weft_verbs_md, backend);

	return (weft_verbs_pd_takes_dmabuf(md->pd) ? WEFT_BY_DMABUF : 0) |
	       (access("/sys/module/nvidia_peermem", F_OK) ? 0 : WEFT_BY_PEER_MEMORY);
}

void weft_verbs_close_loopback(struct weft_verbs_md *md)
{
	if (md->loopback)
		weft_pair_close(md->loopback);
	free(md->loopback);
	md->loopback = NULL;
}

static bool open_loopback(struct weft_verbs_md *md)
{
	md->loopback = malloc(sizeof(*md->loopback));
	return md->loopback && weft_pair_open(md->loopback, md, WEFT_CAN_SEND);
}

/* The send's and the receive's, which take a few microseconds. */
static enum ibv_wc_status await_both(const struct weft_pair *pair, uint64_t deadline_ms)
{
	for (int seen = 0; seen < 2;) {
		bool is_late = weft_clock_ms() > deadline_ms;
		struct ibv_wc wc;
		int count = ibv_poll_cq(pair->cq, 1, &wc);

		if (count < 0 || (!count && is_late))
			return IBV_WC_GENERAL_ERR;
		if (count && wc.status != IBV_WC_SUCCESS)
			return wc.status;
		seen += count;
	}
	return IBV_WC_SUCCESS;
}

static enum ibv_wc_status send_to_self(struct weft_verbs_md *md, struct ibv_sge to,
				       struct ibv_sge from, uint64_t deadline_ms)
{
	struct ibv_recv_wr receive = {.sg_list = &to, .num_sge = 1}, *refused_receive;
	struct ibv_send_wr *refused_send, send = {.sg_list = &from,
						  .num_sge = 1,
						  .opcode = IBV_WR_SEND,
						  .send_flags = IBV_SEND_SIGNALED};

	if ((!md->loopback && !open_loopback(md)) ||
	    ibv_post_recv(md->loopback->receiver, &receive, &refused_receive) ||
	    ibv_post_send(md->loopback->sender, &send, &refused_send))
		return IBV_WC_GENERAL_ERR;
	return await_both(md->loopback, deadline_ms);
}

static struct ibv_sge piece_of(const struct weft_backend *backend, const struct weft_region *region,
			       const void *bytes, size_t length)
{
	return (struct ibv_sge){weft_region_address(region, bytes), (uint32_t)length,
				region->slots[backend->slot].local_key};
}

/* A copy can be repeated, so it outlasts an outage of the port as a lane does. */
int weft_verbs_copy(struct weft_backend *backend, const struct weft_region *destination, void *to,
		    const struct weft_region *source, const void *from, size_t length)
{
	struct weft_verbs_md *md = WEFT_CONTAINER(backend, struct weft_verbs_md, backend);
	uint64_t deadline_ms = weft_clock_ms() + md->timeout_ms;
	enum ibv_wc_status status;

	while ((status = send_to_self(md, piece_of(backend, destination, to, length),
				      piece_of(backend, source, from, length), deadline_ms))) {
		weft_verbs_close_loopback(md);
		if (md->fault || status == IBV_WC_LOC_PROT_ERR || weft_clock_ms() > deadline_ms) {
			weft_alert(FI_LOG_MR, "%s cannot copy device memory: %s", md->port.name,
				   ibv_wc_status_str(status));
			return -FI_EIO;
		}
		poll(NULL, 0, RETRY_MS);
	}
	return 0;
}
