/* SPDX-License-Identifier: BSD-2-Clause */
/* How pools grow in a burst, and shrink after it. */
#include <errno.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/mman.h>

#include "../support/ledger.h"

SUITE(burst);

#define MESSAGES 3000
#define LENGTH (4 * KIB)

static char message[LENGTH];

static void leave_unexpected_messages(void)
{
	for (size_t i = 0; i < MESSAGES; i++) {
		POST(fi_tsend(a.ep, message, LENGTH, NULL, a.peer, 7, NULL));
		expect_entry(a.tx);
	}
	await_arrival(&a, &b);
}

static void receive_them(void)
{
	void *buffer = blank(LENGTH);

	for (size_t i = 0; i < MESSAGES; i++) {
		OK(fi_trecv(b.ep, buffer, LENGTH, NULL, FI_ADDR_UNSPEC, 7, 0, NULL));
		expect_entry(b.rx);
	}
	expect_pattern(buffer, LENGTH, 1);
}

static void open_for_bursts(struct options options)
{
	fill(message, LENGTH, 1);
	open_pair(options);
}

/* Reading the statistics makes no progress. */
static bool has_shrunk_from(uint64_t peak)
{
	return stats_of(b.ep).pool_bytes + 10 * MIB <= peak;
}

static uint64_t peak_of_a_burst(void)
{
	leave_unexpected_messages();
	uint64_t peak = stats_of(b.ep).pool_bytes;
	receive_them();
	return peak;
}

#define SHRINKING_MS 10000

Test(burst, a_rank_that_sleeps_on_its_queue_gives_memory_back_and_can_grow_again)
{
	struct fi_cq_tagged_entry entry;

	open_for_bursts((struct options){.wait = FI_WAIT_UNSPEC});
	uint64_t peak = peak_of_a_burst();
	size_t resident = process_memory("VmRSS:") + process_memory("HugetlbPages:");
	for (uint64_t end = now_ms() + SHRINKING_MS; !has_shrunk_from(peak);) {
		cr_assert_lt(now_ms(), end, "the pools have kept their regions");
		EXPECT_RESULT(fi_cq_sread(b.rx, &entry, 1, NULL, 500), -FI_EAGAIN);
	}
	cr_assert_leq(process_memory("VmRSS:") + process_memory("HugetlbPages:") + 8 * MIB,
		      resident);
	peak_of_a_burst();
	expect_transport(b.ep);
}

Test(burst, over_shm_under_automatic_progress_memory_goes_back_without_a_call)
{
	open_for_bursts((struct options){.progress = FI_PROGRESS_AUTO});
	uint64_t peak = peak_of_a_burst();
	for (uint64_t end = now_ms() + SHRINKING_MS; !has_shrunk_from(peak); usleep(100000))
		cr_assert_lt(now_ms(), end, "the pools have kept their regions");
}

static bool has_grown_from(uint64_t before)
{
	return stats_of(a.ep).pool_bytes >= before + 256 * KIB;
}

/* Each packet holds a buffer until a poll. The buffer for the next is the first of a new region. */
static void send_until_growth(uint64_t before)
{
	size_t count;

	for (count = 0; count < 40 && !has_grown_from(before); count++) {
		OK(fi_trecv(b.ep, blank(KIB), KIB, NULL, FI_ADDR_UNSPEC, 7, 0, NULL));
		OK(fi_tsend(a.ep, message, KIB, NULL, a.peer, 7, NULL));
	}
	expect_entries(b.rx, count);
	expect_entries(a.tx, count);
}

Test(burst, over_verbs_the_last_packet_leaves_nothing_pinned)
{
	open_for_bursts((struct options){0});
	await_arrival(&a, &b);
	uint64_t before = stats_of(a.ep).pool_bytes;
	for (int bursts = 0; !has_grown_from(before); bursts++) {
		cr_assert_lt(bursts, 100, "no pool has grown");
		send_until_growth(before);
	}
	AWAIT(!has_grown_from(before));
}

