/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads and writes: their data, their completions and their counts. */
#include "../support/window.h"

SUITE(rma);

static void expect_completion(void *context, uint64_t flags)
{
	struct fi_cq_tagged_entry entry = expect_entry(a.tx);

	cr_assert_eq(entry.op_context, context);
	cr_assert_eq(entry.flags, flags);
}

static void write_and_read_inside(size_t length, bool with_descriptors)
{
	const size_t margin = 13, size = length + 2 * margin;
	struct window window = open_window(blank(size), size, READ_WRITE);
	char *out = patterned(length, 1), *in = blank(length + margin);
	void *out_descriptor = NULL, *in_descriptor = NULL;

	if (with_descriptors) {
		out_descriptor = fi_mr_desc(register_memory(&a, out, length, FI_WRITE));
		in_descriptor = fi_mr_desc(register_memory(&a, in, length, FI_READ));
	}
	OK(fi_write(a.ep, out, length, out_descriptor, a.peer, window.address + margin, window.key,
		    out));
	expect_completion(out, FI_RMA | FI_WRITE);
	expect_blank(window.bytes, margin);
	expect_pattern(window.bytes + margin, length, 1);
	expect_blank(window.bytes + margin + length, margin);
	OK(fi_read(a.ep, in, length, in_descriptor, a.peer, window.address + margin, window.key,
		   in));
	expect_completion(in, FI_RMA | FI_READ);
	expect_pattern(in, length, 1);
	expect_blank(in + length, margin);
}

Test(rma, each_length_moves_exactly_its_bytes)
{
	const size_t lengths[] = {0, 1, 200, SHORT_LENGTH, SHORT_LENGTH + 1, 300 * KIB + 1};

	FOR_ALL_ROUTES(0) {
		for (size_t i = 0; i < COUNT(lengths); i++)
			write_and_read_inside(lengths[i], false);
		write_and_read_inside(LONG_LENGTH, true);
		EXPECT_RESULT(fi_cq_read(target->rx, NULL, 0), -FI_EAGAIN);
	}
}

/* Both sides have four segments, one of them empty, and no cut is in the same place as another. */
static void scatter_and_gather(size_t unit)
{
	const size_t length = 8 * unit;
	struct window first = open_window(blank(length), length, READ_WRITE);
	struct window second = open_window(blank(length), length, READ_WRITE);
	char *out = patterned(length, 2), *in = blank(length);
	struct iovec from[] = {
		{out, 1}, {NULL, 0}, {out + 1, 5 * unit}, {out + 1 + 5 * unit, 3 * unit - 1}};
	struct iovec to[] = {
		{in, unit}, {in + unit, 2 * unit}, {in + 3 * unit, 5 * unit}, {NULL, 0}};
	struct fi_rma_iov remote[] = {{first.address + 6 * unit, 2 * unit, first.key},
				      {second.address, 4 * unit, second.key},
				      {second.address, 0, second.key},
				      {first.address, 2 * unit, first.key}};

	OK(fi_writemsg(a.ep, &(struct fi_msg_rma){from, NULL, 4, a.peer, remote, 4, out, 0}, 0));
	expect_completion(out, FI_RMA | FI_WRITE);
	expect_same(first.bytes + 6 * unit, out, 2 * unit);
	expect_same(second.bytes, out + 2 * unit, 4 * unit);
	expect_same(first.bytes, out + 6 * unit, 2 * unit);
	expect_blank(first.bytes + 2 * unit, 4 * unit);
	expect_blank(second.bytes + 4 * unit, 4 * unit);
	OK(fi_readmsg(a.ep, &(struct fi_msg_rma){to, NULL, 4, a.peer, remote, 4, in, 0}, 0));
	expect_completion(in, FI_RMA | FI_READ);
	expect_pattern(in, length, 2);

	wipe(in, length);
	OK(fi_writev(a.ep, from, NULL, 4, a.peer, second.address, second.key, out));
	expect_completion(out, FI_RMA | FI_WRITE);
	OK(fi_readv(a.ep, to, NULL, 4, a.peer, second.address, second.key, in));
	expect_completion(in, FI_RMA | FI_READ);
	expect_pattern(in, length, 2);
}

Test(rma, vectors_may_be_cut_differently_on_the_two_sides)
{
	FOR_ALL_ROUTES(0) {
		scatter_and_gather(SHORT_LENGTH / 8);
		scatter_and_gather(9001);
	}
}

