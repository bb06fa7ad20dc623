/* SPDX-License-Identifier: BSD-2-Clause */
/* Hands each packet to its protocol. The common case is inlined into the transports' loops. */
#include "internal.h"
#include "weft/transport/fastpath.h"

static bool on_credit(struct weft_peer *peer, const struct weft_header *header)
{
	if (header->type == WEFT_CREDIT
		    ? !weft_credit_add(&peer->source.credit, header->first, header->second)
		    : !weft_records_add(&peer->source.records, header->first))
		return false;
	if (header->type == WEFT_CREDIT)
		peer->rdma.vouched += (int64_t)header->first;
	if (weft_session_oldest(&peer->source.session, WEFT_Q_ORDERED))
		weft_session_flush(&peer->source.session);
	return true;
}

static bool on_gap(struct weft_peer *peer)
{
	return weft_source_report_gap(&peer->source, FI_RECV) ||
	       weft_session_out_of_memory(&peer->source.session);
}

/* Returns false for a malformed packet. Only control packets may come amid a message's segments. */
static bool on_reliable(struct weft_peer *peer, const struct weft_header *header,
			const void *payload)
{
	struct weft_session *session = &peer->source.session;
	bool reassembling = peer->reassembly.received;

	switch (header->type) {
	case WEFT_EAGER:
		return !reassembling &&
		       weft_eager_on_first(session, &peer->reassembly, &peer->source.credit,
					   &peer->acks, header, payload);
	case WEFT_SEGMENT:
		return reassembling && weft_eager_on_segment(session, &peer->reassembly,
							     &peer->acks, payload, header->length);
	case WEFT_RTS:
		return !reassembling && weft_rndv_on_rts(&peer->source, header, payload);
	case WEFT_EAGER_RTS:
		return !reassembling && weft_rndv_on_eager_rts(&peer->source, header, payload);
	case WEFT_CTS:
		return weft_bulk_on_cts(session, header, payload);
	case WEFT_DATA:
	case WEFT_PUSH:
		return weft_bulk_on_data(session, header, payload);
	case WEFT_ATS:
		return header->first & WEFT_READ_HANDLE ? weft_rma_on_read_refusal(session, header)
							: weft_bulk_on_ats(session, header);
	case WEFT_CANCEL:
		return weft_on_cancel(session, header);
	case WEFT_WRITE:
	case WEFT_READ:
	case WEFT_ATOMIC:
	case WEFT_LONG_WRITE:
	case WEFT_LONG_READ:
		return weft_rma_on_request(session, &peer->acks, &peer->source.bulk, header,
					   payload);
	case WEFT_READ_RTS:
		return weft_rma_on_read_rts(session, &peer->source.bulk, header, payload);
	case WEFT_KEY_TABLE:
	case WEFT_FENCE:
		return weft_rdma_on_packet(session, &peer->rdma, header, payload);
	case WEFT_WROTE:
		return weft_rma_on_wrote(session, header);
	case WEFT_GAP:
		return on_gap(peer);
	case WEFT_ACK:
		return weft_on_ack(session, header->word);
	case WEFT_REPLY:
		return weft_on_reply(session, header, payload);
	case WEFT_CREDIT:
	case WEFT_RTS_CREDIT:
		return on_credit(peer, header);
	default:
		return weft_session_on_packet(session, header, payload);
	}
}

/* Before expiry, only messages could have been reported as sent. All else has failed by now. */
static bool on_stale(struct weft_peer *peer, const struct weft_header *header, const void *payload)
{
	struct weft_session *session = &peer->source.session;

	switch (header->type) {
	case WEFT_EAGER:
		return !peer->reassembly.received &&
		       weft_eager_on_stale(session, &peer->reassembly, header, payload);
	case WEFT_SEGMENT:
	case WEFT_GAP:
		return on_reliable(peer, header, payload);
	case WEFT_TOMBSTONE:
	case WEFT_RESET:
		weft_eager_on_down(session, &peer->reassembly, WEFT_PEER_SILENT);
		return header->type == WEFT_TOMBSTONE ||
		       weft_session_on_packet(session, header, payload);
	default:
		return true;
	}
}

static bool on_datagram(struct weft_peer *peer, const struct weft_header *header,
			const void *payload)
{
	struct weft_session *session = &peer->source.session;

	/* The UD lane serves all peers, so it outlasts the FIN of any one. */
	if (header->type == WEFT_FIN)
		return session == weft_session_local(session)->ud ||
		       weft_session_on_packet(session, header, payload);
	return header->type == WEFT_EAGER && header->word == header->length &&
	       !(header->flags & WEFT_WANTS_ACK) && on_reliable(peer, header, payload);
}

