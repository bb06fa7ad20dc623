/* SPDX-License-Identifier: BSD-2-Clause */
/* Which path each kind of buffer takes, and what kernels see afterwards. */
#include "gpu.h"

SUITE(gpu_paths);

Test(gpu_paths, long_messages_writes_and_reads_take_the_one_under_test)
{
	place_payloads(ALL_ON_GPU);
	FOR_RELIABLE_PAIRS() {
		carry_long();
		expect_path(tested_path());
	}
	FOR_BOTH_KEYS(0) {
		expect_round_trip(open_window(blank(GPU_LENGTH), GPU_LENGTH, READ_WRITE),
				  GPU_LENGTH, 1);
		expect_path(tested_path());
	}
}

Test(gpu_paths, a_short_message_is_copied_once_on_each_side)
{
	open_gpu_pair((struct options){0});
	carry(patterned(100, 0), blank(100), 100);
	cr_assert_eq(bytes_by(FI_WEFT_DEVICE_COPIED), 200);
}

Test(gpu_paths, the_longest_datagram_is_copied)
{
	open_gpu_pair((struct options){.type = FI_EP_DGRAM});
	size_t length = a.info->ep_attr->max_msg_size;

	carry(patterned(length, 0), blank(length), length);
	cr_assert_eq(bytes_by(FI_WEFT_DEVICE_COPIED), 2 * length);
}

static void *on_second_gpu(size_t length)
{
	cr_assert_null(gpu_choose(1));
	void *buffer = blank(length);
	cr_assert_null(gpu_choose(0));
	return buffer;
}

static void carry_vectors(size_t unit, void *(*third_place)(size_t))
{
	char *whole = host_blank(6 * unit);
	struct iovec from[] = {{host_blank(unit), unit},
			       {blank(2 * unit), 2 * unit},
			       {third_place(3 * unit), 3 * unit}};
	struct iovec to[] = {{third_place(2 * unit), 2 * unit},
			     {host_blank(3 * unit), 3 * unit},
			     {blank(unit), unit}};

	fill(whole, 6 * unit, 1);
	for (size_t i = 0, offset = 0; i < COUNT(from); offset += from[i++].iov_len)
		copy_bytes(from[i].iov_base, whole + offset, from[i].iov_len);
	OK(fi_recvv(b.ep, to, NULL, COUNT(to), FI_ADDR_UNSPEC, NULL));
	OK(fi_sendv(a.ep, from, NULL, COUNT(from), a.peer, NULL));
	cr_assert_eq(expect_entry(b.rx).len, 6 * unit);
	for (size_t i = 0, offset = 0; i < COUNT(to); offset += to[i++].iov_len)
		expect_same(to[i].iov_base, whole + offset, to[i].iov_len);
	expect_entry(a.tx);
}

Test(gpu_paths, a_vector_may_mix_host_and_device_memory)
{
	open_gpu_pair((struct options){0});
	carry_vectors(7, host_blank);
	carry_vectors(3001, blank);
	carry_vectors(100 * KIB + 1, blank);
}

Test(gpu_paths, on_the_double_a_transfer_may_involve_two_gpus)
{
	open_gpu_pair((struct options){0});
	carry_vectors(7, on_second_gpu);
	carry_vectors(100 * KIB + 1, on_second_gpu);
	carry(on_second_gpu(GPU_LENGTH), blank(GPU_LENGTH), GPU_LENGTH);
}

Test(gpu_paths, managed_memory_is_staged)
{
	place_payloads(ALL_ON_GPU);
	FOR_BOTH_KEYS(0) {
		char *from = gpu_allocate(GPU_LENGTH, true), *to = gpu_allocate(GPU_LENGTH, true);

		carry(from, to, 100);
		carry(from, to, GPU_LENGTH);
		expect_path(FI_WEFT_DEVICE_STAGED);
		expect_round_trip(open_window(to, GPU_LENGTH, READ_WRITE), GPU_LENGTH, 1);
	}
}

