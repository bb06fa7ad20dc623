/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens, closes and reopens a rank's endpoints and contexts, in each shape. */
#include <netinet/in.h>
#include <rdma/fi_ext_weft.h>
#include <string.h>
#include <unistd.h>

#include "stress.h"

#define CONTEXT_BITS 1

static struct fid_ep *scalable;

bool is_connected_shape(void)
{
	return plan.shape == CONNECTED || plan.shape == CONNECTED_SHARED;
}

int slot_count(void)
{
	if (is_connected_shape())
		return RANKS;
	return plan.shape == PLAIN ? 1 : 2;
}

static struct place own(int slot)
{
	return (struct place){self.id, slot};
}

/* The port is at the same offset in both families. The IPs of two hosts end in 1 and 2. */
struct sockaddr_storage name_of(struct place place)
{
	struct sockaddr_storage name = {0};
	in_port_t port = htons((in_port_t)(plan.first_port + place.rank * SLOTS + place.slot));

	memcpy(&name, self.info->src_addr, self.info->src_addrlen);
	memcpy((char *)&name + offsetof(struct sockaddr_in, sin_port), &port, sizeof(port));
	if (plan.second_host)
		((uint8_t *)&name)[offsetof(struct sockaddr_in, sin_addr) + 3] =
			(uint8_t)(1 + place.rank % 2);
	return name;
}

fi_addr_t address_of(struct place place)
{
	if (plan.shape == SCALABLE)
		return fi_rx_addr((fi_addr_t)place.rank * SLOTS, place.slot, CONTEXT_BITS);
	return (fi_addr_t)place.rank * SLOTS + (fi_addr_t)place.slot;
}

static void set_min_multi_recv(struct fid_ep *ep)
{
	CHECK(!fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &plan.min_multi_recv,
			 sizeof(plan.min_multi_recv)));
}

/* A worker that was forked just before a kill holds the port until it has first run. */
static void take_name(struct fid_ep *ep, int slot)
{
	struct sockaddr_storage name = name_of(own(slot));

	AWAIT_BY(usleep(1000), !fi_setname(&ep->fid, &name, self.info->src_addrlen));
}

void open_endpoint(int slot, struct fi_info *info)
{
	struct fid_ep *ep;

	if (self.srx)
		info->ep_attr->tx_ctx_cnt = info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	CHECK(!fi_endpoint(self.domain, info, &ep, &self.slots[slot]));
	CHECK(!fi_ep_bind(ep, &self.cq->fid, FI_TRANSMIT | FI_RECV));
	if (self.srx)
		CHECK(!fi_ep_bind(ep, &self.stx->fid, 0) && !fi_ep_bind(ep, &self.srx->fid, 0));
	else
		set_min_multi_recv(ep);
	self.slots[slot].ep = ep;
}

static void open_reliable(int slot)
{
	struct slot *opened = &self.slots[slot];

	meet_the_open(slot);
	open_endpoint(slot, self.info);
	take_name(opened->ep, slot);
	CHECK(!fi_ep_bind(opened->ep, &self.av->fid, 0) && !fi_enable(opened->ep));
	opened->tx = opened->rx = opened->ep;
	ledger->cards[self.id].open[slot] = true;
}

static void count_wakeups(struct fid_ep *ep)
{
	struct fi_weft_ops_stats *calls;
	struct fi_weft_stats stats;

	CHECK(!fi_open_ops(&ep->fid, FI_WEFT_OPS_STATS, 0, (void **)&calls, NULL) &&
	      !calls->read(ep, &stats, sizeof(stats)));
	ledger->tally.wakeups += stats.peer_wakeups;
}

void close_endpoint(int slot)
{
	struct slot *closed = &self.slots[slot];
	struct fid_ep *ep = closed->ep;

	begin_closing(own(slot), WHOLE);
	closed->ep = closed->tx = closed->rx = NULL;
	if (ep) {
		count_wakeups(ep);
		close_with_operations(ep);
	}
	end_closing(own(slot), WHOLE);
}

static struct fid_ep **context_of(int slot, enum part side)
{
	return side == TX ? &self.slots[slot].tx : &self.slots[slot].rx;
}

static void open_context(int slot, enum part side)
{
	struct fid_ep *context;

	CHECK(side == TX ? !fi_tx_context(scalable, slot, NULL, &context, NULL)
			 : !fi_rx_context(scalable, slot, NULL, &context, NULL));
	CHECK(!fi_ep_bind(context, &self.cq->fid, side == TX ? FI_TRANSMIT : FI_RECV) &&
	      !fi_enable(context));
	*context_of(slot, side) = context;
}

