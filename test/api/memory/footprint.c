/* SPDX-License-Identifier: BSD-2-Clause */
/* What watching buffers does to a process, and that none of it lasts. Only verbs watches any. */
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "../support/buffers.h"

SUITE(footprint);

static size_t armed_mappings(void)
{
	return mappings_with_flag(" uw", NULL) + mappings_with_flag(" um", NULL);
}

static bool is_armed(const void *address)
{
	return mappings_with_flag(" uw", address);
}

/* The holes around it keep it apart from all other mappings. */
static char *map_alone(size_t length)
{
	char *pages = map_pages(NULL, length + 2 * MIB);

	OK(mprotect(pages, MIB, PROT_NONE));
	OK(mprotect(pages + MIB + length, MIB, PROT_NONE));
	return pages + MIB;
}

Test(footprint, over_verbs_a_mapping_is_disarmed_when_its_last_buffer_is_evicted)
{
	char *first = map_alone(2 * BUFFER_SIZE), *second = map_alone(BUFFER_SIZE);

	setenv("FI_WEFT_CACHE_ENTRIES", "1", 1);
	open_warm_pair((struct options){0});
	use_both_ways(first);
	use_both_ways(first + BUFFER_SIZE);
	drive_for_ms(500);
	cr_assert(is_armed(first));
	use_both_ways(second);
	AWAIT(!is_armed(first));
	cr_assert(is_armed(second));
	map_pages(first, 2 * BUFFER_SIZE);
	use_both_ways(first + BUFFER_SIZE);
}

Test(footprint, over_verbs_one_that_has_moved_and_grown_is_disarmed_whole)
{
	char *pages = map_alone(BUFFER_SIZE), *place = map_alone(4 * BUFFER_SIZE);

	open_warm_pair((struct options){0});
	use_both_ways(pages);
	EXPECT_RESULT(
		mremap(pages, BUFFER_SIZE, 4 * BUFFER_SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, place),
		place);
	AWAIT(!is_armed(place) && !is_armed(place + 3 * BUFFER_SIZE));
	cr_assert_neq(mremap(place, 4 * BUFFER_SIZE, 8 * BUFFER_SIZE, MREMAP_MAYMOVE), MAP_FAILED);
}

Test(footprint, over_verbs_nothing_is_left_once_all_is_closed)
{
	open_node(&a, (struct options){0});
	close_all();
	size_t descriptors = open_descriptors();
	for (int round = 0; round < 2; round++) {
		open_warm_pair((struct options){0});
		use_both_ways(map_alone(BUFFER_SIZE));
		cr_assert(armed_mappings());
		close_all();
		cr_assert(!armed_mappings() && open_descriptors() == descriptors);
		AWAIT(!threads_named("weft", NULL));
	}
}

Test(footprint, over_verbs_a_buffer_that_is_unmapped_is_unpinned_without_another_call)
{
	char *out = map_alone(8 * MIB);

	open_warm_pair((struct options){0});
	char *in = blank(8 * MIB);
	transfer(out, in, 8 * MIB);
	size_t before = pinned();
	a.paused = b.paused = true;
	OK(munmap(out, 8 * MIB));
	await_pinned(before - 8 * MIB);
}

/* Makes this process see NVIDIA's driver, which has yet to load the module that has HMM. */
static void pretend_to_have_a_gpu(void)
{
	OK(unshare(CLONE_NEWNS));
	OK(system("dev=$(mktemp -d) && mount -t tmpfs dev $dev && "
		  "cp -a /dev/infiniband /dev/null /dev/zero /dev/urandom $dev && "
		  "touch $dev/nvidiactl && mount --bind $dev /dev"));
}

Test(footprint, over_verbs_nothing_is_armed_where_a_gpu_may_fault_on_it)
{
	char *buffer = map_alone(MIB);

	pretend_to_have_a_gpu();
	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	transfer(buffer, blank(MIB), MIB);
	struct window window = open_window(map_alone(MIB), MIB, READ_WRITE);
	b.paused = true;
	expect_round_trip(window, MIB, 1);
	cr_assert(!armed_mappings() && LOGGED("a GPU may fault"));
	close_all();

	setenv("FI_WEFT_MONITOR", "yes", 1);
	open_pair((struct options){0});
	transfer(buffer, blank(MIB), MIB);
	cr_assert(is_armed(buffer));
}

#if !SANITIZED

/* The gaps differ from run to run, and each that a buffer lands in is a mapping even without weft.
 */
static void fill_gaps(size_t length)
{
	char *open_space = map_pages(NULL, 256 * MIB), *filler;

	OK(munmap(open_space, 256 * MIB));
	do {
		filler = map_pages(NULL, length);
		OK(mprotect(filler, length, PROT_NONE));
	} while (filler > open_space + 256 * MIB);
}

/* Returns how many mappings the process gains by buffers that it allocates and sends in turn. */
static size_t allocate_and_send(size_t length)
{
	size_t before = mappings_with_flag("", NULL);

	for (int i = 0; i < 60; i++) {
		char *buffer = malloc(length);

		cr_assert(buffer);
		use_both_ways(buffer);
	}
	return mappings_with_flag("", NULL) - before;
}

Test(footprint, over_verbs_buffers_that_are_allocated_in_turn_do_not_get_a_mapping_each)
{
	open_warm_pair((struct options){0});
	use_both_ways(map_alone(BUFFER_SIZE));
	fill_gaps(132 * KIB);
	mallopt(M_MMAP_THRESHOLD, BUFFER_SIZE);
	cr_assert_leq(allocate_and_send(132 * KIB), 10);
	mallopt(M_MMAP_THRESHOLD, MIB);
	cr_assert_leq(allocate_and_send(132 * KIB), 10, "on the heap");
}

static void send_close_and_end_the_main_thread(int socket)
{
	(void)socket;
	open_warm_pair((struct options){0});
	use_both_ways(map_alone(BUFFER_SIZE));
	close_all();
	pthread_exit(NULL);
}

Test(footprint, over_verbs_a_process_ends_with_its_own_last_thread)
{
	struct child child = start_child(send_close_and_end_the_main_thread);
	int status = -1;

	AWAIT(waitpid(child.pid, &status, WNOHANG) == child.pid);
	OK(status);
}

#endif
