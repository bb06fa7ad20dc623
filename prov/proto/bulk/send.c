/* SPDX-License-Identifier: BSD-2-Clause */
/* The sender's half of a bulk transfer: opens a buffer, and serves the receiver until its ATS. */
#include "weft/proto/bulk.h"
#include "weft/session/transfer.h"

#define send_of(pointer) WEFT_CONTAINER(pointer, struct weft_bulk_send, pending)

static void count_open(struct weft_bulk_send *send, int change)
{
	send->bulk->open_buffers += (uint32_t)change;
	weft_session_ep(send->session)->pools->open_buffers += (size_t)change;
}

/* A lane that has gone has copied what it needed. */
static void recall(struct weft_bulk_send *send)
{
	struct weft_lane *lane = weft_session_lane(send->session);
	const struct weft_loan_ops *loans =
		send->has_lent && lane ? weft_lane_ops(lane)->loans : NULL;

	if (loans && !loans->recall(lane, send))
		weft_session_fail(send->session, WEFT_NO_RESOURCES);
	send->has_lent = false;
}

static void leave_device(struct weft_bulk_send *send)
{
	if (send->pipeline.buffer)
		weft_pipeline_close(&send->pipeline);
	if (send->relayed.relay)
		weft_relay_give_back(&send->relayed);
}

static void finish(WEFT_UNUSED struct weft_session *session, struct weft_pending *pending,
		   struct weft_failure failure)
{
	struct weft_bulk_send *send = send_of(pending);

	recall(send);
	leave_device(send);
	weft_mrs_release(&send->mrs);
	count_open(send, -send->is_open);
	send->bulk->offers--;
	weft_list_remove(&pending->node);
	if (send->owner)
		weft_complete(send->owner, failure);
	weft_pool_put(send);
}

void weft_bulk_drop(struct weft_bulk_send *send, struct weft_failure failure)
{
	finish(send->session, &send->pending, failure);
}

static void send_cancel(struct weft_bulk_send *send, enum weft_cause cause)
{
	struct weft_header header = {.type = WEFT_CANCEL,
				     .first = weft_pool_handle(send),
				     .second = weft_wire_encode_refusal(cause)};

	weft_session_control(send->session, &header, NULL);
	weft_session_await_peer(send->session);
}

void weft_bulk_ask_back(struct weft_bulk_send *send)
{
	send_cancel(send, WEFT_CAUSE_NONE);
}

/* The registrations stay until the ATS, since a NIC that is refused a key breaks the lane. */
void weft_bulk_revoke(struct weft_bulk_send *send, struct weft_failure failure)
{
	struct weft_completion *owner = send->owner;
	const struct weft_shared_memory_ops *ops =
		weft_session_iface(send->session)->ops->shared_memory;

	if (ops)
		ops->revoke(weft_session_lane(send->session));
	recall(send);
	leave_device(send);
	count_open(send, -send->is_open);
	send->is_open = send->streaming = false;
	send->owner = NULL;
	weft_session_enqueue(send->session, WEFT_Q_OUTSTANDING, &send->pending);
	send_cancel(send, failure.cause);
	weft_complete(owner, failure);
}

static struct weft_header next_header(const struct weft_bulk_send *send, size_t length)
{
	return (struct weft_header){.type = send->is_pushed ? WEFT_PUSH : WEFT_DATA,
				    .length = (uint16_t)length,
				    .first = send->receiver,
				    .second = send->sent};
}

/* Sends what fits a packet, of bytes in host memory that continue the stream from the offset on. */
static bool send_next(struct weft_bulk_send *send, const struct weft_iov *bytes, size_t offset)
{
	const struct weft_caps *caps = weft_session_caps(send->session);
	size_t most = send->is_pushed && send->wanted <= WEFT_EAGER_MAX ? caps->segment_size
									: caps->max_payload;
	size_t length = weft_min(weft_min(send->wanted - send->sent, bytes->length - offset), most);
	struct weft_header data = next_header(send, length);

	if (!weft_session_try_segment(send->session, &data, bytes, offset, NULL))
		return false;
	send->sent += length;
	return true;
}

/* Sends as much of the buffer as is contiguous, without a copy if the lane can. */
static bool lend_next(struct weft_bulk_send *send)
{
	struct weft_lane *lane = weft_session_lane(send->session);
	const struct weft_loan_ops *loans = weft_lane_ops(lane)->loans;
	struct weft_iov rest;

	if (loans)
		weft_iov_slice(send->buffer, send->sent, send->wanted - send->sent, &rest);
	if (!loans || rest.iov->iov_len <= WEFT_SEND_PAYLOAD)
		return send_next(send, send->buffer, send->sent);
	struct weft_header header = next_header(send, 0);
	size_t length = loans->lend(lane, &header, *rest.iov, send);
	send->has_lent = true;
	send->sent += length;
	return length;
}

