/* SPDX-License-Identifier: BSD-2-Clause */
/* One-sided operations that must fail, and leave both the memory and the lane as they were. */
#include "../support/window.h"

SUITE(refusal);

#define WRONG_KEY "the peer has no region with that key"
#define NOT_PERMITTED "the peer's region or endpoint does not permit that access"
#define OUT_OF_RANGE "the range does not lie within the peer's region"

#define SIZE (2 * LONG_LENGTH)

static const size_t lengths[] = {8, LONG_LENGTH};

static void expect_refusal(void *context, uint64_t flags, const char *reason)
{
	struct fi_cq_err_entry error = expect_error(a.tx, FI_EACCES);

	cr_assert_eq(error.op_context, context);
	cr_assert_eq(error.flags, flags);
	cr_assert_str_eq(fi_cq_strerror(a.tx, error.prov_errno, NULL, NULL, 0), reason);
}

/* The window holds pattern 1. Each operation ends `end` bytes into it. */
static void expect_refusals(struct window window, size_t end, uint64_t direction,
			    const char *reason)
{
	uint64_t address = window.address + end - 8;
	char *local = patterned(LONG_LENGTH, 2);

	for (size_t i = 0; i < COUNT(lengths); i++) {
		post_rma(local, lengths[i], window, end - lengths[i], direction);
		expect_refusal(local, FI_RMA | direction, reason);
	}
	if (direction == FI_WRITE)
		OK(fi_atomic(a.ep, local, 1, NULL, a.peer, address, window.key, FI_UINT64, FI_SUM,
			     local));
	else
		OK(fi_fetch_atomic(a.ep, NULL, 1, NULL, local, NULL, a.peer, address, window.key,
				   FI_UINT64, FI_ATOMIC_READ, local));
	expect_refusal(local, FI_ATOMIC | direction, reason);
	expect_pattern(local, LONG_LENGTH, 2);
	expect_pattern(window.bytes, SIZE, 1);
}

static void expect_refusals_both_ways(struct window window, size_t end, const char *reason)
{
	expect_refusals(window, end, FI_WRITE, reason);
	expect_refusals(window, end, FI_READ, reason);
}

static void expect_lane_intact(void)
{
	struct window window = open_window(blank(SIZE), SIZE, READ_WRITE);

	for (unsigned i = 0; i < COUNT(lengths); i++)
		expect_round_trip(window, lengths[i], i);
	EXPECT_RESULT(stats_of(a.ep).connection_errors, 0);
	EXPECT_RESULT(stats_of(target->ep).connection_errors, 0);
}

Test(refusal, of_a_wrong_key_or_a_closed_region)
{
	FOR_ALL_ROUTES(0) {
		struct window window = open_window(patterned(SIZE, 1), SIZE, READ_WRITE);

		for (unsigned bit = 0; bit < 64; bit += 21) {
			struct window forged = window;

			forged.key ^= (uint64_t)1 << bit;
			expect_refusals_both_ways(forged, SIZE, WRONG_KEY);
		}
		post_rma(blank(SIZE), SIZE, window, 0, FI_READ);
		expect_entry(a.tx);
		drive_for_ms(5);
		close_window(window);
		expect_refusals_both_ways(window, SIZE, WRONG_KEY);
		/* The same memory under a new key does not bring the old one back. */
		open_window(window.bytes, SIZE, READ_WRITE);
		expect_refusals_both_ways(window, SIZE, WRONG_KEY);
		expect_lane_intact();
	}
}

Test(refusal, of_an_access_that_the_region_does_not_permit)
{
	FOR_ALL_ROUTES(0) {
		struct window readable = open_window(patterned(SIZE, 1), SIZE, FI_REMOTE_READ);
		struct window writable = open_window(patterned(SIZE, 1), SIZE, FI_REMOTE_WRITE);
		struct window both[] = {readable, writable};
		uint64_t word = 1;

		expect_refusals(readable, SIZE, FI_WRITE, NOT_PERMITTED);
		expect_refusals(writable, SIZE, FI_READ, NOT_PERMITTED);
		for (size_t i = 0; i < COUNT(both); i++) {
			OK(fi_fetch_atomic(a.ep, &word, 1, NULL, &word, NULL, a.peer,
					   both[i].address, both[i].key, FI_UINT64, FI_SUM, NULL));
			expect_refusal(NULL, FI_ATOMIC | FI_READ, NOT_PERMITTED);
			expect_pattern(both[i].bytes, SIZE, 1);
		}
		expect_lane_intact();
	}
}

