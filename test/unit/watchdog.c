/* SPDX-License-Identifier: BSD-2-Clause */
/* Keepalives and probes. Their clock is the test's. */
#include "session_pair.h"

#define TICK_MS (MOCK_TIMEOUT_MS / 4)

TestSuite(watchdog, .init = open_pair, .fini = close_pair);

enum {
	FIRST,
	LATER
};

static struct weft_lane *probe(int which)
{
	return ours.watchdog.probes ? ours.watchdog.probes[which].lane : NULL;
}

/* Makes all that has happened older by the time between two beats. */
static void tick(unsigned count)
{
	while (count--) {
		weft_session_advance(&ours, dependence);
		for (size_t i = 0; i < WEFT_COUNT(worker.sessions.heard->by_hash); i++)
			worker.sessions.heard[WEFT_OVER_VERBS].by_hash[i].at_ms -= TICK_MS;
		ours.watchdog.beat_at_ms = !!ours.watchdog.beat_at_ms;
		weft_session_advance(&ours, dependence);
	}
}

static void start_over_nic(void)
{
	us.transports = WEFT_VERBS;
	cr_assert_eq(weft_session_call(&ours), WEFT_SESSION_FRESH);
}

Test(watchdog, keepalive_asks_once_a_tick_and_only_after_a_peer_that_is_awaited)
{
	connect_over(WEFT_VERBS);
	tick(8);
	cr_assert(!our_lane()->keepalives && weft_session_may_send(&ours));
	dependence = WEFT_AWAITED_PEER;
	tick(2);
	cr_assert_leq(weft_timers_next(&worker.loop.timers), weft_clock_ms() + TICK_MS);
	cr_assert_eq(our_lane()->keepalives, 2);
}

Test(watchdog, a_transport_that_tells_of_death_itself_needs_no_ticks)
{
	dependence = WEFT_AWAITED_PEER;
	connect_over(WEFT_SHM);
	tick(2);
	cr_assert_eq(weft_timers_next(&worker.loop.timers), WEFT_NEVER);
	cr_assert_eq(our_lane()->keepalives, 0);
}

Test(watchdog, a_silent_host_is_probed_and_given_up_after_the_timeout)
{
	start_over_nic();
	tick(1);
	cr_assert_null(probe(FIRST));
	tick(3);
	cr_assert(!weft_session_has_failed(&ours) && probe(FIRST) == &worker.nic.lanes[1].lane);
	cr_assert(worker.nic.connects == 4 && mock_open_lanes(&worker.nic) == 3);
	cr_assert_eq(mock_lane_of(probe(FIRST))->to.port, 0);
	tick(1);
	expect_death(FI_EHOSTUNREACH, WEFT_CAUSE_NO_ANSWER);
	cr_assert_eq(mock_open_lanes(&worker.nic), 0);
}

Test(watchdog, a_host_that_refuses_probes_is_waited_for_past_the_timeout)
{
	start_over_nic();
	for (int i = 0; i < 5; i++) {
		tick(i ? 3 : 2);
		cr_assert_not_null(probe(FIRST));
		ours.deadline_ms = 0;
		cr_assert_eq(lane_down(probe(FIRST), FI_ECONNREFUSED), 0);
		cr_assert(!weft_session_has_failed(&ours) && ours.deadline_ms >= MOCK_TIMEOUT_MS);
	}
	tick(2);
	cr_assert_eq(lane_event(ours.link.lane, 0, encode(them.hello)), WEFT_SESSION_UP);
	cr_assert_eq(mock_open_lanes(&worker.nic), 1);
}

Test(watchdog, a_probe_that_fails_otherwise_proves_nothing)
{
	start_over_nic();
	tick(4);
	weft_session_on_lane_failure(probe(LATER));
	lane_down(probe(LATER), FI_EHOSTUNREACH);
	cr_assert(!weft_session_has_failed(&ours) && !probe(LATER) && probe(FIRST));
	tick(1);
	expect_death(FI_EHOSTUNREACH, WEFT_CAUSE_NO_ANSWER);
}

Test(watchdog, any_request_from_a_host_shows_that_it_lives)
{
	start_over_nic();
	for (int i = 0; i < 8; i++) {
		screen_out((struct weft_private_data){0});
		/* The mock's requests all claim to come by shared memory. */
		worker.sessions.heard[WEFT_OVER_VERBS] = worker.sessions.heard[WEFT_OVER_SHM];
		tick(1);
	}
	cr_assert(!weft_session_has_failed(&ours) && worker.nic.connects == 1);
	tick(4);
	expect_death(FI_EHOSTUNREACH, WEFT_CAUSE_NO_ANSWER);
}

Test(watchdog, but_not_that_another_transport_reaches_it)
{
	start_over_nic();
	for (int i = 0; !weft_session_has_failed(&ours); i++) {
		cr_assert_lt(i, 8);
		screen_out((struct weft_private_data){0});
		tick(1);
	}
	expect_death(FI_EHOSTUNREACH, WEFT_CAUSE_NO_ANSWER);
}

Test(watchdog, our_own_pauses_are_not_held_against_a_host)
{
	start_over_nic();
	/* Each tick is overdue by as long as the machine has run. */
	tick(4);
	cr_assert_not_null(probe(LATER));
	/* The probe leaves only with the poll just before the last tick. */
	probe(LATER)->advanced_at_ms = WEFT_NEVER;
	tick(1);
	cr_assert(!weft_session_has_failed(&ours));
	probe(LATER)->advanced_at_ms = 0;
	tick(1);
	expect_death(FI_EHOSTUNREACH, WEFT_CAUSE_NO_ANSWER);
}
