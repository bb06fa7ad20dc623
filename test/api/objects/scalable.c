/* SPDX-License-Identifier: BSD-2-Clause */
/* Scalable endpoints and their named receive contexts. */
#include "../support/window.h"

SUITE(scalable);

enum {
	CONTEXTS = 3,
	CONTEXT_BITS = 2
};

static struct side {
	struct fid_av *av;
	struct fid_ep *sep, *tx[CONTEXTS], *rx[CONTEXTS];
	struct fid_cq *received[CONTEXTS];
	fi_addr_t peer;
} left, right;

static void open_side(struct side *side, struct node *node)
{
	open_domain(node, (struct options){.caps = FI_TAGGED | FI_NAMED_RX_CTX | FI_DIRECTED_RECV |
						   FI_SOURCE | FI_RMA | FI_RMA_EVENT});
	cr_assert_geq(node->info->domain_attr->max_ep_rx_ctx, CONTEXTS);
	node->info->ep_attr->tx_ctx_cnt = node->info->ep_attr->rx_ctx_cnt = CONTEXTS;
	OK(fi_av_open(node->domain, &(struct fi_av_attr){.rx_ctx_bits = CONTEXT_BITS}, &side->av,
		      NULL));
	OK(fi_scalable_ep(node->domain, node->info, &side->sep, NULL));
	OK(fi_scalable_ep_bind(side->sep, &side->av->fid, 0));
	for (int i = 0; i < CONTEXTS; i++) {
		OK(fi_cq_open(node->domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED},
			      &side->received[i], NULL));
		OK(fi_tx_context(side->sep, i, NULL, &side->tx[i], NULL));
		OK(fi_rx_context(side->sep, i, NULL, &side->rx[i], NULL));
		OK(fi_ep_bind(side->tx[i], &node->tx->fid, FI_TRANSMIT));
		OK(fi_ep_bind(side->rx[i], &side->received[i]->fid, FI_RECV));
		OK(fi_enable(side->tx[i]));
		OK(fi_enable(side->rx[i]));
	}
	OK(fi_enable(side->sep));
}

static void open_sides(void)
{
	open_side(&left, &a);
	open_side(&right, &b);
	EXPECT_RESULT(fi_av_insert(left.av, name_of(&right.sep->fid).bytes, 1, &left.peer, 0, NULL),
		      1);
	EXPECT_RESULT(
		fi_av_insert(right.av, name_of(&left.sep->fid).bytes, 1, &right.peer, 0, NULL), 1);
}

static void close_side(struct side *side)
{
	EXPECT_RESULT(fi_close(&side->sep->fid), -FI_EBUSY);
	for (int i = 0; i < CONTEXTS; i++) {
		if (side->tx[i])
			OK(fi_close(&side->tx[i]->fid));
		OK(fi_close(&side->rx[i]->fid));
		OK(fi_close(&side->received[i]->fid));
	}
	OK(fi_close(&side->sep->fid));
	OK(fi_close(&side->av->fid));
}

static void close_sides(void)
{
	expect_transport(right.rx[0]);
	close_side(&left);
	close_side(&right);
}

Test(scalable, each_context_reaches_each_other_as_one_source)
{
	open_sides();
	for (unsigned i = 0; i < CONTEXTS * CONTEXTS; i++) {
		unsigned from = i / CONTEXTS, to = i % CONTEXTS;
		size_t length = i % 2 ? 8 : 100 * KIB;
		void *in = blank(length);
		fi_addr_t source;

		OK(fi_trecv(right.rx[to], in, length, NULL, right.peer, 0, 0, in));
		OK(fi_tsend(left.tx[from], patterned(length, i), length, NULL,
			    fi_rx_addr(left.peer, (int)to, CONTEXT_BITS), 0, NULL));
		cr_assert_eq(expect_entry_from(right.received[to], &source).op_context, in);
		cr_assert_eq(source, right.peer);
		expect_pattern(in, length, i);
		expect_entry(a.tx);
	}
	close_sides();
}

