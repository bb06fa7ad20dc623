/* SPDX-License-Identifier: BSD-2-Clause */
/* Several NICs under one endpoint. Each guest has two, on subnets with no route between them. */
#include <stdio.h>

#include "../api/support/rounds.h"
#include "hosts.h"

#define PORT "7400"
#define TIMEOUT_MS 2000
#define STRIPED_LENGTH (MIB + 3)

static void set_up(void)
{
	hosts_start();
	shell(MEND(1));
	setenv("FI_WEFT_RAILS", "2", 1);
	setenv("FI_WEFT_TIMEOUT", "2s", 1);
}

TestSuite(multirail, .init = set_up, .fini = harness_finish);

static struct traffic traffic;

/* The guests' addresses on a rail end in 1 and 2. */
static struct fi_info *offer_on(int host, int rail, struct options options, uint64_t flags)
{
	struct fi_info *hints = hints_for(options), *offers;
	char address[32];

	snprintf(address, sizeof(address), "%s.%d", rail ? "203.0.113" : "198.51.100", host + 1);
	OK(fi_getinfo(api_version(), address, PORT, flags, hints, &offers));
	fi_freeinfo(hints);
	return offers;
}

static void connect_hosts(const struct fi_info *theirs)
{
	struct fi_info *request = NULL;

	if (!this_host())
		start_listening(&a);
	meet("listening");
	if (!this_host())
		expect_event(&a, FI_CONNREQ, &request, NULL);
	open_endpoint(&a, this_host() ? (struct fi_info *)theirs : request);
	OK(this_host() ? fi_connect(a.ep, theirs->dest_addr, NULL, 0) : fi_accept(a.ep, NULL, 0));
	expect_event(&a, FI_CONNECTED, NULL, NULL);
	fi_freeinfo(request);
}

/* Host 0 has its name on rail 0. */
static void open_hosts(enum fi_ep_type type, int rail_of_host_1, uint64_t order)
{
	struct options options = {
		.type = type, .caps = ONE_SIDED_CAPS, .mr_mode = PROVIDER_KEYS, .order = order};
	struct fi_info *own =
		offer_on(this_host(), this_host() * rail_of_host_1, options, FI_SOURCE);
	struct fi_info *theirs = offer_on(!this_host(), !this_host() * rail_of_host_1, options, 0);

	options.info = own;
	open_domain(&a, options);
	if (type == FI_EP_MSG) {
		connect_hosts(theirs);
	} else {
		open_endpoint(&a, NULL);
		EXPECT_RESULT(fi_av_insert(a.av, theirs->dest_addr, 1, &a.peer, 0, NULL), 1);
		meet("open");
	}
	fi_freeinfo(own);
	fi_freeinfo(theirs);
	offer_traffic(&traffic, &a);
	accept_traffic(&traffic);
}

