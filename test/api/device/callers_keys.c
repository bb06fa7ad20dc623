/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads and writes by the NIC under keys that the program chooses, in regions whose pages may move.
 */
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "../support/ledger.h"
#include "../support/remote.h"
#include "../support/strict.h"

SUITE(callers_keys);

#define PAGE (4 * KIB)

static void open_with(struct options options)
{
	options.caps = ONE_SIDED_CAPS;
	open_pair(options);
	target = &b;
}

/* It is not among the node's, so the caller closes its region. */
static struct window offer(void *bytes, size_t length, uint64_t access, uint64_t key)
{
	struct window window = {.bytes = bytes, .key = key};

	OK(fi_mr_reg(b.domain, bytes, length, access, 0, key, 0, &window.mr, NULL));
	return window;
}

static uint64_t served_by_processor(void)
{
	return traffic_of(b.ep).received[FI_WEFT_ONE_SIDED].messages;
}

static char *map_pages(void *address, size_t length)
{
	char *pages = mmap(address, length, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	cr_assert_neq(pages, MAP_FAILED);
	return pages;
}

static void serve_until_told(int socket)
{
	char *bytes = map_pages(NULL, MIB), nothing;

	open_node(&b, (struct options){.caps = ONE_SIDED_CAPS});
	struct window window = offer(bytes, MIB, READ_WRITE, 1);
	meet_over(&b, socket);
	hear(socket, &nothing, 1);
	expect_pattern(bytes, MIB, 2);
	OK(fi_close(&window.mr->fid));
}

Test(callers_keys, leave_a_heap_sparse_that_is_about_to_get_a_counter)
{
	char *heap = map_pages(NULL, 64 * MIB);
	unsigned char is_resident;

	open_pair((struct options){.caps = COUNTING_CAPS});
	target = &b;
	struct window window = offer(heap, 64 * MIB, READ_WRITE, 1);
	expect_round_trip(window, 8, 1);
	OK(mincore(heap + 32 * MIB, 1, &is_resident));
	cr_assert_not(is_resident & 1);
	OK(fi_close(&window.mr->fid));
}

Test(callers_keys, reach_a_target_that_is_stopped)
{
	struct remote remote = {.child = start_child(serve_until_told)};
	struct window window = {.key = 1};

	open_node(&a, (struct options){.caps = ONE_SIDED_CAPS});
	meet_over(&a, remote.child.socket);
	OK(fi_tsendmsg(a.ep, &(struct fi_msg_tagged){.addr = a.peer}, FI_DELIVERY_COMPLETE));
	expect_entry(a.tx);
	stop_remote(&remote);
	for (unsigned seed = 1; seed <= 2; seed++) {
		size_t length = seed == 1 ? 8 : MIB;
		char *in = blank(length);

		post_rma(patterned(length, seed), length, window, 0, FI_WRITE);
		expect_entry(a.tx);
		post_rma(in, length, window, 0, FI_READ);
		expect_entry(a.tx);
		expect_pattern(in, length, seed);
	}
	EXPECT_RESULT(stats_of(a.ep).key_lookups, 1);
	resume_remote(&remote);
	tell(remote.child.socket, "", 1);
	await_child(remote.child);
}

/* Whatever is posted after the call has returned would be a second round trip. */
Test(callers_keys, take_one_round_trip_in_every_mode)
{
	const int modes[] = {0, FI_MR_ALLOCATED};

	for (size_t i = 0; i < COUNT(modes); i++) {
		open_with((struct options){.mr_mode = modes[i]});
		struct window window = open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE);
		expect_round_trip(window, 8, 1);
		for (unsigned kind = 0; kind < 4; kind++) {
			size_t length = kind < 2 ? 8 : LONG_LENGTH;

			post_rma(blank(length), length, window, 0, kind % 2 ? FI_READ : FI_WRITE);
			unsigned long posts = STRICT(uses)("ibv_post_send");
			expect_entry(a.tx);
			EXPECT_RESULT(STRICT(uses)("ibv_post_send"), posts);
		}
		EXPECT_RESULT(served_by_processor(), 0);
		close_all();
	}
}

