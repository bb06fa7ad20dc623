/* SPDX-License-Identifier: BSD-2-Clause */
/* Matching by tag and source, probes, and cancelling. */
#include "../support/harness.h"

SUITE(tagged);

#define DIRECTED .caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE

static void send_number(struct node *from, uint64_t tag, uint64_t number)
{
	POST(fi_tinject(from->ep, &number, sizeof(number), from->peer, tag));
}

static uint64_t *post(fi_addr_t source, uint64_t tag, uint64_t ignore)
{
	uint64_t *number = host_blank(sizeof(*number));

	OK(fi_trecv(b.ep, number, sizeof(*number), NULL, source, tag, ignore, number));
	return number;
}

static ssize_t probe(uint64_t tag, void *context, void *buffer, size_t length, uint64_t flags)
{
	struct fi_msg_tagged msg = {.msg_iov = &(struct iovec){buffer, length},
				    .iov_count = !!buffer,
				    .addr = FI_ADDR_UNSPEC,
				    .tag = tag,
				    .context = context};

	return fi_trecvmsg(b.ep, &msg, flags);
}

Test(tagged, tags_masks_and_untagged_messages_keep_apart)
{
	FOR_RELIABLE_PAIRS() {
		uint64_t *exact = post(FI_ADDR_UNSPEC, 0x8000000000000012, 0),
			 *masked = post(FI_ADDR_UNSPEC, 0x1f, 0xf), untagged = 0;
		struct fi_cq_tagged_entry entry;

		OK(fi_recv(b.ep, &untagged, sizeof(untagged), NULL, FI_ADDR_UNSPEC, NULL));
		send_number(&a, 0, 1);
		send_number(&a, 0x12, 2);
		send_number(&a, 0x8000000000000012, 3);
		entry = expect_entry(b.rx);
		cr_assert(entry.op_context == masked && entry.tag == 0x12 &&
			  entry.flags == (FI_RECV | FI_TAGGED));
		cr_assert_eq(expect_entry(b.rx).op_context, exact);
		cr_assert(*masked == 2 && *exact == 3 && !untagged);
		expect_rx_silence(&a, &b);
		OK(fi_cancel(&b.ep->fid, NULL));
	}
}

Test(tagged, the_oldest_receive_wins_among_wildcards_at_depth)
{
	uint64_t *first, *second, *third;

	open_pair((struct options){DIRECTED});
	for (uint64_t tag = 1000; tag < 1100; tag++)
		post(FI_ADDR_UNSPEC, tag, 0);
	first = post(FI_ADDR_UNSPEC, 0, 0xff);
	second = post(b.peer, 7, 0);
	third = post(FI_ADDR_UNSPEC, 7, 0);
	for (uint64_t number = 1; number <= 3; number++)
		send_number(&a, 7, number);
	expect_entries(b.rx, 3);
	cr_assert(*first == 1 && *second == 2 && *third == 3);
}

Test(tagged, deep_queues_match_last_first)
{
	enum {
		DEPTH = 3000
	};
	uint64_t **numbers = host_blank(DEPTH * sizeof(*numbers));

	open_pair((struct options){0});
	for (uint64_t tag = 0; tag < DEPTH; tag++)
		numbers[tag] = post(FI_ADDR_UNSPEC, tag, 0);
	for (uint64_t tag = DEPTH; tag--;)
		send_number(&a, tag, ~tag);
	expect_entries(b.rx, DEPTH);
	for (uint64_t tag = 0; tag < DEPTH; tag++) {
		cr_assert_eq(*numbers[tag], ~tag);
		send_number(&a, tag | 1ULL << 40, tag);
	}
	await_arrival(&a, &b);
	for (uint64_t tag = DEPTH; tag--;) {
		uint64_t *number = post(FI_ADDR_UNSPEC, tag, 1ULL << 40);

		expect_entry(b.rx);
		cr_assert_eq(*number, tag);
	}
}

Test(tagged, a_directed_receive_takes_only_its_source)
{
	static struct node c;
	fi_addr_t c_on_b, source;
	uint64_t *from_c, *from_a;

	open_pair((struct options){DIRECTED});
	open_node(&c, (struct options){0});
	c.peer = introduce(&c, &b);
	c_on_b = introduce(&b, &c);
	from_c = post(c_on_b, 5, 0);
	send_number(&a, 5, 1);
	await_arrival(&a, &b);
	send_number(&c, 5, 2);
	cr_assert(expect_entry_from(b.rx, &source).op_context == from_c && source == c_on_b &&
		  *from_c == 2);
	from_a = post(b.peer, 5, 0);
	cr_assert(expect_entry_from(b.rx, &source).op_context == from_a && source == b.peer &&
		  *from_a == 1);
	EXPECT_RESULT(fi_trecv(b.ep, NULL, 0, NULL, 77, 5, 0, NULL), -FI_EINVAL);
}

Test(tagged, without_the_capability_the_source_is_ignored)
{
	fi_addr_t source;

	open_pair((struct options){0});
	post(77, 5, 0);
	send_number(&a, 5, 1);
	expect_entry_from(b.rx, &source);
	cr_assert_eq(source, FI_ADDR_NOTAVAIL);
}

Test(tagged, a_peer_may_be_inserted_after_its_messages_have_come)
{
	fi_addr_t source;
	uint64_t *number;

	open_node(&a, (struct options){0});
	open_node(&b, (struct options){DIRECTED});
	a.peer = introduce(&a, &b);
	send_number(&a, 1, 11);
	send_number(&a, 2, 22);
	await_arrival(&a, &b);
	number = post(FI_ADDR_UNSPEC, 1, 0);
	expect_entry_from(b.rx, &source);
	cr_assert(*number == 11 && source == FI_ADDR_NOTAVAIL);

	b.peer = introduce(&b, &a);
	number = post(b.peer, 2, 0);
	expect_entry_from(b.rx, &source);
	cr_assert(*number == 22 && source == b.peer);
	await_arrival(&b, &a);
	/* The answer has used the lane that was there. */
	expect_connections(a.ep, 1);
	expect_connections(b.ep, 1);
}

