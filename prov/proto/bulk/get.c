/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiver's half of a bulk transfer. A NIC reads the buffer if it can. Where our own processor
 * would copy, the sender's stream may be faster: twice as fast between cores that share a cache,
 * and slower between others. So both are timed. If the sender is slow to stream, because it is not
 * polling, we copy the rest after all. Wherever direct access fails, it must stream.
 */
#include "weft/proto/bulk.h"
#include "weft/session/transfer.h"

/* We wait for the sender about as long as copying the rest would take. */
#define COPY_BYTES_PER_NS 8
#define COPY_CALL_NS 3000
#define MOST_PATIENCE_NS 50000

#define get_of(pointer) WEFT_CONTAINER(pointer, struct weft_bulk_get, pending)

void weft_bulk_send_ats(struct weft_session *session, weft_handle handle, enum weft_cause cause)
{
	struct weft_header header = {
		.type = WEFT_ATS, .first = handle, .second = weft_wire_encode_refusal(cause)};

	weft_session_control(session, &header, NULL);
}

/* A kernel that starts after a successful end sees all the bytes. */
static WEFT_NOINLINE struct weft_failure leave_device(struct weft_bulk_get *get,
						      struct weft_failure failure)
{
	struct weft_base_ep *ep = weft_session_ep(get->session);
	bool was_staged = get->pipeline.buffer;

	weft_pipeline_close(&get->pipeline);
	weft_ipc_end(&get->ipc, ep->hmem, true);
	if (failure.error || !get->length)
		return failure;
	if (!was_staged && get->mrs.count)
		return weft_buffer_after_nic(ep, get->buffer, get->length, true);
	weft_buffer_count(ep, was_staged ? FI_WEFT_DEVICE_STAGED : FI_WEFT_DEVICE_IPC, get->length);
	return WEFT_SUCCESS;
}

static void finish(struct weft_session *session, struct weft_pending *pending,
		   struct weft_failure failure)
{
	struct weft_bulk_get *get = get_of(pending);

	if (weft_unlikely(get->buffer->on_device))
		failure = leave_device(get, failure);
	weft_bulk_send_ats(session, get->remote.handle, failure.cause);
	if (!failure.error && get->timed_from)
		weft_bucket_tuner_record(weft_session_lane(get->session)->copy_tuner,
					 get->streaming ? WEFT_GET_BY_STREAM : WEFT_GET_BY_COPY,
					 get->length, get->timed_from, weft_clock_ticks());
	if (get->mrs.count)
		weft_session_add_backlog(session, -1);
	weft_mrs_release(&get->mrs);
	weft_index_remove(&get->by_offer);
	get->bulk->gets--;
	weft_list_remove(&pending->node);
	weft_complete(get->owner, failure);
	weft_pool_put(get);
}

static void send_cts(struct weft_bulk_get *get, uint64_t wanted)
{
	struct weft_header header = {.type = WEFT_CTS,
				     .length = sizeof(wanted),
				     .first = get->remote.handle,
				     .second = weft_pool_handle(get)};

	get->streaming = true;
	weft_session_control(get->session, &header, &wanted);
	weft_session_await_peer(get->session);
}

/* A NIC reads a revoked buffer as well as any. */
static bool may_be_revoked(const struct weft_remote_buffer *remote)
{
	return remote->revocable && weft_clock_ms() >= remote->leased_until_ms;
}

/* An empty stream shows that the buffer was still valid. */
static void on_read(struct weft_completion *completion)
{
	struct weft_bulk_get *get = WEFT_CONTAINER(completion, struct weft_bulk_get, completion);

	if (!completion->status.error && weft_mrs_predate_fork(&get->mrs))
		completion->status = WEFT_NO_KEY;
	if (completion->status.error == FI_ENOKEY) {
		get->moved = 0;
		send_cts(get, get->length);
	} else if (!completion->status.error && may_be_revoked(&get->remote)) {
		send_cts(get, 0);
	} else {
		finish(get->session, &get->pending, completion->status);
	}
}

void weft_bulk_abort_get(struct weft_bulk_get *get, struct weft_failure failure)
{
	if (get->moved && !get->streaming)
		get->completion.status = failure;
	else
		finish(get->session, &get->pending, failure);
}

struct weft_bulk_get *weft_bulk_find_get(const struct weft_session *session, weft_handle handle)
{
	struct weft_index *index = &weft_session_ep(session)->pools->gets;
	struct weft_index_node *node = NULL;

	while ((node = weft_index_find(index, weft_bulk_key(session, handle), node))) {
		struct weft_bulk_get *get = WEFT_CONTAINER(node, struct weft_bulk_get, by_offer);

		if (get->session == session)
			return get;
	}
	return NULL;
}

