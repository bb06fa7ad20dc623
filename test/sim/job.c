/* SPDX-License-Identifier: BSD-2-Clause */
/* One job: traffic amid faults, a calm in which some programs compute, and an orderly end. */
#include <stdio.h>
#include <stdlib.h>

#include "ledger.h"
#include "worker/internal.h"

#define CALM (45 * SECOND)
#define GLANCE (50 * MS)
#define RETENTION (5 * 60 * SECOND)

#define FOR_LIVING_RANKS(rank)                                                                    \
	for (struct rank **at = ranks, *rank; at < ranks + plan.rank_count && (rank = *at); at++) \
		if (rank->process.activity != ENDED)

struct plan plan;

static void set_number(const char *name, uint64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "%llu", (unsigned long long)value);
	setenv(name, text, 1);
	trace("%s=%s", name, text);
}

static void make_plan(void)
{
	plan.rank_count =
		(unsigned)(one_in(100) ? between(9, MOST_RANKS) : between(2, one_in(2) ? 3 : 8));
	plan.rail_count = one_in(4) ? 2 : 1;
	plan.mix = one_in(3) ? (enum mix)between(ONLY_DIRECT, ONLY_SHORT_SENDS) : EVERYTHING;
	plan.is_ordered = one_in(3);
	plan.has_fences = plan.mix == EVERYTHING && one_in(2);
	plan.has_provider_keys = !one_in(3);
	plan.has_direct_rma = plan.mix == ONLY_DIRECT || !one_in(5);
	plan.tells_psn = !one_in(4);
	plan.repeats_writes = one_in(6);
	plan.has_little_credit = plan.mix == EVERYTHING && one_in(8);
	plan.has_long_outages = one_in(2);
	plan.has_lasting_outage = plan.has_long_outages && one_in(20);
	plan.has_deaths = one_in(5);
	plan.has_stops = one_in(3);
	plan.has_queue_errors = one_in(8);
	plan.has_async_progress = !one_in(5);
	nics_hide_refusals = one_in(5);
	if (hosts_have_sockets)
		plan.fitting = one_in(2)   ? ALL_HAVE_RDMA
			       : one_in(3) ? SOME_HAVE_RDMA
					   : NONE_HAS_RDMA;
	trace("%u ranks, fitting %d, mix %d, ordered %d, provider keys %d, sequence numbers %d",
	      plan.rank_count, plan.fitting, plan.mix, plan.is_ordered, plan.has_provider_keys,
	      plan.tells_psn);
	if (one_in(2))
		set_number("FI_WEFT_JOB_KEY", 1);
	set_number("FI_WEFT_ASYNC_PROGRESS", plan.has_async_progress);
	set_number("FI_WEFT_VERBS_DIRECT_RMA", plan.has_direct_rma);
	set_number("FI_WEFT_RAILS", plan.rail_count);
	plan.path_count = one_in(4) ? (unsigned)between(2, 3) : 1;
	set_number("FI_WEFT_PATHS", plan.path_count);
	set_number("FI_WEFT_REPEAT_WRITES", plan.repeats_writes);
	plan.cap = plan.rank_count > 2 && one_in(2) ? (unsigned)between(1, plan.rank_count / 2) : 0;
	set_number("FI_WEFT_MAX_CONNECTIONS", plan.cap);
	set_number("FI_WEFT_UNEXPECTED_LIMIT", plan.has_little_credit ? 0 : 256 * WEFT_MIB);
}

static void take_step(void)
{
	static const uint64_t pauses[] = {20 * US, 20 * US,  300 * US,	300 * US,
					  5 * MS,  200 * MS, 3 * SECOND};
	struct rank *rank = ranks[below(plan.rank_count)];

	if (one_in(4))
		strike();
	else if (rank->process.activity == POLLING && one_in(6))
		rank_post_receives(rank, rank->receives_pending + between(1, 4));
	else if (rank->process.activity == POLLING)
		for (uint64_t count = between(1, 5); count; count--)
			rank_post_operation(rank);
	run_for(below(pauses[below(WEFT_COUNT(pauses))]));
}

