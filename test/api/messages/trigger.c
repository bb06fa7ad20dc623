/* SPDX-License-Identifier: BSD-2-Clause */
/* Operations that wait for a counter. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_trigger.h>

#include "../support/cost.h"

SUITE(trigger);

#define TRIGGERED .caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_TRIGGER, .counters = true

static struct fi_triggered_context *at(struct fid_cntr *counter, size_t threshold)
{
	struct fi_triggered_context *context = blank(sizeof(*context));

	context->event_type = FI_TRIGGER_THRESHOLD;
	context->trigger.threshold = (struct fi_trigger_threshold){counter, threshold};
	return context;
}

static ssize_t send_on(void *trigger, const char *letter)
{
	return fi_sendmsg(
		a.ep,
		&(struct fi_msg){&(struct iovec){(void *)letter, 1}, NULL, 1, a.peer, trigger, 0},
		FI_TRIGGER);
}

Test(trigger, sends_start_by_threshold_and_then_by_age)
{
	FOR_RELIABLE_PAIRS(TRIGGERED) {
		char in[6] = "";

		for (size_t i = 0; i < 5; i++)
			OK(fi_recv(b.ep, &in[i], 1, NULL, 0, NULL));
		OK(send_on(at(a.received, 30), "d"));
		OK(send_on(at(a.received, 10), "a"));
		OK(send_on(at(a.received, 31), "e"));
		OK(send_on(at(a.received, 20), "b"));
		OK(send_on(at(a.received, 20), "c"));
		OK(fi_cntr_add(a.received, 9));
		expect_rx_silence(&a, &b);
		OK(fi_cntr_add(a.received, 21));
		expect_entries(b.rx, 4);
		expect_rx_silence(&a, &b);
		OK(fi_cntr_set(a.received, 31));
		expect_entry(b.rx);
		cr_assert_str_eq(in, "abcde");
		expect_entries(a.tx, 5);
	}
}

Test(trigger, an_arrival_sets_off_a_write_and_an_atomic_that_use_its_data)
{
	FOR_RELIABLE_PAIRS(TRIGGERED) {
		uint64_t relayed = 0, window[2] = {0, 40};
		struct fid_mr *mr;

		OK(fi_mr_reg(b.domain, window, sizeof(window), FI_REMOTE_WRITE, 0, 7, 0, &mr,
			     NULL));
		OK(fi_recv(a.ep, &relayed, sizeof(relayed), NULL, 0, NULL));
		OK(fi_writemsg(a.ep,
			       &(struct fi_msg_rma){&(struct iovec){&relayed, 8}, NULL, 1, a.peer,
						    &(struct fi_rma_iov){0, 8, 7}, 1,
						    at(a.received, 1), 0},
			       FI_TRIGGER));
		OK(fi_atomicmsg(a.ep,
				&(struct fi_msg_atomic){&(struct fi_ioc){&relayed, 1}, NULL, 1,
							a.peer, &(struct fi_rma_ioc){8, 1, 7}, 1,
							FI_UINT64, FI_SUM, at(a.received, 1), 0},
				FI_TRIGGER));
		expect_tx_silence(&a);
		cr_assert(!window[0] && window[1] == 40);
		OK(fi_inject(b.ep, &(uint64_t){2}, sizeof(uint64_t), b.peer));
		expect_entries(a.tx, 2);
		cr_assert(window[0] == 2 && window[1] == 42);
		OK(fi_close(&mr->fid));
	}
}

Test(trigger, an_alias_can_make_it_the_default_and_one_send_can_set_off_the_next)
{
	struct fid_ep *alias = NULL;
	char in[3] = "";

	open_pair((struct options){TRIGGERED});
	OK(fi_ep_alias(a.ep, &alias, FI_TRANSMIT | FI_TRIGGER));
	OK(fi_recv(b.ep, &in[0], 1, NULL, 0, NULL));
	OK(fi_recv(b.ep, &in[1], 1, NULL, 0, NULL));
	OK(fi_send(alias, "2", 1, NULL, a.peer, at(a.sent, 1)));
	OK(fi_send(alias, "1", 1, NULL, a.peer, at(a.sent, 0)));
	expect_entries(b.rx, 2);
	cr_assert_str_eq(in, "12");
	EXPECT_RESULT(fi_close(&a.ep->fid), -FI_EBUSY);
	OK(fi_close(&alias->fid));
}

Test(trigger, one_that_waits_can_be_canceled_and_holds_its_counter)
{
	struct fi_triggered_context *trigger;
	struct fid_cntr *counter;

	open_pair((struct options){TRIGGERED});
	OK(fi_cntr_open(a.domain, &(struct fi_cntr_attr){0}, &counter, NULL));
	EXPECT_RESULT(send_on(NULL, "x"), -FI_EINVAL);
	EXPECT_RESULT(send_on(at(b.sent, 1), "x"), -FI_EINVAL);
	trigger = at(counter, 1);
	OK(send_on(trigger, "x"));
	OK(send_on(at(a.received, 1), "y"));
	EXPECT_RESULT(fi_close(&counter->fid), -FI_EBUSY);
	OK(fi_cancel(&a.ep->fid, trigger));
	cr_assert_eq(expect_error(a.tx, FI_ECANCELED).op_context, trigger);
	OK(fi_close(&counter->fid));
}

Test(trigger, a_counter_that_is_set_back_holds_its_operations_again)
{
	open_pair((struct options){TRIGGERED});
	OK(fi_recv(b.ep, blank(1), 1, NULL, 0, NULL));
	OK(fi_cntr_set(a.reads, 9));
	OK(send_on(at(a.reads, 10), "a"));
	OK(fi_cntr_set(a.reads, 0));
	OK(fi_cntr_add(a.reads, 9));
	expect_rx_silence(&a, &b);
	OK(fi_cntr_add(a.reads, 1));
	expect_entry(b.rx);
}

#if !SANITIZED

static struct fi_triggered_context *triggers;

static ssize_t defer(size_t slot, struct fid_cntr *counter, size_t threshold)
{
	triggers[slot] = (struct fi_triggered_context){.event_type = FI_TRIGGER_THRESHOLD,
						       .trigger.threshold = {counter, threshold}};
	return send_on(&triggers[slot], "x");
}

static void defer_in_falling_order(size_t count)
{
	ssize_t status = 0;

	open_pair((struct options){TRIGGERED});
	triggers = blank(count * sizeof(*triggers));
	for (size_t i = count - 1; i; i--)
		OK(defer(i, a.reads, 1 + i));
	COUNTED
		status = defer(0, a.reads, 1);
	OK(status);
	OK(fi_cntr_add(a.reads, 1));
	cr_assert_eq(expect_entry(a.tx).op_context, triggers);
	expect_transport(a.ep);
}

Test(trigger, over_shm_a_low_threshold_costs_the_same_among_many_higher_ones)
{
	expect_flat_cost(defer_in_falling_order, 1000);
}

static void set_off_one_of_many_counters(size_t count)
{
	struct fid_cntr **counters = blank(count * sizeof(void *));
	int status = 0;

	open_pair((struct options){TRIGGERED});
	triggers = blank(count * sizeof(*triggers));
	for (size_t i = 0; i < count; i++) {
		OK(fi_cntr_open(a.domain, &(struct fi_cntr_attr){0}, &counters[i], NULL));
		OK(defer(i, counters[i], 1));
	}
	COUNTED
		status = fi_cntr_add(counters[0], 1);
	OK(status);
	cr_assert_eq(expect_entry(a.tx).op_context, triggers);
	expect_transport(a.ep);
	for (size_t i = 0; i < count; i++) {
		OK(fi_cancel(&a.ep->fid, &triggers[i]));
		OK(fi_close(&counters[i]->fid));
	}
}

Test(trigger, over_shm_starting_one_costs_the_same_among_many_counters)
{
	expect_flat_cost(set_off_one_of_many_counters, 100);
}

#endif
