/* SPDX-License-Identifier: BSD-2-Clause */
/* The indexed pool and the size classes. */
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>

#include "weft/mem/pool_set.h"

static struct weft_pool pool;
static struct weft_trimmer trimmer;

static struct {
	size_t regions, entries, attempts_to_report;
	int status;
} hooks;

static int region_added(void *context, struct weft_pool_region *region)
{
	cr_assert_eq(context, &hooks);
	region->context = region->base;
	hooks.regions += !hooks.status;
	hooks.attempts_to_report += !region->quiet;
	return hooks.status;
}

static void region_released(void *context, struct weft_pool_region *region)
{
	cr_assert(context == &hooks && region->context == region->base);
	hooks.regions--;
}

static void entry_added(void *context, void *entry)
{
	(void)context;
	*(size_t *)entry = weft_pool_index(entry);
	hooks.entries++;
}

static void open_pool(size_t size, size_t alignment, size_t max_entries, enum weft_pool_order order)
{
	weft_trimmer_init(&trimmer);
	weft_pool_init(&pool, &(struct weft_pool_attr){
				      "test", size, alignment, 8, max_entries, order, region_added,
				      region_released, entry_added, &hooks,
				      order == WEFT_POOL_LAST_FREED ? &trimmer : NULL, NULL});
}

Test(pool, grows_a_region_at_a_time_up_to_its_maximum)
{
	open_pool(40, 0, 11, WEFT_POOL_LAST_FREED);
	cr_assert_eq(hooks.regions, 0);
	for (size_t i = 0; i < 11; i++) {
		size_t *entry = weft_pool_get(&pool);

		cr_assert(entry && *entry == i && hooks.regions == 1 + i / 8);
	}
	cr_assert_null(weft_pool_get(&pool));
	cr_assert_eq(hooks.entries, 11);
	cr_assert_eq(weft_pool_destroy(&pool), 11, "entries in use are leaks");
	cr_assert_eq(hooks.regions, 0);
}

Test(pool, entries_are_aligned_and_lie_in_their_regions)
{
	for (size_t alignment = 1; alignment <= 4096; alignment *= 4) {
		open_pool(100, alignment, 0, WEFT_POOL_LAST_FREED);
		for (int i = 0; i < 20; i++) {
			char *entry = weft_pool_get(&pool);
			struct weft_pool_region *region = weft_pool_region(entry);

			cr_assert_eq((uintptr_t)entry % alignment, 0);
			cr_assert(entry > (char *)region->base &&
				  entry + 100 <= (char *)region->base + region->size);
		}
		weft_pool_destroy(&pool);
	}
}

Test(pool, a_failed_growth_leaves_no_trace)
{
	void *entry;

	open_pool(40, 0, 0, WEFT_POOL_LOWEST_INDEX);
	hooks.status = -FI_EACCES;
	cr_assert_eq(weft_pool_grow(&pool), -FI_EACCES);
	cr_assert(!weft_pool_get(&pool) && !hooks.entries && !weft_pool_at(&pool, 0));
	hooks.status = 0;
	entry = weft_pool_get(&pool);
	cr_assert_eq(weft_pool_index(entry), 0);
	weft_pool_put(entry);
	cr_assert(!weft_pool_destroy(&pool) && !hooks.regions);
}

Test(pool, only_the_first_failure_in_a_row_is_reported)
{
	open_pool(40, 0, 0, WEFT_POOL_LAST_FREED);
	hooks.status = -FI_ENOMEM;
	for (int i = 0; i < 5; i++)
		cr_assert_null(weft_pool_get(&pool));
	cr_assert_eq(hooks.attempts_to_report, 1);
	weft_pool_destroy(&pool);
}

/* Runs the trimmer when it is next due, and says whether it will then be due again. */
static bool trim_once(void)
{
	static uint64_t now_ms;
	uint64_t due_ms = weft_trimmer_run(&trimmer, now_ms);

	if (due_ms == WEFT_NEVER)
		return false;
	now_ms = due_ms;
	return weft_trimmer_run(&trimmer, now_ms) != WEFT_NEVER;
}

enum {
	BURST = 3000
};

static void *burst[BURST];

static void take(size_t count)
{
	for (size_t i = 0; i < count; i++)
		cr_assert((burst[i] = weft_pool_get(&pool)));
}

static void give_back(size_t count)
{
	while (count--)
		weft_pool_put(burst[count]);
}

Test(pool, an_entry_on_standby_keeps_its_bytes_but_no_region)
{
	open_pool(4096, 0, 0, WEFT_POOL_LAST_FREED);
	take(BURST);
	char *standby = strcpy(burst[BURST - 1], "half a packet");
	pool.attr.standby = &standby;
	give_back(BURST - 1);
	for (int trims = 0; trim_once(); trims++)
		cr_assert_lt(trims, 5);
	cr_assert_leq(pool.capacity * 4096, 256 * WEFT_KIB);
	cr_assert_str_eq(standby, "half a packet");
	weft_pool_put(standby);
	cr_assert_eq(weft_pool_destroy(&pool), 0);
}

