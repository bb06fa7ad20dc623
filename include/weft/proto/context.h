/* SPDX-License-Identifier: BSD-2-Clause */
/* What the protocols know of a worker, an endpoint and a peer: the part of each that they share. */
#pragma once

#include "weft/base/index.h"
#include "weft/base/log.h"
#include "weft/core/av.h"
#include "weft/core/keys.h"
#include "weft/core/match.h"
#include "weft/core/report.h"
#include "weft/proto/credit.h"
#include "weft/session/txq.h"

enum weft_pool_id {
	WEFT_POOL_RECEIVES,
	WEFT_POOL_SENDS,
	WEFT_POOL_BULK_SENDS,
	WEFT_POOL_BULK_GETS,
	WEFT_POOL_RMAS,
	WEFT_POOL_RMA_TARGETS,
	WEFT_POOL_KNOWN_KEYS,
	WEFT_POOL_PEERS,
	WEFT_POOL_STAGES,
	WEFT_POOL_COUNT,
};

/* A worker's. */
struct weft_pools {
	struct weft_pool of[WEFT_POOL_COUNT];
	struct weft_pool_set buffers; /* Unexpected messages, and what had to wait for a lane. */
	size_t open_buffers; /* The sum over all connections; see bulk.h. */
	struct weft_index announcements, gets; /* By weft_bulk_key, for a CANCEL to find. */
	struct weft_hash known_keys; /* Of peers' regions; see rdma.h. */
	uint64_t lookups; /* Of keys, ever. A peer's own count would end before its requests do. */
};

struct weft_endpoint_attr {
	enum weft_service service;
	bool directed; /* Receives heed their source address. */
	bool reports_source;
	bool orders_rma; /* Nothing overtakes a one-sided operation, nor does it overtake. */
	bool orders_sends_after_writes;
	bool is_scalable; /* Its halves come and go by themselves. */
	bool counts_remote; /* It may be given counters of what peers do. */
	uint8_t traffic_class;
	uint8_t context; /* The index in a scalable endpoint, or 0. */
	size_t max_message;
	size_t send_depth;
	struct weft_job_key job_key;
	uint64_t remote_access; /* FI_REMOTE_READ and FI_REMOTE_WRITE, as far as peers may. */
};

struct weft_reporters {
	struct weft_reporter send, receive, read, write;
	struct weft_counter *remote_reads, *remote_writes;
	uint64_t receive_flags; /* What a shared receive gains when it is given to this endpoint. */
};

/* The base of an endpoint. */
struct weft_base_ep {
	struct weft_pools *pools;
	struct weft_hmem *hmem; /* The domain's, or NULL. */
	struct weft_base_ep *queues; /* Whose matchers serve: its own, or a shared context's. */
	struct weft_reporters report;
	struct weft_endpoint_attr attr;
	struct weft_local local;
	struct weft_av *av; /* NULL for a connected endpoint. */
	struct weft_keys *keys;
	struct weft_budget *budget, own_budget; /* A member keeps to that of its shared queues. */
	int64_t held; /* Its own share of what the budget holds. */

	struct weft_index requests; /* Those that fi_cancel may reach, by their context. */
	int64_t announced_bytes; /* What its sends cost while they wait for a receive. */
	bool told_of_limit;
	int p2p; /* FI_OPT_FI_HMEM_P2P. */
	size_t remote_entries; /* What peers' operations have reserved in the receive queue. */

	struct weft_matcher matchers[2]; /* Untagged, then tagged. */
	struct weft_index receives_by_context, receives_by_source;
	struct weft_index claimed; /* Messages, by the context of their probe. */
	size_t min_multi_recv; /* A multi-receive buffer is released when less is left. */
	struct weft_list members, member_node; /* Of shared queues. The last used comes first. */

	/* Told when a source has lost its last reference. */
	void (*on_unreferenced)(struct weft_source *source);
};

/* A connection's bulk transfers; see bulk.h. It starts zeroed. */
struct weft_bulk {
	uint32_t offers, gets; /* Those under way. */
	uint32_t open_buffers; /* The offers that the peer's processor may copy from. */

	bool unresponsive; /* A transfer was aborted, and the peer has not been heard from since. */

	bool data_seen; /* Since the last look at the clock. */
	uint64_t data_seen_at; /* In ticks. */
};

/* No peer takes more while it has no lane, with its share of the tables. */
#define WEFT_PEER_SIZE 1024

