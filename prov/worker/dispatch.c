/* SPDX-License-Identifier: BSD-2-Clause */
/* Hands each packet to its protocol. The common case is inlined into the transports' loops. */
#include "internal.h"
#include "weft/transport/fastpath.h"

static bool on_credit(struct weft_peer *peer, const struct weft_header *header)
{
	if (header->type == WEFT_CREDIT ? !weft_credit_add(&peer->source.credit, header->first)
					: !weft_records_add(&peer->source.records, header->first))
		return false;
	if (header->type == WEFT_CREDIT)
		peer->rdma.vouched += (int64_t)header->first;
	if (weft_conn_oldest(&peer->source.conn, WEFT_Q_ORDERED))
		weft_conn_flush(&peer->source.conn);
	return true;
}

/* Returns false for a malformed packet. Only control packets may come amid a message's segments. */
static bool on_reliable(struct weft_peer *peer, const struct weft_header *header,
			const void *payload)
{
	struct weft_conn *conn = &peer->source.conn;
	bool reassembling = peer->reassembly.received;

	switch (header->type) {
	case WEFT_EAGER:
		return !reassembling &&
		       weft_eager_on_first(conn, &peer->reassembly, &peer->source.credit,
					   &peer->acks, header, payload);
	case WEFT_SEGMENT:
		return reassembling && weft_eager_on_segment(conn, &peer->reassembly, &peer->acks,
							     payload, header->length);
	case WEFT_RTS:
		return !reassembling && weft_rndv_on_rts(&peer->source, header, payload);
	case WEFT_EAGER_RTS:
		return !reassembling && weft_rndv_on_eager_rts(&peer->source, header, payload);
	case WEFT_CTS:
		return weft_bulk_on_cts(conn, header, payload);
	case WEFT_DATA:
	case WEFT_PUSH:
		return weft_bulk_on_data(conn, header, payload);
	case WEFT_ATS:
		return header->first & WEFT_READ_HANDLE ? weft_rma_on_read_refusal(conn, header)
							: weft_bulk_on_ats(conn, header);
	case WEFT_CANCEL:
		return weft_on_cancel(conn, header);
	case WEFT_WRITE:
	case WEFT_READ:
	case WEFT_ATOMIC:
	case WEFT_LONG_WRITE:
	case WEFT_LONG_READ:
		return weft_rma_on_request(conn, &peer->acks, &peer->source.bulk, header, payload);
	case WEFT_READ_RTS:
		return weft_rma_on_read_rts(conn, &peer->source.bulk, header, payload);
	case WEFT_KEY_TABLE:
	case WEFT_FENCE:
		return weft_rdma_on_packet(conn, &peer->rdma, header, payload);
	case WEFT_WROTE:
		return weft_rma_on_wrote(conn, header);
	case WEFT_RAILS:
		return weft_conn_on_rails(conn, header, payload);
	case WEFT_WANT_STRIPES:
	case WEFT_STRIPE_DOWN:
		return weft_conn_on_stripe_packet(conn, header);
	case WEFT_ACK:
		return weft_on_ack(conn, header->word);
	case WEFT_REPLY:
		return weft_on_reply(conn, header, payload);
	case WEFT_CREDIT:
	case WEFT_RTS_CREDIT:
		return on_credit(peer, header);
	case WEFT_PARK:
		if (conn->session.id)
			weft_conn_on_park(conn, header);
		return conn->session.id;
	case WEFT_RESUME_AT:
		conn->session.port = (uint16_t)header->word;
		return conn->local->service == WEFT_CONNECTED;
	case WEFT_FIN:
		conn->fin_received = true;
		return true;
	default:
		return false;
	}
}

/* Before a lapse, only messages could have been reported as sent. All else has failed by now. */
static bool on_stale(struct weft_peer *peer, const struct weft_header *header, const void *payload)
{
	struct weft_conn *conn = &peer->source.conn;

	switch (header->type) {
	case WEFT_EAGER:
		return !peer->reassembly.received &&
		       weft_eager_on_stale(conn, &peer->reassembly, header, payload);
	case WEFT_SEGMENT:
		return on_reliable(peer, header, payload);
	case WEFT_RESET:
		weft_eager_on_down(conn, &peer->reassembly, WEFT_PEER_SILENT);
		conn->session.rx_era = header->word;
		return true;
	default:
		return true;
	}
}

