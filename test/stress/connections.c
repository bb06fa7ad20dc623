/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps a connection between each two ranks. The higher one connects, and again after each end. */
#include <string.h>
#include <unistd.h>

#include "stress.h"

/* The connection data, in both directions. */
struct greeting {
	int rank;
	unsigned epoch;
};

static struct fid_eq *eq;
static struct fid_pep *pep;

void start_listening(void)
{
	struct sockaddr_storage name = name_of((struct place){self.id, 0});

	CHECK(!fi_eq_open(self.fabric, &(struct fi_eq_attr){0}, &eq, NULL));
	CHECK(!fi_passive_ep(self.fabric, self.info, &pep, NULL));
	AWAIT_BY(usleep(1000), !fi_setname(&pep->fid, &name, self.info->src_addrlen));
	CHECK(!fi_pep_bind(pep, &eq->fid, 0) && !fi_listen(pep));
}

void stop_listening(void)
{
	CHECK(!fi_close(&pep->fid) && !fi_close(&eq->fid));
}

static unsigned *met(int rank)
{
	return &self.slots[rank].met[rank][self.id];
}

static unsigned epoch_at(int rank)
{
	return epoch_of((struct place){rank, self.id}, WHOLE);
}

static struct greeting open_for(int rank, struct fi_info *info)
{
	open_endpoint(rank, info);
	CHECK(!fi_ep_bind(self.slots[rank].ep, &eq->fid, 0) && !fi_enable(self.slots[rank].ep));
	return (struct greeting){self.id, epoch_of((struct place){self.id, rank}, WHOLE)};
}

/* Once a connection has ended, so must its operations, without the help of a close. */
static void close_when_quiet(int slot)
{
	self.slots[slot].tx = self.slots[slot].rx = NULL;
	AWAIT_BY(poll_once(), !has_transmits(self.slots[slot].ep));
	close_endpoint(slot);
}

void end_connection(int slot, bool shut_down)
{
	if (!shut_down) {
		close_endpoint(slot);
		return;
	}
	begin_closing((struct place){self.id, slot}, WHOLE);
	CHECK(!fi_shutdown(self.slots[slot].ep, 0));
	close_when_quiet(slot);
}

/* A connection, or an attempt at one, ends only if its other side closes or dies. */
static void on_lost(int rank)
{
	CHECK(epoch_at(rank) != *met(rank) || *met(rank) % 2);
	close_when_quiet(rank);
}

static void connect_to(int rank)
{
	struct sockaddr_storage name = name_of((struct place){rank, 0});

	/* A rank stops listening before its epochs change. */
	*met(rank) = epoch_at(rank);
	if (!ledger->cards[rank].listening)
		return;
	struct greeting greeting = open_for(rank, self.info);
	CHECK(!fi_connect(self.slots[rank].ep, &name, &greeting, sizeof(greeting)));
}

static void on_request(struct fi_info *info, struct greeting client)
{
	CHECK(client.rank > self.id && client.rank < RANKS);
	if (client.epoch != epoch_at(client.rank)) {
		fi_reject(pep, info->handle, NULL, 0);
		return;
	}
	if (self.slots[client.rank].ep)
		close_endpoint(client.rank);
	*met(client.rank) = client.epoch;
	struct greeting greeting = open_for(client.rank, info);
	if (fi_accept(self.slots[client.rank].ep, &greeting, sizeof(greeting)))
		on_lost(client.rank);
}

static void on_connected(int rank, struct greeting server)
{
	struct slot *slot = &self.slots[rank];

	CHECK(!slot->tx);
	if (rank < self.id) {
		CHECK(server.rank == rank);
		*met(rank) = server.epoch;
	}
	slot->tx = slot->rx = slot->ep;
}

static int slot_of(const struct fid *ep)
{
	return (int)((struct slot *)ep->context - self.slots);
}

static void read_event(void)
{
	union {
		struct fi_eq_cm_entry entry;
		char bytes[256];
	} event = {.bytes = {0}};
	struct fi_eq_err_entry error = {0};
	struct greeting greeting;
	uint32_t type;
	ssize_t size = fi_eq_read(eq, &type, &event, sizeof(event), 0);

	if (size == -FI_EAGAIN)
		return;
	memcpy(&greeting, event.entry.data, sizeof(greeting));
	if (size < 0) {
		CHECK(size == -FI_EAVAIL && fi_eq_readerr(eq, &error, 0) > 0);
		on_lost(slot_of(error.fid));
	} else if (type == FI_CONNREQ) {
		on_request(event.entry.info, greeting);
		fi_freeinfo(event.entry.info);
	} else if (type == FI_CONNECTED) {
		on_connected(slot_of(event.entry.fid), greeting);
	} else {
		CHECK(type == FI_SHUTDOWN);
		on_lost(slot_of(event.entry.fid));
	}
}

void tend_connections(void)
{
	read_event();
	for (int rank = 0; rank < self.id; rank++)
		if (!self.slots[rank].ep)
			connect_to(rank);
}
