/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Over verbs a pull is an RDMA read. On one host it is the kernel's cross-process copy, or the
 * sender is asked to stream through the ring, whichever has been faster. If the sender is slow to,
 * because it is not polling, we copy the rest ourselves. Wherever direct access fails, it must
 * stream.
 */
#include "pull.h"

#include "channel.h"
#include "weft/clock.h"

/* We wait for the sender about as long as copying the rest would take. */
#define COPY_BYTES_PER_NS 8
#define MOST_PATIENCE_NS 50000

void weft_pull_finish(struct weft_pull *pull, struct weft_failure failure)
{
	if (!failure.error)
		weft_outbox_done(pull->peer, pull->source.handle, WEFT_CAUSE_NONE);
	if (!failure.error && pull->timed_from)
		weft_contest_record(&pull->peer->contest,
				    pull->fetching ? WEFT_BY_STREAM : WEFT_BY_COPY, pull->length,
				    pull->timed_from, weft_clock_ticks());
	weft_pins_drop(&pull->pins);
	pull->landing.finish(pull->peer, &pull->landing, failure);
	weft_list_remove(&pull->node);
	weft_pool_put(pull);
}

static void fetch(struct weft_pull *pull)
{
	struct weft_header header = {.type = WEFT_FETCH,
				     .length = sizeof(uint64_t),
				     .first = pull->source.handle,
				     .second = weft_pool_handle(pull)};

	pull->fetching = true;
	weft_outbox_control(pull->peer, &header, &(uint64_t){pull->length});
}

bool weft_pull_on_chunk(struct weft_peer *peer, const struct weft_header *header,
			const void *payload)
{
	struct weft_pull *pull = weft_pool_resolve(&peer->endpoint->engine->pulls, header->first);

	/* We may have copied the rest while this was on its way. */
	if (!pull)
		return weft_link_is_local(peer->link);
	peer->chunk_seen = true;
	if (pull->peer != peer || !pull->fetching || header->second != pull->moved ||
	    header->length > pull->length - pull->moved)
		return false;
	weft_vector_write(pull->landing.buffer, pull->moved, payload, header->length);
	pull->moved += header->length;
	if (pull->moved == pull->length)
		weft_pull_finish(pull, (struct weft_failure){0});
	return true;
}

static void copy_rest(struct weft_pull *pull)
{
	struct weft_shm_link *link = weft_shm_link(pull->peer->link);
	struct weft_vector here, there;

	weft_vector_slice(pull->landing.buffer, pull->moved, pull->length - pull->moved, &here);
	weft_vector_slice(&pull->source.vector, pull->moved, pull->length - pull->moved, &there);
	weft_list_move(&pull->peer->pulls, &pull->node);
	if (link->direct_copy && weft_shm_read(link, &here, &there))
		weft_pull_finish(pull, (struct weft_failure){0});
	else if (!pull->fetching)
		fetch(pull);
}

/* Returns false while we are still waiting for the sender. */
static bool lose_patience(struct weft_peer *peer, struct weft_pull *oldest)
{
	uint64_t now = weft_clock_ticks();

	if (peer->chunk_seen)
		peer->chunk_seen_at = now;
	peer->chunk_seen = false;
	if (now - peer->chunk_seen_at <
	    weft_min((oldest->length - oldest->moved) / COPY_BYTES_PER_NS, MOST_PATIENCE_NS))
		return false;
	copy_rest(oldest);
	return true;
}

bool weft_pull_watch_sender(struct weft_peer *peer)
{
	struct weft_pull *oldest = WEFT_LIST_FIRST(&peer->impatient_pulls, struct weft_pull, node);

	return !oldest || (lose_patience(peer, oldest) && weft_list_empty(&peer->impatient_pulls));
}

static void invite_stream(struct weft_pull *pull)
{
	struct weft_peer *peer = pull->peer;

	peer->chunk_seen |= weft_list_empty(&peer->impatient_pulls);
	weft_list_move(&peer->impatient_pulls, &pull->node);
	fetch(pull);
	weft_outbox_soon(peer);
}

static void take_faster_way(struct weft_pull *pull)
{
	struct weft_peer *peer = pull->peer;

	pull->timed_from = weft_clock_ticks();
	if (weft_contest_choose(&peer->contest, pull->length) == WEFT_BY_STREAM)
		invite_stream(pull);
	else
		copy_rest(pull);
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
	} else if (offered && local && pull->source.will_stream) {
		take_faster_way(pull);
	} else if (offered && local) {
		copy_rest(pull);
	} else if (offered &&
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
				   .length = weft_min(source->length, landing->buffer->length),
				   .source = *source};
	weft_list_append(&peer->pulls, &pull->node);
	choose_method(pull);
}
