/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's statistics. */
#include <rdma/fi_rma.h>

#include <stdio.h>

#include "../support/harness.h"

SUITE(stats);

static struct fi_weft_ops_stats *stats_calls(struct node *node)
{
	struct fi_weft_ops_stats *calls;

	OK(fi_open_ops(&node->ep->fid, FI_WEFT_OPS_STATS, 0, (void **)&calls, NULL));
	return calls;
}

static void expect_traffic(enum fi_weft_protocol protocol, uint64_t messages, uint64_t bytes)
{
	struct fi_weft_stats out = stats_of(a.ep), in = stats_of(b.ep);

	for (enum transport transport = SHM; transport <= TCP; transport++) {
		bool used = transport == tested_transport();
		struct fi_weft_traffic expected = {used * messages, used * bytes};
		struct carried from = traffic_over(&out, transport),
			       to = traffic_over(&in, transport);

		cr_assert_arr_eq(&from.sent[protocol], &expected, sizeof(expected));
		cr_assert_arr_eq(&to.received[protocol], &expected, sizeof(expected));
		cr_assert_eq(from.connections, used);
	}
}

Test(stats, traffic_is_counted_by_transport_and_protocol)
{
	static const size_t lengths[] = {8, 12 * KIB, 100 * KIB, 100 * KIB};
	void *out = blank(100 * KIB), *in = blank(100 * KIB);
	struct fid_mr *mr;

	setenv("FI_WEFT_VERBS_DIRECT_RMA", "no", 1);
	open_strangers((struct options){.caps = FI_MSG | FI_RMA});
	for (size_t i = 0; i < COUNT(lengths); i++) {
		OK(fi_recv(b.ep, in, lengths[i], NULL, 0, NULL));
		OK(fi_send(a.ep, out, lengths[i], NULL, a.peer, NULL));
		expect_entry(b.rx);
		expect_entry(a.tx);
	}
	OK(fi_mr_reg(b.domain, in, 64, FI_REMOTE_READ, 0, 1, 0, &mr, NULL));
	OK(fi_read(a.ep, out, 64, NULL, a.peer, 0, 1, NULL));
	expect_entry(a.tx);
	expect_traffic(FI_WEFT_EAGER, 2, 8 + 12 * KIB);
	expect_traffic(FI_WEFT_RENDEZVOUS, 2, 200 * KIB);
	expect_traffic(FI_WEFT_ONE_SIDED, 1, 64);
	cr_assert(stats_of(a.ep).cache_misses == over_verbs() &&
		  stats_of(a.ep).cache_hits == over_verbs());
	cr_assert(stats_of(a.ep).pool_bytes_in_use &&
		  stats_of(a.ep).pool_bytes > stats_of(a.ep).pool_bytes_in_use);

	OK(fi_read(a.ep, out, 64, NULL, a.peer, 0, 2, NULL));
	expect_error(a.tx, FI_EACCES);
	cr_assert(stats_of(a.ep).operation_errors == 1 && !stats_of(a.ep).connection_errors);
	OK(fi_close(&mr->fid));
}

Test(stats, a_burst_shows_as_a_stall_and_as_a_peak_of_unexpected_data)
{
	enum {
		MESSAGES = 20
	};
	void *buffer = blank(4 * KIB);

	open_pair((struct options){0});
	for (int i = 0; i < MESSAGES; i++)
		OK(fi_send(a.ep, buffer, 4 * KIB, NULL, a.peer, NULL));
	await_arrival(&a, &b);
	for (int i = 0; i < MESSAGES; i++)
		OK(fi_recv(b.ep, buffer, 4 * KIB, NULL, 0, NULL));
	cr_assert_gt(stats_of(a.ep).credit_stalls, 0);
	cr_assert(stats_of(b.ep).unexpected_peak >= 4 * KIB * MESSAGES &&
		  !stats_of(b.ep).unexpected_bytes);
}

Test(stats, a_caller_gets_the_size_that_it_was_built_with)
{
	size_t size = sizeof(struct fi_weft_stats);
	char *bytes = patterned(2 * size, 1);

	open_node(&a, (struct options){0});
	OK(stats_calls(&a)->read(a.ep, (void *)bytes, 0));
	expect_pattern(bytes, 2 * size, 1);
	OK(stats_calls(&a)->read(a.ep, (void *)bytes, 2 * size));
	expect_blank(bytes + size, size);
	EXPECT_RESULT(fi_open_ops(&a.ep->fid, "other", 0, &(void *){0}, NULL), -FI_ENOSYS);
}

/* Scripts read these two lines, among them test/common.sh and test/mpi/run. */
Test(stats, a_summary_is_logged_at_close_on_request)
{
	const char *traffic =
		(const char *[]){[SHM] = "shm, eager: sent 1 (6 bytes)",
				 [VERBS] = "verbs, eager: sent 1 (6 bytes)",
				 [TCP] = "tcp, eager: sent 1 (6 bytes)"}[tested_transport()];
	char connections[64];

	snprintf(connections, sizeof(connections), "connections: %d shm, %d verbs, %d tcp",
		 over_shm(), over_verbs(), over_tcp());
	open_pair((struct options){0});
	close_all();
	EXPECT_RESULT(LOGGED(traffic) + LOGGED(connections), 0);
	setenv("FI_WEFT_STATS", "1", 1);
	open_pair((struct options){0});
	close_all();
	EXPECT_RESULT(LOGGED(traffic), 2);
	EXPECT_RESULT(LOGGED(connections), 2);
}
