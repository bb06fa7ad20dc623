/* SPDX-License-Identifier: BSD-2-Clause */
/* The replay queue: copies of the requests that a broken lane may have lost, in their order. */
#include "internal.h"
#include "weft/conn/transfer.h"

#define REFUSED ((struct weft_failure){FI_EACCES, WEFT_CAUSE_REGION_CLOSED})
#define IN_DOUBT ((struct weft_failure){FI_ECONNABORTED, WEFT_CAUSE_IN_DOUBT})

struct record {
	struct weft_pending pending;
	struct weft_kept kept;
	bool is_unflushed; /* A send is, for it may have been reported as sent, until a lapse. */
	char bytes[]; /* Of a send. */
};

#define FOR_RECORDS(entry, list) WEFT_FOREACH(struct record, entry, list, pending.node)

/* Its completion belongs to other work, which is canceled by itself. */
static void discard(struct weft_conn *conn, struct weft_pending *pending,
		    WEFT_UNUSED struct weft_failure failure)
{
	struct record *record = WEFT_CONTAINER(pending, struct record, pending);

	weft_conn_add_unflushed(conn, -record->is_unflushed);
	weft_list_remove(&pending->node);
	weft_pool_put(record);
}

static void settle(struct weft_conn *conn, struct record *record, struct weft_failure status)
{
	struct weft_completion *completion = record->kept.completion;

	discard(conn, &record->pending, status);
	conn->session.fruitless = 0;
	if (completion)
		weft_complete(completion, status);
}

/* The rest of work that has failed is left out: the notice of a write must not follow alone. */
static enum weft_progress repeat(struct weft_conn *conn, struct weft_pending *pending)
{
	struct record *record = WEFT_CONTAINER(pending, struct record, pending);
	const struct weft_kept *kept = &record->kept;
	int status = kept->completion && kept->completion->status.error
			     ? -FI_ECANCELED
			     : weft_lane_ops(conn->lane)->post(conn->lane, kept);

	if (status == -FI_EAGAIN)
		return WEFT_NO_ROOM;
	if (status) {
		settle(conn, record, WEFT_NO_KEY);
		return WEFT_DONE;
	}
	conn->local->stats.resent_packets += kept->packets;
	discard(conn, pending, WEFT_SUCCESS);
	return WEFT_DONE;
}

static bool keep(struct weft_conn *conn, const struct weft_kept *kept, struct weft_list *before)
{
	size_t length = kept->type == WEFT_KEPT_SEND ? kept->length : 0;
	bool is_park = kept->completion == &conn->parking.delivery;
	struct record *record =
		weft_pool_set_get(conn->local->cm->buffers, sizeof(*record) + length);

	if (!record)
		return false;
	record->pending = (struct weft_pending){.progress = repeat, .cancel = discard};
	record->kept = *kept;
	record->is_unflushed = length && !is_park;
	weft_conn_add_unflushed(conn, record->is_unflushed);
	if (is_park)
		record->kept.completion = NULL;
	if (length)
		record->kept.bytes = memcpy(record->bytes, kept->bytes, length);
	weft_list_append(before, &record->pending.node);
	return true;
}

/* What the last replay has left over is newer than all that the lane has. */
bool weft_replay_salvage(struct weft_conn *conn)
{
	const struct weft_transport *ops = weft_lane_ops(conn->lane);
	struct weft_list *left_over = conn->queues[WEFT_Q_REPLAY].next;
	struct weft_tally tally = ops->tally(conn->lane);
	struct weft_session *session = &conn->session;
	struct weft_kept kept;

	session->taken += tally.taken;
	session->first += tally.sent;
	for (size_t cursor = 0; ops->salvage(conn->lane, &cursor, &kept);) {
		if (!keep(conn, &kept, left_over))
			return false;
		session->first -= kept.type == WEFT_KEPT_SEND;
	}
	if (tally.has_delivered || !weft_conn_oldest(conn, WEFT_Q_REPLAY))
		session->fruitless = 0;
	else
		session->fruitless += conn->state == WEFT_CONN_CONNECTED;
	return true;
}

