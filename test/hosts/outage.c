/* SPDX-License-Identifier: BSD-2-Clause */
/* The network loses every packet for a while, amid traffic of every kind. */
#include <stdio.h>

#include "../api/support/rounds.h"
#include "hosts.h"

HOSTS_SUITE(outage);

#define PORT "7300"
#define ROUNDS_AROUND 3

/* It runs beside the traffic, and so strikes at any point of a round. */
static void start_outage(unsigned seconds)
{
	char command[256];

	snprintf(command, sizeof(command), "%s; sleep %u; %s", CUT(0), seconds, MEND(0));
	shell_aside(command);
}

static void run_through_outage(unsigned seconds, bool both_ways)
{
	struct traffic traffic;
	unsigned rounds_after = 0;
	uint64_t over_at_ms = UINT64_MAX;
	bool is_done;

	setenv("FI_WEFT_REPEAT_WRITES", "yes", 1);
	open_node(&a,
		  (struct options){.port = PORT, .caps = ONE_SIDED_CAPS, .mr_mode = PROVIDER_KEYS});
	a.peer = other_host_at(&a, PORT);
	meet("open");
	offer_traffic(&traffic, &a);
	accept_traffic(&traffic);
	do {
		if (traffic.round == ROUNDS_AROUND && (both_ways || this_host()))
			start_outage(seconds);
		/* iWARP's own TCP may ride the outage out, so that nothing breaks. */
		if (traffic.round == ROUNDS_AROUND && on_soft_iwarp())
			over_at_ms = now_ms() + 1000 * (seconds + 2ULL);
		rounds_after += stats_of(a.ep).reconnections || now_ms() > over_at_ms;
		is_done = rounds_after > ROUNDS_AROUND;
		start_round(&traffic, is_done);
	} while (!finish_round(&traffic) || !is_done);
	meet("done");
	expect_connections(a.ep, 1);
	expect_transport(a.ep);
	meet("checked");
}

/* What one side sends then arrives, and only the acknowledgements are lost. */
Test(outage, of_2_seconds_in_one_direction_costs_only_time)
{
	run_through_outage(2, false);
}

Test(outage, of_7_seconds_costs_only_time)
{
	run_through_outage(7, true);
}

Test(outage, of_30_seconds_costs_only_time_under_a_longer_timeout)
{
	setenv("FI_WEFT_TIMEOUT", "60s", 1);
	run_through_outage(30, true);
}
