/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Each rank has a window for as long as it lives. An initiator has a slice of that to itself, and
 * keeps a shadow of what the slice must hold. Each rank also has one region that it closes and
 * replaces at random, with a half that is only read and one that is only written.
 */
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

#include "stress.h"

#define SLICES 32
#define SLICE_LENGTH (66 * KIB)
#define WINDOW_KEY MAX_REGIONS
#define WRONG_KEY_BIT ((uint64_t)1 << 30)

struct contents {
	uint64_t sum;
	char bytes[SLICE_LENGTH];
};

static struct window {
	_Atomic uint64_t total; /* Added to by all, and by its owner's processor too. */
	struct contents slices[SLICES];
} window;

/* After a failure or a close, what a slice holds is unknown, and the initiator takes another. */
static struct slice {
	struct link link;
	unsigned index;
	bool spoiled;
	struct contents shadow;
} slices[RANKS][SLICES], *current[RANKS];

static char regions[MAX_REGIONS][2 * MAX_LENGTH], pattern[MAX_LENGTH];
static struct fid_mr *window_mr, *region_mr;
static unsigned first_region;

static struct fid_mr *expose(void *memory, size_t length, uint64_t key, struct remote_region *card)
{
	struct fid_mr *mr;

	CHECK(!fi_mr_reg(self.domain, memory, length, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0,
			 &mr, NULL));
	*card = (struct remote_region){fi_mr_key(mr), plan.provider_keys ? (uintptr_t)memory : 0};
	return mr;
}

static void open_next_region(void)
{
	struct card *card = &ledger->cards[self.id];
	unsigned next = card->region + 1;

	memcpy(regions[next], pattern, sizeof(pattern));
	region_mr = expose(regions[next], sizeof(regions[next]), next, &card->regions[next]);
	card->region = next;
}

void open_regions(void)
{
	struct card *card = &ledger->cards[self.id];

	fill(pattern, sizeof(pattern), plan.seed);
	window_mr = expose(&window, sizeof(window), WINDOW_KEY, &card->window);
	open_next_region();
	first_region = card->region;
}

void replace_region(void)
{
	unsigned old = ledger->cards[self.id].region;
	struct fid_mr *old_mr = region_mr;

	/* Each restart needs one too. */
	if (old + 1 + MAX_KILLS >= MAX_REGIONS)
		return;
	open_next_region();
	CHECK(!fi_close(&old_mr->fid));
	poison(regions[old], sizeof(regions[old]));
	ledger->tally.closes++;
}

void check_total(void)
{
	const struct card *card = &ledger->cards[self.id];
	uint64_t added = card->added, total = window.total;

	CHECK(total <= card->offered && (card->was_killed || total >= added));
}

void close_regions(void)
{
	CHECK(!fi_close(&region_mr->fid) && !fi_close(&window_mr->fid));
	for (unsigned old = first_region; old < ledger->cards[self.id].region; old++)
		CHECK(is_poison(regions[old], sizeof(regions[old])));
}

static void expect(struct operation *access, const void *bytes)
{
	access->expected = malloc(access->length + 1);
	CHECK(access->expected);
	memcpy(access->expected, bytes, access->length);
}

static bool got_expected(const struct operation *access)
{
	return !access->expected || !memcmp(access->bytes, access->expected, access->length);
}

/* It is a read if it expects bytes. */
static void transfer(struct operation *access, struct remote_region region, size_t offset,
		     uint64_t flags)
{
	uint64_t address = region.base + offset;
	struct iovec local[4], cuts[4];
	struct fi_rma_iov remote[4];
	struct fi_msg_rma msg = {.msg_iov = local,
				 .iov_count = scatter(access->bytes, access->length, local),
				 .addr = address_of(access->link.to),
				 .rma_iov = remote,
				 .context = access,
				 .data = access->message ? label_of(access->message) : 0};

	msg.rma_iov_count = scatter(access->bytes, access->length, cuts);
	for (size_t i = 0; i < msg.rma_iov_count; address += cuts[i++].iov_len)
		remote[i] = (struct fi_rma_iov){address, cuts[i].iov_len, region.key};
	POST(access, access->expected ? fi_readmsg(access->ep, &msg, flags)
				      : fi_writemsg(access->ep, &msg, flags));
}

static bool may_fail(const struct operation *access, const struct fi_cq_err_entry *outcome)
{
	return was_canceled(access, outcome) || !is_intact(&access->link);
}

static void on_region_accessed(struct operation *access, const struct fi_cq_err_entry *outcome)
{
	bool closed = ledger->cards[access->link.to.rank].region != access->region;

	if (outcome->err) {
		CHECK(closed || may_fail(access, outcome));
	} else {
		CHECK(got_expected(access));
		catch_up(&access->link);
	}
	if (access->message)
		access->message->sent = outcome->err ? FAILED : SUCCEEDED;
	end_operation(access);
}

void access_region(struct link link)
{
	const struct card *card = &ledger->cards[link.to.rank];
	size_t length = (below(2) ? some_length() : below(MAX_LENGTH)) % (MAX_LENGTH + 1);
	size_t offset = below(MAX_LENGTH - length + 1);
	bool reading = below(2);
	struct operation *access = new_transmit(reading ? "read of a region" : "write to a region",
						on_region_accessed, link, length);

	access->region = card->region;
	if (reading)
		expect(access, pattern + offset);
	else
		memset(access->bytes, 0, length);
	if (!reading && below(4))
		access->message = enter_message(link, BY_WRITE, length, FI_DELIVERY_COMPLETE);
	transfer(access, card->regions[access->region], offset + (reading ? 0 : MAX_LENGTH),
		 access->message ? FI_REMOTE_CQ_DATA : 0);
}

