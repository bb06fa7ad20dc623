/* SPDX-License-Identifier: BSD-2-Clause */
/* The memory of unexpected messages, and its accounts. An RTS is kept as a *record*. */
#include <stdlib.h>
#include <sys/mman.h>

#include "weft/proto/receive.h"

/*
 * Messages must not take the process's last memory, which it needs in order to receive them. With
 * less than the first to spare, senders are told to keep their data. With less than the second,
 * their lanes stall.
 */
#define SCARCE_HEADROOM (8 * WEFT_MIB)
#define LEAST_HEADROOM (4 * WEFT_MIB)

/* A peer's further records forget where the data is, which must then be asked for. */
#define MOST_DESCRIBED 1024

#define POOL_SHARE (sizeof(struct weft_pool_label) + sizeof(void *))

_Static_assert(sizeof(struct weft_message) + sizeof(weft_handle) + POOL_SHARE == WEFT_RECORD_SIZE,
	       "a record is charged what it takes");

/* Finds a record by the handle of its offer. Only a CANCEL has one made. */
struct offer {
	struct weft_index_node node;
	struct weft_message *record;
};

static bool can_map(size_t size)
{
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return pages != MAP_FAILED && !munmap(pages, size);
}

/* A stalled lane also holds up the peer's answers, and the application may be waiting for one. */
static bool must_keep_moving(const struct weft_session *session)
{
	return weft_session_oldest(session, WEFT_Q_OUTSTANDING) ||
	       weft_session_oldest(session, WEFT_Q_UNACKED);
}

static WEFT_NOINLINE bool may_grow(const struct weft_session *session, const struct weft_pool *pool)
{
	struct weft_budget *budget = weft_session_ep(session)->budget;
	bool scarce = !can_map(SCARCE_HEADROOM);

	if (scarce && !budget->scarce_at)
		weft_alert(
			FI_LOG_EP_DATA,
			"memory is short: senders must keep the messages that no receive has matched; check ulimit -v");
	budget->scarce_at = scarce ? budget->held + 1 : 0;
	return !scarce || !weft_pool_in_use(pool) || must_keep_moving(session) ||
	       can_map(LEAST_HEADROOM);
}

static struct weft_message *allocate(const struct weft_session *session, size_t size)
{
	struct weft_pool *pool = weft_pool_set_choose(&weft_session_ep(session)->pools->buffers,
						      sizeof(struct weft_message) + size);

	return pool && (pool->free_count || pool->resting || may_grow(session, pool))
		       ? weft_pool_get(pool)
		       : NULL;
}

static int32_t cost_of(const struct weft_message *message)
{
	return message->kind == WEFT_KEPT_RECORD ? WEFT_RECORD_SIZE
						 : weft_wire_cost(message->length);
}

static void charge(struct weft_base_ep *ep, int64_t cost)
{
	ep->budget->held += cost;
	ep->held += cost;
	ep->local.stats.unexpected_peak =
		weft_max(ep->local.stats.unexpected_peak, (size_t)ep->held);
}

static void count_record(struct weft_source *source, int change)
{
	source->records.kept += (uint32_t)change;
	weft_session_ep(&source->session)->budget->records += change;
}

/* `length` is the field's, and `size` that of the bytes. */
static struct weft_message *create(struct weft_source *source, const struct weft_envelope *envelope,
				   enum weft_message_kind kind, size_t length, size_t size)
{
	struct weft_message *message = allocate(&source->session, size);

	if (!message)
		return NULL;
	*message = (struct weft_message){
		.unexpected = {.tag = envelope->tag, .source = weft_source_hold(source)},
		.data = envelope->data,
		.length = (uint32_t)length,
		.epoch = weft_session_epoch(&source->session) & WEFT_MESSAGE_EPOCHS,
		.kind = kind,
		.is_tagged = !!(envelope->flags & FI_TAGGED),
		.has_data = !!(envelope->flags & FI_REMOTE_CQ_DATA)};
	source->messages++;
	charge(weft_session_ep(&source->session), cost_of(message));
	return message;
}

struct weft_message *weft_message_create(struct weft_source *source,
					 const struct weft_envelope *envelope)
{
	return create(source, envelope, WEFT_KEPT_BYTES, envelope->length, envelope->length);
}

static bool may_describe(const struct weft_source *source, const struct weft_remote_buffer *remote,
			 size_t size)
{
	const struct weft_budget *budget = weft_session_ep(&source->session)->budget;

	return remote->length > UINT32_MAX ||
	       (remote->pieces.count && source->records.kept < MOST_DESCRIBED &&
		(budget->announces_all || weft_budget_has_spare(budget, weft_wire_cost(size))));
}

