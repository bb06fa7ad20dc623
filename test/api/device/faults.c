/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Fails each use of each verbs and rdma_cm call in the life of two endpoints, one at a time. Any
 * step may then give an error, but none may hang, deliver wrong data or leave anything behind.
 * This needs the strict device, so the runner leaves the suite out elsewhere.
 */
#include <poll.h>
#include <stdio.h>

#include "../support/strict.h"

#define MAX_CALLS 64
#define SHORT_LENGTH 8
#define LONG_LENGTH (100 * KIB)

SUITE(faults);

static char fault[64] = "no fault";

static bool try_domain(struct node *node, const struct fi_info *hints)
{
	struct fi_cq_attr cq = {.format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
	struct fi_eq_attr eq = {.wait_obj = FI_WAIT_FD};

	if (fi_getinfo(api_version(), NULL, NULL, 0, hints, &node->info) ||
	    fi_fabric(node->info->fabric_attr, &node->fabric, NULL) ||
	    fi_domain(node->fabric, node->info, &node->domain, NULL))
		return false;
	OK(fi_cq_open(node->domain, &cq, &node->rx, NULL));
	if (hints->ep_attr->type == FI_EP_MSG)
		OK(fi_eq_open(node->fabric, &eq, &node->eq, NULL));
	else
		OK(fi_av_open(node->domain, &(struct fi_av_attr){0}, &node->av, NULL));
	return true;
}

/* One queue takes all of a node's completions. */
static bool try_endpoint(struct node *node, struct fi_info *info)
{
	return !fi_endpoint(node->domain, info, &node->ep, NULL) &&
	       !fi_ep_bind(node->ep, node->eq ? &node->eq->fid : &node->av->fid, 0) &&
	       !fi_ep_bind(node->ep, &node->rx->fid, FI_TRANSMIT | FI_RECV) && !fi_enable(node->ep);
}

/* Sleeps where a program would, so that a lost wake-up counts as a hang too. */
static void doze(struct fid *of_a, struct fid *of_b, uint64_t deadline)
{
	struct pollfd fds[2] = {{.events = POLLIN}, {.events = POLLIN}};
	int busy = fi_trywait(a.fabric, &of_a, 1) | fi_trywait(b.fabric, &of_b, 1);

	OK(fi_control(of_a, FI_GETWAIT, &fds[0].fd));
	OK(fi_control(of_b, FI_GETWAIT, &fds[1].fd));
	cr_assert((busy || poll(fds, 2, PATIENCE_MS)) && now_ms() < deadline, "a hang after %s",
		  fault);
}

enum outcome {
	PENDING,
	SUCCEEDED,
	FAILED
};

static enum outcome read_event(struct node *node, uint32_t expected, struct fi_info **info)
{
	struct fi_eq_cm_entry entry;
	uint32_t type;
	ssize_t size = fi_eq_read(node->eq, &type, &entry, sizeof(entry), 0);

	if (size == -FI_EAGAIN)
		return PENDING;
	if (size < 0 || type != expected)
		return FAILED;
	if (info)
		*info = entry.info;
	return SUCCEEDED;
}

/* If b cannot take the call, it is a that hears of it. */
static struct fi_info *await_request(void)
{
	uint64_t deadline = now_ms() + PATIENCE_MS;
	struct fi_info *request = NULL;

	while (!read_event(&b, FI_CONNREQ, &request) && !read_event(&a, FI_CONNECTED, NULL))
		doze(&a.eq->fid, &b.eq->fid, deadline);
	return request;
}

static bool await_connection(void)
{
	uint64_t deadline = now_ms() + PATIENCE_MS;
	enum outcome at_a = PENDING, at_b = PENDING;

	for (;; doze(&a.eq->fid, &b.eq->fid, deadline)) {
		at_a = at_a ? at_a : read_event(&a, FI_CONNECTED, NULL);
		at_b = at_b ? at_b : read_event(&b, FI_CONNECTED, NULL);
		if (at_a && at_b)
			return at_a == SUCCEEDED && at_b == SUCCEEDED;
	}
}

static bool try_connecting(void)
{
	struct fi_info *request;
	bool accepted;

	if (fi_passive_ep(b.fabric, b.info, &b.pep, NULL) || fi_pep_bind(b.pep, &b.eq->fid, 0) ||
	    fi_listen(b.pep) || fi_connect(a.ep, name_of(&b.pep->fid).bytes, NULL, 0))
		return false;
	request = await_request();
	accepted = request && try_endpoint(&b, request) && !fi_accept(b.ep, NULL, 0);
	fi_freeinfo(request);
	return accepted && await_connection();
}

static bool try_pair(const struct fi_info *hints)
{
	if (!try_domain(&a, hints) || !try_domain(&b, hints) || !try_endpoint(&a, a.info))
		return false;
	if (hints->ep_attr->type == FI_EP_MSG)
		return try_connecting();
	if (!try_endpoint(&b, b.info))
		return false;
	a.peer = introduce(&a, &b);
	return true;
}

static enum outcome read_completion(struct node *node)
{
	struct fi_cq_msg_entry entry;
	ssize_t count = fi_cq_read(node->rx, &entry, 1);

	if (count == -FI_EAGAIN)
		return PENDING;
	if (count == 1)
		return SUCCEEDED;
	EXPECT_RESULT(fi_cq_readerr(node->rx, &(struct fi_cq_err_entry){0}, 0), 1);
	return FAILED;
}

/* The send must end. So must the receive, unless the send failed or a fault may have dropped it. */
static bool try_message(char *out, char *in, size_t length)
{
	bool reliable = a.info->ep_attr->type != FI_EP_DGRAM;
	struct fi_msg message = {
		.msg_iov = &(struct iovec){out, length}, .iov_count = 1, .addr = a.peer};
	uint64_t deadline = now_ms() + PATIENCE_MS;
	enum outcome sent = PENDING, received = PENDING;

	memset(in, 0, length);
	if (fi_recv(b.ep, in, length, NULL, FI_ADDR_UNSPEC, NULL) ||
	    fi_sendmsg(a.ep, &message, reliable ? FI_DELIVERY_COMPLETE : FI_TRANSMIT_COMPLETE))
		return false;
	for (;; doze(&a.rx->fid, &b.rx->fid, deadline)) {
		sent = sent ? sent : read_completion(&a);
		received = received ? received : read_completion(&b);
		if (sent && (received || sent == FAILED || (!reliable && STRICT(has_failed)())))
			break;
	}
	if (received == SUCCEEDED)
		expect_pattern(in, length, 1);
	return sent == SUCCEEDED && received == SUCCEEDED;
}

/* Returns whether every step succeeded. */
static bool live_once(enum fi_ep_type type)
{
	static char out[LONG_LENGTH], in[LONG_LENGTH];
	struct fi_info *hints = hints_for((struct options){.type = type});
	bool well;

	/* Otherwise a failed query would leave one node with the port's IPv6 address. */
	hints->addr_format = FI_SOCKADDR_IN;
	fill(out, sizeof(out), 1);
	well = try_pair(hints) && try_message(out, in, SHORT_LENGTH) &&
	       try_message(out, in,
			   type == FI_EP_DGRAM ? a.info->ep_attr->max_msg_size : LONG_LENGTH);
	fi_freeinfo(hints);
	close_node(&a);
	close_node(&b);
	return well;
}

/* Returns false if timing kept the call from being used that often. */
static bool survive(enum fi_ep_type type, const char *call, unsigned long nth)
{
	size_t descriptors = open_descriptors(), objects = STRICT(objects)();
	bool well;

	snprintf(fault, sizeof(fault), "the failure of %s:%lu", call, nth);
	if (getenv("WEFT_TEST_VERBOSE"))
		fprintf(stderr, "%s\n", fault);
	STRICT(fail)(call, nth);
	well = live_once(type);
	cr_assert(well || STRICT(has_failed)(), "an error came without %s", fault);
	cr_assert_eq(open_descriptors(), descriptors, "descriptors leak after %s", fault);
	cr_assert_eq(STRICT(objects)(), objects, "verbs objects leak after %s", fault);
	cr_assert_not(bug_reported(), "weft reports a bug after %s", fault);
	return STRICT(has_failed)();
}

static void fail_each_call(enum fi_ep_type type)
{
	unsigned long uses[MAX_CALLS];
	size_t call_count = 0, faults = 0;

	setenv("FI_WEFT_LINGER", "100ms", 1);
	/* This also opens the devices, which librdmacm then keeps. */
	cr_assert(live_once(type));
	for (const char *call; (call = STRICT(fallible_call)(call_count)); call_count++) {
		cr_assert_lt(call_count, MAX_CALLS);
		uses[call_count] = STRICT(uses)(call);
	}
	for (size_t i = 0; i < call_count; i++)
		for (unsigned long nth = 1; nth <= uses[i]; nth++)
			faults += survive(type, STRICT(fallible_call)(i), nth);
	cr_assert_gt(faults, 0, "the strict device saw none of weft's calls");
}

Test(faults, rdm_endpoints_survive_any_failed_call)
{
	fail_each_call(FI_EP_RDM);
}

Test(faults, msg_endpoints_survive_any_failed_call)
{
	fail_each_call(FI_EP_MSG);
}

Test(faults, datagram_endpoints_survive_any_failed_call)
{
	fail_each_call(FI_EP_DGRAM);
}

/* The first message then arrives before the accepting side has heard that it is connected. */
Test(faults, late_connection_events_lose_nothing)
{
	STRICT(delay)(50);
	cr_assert(live_once(FI_EP_RDM));
	cr_assert(live_once(FI_EP_MSG));
}
