/* SPDX-License-Identifier: BSD-2-Clause */
/* Event queues, passive endpoints and connections. */
#include <pthread.h>

#include "../support/harness.h"

SUITE(connected);

#define CONNECTED .type = FI_EP_MSG, .wait = FI_WAIT_UNSPEC

static struct fi_info *connect_with(const void *data, size_t length, void *received,
				    size_t *received_length)
{
	struct fi_info *request;

	open_node(&a, (struct options){CONNECTED});
	open_domain(&b, (struct options){CONNECTED});
	start_listening(&b);
	OK(fi_connect(a.ep, name_of(&b.pep->fid).bytes, data, length));
	*received_length = expect_event(&b, FI_CONNREQ, &request, received);
	return request;
}

static struct fi_eq_err_entry expect_refusal(void)
{
	struct fi_eq_err_entry error = {0};
	struct fi_eq_cm_entry entry;
	ssize_t result;
	uint32_t type;

	AWAIT((result = fi_eq_read(a.eq, &type, &entry, sizeof(entry), 0)) != -FI_EAGAIN);
	EXPECT_RESULT(result, -FI_EAVAIL);
	EXPECT_RESULT(fi_eq_readerr(a.eq, &error, 0), sizeof(error));
	cr_assert(error.err == FI_ECONNREFUSED && error.fid == &a.ep->fid && error.context == &a);
	return error;
}

Test(connected, connection_data_travels_both_ways)
{
	size_t limit = 0, length = sizeof(limit), received;
	char data[256];
	struct fi_info *request = connect_with(patterned(40, 1), 40, data, &received);
	struct name peer = {.length = sizeof(peer.bytes)};

	OK(fi_getopt(&b.pep->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &limit, &length));
	cr_assert(limit >= 40 && received == limit);
	expect_pattern(data, limit, 1);

	open_endpoint(&b, request);
	fi_freeinfo(request);
	OK(fi_recv(b.ep, data, sizeof(data), NULL, 0, NULL));
	EXPECT_RESULT(fi_accept(b.ep, data, limit + 1), -FI_EINVAL);
	OK(fi_accept(b.ep, patterned(5, 2), 5));
	cr_assert_eq(expect_event(&a, FI_CONNECTED, NULL, data), 5);
	expect_pattern(data, 5, 2);
	cr_assert_eq(expect_event(&b, FI_CONNECTED, NULL, NULL), 0);

	OK(fi_getpeer(a.ep, peer.bytes, &peer.length));
	cr_assert_arr_eq(peer.bytes, name_of(&b.pep->fid).bytes, peer.length);
	EXPECT_RESULT(fi_connect(a.ep, peer.bytes, NULL, 0), -FI_EISCONN);
	OK(fi_inject(a.ep, "early", 6, FI_ADDR_UNSPEC));
	expect_entry(b.rx);
	cr_assert_str_eq(data, "early");
}

Test(connected, a_connection_is_reported_before_a_request_that_followed_it)
{
	static struct node second;
	size_t received;

	as_if_stopped();
	struct fi_info *request = connect_with(NULL, 0, NULL, &received);

	open_endpoint(&b, request);
	fi_freeinfo(request);
	OK(fi_accept(b.ep, NULL, 0));
	b.paused = true;
	expect_event(&a, FI_CONNECTED, NULL, NULL);
	open_node(&second, (struct options){CONNECTED});
	OK(fi_connect(second.ep, name_of(&b.pep->fid).bytes, NULL, 0));
	drive_for_ms(300);

	expect_event(&b, FI_CONNECTED, NULL, NULL);
	expect_event(&b, FI_CONNREQ, &request, NULL);
	fi_freeinfo(request);
}

Test(connected, a_rejection_carries_its_reason)
{
	size_t received;
	struct fi_info *request = connect_with(NULL, 0, NULL, &received);
	struct fi_eq_err_entry error;

	OK(fi_reject(b.pep, request->handle, "busy", 5));
	EXPECT_RESULT(fi_reject(b.pep, request->handle, NULL, 0), -FI_EINVAL);
	fi_freeinfo(request);
	error = expect_refusal();
	cr_assert_eq(error.err_data_size, 5);
	cr_assert_str_eq(error.err_data, "busy");
	cr_assert_str_eq(fi_eq_strerror(a.eq, error.prov_errno, NULL, NULL, 0),
			 "the peer rejected the connection");
	EXPECT_RESULT(fi_inject(a.ep, NULL, 0, 0), -FI_ENOTCONN);
}