/* The base of a peer: a connection that receives and unexpected messages can refer to. */
struct weft_source {
	struct weft_source *identity; /* See match.h. Any other than this source is held. */
	fi_addr_t index; /* In the address vector, or FI_ADDR_NOTAVAIL if not known to be there. */
	uint32_t references;
	/* These two are kept in the identity. */
	uint16_t lanes; /* Those that are up. */
	bool lost; /* A lane broke, and no new one has come up. */
	bool plain; /* Its next packet may take the short path. */
	struct weft_credit credit;
	uint32_t messages : 31; /* The unexpected ones that are kept, records included. */
	uint32_t is_charged : 1; /* To the budget, as it has no lane and those keep it. */
	struct weft_session session;
	struct weft_records records;
	struct weft_bulk bulk;
};

_Static_assert(offsetof(struct weft_source, identity) == 0, "weft_identity reads the first member");

#define weft_session_ep(pointer) \
	WEFT_CONTAINER(weft_session_local(pointer), struct weft_base_ep, local)
#define weft_session_source(pointer) WEFT_CONTAINER(pointer, struct weft_source, session)

WEFT_INLINE struct weft_pool *weft_session_pool(const struct weft_session *session,
						enum weft_pool_id id)
{
	return &weft_session_ep(session)->pools->of[id];
}

WEFT_INLINE struct weft_matcher *weft_matcher_for(const struct weft_base_ep *ep, uint64_t flags)
{
	return &ep->queues->matchers[!!(flags & FI_TAGGED)];
}

WEFT_INLINE struct weft_source *weft_source_hold(struct weft_source *source)
{
	source->references++;
	return source;
}

WEFT_INLINE void weft_source_release(struct weft_source *source)
{
	if (weft_unlikely(!--source->references))
		weft_session_ep(&source->session)->on_unreferenced(source);
}

/* What fi_cq_readfrom reports. A peer may be inserted after its message has come. */
WEFT_INLINE fi_addr_t weft_source_index(struct weft_source *source)
{
	const struct weft_base_ep *ep = weft_session_ep(&source->session);

	if (!ep->attr.reports_source)
		return FI_ADDR_NOTAVAIL;
	source = source->identity;
	if (source->index == FI_ADDR_NOTAVAIL)
		source->index = weft_av_find(ep->av, weft_session_address(&source->session));
	return source->index;
}

/* Charges the peer for a message that has come, and sends it the credit that it is due. */
static inline void weft_session_charge(struct weft_session *session, struct weft_credit *credit,
				       int32_t cost)
{
	int32_t amount;

	if (weft_credit_charge(credit, weft_session_ep(session)->budget, cost, &amount))
		weft_session_control(session,
				     &(struct weft_header){.type = WEFT_CREDIT,
							   .first = (uint64_t)amount,
							   .second = credit->rationing},
				     NULL);
}

static inline bool weft_source_lacks_records(const struct weft_source *source)
{
	return !source->records.balance && !source->credit.unmetered;
}

/* Sends the peer the credit for RTSs that it is due. */
static inline void weft_source_refill(struct weft_source *source)
{
	uint16_t amount =
		weft_records_refill(&source->records, weft_session_ep(&source->session)->budget,
				    weft_credit_has_window(&source->credit));

	if (amount)
		weft_session_control(
			&source->session,
			&(struct weft_header){.type = WEFT_RTS_CREDIT, .first = amount}, NULL);
}

/* Tells the application, on the side of FI_SEND or FI_RECV, that messages may be lost. */
static inline bool weft_source_report_gap(const struct weft_source *source, uint64_t side)
{
	const struct weft_base_ep *ep = weft_session_ep(&source->session);
	const struct weft_reporter *reporter =
		side == FI_SEND ? &ep->report.send : &ep->report.receive;
	struct weft_cq_entry gap = {.entry.flags = side,
				    .source = FI_ADDR_NOTAVAIL,
				    .failure = {FI_ECONNABORTED, WEFT_CAUSE_GAP},
				    .peer = *weft_session_address(&source->identity->session),
				    .anonymous = true};

	if (ep->local.closing & side)
		return true;
	if (!weft_report_reserve(reporter))
		return false;
	weft_report_failure(reporter, &gap);
	return true;
}

/* For a packet's handler. It returns true, since the packet was not malformed. */
static inline bool weft_session_out_of_memory(struct weft_session *session)
{
	weft_session_stall(session);
	return true;
}