Test(refusal, of_an_access_that_the_endpoint_does_not_permit)
{
	FOR_BOTH_KEYS(.caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_REMOTE_READ) {
		struct window window = open_window(patterned(SIZE, 1), SIZE, READ_WRITE);
		char *in = blank(SIZE);

		expect_refusals(window, SIZE, FI_WRITE, NOT_PERMITTED);
		post_rma(in, SIZE, window, 0, FI_READ);
		expect_entry(a.tx);
		expect_pattern(in, SIZE, 1);
	}
}

Test(refusal, of_a_range_that_leaves_the_region)
{
	FOR_ALL_ROUTES(0) {
		struct window window = open_window(patterned(SIZE, 1), SIZE - 1, READ_WRITE);

		expect_refusals_both_ways(window, SIZE, OUT_OF_RANGE);
		/* These start before the region, and the second wraps around the address space. */
		expect_refusals_both_ways(window, 7, OUT_OF_RANGE);
		expect_refusals_both_ways(window, 4 - window.address, OUT_OF_RANGE);
		expect_lane_intact();
	}
}

Test(refusal, of_one_rma_iov_leaves_the_others_untouched_and_unreported)
{
	FOR_ALL_ROUTES(0) {
		struct window window = open_window(blank(SIZE), SIZE, READ_WRITE);

		for (size_t i = 0; i < 2 * COUNT(lengths); i++) {
			size_t length = lengths[i / 2];
			struct fi_rma_iov remote[] = {{window.address, length, window.key},
						      {window.address + SIZE, 1, window.key}};
			struct iovec local = {patterned(length + 1, 1), length + 1};

			OK(fi_writemsg(
				a.ep,
				&(struct fi_msg_rma){&local, NULL, 1, a.peer, remote, 2, NULL, 9},
				i % 2 ? FI_REMOTE_CQ_DATA : 0));
			expect_refusal(NULL, FI_RMA | FI_WRITE, OUT_OF_RANGE);
		}
		expect_blank(window.bytes, SIZE);
		EXPECT_RESULT(fi_cq_read(target->rx, NULL, 0), -FI_EAGAIN);
	}
}

static struct window open_keyed_window(const char *auth_key)
{
	struct iovec memory = {patterned(SIZE, 1), SIZE};
	struct fi_mr_attr attr = {.mr_iov = &memory,
				  .iov_count = 1,
				  .access = READ_WRITE,
				  .requested_key = *auth_key,
				  .auth_key = (uint8_t *)auth_key,
				  .auth_key_size = strlen(auth_key)};
	struct window window = {.bytes = memory.iov_base};

	OK(fi_mr_regattr(target->domain, &attr, 0, &window.mr));
	window.address = target->options.mr_mode ? (uintptr_t)window.bytes : 0;
	window.key = fi_mr_key(window.mr);
	return window;
}

Test(refusal, of_a_region_with_another_auth_key)
{
	FOR_ALL_ROUTES(.auth_key = "ours") {
		struct window ours = open_keyed_window("ours"),
			      theirs = open_keyed_window("theirs");

		expect_refusals_both_ways(theirs, SIZE, NOT_PERMITTED);
		expect_round_trip(ours, SIZE, 2);
		expect_lane_intact();
		OK(fi_close(&ours.mr->fid));
		OK(fi_close(&theirs.mr->fid));
	}
}

Test(refusal, among_other_operations_fails_only_its_own)
{
	FOR_BOTH_KEYS(0) {
		struct window window = open_window(blank(64), 64, READ_WRITE);
		char *out = patterned(64, 1);

		for (size_t i = 0; i < 64; i++)
			post_rma(out + i, 1, window, i % 5 ? i : 64, FI_WRITE);
		OK(fi_inject_write(a.ep, out, 1, a.peer, window.address + 64, window.key));
		for (size_t i = 0; i < 64; i++) {
			if (i % 5)
				cr_assert_eq(expect_entry(a.tx).op_context, out + i);
			else
				expect_refusal(out + i, FI_RMA | FI_WRITE, OUT_OF_RANGE);
			cr_assert_eq(window.bytes[i], i % 5 ? out[i] : 0);
		}
		expect_refusal(NULL, FI_RMA | FI_WRITE, OUT_OF_RANGE);
	}
}