Test(tagged, an_unexpected_long_message_holds_up_nothing)
{
	enum {
		LONG_ONES = 200
	};
	char *out = patterned(64 * KIB + 1, 1);

	open_pair((struct options){0});
	for (int i = 0; i < LONG_ONES; i++)
		OK(fi_tsend(a.ep, out, 64 * KIB + 1, NULL, a.peer, 1, out));
	OK(fi_tsend(a.ep, "short", 5, NULL, a.peer, 0, NULL));
	post(FI_ADDR_UNSPEC, 0, 0);
	cr_assert_eq(expect_entry(b.rx).len, 5);
	cr_assert_null(expect_entry(a.tx).op_context);
	expect_tx_silence(&a);
}

static void check_probes(size_t length)
{
	struct fi_context claim, other;
	struct fi_cq_tagged_entry entry;
	char *in = blank(length);
	fi_addr_t source;

	OK(probe(9, &claim, NULL, 0, FI_PEEK));
	cr_assert_eq(expect_error(b.rx, FI_ENOMSG).op_context, &claim);
	for (unsigned i = 0; i < 4; i++)
		OK(fi_tsenddata(a.ep, patterned(length, i), length, NULL, i, a.peer, 9, NULL));
	await_arrival(&a, &b);

	OK(probe(9, &claim, NULL, 0, FI_PEEK));
	entry = expect_entry_from(b.rx, &source);
	cr_assert(entry.len == length && entry.tag == 9 && entry.data == 0 && source == b.peer);
	OK(probe(9, &claim, NULL, 0, FI_PEEK | FI_CLAIM));
	cr_assert_eq(expect_entry(b.rx).data, 0);
	OK(probe(9, &other, NULL, 0, FI_PEEK | FI_DISCARD));
	cr_assert_eq(expect_entry(b.rx).data, 1);
	OK(probe(9, &other, NULL, 0, FI_PEEK | FI_CLAIM));
	cr_assert_eq(expect_entry(b.rx).data, 2);
	OK(probe(9, &other, NULL, 0, FI_CLAIM | FI_DISCARD));
	cr_assert_eq(expect_entry(b.rx).op_context, &other);
	EXPECT_RESULT(probe(9, &other, in, length, FI_CLAIM), -FI_EINVAL);

	OK(fi_trecv(b.ep, in, length, NULL, FI_ADDR_UNSPEC, 9, 0, NULL));
	expect_entry(b.rx);
	expect_pattern(in, length, 3);
	/* Only the context finds a claimed message: Open MPI passes no tag with it. */
	OK(probe(0, &claim, in, length, FI_CLAIM));
	cr_assert_eq(expect_entry(b.rx).op_context, &claim);
	expect_pattern(in, length, 0);
	expect_entries(a.tx, 4);
}

Test(tagged, peek_claim_and_discard_work_for_every_protocol)
{
	open_pair((struct options){DIRECTED});
	check_probes(8);
	check_probes(20 * KIB);
	check_probes(200 * KIB);
	EXPECT_RESULT(probe(9, NULL, NULL, 0, FI_DISCARD), -FI_EBADFLAGS);
}

Test(tagged, a_canceled_receive_is_reported_and_never_matches)
{
	FOR_RELIABLE_PAIRS() {
		uint64_t *canceled = post(FI_ADDR_UNSPEC, 3, 0), *kept = post(FI_ADDR_UNSPEC, 3, 0);
		struct fi_cq_err_entry error;

		OK(fi_cancel(&b.ep->fid, canceled));
		error = expect_error(b.rx, FI_ECANCELED);
		cr_assert(error.op_context == canceled && error.flags == (FI_RECV | FI_TAGGED));
		send_number(&a, 3, 1);
		cr_assert(expect_entry(b.rx).op_context == kept && *kept == 1 && !*canceled);
		OK(fi_cancel(&b.ep->fid, kept));
		expect_rx_silence(&a, &b);
	}
}

Test(tagged, vectors_and_remote_data_keep_their_tag)
{
	char in[6] = "";
	struct fi_cq_tagged_entry entry;

	open_pair((struct options){0});
	OK(fi_trecvv(b.ep, (struct iovec[]){{in, 1}, {in + 1, 4}}, NULL, 2, FI_ADDR_UNSPEC, 4, 0,
		     NULL));
	OK(fi_tsendv(a.ep, (struct iovec[]){{"we", 2}, {"ft", 2}}, NULL, 2, a.peer, 4, NULL));
	cr_assert(expect_entry(b.rx).tag == 4 && expect_entry(a.tx).flags == (FI_SEND | FI_TAGGED));
	cr_assert_str_eq(in, "weft");
	OK(fi_tinjectdata(a.ep, "too long", 8, 66, a.peer, 5));
	OK(fi_trecv(b.ep, in, 2, NULL, FI_ADDR_UNSPEC, 0, ~0ULL, NULL));
	cr_assert_eq(expect_error(b.rx, FI_ETRUNC).tag, 5);
	OK(fi_tsendmsg(a.ep, &(struct fi_msg_tagged){.addr = a.peer, .tag = 6, .data = 77},
		       FI_REMOTE_CQ_DATA));
	OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 6, 0, NULL));
	entry = expect_entry(b.rx);
	cr_assert(entry.data == 77 && entry.flags & FI_REMOTE_CQ_DATA);
}
