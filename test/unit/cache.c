/* SPDX-License-Identifier: BSD-2-Clause */
/* The registration cache, with a back end that only counts, and the kernel's own userfaultfd. */
#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "weft/base/lock.h"
#include "weft/mem/memory.h"

#define UNIT (64 * WEFT_KIB)
#define UNITS 16
#define MAX_ENTRIES 4
#define MAX_UNITS 8

static struct weft_memory memory;
static char *pages;
static weft_handle descriptor;
static atomic_int registered;
static int registrations, refusal;

static int attach(struct weft_backend *backend, const struct weft_region *region,
		  struct weft_registration *slot)
{
	(void)backend;
	slot->object = region->base;
	registered += !refusal;
	registrations += !refusal;
	return refusal;
}

static void detach(struct weft_backend *backend, struct weft_registration *slot)
{
	(void)backend;
	(void)slot;
	registered--;
}

static struct weft_backend backend = {.attach = attach, .detach = detach};

static char *map_units(char *address, size_t count, int sharing)
{
	char *mapped = mmap(address, count * UNIT, PROT_READ | PROT_WRITE,
			    sharing | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	cr_assert_neq(mapped, MAP_FAILED);
	return mapped;
}

static void set_up(void)
{
	weft_memory_init(&memory, &(struct weft_settings){.cache_entries = MAX_ENTRIES,
							  .cache_size = MAX_UNITS * UNIT,
							  .monitor = true,
							  .follow_regions = true});
	cr_assert_eq(weft_memory_add_backend(&memory, &backend), 0);
	pages = map_units(NULL, UNITS, MAP_PRIVATE);
	if (weft_monitor_start(&memory.monitor))
		cr_skip_test("this host denies userfaultfd");
}

static void tear_down(void)
{
	weft_memory_destroy(&memory);
	if (registered)
		abort();
}

TestSuite(cache, .init = set_up, .fini = tear_down);

static struct weft_region *acquire(size_t first, size_t count, unsigned access)
{
	pthread_mutex_lock(&memory.mutex);
	struct weft_region *region =
		weft_region_acquire(&memory, &backend, pages + first * UNIT, count * UNIT, access,
				    descriptor, WEFT_REGISTER);
	pthread_mutex_unlock(&memory.mutex);
	return region;
}

static void release(struct weft_region *region)
{
	weft_mrs_release(&(struct weft_mrs){1, {region}});
}

/* Uses some units as a buffer, and says whether that took no registration. */
static bool hits_for(size_t first, size_t count, unsigned access)
{
	int before = registrations;
	struct weft_region *region = acquire(first, count, access);

	cr_assert(region && weft_region_covers(region, pages + first * UNIT, count * UNIT, access));
	release(region);
	return registrations == before;
}

static bool hits(size_t first, size_t count)
{
	return hits_for(first, count, 0);
}

Test(cache, an_entry_serves_what_lies_within_it_with_no_more_access)
{
	cr_assert_not(hits_for(2, 3, WEFT_ACCESS_REMOTE_READ));
	cr_assert(hits_for(2, 3, WEFT_ACCESS_REMOTE_READ) && hits(2, 1) && hits(4, 1));
	cr_assert_not(hits_for(3, 1, WEFT_ACCESS_LOCAL_WRITE));
	cr_assert(hits(4, 1), "a short entry hides a longer one that starts before it");
	cr_assert(!hits(1, 2) && !hits(4, 2));
}

Test(cache, an_entry_replaces_those_that_it_covers)
{
	cr_assert(!hits(1, 1) && !hits(2, 1) && !hits(0, 4));
	cr_assert_eq(registered, 1);
}

Test(cache, the_least_recently_used_entry_makes_room)
{
	for (size_t i = 0; i < MAX_ENTRIES; i++)
		cr_assert_not(hits(i, 1));
	cr_assert(hits(0, 1) && !hits(MAX_ENTRIES, 1));
	cr_assert_eq(registered, MAX_ENTRIES);
	cr_assert(hits(0, 1) && hits(2, 1) && hits(3, 1) && !hits(1, 1));
}

Test(cache, the_bytes_are_bounded_and_what_exceeds_them_evicts_nothing)
{
	cr_assert(!hits(0, 4) && !hits(4, 4) && !hits(8, 1));
	cr_assert(registered == 2 && memory.cache.bytes == 5 * UNIT);
	cr_assert_not(hits(0, MAX_UNITS + 1));
	cr_assert(registered == 2 && hits(4, 4) && hits(8, 1));
}

Test(cache, a_change_drops_only_the_entries_that_it_touches)
{
	cr_assert(!hits(0, 2) && !hits(2, 2) && !hits(4, 2));
	cr_assert_eq(madvise(pages + 3 * UNIT, UNIT, MADV_DONTNEED), 0);
	cr_assert(hits(0, 2) && hits(4, 2) && !hits(2, 2));
	/* New pages are watched afresh, each time. */
	for (int round = 0; round < 2; round++) {
		map_units(pages + 2 * UNIT, 1, MAP_PRIVATE);
		cr_assert(hits(0, 2) && hits(4, 2) && !hits(2, 2));
		cr_assert(hits(2, 2));
	}
}

Test(cache, a_mapping_that_holds_an_entry_can_still_be_moved_whole)
{
	char *old = pages;

	cr_assert_not(hits(3, 1));
	pages = mremap(old, UNITS * UNIT, UNITS * UNIT,
		       MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP,
		       map_units(NULL, UNITS, MAP_PRIVATE));
	cr_assert_neq(pages, MAP_FAILED);
	pages = old;
	cr_assert_not(hits(3, 1));
}

Test(cache, a_region_in_use_outlives_its_entry_but_is_not_found_again)
{
	struct weft_region *held = acquire(0, 1, 0);

	map_units(pages, 1, MAP_PRIVATE);
	cr_assert_not(hits(0, 1));
	cr_assert_eq(registered, 2);
	release(held);
	cr_assert_eq(registered, 1);
}

Test(cache, shedding_spares_what_is_in_use)
{
	struct weft_region *held = acquire(0, 1, 0);

	cr_assert(!hits(1, 1) && weft_cache_shed(&memory.cache));
	cr_assert(registered == 1 && !weft_cache_shed(&memory.cache) && hits(0, 1));
	release(held);
}

Test(cache, a_change_is_not_lost_among_many)
{
	cr_assert_not(hits(0, 1));
	cr_assert_eq(madvise(pages, UNIT, MADV_DONTNEED), 0);
	for (int i = 0; i < 1000; i++)
		cr_assert_eq(madvise(pages + UNIT, UNIT, MADV_DONTNEED), 0);
	cr_assert_not(hits(0, 1));
}

Test(cache, a_failed_registration_is_not_kept)
{
	refusal = -FI_ENOMEM;
	cr_assert_null(acquire(4, 1, 0));
	cr_assert_eq(memory.cache.count, 0);
}

/* Returns the file. */
static int map_file(size_t first, size_t count, int sharing)
{
	int file = memfd_create("buffer", 0);

	cr_assert_eq(ftruncate(file, (off_t)(count * UNIT)), 0);
	cr_assert_neq(mmap(pages + first * UNIT, count * UNIT, PROT_READ | PROT_WRITE,
			   sharing | MAP_FIXED, file, 0),
		      MAP_FAILED);
	return file;
}

Test(cache, shared_memory_is_kept_until_its_file_loses_a_page)
{
	int file = map_file(0, 4, MAP_SHARED);

	cr_assert(!hits(0, 2) && !hits(2, 2) && hits(0, 2) && hits(3, 1));
	cr_assert_eq(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			       4 * UNIT - (size_t)getpagesize(), getpagesize()),
		     0);
	memset(pages, 1, 4 * UNIT);
	cr_assert(hits(0, 2) && hits(2, 1) && !hits(3, 1) && hits(3, 1));
	cr_assert(!ftruncate(file, 0) && !ftruncate(file, 4 * UNIT));
	memset(pages, 2, 4 * UNIT);
	cr_assert(!hits(0, 2) && hits(0, 2));
	close(map_file(0, 4, MAP_SHARED));
	/* The first use waits until the monitor has marked all the losses, and the second drops
	 * them. */
	cr_assert(!hits(0, 2));
	hits(0, 2);
	cr_assert_eq(registered, 1);
	close(file);
}

