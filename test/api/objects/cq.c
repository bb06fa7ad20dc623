/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues and counters. */
#include "../support/harness.h"

SUITE(cq);

Test(cq, each_format_writes_its_own_fields_and_no_more)
{
	const size_t sizes[] = {sizeof(struct fi_cq_entry), sizeof(struct fi_cq_msg_entry),
				sizeof(struct fi_cq_data_entry), sizeof(struct fi_cq_tagged_entry)};

	for (size_t i = 0; i < COUNT(sizes); i++) {
		char in[2][4], *entries = blank(3 * sizes[i]);
		size_t count = 0;
		ssize_t read;

		open_pair((struct options){.format = FI_CQ_FORMAT_CONTEXT + i});
		for (uint64_t k = 0; k < 2; k++) {
			OK(fi_trecv(b.ep, in[k], 4, NULL, FI_ADDR_UNSPEC, 10 + k, 0, in[k]));
			OK(fi_tinjectdata(a.ep, "abc", 3, 20 + k, a.peer, 10 + k));
		}
		AWAIT((count += (read = fi_cq_read(b.rx, entries + count * sizes[i], 3 - count)) > 0
					? (size_t)read
					: 0) == 2);
		for (uint64_t k = 0; k < 2; k++) {
			struct fi_cq_tagged_entry expected = {
				in[k], FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, 3, NULL, 20 + k,
				10 + k};

			cr_assert_arr_eq(entries + k * sizes[i], &expected, sizes[i]);
		}
		expect_blank(entries + 2 * sizes[i], sizes[i]);
		close_all();
	}
}

Test(cq, a_small_queue_that_is_read_late_loses_nothing)
{
	enum {
		MESSAGES = 10000
	};
	uint32_t *in = blank(MESSAGES * sizeof(*in)), *out = blank(MESSAGES * sizeof(*out));

	open_pair((struct options){.counters = true});
	for (uint32_t i = 0; i < MESSAGES; i++) {
		out[i] = i;
		OK(fi_recv(b.ep, &in[i], sizeof(*in), NULL, FI_ADDR_UNSPEC, &in[i]));
		POST(fi_send(a.ep, &out[i], sizeof(*out), NULL, a.peer, &out[i]));
	}
	AWAIT(fi_cntr_read(b.received) == MESSAGES);
	for (uint32_t i = 0; i < MESSAGES; i++) {
		cr_assert(expect_entry(b.rx).op_context == &in[i] && in[i] == i);
		cr_assert_eq(expect_entry(a.tx).op_context, &out[i]);
	}
	expect_rx_silence(&a, &b);
}

Test(cq, an_error_keeps_its_place_and_explains_itself)
{
	struct fi_cq_tagged_entry entries[4];
	struct fi_cq_err_entry error = {0};
	char in[3][4], text[16];

	open_pair((struct options){.counters = true});
	EXPECT_RESULT(fi_cq_readerr(b.rx, &error, 0), -FI_EAGAIN);
	for (size_t i = 0; i < 3; i++) {
		OK(fi_recv(b.ep, in[i], i == 1 ? 1 : 4, NULL, FI_ADDR_UNSPEC, in[i]));
		OK(fi_inject(a.ep, "abcd", 4, a.peer));
	}
	AWAIT(fi_cntr_read(b.received) == 2);
	EXPECT_RESULT(fi_cq_read(b.rx, entries, 4), 1);
	EXPECT_RESULT(fi_cq_read(b.rx, entries, 4), -FI_EAVAIL);
	error = expect_error(b.rx, FI_ETRUNC);
	cr_assert_eq(error.op_context, in[1]);
	cr_assert_eq(error.err_data_size, name_of(&a.ep->fid).length);
	cr_assert_str_eq(fi_cq_strerror(b.rx, error.prov_errno, NULL, NULL, 0),
			 "the message was longer than the receive buffer");
	cr_assert_str_eq(fi_cq_strerror(b.rx, error.prov_errno, NULL, text, sizeof(text)),
			 "the message was");
	cr_assert_eq(expect_entry(b.rx).op_context, in[2]);
	cr_assert_eq(fi_cntr_readerr(b.received), 1);
}

