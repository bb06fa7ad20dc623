/* SPDX-License-Identifier: BSD-2-Clause */
/* The replay queue: copies, in order, of the work requests that a broken lane may have lost. */
#include "internal.h"
#include "weft/session/transfer.h"

#define REFUSED ((struct weft_failure){FI_EACCES, WEFT_CAUSE_REGION_CLOSED})
#define MOST_BREAKS_OF_A_WRITE 4

struct record {
	struct weft_pending pending;
	struct weft_wr wr;
	bool is_unflushed; /* A send is, for it may have been reported as sent. */
	/* A write's lane, and the packets that were on their way there. */
	uint16_t lane;
	struct weft_psn_window window;
	_Alignas(WEFT_PACKET_ALIGNMENT) char bytes[]; /* Of a send. */
};

#define FOR_RECORDS(entry, list) WEFT_FOREACH(struct record, entry, list, pending.node)
#define FOR_REPLAY(entry, session) FOR_RECORDS(entry, &(session)->txq.queues[WEFT_Q_REPLAY])

#define FOR_PACKETS(header, wr)                                   \
	for (struct weft_header *header = (wr)->bytes;            \
	     (char *)header < (char *)(wr)->bytes + (wr)->length; \
	     header = weft_packet_after(header))

static bool carries_message(const struct weft_wr *wr)
{
	if (wr->type == WEFT_WR_SEND)
		FOR_PACKETS(header, wr)
			if ((header->type == WEFT_EAGER && !(header->flags & WEFT_WANTS_ACK)) ||
			    header->type == WEFT_SEGMENT || header->type == WEFT_GAP)
				return true;
	return false;
}

/* Its completion belongs to other work, which is canceled by itself. */
static void discard(struct weft_session *session, struct weft_pending *pending,
		    WEFT_UNUSED struct weft_failure failure)
{
	struct record *record = WEFT_CONTAINER(pending, struct record, pending);

	weft_session_add_unflushed(session, -record->is_unflushed);
	weft_list_remove(&pending->node);
	weft_pool_put(record);
}

static void settle(struct weft_session *session, struct record *record, struct weft_failure status)
{
	struct weft_completion *completion = record->wr.completion;

	discard(session, &record->pending, status);
	session->stream.fruitless = 0;
	if (completion)
		weft_complete(completion, status);
}

/* The rest of work that has failed is left out: the notice of a write must not follow alone. */
static enum weft_progress repeat(struct weft_session *session, struct weft_pending *pending)
{
	struct record *record = WEFT_CONTAINER(pending, struct record, pending);
	const struct weft_wr *wr = &record->wr;
	struct weft_lane *lane = session->link.lane;
	bool has_failed = wr->completion && wr->completion->status.error;
	int status = has_failed ? -FI_ECANCELED : weft_lane_ops(lane)->salvage->repeat(lane, wr);

	if (status == -FI_EAGAIN)
		return WEFT_NO_ROOM;
	if (status) {
		settle(session, record, WEFT_NO_KEY);
		return WEFT_DONE;
	}
	if (wr->type == WEFT_WR_SEND)
		FOR_PACKETS(header, wr)
			session->local->stats.resent_packets++;
	discard(session, pending, WEFT_SUCCESS);
	return WEFT_DONE;
}

/* NULL without memory. */
static struct record *keep(struct weft_session *session, const struct weft_wr *wr,
			   struct weft_list *before)
{
	size_t length = wr->type == WEFT_WR_SEND ? wr->length : 0;
	bool is_farewell = wr->completion == &session->farewell.delivery;
	struct record *record =
		weft_pool_set_get(session->local->sessions->buffers, sizeof(*record) + length);

	if (!record)
		return NULL;
	*record = (struct record){.pending = {.progress = repeat, .cancel = discard},
				  .wr = *wr,
				  .is_unflushed = length && !is_farewell};
	record->wr.breaks++;
	weft_session_add_unflushed(session, record->is_unflushed);
	if (is_farewell)
		record->wr.completion = NULL;
	if (length)
		record->wr.bytes = memcpy(record->bytes, wr->bytes, length);
	weft_list_append(before, &record->pending.node);
	return record;
}

/* Adds what it has kept to the counts, which go by type. */
static bool keep_all(struct weft_session *session, const struct weft_lane *lane, uint16_t number,
		     struct weft_list *before, uint32_t *counts)
{
	const struct weft_salvage_ops *ops = weft_lane_ops(lane)->salvage;
	struct weft_psn_window window = ops->counters(lane).window;
	struct weft_wr wr;

