/* SPDX-License-Identifier: BSD-2-Clause */
/* Very many endpoints call one server at once, each with a message that must arrive once. */
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>

#include "ledger.h"

#define LIMIT (10 * 60 * SECOND)

static struct fid_ep *server_ep;
static unsigned char *arrivals;
static unsigned received, acknowledged;

static void await_message(void)
{
	MUST(fi_trecv(server_ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, UINT64_MAX, NULL));
}

static void on_entry(WEFT_UNUSED struct process *process, const struct fi_cq_err_entry *entry)
{
	REQUIRE(!entry->err, "an operation has failed: %s", weft_cause_text(entry->prov_errno));
	if (!(entry->flags & FI_RECV)) {
		acknowledged++;
		return;
	}
	REQUIRE(!arrivals[entry->tag]++, "a message has come twice");
	received++;
	await_message();
}

static struct process *start(unsigned host)
{
	struct process *process = allocate(sizeof(*process));
	struct sockaddr_in server = address_of(0, PORT);

	process->on_entry = on_entry;
	process_start(process, (struct process_options){.host = host, .rail_count = 1});
	MUST(fi_av_insert(process->av, &server, 1, NULL, 0, NULL) != 1);
	return process;
}

static size_t count_lanes(const struct host *host)
{
	size_t count = 0;

	WEFT_FOREACH(struct weft_verbs, verbs, &host->ifaces, host_node)
		WEFT_LIST_FOREACH(node, &verbs->lanes)
			count++;
	return count;
}

void run_crowd(unsigned callers)
{
	/* They then have more challenges open than the server remembers. */
	setenv("FI_WEFT_JOB_KEY", "crowd", 1);
	struct process *server = start(0), *hosts[MOST_HOSTS - 1];
	uint64_t started_ns = sim_now_ns;
	size_t most_lanes = 0;

	arrivals = allocate(callers);
	server_ep = process_open_endpoint(server, PORT);
	await_message();
	for (unsigned i = 0; i < WEFT_COUNT(hosts); i++)
		hosts[i] = start(i + 1);
	for (unsigned caller = 0; caller < callers; caller++) {
		struct fi_msg_tagged message = {.tag = caller};

		MUST(fi_tsendmsg(process_open_endpoint(hosts[caller % WEFT_COUNT(hosts)], 0),
				 &message, FI_DELIVERY_COMPLETE));
	}
	while (received < callers || acknowledged < callers) {
		REQUIRE(sim_now_ns < LIMIT, "only %u messages have come", received);
		run_for(MS);
		most_lanes = weft_max(most_lanes, count_lanes(server->host));
	}
	REQUIRE(most_lanes <= 2 * LANES_BY_DEFAULT, "the server has had %zu lanes", most_lanes);
	printf("%u endpoints reached one in %.1f virtual seconds, over at most %zu lanes\n",
	       callers, (double)(sim_now_ns - started_ns) / SECOND, most_lanes);
}
