/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps the messages that no receive has matched, and gives them to the receives that come. */
#include <sys/mman.h>

#include "weft/proto/receive.h"

#define EPOCH_MASK 0x7fffffffU

/*
 * Messages must not take the process's last memory, which it needs in order to receive them. With
 * less than the first to spare, senders are told to keep their data. With less than the second,
 * their lanes stall.
 */
#define SCARCE_HEADROOM (8 * WEFT_MIB)
#define LEAST_HEADROOM (4 * WEFT_MIB)

static bool can_map(size_t size)
{
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return pages != MAP_FAILED && !munmap(pages, size);
}

/* A stalled lane also holds up the peer's answers, and the application may be waiting for one. */
static bool must_keep_moving(const struct weft_conn *conn)
{
	return weft_conn_oldest(conn, WEFT_Q_OUTSTANDING) || weft_conn_oldest(conn, WEFT_Q_UNACKED);
}

static WEFT_NOINLINE bool may_grow(const struct weft_conn *conn, const struct weft_pool *pool)
{
	struct weft_budget *budget = &weft_conn_ep(conn)->budget;
	bool scarce = !can_map(SCARCE_HEADROOM);

	if (scarce && !budget->scarce_at)
		weft_alert(
			FI_LOG_EP_DATA,
			"memory is short: senders must keep the messages that no receive has matched; check ulimit -v");
	budget->scarce_at = scarce ? budget->held + 1 : 0;
	return !scarce || !weft_pool_in_use(pool) || must_keep_moving(conn) ||
	       can_map(LEAST_HEADROOM);
}

static struct weft_message *allocate(const struct weft_conn *conn, size_t size)
{
	struct weft_pool *pool = weft_pool_set_choose(&weft_conn_ep(conn)->pools->buffers,
						      sizeof(struct weft_message) + size);

	return pool && (pool->free_count || pool->resting || may_grow(conn, pool))
		       ? weft_pool_get(pool)
		       : NULL;
}

static struct weft_rts *rts_of(struct weft_message *message)
{
	return (struct weft_rts *)(void *)message->bytes;
}

static int32_t cost_of(const struct weft_message *message)
{
	return message->is_rts ? WEFT_RTS_COST : weft_wire_cost(message->length);
}

static bool is_void(const struct weft_message *rts)
{
	return rts->epoch != (rts->unexpected.source->conn.epoch & EPOCH_MASK);
}

static void keep_rts(struct weft_message *message, const struct weft_rts *rts)
{
	struct weft_conn *conn = &message->unexpected.source->conn;

	*rts_of(message) = *rts;
	rts_of(message)->claimed = false;
	weft_index_add(&weft_conn_ep(conn)->pools->announcements, &rts_of(message)->by_offer,
		       weft_bulk_key(conn, rts->remote.handle));
}

struct weft_message *weft_message_create(struct weft_source *source,
					 const struct weft_envelope *envelope,
					 const struct weft_rts *rts)
{
	struct weft_base_ep *ep = weft_conn_ep(&source->conn);
	struct weft_message *message =
		allocate(&source->conn, rts ? sizeof(*rts) : envelope->length);

	if (!message)
		return NULL;
	message->unexpected.tag = envelope->tag;
	message->unexpected.source = weft_source_hold(source);
	message->data = envelope->data;
	message->length = envelope->length;
	message->flags = (uint32_t)envelope->flags;
	message->epoch = source->conn.epoch & EPOCH_MASK;
	message->is_rts = rts != NULL;
	if (rts)
		keep_rts(message, rts);
	ep->budget.held += cost_of(message);
	ep->local.stats.unexpected_peak =
		weft_max(ep->local.stats.unexpected_peak, (size_t)ep->budget.held);
	return message;
}

void weft_message_keep(struct weft_message *message)
{
	weft_match_add_unexpected(weft_matcher_for(weft_message_ep(message), message->flags),
				  &message->unexpected);
}

void weft_message_free(struct weft_message *message)
{
	struct weft_source *source = message->unexpected.source;

	if (message->is_rts)
		weft_index_remove(&rts_of(message)->by_offer);
	weft_message_ep(message)->budget.held -= cost_of(message);
	weft_pool_put(message);
	weft_source_release(source);
}

void weft_message_deliver(struct weft_message *message, struct weft_receive *receive)
{
	struct weft_envelope envelope = weft_message_envelope(message);
	struct weft_source *source = message->unexpected.source;
	const struct weft_rts *rts = rts_of(message);

	if (message->is_rts && !is_void(message)) {
		if (receive)
			weft_receive_get(receive, source, &envelope, rts);
		else
			weft_bulk_send_ats(&source->conn, rts->remote.handle, WEFT_CAUSE_NONE);
	} else if (receive && message->is_rts) {
		weft_receive_finish(receive, source, &envelope,
				    (struct weft_failure){FI_ECONNRESET, WEFT_CAUSE_PEER_LOST});
	} else if (receive) {
		weft_receive_write(receive, 0, message->bytes, message->length);
		weft_receive_finish(receive, source, &envelope, WEFT_SUCCESS);
	}
	weft_message_free(message);
}

