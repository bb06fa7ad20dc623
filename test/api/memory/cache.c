/* SPDX-License-Identifier: BSD-2-Clause */
/* What the registration cache keeps pinned, and the memory and the hosts that it must cope with. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "../support/buffers.h"
#include "../support/cost.h"
#include "../support/ledger.h"
#include "../support/remote.h"

SUITE(cache);

Test(cache, over_verbs_a_buffer_stays_pinned_once_until_its_pages_or_its_domain_go)
{
	char *buffer = map_pages(NULL, 2 * BUFFER_SIZE);

	open_warm_pair((struct options){0});
	for (int round = 0; round < 3; round++) {
		send_from(buffer);
		send_from(buffer + BUFFER_SIZE);
		EXPECT_RESULT(pinned(), 2 * BUFFER_SIZE);
	}
	OK(munmap(buffer, BUFFER_SIZE));
	await_pinned(BUFFER_SIZE);
	close_all();
	AWAIT(!process_memory("VmPin:"));
}

static void expect_bound(const char *setting, const char *value, size_t buffers)
{
	char *pages = map_pages(NULL, 5 * BUFFER_SIZE);

	setenv(setting, value, 1);
	open_warm_pair((struct options){0});
	for (size_t i = 0; i < 5; i++) {
		send_from(pages + i * BUFFER_SIZE);
		EXPECT_RESULT(pinned(), (i < buffers ? i + 1 : buffers) * BUFFER_SIZE);
	}
	close_all();
	unsetenv(setting);
}

Test(cache, over_verbs_libfabrics_settings_bound_it_unless_its_own_do)
{
	expect_bound("FI_MR_CACHE_MAX_COUNT", "0x3", 3);
	expect_bound("FI_MR_CACHE_MAX_SIZE", "307200", 2);
	expect_bound("FI_MR_CACHE_MONITOR", "disabled", 0);
	setenv("FI_MR_CACHE_MONITOR", "disabled", 1);
	expect_bound("FI_WEFT_CACHE_ENTRIES", "3", 3);
}

Test(cache, over_verbs_it_keeps_within_its_entries_and_its_bytes)
{
	expect_bound("FI_WEFT_CACHE_ENTRIES", "3", 3);
	expect_bound("FI_WEFT_CACHE_ENTRIES", "0", 0);
	expect_bound("FI_WEFT_CACHE_SIZE", "300KiB", 2);
	expect_bound("FI_WEFT_CACHE_SIZE", "100KiB", 0);
}

/* Returns what stays pinned while the file is mapped. */
static size_t use_a_file(int sharing)
{
	int file = memfd_create("buffer", 0);
	size_t before = pinned(), kept;
	char *pages;

	OK(ftruncate(file, BUFFER_SIZE));
	pages = mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, sharing, file, 0);
	cr_assert_neq(pages, MAP_FAILED);
	use_both_ways(pages);
	/* This replaces the pages, and nobody is told. */
	OK(ftruncate(file, 0));
	OK(ftruncate(file, BUFFER_SIZE));
	use_both_ways(pages);
	kept = pinned() - before;
	OK(munmap(pages, BUFFER_SIZE));
	close(file);
	await_pinned(before);
	return kept;
}

static const char constant[BUFFER_SIZE] = "in the program's own file";

static void use_file_backed_memory(void)
{
	use_a_file(MAP_SHARED);
	use_a_file(MAP_PRIVATE);
	send_from(constant);
}

static void expect_a_hit(const char *buffer)
{
	send_from(buffer);
	uint64_t misses = stats_of(a.ep).cache_misses;
	send_from(buffer);
	EXPECT_RESULT(stats_of(a.ep).cache_misses, misses);
}

Test(cache, over_verbs_shared_files_and_the_program_are_kept_but_no_private_copy_of_a_file)
{
	static char variable[BUFFER_SIZE] = "in the program's own file";

	open_warm_pair((struct options){0});
	cr_assert_geq(use_a_file(MAP_SHARED), BUFFER_SIZE);
	expect_a_hit(constant);
	expect_a_hit(variable);
	use_both_ways(variable);
	EXPECT_RESULT(use_a_file(MAP_PRIVATE), 0);
}

#define HUGE_PAGE (2 * MIB)

static char *map_reserved_page(int sharing)
{
	char *page;

	if (!huge_pages_in_reserve())
		cr_skip_test("the host has no huge page in reserve");
	/* The pools of a test that runs beside this one may have them all for a while. */
	AWAIT((page = mmap(NULL, HUGE_PAGE, PROT_READ | PROT_WRITE,
			   sharing | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0)) != MAP_FAILED);
	return page;
}

