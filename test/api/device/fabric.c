/* SPDX-License-Identifier: BSD-2-Clause */
/* An InfiniBand fabric that changes under the job. The runner leaves this suite out elsewhere. */
#include "../support/remote.h"
#include "../support/strict.h"

SUITE(fabric);

#define TIMEOUT_MS 1000
#define OWN_HOST 1 /* The last byte of its address. */

#define LIMITED_DEFAULT 0x7fff
#define JOB 0x8005

static void open_over_ipoib(void)
{
	STRICT(add_ipoib)();
	setenv("FI_WEFT_TIMEOUT", "1s", 1);
}

static void break_and_heal(void)
{
	uint64_t before = stats_of(a.ep).reconnections;

	STRICT(break_at)(1, WEFT_STRICT_BEFORE);
	await_arrival(&a, &b);
	cr_assert_gt(stats_of(a.ep).reconnections, before);
}

Test(fabric, a_session_heals_without_the_subnet_manager)
{
	open_over_ipoib();
	FOR_RELIABLE_PAIRS(0) {
		cr_assert(STRICT(uses)("rdma_connect"));
		STRICT(silence_manager)(true);
		for (int i = 0; i < 3; i++)
			break_and_heal();
		STRICT(silence_manager)(false);
	}
}

/* The side that has accepted has never asked for a path. */
Test(fabric, a_parked_peer_is_called_back_without_it)
{
	static struct node c;

	open_over_ipoib();
	setenv("FI_WEFT_MAX_CONNECTIONS", "1", 1);
	open_pair((struct options){0});
	open_node(&c, (struct options){0});
	c.peer = introduce(&c, &b);
	await_arrival(&c, &b);
	AWAIT(stats_of(b.ep).rails[0].connections == 1);
	STRICT(silence_manager)(true);
	await_arrival(&b, &a);
}

Test(fabric, a_first_contact_waits_for_it)
{
	open_over_ipoib();
	open_strangers((struct options){0});
	STRICT(silence_manager)(true);
	OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
	drive_for_ms(5 * TIMEOUT_MS);
	expect_no_entry(a.tx);
	cr_assert(LOGGED("the subnet manager does not answer"));
	STRICT(silence_manager)(false);
	expect_entry(a.tx);
	expect_transport(a.ep);
}

Test(fabric, it_is_asked_once_for_all_peers_on_a_host)
{
	static struct node c;

	open_over_ipoib();
	setenv("FI_WEFT_TIMEOUT", "5min", 1);
	open_pair((struct options){0});
	open_node(&c, (struct options){0});
	STRICT(fail)(NULL, 0);
	a.peer = introduce(&a, &c);
	await_arrival(&a, &c);
	EXPECT_RESULT(STRICT(uses)("rdma_resolve_route"), 0);
}

Test(fabric, a_path_that_has_gone_stale_is_asked_for_again)
{
	open_over_ipoib();
	unsetenv("FI_WEFT_TIMEOUT");
	open_pair((struct options){0});
	STRICT(move_lid)(OWN_HOST, false);
	await_arrival(&a, &b);
	cr_assert(stats_of(a.ep).reconnections);
}

Test(fabric, so_is_one_that_now_leads_to_another_host)
{
	open_over_ipoib();
	open_pair((struct options){0});
	STRICT(reuse_lids)();
	STRICT(move_lid)(OWN_HOST, false);
	await_arrival(&a, &b);
	expect_connections(a.ep, 1);
}

Test(fabric, the_first_partition_with_full_membership_is_taken)
{
	setenv("FI_WEFT_TIMEOUT", "2s", 1);
	STRICT(set_partitions)((uint16_t[]){LIMITED_DEFAULT, 0, JOB, 0x8006}, 4, JOB);
	open_pair((struct options){.caps = REMOTE_CAPS});
	exchange_with_b(MIB);
}

Test(fabric, a_partition_is_followed_to_its_new_index)
{
	setenv("FI_WEFT_TIMEOUT", "2s", 1);
	STRICT(set_partitions)((uint16_t[]){JOB}, 1, JOB);
	open_pair((struct options){.caps = REMOTE_CAPS});
	STRICT(set_partitions)((uint16_t[]){LIMITED_DEFAULT, JOB}, 2, JOB);
	exchange_with_b(MIB);
	cr_assert(stats_of(a.ep).reconnections);
}