Test(callers_keys, are_all_found_also_when_they_collide_and_others_have_closed)
{
	static struct window windows[1500];
	char *bytes = blank(8 * COUNT(windows));

	open_with((struct options){.mr_mode = FI_MR_ALLOCATED});
	for (size_t i = 0; i < COUNT(windows); i++)
		windows[i] =
			offer(bytes + 8 * i, 8, READ_WRITE, i % 3 ? i << (11 + i % 40) ^ i : ~i);
	for (size_t i = 0; i < COUNT(windows); i += 2)
		OK(fi_close(&windows[i].mr->fid));
	for (unsigned i = 1; i < COUNT(windows); i += 46)
		expect_round_trip(windows[i], 8, i);
	EXPECT_RESULT(served_by_processor(), 0);
	post_rma(blank(8), 8, windows[2], 0, FI_READ);
	expect_error(a.tx, FI_EACCES);
	for (size_t i = 1; i < COUNT(windows); i += 2)
		OK(fi_close(&windows[i].mr->fid));
}

Test(callers_keys, that_collide_within_one_operation_let_it_end)
{
	/* The search for either key starts at the same entry, and only the first has a region. */
	struct fi_rma_iov spans[] = {{0, 8, 1}, {0, 8, 749}};
	struct iovec in = {blank(16), 16};

	open_with((struct options){0});
	struct window window = offer(blank(8), 8, READ_WRITE, spans[0].key);
	OK(fi_readmsg(a.ep, &(struct fi_msg_rma){&in, NULL, 1, a.peer, spans, 2, NULL, 0}, 0));
	expect_error(a.tx, FI_EACCES);
	if (on_strict_profile("mlx5"))
		EXPECT_RESULT(stats_of(a.ep).key_lookups, 2);
	OK(fi_close(&window.mr->fid));
}

Test(callers_keys, that_are_used_again_lead_to_the_new_region_and_cost_one_break)
{
	open_with((struct options){0});
	for (unsigned round = 1; round <= 8; round++) {
		size_t length = round % 3 ? 8 : round * KIB;
		struct window window = offer(blank(length), length, READ_WRITE, 7);

		expect_round_trip(window, length, round);
		OK(fi_close(&window.mr->fid));
		memset(window.bytes, 0, length);
		if (round % 2)
			continue;
		post_rma(patterned(8, 1), 8, window, 0, FI_WRITE);
		expect_error(a.tx, FI_EACCES);
		expect_blank(window.bytes, length);
	}
	cr_assert_leq(stats_of(a.ep).reconnections, 1);
}

/* It looks for a while, during which the initiator repeats nothing. */
static bool target_has_entry(void)
{
	a.paused = true;
	drive_for_ms(20);
	a.paused = false;
	return fi_cq_read(b.rx, &(struct fi_cq_tagged_entry){0}, 1) == 1;
}

Test(callers_keys, that_are_used_again_keep_an_empty_writes_data_behind_earlier_bytes)
{
	as_if_stopped();
	open_with((struct options){.order = FI_ORDER_RMA_WAW, .mr_mode = FI_MR_ALLOCATED});
	struct window window = offer(blank(8), 8, READ_WRITE, 7);
	post_rma(patterned(8, 1), 8, window, 0, FI_WRITE);
	expect_entry(a.tx);
	OK(fi_close(&window.mr->fid));
	window = offer(blank(8), 8, READ_WRITE, 7);
	post_rma(patterned(8, 2), 8, window, 0, FI_WRITE);
	post_rma(blank(1), 0, window, 0, FI_WRITE | FI_REMOTE_CQ_DATA);
	AWAIT(target_has_entry());
	expect_pattern(window.bytes, 8, 2);
	expect_entries(a.tx, 2);
	OK(fi_close(&window.mr->fid));
}

