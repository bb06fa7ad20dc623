/* SPDX-License-Identifier: BSD-2-Clause */
/* The target's half of one-sided operations. */
#include <stdalign.h>

#include "weft/core/atomic.h"
#include "weft/proto/rma.h"

/* A packet that starts an operation, taken apart. */
struct incoming {
	struct weft_session *session;
	struct weft_acks *acks;
	struct weft_bulk *bulk;
	const struct weft_header *header;
	struct weft_rma_iov iov[WEFT_IOV_LIMIT];
	size_t iov_count, length;
	const char *body;
	size_t body_length;
};

static bool parse(const struct weft_header *header, const void *payload, struct incoming *in)
{
	size_t count = header->rma.iov_count, tail = count * sizeof(*in->iov);

	if (count > WEFT_IOV_LIMIT || header->length < tail)
		return false;
	in->header = header;
	in->iov_count = count;
	in->body = payload;
	in->body_length = header->length - tail;
	memcpy(in->iov, in->body + in->body_length, tail);
	in->length = 0;
	for (size_t i = 0; i < count; i++)
		if (__builtin_add_overflow(in->length, in->iov[i].length, &in->length))
			return false;
	return true;
}

/* An empty piece touches nothing, so like a NIC we ask it for no key. */
static enum weft_cause add_piece(struct weft_rma_target *target, const struct weft_rma_iov *piece,
				 uint64_t access)
{
	size_t index = target->memory.count++;

	if (!piece->length)
		return WEFT_CAUSE_NONE;
	const struct weft_base_ep *ep = weft_session_ep(target->session);
	struct weft_mr *mr = weft_keys_find(ep->keys, piece->key);
	if (!mr)
		return WEFT_CAUSE_WRONG_KEY;
	/* The peer has the same key as the endpoint, or it could not have connected. */
	if (access & ~mr->access || (mr->auth_key && mr->auth_key != ep->attr.job_key.id))
		return WEFT_CAUSE_NOT_PERMITTED;
	if (!weft_rma_iov_within(piece, mr->origin, mr->buffer.iov_len))
		return WEFT_CAUSE_OUT_OF_RANGE;
	target->mrs[index] = mr;
	target->memory.iov[index] = (struct iovec){
		(void *)((uintptr_t)mr->buffer.iov_base + piece->address - mr->origin),
		piece->length};
	target->memory.gpus[index] = mr->allocation.gpu;
	if (mr->region)
		target->descs.regions[index] = weft_pool_handle(mr->region);
	return WEFT_CAUSE_NONE;
}

static enum weft_cause reserve_entry(struct weft_base_ep *ep, struct weft_rma_target *target)
{
	if (ep->local.closing & FI_RECV)
		return WEFT_CAUSE_PEER_CLOSED;
	if (!weft_report_reserve(&ep->report.receive))
		return WEFT_CAUSE_RESOURCES;
	ep->remote_entries++;
	target->flags |= FI_REMOTE_CQ_DATA;
	return WEFT_CAUSE_NONE;
}

/* `flags` has FI_RMA or FI_ATOMIC, and the access needed. All is checked before any is touched. */
static enum weft_cause admit(const struct incoming *in, uint64_t flags,
			     struct weft_rma_target *target)
{
	struct weft_base_ep *ep = weft_session_ep(in->session);
	uint64_t access = flags & (FI_REMOTE_READ | FI_REMOTE_WRITE);
	enum weft_cause cause =
		access & ~ep->attr.remote_access ? WEFT_CAUSE_NOT_PERMITTED : WEFT_CAUSE_NONE;

	*target = (struct weft_rma_target){.session = in->session,
					   .flags = flags,
					   .data = in->header->second,
					   .memory.length = in->length};
	for (size_t i = 0; !cause && i < in->iov_count; i++)
		cause = add_piece(target, &in->iov[i], access);
	if (!cause && in->header->flags & WEFT_HAS_DATA)
		cause = reserve_entry(ep, target);
	if (cause)
		weft_info(FI_LOG_EP_DATA, "refusing a one-sided operation from %s: %s",
			  weft_address_text(weft_session_address(in->session)).text,
			  weft_cause_text(cause));
	else
		weft_session_count_received(in->session, FI_WEFT_ONE_SIDED, in->length);
	return cause;
}

/*
 * An atomic that fetches is a read to the endpoint's counters, and a change to a region's. A
 * counter that several of the operation's pieces share counts it once.
 */
static void count(const struct weft_rma_target *target)
{
	const struct weft_reporters *bound = &weft_session_ep(target->session)->report;
	bool wrote = target->flags & FI_REMOTE_WRITE;
	struct weft_counter *counters[1 + WEFT_IOV_LIMIT] = {
		target->flags & FI_REMOTE_READ ? bound->remote_reads : bound->remote_writes};

	for (size_t i = 0; wrote && i < target->memory.count; i++)
		counters[1 + i] = target->mrs[i] ? target->mrs[i]->writes : NULL;
	for (size_t i = 0; i <= target->memory.count; i++) {
		size_t first = 0;

		while (counters[first] != counters[i])
			first++;
		if (counters[i] && first == i)
			weft_counter_add(counters[i]);
	}
}

