/* SPDX-License-Identifier: BSD-2-Clause */
/* Ends the bulk transfers that use an object, and no others. Only closing that object comes here.
 */
#include "weft/proto/bulk.h"

/* Both return the first entry from *index on that the filter selects, and move past it. */
static struct weft_bulk_send *next_send(struct weft_pools *pools, struct weft_bulk_filter filter,
					size_t *index)
{
	const struct weft_pool *pool = &pools->of[WEFT_POOL_BULK_SENDS];
	struct weft_bulk_send *send;

	while ((send = weft_pool_next(pool, index)))
		if (send->owner && filter.selects(send->owner, filter.object))
			break;
	return send;
}

static struct weft_bulk_get *next_get(struct weft_pools *pools, struct weft_bulk_filter filter,
				      size_t *index)
{
	const struct weft_pool *pool = &pools->of[WEFT_POOL_BULK_GETS];
	struct weft_bulk_get *get;

	while ((get = weft_pool_next(pool, index)))
		if (filter.selects(get->owner, filter.object))
			break;
	return get;
}

uint64_t weft_bulk_remaining(struct weft_pools *pools, struct weft_bulk_filter filter)
{
	struct weft_bulk_send *send;
	struct weft_bulk_get *get;
	uint64_t sum = 0;

	for (size_t index = 0; (send = next_send(pools, filter, &index));)
		sum += send->bulk->unresponsive ? 0 : send->buffer->length - send->sent + 1;
	for (size_t index = 0; (get = next_get(pools, filter, &index));)
		sum += get->bulk->unresponsive ? 0 : get->length - get->moved + 1;
	return sum;
}

bool weft_bulk_abort(struct weft_pools *pools, struct weft_bulk_filter filter,
		     struct weft_failure failure)
{
	struct weft_bulk_send *send;
	struct weft_bulk_get *get;
	bool has_lease = false;

	for (size_t index = 0; (send = next_send(pools, filter, &index));) {
		if (weft_clock_ms() < send->leased_until_ms) {
			has_lease = true;
			continue;
		}
		send->bulk->unresponsive = true;
		weft_bulk_revoke(send, failure);
	}
	for (size_t index = 0; (get = next_get(pools, filter, &index));) {
		get->bulk->unresponsive |= get->streaming;
		weft_bulk_abort_get(get, failure);
	}
	return has_lease || next_get(pools, filter, &(size_t){0});
}

void weft_bulk_cut(struct weft_pools *pools, struct weft_bulk_filter filter,
		   struct weft_failure failure)
{
	struct weft_bulk_get *get;

	for (size_t index = 0; (get = next_get(pools, filter, &index));)
		weft_session_cut(get->session, failure);
}
