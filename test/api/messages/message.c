/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages of every length and shape, on both reliable endpoint types. */
#include <sys/mman.h>

#include "../support/harness.h"

SUITE(message);

/* Both sides of each limit: slot, inline, inject, packet, eager, and direct copy. */
static const size_t lengths[] = {0,
				 1,
				 3,
				 4,
				 7,
				 8,
				 16,
				 17,
				 32,
				 33,
				 196,
				 197,
				 4096,
				 4097,
				 8192,
				 8193,
				 16 * KIB,
				 16 * KIB + 1,
				 32 * KIB,
				 32 * KIB + 1,
				 64 * KIB + 1,
				 300 * KIB + 5};

#define GUARD 16

enum timing {
	POSTED_FIRST,
	ARRIVES_FIRST
};

/* Sends `length` bytes from a to a receive of `room` bytes on b, and checks everything. */
static void transfer(size_t length, size_t room, enum timing timing)
{
	unsigned seed = (unsigned)(length + timing);
	char *out = patterned(length, seed), *in = blank(room + GUARD);
	size_t placed = length < room ? length : room;
	struct fi_cq_tagged_entry sent;

	if (timing == POSTED_FIRST)
		OK(fi_recv(b.ep, in, room, NULL, FI_ADDR_UNSPEC, in));
	OK(fi_send(a.ep, out, length, NULL, a.peer, out));
	if (timing == ARRIVES_FIRST) {
		await_arrival(&a, &b);
		OK(fi_recv(b.ep, in, room, NULL, FI_ADDR_UNSPEC, in));
	}
	if (length <= room) {
		struct fi_cq_tagged_entry entry = expect_entry(b.rx);

		cr_assert(entry.op_context == in && entry.len == length &&
			  entry.flags == (FI_RECV | FI_MSG));
	} else {
		struct fi_cq_err_entry error = expect_error(b.rx, FI_ETRUNC);

		cr_assert(error.op_context == in && error.len == room &&
			  error.olen == length - room);
	}
	sent = expect_entry(a.tx);
	cr_assert(sent.op_context == out && sent.flags == (FI_SEND | FI_MSG));
	expect_pattern(in, placed, seed);
	expect_blank(in + placed, room + GUARD - placed);
}

static void transfer_every_length(void)
{
	for (size_t i = 0; i < COUNT(lengths); i++) {
		transfer(lengths[i], lengths[i], POSTED_FIRST);
		transfer(lengths[i], lengths[i] + 9, ARRIVES_FIRST);
	}
}

Test(message, every_length_arrives_whole)
{
	FOR_RELIABLE_PAIRS()
		transfer_every_length();
}

Test(message, every_length_arrives_by_the_fallback_paths)
{
	setenv("FI_WEFT_SHM_DIRECT_COPY", "no", 1);
	setenv("FI_WEFT_VERBS_SHARED_QUEUE", "no", 1);
	setenv("FI_WEFT_VERBS_MAX_TRANSFER", "4K", 1);
	FOR_RELIABLE_PAIRS() {
		transfer_every_length();
		transfer(2 * MIB + 1, 2 * MIB + 1, POSTED_FIRST);
	}
}

Test(message, a_short_receive_gets_a_prefix_and_traffic_goes_on)
{
	const size_t long_ones[] = {1, 100, 20 * KIB, 200 * KIB};

	FOR_RELIABLE_PAIRS() {
		for (size_t i = 0; i < COUNT(long_ones); i++) {
			for (enum timing timing = POSTED_FIRST; timing <= ARRIVES_FIRST; timing++) {
				transfer(long_ones[i], 0, timing);
				transfer(long_ones[i], long_ones[i] * 2 / 3, timing);
			}
		}
		transfer(8, 8, POSTED_FIRST);
	}
}