	for (struct weft_salvage_cursor cursor = {0}; ops->next(lane, &cursor, &wr);) {
		struct record *record = keep(session, &wr, before);

		if (!record)
			return false;
		record->lane = number;
		record->window = window;
		counts[wr.type]++;
	}
	return true;
}

/* A lane may also break amid the peer's replay, before ours has had its turn. */
static void note_progress(struct weft_session *session, struct weft_lane_counters counters)
{
	if (counters.has_delivered)
		session->deadline_ms = 0;
	if (counters.has_delivered || !weft_session_oldest(session, WEFT_Q_REPLAY))
		session->stream.fruitless = 0;
	else if (!counters.taken || counters.has_timed_out)
		session->stream.fruitless += session->link.has_been_up;
}

/* A lane that is known to have taken no write leaves the word to the one before it. */
static void note_stopping_point(struct weft_session *session, uint16_t number)
{
	struct weft_lane *lane = session->link.lane;
	const struct weft_nic_ops *ops = weft_lane_ops(lane)->nic;

	if (!ops)
		return;
	uint32_t psn = ops->expected_psn(lane);
	if (psn != WEFT_UNKNOWN_PSN && number && !session->link.has_been_up &&
	    !ops->was_accessed(lane))
		return;
	session->stream.stopped_psn = psn;
	/* A hello has no room for an unknown number, so it names a lane in the far future. */
	session->stream.stopped_lane =
		(uint16_t)(number + (psn == WEFT_UNKNOWN_PSN ? INT16_MAX / 2 : 0));
}

/* What the last replay has left over is newer than all that the lane has. */
bool weft_replay_salvage(struct weft_session *session)
{
	struct weft_lane *lane = session->link.lane;
	struct weft_lane_counters counters = weft_link_counters(&session->link);
	uint16_t number = (uint16_t)weft_session_lane_number(session);
	struct weft_stream *stream = &session->stream;
	uint32_t counts[WEFT_WR_TYPES] = {0};

	if (!keep_all(session, lane, number, session->txq.queues[WEFT_Q_REPLAY].next, counts))
		return false;
	stream->taken += counters.taken;
	stream->first += counters.sent - counts[WEFT_WR_SEND];
	note_stopping_point(session, number);
	note_progress(session, counters);
	return true;
}

bool weft_replay_salvage_stripe(struct weft_session *session, struct weft_stripe *stripe,
				bool *has_writes)
{
	uint32_t counts[WEFT_WR_TYPES] = {0};
	bool is_whole = keep_all(session, stripe->link.lane, 0, &stripe->lost, counts);

	*has_writes = counts[WEFT_WR_WRITE];
	return is_whole;
}

/* A write that has landed in part goes on from there. */
static void place_write(struct record *record, uint32_t psn)
{
	const struct weft_psn_window *window = &record->window;
	struct weft_wr *wr = &record->wr;
	uint32_t arrived = weft_psn_distance(window->oldest, psn);
	uint32_t before = weft_psn_distance(window->oldest, wr->psn);

	if (arrived > window->size)
		return;
	size_t landed = arrived > before ? (size_t)(arrived - before) * window->mtu : 0;
	wr->outcome = landed >= wr->length ? WEFT_WR_LANDED : WEFT_WR_NOT_DONE;
	if (wr->outcome == WEFT_WR_LANDED)
		return;
	wr->bytes = (char *)wr->bytes + landed;
	wr->remote_address += landed;
	wr->length -= (uint32_t)landed;
}

void weft_replay_remove_doubt(struct weft_list *records, uint16_t lane, uint32_t psn)
{
	FOR_RECORDS(record, records) {
		if (psn == WEFT_UNKNOWN_PSN || !record->window.mtu ||
		    record->wr.type != WEFT_WR_WRITE || record->wr.outcome != WEFT_WR_IN_DOUBT)
			continue;
		if (record->lane == lane)
			place_write(record, psn);
		else if ((int16_t)(record->lane - lane) > 0)
			record->wr.outcome = WEFT_WR_NOT_DONE;
	}
}

/*
 * Each other request for a region that was refused would break one more lane. A device uses its
 * keys again, so they alone do not name the region.
 */
static bool is_refused(const struct weft_wr *wr, struct weft_nic_address *refused)
{
	uint64_t block = wr->remote_address / WEFT_ALIAS_BLOCK;

	if (wr->type == WEFT_WR_SEND)
		return false;
	if (wr->outcome == WEFT_WR_REFUSED) {
		refused->address = wr->remote_address;
		memcpy(refused->keys, wr->remote_keys, sizeof(refused->keys));
	}
	return wr->outcome >= WEFT_WR_REFUSED && refused->address / WEFT_ALIAS_BLOCK == block &&
	       !memcmp(refused->keys, wr->remote_keys, sizeof(refused->keys));
}