static bool on_datagram(struct weft_peer *peer, const struct weft_header *header,
			const void *payload)
{
	return header->type == WEFT_FIN ||
	       (header->type == WEFT_EAGER && header->word == header->length &&
		!(header->flags & WEFT_WANTS_ACK) && on_reliable(peer, header, payload));
}

static void handle(struct weft_peer *peer, const struct weft_header *header, const void *payload)
{
	struct weft_conn *conn = &peer->source.conn;
	bool datagram = conn->local->service == WEFT_DATAGRAM;
	bool stale = weft_session_is_stale(&conn->session);

	if (payload && (datagram ? on_datagram
			: stale	 ? on_stale
				 : on_reliable)(peer, header, payload))
		return;
	weft_warn(FI_LOG_EP_DATA, "%s sent a malformed packet of type %u",
		  weft_address_text(&conn->address).text, header->type);
	weft_conn_disable_rx(conn, FI_EIO, WEFT_CAUSE_MALFORMED);
}

WEFT_NOINLINE bool weft_peer_dispatch(struct weft_peer *peer, const struct weft_header *header,
				      const void *payload)
{
	struct weft_conn *conn = &peer->source.conn;

	conn->stalled = false;
	if (conn->rx_disabled)
		return true;
	/*
	 * This may be our last poll for long, and the peer's reads and writes wait for the word.
	 * After a lapse, that must not overtake the RESET.
	 */
	if (conn->provisional && !conn->failure.error && !conn->session.era)
		weft_rdma_announce(conn, &peer->rdma);
	if (!payload || peer->identified || weft_peer_identify(peer))
		handle(peer, header, payload);
	else
		weft_conn_stall(conn);
	peer->source.plain = !conn->rx_disabled && !conn->stalled && !peer->reassembly.received &&
			     !weft_session_is_stale(&conn->session);
	/* The rest of a long message is on its way. */
	if ((peer->reassembly.received || peer->source.bulk.gets) &&
	    weft_conn_caps(conn)->commit_delivers)
		weft_ifaces_dwell(conn->local->cm->ifaces)->expects_answer = true;
	return !conn->stalled;
}

WEFT_INLINE bool on_packet(void *owner, enum fi_weft_transport transport,
			   const struct weft_header *header, const void *payload)
{
	struct weft_peer *peer = weft_conn_peer(owner);
	struct weft_local *local = peer->source.conn.local;

	if (weft_likely(payload && peer->source.plain) &&
	    weft_eager_on_short(&peer->source, &peer->source.credit, header, payload)) {
		weft_traffic_add(local->stats.received, transport, FI_WEFT_EAGER, header->length);
		return true;
	}
	/* A copy, so that the original can stay in registers. */
	return weft_peer_dispatch(peer, (struct weft_header[]){*header}, payload);
}

static WEFT_NOINLINE void from_lane(struct weft_lane *lane, size_t limit)
{
	weft_lane_receive(lane, limit, on_packet);
}

static WEFT_NOINLINE void from_nic(weft_nic *nic)
{
	weft_nic_receive(nic, on_packet, weft_conn_on_lane_failure);
}

WEFT_HOT bool weft_worker_poll(struct weft_worker *worker)
{
	return weft_ifaces_poll(&worker->ifaces, &worker->starved,
				(struct weft_receivers){from_lane, from_nic});
}

bool weft_worker_await(struct weft_worker *worker, uint64_t limit)
{
	return weft_ifaces_await(&worker->ifaces, limit,
				 (struct weft_receivers){from_lane, from_nic});
}

void weft_conn_take_arrivals(struct weft_conn *conn)
{
	weft_lane_drain(conn->local->cm->ifaces, conn->lane,
			(struct weft_receivers){from_lane, from_nic});
}
