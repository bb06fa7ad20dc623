/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of one rank. */
#include <string.h>
#include <unistd.h>

#include "stress.h"

#define MAX_TRANSMITS 48

/* Whether each rank that is not gone for good has this flag on its card. */
#define ALL_ARE(flag) all_have(offsetof(struct card, flag))

struct rank self = {.id = NOBODY};

static struct fi_info *choose_hints(void)
{
	struct fi_info *hints = fi_allocinfo();
	bool has_thread = !below(4) && self.id != plan.sleeper;

	CHECK(hints);
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_MULTI_RECV | FI_FENCE;
	hints->caps |= is_connected_shape() ? 0 : FI_DIRECTED_RECV;
	hints->caps |= plan.shape == SCALABLE ? FI_NAMED_RX_CTX : 0;
	hints->ep_attr->type = is_connected_shape() ? FI_EP_MSG : FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup("weft");
	hints->domain_attr->threading = below(2) ? FI_THREAD_DOMAIN : FI_THREAD_SAFE;
	hints->domain_attr->data_progress = has_thread ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
	hints->domain_attr->mr_mode =
		plan.provider_keys ? FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED : 0;
	hints->tx_attr->msg_order = self.ordered ? FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW : 0;
	return hints;
}

static void open_all(void)
{
	struct fi_info *hints = choose_hints();
	struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};

	CHECK(!fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &self.info));
	fi_freeinfo(hints);
	CHECK(!fi_fabric(self.info->fabric_attr, &self.fabric, NULL) &&
	      !fi_domain(self.fabric, self.info, &self.domain, NULL) &&
	      !fi_cq_open(self.domain, &attr, &self.cq, NULL));
	open_regions();
	open_slots();
}

static void close_all(void)
{
	close_slots();
	close_regions();
	CHECK(!fi_close(&self.cq->fid) && !fi_close(&self.domain->fid) &&
	      !fi_close(&self.fabric->fid));
	fi_freeinfo(self.info);
	free_operations();
}

void serve(void)
{
	if (is_connected_shape())
		tend_connections();
	poll_once();
}

void serve_briefly(void)
{
	for (uint64_t end = now_us() + some_pause_us() / 2; now_us() < end;)
		serve();
}

static void nap(void)
{
	usleep(some_pause_us());
}

/* The rank keeps its processor, so its agent has to take that from it. */
static void compute(void)
{
	for (uint64_t end = now_us() + some_pause_us(); now_us() < end;)
		continue;
}

static void upset_something(void)
{
	static void (*const upsets[])(void) = {
		reopen_something, reopen_something, replace_region, replace_region, nap, nap};

	if (!below(16))
		fork_worker();
	else if (plan.closes)
		upsets[below(COUNT(upsets))]();
}

static void take_step(void)
{
	static void (*const transmits[])(struct link) = {
		send_something, send_something, send_something, send_something,
		access_slice,	access_slice,	access_region};
	struct link link;

	if (!below(20))
		upset_something();
	else if (!below(40))
		compute();
	else if (!below(12))
		cancel_something();
	else if (choose_link(some_rank(), &link))
		transmits[below(COUNT(transmits))](link);
	for (uint64_t polls = below(4) ? 0 : below(8); polls; polls--)
		serve();
}

/* A later life goes on where the last one stopped. Returns false if the rank quits. */
static bool take_steps(struct card *card)
{
	while (card->steps < plan.steps) {
		bool in_episode = card->steps++ == plan.episode_step;

		ledger->activity++;
		if (in_episode && self.id == plan.quitter)
			return false;
		if (in_episode && self.id == plan.flooder)
			flood();
		AWAIT(self.transmits <= MAX_TRANSMITS);
		take_step();
	}
	return true;
}

static bool all_have(size_t flag)
{
	for (struct card *card = ledger->cards; card < ledger->cards + RANKS; card++)
		if (!card->gone && !*(atomic_bool *)((char *)card + flag))
			return false;
	return true;
}

static void settle_up(struct card *card)
{
	AWAIT(!self.transmits);
	card->done = true;
	STAND_BY(serve(), ledger->faults_over && ALL_ARE(done));
	AWAIT(!owed_message());
	AWAIT(has_missed_the_gone());
	check_total();
	card->satisfied = true;
	STAND_BY(serve(), ALL_ARE(satisfied));
	if (plan.starved != NOBODY)
		play_famine();
	card->finished = true;
	STAND_BY(serve(), ALL_ARE(finished));
	AWAIT(!owed_message());
	stop_receiving();
	card->stopped = true;
	STAND_BY(serve(), ALL_ARE(stopped));
}

void run_rank(int id, unsigned life)
{
	struct card *card = &ledger->cards[id];

	seed_choices(((uint64_t)plan.seed << 8) + (uint64_t)life * RANKS + (uint64_t)id + 1);
	self.id = id;
	self.sleeps = below(2);
	self.ordered = below(2);
	open_all();
	if (!life) {
		card->opened = true;
		STAND_BY(usleep(200), ALL_ARE(opened));
		play_opening();
	}
	enable_receive_contexts();
	start_receiving();
	if (take_steps(card))
		settle_up(card);
	close_all();
	card->gone = !card->stopped;
}