Test(callers_keys, that_are_used_again_have_the_new_regions_bounds_and_access)
{
	char *bytes = blank(KIB);

	open_with((struct options){0});
	struct window window = offer(bytes, 8, FI_REMOTE_READ, 7);
	post_rma(blank(8), 8, window, 0, FI_READ);
	expect_entry(a.tx);
	OK(fi_close(&window.mr->fid));
	window = offer(bytes, KIB, READ_WRITE, 7);
	expect_round_trip(window, KIB, 1);
	OK(fi_close(&window.mr->fid));
	EXPECT_RESULT(stats_of(a.ep).reconnections, 0);
}

static atomic_bool collector_is_held;

/* The collector starts each turn with this. Held there, it leaves old pages open to the NIC. */
static int read_when_released(int fd, eventfd_t *value)
{
	pid_t collector;

	while (threads_named("weft-collector", &collector) && collector == gettid() &&
	       collector_is_held)
		usleep(1000);
	return eventfd_read(fd, value);
}

/* Its calls to weft would wait for the collector, so it makes none. */
static void remap_and_wait(int socket)
{
	char *bytes = map_pages(NULL, 4 * PAGE), nothing;

	redirect("eventfd_read", read_when_released);
	open_node(&b, (struct options){.caps = ONE_SIDED_CAPS});
	struct window window = offer(bytes, 4 * PAGE, READ_WRITE, 1);
	meet_over(&b, socket);
	hear(socket, &nothing, 1);
	collector_is_held = true;
	fill(map_pages(bytes + PAGE, 2 * PAGE), 2 * PAGE, 5);
	cr_assert(write(socket, "", 1) == 1 && read(socket, &nothing, 1) == 1);
	expect_pattern(bytes, PAGE, 3);
	memset(bytes, 0, PAGE);
	collector_is_held = false;
	hear(socket, &nothing, 1);
	expect_blank(bytes, PAGE);
	expect_pattern(bytes + 2 * PAGE, PAGE, 4);
	OK(fi_close(&window.mr->fid));
}

Test(callers_keys, find_new_pages_at_once_and_repeat_no_write_beside_them)
{
	struct child child = start_child(remap_and_wait);
	struct window window = {.key = 1};
	char *in = blank(PAGE), nothing;

	open_node(&a, (struct options){.caps = ONE_SIDED_CAPS});
	meet_over(&a, child.socket);
	post_rma(blank(8), 8, window, 0, FI_READ);
	expect_entry(a.tx);
	tell(child.socket, "", 1);
	hear(child.socket, &nothing, 1);
	post_rma(patterned(PAGE, 3), PAGE, window, 0, FI_WRITE);
	expect_entry(a.tx);
	post_rma(in, PAGE, window, PAGE, FI_READ);
	post_rma(patterned(PAGE, 4), PAGE, window, 2 * PAGE, FI_WRITE);
	drive_for_ms(200);
	tell(child.socket, "", 1);
	expect_entries(a.tx, 2);
	expect_pattern(in, PAGE, 5);
	tell(child.socket, "", 1);
	await_child(child);
}

Test(callers_keys, leave_to_the_processor_what_cannot_be_pinned_or_may_be_sparse)
{
	setenv("FI_WEFT_CACHE_SIZE", "1M", 1);
	open_with((struct options){0});
	char *sparse = map_pages(NULL, 64 * MIB), *gapped = map_pages(NULL, 2 * PAGE);
	size_t resident = process_memory("VmRSS:");

	OK(mprotect(gapped + PAGE, PAGE, PROT_NONE));
	expect_round_trip(open_window(gapped, 2 * PAGE, READ_WRITE), 8, 1);
	expect_round_trip(open_window(sparse, 64 * MIB, READ_WRITE), 8, 2);
	EXPECT_RESULT(served_by_processor(), 4);
	cr_assert_lt(process_memory("VmRSS:"), resident + 16 * MIB);
}
