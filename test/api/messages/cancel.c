/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_cancel, on sends at each stage and on receives among many. */
#include "../support/cost.h"
#include "../support/window.h"

SUITE(cancel);

static void expect_canceled(void *context)
{
	OK(fi_cancel(&a.ep->fid, context));
	cr_assert_eq(expect_error(a.tx, FI_ECANCELED).op_context, context);
}

/* The next message with the tag 1 is the one that is sent now. */
static void expect_nothing_to_have_arrived(void)
{
	char in[8] = "";

	OK(fi_trecv(b.ep, in, sizeof(in), NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	POST(fi_tinject(a.ep, "later", 6, a.peer, 1));
	expect_entry(b.rx);
	cr_assert_str_eq(in, "later");
	expect_tx_silence(&a);
	expect_transport(a.ep);
}

Test(cancel, also_ends_what_has_failed_without_effect_and_has_not_been_read)
{
	int contexts[2];

	setenv("FI_WEFT_TIMEOUT", over_verbs() ? "1s" : "100ms", 1);
	open_strangers((struct options){.counters = true});
	close_node(&b);
	for (size_t i = 0; i < COUNT(contexts); i++)
		OK(fi_tsend(a.ep, NULL, 0, NULL, a.peer, 1, &contexts[i]));
	AWAIT(fi_cntr_readerr(a.sent) == COUNT(contexts));
	expect_canceled(&contexts[0]);
	cr_assert_eq(expect_error(a.tx, FI_ECONNREFUSED).op_context, &contexts[1]);
}

Test(cancel, ends_what_waits_for_a_peer_that_has_never_polled)
{
	int contexts[3];

	as_if_stopped();
	open_strangers((struct options){.caps = ONE_SIDED_CAPS});
	b.paused = true;
	OK(fi_tsend(a.ep, "first", 6, NULL, a.peer, 1, &contexts[0]));
	OK(fi_tsend(a.ep, blank(MIB), MIB, NULL, a.peer, 1, &contexts[1]));
	OK(fi_write(a.ep, "third", 6, NULL, a.peer, 0, 0, &contexts[2]));
	for (size_t i = COUNT(contexts); i--;)
		expect_canceled(&contexts[i]);
	b.paused = false;
	expect_nothing_to_have_arrived();
}

Test(cancel, of_a_send_that_waits_for_room_lets_the_others_arrive_in_order)
{
	enum {
		SENDS = 1000
	};
	static uint64_t numbers[SENDS];

	as_if_stopped();
	FOR_RELIABLE_PAIRS(.selective = true) {
		uint64_t in;

		b.paused = true;
		for (uint64_t i = 0; i < SENDS; i++) {
			numbers[i] = i;
			OK(fi_tsend(a.ep, &numbers[i], 8, NULL, a.peer, 2, &numbers[i]));
		}
		expect_canceled(&numbers[SENDS - 2]);
		b.paused = false;
		for (uint64_t i = 0; i < SENDS - 1; i++) {
			OK(fi_trecvmsg(b.ep,
				       &(struct fi_msg_tagged){.msg_iov = &(struct iovec){&in, 8},
							       .iov_count = 1,
							       .tag = 2},
				       FI_COMPLETION));
			expect_entry(b.rx);
			cr_assert_eq(in, i < SENDS - 2 ? i : SENDS - 1);
		}
	}
}

Test(cancel, withdraws_an_announced_send_once_its_receiver_agrees)
{
	as_if_stopped();
	FOR_RELIABLE_PAIRS() {
		void *out = blank(MIB);

		OK(fi_tsend(a.ep, out, MIB, NULL, a.peer, 1, out));
		await_arrival(&a, &b);
		b.paused = true;
		OK(fi_cancel(&a.ep->fid, out));
		expect_marker_next(a.ep, a.peer, a.tx, FI_TRANSMIT_COMPLETE);
		b.paused = false;
		cr_assert_eq(expect_error(a.tx, FI_ECANCELED).op_context, out);
		expect_nothing_to_have_arrived();
	}
}

Test(cancel, leaves_a_send_that_a_receive_or_a_claim_has_taken)
{
	for (int claiming = 0; claiming < 2; claiming++) {
		struct iovec in = {blank(MIB), MIB};
		struct fi_context claim;
		struct fi_msg_tagged receive = {
			.msg_iov = &in, .iov_count = 1, .tag = 1, .context = &claim};

		open_pair((struct options){0});
		OK(fi_tsend(a.ep, patterned(MIB, 1), MIB, NULL, a.peer, 1, &a));
		await_arrival(&a, &b);
		OK(fi_trecvmsg(b.ep, &receive, claiming ? FI_PEEK | FI_CLAIM : 0));
		OK(fi_cancel(&a.ep->fid, &a));
		if (claiming) {
			expect_entry(b.rx);
			await_arrival(&a, &b);
			OK(fi_trecvmsg(b.ep, &receive, FI_CLAIM));
		}
		expect_entry(b.rx);
		expect_pattern(in.iov_base, MIB, 1);
		cr_assert_eq(expect_entry(a.tx).op_context, &a);
		close_all();
	}
}

#if !SANITIZED

static void cancel_newest(size_t count, bool sends)
{
	char *contexts = blank(count);

	as_if_stopped();
	open_strangers((struct options){0});
	for (size_t i = 0; i < count; i++)
		OK(sends ? fi_tsend(a.ep, NULL, 0, NULL, a.peer, i, contexts + i)
			 : fi_trecv(a.ep, NULL, 0, NULL, a.peer, i, 0, contexts + i));
	OK(fi_cancel(&a.ep->fid, contexts + count - 1));
	COUNTED
		fi_cancel(&a.ep->fid, contexts + count - 2);
	expect_error(sends ? a.tx : a.rx, FI_ECANCELED);
	cr_assert_eq(expect_error(sends ? a.tx : a.rx, FI_ECANCELED).op_context,
		     contexts + count - 2);
}

static void cancel_newest_receive(size_t count)
{
	cancel_newest(count, false);
}

static void cancel_newest_send(size_t count)
{
	cancel_newest(count, true);
}

static void collect_newest_claim(size_t count)
{
	struct fi_context *claims = blank(count * sizeof(*claims));

	open_pair((struct options){0});
	for (size_t i = 0; i < count; i++)
		POST(fi_tinject(a.ep, NULL, 0, a.peer, 1));
	await_arrival(&a, &b);
	for (size_t i = 0; i < count; i++)
		OK(fi_trecvmsg(b.ep, &(struct fi_msg_tagged){.tag = 1, .context = claims + i},
			       FI_PEEK | FI_CLAIM));
	expect_entries(b.rx, count);
	OK(fi_trecvmsg(b.ep, &(struct fi_msg_tagged){.context = claims + count - 1}, FI_CLAIM));
	COUNTED
		fi_trecvmsg(b.ep, &(struct fi_msg_tagged){.context = claims + count - 2}, FI_CLAIM);
	expect_entries(b.rx, 2);
}

Test(cancel, over_shm_costs_the_same_among_ten_times_as_many_receives)
{
	expect_flat_cost(cancel_newest_receive, 5000);
}

Test(cancel, over_shm_costs_the_same_among_ten_times_as_many_sends)
{
	expect_flat_cost(cancel_newest_send, 400);
}

Test(cancel, over_shm_collecting_a_claim_costs_the_same_among_ten_times_as_many)
{
	expect_flat_cost(collect_newest_claim, 1000);
}

#endif