struct weft_message *weft_message_create_record(struct weft_source *source,
						const struct weft_envelope *envelope,
						const struct weft_remote_buffer *remote,
						const void *description, size_t size)
{
	bool is_described = may_describe(source, remote, size);
	struct weft_message *record =
		is_described ? create(source, envelope, WEFT_KEPT_DESCRIPTION, size, size)
			     : create(source, envelope, WEFT_KEPT_RECORD, envelope->length,
				      sizeof(weft_handle));

	if (!record)
		return NULL;
	memcpy(record->bytes, description, is_described ? size : sizeof(weft_handle));
	count_record(source, 1);
	return record;
}

void weft_record_read(const struct weft_message *record, struct weft_remote_buffer *remote)
{
	if (record->kind == WEFT_KEPT_DESCRIPTION)
		weft_wire_decode_buffer(record->bytes, record->length, remote);
	else
		*remote = (struct weft_remote_buffer){.handle = weft_record_handle(record),
						      .length = record->length};
}

/* The oldest, or with `record` that one's. */
static struct offer *find_offer(const struct weft_session *session, weft_handle handle,
				const struct weft_message *record)
{
	struct weft_index *index = &weft_session_ep(session)->pools->announcements;
	struct weft_index_node *node = NULL;

	while ((node = weft_index_find(index, weft_bulk_key(session, handle), node))) {
		struct offer *offer = WEFT_CONTAINER(node, struct offer, node);

		if (record ? offer->record == record
			   : &offer->record->unexpected.source->session == session &&
				     !weft_record_is_void(offer->record))
			return offer;
	}
	return NULL;
}

static bool index_message(struct weft_message *message)
{
	struct weft_base_ep *ep = weft_message_ep(message);

	if (weft_message_is_record(message)) {
		struct offer *offer = malloc(sizeof(*offer));

		if (!offer)
			return false;
		offer->record = message;
		weft_index_add(&ep->pools->announcements, &offer->node,
			       weft_bulk_key(&message->unexpected.source->session,
					     weft_record_handle(message)));
		charge(ep, sizeof(*offer) + POOL_SHARE);
	}
	message->is_indexed = true;
	return true;
}

void weft_message_unindex(struct weft_message *message)
{
	if (!message->is_indexed || !weft_message_is_record(message))
		return;
	struct offer *offer = find_offer(&message->unexpected.source->session,
					 weft_record_handle(message), message);
	weft_index_remove(&offer->node);
	free(offer);
	charge(weft_message_ep(message), -(int64_t)(sizeof(*offer) + POOL_SHARE));
	message->is_indexed = false;
}

/* The messages that have been indexed are always the oldest. */
static bool index_queue(struct weft_list *queue)
{
	struct weft_list *node = queue;

	while (node->prev != queue && !weft_message_at(node->prev)->is_indexed)
		node = node->prev;
	while (node != queue && index_message(weft_message_at(node)))
		node = node->next;
	return node == queue;
}

bool weft_record_find(const struct weft_session *session, weft_handle handle,
		      struct weft_message **record)
{
	struct weft_base_ep *queues = weft_session_ep(session)->queues;

	for (size_t i = 0; i < WEFT_COUNT(queues->matchers); i++)
		if (!index_queue(&queues->matchers[i].unexpected))
			return false;
	struct offer *offer = find_offer(session, handle, NULL);
	*record = offer ? offer->record : NULL;
	return true;
}

void weft_source_settle(struct weft_source *source, bool has_lane)
{
	struct weft_base_ep *ep = weft_session_ep(&source->session);
	bool is_due = source->messages && !has_lane;

	if (is_due != source->is_charged)
		charge(ep, is_due ? WEFT_PEER_SIZE : -WEFT_PEER_SIZE);
	source->is_charged = is_due;
}

WEFT_NOINLINE void weft_feed_starved(struct weft_budget *budget)
{
	struct weft_source *first;

	while ((first = WEFT_LIST_FIRST(&budget->starved, struct weft_source,
					records.starved_node))) {
		weft_source_refill(first);
		if (!first->records.granted)
			return;
	}
}

void weft_message_free(struct weft_message *message)
{
	struct weft_source *source = message->unexpected.source;
	struct weft_base_ep *ep = weft_message_ep(message);

	weft_message_unindex(message);
	if (weft_message_is_record(message))
		count_record(source, -1);
	ep->budget->held -= cost_of(message);
	ep->held -= cost_of(message);
	weft_pool_put(message);
	if (!--source->messages && source->is_charged)
		weft_source_settle(source, false);
	if (weft_unlikely(!weft_list_empty(&ep->budget->starved))) {
		weft_feed_starved(ep->budget);
		/* This peer may be owed its one RTS, however long others have waited. */
		if (weft_list_linked(&source->records.starved_node))
			weft_source_refill(source);
	}
	weft_source_release(source);
}