Test(cache, what_cannot_be_watched_is_not_kept_and_is_looked_at_only_now_and_then)
{
	unsigned misses = 0;

	close(map_file(0, 1, MAP_PRIVATE));
	cr_assert(!hits(0, 1) && !registered);
	map_units(pages, 1, MAP_PRIVATE);
	while (!hits(0, 1))
		cr_assert_leq(misses++, WEFT_MONITOR_MEMO_USES);
	cr_assert_geq(misses, WEFT_MONITOR_MEMO_USES);
}

static bool is_staged(size_t first, size_t length)
{
	struct weft_iov buffer;
	struct weft_mrs mrs;

	weft_iov_single(&buffer, pages + first * UNIT, length);
	if (!weft_mrs_acquire(&mrs, &backend, &buffer, length, &(struct weft_descs){0}, 0,
			      WEFT_STAGE))
		return true;
	weft_mrs_release(&mrs);
	return false;
}

Test(cache, only_a_middle_length_that_cannot_be_kept_is_staged)
{
	close(map_file(1, UNITS - 1, MAP_PRIVATE));
	cr_assert(is_staged(1, WEFT_MAX_STAGED) && !registrations);
	cr_assert(!is_staged(1, WEFT_MAX_STAGED + 1) && !is_staged(0, UNIT));
}

