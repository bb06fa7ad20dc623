/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints that share contexts, and other objects. */
#include "../support/harness.h"

SUITE(shared);

enum {
	MEMBERS = 2
};

/* Endpoints of b's domain, each with a receive queue of its own for completions. */
static struct member {
	struct fid_ep *ep;
	struct fid_cq *rx;
	fi_addr_t from_a;
} members[MEMBERS];

static struct fid_stx *stx;
static struct fid_ep *srx;

static void open_member(struct member *member, struct fi_info *info)
{
	info->ep_attr->tx_ctx_cnt = info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	OK(fi_cq_open(b.domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED}, &member->rx,
		      NULL));
	OK(fi_endpoint(b.domain, info, &member->ep, NULL));
	OK(fi_ep_bind(member->ep, b.eq ? &b.eq->fid : &b.av->fid, 0));
	OK(fi_ep_bind(member->ep, &stx->fid, 0));
	OK(fi_ep_bind(member->ep, &srx->fid, 0));
	OK(fi_ep_bind(member->ep, &b.tx->fid, FI_TRANSMIT));
	OK(fi_ep_bind(member->ep, &member->rx->fid, FI_RECV));
	OK(fi_enable(member->ep));
}

static void open_contexts(struct options options)
{
	open_node(&a, options);
	open_domain(&b, options);
	OK(fi_stx_context(b.domain, b.info->tx_attr, &stx, NULL));
	OK(fi_srx_context(b.domain, b.info->rx_attr, &srx, NULL));
}

static void open_group(void)
{
	open_contexts((struct options){.caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE});
	for (size_t i = 0; i < MEMBERS; i++) {
		open_member(&members[i], b.info);
		members[i].from_a = insert_name(&a, name_of(&members[i].ep->fid));
	}
	b.peer = introduce(&b, &a);
}

static void close_member(struct member *member)
{
	if (!member->ep)
		return;
	OK(fi_close(&member->ep->fid));
	OK(fi_close(&member->rx->fid));
	member->ep = NULL;
}

static void close_group(void)
{
	expect_transport(a.ep);
	EXPECT_RESULT(fi_close(&srx->fid), -FI_EBUSY);
	EXPECT_RESULT(fi_close(&stx->fid), -FI_EBUSY);
	for (size_t i = 0; i < MEMBERS; i++)
		close_member(&members[i]);
	OK(fi_close(&srx->fid));
	OK(fi_close(&stx->fid));
}

Test(shared, a_receive_completes_at_the_member_that_got_the_message)
{
	static const size_t lengths[] = {8, 20 * KIB, 200 * KIB};

	open_group();
	EXPECT_RESULT(fi_recv(members[0].ep, NULL, 0, NULL, 0, NULL), -FI_EOPNOTSUPP);
	for (unsigned i = 0; i < 2 * MEMBERS * COUNT(lengths); i++) {
		const struct member *member = &members[i % MEMBERS];
		size_t length = lengths[i / MEMBERS % COUNT(lengths)];
		bool early = i < MEMBERS * COUNT(lengths);
		void *in = blank(length);
		fi_addr_t source;

		OK(fi_tsend(a.ep, patterned(length, i), length, NULL, member->from_a, i, NULL));
		if (!early)
			drive_for_ms(30);
		OK(fi_trecv(srx, in, length, NULL, b.peer, i, 0, in));
		cr_assert_eq(expect_entry_from(member->rx, &source).op_context, in);
		cr_assert_eq(source, b.peer);
		expect_pattern(in, length, i);
		expect_entry(a.tx);
	}
	close_group();
}

Test(shared, one_buffer_takes_messages_from_all_members)
{
	char *buffer = blank(16);

	open_group();
	OK(fi_setopt(&srx->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){1},
		     sizeof(size_t)));
	OK(fi_recvmsg(
		srx,
		&(struct fi_msg){&(struct iovec){buffer, 16}, NULL, 1, FI_ADDR_UNSPEC, buffer, 0},
		FI_MULTI_RECV));
	for (unsigned i = 0; i < MEMBERS; i++) {
		OK(fi_inject(a.ep, patterned(8, i), 8, members[i].from_a));
		expect_pattern(expect_entry(members[i].rx).buf, 8, i);
	}
	cr_assert_eq(expect_entry(members[MEMBERS - 1].rx).flags, FI_MULTI_RECV);
	close_group();
}

Test(shared, closing_a_member_drops_its_messages_and_keeps_the_receives)
{
	char in[8] = "";

	open_group();
	OK(fi_trecv(srx, in, sizeof(in), NULL, b.peer, 1, 0, in));
	OK(fi_tsendmsg(a.ep, &(struct fi_msg_tagged){.addr = members[0].from_a, .tag = 2},
		       FI_DELIVERY_COMPLETE));
	expect_entry(a.tx);
	close_member(&members[0]);
	OK(fi_trecv(srx, NULL, 0, NULL, FI_ADDR_UNSPEC, 2, 0, &a));
	OK(fi_tinject(a.ep, "kept", 5, members[1].from_a, 1));
	cr_assert_eq(expect_entry(members[1].rx).op_context, in);
	cr_assert_str_eq(in, "kept");
	OK(fi_cancel(&srx->fid, &a));
	cr_assert_eq(expect_error(members[1].rx, FI_ECANCELED).op_context, &a);
	close_group();
}