/* A discarded page that is still pinned is missing from the reserve, and so a touch can kill. */
Test(cache, over_verbs_a_reserved_huge_page_is_not_pinned_between_its_uses)
{
	open_warm_pair((struct options){0});
	for (int is_shared = 0; is_shared < 2; is_shared++) {
		char *page = map_reserved_page(is_shared ? MAP_SHARED : MAP_PRIVATE);

		for (int round = 0; round < 3; round++) {
			use_both_ways(page);
			transfer(page, page + MIB, MIB);
			EXPECT_RESULT(pinned(), 0);
			OK(madvise(page, HUGE_PAGE, MADV_DONTNEED));
		}
		OK(munmap(page, HUGE_PAGE));
	}
}

Test(cache, over_verbs_a_reserved_huge_page_stays_pinned_under_a_descriptor)
{
	char *page = map_reserved_page(MAP_PRIVATE);

	setenv("FI_WEFT_FOLLOW_REGIONS", "yes", 1);
	open_warm_pair((struct options){0});
	send_from(page);
	void *descriptor = fi_mr_desc(register_memory(&a, page, BUFFER_SIZE, FI_SEND));
	OK(fi_recv(b.ep, page + MIB, BUFFER_SIZE, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_send(a.ep, page, BUFFER_SIZE, descriptor, a.peer, NULL));
	expect_entry(b.rx);
	expect_entry(a.tx);
	EXPECT_RESULT(pinned(), BUFFER_SIZE);
}

Test(cache, over_verbs_a_region_whose_pages_may_change_pins_no_reserved_huge_page)
{
	char *page = map_reserved_page(MAP_PRIVATE);

	open_pair((struct options){.caps = ONE_SIDED_CAPS});
	target = &b;
	await_arrival(&a, &b);
	size_t before = process_memory("VmPin:");
	struct window window = open_window(page, HUGE_PAGE, READ_WRITE);
	for (unsigned round = 0; round < 3; round++) {
		expect_round_trip(window, SHORT_LENGTH, round);
		cr_assert_lt(process_memory("VmPin:"), before + HUGE_PAGE);
		OK(madvise(page, HUGE_PAGE, MADV_DONTNEED));
	}
}

Test(cache, file_backed_read_only_untouched_and_stack_memory_all_work)
{
	char *pages = map_pages(NULL, 2 * BUFFER_SIZE), *untouched = pages + BUFFER_SIZE;
	char stack[BUFFER_SIZE];

	open_warm_pair((struct options){0});
	use_file_backed_memory();
	fill(pages, BUFFER_SIZE, 0);
	OK(mprotect(pages, BUFFER_SIZE, PROT_READ));
	send_from(pages);
	OK(mprotect(pages, BUFFER_SIZE, PROT_READ | PROT_WRITE));
	use_both_ways(pages);
	/* Until it is written, such memory is the kernel's one page of zeros. */
	send_from(untouched);
	use_both_ways(untouched);
	use_both_ways(stack);
	use_both_ways(stack);
}

static void fork_and_check(const char *heap, size_t length)
{
	pid_t child = fork();
	int status = 0;

	if (!child) {
		char *expected = malloc(length);

		fill(expected, length, 1);
		status = memcmp(heap, expected, length) != 0;
		free(expected);
		/* A leak checker would look for threads that only the parent has. */
		(SANITIZED ? _exit : exit)(status);
	}
	EXPECT_RESULT(waitpid(child, &status, 0), child);
	cr_assert_eq(status, 0, "the child's heap is damaged");
}

Test(cache, fork_and_system_in_mid_transfer_harm_neither_process)
{
	/* The buffer shares its first and last page with other data. */
	const size_t size = BUFFER_SIZE + 200;
	char *heap = patterned(size, 1), *out = heap + 99, *in = (char *)blank(size) + 77;

	open_warm_pair((struct options){0});
	for (unsigned rounds = 0; rounds < 3; rounds++) {
		fill(heap, size, 1);
		memset(in, 0, BUFFER_SIZE);
		OK(fi_recv(b.ep, in, BUFFER_SIZE, NULL, FI_ADDR_UNSPEC, NULL));
		OK(fi_send(a.ep, out, BUFFER_SIZE, NULL, a.peer, NULL));
		for (unsigned i = 0; i < rounds; i++)
			drive_all();
		fork_and_check(heap, size);
		OK(system("true"));
		expect_entry(b.rx);
		expect_entry(a.tx);
		cr_assert(!memcmp(in, out, BUFFER_SIZE));
		fill(heap, size, 2);
		transfer(out, in, BUFFER_SIZE);
	}
	expect_connections(a.ep, 1);
	expect_connections(b.ep, 1);
}

static unsigned registrations;
static struct ibv_mr *(*register_for_real)(struct ibv_pd *, void *, size_t, uint64_t, unsigned);

static struct ibv_mr *count_registration(struct ibv_pd *pd, void *base, size_t length,
					 uint64_t address, unsigned access)
{
	registrations += length % BUFFER_SIZE == 1;
	return register_for_real(pd, base, length, address, access);
}

Test(cache, over_verbs_without_userfaultfd_middle_lengths_are_staged_and_long_ones_pinned_once)
{
	char *out = patterned(MIB + 1, 1), *in = blank(MIB + 1);

	deny_system_call(SYS_userfaultfd);
	register_for_real = redirect("ibv_reg_mr_iova2", count_registration);
	open_warm_pair((struct options){0});
	transfer(out, in, BUFFER_SIZE + 1);
	EXPECT_RESULT(registrations, 0);
	transfer(out, in, MIB + 1);
	EXPECT_RESULT(registrations, 2);
	cr_assert_lt(pinned(), MIB);
	EXPECT_RESULT(LOGGED("userfaultfd is denied"), 1);
}

Test(cache, over_verbs_under_valgrind_nothing_is_watched)
{
	setenv("LD_PRELOAD", "/usr/libexec/valgrind/vgpreload_core-amd64-linux.so", 1);
	open_warm_pair((struct options){0});
	transfer(patterned(MIB, 1), blank(MIB), MIB);
	cr_assert_lt(pinned(), MIB);
	EXPECT_RESULT(LOGGED("under Valgrind"), 1);
}

Test(cache, over_shm_userfaultfd_is_not_missed)
{
	deny_system_call(SYS_userfaultfd);
	open_warm_pair((struct options){0});
	use_both_ways(map_pages(NULL, BUFFER_SIZE));
	EXPECT_RESULT(LOGGED("userfaultfd"), 0);
}

Test(cache, over_verbs_an_unprivileged_user_has_it_too)
{
	char *buffer = map_pages(NULL, BUFFER_SIZE);

	become_unprivileged(8 * MIB);
	open_warm_pair((struct options){0});
	use_both_ways(buffer);
	cr_assert_geq(pinned(), BUFFER_SIZE);
	map_pages(buffer, BUFFER_SIZE);
	use_both_ways(buffer);
}

Test(cache, an_unprivileged_user_can_move_more_than_it_may_pin)
{
	const size_t limit = 8 * MIB, length = limit + MIB;
	char *out = map_pages(NULL, length), *in = map_pages(NULL, length);
	struct window window;

	become_unprivileged(limit);
	open_warm_pair((struct options){0});
	fill(out, length, 1);
	for (size_t offset = 0; offset < 5 * MIB; offset += MIB)
		transfer(out + offset, in + offset, MIB);
	fill(out, length, 2);
	transfer(out, in, length);
	close_all();

	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	window = open_window(in, length, READ_WRITE);
	expect_round_trip(window, BUFFER_SIZE, 3);
}

#if !SANITIZED

#define JUST_LONG (33 * KIB)

static void count_a_miss(const char *buffer)
{
	uint64_t misses = stats_of(a.ep).cache_misses;
	ssize_t status = 0;

	OK(fi_recv(b.ep, blank(JUST_LONG), JUST_LONG, NULL, FI_ADDR_UNSPEC, NULL));
	COUNTED
		status = fi_send(a.ep, buffer, JUST_LONG, NULL, a.peer, NULL);
	OK(status);
	EXPECT_RESULT(stats_of(a.ep).cache_misses, misses + 1);
	expect_entry(b.rx);
	expect_entry(a.tx);
	expect_transport(a.ep);
}

/* Each buffer starts a byte after the last, so none covers another. The receiver reads none of it.
 */
static void miss_among_entries(size_t count)
{
	char *pages = map_pages(NULL, JUST_LONG + count);

	open_warm_pair((struct options){0});
	for (size_t i = 0; i < count; i++) {
		OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		OK(fi_send(a.ep, pages + i, JUST_LONG, NULL, a.peer, NULL));
		expect_error(b.rx, FI_ETRUNC);
		expect_entry(a.tx);
	}
	count_a_miss(pages + count);
}

Test(cache, over_verbs_a_miss_costs_the_same_among_many_entries)
{
	expect_flat_cost(miss_among_entries, 60);
}

static void miss_above_mappings(size_t count)
{
	size_t page = (size_t)getpagesize();

	open_warm_pair((struct options){0});
	char *pages = map_pages(NULL, 2 * count * page + JUST_LONG);
	for (size_t i = 0; i < count; i++)
		OK(mprotect(pages + (2 * i + 1) * page, page, PROT_NONE));
	count_a_miss(pages + 2 * count * page);
}

Test(cache, over_verbs_a_miss_costs_the_same_among_many_mappings)
{
	expect_flat_cost(miss_above_mappings, 20);
}

#endif
