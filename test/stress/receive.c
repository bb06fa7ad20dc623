/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps receives posted for every route, and checks what ends them. */
#include <stdlib.h>
#include <string.h>

#include "stress.h"

#define WILDCARDS 3
#define AT_THE_GATE 8
#define MAX_STANDING (SLOTS * (WILDCARDS + AT_THE_GATE + RANKS * SLOTS + 2))

/* A message overwrites the start of a buffer first, so the rest is left unmapped. */
#define GUARDED 64

/* A place for one receive, which is filled again whenever that has ended. */
struct standing {
	int slot; /* NOBODY on the shared context. */
	enum route route;
	struct place source; /* Its rank is NOBODY unless the receive is directed. */
	struct operation *receive;
	uint64_t due_us;

	/* These are as of the receive's posting. */
	uint64_t number;
	unsigned source_epochs;
	bool caught_up;
};

static struct standing standings[MAX_STANDING];
static size_t standing_count;
static bool stopping, missed[RANKS];

/* All the contexts of a scalable endpoint are one source. */
static bool names(const struct standing *standing, struct place place)
{
	return standing->source.rank == place.rank &&
	       (plan.shape == SCALABLE || standing->source.slot == place.slot);
}

static bool serves(const struct standing *standing, int slot)
{
	return standing->slot == NOBODY || standing->slot == slot;
}

/* Epochs only grow, so the sum changes with any of them. */
static unsigned sum_source_epochs(const struct standing *standing)
{
	unsigned sum = 0;

	for (struct place place = {standing->source.rank, 0}; place.slot < SLOTS; place.slot++)
		sum += names(standing, place) ? epoch_of(place, WHOLE) : 0;
	return sum;
}

static bool has_caught_up(const struct standing *standing)
{
	for (struct place place = {standing->source.rank, 0}; place.slot < slot_count();
	     place.slot++)
		for (int slot = 0; slot < slot_count(); slot++)
			if (names(standing, place) && serves(standing, slot) &&
			    !link_to(slot, place).caught_up)
				return false;
	return true;
}

/* A receive that names a peer connects to it, and that takes memory at both ends. */
static bool may_lack_memory(const struct standing *standing)
{
	return ledger->famine != BEFORE_FAMINE &&
	       (self.id == plan.starved || standing->source.rank == plan.starved);
}

/* Without a message, a receive fails only with its source, or with its endpoint's connection. */
static bool may_fail(const struct operation *receive)
{
	const struct standing *standing = receive->standing;

	if (is_connected_shape())
		return standing->slot != NOBODY && !is_intact(&receive->link);
	return standing->source.rank != NOBODY &&
	       (!standing->caught_up || standing->source_epochs != sum_source_epochs(standing) ||
		may_lack_memory(standing));
}

static void check_failure(const struct operation *receive, const struct fi_cq_err_entry *outcome)
{
	struct standing *standing = receive->standing;

	CHECK(standing->route == BY_MULTI_RECEIVE ||
	      is_poison(receive->bytes, receive->length < GUARDED ? receive->length : GUARDED));
	if (was_canceled(receive, outcome))
		return;
	CHECK(may_fail(receive));
	/* Each try for a peer that is away costs an attempt to connect. */
	standing->due_us = now_us() + plan.timeout_ms * 1000 / 50;
	if (standing->source.rank != NOBODY)
		missed[standing->source.rank] |= ledger->cards[standing->source.rank].gone;
}

static void check_bytes(const char *bytes, size_t length, uint64_t label)
{
	static char expected[MAX_LENGTH];

	fill(expected, length, label);
	CHECK(!memcmp(bytes, expected, length));
}

static void check_message(const struct operation *receive, const char *bytes,
			  const struct fi_cq_err_entry *outcome)
{
	const struct standing *standing = receive->standing;
	struct message *message = expected_message(outcome->data);

	ledger->activity++;
	CHECK(message->route == standing->route && serves(standing, message->link.to.slot));
	CHECK(standing->source.rank == NOBODY || names(standing, message->link.from));
	if (outcome->err && outcome->err != FI_ETRUNC) {
		CHECK(!is_intact(&message->link));
		message->received = FAILED;
		return;
	}
	CHECK(outcome->len + outcome->olen == message->length);
	CHECK(!outcome->err || outcome->len == receive->length);
	check_bytes(bytes, outcome->len, outcome->data);
	enter_arrival(message, standing->number);
}

void on_remote_data(const struct fi_cq_err_entry *outcome)
{
	CHECK(!outcome->err && outcome->flags & FI_REMOTE_WRITE);
	struct message *message = expected_message(outcome->data);
	CHECK(message->route == BY_WRITE && outcome->len == message->length);
	enter_arrival(message, 0);
}

static void on_received(struct operation *receive, const struct fi_cq_err_entry *outcome)
{
	if (outcome->err && !outcome->data)
		check_failure(receive, outcome);
	else
		check_message(receive, receive->bytes, outcome);
	end_operation(receive);
}

static void on_part(struct operation *whole, const struct fi_cq_err_entry *outcome)
{
	if (outcome->data) {
		const char *part = outcome->buf;

		CHECK(part >= whole->bytes &&
		      part + plan.min_multi_recv <= whole->bytes + whole->length);
		check_message(whole, part, outcome);
		return;
	}
	CHECK(outcome->flags & FI_MULTI_RECV || outcome->err == FI_ENOTCONN);
	if (outcome->err)
		check_failure(whole, outcome);
	end_operation(whole);
}