static void expect_remote_data(uint64_t data, size_t length)
{
	struct fi_cq_tagged_entry entry = expect_entry(target->rx);

	cr_assert_eq(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	cr_assert(entry.data == data && entry.len == length && !entry.op_context);
}

Test(rma, remote_data_follows_the_bytes_and_takes_no_receive)
{
	const size_t lengths[] = {0, SHORT_LENGTH, LONG_LENGTH};

	FOR_ALL_ROUTES(0) {
		struct window window = open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE);

		OK(fi_recv(target->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &window));
		for (unsigned i = 0; i < COUNT(lengths); i++) {
			OK(fi_writedata(a.ep, patterned(lengths[i], i), lengths[i], NULL,
					UINT64_MAX - i, a.peer, window.address, window.key, NULL));
			expect_remote_data(UINT64_MAX - i, lengths[i]);
			expect_pattern(window.bytes, lengths[i], i);
			expect_entry(a.tx);
		}
		OK(fi_inject_writedata(a.ep, "data", 5, 7, a.peer, window.address, window.key));
		expect_remote_data(7, 5);
		expect_same(window.bytes, "data", 5);
		OK(fi_inject(a.ep, NULL, 0, a.peer));
		cr_assert_eq(expect_entry(target->rx).op_context, &window);
	}
}

Test(rma, injects_give_the_buffer_back_at_once_and_are_only_counted)
{
	enum {
		INJECTS = 100
	};

	as_if_stopped();
	FOR_ALL_ROUTES(.counters = true) {
		size_t size = a.info->tx_attr->inject_size;
		struct window window =
			open_window(blank(INJECTS * size), INJECTS * size, READ_WRITE);
		char *out = patterned(size + 1, 0);

		for (unsigned i = 0; i < INJECTS; i++) {
			fill(out, size, i);
			OK(fi_inject_write(a.ep, out, size, a.peer, window.address + i * size,
					   window.key));
		}
		wipe(out, size);
		AWAIT(fi_cntr_read(a.writes) == INJECTS);
		for (unsigned i = 0; i < INJECTS; i++)
			expect_pattern(window.bytes + i * size, size, i);
		EXPECT_RESULT(fi_cq_read(a.tx, NULL, 0), -FI_EAGAIN);
		EXPECT_RESULT(
			fi_inject_write(a.ep, out, size + 1, a.peer, window.address, window.key),
			-FI_EMSGSIZE);
	}
}

/* Returns once the operation has completed, with the target paused again. */
static void expect_to_need_target(bool needed)
{
	if (needed)
		expect_marker_next(a.ep, a.peer, a.tx, FI_TRANSMIT_COMPLETE);
	b.paused = !needed;
	expect_entry(a.tx);
	b.paused = true;
}

/* On Soft-iWARP the agent stands in for the NIC, but only under the provider's keys. */
static bool is_served_unasked(void)
{
	return route_bypasses_target() &&
	       (!on_soft_iwarp() || a.info->domain_attr->mr_mode & FI_MR_PROV_KEY);
}

Test(rma, completion_waits_for_the_target_unless_the_nics_do_the_work)
{
	as_if_stopped();
	FOR_ROUTES_TO_B(0) {
		struct window window = open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE);
		char *in = blank(LONG_LENGTH);

		b.paused = true;
		post_rma(patterned(8, 1), 8, window, 0, FI_WRITE | FI_DELIVERY_COMPLETE);
		expect_to_need_target(!is_served_unasked());
		expect_pattern(window.bytes, 8, 1);
		post_rma(patterned(LONG_LENGTH, 2), LONG_LENGTH, window, 0,
			 FI_WRITE | FI_DELIVERY_COMPLETE);
		expect_to_need_target(!is_served_unasked());
		expect_pattern(window.bytes, LONG_LENGTH, 2);
		post_rma(in, LONG_LENGTH, window, 0, FI_READ);
		expect_to_need_target(!is_served_unasked());
		expect_pattern(in, LONG_LENGTH, 2);
		b.paused = false;
	}
}

Test(rma, many_at_once_each_complete_once)
{
	enum {
		OPERATIONS = 400
	};
	const size_t slot = SHORT_LENGTH + 8, size = OPERATIONS * slot;

	FOR_BOTH_KEYS(0) {
		struct window window = open_window(patterned(size, 1), size, READ_WRITE);
		char *local = patterned(size, 2), *expected = patterned(size, 1);
		bool completed[OPERATIONS] = {false};

		for (size_t i = 0; i < OPERATIONS; i++) {
			size_t length = i % 3 ? slot : 100;

			if (i % 2)
				copy_bytes(expected + i * slot, local + i * slot, length);
			post_rma(local + i * slot, length, window, i * slot,
				 i % 2 ? FI_WRITE : FI_READ);
		}
		for (size_t i = 0; i < OPERATIONS; i++) {
			size_t offset = (size_t)((char *)expect_entry(a.tx).op_context - local);

			cr_assert_not(completed[offset / slot]);
			completed[offset / slot] = true;
			expect_same(local + offset, expected + offset,
				    offset / slot % 3 ? slot : 100);
		}
		expect_same(window.bytes, expected, size);
	}
}

/* More segments of 4096 bytes than a send queue holds. */
#define SEGMENTED_LENGTH (600 * KIB + 1)

static void write_and_read_in_segments(void)
{
	expect_round_trip(open_window(blank(SEGMENTED_LENGTH), SEGMENTED_LENGTH, READ_WRITE),
			  SEGMENTED_LENGTH, 1);
}

