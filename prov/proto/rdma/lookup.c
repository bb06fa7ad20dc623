/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads keys' entries from a peer's key table, and remembers one for each index that was used. */
#include "internal.h"

static uint64_t hash_for(const struct weft_session *session, uint32_t home)
{
	return weft_hash_mix((uintptr_t)session) + home;
}

static uint64_t hash_of(WEFT_UNUSED const struct weft_hash *table, const struct weft_list *node)
{
	const struct weft_known_key *known = WEFT_CONTAINER(node, struct weft_known_key, hash_node);

	return hash_for(known->session, known->home);
}

static struct weft_hash *table_of(const struct weft_session *session)
{
	return &weft_session_ep(session)->pools->known_keys;
}

#define FOR_NEIGHBOURS(known, session, home)       \
	WEFT_FOREACH(struct weft_known_key, known, \
		     weft_hash_bucket(table_of(session), hash_for(session, home)), hash_node)

void weft_rdma_init_pools(struct weft_pools *pools, struct weft_trimmer *trimmer)
{
	WEFT_POOL_INIT_FOR(&pools->of[WEFT_POOL_KNOWN_KEYS], struct weft_known_key, trimmer);
	weft_hash_init(&pools->known_keys, hash_of);
}

WEFT_INLINE uint32_t home_of(const struct weft_rdma_peer *peer, uint64_t key)
{
	return peer->hashes_keys ? weft_wire_hashed_index(key, 0) : weft_wire_key_index(key);
}

WEFT_HOT struct weft_known_key *weft_known_key_find(const struct weft_rma *rma, uint64_t key)
{
	const struct weft_session *session = rma->request.session;
	uint32_t home = home_of(rma->direct.peer, key);

	FOR_NEIGHBOURS(known, session, home)
		if (known->session == session && known->home == home &&
		    (!known->is_hashed || known->key == key))
			return known;
	return NULL;
}

void weft_known_key_forget(struct weft_known_key *known)
{
	weft_hash_remove(table_of(known->session), &known->hash_node);
	weft_list_remove(&known->peer_node);
	weft_list_remove(&known->pending.node);
	weft_pool_put(known);
}

void weft_rdma_forget_keys(struct weft_rdma_peer *peer)
{
	WEFT_FOREACH(struct weft_known_key, known, &peer->known_keys, peer_node)
		weft_known_key_forget(known);
}

void weft_known_key_unveil(struct weft_known_key *known, uint64_t key)
{
	struct weft_veil veil;

	if (known->state != WEFT_KEY_VEILED || !known->entry.key_digest)
		return;
	if (!weft_wire_veil(&known->entry, key, &veil)) {
		known->state = WEFT_KEY_UNREADABLE;
	} else if (known->entry.key_digest == veil.key_digest) {
		known->veiled_address = known->entry.start.address;
		weft_wire_apply_veil(&known->entry.start, &veil);
		known->key = key;
		known->state = WEFT_KEY_UNVEILED;
	}
}

static void go_on(struct weft_known_key *known)
{
	known->state = WEFT_KEY_ASKED;
	weft_session_enqueue(known->session, WEFT_Q_LOOKUP, &known->pending);
}

static void move_to(struct weft_known_key *known, unsigned chunk)
{
	known->index = weft_wire_hashed_index(known->key, chunk);
	known->chunk.address = 0;
}

static bool owns_entry(const struct weft_known_key *known, const struct weft_key_entry *entry)
{
	return known->state == WEFT_KEY_UNVEILED && known->entry.key_digest == entry->key_digest;
}

/*
 * Whichever other key had this entry has been closed, or was never there. Its owner must stay, or
 * an operation under both keys would look them up in turn for ever.
 */
static void forget_predecessor(const struct weft_known_key *known)
{
	FOR_NEIGHBOURS(other, known->session, known->home)
		if (other != known && other->session == known->session &&
		    other->index == known->index && other->state != WEFT_KEY_ASKED &&
		    !owns_entry(other, &known->entry))
			weft_known_key_forget(other);
}

static void search_on(struct weft_known_key *known)
{
	unsigned next = weft_wire_key_chunk(known->index) + 1;

	weft_known_key_unveil(known, known->key);
	if (known->state == WEFT_KEY_VEILED && known->entry.keys_beyond && next < WEFT_KEY_CHUNKS) {
		move_to(known, next);
		go_on(known);
	} else {
		forget_predecessor(known);
	}
}