static void close_context(int slot, enum part side)
{
	struct fid_ep *context = *context_of(slot, side);

	*context_of(slot, side) = NULL;
	close_with_operations(context);
}

static void open_scalable(void)
{
	self.info->ep_attr->tx_ctx_cnt = self.info->ep_attr->rx_ctx_cnt = (size_t)slot_count();
	for (int slot = 0; slot < slot_count(); slot++)
		meet_the_open(slot);
	CHECK(!fi_scalable_ep(self.domain, self.info, &scalable, NULL));
	take_name(scalable, 0);
	set_min_multi_recv(scalable);
	CHECK(!fi_scalable_ep_bind(scalable, &self.av->fid, 0) && !fi_enable(scalable));
	for (int slot = 0; slot < slot_count(); slot++) {
		open_context(slot, TX);
		ledger->cards[self.id].open[slot] = true;
	}
}

/* Peers can reach these for a while before they are enabled. */
void enable_receive_contexts(void)
{
	for (int slot = 0; plan.shape == SCALABLE && slot < slot_count(); slot++) {
		serve_briefly();
		open_context(slot, RX);
	}
}

static void close_scalable(void)
{
	for (int slot = 0; slot < slot_count(); slot++)
		begin_closing(own(slot), WHOLE);
	for (int slot = 0; slot < slot_count(); slot++) {
		close_context(slot, TX);
		close_context(slot, RX);
	}
	CHECK(!fi_close(&scalable->fid));
	for (int slot = 0; slot < slot_count(); slot++)
		end_closing(own(slot), WHOLE);
}

static void open_av(void)
{
	struct fi_av_attr attr = {.type = FI_AV_TABLE,
				  .rx_ctx_bits = plan.shape == SCALABLE ? CONTEXT_BITS : 0};

	CHECK(!fi_av_open(self.domain, &attr, &self.av, NULL));
	for (int i = 0; i < RANKS * SLOTS; i++) {
		struct sockaddr_storage name = name_of((struct place){i / SLOTS, i % SLOTS});

		CHECK(fi_av_insert(self.av, &name, 1, NULL, 0, NULL) == 1);
	}
}

void open_slots(void)
{
	if (plan.shape == SHARED || plan.shape == CONNECTED_SHARED) {
		CHECK(!fi_stx_context(self.domain, self.info->tx_attr, &self.stx, NULL) &&
		      !fi_srx_context(self.domain, self.info->rx_attr, &self.srx, NULL));
		set_min_multi_recv(self.srx);
	}
	if (is_connected_shape()) {
		start_listening();
	} else {
		open_av();
		if (plan.shape == SCALABLE)
			open_scalable();
		for (int slot = 0; plan.shape != SCALABLE && slot < slot_count(); slot++)
			open_reliable(slot);
	}
	ledger->cards[self.id].listening = true;
}

void close_slots(void)
{
	ledger->cards[self.id].listening = false;
	if (plan.shape == SCALABLE)
		close_scalable();
	for (int slot = 0; plan.shape != SCALABLE && slot < slot_count(); slot++)
		close_endpoint(slot);
	if (self.srx) {
		close_with_operations(self.srx);
		CHECK(!fi_close(&self.stx->fid));
	}
	if (is_connected_shape())
		stop_listening();
	else
		CHECK(!fi_close(&self.av->fid));
}

static void reopen_context(int slot, enum part side)
{
	begin_closing(own(slot), side);
	close_context(slot, side);
	end_closing(own(slot), side);
	serve_briefly();
	open_context(slot, side);
}

void reopen_something(void)
{
	int slot = (int)below((uint64_t)slot_count());
	enum part part = (enum part)below(PARTS);

	if (is_connected_shape()) {
		if (self.slots[slot].tx)
			end_connection(slot, below(2));
	} else if (plan.shape != SCALABLE) {
		close_endpoint(slot);
		serve_briefly();
		open_reliable(slot);
	} else if (part == WHOLE) {
		close_scalable();
		serve_briefly();
		open_scalable();
		enable_receive_contexts();
	} else {
		reopen_context(slot, part);
	}
}

bool choose_link(int rank, struct link *link)
{
	int slot = (int)below((uint64_t)slot_count());
	struct place to = {rank, (int)below((uint64_t)slot_count())};

	if (is_connected_shape()) {
		slot = rank;
		to.slot = self.id;
		AWAIT(rank == self.id || self.slots[slot].tx || ledger->cards[rank].gone);
	}
	/* An endpoint reaches itself through memory, which would blur the proof of the transport.
	 */
	if (!self.slots[slot].tx || (plan.is_networked && rank == self.id && slot == to.slot))
		return false;
	*link = link_to(slot, to);
	return true;
}