static void send_in_segments(void)
{
	char *in = blank(SEGMENTED_LENGTH);

	OK(fi_recv(b.ep, in, SEGMENTED_LENGTH, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_send(a.ep, patterned(SEGMENTED_LENGTH, 2), SEGMENTED_LENGTH, NULL, a.peer, NULL));
	cr_assert_eq(expect_entry(b.rx).len, SEGMENTED_LENGTH);
	expect_entry(a.tx);
	expect_pattern(in, SEGMENTED_LENGTH, 2);
}

Test(rma, over_verbs_transfers_are_cut_to_the_limit)
{
	setenv("FI_WEFT_VERBS_MAX_TRANSFER", "4096", 1);
	FOR_BOTH_KEYS(0) {
		uint64_t packets = device_packets();

		write_and_read_in_segments();
		/* Uncut, a read would take one request, and a packet for every 4096 bytes of it. */
		cr_assert_geq(device_packets() - packets, 3 * (SEGMENTED_LENGTH / 4096));
		send_in_segments();
	}
}

Test(rma, over_shm_transfers_take_the_ring_where_they_must)
{
	setenv("FI_WEFT_SHM_DIRECT_COPY", "no", 1);
	FOR_BOTH_KEYS(0) {
		write_and_read_in_segments();
		send_in_segments();
	}
}

static struct fid_cntr *count_writes_to(struct window first, struct window second)
{
	struct fid_cntr *counter;

	OK(fi_cntr_open(target->domain, &(struct fi_cntr_attr){0}, &counter, NULL));
	OK(fi_mr_bind(first.mr, &counter->fid, FI_REMOTE_WRITE));
	OK(fi_mr_bind(second.mr, &counter->fid, FI_REMOTE_WRITE));
	return counter;
}

/* Four that only write, one that writes and fetches, three that only read, and one that fails. */
static void post_one_of_each(struct window first, struct window second)
{
	static const uint64_t one = 1;
	struct fi_rma_iov both[] = {{first.address, LONG_LENGTH, first.key},
				    {second.address, LONG_LENGTH, second.key}};
	struct iovec whole = {blank(2 * LONG_LENGTH), 2 * LONG_LENGTH};

	post_rma(blank(8), 8, first, 0, FI_WRITE);
	OK(fi_writemsg(a.ep, &(struct fi_msg_rma){&whole, NULL, 1, a.peer, both, 2, NULL, 0}, 0));
	OK(fi_inject_write(a.ep, &one, 8, a.peer, first.address, first.key));
	OK(fi_inject_atomic(a.ep, &one, 1, a.peer, first.address, first.key, FI_UINT64, FI_SUM));
	OK(fi_fetch_atomic(a.ep, &one, 1, NULL, blank(8), NULL, a.peer, first.address, first.key,
			   FI_UINT64, FI_SUM, NULL));
	OK(fi_fetch_atomic(a.ep, NULL, 1, NULL, blank(8), NULL, a.peer, first.address, first.key,
			   FI_UINT64, FI_ATOMIC_READ, NULL));
	post_rma(blank(8), 8, first, 0, FI_READ);
	post_rma(blank(LONG_LENGTH), LONG_LENGTH, first, 0, FI_READ);
	post_rma(blank(8), 8, first, LONG_LENGTH, FI_WRITE);
	expect_error(a.tx, FI_EACCES);
	AWAIT(fi_cntr_read(a.writes) == 4 && fi_cntr_read(a.reads) == 4);
}

Test(rma, the_counters_of_both_endpoints_count_an_operation_once)
{
	FOR_ALL_ROUTES(.caps = COUNTING_CAPS, .counters = true, .remote_counters = true,
		       .selective = true) {
		post_one_of_each(open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE),
				 open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE));
		AWAIT(fi_cntr_read(target->remote_reads) + fi_cntr_read(target->remote_writes) >=
		      8);
		expect_tx_silence(&a);
		EXPECT_RESULT(fi_cntr_read(a.writes), 4);
		EXPECT_RESULT(fi_cntr_read(a.reads), 4);
		EXPECT_RESULT(fi_cntr_read(target->remote_writes), 4);
		EXPECT_RESULT(fi_cntr_read(target->remote_reads), 4);
		cr_assert(fi_cntr_readerr(a.writes) == 1 && !fi_cntr_readerr(a.reads));
		cr_assert(fi_cntr_read(a.sent) == MARKER && !fi_cntr_read(target->received));
	}
}

Test(rma, a_counter_of_regions_counts_each_change_once)
{
	FOR_ALL_ROUTES(.caps = COUNTING_CAPS, .counters = true, .selective = true) {
		struct window first = open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE);
		struct window second = open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE);
		struct fid_cntr *changes = count_writes_to(first, second);

		post_one_of_each(first, second);
		expect_round_trip(open_window(blank(8), 8, READ_WRITE), 8, 1);
		EXPECT_RESULT(fi_cntr_read(changes), 5);
		EXPECT_RESULT(fi_close(&changes->fid), -FI_EBUSY);
		close_window(first);
		close_window(second);
		OK(fi_close(&changes->fid));
	}
}