static void on_entry(struct weft_completion *completion)
{
	struct weft_known_key *known =
		WEFT_CONTAINER(completion, struct weft_known_key, completion);

	known->state = completion->status.error ? WEFT_KEY_UNREADABLE : WEFT_KEY_VEILED;
	if (known->is_hashed)
		search_on(known);
	weft_session_schedule(known->session);
}

/* No region has an index in a chunk that does not exist. */
static void on_chunk(struct weft_completion *completion)
{
	struct weft_known_key *known =
		WEFT_CONTAINER(completion, struct weft_known_key, completion);

	if (completion->status.error || !known->chunk.address) {
		known->entry = (struct weft_key_entry){0};
		on_entry(completion);
		return;
	}
	go_on(known);
	weft_session_schedule(known->session);
}

struct weft_nic_address weft_known_key_place(const struct weft_known_key *known)
{
	unsigned chunk = weft_wire_key_chunk(known->index);
	struct weft_nic_address place =
		chunk ? known->chunk : *weft_session_flush_address(known->session);

	place.address += (known->index - weft_wire_chunk_start(chunk)) * sizeof(known->entry);
	if (!chunk)
		place.address += offsetof(struct weft_key_table_head, entries);
	return place;
}

static struct weft_wr next_read(struct weft_known_key *known)
{
	const struct weft_nic_address *head = weft_session_flush_address(known->session);
	unsigned chunk = weft_wire_key_chunk(known->index);

	if (chunk && !known->chunk.address)
		return (struct weft_wr){.length = sizeof(known->chunk),
					.bytes = &known->chunk,
					.remote_address = head->address + chunk * sizeof(*head),
					.remote_keys = head->keys};
	return (struct weft_wr){.length = sizeof(known->entry),
				.bytes = &known->entry,
				.remote_address = weft_known_key_place(known).address,
				.remote_keys = chunk ? known->chunk.keys : head->keys};
}

static enum weft_progress read_table(struct weft_session *session, struct weft_pending *pending)
{
	struct weft_known_key *known = WEFT_CONTAINER(pending, struct weft_known_key, pending);
	struct weft_wr read = next_read(known);

	read.type = WEFT_WR_READ;
	read.is_to_key_table = true;
	read.completion = &known->completion;
	known->completion = (struct weft_completion){
		.count = 1, .done = read.bytes == &known->chunk ? on_chunk : on_entry};
	int status = weft_lane_post(weft_session_lane(session), &read);
	if (status == -FI_EAGAIN)
		return WEFT_NO_ROOM;
	weft_list_remove(&pending->node);
	known->read_at = weft_clock_ticks();
	weft_session_local(session)->stats.key_lookups += !status;
	/* Within a flush, only a full lane keeps the connection due. */
	if (status)
		known->state = WEFT_KEY_UNREADABLE;
	return status ? WEFT_NO_ROOM : WEFT_DONE;
}

void weft_rdma_leave_queue(WEFT_UNUSED struct weft_session *session, struct weft_pending *pending,
			   WEFT_UNUSED struct weft_failure failure)
{
	weft_list_remove(&pending->node);
}

void weft_known_key_ask(struct weft_known_key *known)
{
	known->serial = ++weft_session_ep(known->session)->pools->lookups;
	if (known->is_hashed)
		move_to(known, 0);
	go_on(known);
}

struct weft_known_key *weft_known_key_create(const struct weft_rma *rma, uint64_t key)
{
	struct weft_session *session = rma->request.session;
	struct weft_rdma_peer *peer = rma->direct.peer;
	uint32_t home = home_of(peer, key);
	struct weft_known_key *known =
		home == WEFT_KEY_UNLISTED
			? NULL
			: weft_pool_get(weft_session_pool(session, WEFT_POOL_KNOWN_KEYS));

	if (!known)
		return NULL;
	*known = (struct weft_known_key){
		.session = session,
		.home = home,
		.index = home,
		.is_hashed = peer->hashes_keys,
		.key = key,
		.pending = {.progress = read_table, .cancel = weft_rdma_leave_queue}};
	weft_list_init(&known->pending.node);
	weft_list_append(&peer->known_keys, &known->peer_node);
	weft_hash_insert(table_of(session), &known->hash_node, hash_for(session, home));
	weft_known_key_ask(known);
	return known;
}