static void await_end_of_faults(void)
{
	run_for(faults_end_ns - weft_min(faults_end_ns, sim_now_ns));
	trace("all faults are over");
}

static void receive_all(struct rank *rank)
{
	rank->receives_wanted = 2;
	rank_post_receives(rank, rank->receives_wanted);
}

/* These stop polling while the network may still be out, and do not come back for long. */
static void start_computing(void)
{
	FOR_LIVING_RANKS(rank)
		if (rank->process.activity == POLLING && one_in(2)) {
			trace("rank %u computes for long", rank->number);
			process_set_activity(&rank->process, COMPUTING);
		}
}

/* What it has sent must arrive, whatever its receivers do. */
static void close_a_sender(void)
{
	struct rank *rank = ranks[below(plan.rank_count)];

	if (rank->process.activity != POLLING || plan.has_deaths)
		return;
	for (uint64_t count = below(12); count; count--)
		rank_post_operation(rank);
	rank_close(rank);
}

static void for_each_session(void (*check)(const struct weft_session *session, unsigned from,
					   unsigned to))
{
	const struct weft_peer *peer;

	FOR_LIVING_RANKS(rank) {
		const struct weft_worker *worker =
			WEFT_CONTAINER(rank->process.loop, struct weft_worker, loop);

		for (size_t index = 0;
		     (peer = weft_pool_next(&worker->pools.of[WEFT_POOL_PEERS], &index));)
			check(&peer->source.session, rank->number,
			      host_number(weft_session_address(&peer->source.session)));
	}
}

/* A first call that an outage has swallowed waits for the kernel to repeat it. */
static void check_healing(const struct weft_session *session, unsigned from, unsigned to)
{
	static uint64_t since_ns[MOST_RANKS][MOST_RANKS];
	uint64_t *since = &since_ns[from][to];

	if (!*since || session->state != WEFT_SESSION_HEALING ||
	    weft_session_is_provisional(session))
		*since = sim_now_ns;
	REQUIRE(sim_now_ns - *since < SECOND, "the session from rank %u to rank %u is slow to heal",
		from, to);
}

/* Under a cap, some session is always on its way back. So may one to a peer that is dead. */
static void check_that_healing_is_prompt(void)
{
	for (uint64_t passed_ns = 0; passed_ns <= SECOND; passed_ns += GLANCE) {
		run_for(passed_ns ? GLANCE : 0);
		if (!plan.cap && !plan.has_deaths)
			for_each_session(check_healing);
	}
}

static void check_expiry(const struct weft_session *session, unsigned from, unsigned to)
{
	REQUIRE(session->state != WEFT_SESSION_EXPIRED,
		"the session from rank %u to rank %u is kept for ever", from, to);
}

static void check_that_nothing_is_kept(void)
{
	run_for(RETENTION);
	for_each_session(check_expiry);
	FOR_LIVING_RANKS(rank)
		REQUIRE(!weft_gauge_read(&rank->process.loop->unflushed), "rank %u still has work",
			rank->number);
}

void run_job(void)
{
	make_plan();
	for (unsigned number = 0; number < plan.rank_count; number++)
		rank_start(number);
	for (uint64_t steps = between(10, 60) + plan.rank_count; steps; steps--)
		take_step();
	ambush = NULL;
	start_computing();
	await_end_of_faults();
	check_that_healing_is_prompt();
	run_for(CALM);
	ledger_check_help();
	if (plan.mix == ONLY_SHORT_SENDS)
		close_a_sender();
	FOR_LIVING_RANKS(rank) {
		process_set_activity(&rank->process, POLLING);
		receive_all(rank);
	}
	run_for(CALM);
	ledger_check_end();
	if (one_in(10))
		check_that_nothing_is_kept();
	FOR_LIVING_RANKS(rank)
		rank_close(rank);
}