static void handle(struct weft_peer *peer, const struct weft_header *header, const void *payload)
{
	struct weft_session *session = &peer->source.session;
	bool datagram = weft_session_local(session)->service == WEFT_DATAGRAM;
	bool stale = weft_session_is_stale(session);

	if (payload && (datagram ? on_datagram
			: stale	 ? on_stale
				 : on_reliable)(peer, header, payload))
		return;
	weft_warn(FI_LOG_EP_DATA, "%s sent a malformed packet of type %u",
		  weft_address_text(weft_session_address(session)).text, header->type);
	weft_session_deafen(session, (struct weft_failure){FI_EIO, WEFT_CAUSE_MALFORMED});
}

WEFT_NOINLINE bool weft_peer_dispatch(struct weft_peer *peer, const struct weft_header *header,
				      const void *payload)
{
	struct weft_session *session = &peer->source.session;

	if (!weft_session_receives(session))
		return true;
	/* This may be our last poll for long, and the peer's reads and writes wait for the word. */
	if (weft_session_may_answer_early(session))
		weft_rdma_announce(session, &peer->rdma);
	if (!payload || peer->identified || weft_peer_identify(peer))
		handle(peer, header, payload);
	else
		weft_session_stall(session);
	peer->source.plain = weft_session_reception(session) == WEFT_RECEIVING &&
			     !peer->reassembly.received && !weft_session_is_stale(session);
	/* The rest of a long message is on its way. */
	if ((peer->reassembly.received || peer->source.bulk.gets) &&
	    weft_session_caps(session)->commit_delivers)
		weft_ifaces_dwell(weft_session_local(session)->sessions->ifaces)->expects_answer =
			true;
	return weft_session_reception(session) != WEFT_STALLED;
}

WEFT_INLINE bool on_packet(void *owner, enum weft_transport_id transport,
			   const struct weft_header *header, const void *payload)
{
	struct weft_peer *peer = weft_session_peer(owner);
	struct weft_local *local = weft_session_local(&peer->source.session);

	if (weft_likely(payload && peer->source.plain) &&
	    weft_eager_on_short(&peer->source, &peer->source.credit, header, payload)) {
		weft_traffic_add(local->traffic.received, transport, FI_WEFT_EAGER, header->length);
		return true;
	}
	/* A copy, so that the original can stay in registers. */
	return weft_peer_dispatch(peer, (struct weft_header[]){*header}, payload);
}

static WEFT_NOINLINE void from_lane(struct weft_lane *lane, size_t limit)
{
	weft_lane_receive(lane, limit, on_packet);
}

static WEFT_NOINLINE void rest_from_nic(weft_nic *nic)
{
	weft_nic_receive(nic, on_packet, weft_session_on_lane_failure);
}

/* A short message goes from its completion to the caller's array in this one function. */
static WEFT_NOINLINE void from_nic(weft_nic *nic)
{
	if (weft_nic_receive_packets(nic, on_packet))
		rest_from_nic(nic);
}

static struct iovec find_room(void *session, const struct weft_header *header)
{
	return weft_session_reception(session) == WEFT_DEAF || weft_session_is_stale(session)
		       ? (struct iovec){0}
		       : weft_bulk_room(session, header);
}

static WEFT_NOINLINE bool from_sockets(weft_sockets *sockets, bool is_thorough)
{
	return weft_sockets_receive(sockets, is_thorough, on_packet, find_room);
}

#define RECEIVERS ((struct weft_receivers){from_lane, from_nic, from_sockets})

WEFT_HOT bool weft_worker_poll(struct weft_worker *worker)
{
	return weft_ifaces_poll(&worker->ifaces, &worker->starved, RECEIVERS);
}

bool weft_worker_await(struct weft_worker *worker, uint64_t limit)
{
	return weft_ifaces_await(&worker->ifaces, limit, RECEIVERS);
}

void weft_session_take_arrivals(struct weft_session *session)
{
	weft_lane_drain(weft_session_local(session)->sessions->ifaces, weft_session_lane(session),
			RECEIVERS);
}

void weft_worker_drain_networks(struct weft_worker *worker)
{
	weft_networks_drain(&worker->ifaces, RECEIVERS);
}