static ssize_t post_tagged(struct operation *receive, uint64_t flags)
{
	const struct standing *standing = receive->standing;
	struct iovec pieces[4];
	size_t count = scatter(receive->bytes, receive->length, pieces);
	fi_addr_t source =
		standing->source.rank == NOBODY ? FI_ADDR_UNSPEC : address_of(standing->source);

	poison(receive->bytes, receive->length < GUARDED ? receive->length : GUARDED);
	return fi_trecvmsg(receive->ep,
			   &(struct fi_msg_tagged){pieces, NULL, count, source, standing->route,
						   below(2) << 40, receive, 0},
			   flags);
}

/* A member of a shared context takes its claimed messages with it when it closes. */
static void collect(struct operation *receive, const struct message *message)
{
	receive->end = on_received;
	receive->length = message->length;
	receive->bytes = reallocate(receive->bytes, message->length + 1);
	if (!post_tagged(receive, FI_CLAIM))
		return;
	CHECK(!is_intact(&message->link));
	end_operation(receive);
}

static void on_peeked(struct operation *peek, const struct fi_cq_err_entry *outcome)
{
	if (outcome->err) {
		CHECK(outcome->err == FI_ENOMSG || may_fail(peek));
		/* A miss is an entry too, so peeking at once would keep the rank from sleeping. */
		peek->standing->due_us = now_us() + some_pause_us() / 2;
		end_operation(peek);
	} else if (peek->ep) {
		collect(peek, expected_message(outcome->data));
	}
}

static struct operation *new_receive(const char *name, end_function *end, struct standing *standing,
				     size_t length)
{
	int slot = standing->slot;
	struct operation *receive = new_operation(
		name, end, slot == NOBODY ? self.srx : self.slots[slot].rx, RX, length);

	receive->standing = standing;
	standing->receive = receive;
	standing->number = ++ledger->receives;
	if (plan.shape == CONNECTED)
		receive->link = link_to(slot, (struct place){slot, self.id});
	if (standing->source.rank != NOBODY) {
		standing->source_epochs = sum_source_epochs(standing);
		standing->caught_up = has_caught_up(standing);
	}
	return receive;
}

static size_t room_for(enum route route)
{
	if (route == BY_GATE)
		return plan.flooder == NOBODY ? 4 * KIB : 0;
	return below(8) ? MAX_LENGTH : some_length();
}

static void post_receive(struct standing *standing)
{
	struct operation *receive;
	ssize_t status;

	if (standing->route == BY_CLAIM) {
		receive = new_receive("claim", on_peeked, standing, 0);
		status = post_tagged(receive, FI_PEEK | FI_CLAIM);
	} else if (standing->route == BY_MULTI_RECEIVE) {
		receive = new_receive("multi-receive", on_part, standing, 2 * MAX_LENGTH);
		status = fi_recvmsg(
			receive->ep,
			&(struct fi_msg){&(struct iovec){receive->bytes, receive->length}, NULL, 1,
					 FI_ADDR_UNSPEC, receive, 0},
			FI_MULTI_RECV);
	} else {
		receive = new_receive(standing->source.rank == NOBODY ? "receive"
								      : "directed receive",
				      on_received, standing, room_for(standing->route));
		status = post_tagged(receive, 0);
	}
	on_posted(receive, status);
}

/* A shared context reports through its members, so it needs one. */
static bool is_open(const struct standing *standing)
{
	for (int slot = 0; slot < SLOTS; slot++)
		if (serves(standing, slot) && self.slots[slot].rx)
			return true;
	return false;
}

void post_missing_receives(void)
{
	uint64_t now = now_us();

	if (stopping || (self.id == plan.starved && ledger->famine == IN_FAMINE))
		return;
	for (struct standing *each = standings; each < standings + standing_count; each++)
		if (!each->receive && each->due_us <= now && is_open(each) &&
		    (each->route != BY_GATE || ledger->gate_open))
			post_receive(each);
}

void forget_receive(struct standing *standing)
{
	standing->receive = NULL;
}

static void stand(int slot, enum route route, struct place source, int count)
{
	while (count--)
		standings[standing_count++] =
			(struct standing){.slot = slot, .route = route, .source = source};
}

static void stand_all(int slot)
{
	struct place anyone = {NOBODY, 0};

	stand(slot, BY_WILDCARD, anyone, WILDCARDS);
	stand(slot, BY_CLAIM, anyone, 1);
	stand(slot, BY_MULTI_RECEIVE, anyone, 1);
	stand(slot, BY_GATE, anyone, AT_THE_GATE);
	if (is_connected_shape()) {
		stand(slot, BY_SOURCE, anyone, 1);
		return;
	}
	for (int rank = 0; rank < RANKS; rank++)
		for (int other = 0; other < (plan.shape == SHARED ? slot_count() : 1); other++)
			stand(slot, BY_SOURCE, (struct place){rank, other}, 1);
}

void start_receiving(void)
{
	if (self.srx)
		stand_all(NOBODY);
	for (int slot = 0; !self.srx && slot < slot_count(); slot++)
		stand_all(slot);
	post_missing_receives();
}

bool has_missed_the_gone(void)
{
	for (int rank = 0; rank < RANKS; rank++)
		if (ledger->cards[rank].gone && !missed[rank] && !is_connected_shape())
			return false;
	return true;
}

/* A receive that was consumed without an entry cannot be canceled, and so is found here. */
void stop_receiving(void)
{
	stopping = true;
	for (struct standing *each = standings; each < standings + standing_count; each++) {
		if (each->receive)
			cancel(each->receive);
		AWAIT(!each->receive);
	}
}