Test(refusal, of_a_malformed_call_comes_at_once)
{
	struct iovec local[5] = {{blank(8), 8}};
	struct fi_rma_iov remote[5] = {{0, 7, 0}};
	struct fid_mr *mr;
	struct window window;

	open_route(SELF_CALLER_KEYS, (struct options){.caps = FI_MSG | FI_TAGGED | FI_RMA |
							      FI_WRITE | FI_REMOTE_WRITE});
	window = open_window(blank(8), 8, READ_WRITE);
	EXPECT_RESULT(fi_writemsg(a.ep,
				  &(struct fi_msg_rma){local, NULL, 1, a.peer, remote, 1, NULL, 0},
				  0),
		      -FI_EINVAL);
	remote->len = 8;
	EXPECT_RESULT(fi_writemsg(a.ep,
				  &(struct fi_msg_rma){local, NULL, 5, a.peer, remote, 1, NULL, 0},
				  0),
		      -FI_EINVAL);
	EXPECT_RESULT(fi_writemsg(a.ep,
				  &(struct fi_msg_rma){local, NULL, 1, a.peer, remote, 5, NULL, 0},
				  0),
		      -FI_EINVAL);
	EXPECT_RESULT(fi_write(a.ep, NULL, 0, NULL, a.peer + 1, 0, window.key, NULL), -FI_EINVAL);
	EXPECT_RESULT(fi_read(a.ep, NULL, 0, NULL, a.peer, 0, window.key, NULL), -FI_EOPNOTSUPP);
	EXPECT_RESULT(fi_mr_reg(a.domain, local, 8, READ_WRITE, 0, window.key, 0, &mr, NULL),
		      -FI_ENOKEY);
	EXPECT_RESULT(fi_mr_reg(a.domain, local, SIZE_MAX, READ_WRITE, 0, 1, 0, &mr, NULL),
		      -FI_EINVAL);
	expect_tx_silence(&a);
}

/* Whether the one operation that is under way succeeds. */
static bool outcome(void)
{
	struct fi_cq_tagged_entry entry;
	ssize_t count;

	AWAIT((count = fi_cq_read(a.tx, &entry, 1)) != -FI_EAGAIN);
	if (count != 1)
		EXPECT_RESULT(fi_cq_readerr(a.tx, &(struct fi_cq_err_entry){0}, 0), 1);
	return count == 1;
}

static void close_after(unsigned rounds, uint64_t direction)
{
	const size_t length = 512 * KIB;
	struct window window = open_window(patterned(length, 1), length, READ_WRITE);
	char *local = patterned(length, 2);
	uint64_t cuts = stats_of(b.ep).connection_errors;
	bool was_written;

	post_rma(local, length, window, 0, direction);
	while (rounds--)
		drive_all();
	close_window(window);
	was_written = !memcmp(window.bytes, local, length);
	memset(window.bytes, 0, length);
	if (outcome() && direction == FI_READ)
		expect_pattern(local, length, 1);
	else if (direction == FI_WRITE && fi_cntr_read(a.writes))
		cr_assert(was_written, "a write succeeded whose bytes had not arrived");
	/*
	 * A read can succeed although the target, tired of waiting for word of that, cut the lane.
	 * What we post before our side knows of the cut fails with it, so a message goes first.
	 */
	if (stats_of(b.ep).connection_errors > cuts) {
		OK(fi_sendmsg(a.ep, &(struct fi_msg){.addr = a.peer}, FI_DELIVERY_COMPLETE));
		outcome();
	}
	expect_blank(window.bytes, length);
	OK(fi_cntr_set(a.writes, 0));
}

Test(refusal, closing_a_region_in_mid_transfer_ends_all_use_of_its_memory)
{
	setenv("FI_WEFT_LINGER", "30ms", 1);
	/* Through the ring, a transfer takes many rounds. */
	setenv("FI_WEFT_SHM_DIRECT_COPY", "no", 1);
	FOR_BOTH_KEYS(.counters = true) {
		for (unsigned i = 0; i < 6; i++) {
			close_after(i / 2 * 2, i % 2 ? FI_READ : FI_WRITE);
			expect_round_trip(open_window(blank(SIZE), SIZE, READ_WRITE), SIZE, i);
			OK(fi_cntr_set(a.writes, 0));
		}
	}
}

Test(refusal, closing_a_region_waits_for_a_transfer_that_is_moving)
{
	setenv("FI_WEFT_LINGER", "60", 1);
	setenv("FI_WEFT_SHM_DIRECT_COPY", "no", 1);
	for (enum route route = RDM_CALLER_KEYS; route <= MSG_CALLER_KEYS; route += 2) {
		struct window window;

		open_route(route, (struct options){.progress = FI_PROGRESS_AUTO});
		window = open_window(blank(2 * MIB), 2 * MIB, READ_WRITE);
		OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		post_rma(patterned(2 * MIB, 1), 2 * MIB, window, 0, FI_WRITE);
		/* The message is behind the write's request, but does not wait for its data. */
		OK(fi_inject(a.ep, NULL, 0, a.peer));
		expect_entry(b.rx);
		close_window(window);
		expect_pattern(window.bytes, 2 * MIB, 1);
		expect_entry(a.tx);
		expect_lane_intact();
		close_all();
	}
}
