/* SPDX-License-Identifier: BSD-2-Clause */
/* Each sender has a slice of every window to itself, and keeps a shadow of what that must hold. */
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

#include "stress.h"

static char shadows[RANKS][MAX_LENGTH];
static uint64_t sums[RANKS];

static void on_ended(struct pending *access, const struct fi_cq_err_entry *outcome)
{
	if (!may_fail(access->peer)) {
		CHECK(outcome->err == access->expected_error);
		CHECK(!access->expected ||
		      !memcmp(access->bytes, access->expected, access->length));
	}
	free_pending(access);
}

static void expect(struct pending *access, const void *bytes)
{
	access->expected = malloc(access->length + 1);
	CHECK(access->expected);
	memcpy(access->expected, bytes, access->length);
}

static void transfer(struct pending *access, size_t offset, bool writing)
{
	const struct card *card = &self.ledger->cards[access->peer];
	uint64_t address = card->base + offsetof(struct window, slices) +
			   (size_t)self.sender * MAX_LENGTH + offset;
	struct iovec local[4], cuts[4];
	struct fi_rma_iov remote[4];
	struct fi_msg_rma msg = {local,
				 NULL,
				 scatter(access->bytes, access->length, local),
				 (fi_addr_t)access->peer,
				 remote,
				 scatter(access->bytes, access->length, cuts),
				 access,
				 0};
	uint64_t flags = self.ordered ? 0 : FI_FENCE;

	for (size_t i = 0; i < msg.rma_iov_count; address += cuts[i++].iov_len)
		remote[i] = (struct fi_rma_iov){address, cuts[i].iov_len,
						card->key + (access->expected_error != 0)};
	POST(writing ? fi_writemsg(self.ep, &msg, flags) : fi_readmsg(self.ep, &msg, flags));
}

void write_slice(int peer)
{
	struct pending *write = new_pending(on_ended, peer, some_length(), true);
	size_t offset = below(MAX_LENGTH - write->length + 1);

	fill(write->bytes, write->length, below(UINT32_MAX));
	memcpy(shadows[peer] + offset, write->bytes, write->length);
	transfer(write, offset, true);
}

void read_slice(int peer)
{
	struct pending *read = new_pending(on_ended, peer, some_length(), true);
	size_t offset = below(MAX_LENGTH - read->length + 1);

	expect(read, shadows[peer] + offset);
	transfer(read, offset, false);
}

/* Later reads show that it touched nothing. */
void use_wrong_key(int peer)
{
	struct pending *access = new_pending(on_ended, peer, 1 + some_length(), true);

	memset(access->bytes, 0xff, access->length);
	access->expected_error = FI_EACCES;
	transfer(access, 0, below(2));
}

void add_atomically(int peer)
{
	const struct card *card = &self.ledger->cards[peer];
	struct pending *fetch = new_pending(on_ended, peer, sizeof(uint64_t), true);
	uint64_t amount = below(1000), own_sum = card->base + offsetof(struct window, sums) +
						 (size_t)self.sender * sizeof(uint64_t);
	struct fi_msg_atomic msg = {&(struct fi_ioc){&amount, 1},
				    NULL,
				    1,
				    (fi_addr_t)peer,
				    &(struct fi_rma_ioc){own_sum, 1, card->key},
				    1,
				    FI_UINT64,
				    FI_SUM,
				    fetch,
				    0};

	/* The fetch behind it proves that this has been done by the time that the rank is. */
	if (!may_fail(peer)) {
		POST(fi_inject_atomic(self.ep, &amount, 1, (fi_addr_t)peer,
				      card->base + offsetof(struct window, total), card->key,
				      FI_UINT64, FI_SUM));
		self.ledger->added[peer] += amount;
		self.window->total++;
		self.ledger->added[self.id]++;
	}
	expect(fetch, &sums[peer]);
	sums[peer] += amount;
	POST(fi_fetch_atomicmsg(self.ep, &msg, &(struct fi_ioc){fetch->bytes, 1}, NULL, 1,
				FI_INJECT));
}