Test(pool, a_large_one_grows_by_aligned_huge_pages)
{
	open_pool(4096, 0, 0, WEFT_POOL_LAST_FREED);
	take(BURST);
	const struct weft_pool_region *last = weft_pool_region(burst[BURST - 1]);
	cr_assert_lt(weft_pool_region(burst[0])->size, 64 * WEFT_KIB);
	cr_assert(last->size == 2 * WEFT_MIB && (uintptr_t)last->base % last->size == 0);
	cr_assert_gt(last->entries * 4096, last->size / 100 * 95, "much of the page is wasted");
	give_back(BURST);
	cr_assert_eq(weft_pool_destroy(&pool), 0);
}

Test(pool, after_a_burst_only_the_first_regions_and_those_in_use_stay)
{
	open_pool(4096, 0, 0, WEFT_POOL_LAST_FREED);
	take(BURST);
	give_back(BURST - 1);
	cr_assert(trim_once() && !trim_once());
	cr_assert_eq(hooks.regions, 8 + 1);
	cr_assert_eq(weft_pool_resolve(&pool, weft_pool_handle(burst[BURST - 1])),
		     burst[BURST - 1]);
	weft_pool_put(burst[BURST - 1]);
	cr_assert(weft_trimmer_must_resume(&trimmer));
	cr_assert(trim_once() && !trim_once());
	cr_assert(hooks.regions == 8 && pool.entry_count == 64 &&
		  weft_list_empty(&trimmer.members));
	cr_assert_eq(weft_pool_destroy(&pool), 0);
}

Test(pool, bursts_that_recur_keep_their_regions_and_a_trickle_does_not)
{
	open_pool(4096, 0, 0, WEFT_POOL_LAST_FREED);
	for (size_t round = 0, entries = 0; round < 5; round++, entries = hooks.entries) {
		take(BURST);
		give_back(BURST);
		trim_once();
		cr_assert(!round || hooks.entries == entries, "a region was made again");
	}
	take(10);
	give_back(10);
	trim_once();
	cr_assert_eq(hooks.regions, 8);
	cr_assert_eq(weft_pool_destroy(&pool), 0);
}

/* Each slot holds an entry, or the handle that its last one had. */
Test(pool, handles_stay_safe_while_regions_come_and_go)
{
	static weft_handle handles[BURST];
	unsigned seed = 1;

	open_pool(4096, 0, BURST - 5, WEFT_POOL_LAST_FREED);
	for (unsigned round = 0; round < 200; round++) {
		size_t kept = (size_t)rand_r(&seed) % BURST >> rand_r(&seed) % 8;

		for (size_t i = 0; i < BURST; i++) {
			bool wanted = i < kept || rand_r(&seed) % 1000 == 0;

			cr_assert_eq(weft_pool_resolve(&pool, handles[i]), burst[i]);
			if (burst[i] && !wanted) {
				weft_pool_put(burst[i]);
				burst[i] = NULL;
			} else if (!burst[i] && wanted && (burst[i] = weft_pool_get(&pool))) {
				handles[i] = weft_pool_handle(burst[i]);
				cr_assert_eq(*(size_t *)burst[i], weft_pool_index(burst[i]));
			}
		}
		for (int trims = rand_r(&seed) % 3; trims--;)
			trim_once();
	}
	cr_assert_gt(hooks.entries, 5 * (size_t)BURST, "few regions were given back");
	weft_pool_destroy(&pool);
	cr_assert_eq(hooks.regions, 0);
}

Test(pool, an_entry_may_be_larger_than_half_a_huge_page)
{
	char *entry;

	open_pool(WEFT_MIB, 0, 0, WEFT_POOL_LAST_FREED);
	entry = weft_pool_get(&pool);
	memset(entry, 1, WEFT_MIB);
	cr_assert_geq(weft_pool_region(entry)->size, 8 * WEFT_MIB);
	weft_pool_put(entry);
	cr_assert_eq(weft_pool_destroy(&pool), 0);
}

Test(pool, a_second_release_changes_nothing)
{
	void *entry;

	open_pool(40, 0, 0, WEFT_POOL_LAST_FREED);
	entry = weft_pool_get(&pool);
	weft_pool_put(entry);
	weft_pool_put(entry);
	cr_assert_eq(weft_pool_in_use(&pool), 0);
	cr_assert_eq(weft_pool_get(&pool), entry);
	cr_assert_neq(weft_pool_get(&pool), entry);
	weft_pool_destroy(&pool);
}

