/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sending a short packet, and polling: the data path's one switch on the transport. The callbacks
 * are constants that the compiler inlines, so a short message takes no indirect call.
 */
#pragma once

#include "weft/transport/ifaces.h"

/* What a caller passes on without knowing what it is. */
typedef struct weft_verbs weft_nic;
typedef struct weft_tcp weft_sockets;

/* One busy peer must not keep the caller, or the other peers, waiting. */
#define WEFT_PACKETS_PER_TURN 64
#define WEFT_BURST_LOOK_AHEAD 12
#define WEFT_POLLS_PER_CLOCK 16

WEFT_INLINE void weft_ifaces_uncork(struct weft_ifaces *ifaces)
{
	if (weft_unlikely(ifaces->corked))
		weft_ifaces_flush(ifaces);
}

WEFT_INLINE bool weft_ring_send(struct weft_shm_lane *lane, const struct weft_header *header,
				const void *payload, size_t length)
{
	struct weft_packet packet;

	if (weft_unlikely(weft_ring_is_closed(lane->out.ring) ||
			  !weft_ring_reserve(&lane->out, length, &packet)))
		return false;
	weft_shm_fill(lane, packet.payload, payload, length);
	*packet.header = *header;
	weft_shm_commit(lane, length);
	/* A second send with no poll in between starts a burst. A lone one takes no lines early. */
	uint64_t round = weft_gauge_read(&lane->shm->loop->rounds);
	if (lane->last_send_round == round)
		weft_ring_prefetch(&lane->out, WEFT_BURST_LOOK_AHEAD);
	lane->last_send_round = round;
	return true;
}

/* It is out of line, and takes a copy, so that an inline send keeps the header in registers. */
static WEFT_NOINLINE WEFT_UNUSED bool weft_nic_stage(struct weft_ifaces *ifaces,
						     struct weft_lane *lane,
						     struct weft_header header, const void *payload,
						     bool more)
{
	struct weft_packet packet;

	if (!weft_verbs_reserve(lane, header.length, &packet))
		return false;
	weft_copy(packet.payload, payload, header.length);
	*packet.header = header;
	weft_verbs_commit(lane, header.length, more, NULL);
	ifaces->corked |= more;
	return true;
}

/* Sends and counts an eager packet, if that alone completes an operation with these flags. */
WEFT_INLINE bool weft_lane_send_short(struct weft_ifaces *ifaces, struct weft_lane *lane,
				      const struct weft_header *header, const void *payload,
				      size_t length, uint64_t flags, struct weft_traffic *traffic)
{
	if (lane->transport == WEFT_OVER_SHM) {
		if (weft_unlikely(flags & FI_TRANSMIT_COMPLETE) && weft_shm_check_peer(lane, true))
			return false;
		if (!weft_ring_send(weft_shm_lane(lane), header, payload, length))
			return false;
		weft_traffic_add(traffic->sent, WEFT_OVER_SHM, FI_WEFT_EAGER, length);
	} else if (weft_unlikely(flags & FI_TRANSMIT_COMPLETE)) {
		return false;
	} else if (lane->transport == WEFT_OVER_VERBS) {
		if (weft_unlikely(flags & FI_MORE ||
				  !weft_verbs_send_inline(lane, header, payload, length)) &&
		    !weft_nic_stage(ifaces, lane, *header, payload, flags & FI_MORE))
			return false;
		weft_traffic_add(traffic->sent, WEFT_OVER_VERBS, FI_WEFT_EAGER, length);
	} else {
		if (!weft_tcp_send(lane, *header, payload, flags & FI_MORE))
			return false;
		weft_traffic_add(traffic->sent, WEFT_OVER_TCP, FI_WEFT_EAGER, length);
	}
	if (weft_likely(!(flags & FI_MORE)))
		weft_ifaces_uncork(ifaces);
	return true;
}

/*
 * Takes a packet for the lane's owner. The payload is NULL if its length is impossible. A false
 * result stalls the lane: each poll offers that packet again, and none that came after it.
 */
typedef bool weft_packet_fn(void *owner, enum weft_transport_id transport,
			    const struct weft_header *header, const void *payload);

/* Takes up to `limit` packets from a lane that has one of its own ready. */
WEFT_INLINE void weft_lane_receive(struct weft_lane *generic, size_t limit,
				   weft_packet_fn *on_packet)
{
	struct weft_shm_lane *lane = weft_shm_lane(generic);
	void *owner = generic->owner;

	lane->shm->dwell.expects_answer = false;
	do {
		struct weft_header header;
		const void *payload = weft_ring_take(&lane->in, &header);

		if (limit > 1)
			weft_ring_read_ahead(&lane->in);
		if (weft_unlikely(!on_packet(owner, WEFT_OVER_SHM, &header, payload))) {
			weft_ring_put_back(&lane->in);
			break;
		}
		if (weft_unlikely(weft_ring_report_due(&lane->in)))
			weft_shm_report(lane);
	} while (--limit && weft_ring_ready(&lane->in));
	weft_ring_release(&lane->in);
}

