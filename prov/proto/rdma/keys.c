/* SPDX-License-Identifier: BSD-2-Clause */
/* Holds an operation against the entries of its keys, and decides when those need a new look. */
#include "internal.h"

/* Where a refusal would cost other operations, an entry serves only while it is this new. */
#define FRESH_NS 5000000
#define MOST_REREADS 3

/* A caller's key that was closed to NICs may have been given to a region that is not. */
#define CLOSED_FOR_NS 1000000000

/* Any key that the operation has was made before it, so only such an entry can prove one wrong. */
static bool is_newer(const struct weft_known_key *known, const struct weft_rma *rma)
{
	return known->serial > rma->direct.lookups_before;
}

static bool matches(const struct weft_known_key *known, uint64_t key)
{
	return known->state == WEFT_KEY_UNVEILED && known->key == key;
}

static bool fears_refusal(const struct weft_known_key *known)
{
	return known->is_reused || !weft_session_caps(known->session)->survives_refusal;
}

static enum weft_cause fault_of(const struct weft_key_entry *entry, const struct weft_rma *rma,
				const struct weft_rma_iov *span)
{
	if (!(entry->access & weft_rma_access(rma)))
		return WEFT_CAUSE_NOT_PERMITTED;
	return weft_key_entry_covers(entry, span) ? WEFT_CAUSE_NONE : WEFT_CAUSE_OUT_OF_RANGE;
}

/* For an entry that was read before the operation was posted. */
static bool will_do(const struct weft_known_key *known, const struct weft_rma *rma,
		    const struct weft_rma_iov *span)
{
	const struct weft_key_entry *entry = &known->entry;

	if (!matches(known, span->key) || entry->standing.state == WEFT_UNSETTLED)
		return false;
	if (entry->standing.state == WEFT_CLOSED_TO_NICS)
		return !known->is_hashed || weft_clock_ticks() - known->read_at < CLOSED_FOR_NS;
	return !fears_refusal(known) && !(known->is_hashed && fault_of(entry, rma, span)) &&
	       (entry->kind != WEFT_MOVABLE_PAGES || weft_rdma_can_check(rma));
}

/* A caller that polls rarely must get further in the end. */
static bool has_aged(const struct weft_known_key *known, struct weft_rma *rma, uint64_t key)
{
	if (!matches(known, key) || !fears_refusal(known) ||
	    weft_clock_ticks() - known->read_at <= FRESH_NS || rma->direct.rereads == MOST_REREADS)
		return false;
	rma->direct.rereads++;
	return true;
}

void weft_rdma_prefetch(const struct weft_rma *rma)
{
	if (rma->direct.is_ruled_out || !(rma->direct.peer->access & weft_rma_access(rma)))
		return;
	for (const struct weft_rma_iov *span = rma->targets;
	     span < rma->targets + rma->header.iov_count; span++) {
		struct weft_known_key *known = weft_known_key_find(rma, span->key);

		if (span->length && !known)
			weft_known_key_create(rma, span->key);
		else if (span->length && known->state == WEFT_KEY_UNVEILED &&
			 !is_newer(known, rma) && !will_do(known, rma, span))
			weft_known_key_ask(known);
	}
}

/* A caller's key may have found no place in the table, so only its owner can call it wrong. */
static enum weft_verdict on_mismatch(struct weft_known_key *known)
{
	bool is_wrong = known->state != WEFT_KEY_UNREADABLE && !known->is_hashed;

	/* Wrong keys must not pile up. */
	if (known->is_hashed ? !known->is_reused : is_wrong && !known->entry.key_digest)
		weft_known_key_forget(known);
	return is_wrong ? WEFT_REFUSED : WEFT_BY_PROCESSOR;
}

/* WEFT_BY_NIC if the entry is the key's and may be relied on. */
static enum weft_verdict examine(struct weft_known_key *known, struct weft_rma *rma,
				 const struct weft_rma_iov *span)
{
	if (!known)
		return weft_known_key_create(rma, span->key) ? WEFT_NOT_KNOWN_YET
							     : WEFT_BY_PROCESSOR;
	if (known->state == WEFT_KEY_ASKED)
		return WEFT_NOT_KNOWN_YET;
	weft_known_key_unveil(known, span->key);
	if (is_newer(known, rma) ? has_aged(known, rma, span->key) : !will_do(known, rma, span)) {
		weft_known_key_ask(known);
		return WEFT_NOT_KNOWN_YET;
	}
	return matches(known, span->key) ? WEFT_BY_NIC : on_mismatch(known);
}

WEFT_HOT const struct weft_key_entry *weft_rdma_trusted_entry(const struct weft_rma *rma)
{
	const struct weft_known_key *known = weft_known_key_find(rma, rma->targets->key);

	return known && matches(known, rma->targets->key) && !fears_refusal(known) &&
			       known->entry.kind == WEFT_FIXED_PAGES &&
			       known->entry.standing.state == WEFT_OPEN_TO_NICS
		       ? &known->entry
		       : NULL;
}

static enum weft_verdict resolve_span(struct weft_rma *rma, size_t i, enum weft_cause *cause)
{
	const struct weft_rma_iov *span = &rma->targets[i];
	struct weft_remote_buffer *remote = &rma->direct.remote;
	struct weft_known_key *known = weft_known_key_find(rma, span->key);
	enum weft_verdict verdict = examine(known, rma, span);

	*cause = WEFT_CAUSE_WRONG_KEY;
	if (verdict != WEFT_BY_NIC)
		return verdict;
	const struct weft_key_entry *entry = &known->entry;
	if (entry->standing.state != WEFT_OPEN_TO_NICS)
		return WEFT_BY_PROCESSOR;
	if ((*cause = fault_of(entry, rma, span)))
		return WEFT_REFUSED;
	remote->pieces.iov[i].iov_base = (void *)(uintptr_t)weft_key_entry_alias(entry, span);
	memcpy(remote->keys[i], entry->start.keys, sizeof(remote->keys[i]));
	remote->pieces.gpus[i] = entry->kind == WEFT_DEVICE_PAGES ? WEFT_FOREIGN : WEFT_HOST;
	if (entry->kind == WEFT_MOVABLE_PAGES && !is_newer(known, rma))
		weft_rdma_plan_check(rma, known);
	return WEFT_BY_NIC;
}

/* An empty span touches nothing, so it is asked for no key. */
enum weft_verdict weft_rdma_resolve(struct weft_rma *rma, enum weft_cause *cause)
{
	struct weft_iov *pieces = &rma->direct.remote.pieces;
	enum weft_verdict verdict = WEFT_BY_NIC;

	pieces->count = rma->header.iov_count;
	pieces->on_device = false;
	rma->direct.check.step = WEFT_CHECK_NEEDLESS;
	for (size_t i = 0; verdict == WEFT_BY_NIC && i < pieces->count; i++) {
		pieces->iov[i].iov_len = rma->targets[i].length;
		if (rma->targets[i].length)
			verdict = resolve_span(rma, i, cause);
	}
	return verdict;
}

/* A caller that has closed a key and used it again will do so again, and each refusal is a break.
 */
void weft_rdma_distrust_keys(struct weft_rma *rma, bool was_refused)
{
	rma->direct.lookups_before = weft_session_ep(rma->request.session)->pools->lookups;
	for (size_t i = 0; i < rma->header.iov_count; i++) {
		struct weft_known_key *known = weft_known_key_find(rma, rma->targets[i].key);

		if (known && known->is_hashed && was_refused)
			known->is_reused = true;
		else if (known && known->state != WEFT_KEY_ASKED)
			weft_known_key_forget(known);
	}
}
