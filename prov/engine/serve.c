/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Short operations and atomics are done as their packet arrives, and answered in that order. A long
 * one is a rendezvous like a message's, with exposed memory in place of a receive or a send.
 */
#include "serve.h"

#include "pull.h"
#include "send.h"
#include "weft/atomic.h"
#include "weft/log.h"

/* A packet that starts an operation, taken apart. */
struct order {
	const struct weft_header *header;
	struct weft_span spans[WEFT_IOV_LIMIT];
	size_t span_count, length;
	const char *body;
	size_t body_length;
};

static bool read_order(const struct weft_header *header, const void *payload, struct order *order)
{
	size_t count = weft_wire_terms(header).span_count, head = count * sizeof(*order->spans);

	if (count > WEFT_IOV_LIMIT || header->length < head)
		return false;
	memcpy(order->spans, payload, head);
	order->header = header;
	order->span_count = count;
	order->body = (const char *)payload + head;
	order->body_length = header->length - head;
	order->length = 0;
	for (size_t i = 0; i < count; i++)
		if (__builtin_add_overflow(order->length, order->spans[i].length, &order->length))
			return false;
	return true;
}

/* An empty span touches nothing, so like a device we ask it for no key. */
static enum weft_cause add_span(struct weft_visit *visit, const struct weft_span *span,
				uint64_t access)
{
	struct weft_exposure *exposure =
		span->length ? weft_keys_find(&visit->peer->endpoint->engine->keys, span->key)
			     : NULL;
	size_t piece = visit->memory.count++;

	if (!span->length)
		return WEFT_CAUSE_NONE;
	if (!exposure)
		return WEFT_CAUSE_WRONG_KEY;
	if (access & ~exposure->access)
		return WEFT_CAUSE_NOT_PERMITTED;
	if (!weft_span_within(span, exposure->origin, exposure->length))
		return WEFT_CAUSE_OUT_OF_RANGE;
	visit->exposures[piece] = exposure;
	visit->memory.iov[piece] = (struct iovec){
		(void *)((uintptr_t)exposure->base + span->address - exposure->origin),
		span->length};
	visit->offers.regions[piece] = exposure->region ? weft_pool_handle(exposure->region) : 0;
	return WEFT_CAUSE_NONE;
}

/*
 * `flags` has FI_RMA or FI_ATOMIC, and the access that is needed.
 * Every span is checked before any is touched.
 */
static enum weft_cause admit(struct weft_peer *peer, const struct order *order, uint64_t flags,
			     struct weft_visit *visit)
{
	const struct weft_endpoint *endpoint = peer->endpoint;
	uint64_t access = flags & (FI_REMOTE_READ | FI_REMOTE_WRITE);
	enum weft_cause cause =
		access & ~endpoint->attr.remote_access ? WEFT_CAUSE_NOT_PERMITTED : WEFT_CAUSE_NONE;

	*visit = (struct weft_visit){.peer = peer,
				     .flags = flags,
				     .data = order->header->second,
				     .memory.length = order->length};
	for (size_t i = 0; !cause && i < order->span_count; i++)
		cause = add_span(visit, &order->spans[i], access);
	if (!cause && order->header->flags & WEFT_HAS_DATA && endpoint->report.receive.queue) {
		visit->flags |= FI_REMOTE_CQ_DATA;
		cause = weft_completions_reserve(endpoint->report.receive.queue)
				? WEFT_CAUSE_NONE
				: WEFT_CAUSE_RESOURCES;
	}
	if (cause)
		weft_info(FI_LOG_EP_DATA, "refusing a one-sided operation from %s: %s",
			  weft_address_text(&peer->address).text, weft_cause_text(cause));
	else
		weft_peer_count_received(peer, FI_WEFT_ONE_SIDED, order->length);
	return cause;
}

/*
 * An atomic that fetches is a read to the endpoint's counters, and a change to a region's. A
 * counter that several of the operation's pieces share counts it once.
 */
