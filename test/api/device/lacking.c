/* SPDX-License-Identifier: BSD-2-Clause */
/* Devices that lack something, which weft must find out before it relies on that. */
#include <rdma/fi_rma.h>

#include "../support/remote.h"
#include "../support/rounds.h"
#include "../support/strict.h"

SUITE(lacking);

static void run_rounds_without(const char *lack)
{
	struct traffic of_a, of_b;

	setenv("WEFT_STRICT_LACK", lack, 1);
	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	offer_traffic(&of_a, &a);
	offer_traffic(&of_b, &b);
	accept_traffic(&of_a);
	accept_traffic(&of_b);
	for (int round = 0; round < 3; round++) {
		start_round(&of_a, false);
		start_round(&of_b, false);
		finish_round(&of_a);
		finish_round(&of_b);
	}
	exchange_with_b(MIB);
	expect_connections(a.ep, 1);
	EXPECT_RESULT(stats_of(a.ep).reconnections, 0);
}

Test(lacking, addresses_for_its_registrations)
{
	run_rounds_without("aliases");
	cr_assert(stats_of(b.ep).rails[0].rdma_bytes, "long messages need no alias");
}

Test(lacking, reads)
{
	run_rounds_without("reads");
	cr_assert(LOGGED("reads or writes fail"));
}

Test(lacking, empty_writes)
{
	setenv("FI_WEFT_TIMEOUT", "400ms", 1);
	run_rounds_without("empty-writes");
	unsigned long reads = STRICT(reads)();
	/* Its sender then depends on the peer. */
	OK(fi_tsend(a.ep, blank(MIB), MIB, NULL, a.peer, UINT16_MAX, NULL));
	AWAIT(STRICT(reads)() >= reads + 3 || stats_of(a.ep).reconnections);
	EXPECT_RESULT(stats_of(a.ep).reconnections, 0);
	OK(fi_trecv(b.ep, blank(MIB), MIB, NULL, FI_ADDR_UNSPEC, UINT16_MAX, 0, NULL));
	expect_entry(a.tx);
}

Test(lacking, reliable_connections)
{
	struct fi_info *hints = hints_for((struct options){0}), *info;

	setenv("WEFT_STRICT_LACK", "rc", 1);
	EXPECT_RESULT(fi_getinfo(api_version(), NULL, NULL, 0, hints, &info), -FI_ENODATA);
	cr_assert(LOGGED("no RC queue pairs"));
	fi_freeinfo(hints);
}

Test(lacking, nothing_is_tried_once_for_all_domains)
{
	open_node(&a, (struct options){0});
	cr_assert(STRICT(reads)());
	unsigned long reads = STRICT(reads)();
	open_node(&b, (struct options){0});
	EXPECT_RESULT(STRICT(reads)(), reads);
}

Test(lacking, nothing_a_device_gets_the_extended_verbs)
{
	open_pair((struct options){0});
	unsigned long sends = STRICT(extended_sends)(), polls = STRICT(extended_polls)();
	for (int i = 0; i < 4; i++) {
		OK(fi_inject(a.ep, NULL, 0, a.peer));
		await_arrival(&a, &b);
	}
	cr_assert_gt(STRICT(extended_sends)(), sends);
	cr_assert_gt(STRICT(extended_polls)(), polls);
}