Test(shared, a_message_to_a_member_that_closes_before_any_poll_takes_no_receive)
{
	char in[8] = "";

	as_if_stopped();
	open_group();
	expect_marker_next(a.ep, members[0].from_a, a.tx, FI_DELIVERY_COMPLETE);
	OK(fi_trecv(srx, in, sizeof(in), NULL, FI_ADDR_UNSPEC, 1, 0, in));
	b.paused = true;
	OK(fi_tinject(a.ep, "lost", 5, members[0].from_a, 1));
	expect_marker_next(a.ep, members[0].from_a, a.tx, FI_TRANSMIT_COMPLETE);
	close_member(&members[0]);
	b.paused = false;
	expect_blank(in, sizeof(in));
	OK(fi_tinject(a.ep, "kept", 5, members[1].from_a, 1));
	cr_assert_eq(expect_entry(members[1].rx).op_context, in);
	cr_assert_str_eq(in, "kept");
	close_group();
}

Test(shared, over_shm_a_receive_that_a_closing_member_was_filling_is_reported)
{
	setenv("FI_WEFT_SHM_DIRECT_COPY", "no", 1);
	open_group();
	OK(fi_tsend(a.ep, blank(MIB), MIB, NULL, members[0].from_a, 1, NULL));
	expect_marker_next(a.ep, members[0].from_a, a.tx, FI_DELIVERY_COMPLETE);
	OK(fi_trecv(srx, blank(MIB), MIB, NULL, FI_ADDR_UNSPEC, 1, 0, &b));
	OK(fi_close(&members[0].ep->fid));
	members[0].ep = NULL;
	cr_assert_eq(expect_error(members[0].rx, FI_ECANCELED).op_context, &b);
	OK(fi_close(&members[0].rx->fid));
	close_group();
}

Test(shared, a_receive_that_names_a_peer_that_is_gone_fails)
{
	static struct node gone;

	setenv("FI_WEFT_TIMEOUT", over_verbs() ? "1s" : "200ms", 1);
	open_group();
	expect_marker_next(a.ep, members[0].from_a, a.tx, FI_DELIVERY_COMPLETE);
	open_node(&gone, a.options);
	OK(fi_trecv(srx, NULL, 0, NULL, introduce(&b, &gone), 1, 0, &gone));
	close_node(&gone);
	cr_assert_eq(expect_error(members[0].rx, FI_ECONNREFUSED).op_context, &gone);
	close_group();
}

Test(shared, a_connected_member_leaves_the_receives_when_it_is_shut_down)
{
	struct fi_info *request;
	char in[8] = "";

	open_contexts((struct options){.type = FI_EP_MSG});
	OK(fi_recv(srx, in, sizeof(in), NULL, 0, in));
	OK(fi_recv(srx, NULL, 0, NULL, 0, NULL));
	start_listening(&b);
	OK(fi_connect(a.ep, name_of(&b.pep->fid).bytes, NULL, 0));
	expect_event(&b, FI_CONNREQ, &request, NULL);
	open_member(members, request);
	fi_freeinfo(request);
	OK(fi_accept(members->ep, NULL, 0));
	expect_event(&a, FI_CONNECTED, NULL, NULL);
	OK(fi_inject(a.ep, "shared", 7, 0));
	cr_assert_eq(expect_entry(members->rx).op_context, in);
	cr_assert_str_eq(in, "shared");
	OK(fi_shutdown(members->ep, 0));
	expect_event(&a, FI_SHUTDOWN, NULL, NULL);
	expect_no_entry(members->rx);
	close_group();
}

Test(shared, endpoints_share_queues_and_counters_under_every_threading_model)
{
	static const enum fi_threading models[] = {FI_THREAD_SAFE, FI_THREAD_FID,
						   FI_THREAD_ENDPOINT, FI_THREAD_COMPLETION,
						   FI_THREAD_DOMAIN};

	for (size_t i = 0; i < COUNT(models); i++) {
		struct fid_ep *first;

		open_pair((struct options){.threading = models[i], .counters = true});
		cr_assert_eq(b.info->domain_attr->threading, models[i]);
		first = b.ep;
		open_endpoint(&b, NULL);
		OK(fi_recv(first, NULL, 0, NULL, 0, NULL));
		OK(fi_recv(b.ep, NULL, 0, NULL, 0, NULL));
		OK(fi_inject(a.ep, NULL, 0, a.peer));
		OK(fi_inject(a.ep, NULL, 0, introduce(&a, &b)));
		expect_entries(b.rx, 2);
		cr_assert_eq(fi_cntr_read(b.received), 2);
		OK(fi_close(&first->fid));
		close_all();
	}
}

/* What docs/memory.md allows under a limit of 1 MiB. */
#define BOUND (MIB * 7 / 8 + 768 * KIB)

Test(shared, all_members_keep_their_unmatched_messages_within_one_limit)
{
	uint64_t held = 0;

	setenv("FI_WEFT_UNEXPECTED_LIMIT", "1M", 1);
	setenv("FI_WEFT_LINGER", "0", 1);
	open_group();
	void *bytes = blank(KIB);
	for (uint64_t quiet_at = now_ms() + 500; now_ms() < quiet_at; drive_all())
		for (size_t i = 0; i < MEMBERS; i++)
			while (!fi_tsend(a.ep, bytes, KIB, NULL, members[i].from_a, 1, NULL))
				quiet_at = now_ms() + 500;
	for (size_t i = 0; i < MEMBERS; i++)
		held += stats_of(members[i].ep).unexpected_bytes;
	cr_assert(held > MIB / 4 && held <= BOUND, "they hold %zu bytes", (size_t)held);
	close_group();
}