/* The target hears only of what succeeded. */
static void report(const struct weft_rma_target *target, bool succeeded)
{
	struct weft_base_ep *ep = weft_session_ep(target->session);
	bool has_entry = target->flags & FI_REMOTE_CQ_DATA;
	struct fi_cq_tagged_entry entry = {
		.flags = target->flags, .len = target->memory.length, .data = target->data};

	ep->remote_entries -= has_entry;
	if (has_entry && succeeded && ep->report.receive.cq)
		weft_cq_push(ep->report.receive.cq, &entry,
			     weft_source_index(weft_session_source(target->session)));
	else if (has_entry)
		weft_report_nothing(&ep->report.receive);
	if (succeeded)
		count(target);
}

/* An operation that was admitted can still fail on device memory. */
static void answer(const struct incoming *in, const struct weft_rma_target *target,
		   enum weft_cause cause, const void *result)
{
	if (!cause || cause == WEFT_CAUSE_GPU)
		report(target, !cause);
	if (cause || result)
		weft_reply(in->session, in->acks, cause, result, cause ? 0 : in->length);
	else
		weft_ack(in->session, in->acks);
}

static bool on_write(const struct incoming *in)
{
	struct weft_rma_target target;

	if (in->body_length != in->length)
		return false;
	enum weft_cause cause = admit(in, FI_RMA | FI_REMOTE_WRITE, &target);
	if (!cause)
		cause = weft_buffer_write(weft_session_ep(in->session), &target.memory, 0, in->body,
					  in->length)
				.cause;
	answer(in, &target, cause, NULL);
	return true;
}

static bool on_read(const struct incoming *in)
{
	char gathered[WEFT_LONGEST_REPLY];
	const void *result = gathered;
	struct weft_rma_target target;

	if (in->body_length || in->length > weft_rma_short_limit(in->session, FI_READ))
		return false;
	enum weft_cause cause = admit(in, FI_RMA | FI_REMOTE_READ, &target);
	if (!cause && target.memory.count == 1 && in->length && !target.memory.on_device)
		result = target.memory.iov->iov_base;
	else if (!cause)
		cause = weft_buffer_read(weft_session_ep(in->session), &target.memory, gathered)
				.cause;
	answer(in, &target, cause, result);
	return true;
}

static bool is_sound_atomic(const struct incoming *in, struct weft_rma_header rma)
{
	size_t size = weft_atomic_size(rma.datatype, rma.op);
	size_t arrays = rma.op == FI_ATOMIC_READ ? 0 : 1 + weft_atomic_compares(rma.op);

	for (size_t i = 0; size && i < in->iov_count; i++)
		if (in->iov[i].length % size)
			return false;
	return size && in->length <= WEFT_SHORT_RMA && in->body_length == arrays * in->length &&
	       (arrays || rma.fetches);
}

/* It works on a copy, so it is atomic only against other operations of this process's weft. */
static WEFT_NOINLINE enum weft_cause
apply_on_device(struct weft_base_ep *ep, struct weft_atomic *atomic, const struct weft_iov *piece)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	alignas(WEFT_CACHE_LINE) char copy[WEFT_SHORT_RMA];

	pthread_mutex_lock(&mutex);
	enum weft_cause cause = weft_buffer_read(ep, piece, copy).cause;
	if (!cause)
		weft_atomic_apply(atomic, copy, piece->length);
	if (!cause && atomic->op != FI_ATOMIC_READ)
		cause = weft_buffer_write(ep, piece, 0, copy, piece->length).cause;
	pthread_mutex_unlock(&mutex);
	return cause;
}

static enum weft_cause apply(struct weft_atomic *atomic, const struct weft_rma_target *target,
			     size_t index)
{
	struct iovec piece = target->memory.iov[index];
	uint8_t gpu = target->memory.gpus[index];

	if (weft_unlikely(gpu != WEFT_HOST))
		return apply_on_device(weft_session_ep(target->session), atomic,
				       &(struct weft_iov){.length = piece.iov_len,
							  .count = 1,
							  .gpus = {gpu},
							  .iov = {piece}});
	weft_atomic_apply(atomic, piece.iov_base, piece.iov_len);
	return WEFT_CAUSE_NONE;
}

static bool on_atomic(const struct incoming *in)
{
	struct weft_rma_header rma = in->header->rma;
	bool writes = rma.op != FI_ATOMIC_READ;
	uint64_t access = (writes ? FI_REMOTE_WRITE : 0) | (rma.fetches ? FI_REMOTE_READ : 0);
	char result[WEFT_SHORT_RMA];
	struct weft_atomic atomic = {rma.datatype, rma.op, writes ? in->body : NULL, NULL,
				     rma.fetches ? result : NULL};
	struct weft_rma_target target;

	if (!is_sound_atomic(in, rma))
		return false;
	if (weft_atomic_compares(rma.op))
		atomic.comparands = in->body + in->length;
	enum weft_cause cause = admit(in, FI_ATOMIC | access, &target);
	for (size_t i = 0; !cause && i < target.memory.count; i++)
		cause = apply(&atomic, &target, i);
	answer(in, &target, cause, rma.fetches ? result : NULL);
	return true;
}