/* Takes the packets that came in one send of a NIC. Returns the first that was left, or NULL. */
WEFT_INLINE const void *weft_unpack(void *owner, const char *bytes, size_t length,
				    weft_packet_fn *on_packet)
{
	for (size_t offset = 0; offset < length;
	     offset = weft_align_up(offset, WEFT_PACKET_ALIGNMENT)) {
		const struct weft_header *header = (const void *)(bytes + offset);

		offset += sizeof(*header);
		if (weft_unlikely(offset > length || header->length > length - offset)) {
			on_packet(owner, WEFT_OVER_VERBS, &(struct weft_header){0}, NULL);
			break;
		}
		if (weft_unlikely(!on_packet(owner, WEFT_OVER_VERBS, header, header + 1)))
			return header;
		offset += header->length;
	}
	return NULL;
}

WEFT_INLINE void weft_nic_deliver(const struct weft_work *work, weft_packet_fn *on_packet)
{
	const void *left = weft_unpack(work->lane->owner, work->bytes.iov_base, work->bytes.iov_len,
				       on_packet);

	if (weft_unlikely(left))
		weft_verbs_stall(work->lane, left,
				 (char *)work->bytes.iov_base + work->bytes.iov_len);
}

/* Takes the lone packets that a poll of the NIC has found first. True if there is other work. */
WEFT_INLINE bool weft_nic_receive_packets(struct weft_verbs *nic, weft_packet_fn *on_packet)
{
	const struct weft_header *header;
	struct weft_lane *lane;

	while ((header = weft_verbs_next_packet(nic, &lane)))
		if (weft_unlikely(!on_packet(lane->owner, WEFT_OVER_VERBS, header, header + 1)))
			weft_verbs_stall(lane, header, (const char *)(header + 1) + header->length);
	return weft_verbs_has_work(nic);
}

/* Takes all the rest that it has found. */
WEFT_INLINE void weft_nic_receive(struct weft_verbs *nic, weft_packet_fn *on_packet,
				  void (*on_failure)(struct weft_lane *lane))
{
	struct weft_work work;

	while (weft_verbs_next_work(nic, &work)) {
		if (weft_unlikely(work.type == WEFT_WORK_DONE))
			weft_complete(work.completion, WEFT_SUCCESS);
		else if (weft_unlikely(!work.lane->owner))
			continue;
		else if (weft_likely(work.type == WEFT_WORK_RECEIVED))
			weft_nic_deliver(&work, on_packet);
		else
			on_failure(work.lane);
	}
}

/* Where the payload of this packet and of those that continue it belongs, if that is known. */
typedef struct iovec weft_room_fn(void *owner, const struct weft_header *header);

/* Takes what has been read. False if the lane has stalled. */
WEFT_INLINE bool weft_socket_deliver(struct weft_lane *lane, weft_packet_fn *on_packet, bool *busy)
{
	const struct weft_header *header;
	const void *payload;

	for (; weft_tcp_peek(lane, &header, &payload); weft_tcp_take(lane)) {
		*busy = true;
		if (weft_unlikely(!on_packet(lane->owner, WEFT_OVER_TCP, header, payload)))
			return false;
	}
	return true;
}

WEFT_INLINE bool weft_socket_receive(struct weft_lane *lane, weft_packet_fn *on_packet,
				     weft_room_fn *find_room)
{
	bool busy = false, is_flowing;

	while ((is_flowing = weft_socket_deliver(lane, on_packet, &busy))) {
		const struct weft_header *run = weft_tcp_run_header(lane);

		if (!weft_tcp_read(lane, run ? find_room(lane->owner, run) : (struct iovec){0}))
			break;
		busy = true;
	}
	for (struct weft_completion *done; (done = weft_tcp_next_done(lane)); busy = true)
		weft_complete(done, WEFT_SUCCESS);
	weft_tcp_end_turn(lane, !is_flowing);
	return busy;
}

/* A thorough poll takes all that has arrived. True if anything came. */
WEFT_INLINE bool weft_sockets_receive(struct weft_tcp *tcp, bool is_thorough,
				      weft_packet_fn *on_packet, weft_room_fn *find_room)
{
	struct weft_lane *lane;
	bool busy = false;

	weft_tcp_start_poll(tcp, is_thorough);
	while ((lane = weft_tcp_next_lane(tcp)))
		busy |= weft_socket_receive(lane, on_packet, find_room);
	weft_tcp_end_poll(tcp);
	return busy;
}

/* The caller's instances of those. Out of line, they spare an empty poll saving registers. */
struct weft_receivers {
	void (*from_lane)(struct weft_lane *lane, size_t limit);
	void (*from_nic)(weft_nic *nic);
	bool (*from_sockets)(weft_sockets *sockets, bool is_thorough);
};