#if !SANITIZED

#define CROWD 50000

static size_t allocated_bytes(void)
{
	return mallinfo2().uordblks + mallinfo2().hblkhd;
}

Test(burst, over_shm_a_completion_queue_shrinks_around_the_entries_that_are_left)
{
	struct fi_cq_tagged_entry entry;

	open_pair((struct options){0});
	for (uintptr_t i = 0; i < CROWD; i++) {
		OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 7, 0, (void *)i));
		POST(fi_tinject(a.ep, NULL, 0, a.peer, 7));
	}
	size_t peak = allocated_bytes();
	expect_entries(b.rx, CROWD - 100);
	for (uint64_t end = now_ms() + SHRINKING_MS; allocated_bytes() + 4 * MIB > peak;
	     usleep(1000)) {
		cr_assert_lt(now_ms(), end, "the queue has kept its ring");
		fi_cq_read(b.tx, &entry, 1);
	}
	for (uintptr_t i = CROWD - 100; i < CROWD; i++)
		cr_assert_eq(expect_entry(b.rx).op_context, (void *)i);
}

static size_t mapped_bytes(void)
{
	return process_memory("VmData:") - mallinfo2().arena - mallinfo2().hblkhd;
}

Test(burst, over_shm_closed_regions_give_their_memory_back)
{
	struct fid_mr **regions = blank(CROWD * sizeof(void *));
	struct fi_cq_tagged_entry entry;

	open_node(&a, (struct options){.mr_mode = FI_MR_ALLOCATED, .wait = FI_WAIT_UNSPEC});
	size_t before = mapped_bytes();
	for (size_t i = 0; i < CROWD; i++)
		OK(fi_mr_reg(a.domain, message, 1, FI_SEND, 0, 0, 0, &regions[i], NULL));
	cr_assert_gt(mapped_bytes(), before + 4 * MIB);
	for (size_t i = 0; i < CROWD; i++)
		OK(fi_close(&regions[i]->fid));
	for (uint64_t end = now_ms() + SHRINKING_MS; mapped_bytes() > before + MIB;) {
		cr_assert_lt(now_ms(), end, "the pool has kept its regions");
		EXPECT_RESULT(fi_cq_sread(a.rx, &entry, 1, NULL, 500), -FI_EAGAIN);
	}
}

#endif

/* The bytes in mappings that have reserved huge pages, or have asked for transparent ones. */
static size_t huge_page_bytes(void)
{
	FILE *mappings = fopen("/proc/self/smaps", "r");
	size_t size = 0, total = 0;
	char line[512];

	cr_assert(mappings);
	while (fgets(line, sizeof(line), mappings)) {
		if (!strncmp(line, "Size:", 5))
			size = strtoul(line + 5, NULL, 10) * KIB;
		if (!strncmp(line, "VmFlags:", 8) && (strstr(line, " hg") || strstr(line, " ht")))
			total += size;
	}
	fclose(mappings);
	return total;
}

Test(burst, only_a_pool_that_grows_large_takes_huge_pages)
{
	size_t before = huge_page_bytes();

	open_for_bursts((struct options){0});
	cr_assert_eq(huge_page_bytes(), before);
	leave_unexpected_messages();
	cr_assert_geq(huge_page_bytes(), before + 8 * MIB);
	receive_them();
	expect_transport(b.ep);
}

static void *refuse_to_map(void)
{
	errno = ENOMEM;
	return MAP_FAILED;
}

Test(burst, over_shm_a_pool_that_cannot_grow_says_so_once)
{
	ssize_t status;

	open_pair((struct options){0});
	void *original = redirect("mmap", refuse_to_map);
	for (int failures = 0; failures < 10; failures += status != 0)
		status = fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL);
	EXPECT_RESULT(LOGGED("no memory for pool"), 1);
	redirect("mmap", original);
	OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
}