Test(gpu_paths, on_the_double_descriptors_spare_the_questions_to_the_driver)
{
	open_gpu_pair((struct options){.mr_mode = FI_MR_HMEM});
	char *out = patterned(100, 1), *in = blank(100), word[8] = "";
	void *source = fi_mr_desc(register_memory(&a, out, 100, FI_SEND)),
	     *destination = fi_mr_desc(register_memory(&b, in, 100, FI_RECV));
	unsigned long questions = DOUBLE(uses)("PointerGetAttributes");

	OK(fi_recv(b.ep, in, 100, destination, FI_ADDR_UNSPEC, NULL));
	OK(fi_recv(b.ep, word, sizeof(word), NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_send(a.ep, out, 100, source, a.peer, NULL));
	OK(fi_send(a.ep, "host", 5, NULL, a.peer, NULL));
	expect_entries(b.rx, 2);
	cr_assert_eq(DOUBLE(uses)("PointerGetAttributes"), questions);
	expect_pattern(in, 100, 1);
	cr_assert_str_eq(word, "host");
}

Test(gpu_paths, more_transfers_than_stages_all_arrive)
{
	enum {
		MESSAGES = 80
	};
	const size_t length = 40 * KIB;
	char *in[MESSAGES];

	open_gpu_pair((struct options){0});
	for (unsigned i = 0; i < MESSAGES; i++)
		OK(fi_send(a.ep, patterned(length, i), length, NULL, a.peer, NULL));
	await_arrival(&a, &b);
	for (unsigned i = 0; i < MESSAGES; i++)
		OK(fi_recv(b.ep, in[i] = blank(length), length, NULL, FI_ADDR_UNSPEC, NULL));
	expect_entries(b.rx, MESSAGES);
	for (unsigned i = 0; i < MESSAGES; i++)
		expect_pattern(in[i], length, i);
	expect_entries(a.tx, MESSAGES);
}

Test(gpu_paths, on_the_double_each_allocation_is_made_to_finish_its_copies)
{
	open_gpu_pair((struct options){0});
	char *from = patterned(8, 0), *to = blank(8);

	carry(from, to, 8);
	carry(from, to, 8);
	cr_assert_eq(DOUBLE(uses)("PointerSetAttribute"), 2);
}

static void send_what_was_just_copied(CUdeviceptr from, size_t length)
{
	char *bytes = host_blank(length), *to = host_blank(length);

	for (unsigned seed = 1; seed <= 2; seed++) {
		fill(bytes, length, seed);
		OK(fi_recv(b.ep, to, length, NULL, FI_ADDR_UNSPEC, NULL));
		OK(DRIVER(cuMemcpyHtoD_v2)(from, bytes, length));
		OK(fi_send(a.ep, (void *)(uintptr_t)from, length, NULL, a.peer, NULL));
		expect_entry(b.rx);
		expect_pattern(to, length, seed);
		expect_entry(a.tx);
	}
}

Test(gpu_paths, a_send_has_the_bytes_of_a_synchronous_copy_before_it)
{
	open_gpu_pair((struct options){0});
	enter_context();
	for (int is_pooled = 0; is_pooled < 2; is_pooled++)
		for (size_t length = 8; length <= 80000; length *= 10000) {
			CUdeviceptr from = (uintptr_t)blank(length);

			if (is_pooled) {
				OK(DRIVER(cuMemAllocAsync)(&from, length, NULL));
				OK(DRIVER(cuStreamSynchronize)(NULL));
			}
			send_what_was_just_copied(from, length);
		}
}

static void pass_a_stalled_copy(void *from, void *to)
{
	fill(from, GPU_LENGTH, 1);
	setenv("WEFT_DOUBLE_STALLS", "yes", 1);
	OK(fi_trecv(b.ep, to, GPU_LENGTH, NULL, FI_ADDR_UNSPEC, 0, 0, to));
	OK(fi_tsend(a.ep, from, GPU_LENGTH, NULL, a.peer, 0, from));
	for (unsigned i = 0; i < 20; i++)
		carry(patterned(100, 0), blank(100), 100);
	drive_for_ms(20);
	expect_no_entry(b.rx);
	unsetenv("WEFT_DOUBLE_STALLS");
	cr_assert_eq(expect_entry(b.rx).op_context, to);
	cr_assert_eq(expect_entry(a.tx).op_context, from);
	expect_pattern(to, GPU_LENGTH, 1);
}

Test(gpu_paths, on_the_double_other_transfers_go_on_while_a_copy_runs)
{
	if (tested_path() == FI_WEFT_DEVICE_NIC)
		setenv("FI_HMEM_DISABLE_P2P", "yes", 1);
	open_gpu_pair((struct options){0});
	pass_a_stalled_copy(blank(GPU_LENGTH), blank(GPU_LENGTH));
	pass_a_stalled_copy(blank(GPU_LENGTH), host_blank(GPU_LENGTH));
	pass_a_stalled_copy(host_blank(GPU_LENGTH), blank(GPU_LENGTH));
	cr_assert_eq(DOUBLE(uses)("EventSynchronize"), 0);
}

/* The strict device checks which read follows each write. */
Test(gpu_paths, writes_to_a_gpu_are_confirmed_by_reading_it)
{
	place_payloads(ALL_ON_GPU);
	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	struct window device = open_window(blank(4 * KIB), 4 * KIB, READ_WRITE),
		      host = open_window(host_blank(8), 8, READ_WRITE),
		      write_only = open_window(blank(8), 8, FI_REMOTE_WRITE);
	char *bytes = host_blank(4 * KIB);

	fill(bytes, 4 * KIB, 1);
	for (size_t offset = 0; offset < 4 * KIB; offset += 128) {
		post_rma(bytes + offset, 128, device, offset, FI_WRITE | FI_MORE);
		post_rma(bytes, 8, offset % 256 ? host : write_only, 0, FI_WRITE);
	}
	expect_entries(a.tx, 64);
	OK(fi_writedata(a.ep, bytes, 8, NULL, 7, a.peer, device.address, device.key, NULL));
	cr_assert_eq(expect_entry(b.rx).data, 7);
	expect_entry(a.tx);
	expect_pattern(device.bytes, 4 * KIB, 1);
	expect_pattern(write_only.bytes, 8, 1);
	cr_assert_eq(stats_of(a.ep).direct_operations, tested_path() == FI_WEFT_DEVICE_NIC ? 49
						       : over_verbs()			   ? 16
											   : 0);
}

Test(gpu_paths, on_the_double_a_flush_follows_what_a_nic_writes_where_it_must)
{
	place_payloads(ALL_ON_GPU);
	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	carry_long();
	cr_assert_eq(DOUBLE(uses)("FlushGPUDirectRDMAWrites"), 0);
	close_all();

	setenv("WEFT_DOUBLE_LACKS", "ordering", 1);
	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	carry_long();
	expect_round_trip(open_window(blank(GPU_LENGTH), GPU_LENGTH, READ_WRITE), GPU_LENGTH, 1);
	cr_assert_eq(DOUBLE(uses)("FlushGPUDirectRDMAWrites"),
		     tested_path() == FI_WEFT_DEVICE_NIC ? 3 : 0);
}

Test(gpu_paths, on_the_double_no_nic_writes_what_cannot_be_flushed)
{
	setenv("WEFT_DOUBLE_LACKS", "ordering flush", 1);
	open_gpu_pair((struct options){0});
	carry_long();
	cr_assert_eq(bytes_by(FI_WEFT_DEVICE_NIC), 0);
}

static void fail_copies_of(void *from, void *to, size_t length)
{
	setenv("WEFT_DOUBLE_FAILS", "MemcpyAsync", 1);
	OK(fi_recv(b.ep, to, length, NULL, FI_ADDR_UNSPEC, to));
	OK(fi_send(a.ep, from, length, NULL, a.peer, from));
}

Test(gpu_paths, on_the_double_a_failed_copy_fails_only_its_operation)
{
	setenv("FI_HMEM_DISABLE_P2P", "1", 1);
	open_gpu_pair((struct options){0});
	char *device = blank(GPU_LENGTH), *host = host_blank(GPU_LENGTH);

	fail_copies_of(host, device, 8);
	cr_assert_eq(expect_error(b.rx, FI_EIO).op_context, device);
	expect_entry(a.tx);
	fail_copies_of(device, host, GPU_LENGTH);
	cr_assert_eq(expect_error(a.tx, FI_EIO).op_context, device);
	cr_assert_eq(expect_error(b.rx, FI_EREMOTEIO).op_context, host);
	EXPECT_RESULT(fi_inject(a.ep, device, 8, a.peer), -FI_EIO);
	fail_copies_of(host, device, GPU_LENGTH);
	cr_assert_eq(expect_error(b.rx, FI_EIO).op_context, device);
	AWAIT(fi_cq_read(a.tx, &(struct fi_cq_tagged_entry){0}, 1) == 1 ||
	      fi_cq_readerr(a.tx, &(struct fi_cq_err_entry){0}, 0) == 1);
	cr_assert(LOGGED("cuMemcpyAsync failed"));
	unsetenv("WEFT_DOUBLE_FAILS");
	carry_long();
	expect_connections(a.ep, 1);
}
