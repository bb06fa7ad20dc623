/* SPDX-License-Identifier: BSD-2-Clause */
/* Looks keys up in a peer's key table, and remembers one entry for each index that was used. */
#include "internal.h"

/* Where a refusal would cost other operations, an entry serves only while it is this new. */
#define FRESH_NS 5000000
#define MOST_REREADS 3

enum state {
	ASKED,
	UNREADABLE,
	VEILED,
	UNVEILED, /* By `key`, which is the region's. */
};

struct known_key {
	struct weft_list hash_node;
	struct weft_session *session;
	uint32_t index;
	enum state state;
	uint64_t key;
	struct weft_key_entry entry;

	struct weft_list peer_node;
	struct weft_pending pending;
	struct weft_completion completion;
	struct weft_nic_address chunk;
	uint32_t serial; /* Of its look-up, among the peer's. */
	uint64_t read_at; /* In ticks. */
};

static uint64_t hash_for(const struct weft_session *session, uint32_t index)
{
	return weft_hash_mix((uintptr_t)session) + index;
}

static uint64_t hash_of(WEFT_UNUSED const struct weft_hash *table, const struct weft_list *node)
{
	const struct known_key *known = WEFT_CONTAINER(node, struct known_key, hash_node);

	return hash_for(known->session, known->index);
}

static struct weft_hash *table_of(const struct weft_session *session)
{
	return &weft_session_ep(session)->pools->known_keys;
}

void weft_rdma_init_pools(struct weft_pools *pools, struct weft_trimmer *trimmer)
{
	WEFT_POOL_INIT_FOR(&pools->of[WEFT_POOL_KNOWN_KEYS], struct known_key, trimmer);
	weft_hash_init(&pools->known_keys, hash_of);
}

WEFT_INLINE struct known_key *find(const struct weft_session *session, uint64_t key)
{
	uint32_t index = weft_wire_key_index(key);

	WEFT_FOREACH(struct known_key, known,
		     weft_hash_bucket(table_of(session), hash_for(session, index)), hash_node)
		if (known->session == session && known->index == index)
			return known;
	return NULL;
}

static void forget(struct known_key *known)
{
	weft_hash_remove(table_of(known->session), &known->hash_node);
	weft_list_remove(&known->peer_node);
	weft_list_remove(&known->pending.node);
	weft_pool_put(known);
}

void weft_rdma_forget_keys(struct weft_rdma_peer *peer)
{
	WEFT_FOREACH(struct known_key, known, &peer->known_keys, peer_node)
		forget(known);
}

static void conclude(struct known_key *known, enum state state)
{
	known->state = state;
	weft_session_schedule(known->session);
}

static void on_entry(struct weft_completion *completion)
{
	conclude(WEFT_CONTAINER(completion, struct known_key, completion),
		 completion->status.error ? UNREADABLE : VEILED);
}

/* No region has an index in a chunk that does not exist. */
static void on_chunk(struct weft_completion *completion)
{
	struct known_key *known = WEFT_CONTAINER(completion, struct known_key, completion);

	if (completion->status.error || !known->chunk.address) {
		on_entry(completion);
		return;
	}
	weft_session_enqueue(known->session, WEFT_Q_LOOKUP, &known->pending);
	weft_session_schedule(known->session);
}

static struct weft_wr next_read(struct known_key *known)
{
	const struct weft_nic_address *head = weft_session_flush_address(known->session);
	unsigned chunk = weft_wire_key_chunk(known->index);
	size_t offset = (known->index - weft_wire_chunk_start(chunk)) * sizeof(known->entry);

	if (chunk && !known->chunk.address)
		return (struct weft_wr){.length = sizeof(known->chunk),
					.bytes = &known->chunk,
					.remote_address = head->address + chunk * sizeof(*head),
					.remote_keys = head->keys};
	if (!chunk)
		offset += offsetof(struct weft_key_table_head, entries);
	const struct weft_nic_address *start = chunk ? &known->chunk : head;
	return (struct weft_wr){.length = sizeof(known->entry),
				.bytes = &known->entry,
				.remote_address = start->address + offset,
				.remote_keys = start->keys};
}

static enum weft_progress read_table(struct weft_session *session, struct weft_pending *pending)
{
	struct known_key *known = WEFT_CONTAINER(pending, struct known_key, pending);
	struct weft_wr read = next_read(known);

	read.type = WEFT_WR_READ;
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
		known->state = UNREADABLE;
	return status ? WEFT_NO_ROOM : WEFT_DONE;
}

static void leave_queue(WEFT_UNUSED struct weft_session *session, struct weft_pending *pending,
			WEFT_UNUSED struct weft_failure failure)
{
	weft_list_remove(&pending->node);
}

static void ask(struct known_key *known, struct weft_rdma_peer *peer)
{
	known->state = ASKED;
	known->serial = ++peer->lookups;
	known->entry.key_digest = 0;
	weft_session_enqueue(known->session, WEFT_Q_LOOKUP, &known->pending);
}

/* NULL without memory. */
static struct known_key *create(const struct weft_rma *rma, uint64_t key)
{
	struct weft_session *session = rma->request.session;
	struct known_key *known = weft_pool_get(weft_session_pool(session, WEFT_POOL_KNOWN_KEYS));

	if (!known)
		return NULL;
	*known = (struct known_key){.session = session,
				    .index = weft_wire_key_index(key),
				    .pending = {.progress = read_table, .cancel = leave_queue}};
	weft_list_init(&known->pending.node);
	weft_list_append(&rma->direct.peer->known_keys, &known->peer_node);
	weft_hash_insert(table_of(session), &known->hash_node, hash_for(session, known->index));
	ask(known, rma->direct.peer);
	return known;
}

