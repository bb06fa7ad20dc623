/* SPDX-License-Identifier: BSD-2-Clause */
/* A region that closes under an operation whose initiator does not poll. */
#include "../support/window.h"

SUITE(closing);

#define LENGTH (over_verbs() ? SHORT_LENGTH + 1 : LONGEST_PUSH + 1)

/* Returns the operation's error, or 0. The region's memory is reused as soon as it has closed. */
static int close_under(char *local, size_t length, uint64_t direction)
{
	struct window window = open_window(patterned(length, 1), length, READ_WRITE);
	uint64_t seen = traffic_of(b.ep).received[FI_WEFT_ONE_SIDED].messages;
	struct fi_cq_err_entry error = {0};
	struct fi_cq_tagged_entry entry;
	ssize_t count;

	post_rma(local, length, window, 0, direction);
	a.paused = true;
	if (route_bypasses_target())
		drive_for_ms(20);
	else
		AWAIT(traffic_of(b.ep).received[FI_WEFT_ONE_SIDED].messages > seen);
	close_window(window);
	memset(window.bytes, 0, length);
	a.paused = false;
	AWAIT((count = fi_cq_read(a.tx, &entry, 1)) != -FI_EAGAIN);
	if (count != 1)
		EXPECT_RESULT(fi_cq_readerr(a.tx, &error, 0), 1);
	await_arrival(&a, &b);
	expect_blank(window.bytes, length);
	return error.err;
}

static void expect_only_the_operation_to_fail(size_t length, uint64_t direction)
{
	fi_addr_t source = b.options.type == FI_EP_RDM ? b.peer : FI_ADDR_UNSPEC;

	OK(fi_trecv(b.ep, NULL, 0, NULL, source, 1, 0, &b));
	char *local = blank(length);
	int error = close_under(local, length, direction);
	/* A target may get a write's bytes by itself, or have sent a read's without being asked. */
	if (!error && direction == FI_READ &&
	    (over_tcp() || (over_shm() && length <= LONGEST_PUSH)))
		expect_pattern(local, length, 1);
	else
		cr_assert(error == FI_EACCES || (!error && direction == FI_WRITE), "it gave %d",
			  error);
	OK(fi_tinject(a.ep, NULL, 0, a.peer, 1));
	cr_assert_eq(expect_entry(b.rx).op_context, &b);
	expect_round_trip(open_window(blank(length), length, READ_WRITE), length, 2);
	expect_connections(a.ep, 1);
	expect_connections(b.ep, 1);
}

Test(closing, a_region_under_a_read_spares_a_directed_receive)
{
	as_if_stopped();
	open_route(RDM_CALLER_KEYS, (struct options){.caps = ONE_SIDED_CAPS | FI_DIRECTED_RECV});
	expect_only_the_operation_to_fail(LENGTH, FI_READ);
}

static void try_each_kind(void)
{
	as_if_stopped();
	setenv("FI_WEFT_LINGER", "1s", 1);
	FOR_ROUTES_TO_B(0) {
		expect_only_the_operation_to_fail(LENGTH, FI_READ);
		expect_only_the_operation_to_fail(LONG_LENGTH, FI_READ);
		expect_only_the_operation_to_fail(MIB, FI_READ);
		expect_only_the_operation_to_fail(LONG_LENGTH, FI_WRITE);
	}
}

Test(closing, a_region_fails_only_the_operation_that_uses_it)
{
	try_each_kind();
}

Test(closing, over_shm_does_so_without_direct_copies_too)
{
	setenv("FI_WEFT_SHM_DIRECT_COPY", "no", 1);
	try_each_kind();
}

/* Its agent finishes the read, so the region closes long before its time is up. */
Test(closing, a_region_does_not_linger_for_an_initiator_that_computes)
{
	setenv("FI_WEFT_LINGER", "1000s", 1);
	setenv("FI_WEFT_SHM_DIRECT_COPY", "no", 1);
	FOR_ROUTES_TO_B(0) {
		char *local = blank(MIB);
		int error = close_under(local, MIB, FI_READ);

		/* The target knows nothing of a read by the NICs, and so does not wait for it. */
		if (error)
			cr_assert(error == FI_EACCES && route_bypasses_target(), "it gave %d",
				  error);
		else
			expect_pattern(local, MIB, 1);
	}
}

Test(closing, over_verbs_no_linger_still_lets_the_targets_nic_finish)
{
	setenv("FI_WEFT_LINGER", "0", 1);
	open_route(RDM_CALLER_KEYS, (struct options){0});
	expect_only_the_operation_to_fail(MIB, FI_WRITE);
}

enum {
	LEASE_MS = 100
};

/* Leaves both nodes paused, with the target's offer on its way to the initiator. */
static struct window have_read_offered(char *local)
{
	struct window window = open_window(patterned(LENGTH, 1), LENGTH, FI_REMOTE_READ);
	uint64_t seen = traffic_of(b.ep).received[FI_WEFT_ONE_SIDED].messages;

	post_rma(local, LENGTH, window, 0, FI_READ);
	a.paused = true;
	b.paused = false;
	AWAIT(traffic_of(b.ep).received[FI_WEFT_ONE_SIDED].messages > seen);
	b.paused = true;
	return window;
}

static bool read_ends_without_target(uint64_t delay_ms)
{
	char *local = blank(LENGTH);
	struct window window = have_read_offered(local);

	drive_for_ms(delay_ms);
	a.paused = false;
	drive_for_ms(LEASE_MS);
	bool has_ended = fi_cq_read(a.tx, &(struct fi_cq_tagged_entry){0}, 1) == 1;
	b.paused = false;
	if (!has_ended)
		expect_entry(a.tx);
	expect_pattern(local, LENGTH, 1);
	close_window(window);
	return has_ended;
}

/* A busy machine may miss a lease, so there are several tries. */
Test(closing, over_verbs_only_a_read_that_outlasts_its_lease_is_confirmed)
{
	unsigned tries = 0;

	as_if_stopped();
	open_route(RDM_CALLER_KEYS, (struct options){0});
	while (!read_ends_without_target(0))
		cr_assert_lt(++tries, 50, "every read needed a third round trip");
	cr_assert_not(read_ends_without_target(LEASE_MS));
}

Test(closing, over_verbs_no_linger_still_keeps_a_lease)
{
	as_if_stopped();
	setenv("FI_WEFT_LINGER", "0", 1);
	open_route(RDM_CALLER_KEYS, (struct options){0});
	expect_round_trip(open_window(blank(LENGTH), LENGTH, READ_WRITE), LENGTH, 2);
	uint64_t asked_at = now_ms();
	close_window(have_read_offered(blank(LENGTH)));
	cr_assert_geq(now_ms() - asked_at, LEASE_MS - 1);
	a.paused = b.paused = false;
	expect_error(a.tx, FI_EACCES);
}