/*
 * A NIC that does not name the request which it refuses may have broken the lane for this very one,
 * and would do so again. So its owner starts anew, with a look at the key. But that would write
 * again what has landed, so the rest of a write first gets a few tries.
 */
static bool may_be_refused_again(const struct weft_session *session, const struct weft_wr *wr)
{
	if (wr->type == WEFT_WR_SEND || wr->is_to_key_table || !session->iface->ops->nic ||
	    session->iface->caps.survives_refusal)
		return false;
	return wr->outcome != WEFT_WR_NOT_DONE || wr->breaks > MOST_BREAKS_OF_A_WRITE;
}

/*
 * A write that precedes a send which has arrived has landed. One in doubt may have too, and the
 * target may have changed the bytes since. A read is repeated, as its answer may be lost either
 * way. Work that keeps its order is not repeated behind a failure, but handed back to its owner.
 */
static void judge(struct weft_session *session, struct weft_list *records, uint32_t arrived)
{
	struct weft_nic_address refused = {0};
	bool has_failed = false;

	FOR_RECORDS(record, records) {
		enum weft_wr_type type = record->wr.type;
		bool is_write = type == WEFT_WR_WRITE;

		if (is_refused(&record->wr, &refused)) {
			has_failed = true;
			settle(session, record, REFUSED);
		} else if ((arrived && type != WEFT_WR_READ) ||
			   (is_write && record->wr.outcome == WEFT_WR_LANDED)) {
			settle(session, record, WEFT_SUCCESS);
		} else if (is_write && record->wr.outcome == WEFT_WR_IN_DOUBT &&
			   !weft_session_settings(session)->repeat_writes) {
			settle(session, record, WEFT_IN_DOUBT);
		} else if (has_failed && record->wr.keeps_order) {
			settle(session, record, WEFT_OVERTAKING);
		} else if (may_be_refused_again(session, &record->wr)) {
			has_failed |= record->wr.keeps_order;
			settle(session, record, WEFT_MAYBE_REFUSED);
		}
		arrived -= arrived && type == WEFT_WR_SEND;
	}
}

bool weft_replay_trim(struct weft_session *session, uint32_t taken_by_peer)
{
	uint32_t arrived = taken_by_peer - session->stream.first, sends = 0;

	FOR_REPLAY(record, session)
		sends += record->wr.type == WEFT_WR_SEND;
	if (arrived > sends)
		return false;
	session->stream.first = taken_by_peer;
	judge(session, &session->txq.queues[WEFT_Q_REPLAY], arrived);
	return true;
}

/* They go behind all sends, whose arrival says nothing about them. */
void weft_replay_release(struct weft_session *session, struct weft_list *lost, bool is_final)
{
	if (is_final)
		judge(session, lost, 0);
	FOR_RECORDS(record, lost) {
		record->window.mtu = 0;
		weft_session_enqueue(session, WEFT_Q_REPLAY, &record->pending);
	}
}

/* The packet that a completion waits for is the last of its send, and of its message. */
static void entomb(const struct weft_wr *wr)
{
	FOR_PACKETS(header, wr)
		if ((char *)weft_packet_after(header) >= (char *)wr->bytes + wr->length)
			header->type = WEFT_TOMBSTONE;
}

void weft_replay_orphan(struct weft_session *session)
{
	FOR_REPLAY(record, session) {
		struct weft_wr *wr = &record->wr;

		if (wr->type != WEFT_WR_SEND) {
			discard(session, &record->pending, WEFT_SUCCESS);
			continue;
		}
		if (wr->completion)
			entomb(wr);
		wr->completion = NULL;
		weft_session_add_unflushed(session, carries_message(wr) - record->is_unflushed);
		record->is_unflushed = carries_message(wr);
	}
}

size_t weft_replay_bytes(const struct weft_session *session)
{
	size_t bytes = 0;

	FOR_REPLAY(record, session)
		bytes += weft_pool_region(record)->pool->stride;
	return bytes;
}

bool weft_replay_has_messages(const struct weft_session *session)
{
	const struct weft_lane *lane = session->link.lane;
	struct weft_salvage_cursor cursor = {0};
	struct weft_wr wr;

	FOR_REPLAY(record, session)
		if (carries_message(&record->wr))
			return true;
	while (session->stream.id && session->link.has_been_up &&
	       weft_lane_ops(lane)->salvage->next(lane, &cursor, &wr))
		if (carries_message(&wr))
			return true;
	return false;
}

bool weft_replay_has_writes(const struct weft_session *session)
{
	FOR_REPLAY(record, session)
		if (record->wr.type == WEFT_WR_WRITE)
			return true;
	return false;
}
