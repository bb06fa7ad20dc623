/* SPDX-License-Identifier: BSD-2-Clause */
/* What the two processors tell each other about direct RMA. */
#include "internal.h"

enum {
	FENCE_QUESTION,
	FENCE_ANSWER
};

void weft_rdma_init(struct weft_rdma_peer *peer)
{
	*peer = (struct weft_rdma_peer){0};
	weft_list_init(&peer->known_keys);
}

void weft_rdma_on_down(struct weft_session *session, struct weft_rdma_peer *peer)
{
	weft_rdma_forget_keys(peer);
	weft_hash_trim(&weft_session_ep(session)->pools->known_keys);
	weft_rdma_init(peer);
	*weft_session_flush_address(session) = (struct weft_nic_address){0};
}

void weft_rdma_on_lane(const struct weft_session *session, struct weft_rdma_peer *peer)
{
	peer->access = 0;
	if (weft_session_iface(session)->ops->nic &&
	    weft_session_local(session)->sessions->settings->verbs_direct_rma)
		peer->access = (peer->may_read ? FI_REMOTE_READ : 0) |
			       (peer->may_write ? FI_REMOTE_WRITE : 0);
}

/* An endpoint that counts what peers do, or forbids some of it, must see every operation. */
static const struct weft_nic_address *table_for(const struct weft_base_ep *ep)
{
	if (ep->report.remote_reads || ep->report.remote_writes ||
	    (ep->keys->auth_key && ep->keys->auth_key != ep->attr.job_key.id) ||
	    (ep->hmem && ep->p2p == FI_HMEM_P2P_DISABLED))
		return NULL;
	return weft_key_table_publish(&ep->keys->table);
}

void weft_rdma_announce(struct weft_session *session, struct weft_rdma_peer *peer)
{
	static const struct weft_nic_address nowhere;
	const struct weft_base_ep *ep = weft_session_ep(session);

	if (peer->was_told || !ep->local.hello.has_key_table ||
	    !weft_lane_ops(weft_session_lane(session))->nic)
		return;
	const struct weft_nic_address *table = table_for(ep);
	struct weft_header header = {.type = WEFT_KEY_TABLE,
				     .length = sizeof(*table),
				     .first = table ? ep->attr.remote_access : 0,
				     .second = !(ep->keys->mr_mode & FI_MR_PROV_KEY)};
	peer->was_told = true;
	if (weft_session_may_answer_early(session))
		peer->was_told =
			weft_session_try_send(session, &header, table ? table : &nowhere, NULL);
	else
		weft_session_control(session, &header, table ? table : &nowhere);
}

static bool on_key_table(struct weft_session *session, struct weft_rdma_peer *peer,
			 const struct weft_header *header, const void *payload)
{
	if (header->length != sizeof(struct weft_nic_address) || peer->has_told)
		return false;
	memcpy(weft_session_flush_address(session), payload, header->length);
	peer->has_told = true;
	peer->hashes_keys = header->second;
	peer->may_read = header->first & FI_REMOTE_READ;
	peer->may_write = header->first & FI_REMOTE_WRITE;
	weft_rdma_on_lane(session, peer);
	return true;
}

bool weft_rdma_on_packet(struct weft_session *session, struct weft_rdma_peer *peer,
			 const struct weft_header *header, const void *payload)
{
	if (!weft_lane_ops(weft_session_lane(session))->network)
		return false;
	if (weft_session_oldest(session, WEFT_Q_ORDERED))
		weft_session_schedule(session);
	if (header->type == WEFT_KEY_TABLE)
		return on_key_table(session, peer, header, payload);
	if (header->word == FENCE_QUESTION)
		weft_session_control(
			session, &(struct weft_header){.type = WEFT_FENCE, .word = FENCE_ANSWER},
			NULL);
	else
		peer->is_fencing = false;
	return true;
}

/* Every eager message takes credit, so the balance shows whether there have been any. */
bool weft_rdma_messages_have_arrived(struct weft_session *session, struct weft_rdma_peer *peer,
				     const struct weft_credit *credit)
{
	if (!peer->is_fencing && peer->vouched != credit->balance) {
		peer->vouched = credit->balance;
		peer->is_fencing = true;
		weft_session_control(
			session, &(struct weft_header){.type = WEFT_FENCE, .word = FENCE_QUESTION},
			NULL);
		weft_session_await_peer(session);
	}
	return !peer->is_fencing;
}