Test(scalable, a_context_does_only_its_own_half_and_outlives_the_other)
{
	struct fid_ep *extra;
	char in[8] = "";

	open_sides();
	EXPECT_RESULT(fi_tx_context(left.sep, CONTEXTS, NULL, &extra, NULL), -FI_EINVAL);
	EXPECT_RESULT(fi_rx_context(left.sep, 0, NULL, &extra, NULL), -FI_EBUSY);
	EXPECT_RESULT(fi_tinject(left.sep, NULL, 0, left.peer, 0), -FI_EOPNOTSUPP);
	EXPECT_RESULT(fi_tinject(left.rx[0], NULL, 0, left.peer, 0), -FI_EOPNOTSUPP);
	EXPECT_RESULT(fi_trecv(left.tx[0], NULL, 0, NULL, left.peer, 0, 0, NULL), -FI_EOPNOTSUPP);

	OK(fi_trecv(right.rx[0], in, sizeof(in), NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	OK(fi_tsend(right.tx[0], blank(MIB), MIB, NULL, right.peer, 9, NULL));
	OK(fi_close(&right.tx[0]->fid));
	right.tx[0] = NULL;
	expect_marker_next(right.tx[1], right.peer, b.tx, FI_DELIVERY_COMPLETE);
	OK(fi_tinject(left.tx[1], "still", 6, left.peer, 0));
	expect_entry(right.received[0]);
	cr_assert_str_eq(in, "still");
	close_sides();
}

/* Closes a receive context of the right side, and opens it again without enabling it. */
static void reopen_receive_context(int index)
{
	OK(fi_close(&right.rx[index]->fid));
	OK(fi_rx_context(right.sep, index, NULL, &right.rx[index], NULL));
	OK(fi_ep_bind(right.rx[index], &right.received[index]->fid, FI_RECV));
}

Test(scalable, remote_data_and_counts_wait_for_their_context_to_be_enabled)
{
	const size_t lengths[] = {8, LONG_LENGTH};
	char *memory = blank(LONG_LENGTH);

	open_sides();
	uint64_t key = fi_mr_key(register_memory(&b, memory, LONG_LENGTH, READ_WRITE));
	reopen_receive_context(1);
	for (unsigned i = 0; i < COUNT(lengths); i++) {
		OK(fi_writedata(left.tx[0], patterned(lengths[i], i), lengths[i], NULL, 7 + i,
				fi_rx_addr(left.peer, 1, CONTEXT_BITS), 0, key, NULL));
		expect_entry(a.tx);
	}
	OK(fi_cntr_open(b.domain, &(struct fi_cntr_attr){0}, &b.remote_writes, NULL));
	OK(fi_ep_bind(right.rx[1], &b.remote_writes->fid, FI_REMOTE_WRITE));
	OK(fi_enable(right.rx[1]));
	for (unsigned i = 0; i < COUNT(lengths); i++)
		cr_assert_eq(expect_entry(right.received[1]).data, 7 + i);
	EXPECT_RESULT(fi_cntr_read(b.remote_writes), COUNT(lengths));
	expect_marker_next(left.tx[0], left.peer, a.tx, FI_DELIVERY_COMPLETE);
	close_sides();
}

Test(scalable, its_options_statistics_and_cancel_cover_every_context)
{
	size_t value = 4321, size = sizeof(value);

	open_sides();
	OK(fi_setopt(&right.sep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, size));
	for (int i = 0; i < CONTEXTS; i++) {
		OK(fi_getopt(&right.rx[i]->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value,
			     &size));
		EXPECT_RESULT(value, 4321);
		expect_marker_next(left.tx[i], fi_rx_addr(left.peer, i, CONTEXT_BITS), a.tx,
				   FI_DELIVERY_COMPLETE);
		OK(fi_trecv(right.rx[i], NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, &value));
		OK(fi_cancel(&right.sep->fid, &value));
		expect_error(right.received[i], FI_ECANCELED);
	}
	EXPECT_RESULT(traffic_of(right.sep).received[FI_WEFT_EAGER].messages, CONTEXTS);
	close_sides();
}

Test(scalable, closing_a_transmit_context_spares_the_lane_and_gives_its_buffers_back)
{
	char *out = patterned(MIB, 1), *read = blank(MIB), *in = blank(MIB);

	open_sides();
	uint64_t key = fi_mr_key(register_memory(&b, patterned(MIB, 2), MIB, READ_WRITE));
	expect_marker_next(left.tx[0], left.peer, a.tx, FI_DELIVERY_COMPLETE);
	OK(fi_trecv(left.rx[0], NULL, 0, NULL, left.peer, 3, 0, &left));
	OK(fi_trecv(right.rx[0], in, MIB, NULL, right.peer, 1, 0, in));
	OK(fi_trecv(right.rx[0], NULL, 0, NULL, right.peer, 2, 0, &right));
	OK(fi_tsend(left.tx[0], out, MIB, NULL, left.peer, 1, NULL));
	OK(fi_read(left.tx[0], read, 8, NULL, left.peer, 0, key, NULL));
	OK(fi_read(left.tx[0], read, 16 * KIB, NULL, left.peer, 0, key, NULL));
	OK(fi_read(left.tx[0], read, LONG_LENGTH, NULL, left.peer, 0, key, NULL));
	OK(fi_read(left.tx[0], read, MIB, NULL, left.peer, 0, key, NULL));
	OK(fi_tinject(left.tx[0], NULL, 0, left.peer, 2));
	OK(fi_close(&left.tx[0]->fid));
	left.tx[0] = NULL;
	memset(out, 0, MIB);
	/* A NIC needs no peer for the reads, so it may have done some before the close returned. */
	if (over_verbs()) {
		memset(read, 0, MIB);
		fi_cq_read(a.tx, (struct fi_cq_tagged_entry[4]){0}, 4);
	}
	/* The message may still have been queued when the long one was withdrawn. */
	ssize_t first;
	AWAIT((first = fi_cq_read(right.received[0], NULL, 0)) != -FI_EAGAIN);
	if (first != -FI_EAVAIL)
		cr_assert_eq(expect_entry(right.received[0]).op_context, &right);
	cr_assert_eq(expect_error(right.received[0], FI_ECONNRESET).op_context, in);
	if (first == -FI_EAVAIL)
		cr_assert_eq(expect_entry(right.received[0]).op_context, &right);
	OK(fi_tinject(right.tx[0], NULL, 0, right.peer, 3));
	cr_assert_eq(expect_entry(left.received[0]).op_context, &left);
	expect_blank(read, MIB);
	expect_no_entry(a.tx);
	expect_connections(left.rx[0], 1);
	close_sides();
}

Test(scalable, closing_a_receive_context_fails_only_the_send_that_it_was_taking)
{
	setenv("FI_WEFT_SHM_DIRECT_COPY", "no", 1);
	open_sides();
	OK(fi_tsend(left.tx[0], blank(MIB), MIB, NULL, left.peer, 1, &left));
	OK(fi_tsend(right.tx[0], patterned(MIB, 1), MIB, NULL, right.peer, 2, &right));
	expect_marker_next(left.tx[0], left.peer, a.tx, FI_DELIVERY_COMPLETE);
	OK(fi_trecv(right.rx[0], blank(MIB), MIB, NULL, right.peer, 1, 0, NULL));
	reopen_receive_context(0);
	cr_assert_eq(expect_error(a.tx, FI_ECONNRESET).op_context, &left);
	char *in = blank(MIB);
	OK(fi_trecv(left.rx[0], in, MIB, NULL, left.peer, 2, 0, NULL));
	expect_entry(left.received[0]);
	expect_pattern(in, MIB, 1);
	cr_assert_eq(expect_entry(b.tx).op_context, &right);
	expect_no_entry(right.received[0]);
	expect_connections(right.tx[0], 1);
	close_sides();
}

Test(scalable, closing_a_receive_context_fails_the_send_that_it_had_claimed)
{
	struct fi_context claim;

	open_sides();
	OK(fi_tsend(left.tx[0], blank(MIB), MIB, NULL, left.peer, 1, &left));
	expect_marker_next(left.tx[0], left.peer, a.tx, FI_DELIVERY_COMPLETE);
	OK(fi_trecvmsg(right.rx[0],
		       &(struct fi_msg_tagged){.addr = right.peer, .tag = 1, .context = &claim},
		       FI_PEEK | FI_CLAIM));
	expect_entry(right.received[0]);
	reopen_receive_context(0);
	cr_assert_eq(expect_error(a.tx, FI_ECONNRESET).op_context, &left);
	close_sides();
}
