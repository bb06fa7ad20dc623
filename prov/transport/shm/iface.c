/* SPDX-License-Identifier: BSD-2-Clause */
/* A worker's doorbell and arena, and the transport's table of operations. */
#include "internal.h"

#define ALWAYS_WARMED (4 * WEFT_KIB)

int weft_shm_open(struct weft_shm *shm, struct weft_loop *loop,
		  const struct weft_settings *settings)
{
	void *segment;

	*shm = (struct weft_shm){.iface.ops = &weft_shm_transport,
				 .loop = loop,
				 .settings = settings,
				 .dwell.mode = (uint8_t)settings->shm_dwell};
	shm->iface.caps = (struct weft_caps){
		.max_payload = WEFT_RING_MAX_PAYLOAD,
		/* Small segments let the receiver copy out while we still copy in. */
		.segment_size = WEFT_SHORT_MESSAGE,
		/* Up to this, a rendezvous costs more than one copy by the kernel can save. */
		.eager_limit = 32 * WEFT_KIB,
		.lone_eager_limit = WEFT_EAGER_MAX,
		/* Past this, the round trip for a CTS hardly counts, and the tuner should choose.
		 */
		.push_limit = 256 * WEFT_KIB,
		.max_reply = weft_min(WEFT_RING_MAX_PAYLOAD, WEFT_LONGEST_REPLY),
		.commit_delivers = true,
		.wakes = true,
		.has_get = settings->shm_direct_copy};
	weft_list_init(&shm->active);
	for (size_t bit = 0; bit < WEFT_DOORBELL_BITS; bit++)
		weft_list_init(&shm->lanes_by_bit[bit]);
	weft_list_init(&shm->closed_lanes);
	int status = weft_segment_create("weft-arena", sizeof(*shm->segment), &shm->segment_fd,
					 &segment);
	if (status)
		return status;
	shm->segment = segment;
	shm->doorbell = &shm->segment->doorbell;
	weft_arena_init(&shm->arena, segment, &loop->trimmer);
	return 0;
}

/* Nothing writes to the arena any more, and those who have yet to read it keep it mapped. */
static void destroy(struct weft_iface *iface)
{
	struct weft_shm *shm = weft_shm_of(iface);

	if (!shm->segment)
		return;
	WEFT_FOREACH(struct weft_shm_lane, lane, &shm->closed_lanes, closed_node)
		weft_shm_lane_free(lane);
	free(shm->lanes_by_key);
	weft_arena_destroy(&shm->arena);
	weft_segment_unmap(shm->segment, sizeof(*shm->segment));
	weft_fd_close(shm->segment_fd);
}

static bool reserve(struct weft_lane *lane, size_t length, struct weft_packet *packet)
{
	return weft_ring_reserve(&weft_shm_lane(lane)->out, length, packet);
}

/*
 * A stream's payloads take a longer lap than is worth warming. Where non-temporal stores win, they
 * also beat warm lines for all but short payloads. A trial needs cold lines.
 */
static bool is_worth_warming(const struct weft_tuner *filler, size_t length)
{
	if (length == WEFT_RING_MAX_PAYLOAD || weft_tuner_on_trial(filler))
		return false;
	return filler->winner == WEFT_FILL_CACHED || (length < ALWAYS_WARMED && !filler->is_pinned);
}

WEFT_NOINLINE void weft_shm_fill_long(struct weft_shm_lane *lane, void *to, const void *from,
				      size_t length)
{
	struct weft_dwell *dwell = &lane->shm->dwell;

	if (weft_ring_payload_is_warm(&lane->out)) {
		memcpy(to, from, length);
		weft_tuner_pass(&lane->filler);
	} else {
		weft_fill(&lane->filler, to, from, length);
	}
	dwell->writer = &lane->out;
	if (is_worth_warming(&lane->filler, length))
		dwell->filled = weft_min(dwell->filled + length, WEFT_EAGER_MAX);
}

static void fill(struct weft_lane *lane, void *payload, const void *from, size_t length)
{
	weft_shm_fill(weft_shm_lane(lane), payload, from, length);
}

static void commit(struct weft_lane *lane, size_t length, WEFT_UNUSED bool more,
		   WEFT_UNUSED struct weft_completion *completion)
{
	weft_shm_commit(weft_shm_lane(lane), length);
}

static bool await_room(struct weft_lane *lane)
{
	return weft_ring_await_room(&weft_shm_lane(lane)->out);
}

static const struct weft_shared_memory_ops shared_memory_ops = {
	.fill = fill,
	.await_room = await_room,
	.check_peer = weft_shm_check_peer,
	.get = weft_shm_get,
	.revoke = weft_shm_revoke,
	.note_revocation = weft_shm_note_revocation,
};

const struct weft_transport weft_shm_transport = {
	.connections = {.bind = weft_shm_bind,
			.listen = weft_shm_listen,
			.unbind = weft_shm_unbind,
			.reject = weft_shm_reject,
			.connect = weft_shm_connect,
			.accept = weft_shm_accept,
			.close = weft_shm_close},
	.packets = {.reserve = reserve, .commit = commit, .arm = weft_shm_arm},
	.wake = {weft_shm_heard, weft_shm_ask, weft_shm_receipt, weft_shm_wake},
	.destroy = destroy,
	.shared_memory = &shared_memory_ops,
};
