/* SPDX-License-Identifier: BSD-2-Clause */
/* What goes wrong in a job. Each fault ends by itself. */
#include "ledger.h"
#include "sockets.h"

struct outage {
	unsigned one, other; /* The second is MOST_RANKS for all. */
	unsigned rails;
	bool is_one_way;
};

/* Outages that follow each other closely would add up to a long one. */
static uint64_t calm_until_ns;

uint64_t faults_end_ns;

static struct rank *any_rank(void)
{
	return ranks[below(plan.rank_count)];
}

static void end_later(uint64_t duration_ns, void (*end)(void *subject), void *subject)
{
	faults_end_ns = weft_max(faults_end_ns, sim_now_ns + duration_ns);
	after(duration_ns, end, subject);
}

static void change_paths(const struct outage *outage, int change)
{
	for (unsigned peer = 0; peer < plan.rank_count; peer++)
		for (unsigned rail = 0; rail <= SOCKET_PATH; rail++) {
			if ((outage->other != peer && outage->other != MOST_RANKS) ||
			    !(outage->rails & 1U << rail))
				continue;
			cut_path(outage->one, peer, rail, change);
			cut_path(peer, outage->one, rail, outage->is_one_way ? 0 : change);
		}
	ledger_observe();
}

static void mend(void *outage)
{
	trace("the network of rank %u is back", ((struct outage *)outage)->one);
	change_paths(outage, -1);
}

static uint64_t choose_duration(void)
{
	if (plan.has_lasting_outage && one_in(3))
		return between(5 * 60 * SECOND, 7 * 60 * SECOND);
	return plan.has_long_outages && one_in(2) ? between(9 * SECOND, 30 * SECOND)
						  : between(MS, 4 * SECOND);
}

static unsigned choose_rails(void)
{
	if (one_in(2))
		return ~0U;
	if (hosts_have_sockets && !one_in(3))
		return one_in(4) ? 1U << SOCKET_PATH : ~(1U << SOCKET_PATH);
	return 1U << below(plan.rail_count);
}

static void cut(unsigned one, unsigned other)
{
	struct outage *outage = allocate(sizeof(*outage));
	uint64_t duration_ns = choose_duration();

	if (sim_now_ns < calm_until_ns)
		return;
	*outage = (struct outage){.one = one,
				  .other = one_in(2) ? MOST_RANKS : other,
				  .rails = choose_rails(),
				  .is_one_way = one_in(3)};
	trace("rank %u loses its paths to %u for %.3f s, rails %#x%s", outage->one, outage->other,
	      (double)duration_ns / SECOND, outage->rails, outage->is_one_way ? ", one way" : "");
	if (!plan.has_long_outages)
		calm_until_ns = sim_now_ns + duration_ns + 10 * SECOND;
	change_paths(outage, 1);
	end_later(duration_ns, mend, outage);
}

static void break_lanes(struct rank *rank)
{
	WEFT_FOREACH(struct weft_verbs, verbs, &rank->process.host->ifaces, host_node)
		WEFT_FOREACH(struct queue_pair, qp, &verbs->lanes, node)
			if (qp->state == QP_READY && one_in(2)) {
				trace("a lane of rank %u breaks", rank->number);
				queue_pair_stop(qp, true);
			}
	WEFT_FOREACH(struct sim_socket, socket, &rank->process.host->sockets, node)
		if (socket->state == ESTABLISHED && one_in(2)) {
			trace("a socket of rank %u is reset", rank->number);
			socket_kill(socket);
		}
}

static void resume(void *subject)
{
	struct rank *rank = subject;

	trace("rank %u polls again", rank->number);
	if (rank->process.activity != ENDED)
		process_set_activity(&rank->process, POLLING);
}

static void interrupt(struct rank *rank, enum activity activity)
{
	trace("rank %u %s", rank->number, activity == STOPPED ? "is stopped" : "computes");
	process_set_activity(&rank->process, activity);
	end_later(between(MS, one_in(3) ? 40 * SECOND : SECOND), resume, rank);
}

static void restart(void *subject)
{
	unsigned number = ((struct rank *)subject)->number;

	trace("rank %u starts again", number);
	rank_start(number);
}

static void kill_rank(struct rank *rank)
{
	trace("rank %u is killed", rank->number);
	rank->was_killed = true;
	process_kill(&rank->process);
	if (!one_in(3))
		end_later(between(MS, 15 * SECOND), restart, rank);
}

static void lose_queues(struct rank *rank)
{
	trace("the completion queues of rank %u fail", rank->number);
	WEFT_FOREACH(struct weft_verbs, verbs, &rank->process.host->ifaces, host_node)
		nic_lose_queue(verbs);
}

static void bind_counter_at_target(WEFT_UNUSED unsigned from, unsigned to)
{
	if (ranks[to]->process.activity == POLLING)
		rank_bind_counter(ranks[to]);
}

static void lose_queues_at_target(WEFT_UNUSED unsigned from, unsigned to)
{
	lose_queues(ranks[to]);
}

void strike(void)
{
	struct rank *rank = any_rank();
	bool polls = rank->process.activity == POLLING;
	uint64_t choice = below(14);

	if (rank->process.activity == ENDED)
		return;
	if (choice < 2)
		cut(rank->number, any_rank()->number);
	else if (choice == 2)
		ambush = one_in(3) && plan.mix == EVERYTHING && plan.is_ordered
				 ? bind_counter_at_target
				 : cut;
	else if (choice < 6)
		break_lanes(rank);
	else if (choice < 9 && polls)
		interrupt(rank, choice == 8 && plan.has_stops ? STOPPED : COMPUTING);
	else if ((choice == 9 || choice == 10) && polls)
		rank_replace_region(rank);
	else if (choice == 11 && polls && plan.mix == EVERYTHING && plan.is_ordered)
		rank_bind_counter(rank);
	else if (choice == 12 && plan.has_deaths)
		kill_rank(rank);
	else if (choice == 13 && plan.has_queue_errors && one_in(2))
		lose_queues(rank);
	else if (choice == 13 && plan.has_queue_errors)
		ambush = lose_queues_at_target;
}