static void count(const struct weft_visit *visit)
{
	const struct weft_endpoint_reporters *bound = &visit->peer->endpoint->report;
	bool wrote = visit->flags & FI_REMOTE_WRITE;
	struct weft_counter *counters[1 + WEFT_IOV_LIMIT] = {
		visit->flags & FI_REMOTE_READ ? bound->remote_reads : bound->remote_writes};

	for (size_t i = 0; wrote && i < visit->memory.count; i++)
		counters[1 + i] = visit->exposures[i] ? visit->exposures[i]->writes : NULL;
	for (size_t i = 0; i <= visit->memory.count; i++) {
		size_t first = 0;

		while (counters[first] != counters[i])
			first++;
		if (counters[i] && first == i)
			weft_counter_add(counters[i]);
	}
}

/* The target hears only of what succeeded. */
static void report(const struct weft_visit *visit, bool succeeded)
{
	const struct weft_endpoint *endpoint = visit->peer->endpoint;
	struct fi_cq_tagged_entry entry = {
		.flags = visit->flags, .len = visit->memory.length, .data = visit->data};

	succeeded &= !(endpoint->closing & FI_RECV);
	if (visit->flags & FI_REMOTE_CQ_DATA && succeeded)
		weft_completions_push(endpoint->report.receive.queue, &entry,
				      weft_peer_source(visit->peer));
	else if (visit->flags & FI_REMOTE_CQ_DATA)
		weft_completions_unreserve(endpoint->report.receive.queue);
	if (succeeded)
		count(visit);
}

static void conclude(const struct weft_visit *visit, enum weft_cause cause, const void *result)
{
	if (!cause)
		report(visit, true);
	if (cause || result)
		weft_outbox_reply(visit->peer, cause, result, cause ? 0 : visit->memory.length);
	else
		weft_outbox_acknowledge(visit->peer);
}

static bool serve_write(struct weft_peer *peer, const struct order *order)
{
	struct weft_visit visit;
	enum weft_cause cause;

	if (order->body_length != order->length)
		return false;
	cause = admit(peer, order, FI_RMA | FI_REMOTE_WRITE, &visit);
	if (!cause)
		weft_vector_write(&visit.memory, 0, order->body, order->length);
	conclude(&visit, cause, NULL);
	return true;
}

static bool serve_read(struct weft_peer *peer, const struct order *order)
{
	char result[WEFT_SHORT_ACCESS];
	struct weft_visit visit;
	enum weft_cause cause;

	if (order->body_length || order->length > sizeof(result))
		return false;
	cause = admit(peer, order, FI_RMA | FI_REMOTE_READ, &visit);
	if (!cause)
		weft_vector_read(&visit.memory, 0, result, order->length);
	conclude(&visit, cause, result);
	return true;
}

static bool is_sound_atomic(const struct order *order, struct weft_access_terms terms)
{
	size_t size = weft_atomic_size(terms.datatype, terms.op);
	size_t arrays = terms.op == FI_ATOMIC_READ ? 0 : 1 + weft_atomic_compares(terms.op);

	for (size_t i = 0; size && i < order->span_count; i++)
		if (order->spans[i].length % size)
			return false;
	return size && order->length <= WEFT_SHORT_ACCESS &&
	       order->body_length == arrays * order->length && (arrays || terms.fetches);
}

static bool serve_atomic(struct weft_peer *peer, const struct order *order)
{
	struct weft_access_terms terms = weft_wire_terms(order->header);
	bool writes = terms.op != FI_ATOMIC_READ;
	char result[WEFT_SHORT_ACCESS];
	struct weft_atomic atomic = {terms.datatype, terms.op, writes ? order->body : NULL, NULL,
				     terms.fetches ? result : NULL};
	struct weft_visit visit;
	enum weft_cause cause;

	if (!is_sound_atomic(order, terms))
		return false;
	if (weft_atomic_compares(terms.op))
		atomic.comparands = order->body + order->length;
	cause = admit(peer, order,
		      FI_ATOMIC | (writes ? FI_REMOTE_WRITE : 0) |
			      (terms.fetches ? FI_REMOTE_READ : 0),
		      &visit);
	for (size_t i = 0; !cause && i < visit.memory.count; i++)
		weft_atomic_apply(&atomic, visit.memory.iov[i].iov_base,
				  visit.memory.iov[i].iov_len);
	conclude(&visit, cause, terms.fetches ? result : NULL);
	return true;
}

