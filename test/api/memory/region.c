/* SPDX-License-Identifier: BSD-2-Clause */
/* Regions that stay open while their pages are replaced, as under an MPI that misses a free. */
#include <sys/shm.h>
#include <sys/syscall.h>

#include "../support/buffers.h"

SUITE(open_region);

#define LOCAL_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE)
#define PART (16 * KIB)

static void map_over(char *pages)
{
	map_pages(pages, BUFFER_SIZE);
}

static void discard_a_part(char *pages)
{
	OK(madvise(pages + PART, PART, MADV_DONTNEED));
}

/* The kernel reports this one to nobody. */
static void attach_a_segment(char *pages)
{
	int segment = shmget(IPC_PRIVATE, PART, 0600);

	cr_assert_neq(shmat(segment, pages + PART, SHM_REMAP), MAP_FAILED);
	OK(shmctl(segment, IPC_RMID, NULL));
}

static void put_and_get(char *local, void *descriptor, struct window window)
{
	static unsigned seed;

	fill(local, BUFFER_SIZE, ++seed);
	POST(fi_write(a.ep, local, BUFFER_SIZE, descriptor, a.peer, window.address, window.key,
		      NULL));
	expect_entry(a.tx);
	expect_pattern(window.bytes, BUFFER_SIZE, seed);
	fill(window.bytes, BUFFER_SIZE, ++seed);
	POST(fi_read(a.ep, local, BUFFER_SIZE, descriptor, a.peer, window.address, window.key,
		     NULL));
	expect_entry(a.tx);
	expect_pattern(local, BUFFER_SIZE, seed);
}

static void send_and_receive(char *local, void *descriptor)
{
	char *far = patterned(BUFFER_SIZE, 1);

	POST(fi_recv(a.ep, local, BUFFER_SIZE, descriptor, FI_ADDR_UNSPEC, NULL));
	POST(fi_send(b.ep, far, BUFFER_SIZE, NULL, b.peer, NULL));
	expect_entry(a.rx);
	expect_entry(b.tx);
	expect_pattern(local, BUFFER_SIZE, 1);
	fill(local, BUFFER_SIZE, 2);
	POST(fi_recv(b.ep, far, BUFFER_SIZE, NULL, FI_ADDR_UNSPEC, NULL));
	POST(fi_send(a.ep, local, BUFFER_SIZE, descriptor, a.peer, NULL));
	expect_entry(b.rx);
	expect_entry(a.tx);
	expect_pattern(far, BUFFER_SIZE, 2);
}

static void expect_descriptor_to_follow(void (*replace)(char *pages))
{
	char *local = map_pages(NULL, BUFFER_SIZE);
	void *descriptor = fi_mr_desc(register_memory(&a, local, BUFFER_SIZE, LOCAL_ACCESS));
	struct window window = open_window(map_pages(NULL, BUFFER_SIZE), BUFFER_SIZE, READ_WRITE);

	for (int round = 0; round < 3; round++) {
		put_and_get(local, descriptor, window);
		send_and_receive(local, descriptor);
		replace(local);
	}
}

static void expect_key_to_follow(void (*replace)(char *pages))
{
	struct window window = open_window(map_pages(NULL, BUFFER_SIZE), BUFFER_SIZE, READ_WRITE);

	for (int round = 0; round < 3; round++) {
		put_and_get(blank(BUFFER_SIZE), NULL, window);
		replace(window.bytes);
		await_arrival(&b, &a);
	}
}

static void expect_all_to_follow(void)
{
	FOR_BOTH_KEYS(.mr_mode = FI_MR_ALLOCATED) {
		expect_descriptor_to_follow(map_over);
		expect_descriptor_to_follow(discard_a_part);
		expect_descriptor_to_follow(attach_a_segment);
		expect_key_to_follow(map_over);
		expect_key_to_follow(discard_a_part);
		expect_transport(a.ep);
	}
}

Test(open_region, operations_use_its_present_pages)
{
	expect_all_to_follow();
}

Test(open_region, over_verbs_they_do_so_without_userfaultfd_too)
{
	deny_system_call(SYS_userfaultfd);
	expect_all_to_follow();
}

Test(open_region, over_verbs_and_without_write_protection)
{
	hide_write_protection();
	expect_all_to_follow();
}

static uint64_t direct_operations_on(void *bytes)
{
	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	struct window window = open_window(bytes, BUFFER_SIZE, READ_WRITE);
	b.paused = true;
	put_and_get(blank(BUFFER_SIZE), NULL, window);
	uint64_t count = stats_of(a.ep).direct_operations;
	close_all();
	return count;
}

Test(open_region, over_verbs_one_that_cannot_be_followed_is_served_while_its_owner_makes_no_call)
{
	int segment = shmget(IPC_PRIVATE, BUFFER_SIZE, 0600);
	void *bytes = shmat(segment, NULL, 0);

	OK(shmctl(segment, IPC_RMID, NULL));
	EXPECT_RESULT(direct_operations_on(bytes), 0);
	setenv("FI_WEFT_FOLLOW_REGIONS", "no", 1);
	EXPECT_RESULT(direct_operations_on(bytes), 2);
}

Test(open_region, over_verbs_changes_beside_it_and_forks_leave_it_direct)
{
	char *pages = map_pages(NULL, 2 * BUFFER_SIZE);

	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	struct window window = open_window(pages, BUFFER_SIZE, READ_WRITE);
	for (int i = 0; i < 1000; i++)
		discard_a_part(pages + BUFFER_SIZE);
	await_child(start_child(exit_at_once));
	b.paused = true;
	put_and_get(blank(BUFFER_SIZE), NULL, window);
	EXPECT_RESULT(stats_of(a.ep).direct_operations, 2);
}

Test(open_region, over_verbs_a_cached_buffer_follows_a_replacement_that_is_not_reported)
{
	char *buffer = map_pages(NULL, BUFFER_SIZE);

	open_warm_pair((struct options){0});
	use_both_ways(buffer);
	attach_a_segment(buffer);
	use_both_ways(buffer);
}
