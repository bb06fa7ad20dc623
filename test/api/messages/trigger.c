/* SPDX-License-Identifier: BSD-2-Clause */
/* Operations that wait for a counter. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_trigger.h>

#include "../support/harness.h"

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