static enum weft_progress read_rest(struct weft_session *session, struct weft_pending *pending)
{
	struct weft_bulk_get *get = get_of(pending);
	struct weft_transfer transfer = {
		.rdma = {get->buffer, &get->mrs, &get->remote, get->length, NULL, NULL},
		.type = WEFT_WR_READ,
		.is_striped = weft_session_stripes_for(session, get->length),
		.posted = &get->moved,
		.completion = &get->completion};
	enum weft_progress progress = weft_session_transfer(session, &transfer);

	if (progress != WEFT_DONE)
		return progress;
	weft_session_enqueue(session, WEFT_Q_OUTSTANDING, pending);
	weft_complete(&get->completion, WEFT_SUCCESS);
	return WEFT_DONE;
}

static enum weft_progress await_gpu(struct weft_session *session, struct weft_pending *pending);

static void copy_rest(struct weft_bulk_get *get)
{
	struct weft_session *session = get->session;
	struct weft_rdma rdma = {
		get->buffer, &get->mrs, &get->remote, get->length, weft_session_ep(session)->hmem,
		&get->ipc};
	int status = weft_lane_ops(weft_session_lane(session))
			     ->shared_memory->get(weft_session_lane(session), &rdma, get->moved);

	weft_session_enqueue(session, status == -FI_EAGAIN ? WEFT_Q_POLLED : WEFT_Q_OUTSTANDING,
			     &get->pending);
	if (status == -FI_EAGAIN)
		get->pending.progress = await_gpu;
	else if (!status)
		finish(session, &get->pending, WEFT_SUCCESS);
	else if (!get->streaming)
		send_cts(get, get->length);
}

static enum weft_progress await_gpu(WEFT_UNUSED struct weft_session *session,
				    struct weft_pending *pending)
{
	copy_rest(get_of(pending));
	return WEFT_WAIT;
}

/* One copy in a round is enough: the sender may be back by the next. */
static enum weft_progress await_stream(WEFT_UNUSED struct weft_session *session,
				       struct weft_pending *pending)
{
	struct weft_bulk_get *get = get_of(pending);
	struct weft_bulk *bulk = get->bulk;
	uint64_t now = weft_clock_ticks();

	if (bulk->data_seen)
		bulk->data_seen_at = now;
	bulk->data_seen = false;
	if (now - bulk->data_seen_at >=
	    weft_min(COPY_CALL_NS + (get->length - get->moved) / COPY_BYTES_PER_NS,
		     MOST_PATIENCE_NS))
		copy_rest(get);
	return WEFT_WAIT;
}

static void watch_stream(struct weft_bulk_get *get)
{
	get->bulk->data_seen |= !weft_session_oldest(get->session, WEFT_Q_POLLED);
	get->pending.progress = await_stream;
	weft_session_enqueue(get->session, WEFT_Q_POLLED, &get->pending);
	weft_session_schedule(get->session);
}

static void copy_or_invite(struct weft_bulk_get *get)
{
	enum weft_get_method method = WEFT_GET_BY_COPY;

	if (get->remote.will_stream && !get->remote.is_ipc) {
		get->timed_from = weft_clock_ticks();
		method = weft_bucket_tuner_choose(weft_session_lane(get->session)->copy_tuner,
						  get->length);
	}
	if (method == WEFT_GET_BY_STREAM) {
		send_cts(get, get->length);
		watch_stream(get);
	} else {
		struct weft_session *session = get->session;

		copy_rest(get);
		if (weft_session_oldest(session, WEFT_Q_POLLED))
			weft_session_schedule(session);
	}
}

/* The kernel copies only between host memory, and a GPU's driver only where both sides have one. */
static bool can_get_directly(const struct weft_bulk_get *get)
{
	const struct weft_base_ep *ep = weft_session_ep(get->session);
	const struct weft_caps *caps = weft_session_caps(get->session);
	bool on_device = get->buffer->on_device;

	if (!get->remote.pieces.count || !caps->has_get ||
	    !weft_buffer_may_be_shared(ep, get->buffer))
		return false;
	if (get->remote.is_ipc)
		return !caps->backend && on_device && !get->remote.is_pushed &&
		       !ep->hmem->override.size && !weft_hmem_has_sealed(ep->hmem, get->buffer);
	return caps->backend || !on_device;
}

static void choose_method(struct weft_bulk_get *get, const struct weft_descs *descs)
{
	struct weft_session *session = get->session;
	const struct weft_caps *caps = weft_session_caps(session);
	bool direct = can_get_directly(get);

	if (!get->length) {
		finish(session, &get->pending, WEFT_SUCCESS);
	} else if (get->remote.is_pushed) {
		get->streaming = true;
		if (direct && !caps->backend)
			watch_stream(get);
	} else if (direct && !caps->backend) {
		copy_or_invite(get);
	} else if (direct && weft_mrs_acquire(&get->mrs, caps->backend, get->buffer, get->length,
					      descs, WEFT_ACCESS_LOCAL_WRITE, WEFT_STAGE)) {
		/* The sender waits for an ATS, which only a poll of ours can send. */
		weft_session_add_backlog(session, 1);
		weft_session_enqueue(session, WEFT_Q_GET, &get->pending);
		weft_session_start(session);
	} else {
		send_cts(get, get->length);
	}
}

