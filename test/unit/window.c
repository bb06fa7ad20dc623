/* SPDX-License-Identifier: BSD-2-Clause */
/* How the verbs transport shares an SRQ among its lanes. The SRQ has grown, so no device is asked.
 */
#include <criterion/criterion.h>

#include "transport/verbs/internal.h"

#define DEPTH 1024
#define RESERVE (WEFT_SRQ_BASE / 2)
#define MOST_LANES 200
#define ROUNDS 20 /* Enough for the windows to settle. */

static struct weft_verbs verbs;
static struct weft_verbs_lane lanes[MOST_LANES];
static size_t lane_count;

static void set_up(void)
{
	verbs.srq.size = verbs.demand.depth = verbs.demand.limit = DEPTH;
	weft_list_init(&verbs.demand.raised);
	weft_list_init(&verbs.due_qps);
	weft_verbs_start_trimming(&verbs, NULL);
}

TestSuite(window, .init = set_up);

/* The peer sends until credits are due, and is given them. */
static void serve(struct weft_qp *qp)
{
	uint32_t sends = qp->window.due_at ? qp->window.due_at : 1;

	qp->window.taken += sends;
	qp->window.owed += sends;
	weft_window_adapt(qp);
	qp->window.owed = 0;
}

/* The queue pair counts as failed, so that its credit messages stay due. */
static struct weft_qp *meet_peer(void)
{
	struct weft_verbs_lane *lane = &lanes[lane_count++];
	struct weft_qp *qp = &lane->own_qp;

	lane->verbs = &verbs;
	*qp = (struct weft_qp){.lane = lane, .failed = true};
	weft_list_init(&qp->due_node);
	weft_window_open(qp, 0);
	serve(qp);
	return qp;
}

static void keep_all_busy(void)
{
	for (int round = 0; round < ROUNDS; round++)
		for (size_t i = 0; i < lane_count; i++)
			serve(&lanes[i].own_qp);
}

static struct weft_qp *meet_peer_while_others_pause(void)
{
	struct weft_qp *qp = meet_peer();

	for (int round = 0; round < ROUNDS; round++)
		serve(qp);
	return qp;
}

static struct weft_qp *meet_busy_peers(size_t count)
{
	while (count--)
		meet_peer();
	keep_all_busy();
	return &lanes[0].own_qp;
}

Test(window, the_first_four_peers_start_wide_and_the_next_with_the_allowance)
{
	for (int i = 0; i < 4; i++)
		cr_assert_eq(meet_peer()->window.size, 32);
	cr_assert_eq(meet_peer()->window.size, WEFT_VERBS_ALLOWANCE);
	cr_assert_eq(weft_srq_demand(&verbs), WEFT_SRQ_BASE);
}

Test(window, doubles_while_it_is_used_up_to_128)
{
	static const uint32_t sizes[] = {64, 128, 128};
	struct weft_qp *qp = meet_peer();

	for (size_t i = 0; i < WEFT_COUNT(sizes); i++) {
		serve(qp);
		cr_assert_eq(qp->window.size, sizes[i]);
	}
}

Test(window, every_credit_beyond_the_allowances_has_a_buffer)
{
	while (lane_count < MOST_LANES) {
		size_t promised = 0;

		meet_peer_while_others_pause();
		for (size_t i = 0; i < lane_count; i++)
			if (lanes[i].own_qp.window.size > WEFT_VERBS_ALLOWANCE)
				promised += lanes[i].own_qp.window.size;
		cr_assert_leq(RESERVE + promised, DEPTH);
		cr_assert_geq(weft_srq_demand(&verbs), RESERVE + promised);
	}
}

Test(window, a_newcomer_finds_room_while_the_others_pause)
{
	const struct weft_qp *veteran = meet_busy_peers(15);
	const struct weft_qp *newcomer = meet_peer_while_others_pause();

	cr_assert_geq(newcomer->window.size, veteran->window.size * 3 / 4);
}

Test(window, early_peers_give_way_to_later_ones)
{
	const struct weft_qp *first = meet_busy_peers(4);

	cr_assert_eq(first->window.size, 128);
	meet_busy_peers(23);
	for (size_t i = 0; i < lane_count; i++)
		cr_assert_eq(lanes[i].own_qp.window.size, (DEPTH - RESERVE) / 28);
}

Test(window, shrinks_only_by_credits_that_the_peer_does_not_hold)
{
	struct weft_qp *qp = meet_peer();

	qp->window.owed = 5;
	weft_window_shrink(qp, WEFT_VERBS_ALLOWANCE);
	cr_assert_eq(qp->window.size, 27);
	cr_assert_eq(qp->window.owed, 0);
}

Test(window, credits_go_back_at_half_or_in_a_crowd_at_three_quarters)
{
	const struct weft_qp *qp = meet_busy_peers(27);

	cr_assert_eq(qp->window.size, 32);
	cr_assert_eq(qp->window.due_at, 16);
	meet_busy_peers(28);
	cr_assert_eq(qp->window.size, 16);
	cr_assert_eq(qp->window.due_at, 12);
}

Test(window, a_closed_lane_leaves_no_demand)
{
	meet_busy_peers(20);
	cr_assert_gt(weft_srq_demand(&verbs), WEFT_SRQ_BASE);
	for (size_t i = 0; i < lane_count; i++)
		weft_window_close(&lanes[i].own_qp);
	cr_assert_eq(weft_srq_demand(&verbs), WEFT_SRQ_BASE);
}

/* The first trim only notes what has come so far, and does not count. */
static unsigned idle_trims_until_recall(struct weft_qp *qp)
{
	unsigned trims = 0;

	verbs.srq.size = weft_srq_demand(&verbs);
	verbs.demand.trimmable.trim(&verbs.demand.trimmable);
	for (; !qp->window.recall_due && trims < 100; trims++)
		verbs.demand.trimmable.trim(&verbs.demand.trimmable);
	return trims;
}

Test(window, is_recalled_after_one_idle_trim)
{
	cr_assert_eq(idle_trims_until_recall(meet_busy_peers(4)), 1);
}

Test(window, is_recalled_later_among_many)
{
	cr_assert_eq(idle_trims_until_recall(meet_busy_peers(128)), 3);
}

Test(window, is_recalled_much_later_if_its_peer_has_come_back_before)
{
	static const struct weft_credit_message release = {WEFT_CREDIT_RELEASE,
							   128 - WEFT_VERBS_ALLOWANCE};
	struct weft_qp *qp = meet_busy_peers(4);

	idle_trims_until_recall(qp);
	qp->window.recall_due = false;
	weft_qp_on_credit_message(qp, &release, sizeof(release));
	cr_assert_eq(qp->window.size, WEFT_VERBS_ALLOWANCE);
	keep_all_busy();
	cr_assert_eq(idle_trims_until_recall(qp), 31);
}
