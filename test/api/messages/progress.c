/* SPDX-License-Identifier: BSD-2-Clause */
/* What happens while the application makes no calls. */
#include "../support/window.h"

SUITE(progress);

#define THREAD "weft-agent"

Test(progress, automatic_serves_a_target_that_makes_no_calls)
{
	FOR_ROUTES_TO_B(.progress = FI_PROGRESS_AUTO) {
		struct window window = open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE);

		cr_assert_eq(b.info->domain_attr->data_progress, FI_PROGRESS_AUTO);
		b.paused = true;
		expect_each_kind_of_access(window, LONG_LENGTH);
		EXPECT_RESULT(threads_named(THREAD, NULL), 1);
	}
	AWAIT(!threads_named(THREAD, NULL));
}

Test(progress, the_automatic_thread_sleeps_until_a_new_peer_connects)
{
	struct window window;
	pid_t thread = 0;

	open_node(&b, (struct options){.caps = ONE_SIDED_CAPS, .progress = FI_PROGRESS_AUTO});
	b.paused = true;
	target = &b;
	window = open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE);
	EXPECT_RESULT(threads_named(THREAD, &thread), 1);
	open_node(&a, (struct options){.caps = ONE_SIDED_CAPS});
	a.peer = introduce(&a, &b);
	for (unsigned round = 0; round < 2; round++) {
		AWAIT(stays_asleep(thread));
		expect_round_trip(window, LONG_LENGTH, round);
	}
	AWAIT(stays_asleep(thread));
	expect_transport(a.ep);
}

static void await_sleep_of_agent(void)
{
	pid_t thread = 0;

	EXPECT_RESULT(threads_named(THREAD, &thread), 1);
	AWAIT(stays_asleep(thread));
}

Test(progress, the_agent_sleeps_while_the_program_polls_and_ends_with_the_last_domain)
{
	open_strangers((struct options){.caps = ONE_SIDED_CAPS});
	target = &b;
	expect_round_trip(open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE), LONG_LENGTH, 1);
	await_sleep_of_agent();
	close_node(&a);
	await_sleep_of_agent();
	close_all();
	AWAIT(!threads_named(THREAD, NULL));
}

Test(progress, a_peer_that_has_never_polled_accepts_a_call)
{
	open_strangers((struct options){0});
	b.paused = true;
	OK(fi_send(a.ep, "sent", 5, NULL, a.peer, NULL));
	expect_entry(a.tx);
	expect_transport(a.ep);
}

Test(progress, unless_the_agent_is_switched_off)
{
	setenv("FI_WEFT_AGENT", "No", 1);
	open_strangers((struct options){0});
	b.paused = true;
	OK(fi_send(a.ep, "sent", 5, NULL, a.peer, NULL));
	drive_for_ms(300);
	EXPECT_RESULT(fi_cq_read(a.tx, NULL, 0), -FI_EAGAIN);
	b.paused = false;
	expect_entry(a.tx);
}

Test(progress, injects_at_first_contact_arrive_without_another_call)
{
	struct window window;
	char in[8] = "";

	open_strangers((struct options){.caps = ONE_SIDED_CAPS});
	target = &b;
	window = open_window(blank(8), 8, READ_WRITE);
	a.paused = true;
	OK(fi_inject_write(a.ep, "written", 8, a.peer, window.address, window.key));
	OK(fi_inject(a.ep, "sent", 5, a.peer));
	OK(fi_recv(b.ep, in, sizeof(in), NULL, FI_ADDR_UNSPEC, NULL));
	expect_entry(b.rx);
	cr_assert_str_eq(in, "sent");
	cr_assert_str_eq(window.bytes, "written");
	await_sleep_of_agent();
	expect_transport(b.ep);
}

/* Far more than a lane or a first window of credit holds. */
static void inject_past_a_full_lane(void)
{
	enum {
		INJECTS = 200
	};
	char buffer[SHORT_LENGTH];

	a.paused = b.paused = true;
	for (unsigned i = 0; i < INJECTS; i++) {
		fill(buffer, sizeof(buffer), i);
		OK(fi_inject(a.ep, buffer, sizeof(buffer), a.peer));
	}
	await_sleep_of_agent();
	b.paused = false;
	for (unsigned i = 0; i < INJECTS; i++) {
		OK(fi_recv(b.ep, buffer, sizeof(buffer), NULL, FI_ADDR_UNSPEC, NULL));
		expect_entry(b.rx);
		expect_pattern(buffer, sizeof(buffer), i);
	}
	await_sleep_of_agent();
	a.paused = false;
}

Test(progress, injects_behind_a_full_lane_arrive_without_another_call)
{
	FOR_RELIABLE_PAIRS() {
		await_sleep_of_agent();
		inject_past_a_full_lane();
		await_arrival(&b, &a);
	}
}

Test(progress, a_target_that_stops_calling_still_sends_the_replies_that_it_owes)
{
	enum {
		READS = 100
	};
	char *in = blank(READS * SHORT_LENGTH);
	size_t served;
	struct window window;

	open_route(RDM_CALLER_KEYS,
		   (struct options){.caps = COUNTING_CAPS, .remote_counters = true});
	window = open_window(patterned(SHORT_LENGTH, 1), SHORT_LENGTH, READ_WRITE);
	a.paused = true;
	for (size_t i = 0; i < READS; i++)
		post_rma(in + i * SHORT_LENGTH, SHORT_LENGTH, window, 0, FI_READ);
	/* Without a shared receive queue, only one window of requests leaves a paused initiator. */
	AWAIT(fi_cntr_read(b.remote_reads) >= READS / 4);
	drive_for_ms(200);
	b.paused = true;
	served = fi_cntr_read(b.remote_reads);
	expect_entries(a.tx, served);
	for (size_t i = 0; i < served; i++)
		expect_pattern(in + i * SHORT_LENGTH, SHORT_LENGTH, 1);
	await_sleep_of_agent();
}
