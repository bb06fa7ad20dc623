/* SPDX-License-Identifier: BSD-2-Clause */
/* Guests that have both RDMA and TCP, and of which RDMA alone fails. */
#include "../api/support/rounds.h"
#include "hosts.h"

HOSTS_SUITE(fallback);

#define TIMEOUT_MS 4000

static void mend_rdma(void)
{
	shell("test/rig/roce pass");
}

static void cut_rdma(void)
{
	shell("test/rig/roce drop");
}

static void open_ranks(const char *transports)
{
	setenv("FI_WEFT_TRANSPORTS", transports, 1);
	setenv("FI_WEFT_TIMEOUT", "4s", 1);
	use_default_log_level();
	open_node(&a, (struct options){
			      .as_mpi = true, .caps = ONE_SIDED_CAPS, .mr_mode = PROVIDER_KEYS});
	a.peer = swap_names(&a);
}

static void greet(void)
{
	OK(fi_recv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_inject(a.ep, NULL, 0, a.peer));
	expect_entry(a.rx);
}

static void expect_one_fallback(void)
{
	greet();
	meet("done");
	struct fi_weft_stats stats = stats_of(a.ep);
	cr_assert(stats.tcp.sent[FI_WEFT_EAGER].messages && !stats.connection_errors);
	EXPECT_RESULT(stats.connections[FI_WEFT_VERBS], 0);
	EXPECT_RESULT(stats.tcp.connections, 1);
}

Test(fallback, reaches_a_host_without_rdma)
{
	open_ranks(this_host() ? "tcp" : "verbs,tcp");
	expect_one_fallback();
	EXPECT_RESULT(stats_of(a.ep).tcp.fallbacks, !this_host());
	EXPECT_RESULT(LOGGED("by TCP, since it has no RDMA port"), !this_host());
	meet("checked");
}

Test(fallback, reaches_a_host_on_another_fabric, .fini = mend_rdma)
{
	cut_rdma();
	open_ranks("verbs,tcp");
	expect_one_fallback();
	EXPECT_RESULT(stats_of(a.ep).tcp.fallbacks, 1);
	EXPECT_RESULT(LOGGED("reaching", "by TCP"), 1);
	shell("\"$FI_PROVIDER_PATH\"/../weft_top $PPID | grep 'has fallen back to TCP'");
	meet("checked");
}

Test(fallback, is_forbidden_by_leaving_tcp_out, .fini = mend_rdma)
{
	cut_rdma();
	open_ranks(this_host() ? "verbs" : "verbs,tcp");
	OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
	AWAIT(stats_of(a.ep).connection_errors);
	cr_assert(!stats_of(a.ep).tcp.connections && stats_of(a.ep).operation_errors);
	meet("done");
}

#define ROUNDS_UNTIL(traffic, condition)                         \
	for (bool is_done = false, is_over = false; !is_over;) { \
		is_done = is_done || (condition);                \
		start_round(traffic, is_done);                   \
		is_over = finish_round(traffic) && is_done;      \
	}

Test(fallback, every_operation_outlives_rdma_and_returns_to_it, .fini = mend_rdma)
{
	struct traffic traffic;

	open_ranks("verbs,tcp");
	offer_traffic(&traffic, &a);
	accept_traffic(&traffic);
	ROUNDS_UNTIL(&traffic, traffic.round > 2);
	cr_assert(stats_of(a.ep).direct_operations && !stats_of(a.ep).tcp.connections);
	shell_aside("test/rig/roce drop");
	ROUNDS_UNTIL(&traffic, stats_of(a.ep).tcp.failovers);
	uint64_t moved_at = now_ms();
	ROUNDS_UNTIL(&traffic, now_ms() > moved_at + TIMEOUT_MS);
	cr_assert(stats_of(a.ep).tcp.received[FI_WEFT_ONE_SIDED].messages);
	EXPECT_RESULT(LOGGED("has moved to TCP"), 1);
	meet("moved");
	mend_rdma();
	ROUNDS_UNTIL(&traffic, stats_of(a.ep).tcp.returns);
	uint64_t direct = stats_of(a.ep).direct_operations;
	ROUNDS_UNTIL(&traffic, stats_of(a.ep).direct_operations > direct);
	meet("done");
	cr_assert(!stats_of(a.ep).connection_errors && !stats_of(a.ep).operation_errors);
	meet("checked");
}