static enum weft_backing backing_at(const void *base, size_t length)
{
	return weft_find_mappings((struct weft_range){(uintptr_t)base, (uintptr_t)base + length})
		.backing;
}

static enum weft_backing backing_of(size_t first, size_t count)
{
	return backing_at(pages + first * UNIT, count * UNIT);
}

static void refuse_ioctl_as_an_old_kernel_does(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};

	cr_assert(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
		  !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
			 &(struct sock_fprog){WEFT_COUNT(filter), filter}));
}

static void expect_backings(void)
{
	static const char constant[] = "in the program's file";
	uintptr_t base = (uintptr_t)pages;
	struct weft_mappings found =
		weft_find_mappings((struct weft_range){base + 3 * UNIT, base + 5 * UNIT + 1});

	cr_assert(found.range.start == base + 2 * UNIT && found.range.end == base + 6 * UNIT);
	cr_assert_eq(found.backing, WEFT_ANONYMOUS);
	cr_assert_eq(backing_at(constant, 1), WEFT_PRIVATE);
	cr_assert_eq(backing_at((void *)getauxval(AT_RANDOM), 1), WEFT_PRIVATE, "the stack");
	cr_assert(backing_of(1, 1) == WEFT_SHARED && backing_of(12, 1) == WEFT_SHARED);
	cr_assert(backing_of(0, 2) == WEFT_UNVOUCHED && backing_of(1, 2) == WEFT_UNVOUCHED);
	cr_assert_eq(backing_of(5, 2), WEFT_UNVOUCHED, "a private copy of a file");
	cr_assert_eq(backing_of(7, 3), WEFT_UNWATCHABLE, "a gap");
	cr_assert_eq(backing_of(10, 1), WEFT_UNWATCHABLE, "a System V segment");
}

Test(cache, mappings_are_judged_alike_whether_or_not_the_kernel_can_be_asked)
{
	int segment = shmget(IPC_PRIVATE, UNIT, 0600);

	map_units(pages + UNIT, 1, MAP_SHARED);
	cr_assert_eq(mprotect(pages + 4 * UNIT, UNIT, PROT_READ), 0);
	close(map_file(6, 1, MAP_PRIVATE));
	cr_assert_eq(munmap(pages + 8 * UNIT, UNIT), 0);
	cr_assert_neq(shmat(segment, pages + 10 * UNIT, SHM_REMAP), MAP_FAILED);
	cr_assert_eq(shmctl(segment, IPC_RMID, NULL), 0);
	close(map_file(12, 1, MAP_SHARED));
	expect_backings();
	refuse_ioctl_as_an_old_kernel_does();
	expect_backings();
}