Test(cq, an_error_without_data_leaves_the_callers_data_buffer_alone)
{
	void *unwritable = (void *)8;
	struct fi_cq_err_entry error = {.err_data = unwritable, .err_data_size = 64};

	open_pair((struct options){.caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV});
	OK(fi_recv(b.ep, NULL, 0, NULL, b.peer, &error));
	OK(fi_cancel(&b.ep->fid, &error));
	EXPECT_RESULT(fi_cq_readerr(b.rx, &error, 0), 1);
	cr_assert(error.err == FI_ECANCELED && !error.err_data_size);
	cr_assert_str_eq(fi_cq_strerror(b.rx, error.prov_errno, error.err_data, NULL, 0),
			 "the operation was canceled");
}

Test(cq, selective_completion_reports_only_on_request_or_failure)
{
	struct fi_msg msg = {.context = &msg};
	uint64_t flags = FI_TRANSMIT | FI_COMPLETION;

	open_pair((struct options){.selective = true, .counters = true});
	msg.addr = a.peer;
	OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_recvmsg(b.ep, &msg, FI_COMPLETION));
	OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
	OK(fi_sendmsg(a.ep, &msg, FI_COMPLETION));
	OK(fi_control(&a.ep->fid, FI_SETOPSFLAG, &flags));
	OK(fi_send(a.ep, "x", 1, NULL, a.peer, &flags));
	cr_assert_eq(expect_entry(a.tx).op_context, &msg);
	cr_assert_eq(expect_entry(a.tx).op_context, &flags);
	cr_assert_eq(expect_entry(b.rx).op_context, &msg);
	expect_error(b.rx, FI_ETRUNC);
	expect_tx_silence(&a);
	cr_assert(fi_cntr_read(a.sent) == 3 + MARKER && fi_cntr_read(b.received) == 2);
}

Test(cq, a_counter_adds_sets_and_times_out)
{
	uint64_t start;

	open_domain(&a, (struct options){.counters = true, .wait = FI_WAIT_UNSPEC});
	OK(fi_cntr_add(a.sent, 5));
	OK(fi_cntr_add(a.sent, 2));
	cr_assert_eq(fi_cntr_read(a.sent), 7);
	OK(fi_cntr_set(a.sent, 3));
	OK(fi_cntr_wait(a.sent, 3, 0));
	EXPECT_RESULT(fi_cntr_wait(a.sent, 4, 0), -FI_ETIMEDOUT);
	start = now_ms();
	EXPECT_RESULT(fi_cntr_wait(a.sent, 4, 50), -FI_ETIMEDOUT);
	cr_assert_geq(now_ms() - start, 50);

	OK(fi_cntr_adderr(a.sent, 2));
	EXPECT_RESULT(fi_cntr_wait(a.sent, 4, PATIENCE_MS), -FI_EAVAIL);
	cr_assert(fi_cntr_readerr(a.sent) == 2 && fi_cntr_read(a.sent) == 3);
	OK(fi_cntr_seterr(a.sent, 0));
	EXPECT_RESULT(fi_cntr_wait(a.sent, 4, 0), -FI_ETIMEDOUT);
}

Test(cq, counters_count_each_accepted_operation_once)
{
	char *out = patterned(100 * KIB, 1), *in = blank(100 * KIB);
	uint64_t accepted = 2;

	open_strangers((struct options){.counters = true, .selective = true});
	OK(fi_send(a.ep, out, 100 * KIB, NULL, a.peer, NULL));
	OK(fi_send(a.ep, out, 20 * KIB, NULL, a.peer, NULL));
	while (fi_inject(a.ep, out, 8, a.peer) != -FI_EAGAIN)
		accepted++;
	cr_assert_geq(accepted, a.info->tx_attr->size);
	for (uint64_t i = 0; i < accepted; i++)
		OK(fi_recv(b.ep, in, 100 * KIB, NULL, FI_ADDR_UNSPEC, NULL));
	AWAIT(fi_cntr_read(b.received) == accepted && fi_cntr_read(a.sent) == accepted);
	OK(fi_inject(a.ep, out, 8, a.peer));
	expect_tx_silence(&a);
	cr_assert(fi_cntr_read(a.sent) == accepted + 1 + MARKER && !fi_cntr_readerr(a.sent));
}
