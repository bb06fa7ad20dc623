/* SPDX-License-Identifier: BSD-2-Clause */
/* Buffers whose pages are replaced between transfers. A stale registration would move the old. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include "../support/buffers.h"

SUITE(remap);

#define PART (16 * KIB)

static void unmap_and_map(char *pages, size_t length)
{
	OK(munmap(pages, length));
	map_pages(pages, length);
}

static void map_over(char *pages, size_t length)
{
	map_pages(pages, length);
}

static void use_raw_system_calls(char *pages, size_t length)
{
	OK(syscall(SYS_munmap, pages, length));
	EXPECT_RESULT(syscall(SYS_mmap, pages, length, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
		      pages);
}

static void discard(char *pages, size_t length)
{
	OK(madvise(pages, length, MADV_DONTNEED));
}

static void move(char *from, char *to, size_t length)
{
	EXPECT_RESULT(mremap(from, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, to), to);
}

static void move_away(char *pages, size_t length)
{
	move(pages, map_pages(NULL, length), length);
	map_pages(pages, length);
}

static void move_others_in(char *pages, size_t length)
{
	move(map_pages(NULL, length), pages, length);
}

static void shrink_and_map(char *pages, size_t length)
{
	EXPECT_RESULT(mremap(pages, length, length / 2, 0), pages);
	map_pages(pages + length / 2, length / 2);
}

static void *unmap_piece(void *argument)
{
	const struct iovec *piece = argument;

	unmap_and_map(piece->iov_base, piece->iov_len);
	return NULL;
}

static void unmap_in_another_thread(char *pages, size_t length)
{
	struct iovec piece = {pages, length};
	pthread_t thread;

	OK(pthread_create(&thread, NULL, unmap_piece, &piece));
	OK(pthread_join(thread, NULL));
}

static void (*const replacements[])(char *pages, size_t length) = {
	unmap_and_map, map_over,       use_raw_system_calls, discard,
	move_away,     move_others_in, shrink_and_map,	     unmap_in_another_thread};

static void expect_new_pages_after_each_replacement(bool can_move_whole)
{
	const struct {
		size_t offset, length;
	} ranges[] = {{0, BUFFER_SIZE}, {2 * PART, PART}, {BUFFER_SIZE - PART, PART}};

	open_warm_pair((struct options){0});
	for (size_t i = 0; i < COUNT(replacements); i++) {
		char *buffer = map_pages(NULL, BUFFER_SIZE);

		use_both_ways(buffer);
		for (size_t j = 0; j < COUNT(ranges); j++) {
			if (!can_move_whole && replacements[i] == move_away &&
			    ranges[j].offset + ranges[j].length == BUFFER_SIZE)
				continue;
			cr_assert_geq(pinned(), BUFFER_SIZE, "nothing was cached");
			replacements[i](buffer + ranges[j].offset, ranges[j].length);
			use_both_ways(buffer);
		}
		OK(munmap(buffer, BUFFER_SIZE));
		await_pinned(0);
	}
}

Test(remap, over_verbs_messages_carry_the_new_pages_after_any_whole_or_partial_replacement)
{
	expect_new_pages_after_each_replacement(true);
}

Test(remap, over_verbs_they_do_so_without_write_protection_too)
{
	hide_write_protection();
	expect_new_pages_after_each_replacement(false);
}

/* The kernel cannot wait for a page that userfaultfd traps, so this would fail. */
static void write_from_the_kernel(char *pages, size_t length)
{
	int zeros = open("/dev/zero", O_RDONLY);

	EXPECT_RESULT(read(zeros, pages, length), length);
	close(zeros);
}

