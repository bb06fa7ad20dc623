/* SPDX-License-Identifier: BSD-2-Clause */
/* Poll sets. */
#include "../support/harness.h"

SUITE(poll_set);

static struct fid_poll *open_set(struct node *node)
{
	struct fid_poll *set;

	OK(fi_poll_open(node->domain, &(struct fi_poll_attr){0}, &set));
	return set;
}

static void *poll_one(struct fid_poll *set)
{
	void *context = NULL;

	cr_assert_geq(fi_poll(set, &context, 1), 0);
	return context;
}

static void close_set(struct fid_poll *set, struct fid *const *members, size_t count)
{
	while (count--)
		OK(fi_poll_del(set, *members++, 0));
	OK(fi_close(&set->fid));
}

Test(poll_set, polling_alone_connects_and_moves_a_long_message)
{
	char *out = patterned(MIB, 1), *in = blank(MIB);
	struct fid_poll *sender, *receiver;
	bool sent = false, received = false;

	open_strangers((struct options){.counters = true});
	a.paused = b.paused = true;
	sender = open_set(&a);
	receiver = open_set(&b);
	OK(fi_poll_add(sender, &a.sent->fid, 0));
	OK(fi_poll_add(receiver, &b.rx->fid, 0));
	cr_assert(!poll_one(sender) && !poll_one(receiver));
	OK(fi_recv(b.ep, in, MIB, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_send(a.ep, out, MIB, NULL, a.peer, NULL));
	AWAIT((sent |= poll_one(sender) == &a.sent, received |= poll_one(receiver) == &b.rx,
	       sent && received));
	expect_pattern(in, MIB, 1);

	cr_assert_null(poll_one(sender), "a counter is reported once for each change");
	cr_assert_eq(poll_one(receiver), &b.rx, "a queue is reported until it is empty");
	expect_entry(b.rx);
	cr_assert_null(poll_one(receiver));
	close_set(sender, &(struct fid *){&a.sent->fid}, 1);
	close_set(receiver, &(struct fid *){&b.rx->fid}, 1);
}

Test(poll_set, a_short_array_starves_no_member)
{
	struct fid_poll *set;
	struct fid *members[4];
	void *all[8];

	open_pair((struct options){.counters = true});
	set = open_set(&a);
	memcpy(members, (struct fid *[]){&a.tx->fid, &a.rx->fid, &a.sent->fid, &a.received->fid},
	       sizeof(members));
	for (size_t i = 0; i < COUNT(members); i++)
		OK(fi_poll_add(set, members[i], 0));
	/* Both queues stay ready throughout, and one counter changes only in its errors. */
	for (int round = 0; round < 3; round++) {
		unsigned seen = 0;

		OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
		OK(fi_recv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, set));
		OK(fi_cancel(&a.ep->fid, set));
		for (size_t turn = 0; turn < COUNT(members); turn++) {
			void *context = poll_one(set);

			for (size_t i = 0; i < COUNT(members); i++)
				seen |= (unsigned)(context == members[i]->context) << i;
		}
		cr_assert_eq(seen, 0xf);
	}
	EXPECT_RESULT(fi_poll(set, all, COUNT(all)), 2);
	close_set(set, members, COUNT(members));
}

Test(poll_set, refusals_change_nothing_and_members_stay_open)
{
	struct fid_poll *set;
	void *contexts[4];

	open_domain(&a, (struct options){.counters = true});
	open_domain(&b, (struct options){0});
	set = open_set(&a);
	OK(fi_poll_add(set, &a.sent->fid, 0));
	OK(fi_poll_add(set, &a.rx->fid, 0));
	EXPECT_RESULT(fi_poll_add(set, &a.sent->fid, 0), -FI_EALREADY);
	EXPECT_RESULT(fi_poll_add(set, &a.av->fid, 0), -FI_EINVAL);
	EXPECT_RESULT(fi_poll_add(set, &b.rx->fid, 0), -FI_EDOMAIN);
	EXPECT_RESULT(fi_poll_del(set, &a.tx->fid, 0), -FI_EINVAL);
	EXPECT_RESULT(fi_close(&a.sent->fid), -FI_EBUSY);
	EXPECT_RESULT(fi_close(&a.rx->fid), -FI_EBUSY);
	EXPECT_RESULT(fi_close(&set->fid), -FI_EBUSY);

	OK(fi_cntr_add(a.sent, 1));
	EXPECT_RESULT(fi_poll(set, contexts, 4), 0);
	OK(fi_cntr_adderr(a.sent, 1));
	EXPECT_RESULT(fi_poll(set, contexts, 4), 1);
	close_set(set, (struct fid *[]){&a.sent->fid, &a.rx->fid}, 2);
}