#ifdef __SANITIZE_ADDRESS__
Test(pool, free_entries_are_poisoned)
{
	char *entry;

	open_pool(40, 0, 0, WEFT_POOL_LAST_FREED);
	entry = weft_pool_get(&pool);
	cr_assert_null(__asan_region_is_poisoned(entry, 40));
	weft_pool_put(entry);
	cr_assert(__asan_address_is_poisoned(entry) && __asan_address_is_poisoned(entry + 39));
	weft_pool_destroy(&pool);
}
#endif

enum {
	MODEL_SIZE = 9000
};

/* What the pool should hold, by index, and the order in which entries were freed. */
static struct {
	size_t *entry;
	weft_handle handle;
	bool in_use;
} model[MODEL_SIZE];
static size_t freed[MODEL_SIZE], freed_count;

static size_t predict(enum weft_pool_order order)
{
	size_t lowest = 0;

	if (order == WEFT_POOL_LAST_FREED && freed_count)
		return freed[--freed_count];
	while (lowest < MODEL_SIZE && model[lowest].in_use)
		lowest++;
	return lowest;
}

static void model_get(enum weft_pool_order order)
{
	size_t index = predict(order), *entry = weft_pool_get(&pool);

	cr_assert_eq(!entry, index == MODEL_SIZE);
	if (!entry)
		return;
	cr_assert(weft_pool_index(entry) == index && *entry == index,
		  "the wrong entry, or its contents were lost");
	cr_assert(!model[index].entry || model[index].entry == entry, "an entry moved");
	cr_assert_null(weft_pool_resolve(&pool, model[index].handle), "a stale handle resolved");
	model[index].entry = entry;
	model[index].handle = weft_pool_handle(entry);
	model[index].in_use = true;
}

static void model_put(enum weft_pool_order order, size_t index)
{
	void *expected = model[index].in_use ? model[index].entry : NULL;

	cr_assert(weft_pool_at(&pool, index) == expected &&
		  weft_pool_resolve(&pool, model[index].handle) == expected);
	cr_assert_null(weft_pool_resolve(&pool, model[index].handle + (2ULL << 32)),
		       "a forged handle resolved");
	if (!expected)
		return;
	weft_pool_put(expected);
	model[index].in_use = false;
	if (order == WEFT_POOL_LAST_FREED)
		freed[freed_count++] = index;
}

Test(pool, agrees_with_a_simple_model)
{
	for (unsigned run = 0; run < 6; run++) {
		enum weft_pool_order order =
			run % 2 ? WEFT_POOL_LOWEST_INDEX : WEFT_POOL_LAST_FREED;
		unsigned seed = run;

		memset(model, 0, sizeof(model));
		freed_count = 0;
		open_pool(24, 0, MODEL_SIZE, order);
		/* Fill up, drain, and fill again. */
		for (unsigned step = 0; step < 60000; step++) {
			if (rand_r(&seed) % 100 < (step / 20000 == 1 ? 10 : 75))
				model_get(order);
			else
				model_put(order, (size_t)rand_r(&seed) % MODEL_SIZE);
		}
		cr_assert_null(weft_pool_resolve(&pool, 1ULL << 32 | MODEL_SIZE));
		for (size_t index = 0; index < MODEL_SIZE; index++)
			model_put(order, index);
		cr_assert_eq(weft_pool_destroy(&pool), 0);
	}
}

Test(pool_set, every_size_gets_the_smallest_class_that_fits)
{
	struct weft_pool_set set;

	weft_pool_set_init(&set, &(struct weft_pool_attr){.name = "test", .entry_size = 5000}, 64,
			   16 * WEFT_KIB);
	for (size_t size = 0, expected = 64; size <= 5000; size++) {
		void *entry = weft_pool_set_get(&set, size);

		if (size > expected)
			expected = expected == 4096 ? 5000 : 2 * expected;
		cr_assert_eq(weft_pool_region(entry)->pool->attr.entry_size, expected);
		memset(entry, 0, size);
		weft_pool_put(entry);
	}
	cr_assert_null(weft_pool_set_get(&set, 5001));
	cr_assert_eq(weft_pool_set_destroy(&set), 0);
}

Test(pool_set, too_wide_a_range_raises_the_smallest_class)
{
	struct weft_pool_set set;

	weft_pool_set_init(&set,
			   &(struct weft_pool_attr){.name = "test", .entry_size = 64 * WEFT_MIB}, 1,
			   WEFT_MIB);
	cr_assert_eq(weft_pool_set_choose(&set, 1)->attr.entry_size, 2 * WEFT_KIB);
	cr_assert_eq(weft_pool_set_choose(&set, 33 * WEFT_MIB)->attr.entry_size, 64 * WEFT_MIB);
	weft_pool_set_destroy(&set);
}