Test(message, vectors_are_gathered_and_scattered)
{
	const size_t totals[] = {20, 3000, 20 * KIB, 400 * KIB};

	open_pair((struct options){0});
	for (unsigned i = 0; i < COUNT(totals); i++) {
		size_t total = totals[i], third = total / 3, fifth = total / 5;
		char *out = patterned(total, i), *joined = blank(total);
		struct iovec from[] = {{out, third},
				       {NULL, 0},
				       {out + third, 1},
				       {out + third + 1, total - third - 1}};
		struct iovec to[] = {{blank(fifth), fifth},
				     {blank(total - 2 * fifth), total - 2 * fifth},
				     {blank(total), total}};

		OK(fi_recvv(b.ep, to, NULL, COUNT(to), FI_ADDR_UNSPEC, NULL));
		OK(fi_sendv(a.ep, from, NULL, COUNT(from), a.peer, NULL));
		cr_assert_eq(expect_entry(b.rx).len, total);
		expect_entry(a.tx);
		copy_bytes(joined, to[0].iov_base, fifth);
		copy_bytes(joined + fifth, to[1].iov_base, to[1].iov_len);
		copy_bytes(joined + total - fifth, to[2].iov_base, fifth);
		expect_pattern(joined, total, i);
	}
	OK(fi_recvv(b.ep, NULL, NULL, 0, FI_ADDR_UNSPEC, NULL));
	OK(fi_sendv(a.ep, NULL, NULL, 0, a.peer, NULL));
	cr_assert_eq(expect_entry(b.rx).len, 0);
	EXPECT_RESULT(
		fi_sendv(a.ep, host_blank(100 * sizeof(struct iovec)), NULL, 100, a.peer, NULL),
		-FI_EINVAL);
}

Test(message, an_inject_frees_its_buffer_at_once_even_at_first_contact)
{
	size_t size;
	char *out, *in;

	open_strangers((struct options){0});
	size = a.info->tx_attr->inject_size;
	out = patterned(size + 1, 1);
	in = blank(size);
	EXPECT_RESULT(fi_inject(a.ep, out, size + 1, a.peer), -FI_EMSGSIZE);
	OK(fi_inject(a.ep, out, size, a.peer));
	wipe(out, size);
	OK(fi_recv(b.ep, in, size, NULL, FI_ADDR_UNSPEC, NULL));
	cr_assert_eq(expect_entry(b.rx).len, size);
	expect_pattern(in, size, 1);
	expect_tx_silence(&a);
}

Test(message, remote_data_comes_with_every_protocol)
{
	const size_t sizes[] = {0, 8, 20 * KIB, 100 * KIB};
	const uint64_t data = 0xfedcba9876543210;
	char *out = patterned(100 * KIB, 1), *in = blank(100 * KIB);
	struct fi_cq_tagged_entry entry;

	FOR_RELIABLE_PAIRS() {
		for (size_t i = 0; i < COUNT(sizes); i++) {
			OK(fi_recv(b.ep, in, 100 * KIB, NULL, FI_ADDR_UNSPEC, NULL));
			OK(fi_senddata(a.ep, out, sizes[i], NULL, data + i, a.peer, NULL));
			entry = expect_entry(b.rx);
			cr_assert(entry.flags & FI_REMOTE_CQ_DATA && entry.data == data + i);
			expect_entry(a.tx);
		}
		OK(fi_injectdata(a.ep, out, 8, data, a.peer));
		OK(fi_recv(b.ep, in, 4, NULL, FI_ADDR_UNSPEC, NULL));
		cr_assert_eq(expect_error(b.rx, FI_ETRUNC).data, data);
	}
}

Test(message, mixed_lengths_match_in_the_order_sent)
{
	enum {
		MESSAGES = 60
	};
	char *in[MESSAGES];

	FOR_RELIABLE_PAIRS() {
		for (unsigned i = 0; i < MESSAGES; i++) {
			size_t length = lengths[i * 7 % (COUNT(lengths) - 1)];

			OK(fi_send(a.ep, patterned(length, i), length, NULL, a.peer, NULL));
		}
		for (unsigned i = 0; i < MESSAGES; i++) {
			in[i] = blank(65 * KIB);
			OK(fi_recv(b.ep, in[i], 65 * KIB, NULL, FI_ADDR_UNSPEC, &in[i]));
			drive_all();
		}
		for (unsigned i = 0; i < MESSAGES; i++) {
			struct fi_cq_tagged_entry entry = expect_entry(b.rx);
			unsigned position = (unsigned)((char **)entry.op_context - in);

			cr_assert_eq(entry.len, lengths[position * 7 % (COUNT(lengths) - 1)]);
			expect_pattern(in[position], entry.len, position);
		}
		expect_entries(a.tx, MESSAGES);
	}
}