bool weft_replay_salvage_stripe(struct weft_conn *conn, struct weft_stripe *stripe,
				bool *has_writes)
{
	struct weft_kept kept;

	for (size_t cursor = 0;
	     weft_lane_ops(stripe->lane)->salvage(stripe->lane, &cursor, &kept);) {
		if (!keep(conn, &kept, &stripe->lost))
			return false;
		*has_writes |= kept.type == WEFT_KEPT_WRITE;
	}
	return true;
}

uint32_t weft_replay_sends(const struct weft_conn *conn)
{
	uint32_t count = 0;

	FOR_RECORDS(record, &conn->queues[WEFT_Q_REPLAY])
		count += record->kept.type == WEFT_KEPT_SEND;
	return count;
}

/*
 * Each other request for a region that was refused would break one more lane. A device uses its
 * keys again, so they alone do not name the region.
 */
static bool is_refused(const struct weft_kept *kept, struct weft_nic_address *refused)
{
	uint64_t block = kept->remote_address / WEFT_ALIAS_BLOCK;

	if (kept->type == WEFT_KEPT_SEND)
		return false;
	if (kept->fate == WEFT_KEPT_REFUSED) {
		refused->address = kept->remote_address;
		memcpy(refused->keys, kept->remote_keys, sizeof(refused->keys));
	}
	return kept->fate >= WEFT_KEPT_REFUSED && refused->address / WEFT_ALIAS_BLOCK == block &&
	       !memcmp(refused->keys, kept->remote_keys, sizeof(refused->keys));
}

/*
 * A write that precedes a send which has arrived has landed. One in doubt may have too, and the
 * target may have changed the bytes since. A read is repeated, as its answer may be lost either
 * way.
 */
static void judge(struct weft_conn *conn, struct weft_list *records, uint32_t arrived)
{
	struct weft_nic_address refused = {0};

	FOR_RECORDS(record, records) {
		enum weft_kept_type type = record->kept.type;
		bool is_write = type == WEFT_KEPT_WRITE;

		if (is_refused(&record->kept, &refused))
			settle(conn, record, REFUSED);
		else if ((arrived && type != WEFT_KEPT_READ) ||
			 (is_write && record->kept.fate == WEFT_KEPT_LANDED))
			settle(conn, record, WEFT_SUCCESS);
		else if (is_write && record->kept.fate == WEFT_KEPT_IN_DOUBT &&
			 !conn->local->cm->settings->repeat_writes)
			settle(conn, record, IN_DOUBT);
		arrived -= arrived && type == WEFT_KEPT_SEND;
	}
}

bool weft_replay_trim(struct weft_conn *conn, uint32_t taken_by_peer)
{
	uint32_t arrived = taken_by_peer - conn->session.first;

	if (arrived > weft_replay_sends(conn))
		return false;
	conn->session.first = taken_by_peer;
	judge(conn, &conn->queues[WEFT_Q_REPLAY], arrived);
	return true;
}

/* They go behind all sends, whose arrival says nothing about them. */
void weft_replay_release(struct weft_conn *conn, struct weft_list *lost, bool is_final)
{
	if (is_final)
		judge(conn, lost, 0);
	FOR_RECORDS(record, lost)
		weft_conn_enqueue(conn, WEFT_Q_REPLAY, &record->pending);
}

void weft_replay_orphan(struct weft_conn *conn)
{
	FOR_RECORDS(record, &conn->queues[WEFT_Q_REPLAY]) {
		record->kept.completion = NULL;
		weft_conn_add_unflushed(conn, -record->is_unflushed);
		record->is_unflushed = false;
		if (record->kept.type != WEFT_KEPT_SEND)
			discard(conn, &record->pending, WEFT_SUCCESS);
	}
}