static enum weft_progress end_stream(struct weft_bulk_send *send)
{
	send->streaming = false;
	weft_session_enqueue(send->session, WEFT_Q_OUTSTANDING, &send->pending);
	weft_session_await_peer(send->session);
	return WEFT_DONE;
}

static enum weft_progress stream(WEFT_UNUSED struct weft_session *session,
				 struct weft_pending *pending)
{
	struct weft_bulk_send *send = send_of(pending);

	while (send->sent < send->wanted)
		if (!lend_next(send))
			return WEFT_NO_ROOM;
	return end_stream(send);
}

static enum weft_progress stream_from_device(struct weft_session *session,
					     struct weft_pending *pending);

/* The stream goes on in its own queue, since it must not overtake control packets. */
static enum weft_progress await_stage(struct weft_session *session, struct weft_pending *pending)
{
	struct weft_bulk_send *send = send_of(pending);
	int status = weft_pipeline_fetch(&send->pipeline, send->sent, &(struct weft_iov){0});

	if (status == -FI_EAGAIN)
		return WEFT_WAIT;
	pending->progress = stream_from_device;
	if (status)
		weft_bulk_revoke(send, weft_gpu_outcome(status));
	else
		weft_session_enqueue(session, WEFT_Q_BULK, pending);
	return WEFT_DONE;
}

static enum weft_progress stream_from_device(struct weft_session *session,
					     struct weft_pending *pending)
{
	struct weft_bulk_send *send = send_of(pending);
	int status = 0;

	weft_bulk_open_pipeline(session, &send->pipeline, send->buffer, send->wanted);
	while (!status && send->sent < send->wanted) {
		struct weft_iov staged;

		status = weft_pipeline_fetch(&send->pipeline, send->sent, &staged);
		if (!status && !send_next(send, &staged, 0))
			return WEFT_NO_ROOM;
	}
	if (status == -FI_EAGAIN) {
		pending->progress = await_stage;
		weft_session_enqueue(session, WEFT_Q_POLLED, pending);
		return WEFT_DONE;
	}
	if (status) {
		weft_bulk_revoke(send, weft_gpu_outcome(status));
		return WEFT_DONE;
	}
	leave_device(send);
	return end_stream(send);
}

static WEFT_NOINLINE void offer_to_gpus(struct weft_bulk_send *send)
{
	struct weft_hmem *hmem = weft_session_ep(send->session)->hmem;

	if (weft_hmem_has_sealed(hmem, send->buffer))
		send->is_open = false;
	else
		weft_relay_take(&send->relayed, hmem, send->buffer);
}

struct weft_bulk_send *weft_bulk_offer(struct weft_session *session, struct weft_bulk *bulk,
				       const struct weft_iov *buffer,
				       const struct weft_descs *descs,
				       struct weft_completion *completion)
{
	struct weft_bulk_send *send =
		weft_pool_get(weft_session_pool(session, WEFT_POOL_BULK_SENDS));
	const struct weft_caps *caps = weft_session_caps(session);
	bool direct = descs && caps->has_get &&
		      weft_buffer_may_be_shared(weft_session_ep(session), buffer);

	if (!send)
		return NULL;
	*send = (struct weft_bulk_send){
		.pending = {.progress = buffer->on_device ? stream_from_device : stream,
			    .cancel = finish},
		.session = session,
		.bulk = bulk,
		.owner = completion,
		.buffer = buffer,
		.is_open = direct && !caps->backend,
		.revocable = weft_session_ep(session)->attr.is_scalable};
	if (direct && caps->backend)
		weft_mrs_acquire(&send->mrs, caps->backend, buffer, buffer->length, descs,
				 WEFT_ACCESS_REMOTE_READ, WEFT_STAGE);
	if (weft_unlikely(buffer->on_device) && send->is_open)
		offer_to_gpus(send);
	count_open(send, send->is_open);
	bulk->offers++;
	weft_list_append(weft_session_queue(session, WEFT_Q_OUTSTANDING), &send->pending.node);
	return send;
}

uint64_t weft_bulk_lease(struct weft_bulk_send *send)
{
	if (!send->mrs.count)
		return 0;
	send->leased_until_ms = weft_clock_ms() + WEFT_LEASE_MS;
	return WEFT_LEASE_MS;
}

/* One core cannot stream to several peers as fast as they can all copy for themselves. */
static bool will_stream(const struct weft_bulk_send *send)
{
	return send->is_open && !weft_session_lane(send->session)->is_loop &&
	       !send->buffer->on_device &&
	       weft_session_ep(send->session)->pools->open_buffers == send->bulk->open_buffers;
}