static void swap_long_messages(unsigned seed)
{
	static char out[STRIPED_LENGTH], in[STRIPED_LENGTH];

	fill(out, sizeof(out), seed);
	OK(fi_recv(a.ep, in, sizeof(in), NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_send(a.ep, out, sizeof(out), NULL, a.peer, NULL));
	expect_entry(a.tx);
	expect_entry(a.rx);
	expect_pattern(in, sizeof(in), seed);
}

/* The read does not wait for the write, so only the granted order gives it the new bytes. */
static void write_and_read(struct window theirs, unsigned seed)
{
	static char out[STRIPED_LENGTH], in[STRIPED_LENGTH];

	fill(out, sizeof(out), seed);
	OK(fi_writedata(a.ep, out, sizeof(out), NULL, seed, a.peer, theirs.address, theirs.key,
			NULL));
	OK(fi_read(a.ep, in, sizeof(in), NULL, a.peer, theirs.address, theirs.key, NULL));
	EXPECT_RESULT(expect_entry(a.rx).data, seed);
	expect_pattern(theirs.bytes, STRIPED_LENGTH, seed);
	expect_entries(a.tx, 2);
	expect_pattern(in, sizeof(in), seed);
}

static uint64_t bytes_on(int rail)
{
	return stats_of(a.ep).rails[rail].rdma_bytes;
}

/* A round of every short kind, and a long message. True once both hosts have said so. */
static bool run_round(bool is_done)
{
	swap_long_messages(traffic.round);
	start_round(&traffic, is_done);
	return finish_round(&traffic) && is_done;
}

#define RUN_UNTIL(condition)                                                      \
	for (uint64_t deadline_ = now_ms() + PATIENCE_MS; !run_round(condition);) \
	cr_assert(now_ms() < deadline_, "ran in vain until %s", #condition)

static void expect_both_rails_in_use(void)
{
	uint64_t first = bytes_on(0) + STRIPED_LENGTH, second = bytes_on(1) + STRIPED_LENGTH;

	RUN_UNTIL(bytes_on(0) > first && bytes_on(1) > second);
}

static void finish(void)
{
	meet("done");
	expect_connections(a.ep, 1);
	expect_transport(a.ep);
	meet("checked");
}

static void expect_striping(void)
{
	struct window theirs = swap_windows(&a, STRIPED_LENGTH, "window");

	expect_both_rails_in_use();
	uint64_t first = bytes_on(0), second = bytes_on(1);
	write_and_read(theirs, 1);
	EXPECT_RESULT(bytes_on(0) - first + bytes_on(1) - second, 2 * STRIPED_LENGTH);
	cr_assert(bytes_on(0) > first && bytes_on(1) > second);
	EXPECT_RESULT(stats_of(a.ep).reconnections, 0);
	finish();
}

Test(multirail, long_messages_and_rma_take_both_rails)
{
	setenv("FI_WEFT_STATS", "yes", 1);
	open_hosts(FI_EP_RDM, 0, FI_ORDER_RMA_RAW);
	expect_striping();
	close_all();
	cr_assert(LOGGED("rail rxe0: ") && LOGGED("rail rxe1: "));
}

Test(multirail, own_ports_on_subnets_without_a_route_are_no_obstacle)
{
	open_hosts(FI_EP_RDM, 1, FI_ORDER_RMA_RAW);
	cr_assert_str_eq(stats_of(a.ep).rails[0].name, this_host() ? "rxe1" : "rxe0");
	expect_striping();
}

Test(multirail, a_host_with_one_rail_works_with_one_that_asks_for_more_than_it_has)
{
	setenv("FI_WEFT_RAILS", this_host() ? "4" : "1", 1);
	open_hosts(FI_EP_RDM, 1, FI_ORDER_RMA_RAW);
	write_and_read(swap_windows(&a, STRIPED_LENGTH, "window"), 1);
	RUN_UNTIL(traffic.round > 1);
	EXPECT_RESULT(stats_of(a.ep).rail_count, this_host() ? 2 : 1);
	cr_assert(bytes_on(this_host()) && !bytes_on(!this_host()));
	finish();
}

/* The commands run beside the traffic, and so strike at any point of a round. */
static void lose_and_regain(int rail)
{
	expect_both_rails_in_use();
	if (this_host())
		shell_aside(rail ? CUT(1) : CUT(0));
	RUN_UNTIL(stats_of(a.ep).rails[!rail].connections);
	uint64_t until_ms = now_ms() + 2 * TIMEOUT_MS;
	RUN_UNTIL(now_ms() > until_ms);
	uint64_t moved = bytes_on(rail);
	RUN_UNTIL(true);
	EXPECT_RESULT(bytes_on(rail), moved);
	if (this_host())
		shell_aside(rail ? MEND(1) : MEND(0));
	RUN_UNTIL(stats_of(a.ep).rails[0].connections && bytes_on(rail) > moved);
	expect_both_rails_in_use();
	finish();
}

Test(multirail, the_first_rail_may_die_and_return)
{
	setenv("FI_WEFT_REPEAT_WRITES", "yes", 1);
	open_hosts(FI_EP_RDM, 0, 0);
	lose_and_regain(0);
	cr_assert(LOGGED("has moved to rxe1"));
}

Test(multirail, the_second_rail_may_die_and_return)
{
	open_hosts(FI_EP_RDM, 0, 0);
	lose_and_regain(1);
	EXPECT_RESULT(stats_of(a.ep).reconnections, 0);
}

Test(multirail, a_connected_endpoint_outlives_the_rail_that_has_its_name)
{
	setenv("FI_WEFT_REPEAT_WRITES", "yes", 1);
	open_hosts(FI_EP_MSG, 0, 0);
	lose_and_regain(0);
}

/* Each write is read back, so a late piece of an earlier one would show. */
Test(multirail, writes_that_a_rail_has_lost_are_repeated_on_the_other)
{
	setenv("FI_WEFT_REPEAT_WRITES", "yes", 1);
	open_hosts(FI_EP_RDM, 0, FI_ORDER_RMA_RAW);
	struct window theirs = swap_windows(&a, STRIPED_LENGTH, "window");
	expect_both_rails_in_use();
	shell(CUT(1));
	meet("cut");
	write_and_read(theirs, 1);
	shell(MEND(1));
	expect_both_rails_in_use();
	write_and_read(theirs, 2);
	EXPECT_RESULT(stats_of(a.ep).reconnections, 0);
	finish();
}
