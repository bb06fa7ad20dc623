/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of one rank. */
#include <netinet/in.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "stress.h"

#define MAX_AWAITED 48

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_mr *mr;
static bool sleeps;

/* All ranks must agree on the kind of key, so the seed alone decides it. */
static void open_domain(void)
{
	struct fi_info *hints = fi_allocinfo();

	CHECK(hints);
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV |
		      FI_FENCE;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup("weft");
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = below(4) ? FI_PROGRESS_MANUAL : FI_PROGRESS_AUTO;
	hints->domain_attr->mr_mode =
		self.plan.seed % 2 ? FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED : 0;
	self.ordered = below(2);
	hints->tx_attr->msg_order = self.ordered ? FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW : 0;
	CHECK(!fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	CHECK(!fi_fabric(info->fabric_attr, &fabric, NULL) &&
	      !fi_domain(fabric, info, &domain, NULL));
	CHECK(!fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
	CHECK(!fi_cq_open(
		domain,
		&(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC},
		&cq, NULL));
}

static void open_endpoint(bool reborn)
{
	struct card *card = &self.ledger->cards[self.id];

	self.window = calloc(1, sizeof(*self.window));
	CHECK(self.window && !fi_mr_reg(domain, self.window, sizeof(*self.window),
					FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL));
	CHECK(!fi_endpoint(domain, info, &self.ep, NULL));
	CHECK(!fi_ep_bind(self.ep, &av->fid, 0) &&
	      !fi_ep_bind(self.ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(!reborn || !fi_setname(&self.ep->fid, card->name, sizeof(struct sockaddr_in)));
	CHECK(!fi_enable(self.ep) &&
	      !fi_getname(&self.ep->fid, card->name, &(size_t){sizeof(card->name)}));
	card->key = fi_mr_key(mr);
	card->base = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)self.window : 0;
	card->ready = true;
	for (int id = 0; id < RANKS; id++) {
		while (!self.ledger->cards[id].ready)
			sched_yield();
		CHECK(fi_av_insert(av, self.ledger->cards[id].name, 1, NULL, 0, NULL) == 1);
	}
}

static void close_all(void)
{
	struct fid *objects[] = {&self.ep->fid, &mr->fid,     &cq->fid,
				 &av->fid,	&domain->fid, &fabric->fid};

	for (size_t i = 0; i < sizeof(objects) / sizeof(void *); i++)
		CHECK(!fi_close(objects[i]));
	fi_freeinfo(info);
	free(self.window);
}

void poll_once(void)
{
	struct fi_cq_err_entry outcome = {0};
	ssize_t count =
		sleeps ? fi_cq_sread(cq, &outcome, 1, NULL, 1) : fi_cq_read(cq, &outcome, 1);
	struct pending *pending;

	if (count == -FI_EAGAIN) {
		sched_yield();
		return;
	}
	CHECK(count == 1 || (count == -FI_EAVAIL && fi_cq_readerr(cq, &outcome, 0) == 1));
	pending = outcome.op_context;
	/* Only an inject has no context, and only its failure is reported. */
	CHECK(pending || (outcome.err && self.plan.kills));
	if (pending)
		pending->end(pending, &outcome);
}

static void take_step(void)
{
	static void (*const actions[])(int peer) = {send_message,  send_message, send_message,
						    send_message,  write_slice,	 read_slice,
						    add_atomically};

	if (!below(40))
		use_wrong_key((int)below(RANKS));
	else if (!below(40))
		cancel_receive();
	else
		actions[below(sizeof(actions) / sizeof(*actions))]((int)below(RANKS));
	for (uint64_t polls = below(4) ? 0 : below(8); polls; polls--)
		poll_once();
	self.ledger->steps[self.id]++;
}

static bool all_of(const atomic_bool flags[RANKS])
{
	for (int id = 0; id < RANKS; id++)
		if (!flags[id])
			return false;
	return true;
}

static void serve(void)
{
	claim_message();
	poll_once();
}

void run_rank(int id, bool reborn, struct plan plan, struct ledger *ledger)
{
	self = (struct rank){.id = id, .sender = id + reborn, .plan = plan, .ledger = ledger};
	seed_choices(((uint64_t)plan.seed << 8) + (uint64_t)self.sender + 1);
	sleeps = below(2);
	open_domain();
	open_endpoint(reborn);
	start_receiving();
	for (unsigned step = 0; step < plan.steps; step++) {
		while (self.awaited > MAX_AWAITED)
			serve();
		take_step();
	}
	while (self.awaited)
		serve();
	ledger->done[id] = true;
	while (!ledger->faults_over || !all_of(ledger->done) || !has_all_messages())
		serve();
	CHECK(may_fail(id) || self.window->total == ledger->added[id]);
	ledger->finished[id] = true;
	while (!all_of(ledger->finished))
		serve();
	close_all();
}