/* Most of a get is for devices and further pieces, so it is not cleared as a whole. */
static void init(struct weft_bulk_get *get, const struct weft_iov *buffer,
		 const struct weft_remote_buffer *remote)
{
	get->pending = (struct weft_pending){.progress = read_rest, .cancel = finish};
	get->completion = (struct weft_completion){.count = 1, .done = on_read};
	get->buffer = buffer;
	get->mrs.count = 0;
	get->remote = *remote;
	get->length = weft_min(remote->length, buffer->length);
	get->moved = get->timed_from = 0;
	get->streaming = false;
	get->pipeline.buffer = NULL;
	if (buffer->on_device)
		get->ipc = (struct weft_ipc_copy){0};
}

void weft_bulk_get(struct weft_session *session, struct weft_bulk *bulk,
		   const struct weft_iov *buffer, const struct weft_descs *descs,
		   const struct weft_remote_buffer *remote, struct weft_completion *completion)
{
	struct weft_bulk_get *get = weft_pool_get(weft_session_pool(session, WEFT_POOL_BULK_GETS));

	if (!get) {
		weft_bulk_send_ats(session, remote->handle, WEFT_CAUSE_RESOURCES);
		weft_complete(completion, WEFT_NO_RESOURCES);
		return;
	}
	init(get, buffer, remote);
	get->session = session;
	get->bulk = bulk;
	get->owner = completion;
	bulk->gets++;
	weft_index_add(&weft_session_ep(session)->pools->gets, &get->by_offer,
		       weft_bulk_key(session, remote->handle));
	weft_list_append(weft_session_queue(session, WEFT_Q_OUTSTANDING), &get->pending.node);
	choose_method(get, descs);
}

static struct weft_bulk_get *get_for(const struct weft_session *session,
				     const struct weft_header *header)
{
	return header->type == WEFT_PUSH
		       ? weft_bulk_find_get(session, header->first)
		       : weft_pool_resolve(weft_session_pool(session, WEFT_POOL_BULK_GETS),
					   header->first);
}

static struct iovec room_of(const struct weft_bulk_get *get)
{
	struct weft_iov rest;

	weft_iov_slice(get->buffer, get->moved, get->length - get->moved, &rest);
	return rest.count ? *rest.iov : (struct iovec){0};
}

struct iovec weft_bulk_room(const struct weft_session *session, const struct weft_header *header)
{
	const struct weft_bulk_get *get = get_for(session, header);

	return get && get->session == session && get->streaming && header->second == get->moved &&
			       !get->buffer->on_device
		       ? room_of(get)
		       : (struct iovec){0};
}

static int store(struct weft_bulk_get *get, const void *payload, size_t length)
{
	if (weft_likely(!get->buffer->on_device) || !length) {
		if (payload != room_of(get).iov_base)
			weft_iov_write(get->buffer, get->moved, payload, length);
		return 0;
	}
	weft_bulk_open_pipeline(get->session, &get->pipeline, get->buffer, get->length);
	return weft_pipeline_store(&get->pipeline, get->moved, payload, length);
}

static enum weft_progress await_stages(struct weft_session *session, struct weft_pending *pending)
{
	int status = weft_pipeline_drain(&get_of(pending)->pipeline);

	if (status == -FI_EAGAIN)
		return WEFT_WAIT;
	finish(session, pending, weft_gpu_outcome(status));
	return WEFT_DONE;
}

static void end_stream(struct weft_bulk_get *get, int status)
{
	if (weft_likely(!get->pipeline.buffer) || status) {
		finish(get->session, &get->pending, weft_gpu_outcome(status));
		return;
	}
	get->pending.progress = await_stages;
	weft_session_enqueue(get->session, WEFT_Q_POLLED, &get->pending);
	weft_session_schedule(get->session);
}

bool weft_bulk_on_data(struct weft_session *session, const struct weft_header *header,
		       const void *payload)
{
	struct weft_bulk_get *get = get_for(session, header);

	/* We may have copied the rest, or given up, while this was on its way. */
	if (!get)
		return true;
	if (get->session != session || !get->streaming ||
	    (header->length && header->second != get->moved) ||
	    header->length > get->length - get->moved)
		return false;
	get->bulk->data_seen = true;
	get->bulk->unresponsive = false;
	int status = store(get, payload, header->length);
	get->moved += header->length;
	if (status || get->moved == get->length)
		end_stream(get, status);
	return true;
}
