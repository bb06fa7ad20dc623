/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/pool_set.h"

void weft_pool_set_init(struct weft_pool_set *set, const struct weft_pool_attr *attr,
			size_t min_size, size_t region_size)
{
	unsigned top_shift = weft_log2_ceil(attr->entry_size);
	unsigned min_shift = weft_log2_ceil(weft_min(min_size, attr->entry_size));
	struct weft_pool_attr class = *attr;

	set->max_size = attr->entry_size;
	set->min_shift = min_shift;
	while (top_shift >= set->min_shift + WEFT_POOL_SET_MAX_CLASSES)
		set->min_shift++;
	set->class_count = top_shift + 1 - set->min_shift;
	for (unsigned i = 0; i < set->class_count; i++) {
		class.entry_size = weft_min((size_t)1 << set->min_shift << i, set->max_size);
		class.region_entries = region_size / class.entry_size;
		weft_pool_init(&set->pools[i], &class);
	}
}

size_t weft_pool_set_destroy(struct weft_pool_set *set)
{
	size_t leaks = 0;

	for (unsigned i = 0; i < set->class_count; i++)
		leaks += weft_pool_destroy(&set->pools[i]);
	return leaks;
}
