/* SPDX-License-Identifier: BSD-2-Clause */
/* Follows each operation from its posting to its one end: an entry, or its endpoint's close. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "stress.h"

#define MAX_LISTED 12

/* Rings, newest first. Those that a close has ended keep their buffers, full of poison. */
static struct operation pending = {.previous = &pending, .next = &pending};
static struct operation ended = {.previous = &ended, .next = &ended};

/* The entry that is being checked. */
static const struct fi_cq_err_entry *current;

#define FOR_OPERATIONS(each, ring)                                                              \
	for (struct operation *each = (ring).next, *next_; next_ = each->next, each != &(ring); \
	     each = next_)

static void put_in(struct operation *ring, struct operation *operation)
{
	operation->previous = ring;
	operation->next = ring->next;
	ring->next = ring->next->previous = operation;
}

/* A famine is meant for weft, but an earlier message may still need a receive in it. */
void *reallocate(void *old, size_t size)
{
	void *memory = realloc(old, size);
	struct rlimit limit;

	if (memory)
		return memory;
	CHECK(!getrlimit(RLIMIT_AS, &limit));
	CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){limit.rlim_max, limit.rlim_max}));
	memory = realloc(old, size);
	CHECK(memory && !setrlimit(RLIMIT_AS, &limit));
	return memory;
}

struct operation *new_operation(const char *name, end_function *end, struct fid_ep *ep,
				enum part side, size_t length)
{
	struct operation *operation = reallocate(NULL, sizeof(*operation));
	char *bytes = reallocate(NULL, length ? length : 1);

	*operation = (struct operation){
		.name = name, .end = end, .ep = ep, .side = side, .length = length, .bytes = bytes};
	put_in(&pending, operation);
	self.transmits += side == TX;
	return operation;
}

struct operation *new_transmit(const char *name, end_function *end, struct link link, size_t length)
{
	struct operation *operation =
		new_operation(name, end, self.slots[link.from.slot].tx, TX, length);

	operation->link = link;
	ledger->tally.operations++;
	return operation;
}

static void retire(struct operation *operation)
{
	struct operation *previous = operation->previous, *next = operation->next;

	previous->next = next;
	next->previous = previous;
	put_in(&ended, operation);
	operation->end = NULL;
	self.transmits -= operation->side == TX;
	if (operation->standing)
		forget_receive(operation->standing);
	free(operation->expected);
}

void end_operation(struct operation *operation)
{
	retire(operation);
	free(operation->bytes);
	operation->bytes = NULL;
}

static void deliver(const struct fi_cq_err_entry *outcome)
{
	struct operation *operation = outcome->op_context;

	current = outcome;
	if (operation) {
		bool ends_only_once = operation->end;

		CHECK(ends_only_once);
		if (operation->side == TX) {
			ledger->activity++;
			ledger->tally.cancels += was_canceled(operation, outcome);
			ledger->tally.failures += outcome->err && !was_canceled(operation, outcome);
		}
		operation->end(operation, outcome);
	} else {
		on_remote_data(outcome);
	}
	current = NULL;
}

/* Only the end of a connection makes an endpoint refuse work, which counts as the work's failure.
 */
void on_posted(struct operation *operation, ssize_t status)
{
	if (!status)
		return;
	CHECK(status == -FI_ENOTCONN && is_connected_shape());
	deliver(&(struct fi_cq_err_entry){.op_context = operation, .err = FI_ENOTCONN});
}

bool was_canceled(const struct operation *operation, const struct fi_cq_err_entry *outcome)
{
	return operation->cancel_asked && outcome->err == FI_ECANCELED;
}

void cancel(struct operation *operation)
{
	operation->cancel_asked = true;
	CHECK(!fi_cancel(&operation->ep->fid, operation));
}

/* The newest are the likeliest not to have left yet. */
void cancel_something(void)
{
	uint64_t skipped = below(1 + below(32));

	FOR_OPERATIONS(operation, pending) {
		if (!skipped--) {
			cancel(operation);
			return;
		}
	}
}

bool has_transmits(const struct fid_ep *ep)
{
	FOR_OPERATIONS(operation, pending)
		if (operation->ep == ep && operation->side == TX)
			return true;
	return false;
}

static bool read_entry(bool may_sleep)
{
	struct fi_cq_err_entry outcome = {0};
	ssize_t count = may_sleep ? fi_cq_sread(self.cq, &outcome, 1, NULL, 1)
				  : fi_cq_read(self.cq, &outcome, 1);

	if (count == -FI_EAGAIN)
		return false;
	CHECK(count == 1 || (count == -FI_EAVAIL && fi_cq_readerr(self.cq, &outcome, 0) == 1));
	deliver(&outcome);
	return true;
}

void poll_once(void)
{
	if (!read_entry(self.sleeps))
		sched_yield();
	post_missing_receives();
}

/*
 * A peer that still got data from a buffer would find poison. Entries from before the close may be
 * in the queue, so the buffers that they refer to are poisoned only after those.
 */
void close_with_operations(struct fid_ep *ep)
{
	FOR_OPERATIONS(operation, pending)
		if (operation->ep == ep)
			operation->ep = NULL;
	CHECK(!fi_close(&ep->fid));
	ledger->tally.closes++;
	FOR_OPERATIONS(operation, pending)
		if (!operation->ep && operation->side == TX && !operation->expected)
			poison(operation->bytes, operation->length);
	while (read_entry(false))
		continue;
	FOR_OPERATIONS(operation, pending) {
		if (!operation->ep) {
			poison(operation->bytes, operation->length);
			retire(operation);
		}
	}
}

static void describe(const struct operation *operation)
{
	printf("  %s of %zu bytes%s", operation->name, operation->length,
	       operation->cancel_asked ? ", asked to cancel," : "");
	if (operation->side == TX)
		describe_link(&operation->link);
	else
		putchar('\n');
}

void list_operations(void)
{
	unsigned listed = 0;

	if (current) {
		printf("  The entry says \"%s\" (%d), with flags %#llx, for:\n",
		       current->err ? fi_cq_strerror(self.cq, current->prov_errno,
						     current->err_data, NULL, 0)
				    : "success",
		       current->err, (unsigned long long)current->flags);
		if (current->op_context)
			describe(current->op_context);
		if (current->data && current->data <= ledger->message_count)
			describe_message(&ledger->messages[current->data - 1]);
		return;
	}
	FOR_OPERATIONS(operation, pending)
		if ((operation->side == TX || operation->cancel_asked) && listed++ < MAX_LISTED)
			describe(operation);
	if (ledger->cards[self.id].done && owed_message())
		describe_message(owed_message());
}

void free_operations(void)
{
	CHECK(pending.next == &pending);
	FOR_OPERATIONS(operation, ended) {
		CHECK(!operation->bytes || is_poison(operation->bytes, operation->length));
		free(operation->bytes);
		free(operation);
	}
}
