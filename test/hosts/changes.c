/* SPDX-License-Identifier: BSD-2-Clause */
/* InfiniBand between two hosts, on the strict device, while its subnet manager changes things. */
#include "../api/support/strict.h"
#include "hosts.h"

#define TIMEOUT_MS 2000

static void set_up(void)
{
	setenv("WEFT_STRICT_PROFILE", "infiniband", 1);
	setenv("FI_WEFT_TIMEOUT", "2s", 1);
	hosts_start();
}

TestSuite(changes, .init = set_up, .fini = harness_finish);

Test(changes, a_host_that_gets_another_lid_keeps_its_peers)
{
	const uint8_t second_host = 2;

	open_node(&a, (struct options){0});
	a.peer = swap_names(&a);
	swap_messages(&a, 8);
	meet("swapped");
	STRICT(move_lid)(second_host, this_host());
	meet("moved");
	swap_messages(&a, 100 * KIB);
	cr_assert(stats_of(a.ep).reconnections);
	meet("done");
}

/* Over IPoIB, a host that is asked for the first time needs a path for its answer. */
Test(changes, a_host_is_not_blamed_while_the_subnet_manager_is_silent, .fini = mend_network)
{
	STRICT(add_ipoib)();
	open_node(&a, (struct options){0});
	a.peer = swap_names(&a);
	cut_network();
	shell("ip neighbour flush dev eth0");
	STRICT(silence_manager)(true);
	if (!this_host()) {
		OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
		drive_for_ms(3 * TIMEOUT_MS);
		expect_no_entry(a.tx);
	}
	meet("waited");
	STRICT(silence_manager)(false);
	mend_network();
	if (!this_host())
		expect_entry(a.tx);
	swap_messages(&a, 8);
	meet("done");
}
