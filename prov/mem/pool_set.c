/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/pool_set.h"

void weft_pool_set_init(struct weft_pool_set *set, const struct weft_pool_attr *attr,
			size_t min_size, size_t region_size)
{
	struct weft_pool_attr class = *attr;
	size_t size = 1;

	while (size < weft_min(min_size, attr->entry_size) ||
	       size << (WEFT_POOL_SET_MAX_CLASSES - 1) < attr->entry_size)
		size *= 2;
	set->max_size = attr->entry_size;
	set->min_shift = weft_log2_ceil(size);
	set->class_count = 0;
	do {
		class.entry_size = weft_min(size, set->max_size);
		class.region_entries = region_size / class.entry_size;
		weft_pool_init(&set->pools[set->class_count++], &class);
		size *= 2;
	} while (class.entry_size < set->max_size);
}

size_t weft_pool_set_destroy(struct weft_pool_set *set)
{
	size_t leaks = 0;

	for (unsigned i = 0; i < set->class_count; i++)
		leaks += weft_pool_destroy(&set->pools[i]);
	return leaks;
}