static bool child_starts_afresh(void)
{
	set_up();
	if (hits(0, 1) || !hits(0, 1))
		return false;
	map_units(pages, 1, MAP_PRIVATE);
	return !hits(0, 1);
}

Test(cache, after_a_fork_the_parent_keeps_its_entries_and_the_child_watches_anew)
{
	int status = -1;
	pid_t child;

	cr_assert_not(hits(0, 1));
	child = fork();
	if (!child)
		_exit(child_starts_afresh() ? 42 : 1);
	cr_assert_eq(waitpid(child, &status, 0), child);
	cr_assert(WIFEXITED(status) && WEXITSTATUS(status) == 42);
	cr_assert(hits(0, 1));
	map_units(pages, 1, MAP_PRIVATE);
	cr_assert_not(hits(0, 1));
}

static void attach_segment_over(size_t unit)
{
	int segment = shmget(IPC_PRIVATE, UNIT, 0600);

	cr_assert_neq(shmat(segment, pages + unit * UNIT, SHM_REMAP), MAP_FAILED);
	cr_assert_eq(shmctl(segment, IPC_RMID, NULL), 0);
}

Test(cache, a_replacement_that_the_kernel_does_not_report_is_noticed)
{
	cr_assert(!hits(0, 3) && hits(0, 3));
	attach_segment_over(1);
	cr_assert(hits(0, 1) && !hits(0, 3));
}

Test(cache, arming_the_new_pages_does_not_hide_such_a_replacement)
{
	cr_assert(!hits(0, 2) && hits(0, 2));
	attach_segment_over(1);
	map_units(pages + UNIT, 2, MAP_PRIVATE);
	cr_assert(!hits(2, 1) && !hits(0, 2));
}

Test(cache, a_buffer_that_spans_mappings_is_kept)
{
	cr_assert_eq(mprotect(pages + 2 * UNIT, UNIT, PROT_READ), 0);
	cr_assert(!hits(0, 7) && hits(0, 7));
}

static struct weft_region *open_units(size_t first, size_t count)
{
	return weft_region_open(&memory, &(struct iovec){pages + first * UNIT, count * UNIT}, 0,
				&(struct weft_allocation){.gpu = WEFT_HOST});
}

Test(cache, an_open_region_serves_until_its_pages_change_and_is_unpinned_after_its_last_use)
{
	struct weft_region *open = open_units(0, UNITS);

	descriptor = weft_pool_handle(open);
	struct weft_region *held = acquire(0, 1, 0);
	cr_assert(held == open && hits(UNITS - 1, 1) && !memory.cache.count);
	map_units(pages + UNIT, 1, MAP_PRIVATE);
	cr_assert(!hits(1, 1) && registered == 2);
	release(held);
	cr_assert_eq(registered, 1);
	weft_region_close(open);
}

/* No lock is had until peers are shut out, and so no message can tell them of the new pages. */
Test(cache, a_region_is_closed_to_peers_before_any_call_that_follows_a_change)
{
	uint32_t keys[WEFT_MAX_BACKENDS];
	struct weft_lock lock;
	weft_shown_standing standing;

	weft_lock_init(&lock, true);
	for (int round = 0; round < 200; round++) {
		struct weft_region *open = open_units(0, 2);

		cr_assert(weft_region_expose(open, 1, keys, false, &standing) && registered);
		map_units(pages, 1, MAP_PRIVATE);
		weft_lock_acquire(&lock);
		struct weft_standing shown = standing;
		cr_assert(shown.state == WEFT_CLOSED_TO_NICS && !registered, "round %d", round);
		weft_lock_release(&lock);
		weft_region_close(open);
	}
	weft_lock_destroy(&lock);
}
