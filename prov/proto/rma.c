/* SPDX-License-Identifier: BSD-2-Clause */
/* The initiator's half of one-sided operations that the target's processor takes part in. */
#include "weft/proto/rma.h"

#define LONG_COST 1024

static size_t targets_length(const struct weft_rma *rma)
{
	return rma->header.iov_count * sizeof(*rma->targets);
}

static struct weft_header header_for(const struct weft_rma *rma, enum weft_packet_type type,
				     size_t body_length)
{
	return (struct weft_header){.type = type,
				    .flags = weft_wire_flags(rma->request.flags),
				    .length = (uint16_t)(targets_length(rma) + body_length),
				    .rma = rma->header,
				    .second = rma->request.data};
}

/* The target keeps a result, or the state of a long transfer, until we have polled for it. */
uint32_t weft_rma_reply_cost(const struct weft_rma *rma)
{
	const struct weft_request *request = &rma->request;
	uint32_t result =
		request->flags & FI_READ ? (uint32_t)weft_wire_cost(request->buffer.length) : 0;

	if (!weft_rma_is_long(rma))
		return result;
	/* What is too short to be lent is pushed as a copy. */
	return LONG_COST + (request->buffer.length <= WEFT_SEND_PAYLOAD &&
					    weft_session_iface(request->session)->ops->loans
				    ? result
				    : 0);
}

/* The body comes first, since some processors copy much faster between aligned buffers. */
static bool send_packet(struct weft_rma *rma, const struct weft_iov *parts, size_t count)
{
	uint64_t flags = rma->request.flags;
	struct weft_lane *lane = weft_session_lane(rma->request.session);
	enum weft_packet_type type = flags & FI_ATOMIC ? WEFT_ATOMIC
				     : flags & FI_READ ? WEFT_READ
						       : WEFT_WRITE;
	struct weft_packet packet;
	size_t length = 0;

	for (size_t i = 0; i < count; i++)
		length += parts[i].length;
	struct weft_header header = header_for(rma, type, length);
	if (!weft_lane_ops(lane)->packets.reserve(lane, header.length, &packet))
		return false;
	char *at = packet.payload;
	if (count == 1)
		weft_lane_fill(lane, at, parts, 0, length);
	for (size_t i = 0; count > 1 && i < count; at += parts[i++].length)
		weft_iov_read(&parts[i], 0, at, parts[i].length);
	memcpy((char *)packet.payload + length, rma->targets, targets_length(rma));
	*packet.header = header;
	weft_lane_ops(lane)->packets.commit(lane, header.length, true, NULL);
	return true;
}

enum weft_progress weft_rma_send_short(struct weft_rma *rma)
{
	struct weft_request *request = &rma->request;
	struct weft_iov body = request->buffer;

	if (request->copy)
		weft_iov_single(&body, request->copy, request->copy_length);
	if (!send_packet(rma, &body, request->copy || !(request->flags & FI_READ) ? 1 : 0))
		return WEFT_NO_ROOM;
	weft_request_send_off(request, WEFT_Q_UNACKED);
	return WEFT_DONE;
}

WEFT_INLINE bool can_go_at_once(const struct weft_rma *rma)
{
	const struct weft_request *request = &rma->request;

	return !weft_rma_is_long(rma) && !(request->flags & FI_FENCE) &&
	       request->sendq->reply_bytes + weft_rma_reply_cost(rma) <= WEFT_REPLY_WINDOW;
}

WEFT_INLINE void await_answer(struct weft_rma *rma)
{
	rma->request.reply_cost = weft_rma_reply_cost(rma);
	weft_request_count_start(&rma->request);
	weft_request_send_off(&rma->request, WEFT_Q_UNACKED);
}

WEFT_HOT bool weft_rma_post_short(struct weft_rma *rma, const struct weft_iov *parts, size_t count)
{
	struct weft_request *request = &rma->request;
	const struct weft_reporter *reporter =
		weft_send_reporter(weft_session_ep(request->session), request->flags);

	if (!weft_session_fast_lane(request->session) ||
	    !weft_session_caps(request->session)->commit_delivers || !can_go_at_once(rma) ||
	    !weft_report_reserve(reporter))
		return false;
	if (!send_packet(rma, parts, count)) {
		weft_report_nothing(reporter);
		return false;
	}
	weft_request_enrol(request);
	await_answer(rma);
	return true;
}