/* Only for the longest buffers is it worth opening and closing the program's own allocation. */
static WEFT_NOINLINE void describe_for_gpus(const struct weft_bulk_send *send,
					    struct weft_remote_buffer *offer)
{
	if (send->relayed.relay)
		weft_iov_single(&offer->pieces, weft_relay_describe(&send->relayed, &offer->ipc),
				offer->length);
	else if (offer->length > WEFT_LONGEST_RELAYED &&
		 weft_ipc_export(weft_session_ep(send->session)->hmem, send->buffer, &offer->ipc))
		offer->pieces = *send->buffer;
	offer->is_ipc = offer->pieces.count;
}

size_t weft_bulk_describe(const struct weft_bulk_send *send, struct weft_wire_buffer *description)
{
	struct weft_remote_buffer offer = {.handle = weft_pool_handle(send),
					   .length = send->buffer->length,
					   .will_stream = will_stream(send),
					   .is_pushed = send->is_pushed,
					   .revocable = send->revocable};

	if (send->is_open && send->buffer->on_device)
		describe_for_gpus(send, &offer);
	else if (send->is_open || send->mrs.count)
		offer.pieces = *send->buffer;
	/* If the lane moves to another rail meanwhile, the peer asks for a stream. */
	if (send->mrs.count && weft_session_iface(send->session)->ops->nic)
		weft_mrs_share(&send->mrs,
			       1U << weft_session_iface(send->session)->rail |
				       weft_session_stripes_for(send->session, offer.length),
			       &offer.pieces, offer.keys);
	return weft_wire_encode_buffer(&offer, description);
}

static struct weft_bulk_send *resolve(const struct weft_session *session, weft_handle handle)
{
	struct weft_bulk_send *send =
		weft_pool_resolve(weft_session_pool(session, WEFT_POOL_BULK_SENDS), handle);

	if (!send || send->session != session)
		return NULL;
	send->bulk->unresponsive = false;
	return send;
}

static void start_stream(struct weft_bulk_send *send, weft_handle receiver, size_t wanted)
{
	weft_mrs_release(&send->mrs);
	send->streaming = true;
	send->wanted = wanted;
	send->sent = 0;
	send->receiver = receiver;
	weft_session_enqueue(send->session, WEFT_Q_BULK, &send->pending);
	weft_session_schedule(send->session);
}

void weft_bulk_push(struct weft_bulk_send *send)
{
	send->is_pushed = !send->buffer->on_device &&
			  send->buffer->length <= weft_session_caps(send->session)->push_limit;
	if (send->is_pushed)
		start_stream(send, weft_pool_handle(send), send->buffer->length);
}

bool weft_bulk_on_cts(struct weft_session *session, const struct weft_header *header,
		      const void *payload)
{
	struct weft_bulk_send *send = resolve(session, header->first);
	uint64_t wanted;

	if (!send || send->streaming || send->is_pushed || header->length != sizeof(wanted))
		return false;
	memcpy(&wanted, payload, sizeof(wanted));
	/* The CANCEL that is on its way is the answer. */
	if (!send->owner)
		return true;
	if (wanted > send->buffer->length)
		return false;
	if (wanted) {
		start_stream(send, header->second, wanted);
		return true;
	}
	weft_session_control(
		session, &(struct weft_header){.type = WEFT_DATA, .first = header->second}, NULL);
	weft_session_await_peer(session);
	return true;
}

static void note_path(const struct weft_bulk_send *send)
{
	struct weft_session *session = send->session;

	if (send->buffer->on_device)
		weft_buffer_count(weft_session_ep(session),
				  send->wanted	  ? FI_WEFT_DEVICE_STAGED
				  : send->is_open ? FI_WEFT_DEVICE_IPC
						  : FI_WEFT_DEVICE_NIC,
				  send->wanted ? send->wanted : send->buffer->length);
	else if (send->is_open && !send->is_pushed)
		weft_bucket_tuner_observe(weft_session_lane(session)->copy_tuner,
					  send->wanted ? WEFT_GET_BY_STREAM : WEFT_GET_BY_COPY,
					  send->buffer->length);
}

bool weft_bulk_on_ats(struct weft_session *session, const struct weft_header *header)
{
	struct weft_bulk_send *send = resolve(session, header->first);
	struct weft_failure failure;

	if (!send || !weft_wire_decode_refusal(header->second, &failure))
		return false;
	if (send->owner && !failure.error && (send->wanted || send->is_open || send->mrs.count))
		note_path(send);
	finish(session, &send->pending, failure);
	return true;
}