void weft_message_claim(struct weft_base_ep *ep, struct weft_message *message, void *context)
{
	if (message->is_rts)
		rts_of(message)->claimed = true;
	weft_index_add(&ep->claimed, &message->claim, (uintptr_t)context);
}

static struct weft_message *find_rts(const struct weft_conn *conn, weft_handle handle)
{
	struct weft_index *index = &weft_conn_ep(conn)->pools->announcements;
	struct weft_index_node *node = NULL;

	while ((node = weft_index_find(index, weft_bulk_key(conn, handle), node))) {
		char *bytes = (char *)WEFT_CONTAINER(node, struct weft_rts, by_offer);
		struct weft_message *message =
			(void *)(bytes - offsetof(struct weft_message, bytes));

		if (&message->unexpected.source->conn == conn && !is_void(message))
			return message;
	}
	return NULL;
}

static void discard(struct weft_message *message)
{
	weft_match_remove_unexpected(weft_matcher_for(weft_message_ep(message), message->flags),
				     &message->unexpected);
	weft_message_free(message);
}

void weft_message_give_back(struct weft_conn *conn, weft_handle handle, bool revoked)
{
	struct weft_message *message = find_rts(conn, handle);

	if (!message || (rts_of(message)->claimed && !revoked))
		return;
	weft_bulk_send_ats(conn, handle, WEFT_CAUSE_CANCELED);
	if (rts_of(message)->claimed)
		message->epoch--;
	else
		discard(message);
}

static void discard_claim(struct weft_index_node *claim, void *ep)
{
	struct weft_message *message = WEFT_CONTAINER(claim, struct weft_message, claim);

	if (weft_message_ep(message) != ep)
		return;
	weft_index_remove(claim);
	weft_message_free(message);
}

static void refuse_claim(struct weft_index_node *claim, void *ep)
{
	struct weft_message *message = WEFT_CONTAINER(claim, struct weft_message, claim);

	if (message->is_rts && !is_void(message))
		weft_bulk_send_ats(&message->unexpected.source->conn,
				   rts_of(message)->remote.handle, WEFT_CAUSE_PEER_CLOSED);
	discard_claim(claim, ep);
}

void weft_message_refuse_claimed(struct weft_base_ep *ep)
{
	weft_index_visit(&ep->claimed, refuse_claim, ep);
}

void weft_message_discard_all(struct weft_base_ep *ep)
{
	struct weft_base_ep *queues = ep->queues;

	if (!ep->budget.held)
		return;
	for (size_t i = 0; i < WEFT_COUNT(queues->matchers); i++)
		WEFT_FOREACH(struct weft_message, message, &queues->matchers[i].unexpected,
			     unexpected.in_order)
			if (weft_message_ep(message) == ep)
				discard(message);
	weft_index_visit(&queues->claimed, discard_claim, ep);
}

static void post(struct weft_matcher *matcher, struct weft_receive *receive,
		 const struct weft_selector *selector)
{
	receive->posted.selector = *selector;
	weft_match_add_posted(matcher, &receive->posted);
	if (selector->source)
		weft_source_hold(selector->source);
}

static void post_multi_recv(struct weft_matcher *matcher, struct weft_receive *whole,
			    const struct weft_selector *selector)
{
	struct weft_message *message;
	bool posted = true;

	whole->used = whole->open_parts = 0;
	whole->retired = false;
	post(matcher, whole, selector);
	while (posted &&
	       (message = weft_message_of(weft_match_find_unexpected(matcher, selector)))) {
		struct weft_receive *part;

		if (!weft_receive_take_part(whole, weft_message_ep(message), message->length,
					    &part))
			weft_receive_retire(whole, WEFT_NO_RESOURCES);
		if (!part)
			return;
		posted = !whole->retired;
		weft_match_remove_unexpected(matcher, &message->unexpected);
		weft_message_deliver(message, part);
	}
}

static int match_or_post(struct weft_matcher *matcher, struct weft_receive *receive,
			 const struct weft_selector *selector, bool *posted)
{
	struct weft_message *message =
		weft_message_of(weft_match_find_unexpected(matcher, selector));

	*posted = !message;
	if (!message) {
		post(matcher, receive, selector);
		return 0;
	}
	if (!weft_receive_assign(receive, weft_message_ep(message))) {
		weft_pool_put(receive);
		return -FI_ENOMEM;
	}
	weft_match_remove_unexpected(matcher, &message->unexpected);
	weft_message_deliver(message, receive);
	return 0;
}

int weft_receive_post(struct weft_base_ep *ep, const struct weft_operation *operation,
		      const struct weft_selector *selector, bool *posted)
{
	struct weft_matcher *matcher = weft_matcher_for(ep, operation->flags);
	bool multi_recv = operation->flags & FI_MULTI_RECV;
	struct weft_receive *receive;
	int status = multi_recv && operation->count != 1
			     ? weft_refuse(FI_EINVAL, FI_LOG_EP_DATA,
					   "FI_MULTI_RECV takes exactly one buffer")
			     : weft_receive_create(ep, operation, &receive);

	*posted = !status;
	if (status || !multi_recv)
		return status ? status : match_or_post(matcher, receive, selector, posted);
	post_multi_recv(matcher, receive, selector);
	return 0;
}
