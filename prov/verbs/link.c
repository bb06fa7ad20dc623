/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Creates and ends links. A closed link stays for a moment: its queue pair may hold buffers of the
 * shared inbox, which come back only as completions, and some devices erase those with the queue.
 */
#include <rdma/fi_errno.h>
#include <stdlib.h>

#include "internal.h"
#include "weft/clock.h"

#define FLUSH_TIME_MS 20

struct weft_verbs_link *weft_verbs_link_create(struct weft_verbs *verbs, void *owner)
{
	struct weft_verbs_link *link = malloc(sizeof(*link));

	if (!link)
		return NULL;
	*link = (struct weft_verbs_link){
		.link = {WEFT_VERBS, owner}, .verbs = verbs, .max_send = WEFT_VERBS_BUFFER_SIZE};
	link->send =
		(struct ibv_send_wr){.sg_list = &link->piece, .num_sge = 1, .opcode = IBV_WR_SEND};
	weft_list_init(&link->closed_node);
	return link;
}

int weft_verbs_open_inlet(struct weft_verbs *verbs, void *owner, struct weft_link **inlet)
{
	struct weft_verbs_link *link;
	int status = weft_verbs_start(verbs);

	if (status)
		return status;
	link = weft_verbs_link_create(verbs, owner);
	if (!link)
		return -FI_ENOMEM;
	status = weft_queue_open_datagram(link);
	if (status)
		weft_verbs_hang_up(&link->link);
	else
		*inlet = &link->link;
	return status;
}

void weft_verbs_hang_up(struct weft_link *generic)
{
	struct weft_verbs_link *link = weft_verbs_link(generic);

	weft_verbs_flush(link->verbs);
	link->link.owner = NULL;
	if (link->own_queue.qp)
		weft_queue_stop(&link->own_queue);
	if (link->id) {
		/* This tells the peer and frees the port now. The queue pair is ours to destroy. */
		link->id->qp = NULL;
		rdma_destroy_id(link->id);
		link->id = NULL;
	}
	link->free_at_ms = weft_clock_ms() + FLUSH_TIME_MS;
	weft_list_append(&link->verbs->closed_links, &link->closed_node);
}

void weft_verbs_link_free(struct weft_verbs_link *link)
{
	weft_list_remove(&link->closed_node);
	if (link->own_queue.qp)
		weft_queue_close(link->verbs, &link->own_queue);
	if (link->send.wr.ud.ah)
		ibv_destroy_ah(link->send.wr.ud.ah);
	free(link);
}

uint64_t weft_verbs_tidy(struct weft_verbs *verbs, uint64_t now_ms)
{
	WEFT_LIST_FOREACH(node, &verbs->closed_links) {
		struct weft_verbs_link *link =
			WEFT_CONTAINER(node, struct weft_verbs_link, closed_node);

		if (now_ms < link->free_at_ms || !weft_verbs_drained(verbs))
			return link->free_at_ms;
		weft_verbs_link_free(link);
	}
	return WEFT_NEVER;
}