Test(remap, over_verbs_without_write_protection_no_missing_page_is_trapped)
{
	char *pages = map_pages(NULL, 3 * BUFFER_SIZE), *buffer = pages + BUFFER_SIZE;

	hide_write_protection();
	open_warm_pair((struct options){0});
	send_from(buffer);
	write_from_the_kernel(pages, 3 * BUFFER_SIZE);
	for (int round = 0; round < 20; round++) {
		use_both_ways(buffer);
		cr_assert_geq(pinned(), BUFFER_SIZE, "nothing was cached");
		discard(buffer, BUFFER_SIZE);
		write_from_the_kernel(buffer, BUFFER_SIZE);
	}
	OK(madvise(buffer, BUFFER_SIZE, MADV_RANDOM));
	use_both_ways(buffer);
	/* Only now, or an allocator might take the room. */
	OK(munmap(buffer + BUFFER_SIZE, BUFFER_SIZE));
	cr_assert_eq(mremap(buffer, BUFFER_SIZE, 2 * BUFFER_SIZE, 0), MAP_FAILED);
	/* Once nothing is watched, the mapping is whole again. */
	discard(buffer, PART);
	OK(madvise(buffer + getpagesize(), BUFFER_SIZE - 2 * (size_t)getpagesize(), MADV_NORMAL));
	EXPECT_RESULT(mremap(buffer, BUFFER_SIZE, 2 * BUFFER_SIZE, 0), buffer);
	write_from_the_kernel(buffer, 2 * BUFFER_SIZE);
}

Test(remap, a_region_without_allocated_pages_follows_them_through_every_replacement)
{
	struct window window;
	char *local = map_pages(NULL, BUFFER_SIZE);

	open_route(RDM_CALLER_KEYS, (struct options){0});
	window = open_window(map_pages(NULL, BUFFER_SIZE), BUFFER_SIZE, READ_WRITE);
	for (unsigned i = 0; i < COUNT(replacements); i++) {
		fill(local, BUFFER_SIZE, 2 * i);
		post_rma(local, BUFFER_SIZE, window, 0, FI_WRITE);
		expect_entry(a.tx);
		expect_pattern(window.bytes, BUFFER_SIZE, 2 * i);
		fill(window.bytes, BUFFER_SIZE, 2 * i + 1);
		post_rma(local, BUFFER_SIZE, window, 0, FI_READ);
		expect_entry(a.tx);
		expect_pattern(local, BUFFER_SIZE, 2 * i + 1);
		replacements[i](local, BUFFER_SIZE);
		replacements[i](window.bytes, BUFFER_SIZE);
	}
}

