/* SPDX-License-Identifier: BSD-2-Clause */
/* The limits that fi_getinfo advertises hold, under the usual limit on descriptors. */
#include <sys/epoll.h>
#include <sys/resource.h>

#include "../support/window.h"

static void start(void)
{
	harness_start();
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}));
}

TestSuite(limits, .init = start, .fini = harness_finish);

static void join(int set, int fd)
{
	OK(epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}));
}

static int descriptor_of(struct fid *fid)
{
	int fd;

	OK(fi_control(fid, FI_GETWAIT, &fd));
	return fd;
}

/* Only the queue's own descriptor can end the sleep, and nothing else makes progress for it. */
static void expect_to_be_woken(struct fid_cq *cq, int set)
{
	struct node own = {.domain = b.domain, .info = b.info, .av = b.av, .tx = b.tx, .rx = cq};
	struct fi_cq_tagged_entry entry;
	uint64_t deadline = now_ms() + PATIENCE_MS;

	open_endpoint(&own, NULL);
	OK(fi_recv(own.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	b.paused = true;
	AWAIT(!fi_trywait(b.fabric, &(struct fid *){&cq->fid}, 1));
	OK(fi_inject(a.ep, NULL, 0, introduce(&a, &own)));
	do
		cr_assert(epoll_wait(set, &(struct epoll_event){0}, 1, PATIENCE_MS) &&
			  now_ms() < deadline);
	while (!fi_trywait(b.fabric, &(struct fid *){&cq->fid}, 1) ||
	       fi_cq_read(cq, &entry, 1) != 1);
	expect_transport(own.ep);
	OK(fi_close(&own.ep->fid));
}

/* Each gets a worker of its own. */
static void open_busy_domain(struct fid_ep **eps, struct fid_cq **cqs, size_t count)
{
	open_domain(&b, (struct options){.threading = FI_THREAD_SAFE});
	while (count--) {
		struct node own = {.domain = b.domain, .info = b.info, .av = b.av};

		OK(fi_cq_open(b.domain, &(struct fi_cq_attr){0}, &cqs[count], NULL));
		own.tx = own.rx = cqs[count];
		open_endpoint(&own, NULL);
		eps[count] = own.ep;
	}
}

Test(limits, over_verbs_many_workers_do_not_keep_queues_out_of_an_epoll_set)
{
	struct fid_cq *busy[4], *cqs[100];
	struct fid_ep *eps[COUNT(busy)];
	int set = epoll_create1(0);

	open_busy_domain(eps, busy, COUNT(busy));
	for (size_t i = 0; i < COUNT(cqs); i++) {
		OK(fi_cq_open(b.domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_FD}, &cqs[i],
			      NULL));
		join(set, descriptor_of(&cqs[i]->fid));
	}
	for (size_t i = 0; i < COUNT(cqs); i++)
		OK(fi_close(&cqs[i]->fid));
	for (size_t i = 0; i < COUNT(busy); i++)
		OK(fi_close(&eps[i]->fid) || fi_close(&busy[i]->fid));
}

Test(limits, all_queues_and_counters_join_a_nested_epoll_set_and_wake_it)
{
	int set = epoll_create1(0), outer = epoll_create1(0);

	open_node(&a, (struct options){0});
	open_domain(&b, (struct options){0});
	/* The strict device has a set of its own below weft's, which takes that level. */
	if (!over_verbs())
		join(outer, set);
	size_t queues = b.info->domain_attr->cq_cnt, counters = b.info->domain_attr->cntr_cnt;
	struct fid_cq **cqs = blank(queues * sizeof(void *));
	struct fid_cntr **cntrs = blank(counters * sizeof(void *));
	cr_assert(queues >= 200 && counters >= 200);
	for (size_t i = 0; i < queues; i++) {
		OK(fi_cq_open(b.domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_FD}, &cqs[i],
			      NULL));
		join(set, descriptor_of(&cqs[i]->fid));
	}
	for (size_t i = 0; i < counters; i++) {
		OK(fi_cntr_open(b.domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_FD}, &cntrs[i],
				NULL));
		join(set, descriptor_of(&cntrs[i]->fid));
	}
	expect_to_be_woken(cqs[0], descriptor_of(&cqs[0]->fid));
	expect_to_be_woken(cqs[queues - 1], descriptor_of(&cqs[queues - 1]->fid));
	while (queues--)
		OK(fi_close(&cqs[queues]->fid));
	while (counters--)
		OK(fi_close(&cntrs[counters]->fid));
}

Test(limits, all_endpoints_can_be_enabled_and_connected_to)
{
	open_node(&a, (struct options){0});
	open_domain(&b, (struct options){0});
	size_t count = b.info->domain_attr->ep_cnt;
	struct fid_ep **eps = blank(count * sizeof(void *));
	cr_assert_geq(count, b.info->domain_attr->max_ep_tx_ctx);
	for (size_t i = 0; i < count; i++) {
		open_endpoint(&b, NULL);
		eps[i] = b.ep;
	}
	a.peer = introduce(&a, &b);
	await_arrival(&a, &b);
	expect_transport(b.ep);
	for (size_t i = 0; i + 1 < count; i++)
		OK(fi_close(&eps[i]->fid));
}