Test(connected, a_closed_listener_refuses_waiting_and_new_connects)
{
	size_t received;
	struct name name;

	fi_freeinfo(connect_with(NULL, 0, NULL, &received));
	name = name_of(&b.pep->fid);
	EXPECT_RESULT(fi_close(&b.eq->fid), -FI_EBUSY);
	close_node(&b);
	expect_refusal();
	close_node(&a);

	open_node(&a, (struct options){CONNECTED});
	EXPECT_RESULT(fi_inject(a.ep, NULL, 0, 0), -FI_ENOTCONN);
	OK(fi_connect(a.ep, name.bytes, NULL, 0));
	cr_assert_eq(expect_refusal().err_data_size, 0);
}

Test(connected, a_request_can_be_accepted_after_its_listener_has_closed)
{
	size_t received;
	struct fi_info *request = connect_with(NULL, 0, NULL, &received);

	open_endpoint(&b, request);
	fi_freeinfo(request);
	OK(fi_close(&b.pep->fid));
	b.pep = NULL;
	OK(fi_accept(b.ep, NULL, 0));
	expect_event(&a, FI_CONNECTED, NULL, NULL);
	await_arrival(&a, &b);
}

Test(connected, shutdown_cancels_receives_and_is_an_event_on_both_sides)
{
	struct fi_cq_err_entry error = {0};
	char in[8] = "";

	open_pair((struct options){CONNECTED});
	OK(fi_trecv(a.ep, in, sizeof(in), NULL, 0, 1, 0, &a));
	OK(fi_trecv(b.ep, in, sizeof(in), NULL, 0, 1, 0, &b));
	OK(fi_inject(a.ep, "last", 5, 0));
	OK(fi_shutdown(a.ep, 0));
	EXPECT_RESULT(fi_cq_readerr(a.rx, &error, 0), 1);
	cr_assert(error.err == FI_ECANCELED && error.op_context == &a);
	expect_event(&a, FI_SHUTDOWN, NULL, NULL);

	expect_event(&b, FI_SHUTDOWN, NULL, NULL);
	cr_assert_eq(expect_error(b.rx, FI_ECANCELED).op_context, &b);
	OK(fi_recv(b.ep, in, sizeof(in), NULL, 0, NULL));
	expect_entry(b.rx);
	cr_assert_str_eq(in, "last");
	EXPECT_RESULT(fi_inject(b.ep, NULL, 0, 0), -FI_ENOTCONN);
}

static void *await_shutdown(void *node)
{
	struct fi_eq_cm_entry entry;
	uint32_t type;

	EXPECT_RESULT(fi_eq_sread(((struct node *)node)->eq, &type, &entry, sizeof(entry),
				  PATIENCE_MS, 0),
		      sizeof(entry));
	cr_assert_eq(type, FI_SHUTDOWN);
	return NULL;
}

Test(connected, one_thread_may_sleep_on_events_while_another_moves_data)
{
	pthread_t listener;

	open_pair((struct options){CONNECTED});
	OK(pthread_create(&listener, NULL, await_shutdown, &b));
	for (int i = 0; i < 200; i++)
		await_arrival(&a, &b);
	close_node(&a);
	OK(pthread_join(listener, NULL));
}

Test(connected, written_events_can_be_peeked_and_read)
{
	struct fi_eq_entry out = {.context = &out, .data = 7}, in = {0};
	struct fid_eq *eq;
	uint32_t type;

	open_domain(&a, (struct options){CONNECTED});
	OK(fi_eq_open(a.fabric, &(struct fi_eq_attr){.flags = FI_WRITE, .wait_obj = FI_WAIT_FD},
		      &eq, NULL));
	EXPECT_RESULT(fi_eq_sread(eq, &type, &in, sizeof(in), 10, 0), -FI_EAGAIN);
	OK(fi_trywait(a.fabric, &(struct fid *){&eq->fid}, 1));
	EXPECT_RESULT(fi_eq_write(eq, FI_NOTIFY, &out, sizeof(out), 0), sizeof(out));
	EXPECT_RESULT(fi_trywait(a.fabric, &(struct fid *){&eq->fid}, 1), -FI_EAGAIN);
	EXPECT_RESULT(fi_eq_read(eq, &type, &in, 1, 0), -FI_ETOOSMALL);
	EXPECT_RESULT(fi_eq_read(eq, &type, &in, sizeof(in), FI_PEEK), sizeof(in));
	EXPECT_RESULT(fi_eq_sread(eq, &type, &in, sizeof(in), -1, 0), sizeof(in));
	cr_assert(type == FI_NOTIFY && in.context == &out && in.data == 7);
	EXPECT_RESULT(fi_eq_read(eq, &type, &in, sizeof(in), 0), -FI_EAGAIN);
	OK(fi_close(&eq->fid));
}