static void count_transfer(const struct weft_rma_target *target, int change)
{
	for (size_t i = 0; i < target->memory.count; i++)
		if (target->mrs[i])
			target->mrs[i]->transfers += (size_t)change;
}

static void end_transfer(struct weft_completion *completion)
{
	struct weft_rma_target *target =
		WEFT_CONTAINER(completion, struct weft_rma_target, completion);

	report(target, !completion->status.error);
	count_transfer(target, -1);
	weft_pool_put(target);
}

/* Returns NULL after telling the peer why not. */
static struct weft_rma_target *begin_transfer(const struct incoming *in, uint64_t access)
{
	struct weft_rma_target *target =
		weft_pool_get(weft_session_pool(in->session, WEFT_POOL_RMA_TARGETS));
	enum weft_cause cause = target ? admit(in, FI_RMA | access, target) : WEFT_CAUSE_RESOURCES;

	if (cause) {
		weft_bulk_send_ats(in->session, in->header->first, cause);
		if (target)
			weft_pool_put(target);
		return NULL;
	}
	target->completion = (struct weft_completion){.count = 1, .done = end_transfer};
	count_transfer(target, 1);
	return target;
}

static bool on_long_write(const struct incoming *in)
{
	struct weft_remote_buffer remote;

	if (!weft_wire_decode_buffer(in->body, in->body_length, &remote) ||
	    remote.length != in->length)
		return false;
	struct weft_rma_target *target = begin_transfer(in, FI_REMOTE_WRITE);
	if (target)
		weft_bulk_get(in->session, in->bulk, &target->memory, &target->descs, &remote,
			      &target->completion);
	return true;
}

static void offer_memory(const struct incoming *in, struct weft_rma_target *target)
{
	struct weft_bulk_send *send = weft_bulk_offer(in->session, in->bulk, &target->memory,
						      &target->descs, &target->completion);
	struct weft_header header = {.type = WEFT_READ_RTS, .first = in->header->first};
	struct weft_wire_buffer description;

	if (!send) {
		weft_bulk_send_ats(in->session, in->header->first, WEFT_CAUSE_RESOURCES);
		weft_complete(&target->completion, WEFT_NO_RESOURCES);
		return;
	}
	send->revocable = true;
	header.second = weft_bulk_lease(send);
	weft_bulk_push(send);
	header.length = (uint16_t)weft_bulk_describe(send, &description);
	weft_session_control(in->session, &header, &description);
	weft_session_await_peer(in->session);
}

static bool on_long_read(const struct incoming *in)
{
	if (in->body_length)
		return false;
	struct weft_rma_target *target = begin_transfer(in, FI_REMOTE_READ);
	if (target)
		offer_memory(in, target);
	return true;
}

bool weft_rma_on_request(struct weft_session *session, struct weft_acks *acks,
			 struct weft_bulk *bulk, const struct weft_header *header,
			 const void *payload)
{
	struct incoming in = {.session = session, .acks = acks, .bulk = bulk};

	if (!parse(header, payload, &in))
		return false;
	switch (header->type) {
	case WEFT_WRITE:
		return on_write(&in);
	case WEFT_READ:
		return on_read(&in);
	case WEFT_ATOMIC:
		return on_atomic(&in);
	case WEFT_LONG_WRITE:
		return on_long_write(&in);
	default:
		return on_long_read(&in);
	}
}

bool weft_rma_on_wrote(struct weft_session *session, const struct weft_header *header)
{
	struct weft_base_ep *ep = weft_session_ep(session);
	struct weft_rma_target target = {.session = session,
					 .flags = FI_RMA | FI_REMOTE_WRITE,
					 .data = header->second,
					 .memory.length = header->first};

	if (!ep->local.hello.has_key_table || !(ep->attr.remote_access & FI_REMOTE_WRITE))
		return false;
	enum weft_cause cause = reserve_entry(ep, &target);
	if (cause == WEFT_CAUSE_RESOURCES)
		return weft_session_out_of_memory(session);
	if (!cause)
		report(&target, true);
	return true;
}

static const struct weft_rma_target *target_owning(const struct weft_completion *owner)
{
	return owner->done == end_transfer
		       ? WEFT_CONTAINER(owner, struct weft_rma_target, completion)
		       : NULL;
}

bool weft_rma_uses_region(const struct weft_completion *owner, const void *mr)
{
	const struct weft_rma_target *target = target_owning(owner);

	for (size_t i = 0; target && i < target->memory.count; i++)
		if (target->mrs[i] == mr)
			return true;
	return false;
}

bool weft_rma_reports_to(const struct weft_completion *owner, const void *ep)
{
	const struct weft_rma_target *target = target_owning(owner);

	return target && target->flags & FI_REMOTE_CQ_DATA &&
	       weft_session_ep(target->session) == ep;
}
