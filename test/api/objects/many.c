/* SPDX-License-Identifier: BSD-2-Clause */
/* What a call costs among many objects. No data moves, so one transport will do. */
#include <netinet/in.h>

#include "../support/cost.h"

SUITE(many);

/* A sanitizer multiplies the instructions, and so the time that counting them takes. */
#if !SANITIZED

#define FEW 50

static union {
	struct fid *fid;
	struct fid_cq *cq;
	struct fid_cntr *counter;
	struct fid_ep *ep;
	struct fid_mr *mr;
} objects[10 * FEW];

static void close_objects(size_t count)
{
	while (count--)
		OK(fi_close(objects[count].fid));
}

/* Queues and counters take turns, and the last of an even number is a counter. */
static void open_members(size_t count)
{
	struct fi_cq_attr cq = {.wait_obj = a.options.wait, .wait_set = a.wait_set};
	struct fi_cntr_attr counter = {.wait_obj = a.options.wait, .wait_set = a.wait_set};

	for (size_t i = 0; i < count; i++)
		OK(i % 2 ? fi_cntr_open(a.domain, &counter, &objects[i].counter, &objects[i])
			 : fi_cq_open(a.domain, &cq, &objects[i].cq, &objects[i]));
}

static void use_poll_set(size_t count)
{
	struct fid_cntr *last;
	struct fid_poll *set;
	void *contexts[2];
	int result = 0;

	open_domain(&a, (struct options){0});
	open_members(count);
	last = objects[count - 1].counter;
	OK(fi_poll_open(a.domain, &(struct fi_poll_attr){0}, &set));
	for (size_t i = 0; i < count; i++)
		OK(fi_poll_add(set, objects[i].fid, 0));
	OK(fi_poll(set, contexts, 2));
	OK(fi_cntr_adderr(last, 1));
	COUNTED
		result = fi_poll_del(set, &last->fid, 0) || fi_poll_add(set, &last->fid, 0)
				 ? -1
				 : fi_poll(set, contexts, 2);
	cr_assert(result == 1 && contexts[0] == &objects[count - 1]);
	for (size_t i = 0; i < count; i++)
		OK(fi_poll_del(set, objects[i].fid, 0));
	OK(fi_close(&set->fid));
	close_objects(count);
}

Test(many, over_shm_idle_members_of_a_poll_set_cost_nothing)
{
	expect_flat_cost(use_poll_set, FEW);
}

static void prepare_to_sleep(struct fid *fid)
{
	int status = 0;

	AWAIT(!fi_trywait(a.fabric, &fid, 1));
	COUNTED
		status = fi_trywait(a.fabric, &fid, 1);
	OK(status);
}

static void use_wait_set(size_t count)
{
	open_domain(&a, (struct options){.wait = FI_WAIT_SET});
	open_members(count);
	prepare_to_sleep(&a.wait_set->fid);
	OK(fi_cntr_add(objects[count - 1].counter, 1));
	OK(fi_wait(a.wait_set, 0));
	EXPECT_RESULT(fi_wait(a.wait_set, 0), -FI_ETIMEDOUT);
	OK(fi_cq_signal(objects[0].cq));
	OK(fi_wait(a.wait_set, 0));
	close_objects(count);
}

Test(many, over_shm_idle_members_of_a_wait_set_cost_nothing)
{
	expect_flat_cost(use_wait_set, FEW);
}

static void open_endpoints_on_eq(size_t count)
{
	for (size_t i = 0; i < count; i++) {
		OK(fi_endpoint(a.domain, a.info, &objects[i].ep, NULL));
		OK(fi_ep_bind(objects[i].ep, &a.eq->fid, 0));
	}
}

static void use_event_queue(size_t count)
{
	open_domain(&a, (struct options){.type = FI_EP_MSG, .wait = FI_WAIT_FD});
	open_endpoints_on_eq(count);
	prepare_to_sleep(&a.eq->fid);
	close_objects(count);
}

Test(many, over_shm_idle_endpoints_of_an_event_queue_cost_nothing)
{
	expect_flat_cost(use_event_queue, FEW);
}

static void close_behind_events(size_t count)
{
	int status = 0;

	open_domain(&a, (struct options){.type = FI_EP_MSG});
	OK(fi_close(&a.eq->fid));
	OK(fi_eq_open(a.fabric, &(struct fi_eq_attr){.flags = FI_WRITE}, &a.eq, NULL));
	open_endpoints_on_eq(2);
	for (size_t i = 0; i < count; i++)
		EXPECT_RESULT(fi_eq_write(a.eq, FI_NOTIFY, "x", 1, 0), 1);
	COUNTED
		status = fi_close(objects[1].fid);
	OK(status);
	close_objects(1);
}

Test(many, over_shm_closing_an_endpoint_passes_over_the_events_of_others)
{
	expect_flat_cost(close_behind_events, 1000);
}

static void use_addresses(size_t count)
{
	struct sockaddr_in name = {.sin_family = AF_INET,
				   .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	size_t length = sizeof(name);
	fi_addr_t index = 0;
	bool failed = false;

	open_node(&a, (struct options){0});
	for (size_t i = 0; i < count; i++) {
		name.sin_port = htons((uint16_t)(1 + i));
		EXPECT_RESULT(fi_av_insert(a.av, &name, 1, &index, 0, NULL), 1);
	}
	COUNTED
		failed = fi_av_lookup(a.av, index, &name, &length) ||
			 fi_av_remove(a.av, &index, 1, 0) ||
			 fi_av_insert(a.av, &name, 1, &index, 0, NULL) != 1;
	cr_assert(!failed && index == count - 1);
}

Test(many, over_shm_an_address_costs_the_same_in_a_large_vector)
{
	expect_flat_cost(use_addresses, 1000);
}

static int register_with_key(size_t number)
{
	return fi_mr_reg(a.domain, objects, 1, FI_REMOTE_READ, 0, number << 32, 0,
			 &objects[number].mr, NULL);
}

static void use_regions(size_t count)
{
	bool failed = false;

	open_node(&a, (struct options){.caps = FI_MSG | FI_RMA, .mr_mode = FI_MR_ALLOCATED});
	for (size_t i = 0; i < count; i++)
		OK(register_with_key(i));
	COUNTED
		failed = fi_close(objects[count / 2].fid) || register_with_key(count / 2);
	cr_assert_not(failed);
	close_objects(count);
}

Test(many, over_shm_a_region_costs_the_same_among_many)
{
	expect_flat_cost(use_regions, FEW);
}

#endif