WEFT_INLINE bool weft_ring_poll(struct weft_shm_lane *lane, size_t limit,
				struct weft_receivers take)
{
	if (!weft_ring_ready(&lane->in))
		return false;
	/* A packet that was waited for is likely to be answered. */
	if (limit == 1)
		weft_ring_prefetch(&lane->out, 0);
	take.from_lane(&lane->lane, limit);
	/* A first segment alone would give a starved caller nothing. */
	if (limit == 1 && weft_unlikely(lane->shm->dwell.expects_answer) &&
	    weft_ring_ready(&lane->in))
		take.from_lane(&lane->lane, WEFT_PACKETS_PER_TURN);
	return true;
}

WEFT_INLINE bool weft_nic_poll(struct weft_verbs *nic, struct weft_receivers take)
{
	bool busy = weft_verbs_poll(nic);

	if (busy)
		take.from_nic(nic);
	weft_verbs_recycle(nic);
	return busy;
}

/*
 * Returns true if anything came. A starved caller has been spinning on nothing, and wants one
 * packet at once: to look at the next slot now would often be to wait for the producer's core.
 */
WEFT_INLINE bool weft_ifaces_poll(struct weft_ifaces *ifaces, const bool *starved,
				  struct weft_receivers take)
{
	struct weft_shm *shm = &ifaces->shm;
	bool busy = weft_shm_doorbell_rang(shm);

	if (weft_unlikely(busy))
		weft_shm_read_doorbell(shm);
	for (struct weft_list *node = shm->active.next; node != &shm->active; node = node->next)
		busy |= weft_ring_poll(WEFT_CONTAINER(node, struct weft_shm_lane, active_node),
				       *starved ? 1 : WEFT_PACKETS_PER_TURN, take);
	if (!ifaces->polls_networks)
		return busy;
	weft_ifaces_uncork(ifaces);
	for (struct weft_verbs **nic = ifaces->polled; *nic; nic++)
		busy |= weft_nic_poll(*nic, take);
	if (ifaces->polled_tcp)
		busy |= take.from_sockets(ifaces->polled_tcp, false);
	return busy;
}

WEFT_INLINE struct weft_dwell *weft_ifaces_dwell(struct weft_ifaces *ifaces)
{
	return &ifaces->shm.dwell;
}

/* Polls while it warms the next payloads' lines, and then for so many ticks. True if anything came.
 */
WEFT_INLINE bool weft_ifaces_await(struct weft_ifaces *ifaces, uint64_t limit,
				   struct weft_receivers take)
{
	struct weft_dwell *dwell = weft_ifaces_dwell(ifaces);
	size_t cold = dwell->filled;
	const bool starved = true;
	uint64_t started = 0, now = 0;

	dwell->expects_answer = false;
	dwell->filled = 0;
	while (cold && weft_arena_warm(dwell->writer, cold))
		if (weft_ifaces_poll(ifaces, &starved, take))
			return true;
	while (now - started < limit) {
		for (unsigned i = 0; i < WEFT_POLLS_PER_CLOCK; i++)
			if (weft_ifaces_poll(ifaces, &starved, take))
				return true;
		now = weft_clock_ticks();
		started = started ? started : now;
	}
	return false;
}

WEFT_INLINE void weft_nics_drain(struct weft_ifaces *ifaces, struct weft_receivers take)
{
	for (struct weft_verbs **nic = ifaces->polled; *nic; nic++) {
		for (size_t polls = weft_verbs_polls_to_drain(*nic); polls; polls--) {
			weft_nic_poll(*nic, take);
			if (weft_verbs_drained(*nic))
				break;
		}
	}
}

/* Takes all that has come over any network. */
WEFT_INLINE void weft_networks_drain(struct weft_ifaces *ifaces, struct weft_receivers take)
{
	weft_nics_drain(ifaces, take);
	if (ifaces->polled_tcp)
		take.from_sockets(ifaces->polled_tcp, true);
}

/* Takes all that a lane has received so far. */
WEFT_INLINE void weft_lane_drain(struct weft_ifaces *ifaces, struct weft_lane *lane,
				 struct weft_receivers take)
{
	if (lane->transport == WEFT_OVER_SHM) {
		weft_ring_poll(weft_shm_lane(lane), WEFT_RING_SLOTS, take);
		return;
	}
	/* A session on TCP may have a stripe on a NIC. */
	if (lane->transport == WEFT_OVER_TCP)
		weft_tcp_suspect(lane);
	weft_networks_drain(ifaces, take);
}

/* Now and then, stops polling the lanes that have fallen idle. */
WEFT_INLINE void weft_ifaces_sweep(struct weft_ifaces *ifaces, uint64_t now)
{
	if (weft_shm_sweep_due(&ifaces->shm, now))
		weft_shm_sweep(&ifaces->shm, now);
}