WEFT_NOINLINE bool weft_rma_post_read(struct weft_rma *rma)
{
	struct weft_header header = header_for(rma, WEFT_READ, 0);

	if (!weft_session_fast_lane(rma->request.session) || !can_go_at_once(rma) ||
	    !weft_session_try_send(rma->request.session, &header, rma->targets, NULL))
		return false;
	await_answer(rma);
	return true;
}

static void send_long_read(struct weft_rma *rma)
{
	struct weft_header header = header_for(rma, WEFT_LONG_READ, 0);

	header.first = weft_pool_handle(rma) | WEFT_READ_HANDLE;
	rma->awaits_rts = true;
	rma->asked_at_ms = weft_clock_ms();
	weft_session_enqueue(rma->request.session, WEFT_Q_OUTSTANDING, &rma->request.pending);
	weft_session_control(rma->request.session, &header, rma->targets);
}

static void send_long_write(struct weft_rma *rma, struct weft_bulk *bulk)
{
	struct weft_request *request = &rma->request;
	struct weft_bulk_send *send = weft_bulk_offer(request->session, bulk, &request->buffer,
						      &request->descs, &request->completion);
	char payload[sizeof(rma->targets) + sizeof(struct weft_wire_buffer)];
	struct weft_wire_buffer description;

	if (!send) {
		weft_complete(&request->completion, WEFT_NO_RESOURCES);
		return;
	}
	weft_bulk_push(send);
	size_t length = weft_bulk_describe(send, &description);
	struct weft_header header = header_for(rma, WEFT_LONG_WRITE, length);
	header.first = description.handle;
	memcpy(mempcpy(payload, &description, length), rma->targets, targets_length(rma));
	/* From here on, the bulk transfer stands for the request. */
	weft_list_remove(&request->pending.node);
	weft_session_control(request->session, &header, payload);
}

void weft_rma_send_long(struct weft_rma *rma, struct weft_bulk *bulk)
{
	struct weft_session *session = rma->request.session;

	rma->request.left = true;
	if (rma->request.flags & FI_READ)
		send_long_read(rma);
	else
		send_long_write(rma, bulk);
	weft_session_await_peer(session);
}

static struct weft_rma *resolve_read(const struct weft_session *session, weft_handle handle)
{
	struct weft_rma *rma = weft_pool_resolve(weft_session_pool(session, WEFT_POOL_RMAS),
						 handle ^ WEFT_READ_HANDLE);

	return rma && rma->request.session == session && rma->awaits_rts ? rma : NULL;
}

bool weft_rma_on_read_rts(struct weft_session *session, struct weft_bulk *bulk,
			  const struct weft_header *header, const void *payload)
{
	struct weft_rma *rma = resolve_read(session, header->first);
	struct weft_remote_buffer remote;

	if (!rma || !weft_wire_decode_buffer(payload, header->length, &remote) ||
	    remote.length != rma->request.buffer.length)
		return false;
	/* The lease began after we had asked. Half of it allows for clocks that are being slewed.
	 */
	remote.leased_until_ms = rma->asked_at_ms + header->second / 2;
	rma->awaits_rts = false;
	weft_list_remove(&rma->request.pending.node);
	if (rma->request.orphaned) {
		weft_bulk_send_ats(session, remote.handle, WEFT_CAUSE_CANCELED);
		weft_complete(&rma->request.completion, WEFT_CANCELED);
	} else {
		weft_bulk_get(session, bulk, &rma->request.buffer, &rma->request.descs, &remote,
			      &rma->request.completion);
	}
	return true;
}

bool weft_rma_on_read_refusal(struct weft_session *session, const struct weft_header *header)
{
	struct weft_rma *rma = resolve_read(session, header->first);
	struct weft_failure failure;

	if (!rma || !weft_wire_decode_refusal(header->second, &failure) || !failure.error)
		return false;
	weft_complete(&rma->request.completion, failure);
	return true;
}
