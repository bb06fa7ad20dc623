/* SPDX-License-Identifier: BSD-2-Clause */
/* Scalable endpoints and their named receive contexts. */
#include "../support/harness.h"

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
						   FI_SOURCE});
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
