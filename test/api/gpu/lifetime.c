/* SPDX-License-Identifier: BSD-2-Clause */
/* What weft keeps of device memory: never too long, and never for a later allocation. */
#include "gpu.h"

SUITE(gpu_lifetime);

#define ROUNDS 4

static void *renew(void *buffer)
{
	cr_assert(gpu_free(buffer));
	void *next = gpu_allocate(GPU_LENGTH, false);

	cr_assert(next && (next == buffer || !DOUBLE(uses)),
		  "the double has not reused the address");
	return next;
}

Test(gpu_lifetime, memory_that_is_allocated_again_at_its_address_has_its_own_bytes)
{
	open_gpu_pair((struct options){0});
	void *from = gpu_allocate(GPU_LENGTH, false), *to = gpu_allocate(GPU_LENGTH, false);

	for (unsigned round = 0; round < ROUNDS; round++) {
		carry(from, to, GPU_LENGTH);
		if (round % 2)
			to = renew(to);
		else
			from = renew(from);
	}
	carry(from, to, GPU_LENGTH);
	expect_path(tested_path());
}

static unsigned long openings(void)
{
	return DOUBLE(uses)("IpcOpenMemHandle") + stats_of(b.ep).cache_misses;
}

Test(gpu_lifetime, on_the_double_a_handle_or_registration_is_made_once)
{
	open_gpu_pair((struct options){0});
	void *from = blank(GPU_LENGTH), *to = blank(GPU_LENGTH);

	for (unsigned round = 0; round < ROUNDS; round++)
		carry(from, to, GPU_LENGTH);
	/* A handle that is refused is remembered too, but no NIC is asked for what is not offered.
	 */
	cr_assert_eq(openings(), over_shm() || tested_path() == FI_WEFT_DEVICE_NIC);
}

Test(gpu_lifetime, on_the_double_closing_in_mid_transfer_leaves_nothing_of_the_driver_s)
{
	place_payloads(ALL_ON_GPU);
	long before = DOUBLE(objects)();

	for (unsigned polls = 0; polls < ROUNDS; polls++) {
		open_pair((struct options){0});
		carry_long();
		OK(fi_recv(b.ep, blank(GPU_LENGTH), GPU_LENGTH, NULL, FI_ADDR_UNSPEC, NULL));
		OK(fi_send(a.ep, patterned(GPU_LENGTH, 1), GPU_LENGTH, NULL, a.peer, NULL));
		for (unsigned i = 0; i < polls; i++)
			drive_all();
		cr_assert_gt(DOUBLE(objects)(), before);
		close_all();
		cr_assert_eq(DOUBLE(objects)(), before);
	}
}

/* The double ends the process if a peer still has the memory open. */
Test(gpu_lifetime, memory_too_long_for_the_relay_may_be_freed_once_it_is_sent)
{
	const size_t length = over_verbs() ? GPU_LENGTH : 16 * MIB + 1;

	open_gpu_pair((struct options){0});
	void *from = gpu_allocate(length, false);

	carry(from, blank(length), length);
	cr_assert(gpu_free(from));
	expect_path(tested_path());
}

static void reset_device(void)
{
	OK(DRIVER(cuDevicePrimaryCtxReset_v2)(0));
}

Test(gpu_lifetime, a_device_may_be_reset_between_transfers_and_before_closing)
{
	open_gpu_pair((struct options){0});
	for (unsigned round = 0; round < 2; round++) {
		carry(patterned(100, 0), blank(100), 100);
		carry_long();
		carry(patterned(GPU_LENGTH, 0), host_blank(GPU_LENGTH), GPU_LENGTH);
		reset_device();
		carry(host_blank(8), host_blank(8), 8);
		cr_assert_null(gpu_choose(0));
	}
	cr_assert_geq(bytes_by(tested_path()), 4 * GPU_LENGTH);
	reset_device();
	close_all();
	cr_assert(!LOGGED("failed: CUDA_ERROR_CONTEXT") && !LOGGED("was reset"));
}

static void send_from_new_memory(int socket)
{
	place_payloads(ALL_ON_GPU);
	open_node(&b, (struct options){0});
	meet_over(&b, socket);
	void *from = gpu_allocate(GPU_LENGTH, false);

	for (unsigned round = 0; round < ROUNDS; round++, from = renew(from)) {
		fill(from, GPU_LENGTH, round);
		POST(fi_send(b.ep, from, GPU_LENGTH, NULL, b.peer, NULL));
		expect_entry(b.tx);
	}
	hear(socket, &(char){0}, 1);
}

Test(gpu_lifetime, the_same_holds_for_the_memory_of_another_process)
{
	struct child child = start_child(send_from_new_memory);

	place_payloads(ALL_ON_GPU);
	open_node(&a, (struct options){0});
	meet_over(&a, child.socket);
	void *to = blank(GPU_LENGTH);

	for (unsigned round = 0; round < ROUNDS; round++) {
		OK(fi_recv(a.ep, to, GPU_LENGTH, NULL, FI_ADDR_UNSPEC, NULL));
		expect_entry(a.rx);
		expect_pattern(to, GPU_LENGTH, round);
	}
	cr_assert_eq(stats_of(a.ep).device[tested_path()].bytes, ROUNDS * GPU_LENGTH);
	expect_transport(a.ep);
	tell(child.socket, "", 1);
	await_child(child);
}