Test(message, an_endpoint_sends_to_itself)
{
	open_node(&a, (struct options){.caps = FI_MSG | FI_SOURCE});
	a.peer = introduce(&a, &a);
	for (unsigned i = 0; i < COUNT(lengths); i++) {
		char *in = blank(lengths[i]);
		fi_addr_t source;

		OK(fi_send(a.ep, patterned(lengths[i], i), lengths[i], NULL, a.peer, NULL));
		OK(fi_recv(a.ep, in, lengths[i], NULL, FI_ADDR_UNSPEC, NULL));
		cr_assert_eq(expect_entry_from(a.rx, &source).len, lengths[i]);
		cr_assert_eq(source, a.peer);
		expect_entry(a.tx);
		expect_pattern(in, lengths[i], i);
	}
}

static ssize_t send_with(const void *buffer, size_t length, uint64_t flags)
{
	return fi_sendmsg(a.ep,
			  &(struct fi_msg){.msg_iov = &(struct iovec){(void *)buffer, length},
					   .iov_count = 1,
					   .addr = a.peer},
			  flags);
}

Test(message, each_completion_level_waits_for_what_it_names)
{
	char in[8];

	as_if_stopped();
	FOR_RELIABLE_PAIRS() {
		b.paused = true;
		OK(send_with("1", 1, FI_INJECT_COMPLETE));
		OK(send_with("2", 1, FI_TRANSMIT_COMPLETE));
		expect_entries(a.tx, 2);
		OK(send_with("3", 1, FI_DELIVERY_COMPLETE));
		expect_marker_next(a.ep, a.peer, a.tx, FI_TRANSMIT_COMPLETE);
		b.paused = false;
		expect_entry(a.tx);

		OK(send_with("4", 1, FI_MATCH_COMPLETE));
		expect_tx_silence(&a);
		for (int i = 0; i < 4; i++)
			OK(fi_recv(b.ep, in + i, 1, NULL, FI_ADDR_UNSPEC, NULL));
		expect_entry(a.tx);
		expect_entries(b.rx, 4);
		cr_assert_arr_eq(in, "1234", 4);
		EXPECT_RESULT(send_with("5", 1, FI_COMMIT_COMPLETE), -FI_EBADFLAGS);
	}
}

Test(message, sends_with_more_leave_with_the_last_one)
{
	enum {
		MESSAGES = 200
	};
	uint32_t *in = blank(MESSAGES * sizeof(*in));

	open_pair((struct options){0});

	for (uint32_t i = 0; i < MESSAGES; i++) {
		OK(fi_recv(b.ep, &in[i], sizeof(*in), NULL, FI_ADDR_UNSPEC, NULL));
		OK(send_with(&i, sizeof(i), FI_INJECT | (i + 1 < MESSAGES ? FI_MORE : 0)));
	}
	a.paused = true;
	expect_entries(b.rx, MESSAGES);
	for (uint32_t i = 0; i < MESSAGES; i++)
		expect_same(&in[i], &i, sizeof(i));
}

Test(message, read_only_memory_can_be_sent)
{
	char *out = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
	     *in = blank(MIB);

	open_pair((struct options){0});
	fill(out, MIB, 3);
	OK(mprotect(out, MIB, PROT_READ));
	OK(fi_recv(b.ep, in, MIB, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_send(a.ep, out, MIB, NULL, a.peer, NULL));
	expect_entry(b.rx);
	expect_entry(a.tx);
	expect_pattern(in, MIB, 3);
}

Test(message, descriptors_are_used_while_valid_and_ignored_after)
{
	char *out = patterned(MIB, 1), *in = blank(MIB);
	struct fid_mr *source, *target;
	void *stale[2];

	open_pair((struct options){0});
	OK(fi_mr_reg(a.domain, out, MIB, FI_SEND, 0, 1, 0, &source, NULL));
	OK(fi_mr_reg(b.domain, in, MIB, FI_RECV, 0, 1, 0, &target, NULL));
	stale[0] = fi_mr_desc(source);
	stale[1] = fi_mr_desc(target);
	for (unsigned round = 0; round < 2; round++) {
		fill(out + 100, MIB / 2, round);
		OK(fi_recv(b.ep, in + 7, MIB / 2, stale[1], FI_ADDR_UNSPEC, NULL));
		OK(fi_send(a.ep, out + 100, MIB / 2, stale[0], a.peer, NULL));
		expect_entry(b.rx);
		expect_entry(a.tx);
		expect_pattern(in + 7, MIB / 2, round);
		if (!round) {
			OK(fi_close(&source->fid));
			OK(fi_close(&target->fid));
		}
	}
}