/* A sanitizer keeps freed memory out of use. */
#if !SANITIZED
Test(remap, over_verbs_unpinning_a_buffer_maps_nothing_into_the_hole_that_it_has_left)
{
	const size_t length = 256 * MIB;

	as_if_stopped();
	open_warm_pair((struct options){0});
	char *pages = map_pages(NULL, length);
	use_both_ways(pages);
	OK(munmap(pages, length));
	/* A poll would unpin it on this thread. */
	for (uint64_t deadline = now_ms() + PATIENCE_MS; pinned(); usleep(1000))
		cr_assert_lt(now_ms(), deadline);
	usleep(100000);
	cr_assert_eq(mmap(pages, length, PROT_NONE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
		     pages);
}

Test(remap, over_verbs_messages_carry_the_new_pages_after_free)
{
	uintptr_t previous = 0;
	unsigned reuses = 0;

	open_warm_pair((struct options){0});
	mallopt(M_MMAP_THRESHOLD, BUFFER_SIZE);
	for (int round = 0; round < 4; round++) {
		char *buffer = malloc(16 * MIB);

		cr_assert(buffer);
		reuses += (uintptr_t)buffer == previous;
		previous = (uintptr_t)buffer;
		use_both_ways(buffer);
		free(buffer);
	}
	cr_assert(reuses, "the allocator never gave the same address again");
	await_pinned(0);
}
#endif

static void reuse_the_break(void)
{
	char *start;

	/* The allocator must not move the break meanwhile. */
	mallopt(M_MMAP_THRESHOLD, 0);
	mallopt(M_TRIM_THRESHOLD, INT32_MAX);
	start = sbrk(0);
	for (int round = 0; round < 3; round++) {
		EXPECT_RESULT(sbrk(BUFFER_SIZE), start);
		use_both_ways(start);
		EXPECT_RESULT(sbrk(-(intptr_t)BUFFER_SIZE), start + BUFFER_SIZE);
	}
}

static void reuse_a_segment_address(void)
{
	char *address = NULL;

	for (int round = 0, reuses = 0; reuses < 2; round++) {
		int segment = shmget(IPC_PRIVATE, BUFFER_SIZE, 0600);
		char *again = address ? shmat(segment, address, 0) : MAP_FAILED;

		/* Another thread may have mapped something there meanwhile. */
		cr_assert_lt(round, 20, "the address was never free again");
		reuses += again != MAP_FAILED;
		address = again != MAP_FAILED ? again : shmat(segment, NULL, 0);
		OK(shmctl(segment, IPC_RMID, NULL));
		cr_assert_neq(address, MAP_FAILED);
		use_both_ways(address);
		OK(shmdt(address));
	}
}

Test(remap, over_verbs_messages_carry_the_new_pages_after_brk_and_shmdt)
{
	open_warm_pair((struct options){0});
	reuse_the_break();
	reuse_a_segment_address();
	await_pinned(0);
}

#define THREADS 3

static _Atomic unsigned profiling_signals;

static void count_signal(int number)
{
	(void)number;
	profiling_signals++;
}

/* Any thread may read another's completion. */
static void report_completion(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;
	ssize_t count = fi_cq_read(cq, &entry, 1);

	if (count == -FI_EAGAIN) {
		sched_yield();
		return;
	}
	EXPECT_RESULT(count, 1);
	++*(_Atomic int *)entry.op_context;
}

static void *allocate_send_and_free(void *argument)
{
	unsigned tag = (unsigned)(uintptr_t)argument, rounds = over_verbs() ? 20 : 200;

	for (unsigned round = 0; round < rounds || !profiling_signals; round++) {
		char *out = malloc(LONG_LENGTH), *in = malloc(LONG_LENGTH);
		uint64_t deadline = now_ms() + PATIENCE_MS;
		_Atomic int completed = 0;

		cr_assert(out && in);
		fill(out, LONG_LENGTH, round * THREADS + tag);
		OK(fi_trecv(b.ep, in, LONG_LENGTH, NULL, FI_ADDR_UNSPEC, tag, 0, &completed));
		OK(fi_tsend(a.ep, out, LONG_LENGTH, NULL, a.peer, tag, &completed));
		while (completed < 2) {
			cr_assert_lt(now_ms(), deadline);
			report_completion(a.tx);
			report_completion(b.rx);
		}
		expect_pattern(in, LONG_LENGTH, round * THREADS + tag);
		free(out);
		free(in);
	}
	return NULL;
}

static void allocate_send_and_free_under_a_profiler(void)
{
	pthread_t threads[THREADS];

	open_pair((struct options){.threading = FI_THREAD_SAFE});
	/* Every free gives pages back to the kernel, by unmapping or by trimming. */
	mallopt(M_MMAP_THRESHOLD, 32 * KIB);
	mallopt(M_TRIM_THRESHOLD, 0);
	mallopt(M_TOP_PAD, 0);
	OK(sigaction(SIGPROF, &(struct sigaction){.sa_handler = count_signal}, NULL));
	OK(setitimer(ITIMER_PROF, &(struct itimerval){{0, 500}, {0, 500}}, NULL));
	for (uintptr_t i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, allocate_send_and_free, (void *)i));
	for (size_t i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
	OK(setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL));
	/* The list of threads may skip one while others are ending. */
	AWAIT(threads_named("weft-monitor", NULL) == over_verbs());
}

Test(remap, threads_allocate_send_and_free_under_a_profiler)
{
	allocate_send_and_free_under_a_profiler();
}

Test(remap, over_verbs_threads_do_so_without_write_protection_too)
{
	hide_write_protection();
	allocate_send_and_free_under_a_profiler();
}
