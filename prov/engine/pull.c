/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads directly where that is possible, and has the sender stream the message where it is not. */
#include "pull.h"

#include "channel.h"

/* From here on, two cores copy faster than one despite the extra packets. */
#define MIN_SHARED_COPY (32 * WEFT_KIB)
#define SPLIT_ALIGNMENT (4 * WEFT_KIB)

void weft_pull_finish(struct weft_pull *pull, struct weft_failure failure)
{
	if (!failure.error)
		weft_outbox_done(pull->peer, pull->source.handle, WEFT_CAUSE_NONE);
	if (pull->state == WEFT_PULL_SHARED)
		weft_peer_discharge(pull->peer);
	weft_pins_drop(&pull->pins);
	pull->landing.finish(pull->peer, &pull->landing, failure);
	weft_list_remove(&pull->node);
	weft_pool_put(pull);
}

struct weft_pull *weft_pull_resolve(struct weft_peer *peer, weft_handle handle,
				    enum weft_pull_state state)
{
	struct weft_pull *pull = weft_pool_resolve(&peer->endpoint->engine->pulls, handle);

	return pull && pull->peer == peer && pull->state == state ? pull : NULL;
}

static void fetch(struct weft_pull *pull)
{
	struct weft_header header = {.type = WEFT_FETCH,
				     .length = sizeof(uint64_t),
				     .first = pull->source.handle,
				     .second = weft_pool_handle(pull)};

	pull->state = WEFT_PULL_FETCHING;
	pull->moved = 0;
	weft_outbox_control(pull->peer, &header, &(uint64_t){pull->length});
}

bool weft_pull_on_chunk(struct weft_peer *peer, const struct weft_header *header,
			const void *payload)
{
	struct weft_pull *pull = weft_pull_resolve(peer, header->first, WEFT_PULL_FETCHING);

	if (!pull || header->second != pull->moved || header->length > pull->length - pull->moved)
		return false;
	weft_vector_write(pull->landing.buffer, pull->moved, payload, header->length);
	pull->moved += header->length;
	if (pull->moved == pull->length)
		weft_pull_finish(pull, (struct weft_failure){0});
	return true;
}

/* Copies on from where the pull has got to. */
static bool copy_up_to(struct weft_pull *pull, size_t end)
{
	struct weft_vector here, there;

	weft_vector_slice(pull->landing.buffer, pull->moved, end - pull->moved, &here);
	weft_vector_slice(&pull->source.vector, pull->moved, end - pull->moved, &there);
	if (!weft_shm_read(weft_shm_link(pull->peer->link), &here, &there))
		return false;
	pull->moved = end;
	return true;
}

/* The offer is worthless unless it goes at once, so it is never queued. */
static bool offer_second_part(struct weft_pull *pull, size_t split)
{
	struct weft_remote_buffer target = {.handle = weft_pool_handle(pull),
					    .length = pull->length - split};
	struct weft_header header = {
		.type = WEFT_SHARE, .first = pull->source.handle, .second = split};
	struct weft_wire_buffer wire;

	weft_vector_slice(pull->landing.buffer, split, target.length, &target.vector);
	header.length = (uint16_t)weft_wire_encode_buffer(&target, &wire);
	weft_shm_offer(weft_shm_link(pull->peer->link), target.handle);
	return weft_outbox_try(pull->peer, &header, &wire);
}

static void finish_copying(struct weft_pull *pull)
{
	if (weft_shm_link(pull->peer->link)->direct_copy && copy_up_to(pull, pull->length))
		weft_pull_finish(pull, (struct weft_failure){0});
	else
		fetch(pull);
}

/* A sender that is polling takes the second part. If it has not when we get there, we do. */
static void copy_directly(struct weft_pull *pull)
{
	size_t split = weft_align_up(pull->length / 2, SPLIT_ALIGNMENT);

	if (pull->length >= MIN_SHARED_COPY && offer_second_part(pull, split)) {
		bool copied = copy_up_to(pull, split);

		if (!weft_shm_withdraw_offer(weft_shm_link(pull->peer->link),
					     weft_pool_handle(pull))) {
			pull->state = WEFT_PULL_SHARED;
			weft_peer_oblige(pull->peer);
			return;
		}
		if (!copied) {
			fetch(pull);
			return;
		}
	}
	finish_copying(pull);
}

bool weft_pull_on_shared(struct weft_peer *peer, const struct weft_header *header)
{
	struct weft_pull *pull = weft_pull_resolve(peer, header->first, WEFT_PULL_SHARED);

	if (!pull)
		return false;
	pull->state = WEFT_PULL_READING;
	weft_peer_discharge(peer);
	if (header->word && pull->moved)
		weft_pull_finish(pull, (struct weft_failure){0});
	else
		finish_copying(pull);
	return true;
}

static bool post_reads(struct weft_pull *pull)
{
	struct weft_transfer transfer = {pull->landing.buffer, &pull->pins, &pull->source,
					 pull->length, false};
	struct weft_ticket ticket = {weft_pool_handle(pull), WEFT_FOR_PULL};

	if (!weft_transfer_post(pull->peer, &transfer, &pull->moved, &ticket))
		return false;
	weft_list_move(&pull->peer->pulls, &pull->node);
	return true;
}

bool weft_pull_flush(struct weft_peer *peer)
{
	WEFT_LIST_FOREACH(node, &peer->unstarted_pulls)
		if (!post_reads(WEFT_CONTAINER(node, struct weft_pull, node)))
			return false;
	return true;
}

static void choose_method(struct weft_pull *pull)
{
	struct weft_peer *peer = pull->peer;
	const struct weft_landing *landing = &pull->landing;
	bool offered = pull->source.vector.count, local = weft_link_is_local(peer->link);

	if (!pull->length) {
		weft_pull_finish(pull, (struct weft_failure){0});
	} else if (offered && local && weft_shm_link(peer->link)->direct_copy) {
		copy_directly(pull);
	} else if (offered && !local &&
		   weft_pins_take(&pull->pins, peer->endpoint->engine, landing->buffer,
				  pull->length, landing->offers, WEFT_ACCESS_LOCAL_WRITE)) {
		weft_list_move(&peer->unstarted_pulls, &pull->node);
		weft_outbox_start(peer);
	} else {
		fetch(pull);
	}
}

void weft_pull_start(struct weft_peer *peer, const struct weft_landing *landing,
		     const struct weft_remote_buffer *source)
{
	struct weft_pull *pull = weft_pool_get(&peer->endpoint->engine->pulls);

	if (!pull) {
		/* Only the end of the link tells the sender that its message has failed. */
		weft_peer_doom(peer, FI_ENOMEM, WEFT_CAUSE_RESOURCES);
		landing->finish(peer, landing, peer->failure);
		return;
	}
	*pull = (struct weft_pull){.peer = peer,
				   .landing = *landing,
				   .state = WEFT_PULL_READING,
				   .length = weft_min(source->length, landing->buffer->length),
				   .source = *source};
	weft_list_append(&peer->pulls, &pull->node);
	choose_method(pull);
}