static bool is_listed(const struct weft_rma_iov *span)
{
	return weft_wire_key_index(span->key) != WEFT_KEY_UNLISTED;
}

void weft_rdma_prefetch(const struct weft_rma *rma)
{
	if (rma->direct.is_ruled_out || !(rma->direct.peer->access & weft_rma_access(rma)))
		return;
	for (const struct weft_rma_iov *span = rma->targets;
	     span < rma->targets + rma->header.iov_count; span++)
		if (span->length && is_listed(span) && !find(rma->request.session, span->key))
			create(rma, span->key);
}

/* Any key that the operation has was made before it, so only such an entry can prove one wrong. */
static bool is_newer(const struct known_key *known, const struct weft_rma *rma)
{
	return (int32_t)(known->serial - rma->direct.lookups_before) > 0;
}

/* A caller that polls rarely must get further in the end. */
static bool is_too_old(const struct known_key *known, struct weft_rma *rma)
{
	if (!is_newer(known, rma))
		return true;
	if (weft_clock_ticks() - known->read_at <= FRESH_NS || rma->direct.rereads == MOST_REREADS)
		return false;
	rma->direct.rereads++;
	return true;
}

static void unveil(struct known_key *known, uint64_t key)
{
	struct weft_veil veil;

	if (known->state != VEILED || !known->entry.key_digest)
		return;
	if (!weft_wire_veil(&known->entry, key, &veil)) {
		known->state = UNREADABLE;
	} else if (known->entry.key_digest == veil.key_digest) {
		weft_wire_apply_veil(&known->entry.start, &veil);
		known->key = key;
		known->state = UNVEILED;
	}
}

/* WEFT_BY_NIC if the entry is the key's and may be relied on. */
static enum weft_verdict examine(struct known_key *known, struct weft_rma *rma, uint64_t key)
{
	if (!known)
		return weft_wire_key_index(key) != WEFT_KEY_UNLISTED && create(rma, key)
			       ? WEFT_NOT_KNOWN_YET
			       : WEFT_BY_PROCESSOR;
	if (known->state == ASKED)
		return WEFT_NOT_KNOWN_YET;
	unveil(known, key);
	bool matches = known->state == UNVEILED && known->key == key;
	if (matches ? !weft_session_caps(known->session)->survives_refusal && is_too_old(known, rma)
		    : !is_newer(known, rma)) {
		ask(known, rma->direct.peer);
		return WEFT_NOT_KNOWN_YET;
	}
	if (matches || known->state == UNREADABLE)
		return matches ? WEFT_BY_NIC : WEFT_BY_PROCESSOR;
	/* Wrong keys must not pile up. */
	if (!known->entry.key_digest)
		forget(known);
	return WEFT_REFUSED;
}

WEFT_HOT const struct weft_key_entry *weft_rdma_trusted_entry(const struct weft_session *session,
							      uint64_t key)
{
	const struct known_key *known = find(session, key);

	return known && known->state == UNVEILED && known->key == key &&
			       weft_session_caps(session)->survives_refusal
		       ? &known->entry
		       : NULL;
}

static enum weft_verdict resolve_span(struct weft_rma *rma, size_t i, enum weft_cause *cause)
{
	const struct weft_rma_iov *span = &rma->targets[i];
	struct weft_remote_buffer *remote = &rma->direct.remote;
	struct known_key *known = find(rma->request.session, span->key);
	enum weft_verdict verdict = examine(known, rma, span->key);

	*cause = WEFT_CAUSE_WRONG_KEY;
	if (verdict != WEFT_BY_NIC)
		return verdict;
	const struct weft_key_entry *entry = &known->entry;
	if (!entry->is_direct)
		return WEFT_BY_PROCESSOR;
	bool is_permitted = entry->access & weft_rma_access(rma);
	*cause = is_permitted ? WEFT_CAUSE_OUT_OF_RANGE : WEFT_CAUSE_NOT_PERMITTED;
	if (!is_permitted || !weft_key_entry_covers(entry, span))
		return WEFT_REFUSED;
	remote->pieces.iov[i].iov_base = (void *)(uintptr_t)weft_key_entry_alias(entry, span);
	memcpy(remote->keys[i], entry->start.keys, sizeof(remote->keys[i]));
	return WEFT_BY_NIC;
}

/* An empty span touches nothing, so it is asked for no key. */
enum weft_verdict weft_rdma_resolve(struct weft_rma *rma, enum weft_cause *cause)
{
	struct weft_iov *pieces = &rma->direct.remote.pieces;
	enum weft_verdict verdict = WEFT_BY_NIC;

	pieces->count = rma->header.iov_count;
	for (size_t i = 0; verdict == WEFT_BY_NIC && i < pieces->count; i++) {
		pieces->iov[i].iov_len = rma->targets[i].length;
		if (rma->targets[i].length)
			verdict = resolve_span(rma, i, cause);
	}
	return verdict;
}

void weft_rdma_distrust_keys(struct weft_rma *rma)
{
	rma->direct.lookups_before = rma->direct.peer->lookups;
	for (size_t i = 0; i < rma->header.iov_count; i++) {
		struct known_key *known = find(rma->request.session, rma->targets[i].key);

		if (known && known->state != ASKED)
			forget(known);
	}
}