/* Returns NULL after telling the peer why not. */
static struct weft_visit *begin_transfer(struct weft_peer *peer, const struct order *order,
					 uint64_t access)
{
	struct weft_engine *engine = peer->endpoint->engine;
	struct weft_visit *visit = weft_pool_get(&engine->visits);
	enum weft_cause cause =
		visit ? admit(peer, order, FI_RMA | access, visit) : WEFT_CAUSE_RESOURCES;

	if (cause) {
		weft_outbox_done(peer, order->header->first, cause);
		if (visit)
			weft_pool_put(visit);
		return NULL;
	}
	for (size_t i = 0; i < visit->memory.count; i++)
		if (visit->exposures[i])
			visit->exposures[i]->transfers++;
	weft_list_append(&engine->long_visits, &visit->node);
	return visit;
}

void weft_serve_finish(struct weft_visit *visit, struct weft_failure failure)
{
	report(visit, !failure.error);
	for (size_t i = 0; i < visit->memory.count; i++)
		if (visit->exposures[i])
			visit->exposures[i]->transfers--;
	weft_list_remove(&visit->node);
	weft_pool_put(visit);
}

static void on_written(struct weft_peer *peer, const struct weft_landing *landing,
		       struct weft_failure failure)
{
	(void)peer;
	weft_serve_finish(landing->owner, failure);
}

static bool serve_long_write(struct weft_peer *peer, const struct order *order)
{
	struct weft_remote_buffer source;
	struct weft_visit *visit;

	if (!weft_wire_decode_buffer(order->body, order->body_length, &source) ||
	    source.length != order->length)
		return false;
	visit = begin_transfer(peer, order, FI_REMOTE_WRITE);
	if (visit)
		weft_pull_start(peer,
				&(struct weft_landing){.buffer = &visit->memory,
						       .offers = &visit->offers,
						       .finish = on_written,
						       .owner = visit},
				&source);
	return true;
}

static bool serve_long_read(struct weft_peer *peer, const struct order *order)
{
	struct weft_visit *visit;

	if (order->body_length)
		return false;
	visit = begin_transfer(peer, order, FI_REMOTE_READ);
	if (visit && !weft_announce_visit(visit, order->header->first)) {
		weft_outbox_done(peer, order->header->first, WEFT_CAUSE_RESOURCES);
		weft_serve_finish(visit, (struct weft_failure){FI_ENOMEM, WEFT_CAUSE_RESOURCES});
	}
	return true;
}

bool weft_serve(struct weft_peer *peer, const struct weft_header *header, const void *payload)
{
	struct order order;

	if (!read_order(header, payload, &order))
		return false;
	switch (header->type) {
	case WEFT_WRITE:
		return serve_write(peer, &order);
	case WEFT_READ:
		return serve_read(peer, &order);
	case WEFT_ATOMIC:
		return serve_atomic(peer, &order);
	case WEFT_LONG_WRITE:
		return serve_long_write(peer, &order);
	default:
		return serve_long_read(peer, &order);
	}
}

static bool is_unused(void *exposure)
{
	return !((struct weft_exposure *)exposure)->transfers;
}

void weft_serve_end_transfers(struct weft_exposure *exposure)
{
	struct weft_engine *engine = exposure->engine;

	if (weft_engine_linger(engine, is_unused, exposure))
		return;
	WEFT_LIST_FOREACH(node, &engine->long_visits) {
		struct weft_visit *visit = WEFT_CONTAINER(node, struct weft_visit, node);

		for (size_t i = 0; i < visit->memory.count; i++)
			if (visit->exposures[i] == exposure)
				weft_peer_doom(visit->peer, FI_ECONNABORTED,
					       WEFT_CAUSE_REGION_CLOSED);
	}
	weft_engine_control(engine);
}