static void on_slice_accessed(struct operation *access, const struct fi_cq_err_entry *outcome)
{
	struct slice *slice = access->slice;

	CHECK(!outcome->err || may_fail(access, outcome));
	slice->spoiled |= outcome->err || !is_intact(&slice->link);
	CHECK(slice->spoiled || got_expected(access));
	end_operation(access);
}

static struct operation *new_access(const char *name, struct slice *slice, size_t length)
{
	struct operation *access = new_transmit(name, on_slice_accessed, slice->link, length);

	access->slice = slice;
	return access;
}

static struct remote_region window_of(const struct slice *slice)
{
	return ledger->cards[slice->link.to.rank].window;
}

static size_t start_of(const struct slice *slice)
{
	return offsetof(struct window, slices) + slice->index * sizeof(struct contents);
}

static void transfer_slice(struct operation *access, struct remote_region region, size_t offset)
{
	transfer(access, region,
		 start_of(access->slice) + offsetof(struct contents, bytes) + offset,
		 self.ordered ? 0 : FI_FENCE);
}

static void write_slice(struct slice *slice)
{
	struct operation *write = new_access("write", slice, some_length() % SLICE_LENGTH);
	size_t offset = below(SLICE_LENGTH - write->length + 1);

	fill(write->bytes, write->length, below(UINT32_MAX));
	memcpy(slice->shadow.bytes + offset, write->bytes, write->length);
	transfer_slice(write, window_of(slice), offset);
}

static void read_slice(struct slice *slice)
{
	struct operation *read = new_access("read", slice, some_length() % SLICE_LENGTH);
	size_t offset = below(SLICE_LENGTH - read->length + 1);

	expect(read, slice->shadow.bytes + offset);
	transfer_slice(read, window_of(slice), offset);
}

static void on_refused(struct operation *access, const struct fi_cq_err_entry *outcome)
{
	CHECK(outcome->err == FI_EACCES || (outcome->err && may_fail(access, outcome)));
	end_operation(access);
}

/* Later reads show that it touched nothing. */
static void use_wrong_key(struct slice *slice)
{
	struct operation *access =
		new_access("access with a wrong key", slice, 1 + some_length() % SLICE_LENGTH);
	struct remote_region wrong = window_of(slice);

	wrong.key ^= WRONG_KEY_BIT;
	access->end = on_refused;
	poison(access->bytes, access->length);
	if (below(2))
		expect(access, access->bytes);
	transfer_slice(access, wrong, 0);
}

/* It fetches if it expects bytes. */
static void add(struct operation *access, size_t offset)
{
	struct remote_region region = window_of(access->slice);
	struct fi_msg_atomic msg = {
		.msg_iov = &(struct fi_ioc){&access->amount, 1},
		.iov_count = 1,
		.addr = address_of(access->link.to),
		.rma_iov = &(struct fi_rma_ioc){region.base + offset, 1, region.key},
		.rma_iov_count = 1,
		.datatype = FI_UINT64,
		.op = FI_SUM,
		.context = access};

	POST(access, access->expected ? fi_fetch_atomicmsg(access->ep, &msg,
							   &(struct fi_ioc){access->bytes, 1}, NULL,
							   1, FI_INJECT)
				      : fi_atomicmsg(access->ep, &msg, FI_INJECT));
}

static void add_to_slice(struct slice *slice)
{
	struct operation *fetch = new_access("fetching atomic", slice, sizeof(uint64_t));

	fetch->amount = below(1000);
	expect(fetch, &slice->shadow.sum);
	slice->shadow.sum += fetch->amount;
	add(fetch, start_of(slice) + offsetof(struct contents, sum));
}

static void on_added(struct operation *access, const struct fi_cq_err_entry *outcome)
{
	if (!outcome->err)
		ledger->cards[access->link.to.rank].added += access->amount;
	on_slice_accessed(access, outcome);
}

static void add_to_total(struct slice *slice)
{
	struct operation *access = new_access("atomic", slice, 0);
	struct card *own = &ledger->cards[self.id];

	access->end = on_added;
	access->amount = below(1000);
	ledger->cards[slice->link.to.rank].offered += access->amount;
	add(access, offsetof(struct window, total));
	own->offered++;
	window.total++;
	own->added++;
}

/* Operations keep their order only on one link, so a slice keeps the link that it began with. */
static struct slice *slice_for(struct link link)
{
	int rank = link.to.rank;
	struct slice *slice = current[rank];

	if (slice && !slice->spoiled && is_intact(&slice->link))
		return slice;
	unsigned index = is_intact(&link) ? ledger->cards[rank].slices_taken++ : SLICES;
	if (index >= SLICES)
		return NULL;
	slice = current[rank] = &slices[rank][index];
	slice->link = link;
	slice->index = index;
	return slice;
}

void access_slice(struct link link)
{
	static void (*const accesses[])(struct slice *) = {write_slice, write_slice,  read_slice,
							   read_slice,	add_to_slice, add_to_total};
	struct slice *slice = slice_for(link);

	if (!slice)
		access_region(link);
	else if (!below(16))
		use_wrong_key(slice);
	else
		accesses[below(COUNT(accesses))](slice);
}
