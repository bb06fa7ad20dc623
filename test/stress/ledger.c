/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdio.h>

#include "stress.h"

struct ledger *ledger;

static atomic_uint *epochs_of(struct place place)
{
	return ledger->cards[place.rank].epochs[place.slot];
}

unsigned epoch_of(struct place place, enum part part)
{
	return epochs_of(place)[part];
}

void begin_closing(struct place place, enum part part)
{
	if (part == WHOLE)
		ledger->cards[place.rank].open[place.slot] = false;
	for (enum part each = WHOLE; each < PARTS; each++)
		if (part == WHOLE || part == each)
			epochs_of(place)[each] |= 1;
}

void end_closing(struct place place, enum part part)
{
	for (enum part each = WHOLE; each < PARTS; each++)
		if (part == WHOLE || part == each)
			epochs_of(place)[each]++;
}

struct link link_to(int slot, struct place to)
{
	struct link link = {.from = {self.id, slot}, .to = to};
	unsigned met = self.slots[slot].met[to.rank][to.slot];

	/* The whole changes first and is read last, so it is never older than its parts. */
	for (enum part part = PARTS; part--;) {
		link.from_epochs[part] = epoch_of(link.from, part);
		/* A connection never reaches a successor. */
		link.to_epochs[part] = is_connected_shape() ? met : epoch_of(to, part);
	}
	link.caught_up = met != NO_EPOCH && met == link.to_epochs[WHOLE];
	return link;
}

void meet_the_open(int slot)
{
	for (int rank = 0; rank < RANKS; rank++) {
		for (int other = 0; other < SLOTS; other++) {
			unsigned epoch = epoch_of((struct place){rank, other}, WHOLE);
			/* No rank starts before all the first endpoints are open. */
			bool open = !epoch || (ledger->cards[rank].open[other] && epoch % 2 == 0);

			self.slots[slot].met[rank][other] = open ? epoch : NO_EPOCH;
		}
	}
}

static bool has_lasted(struct place place, const unsigned epochs[PARTS], enum part part)
{
	return epochs[part] % 2 == 0 && epoch_of(place, part) == epochs[part];
}

void catch_up(const struct link *link)
{
	if (has_lasted(link->from, link->from_epochs, WHOLE) &&
	    has_lasted(link->to, link->to_epochs, WHOLE))
		self.slots[link->from.slot].met[link->to.rank][link->to.slot] =
			link->to_epochs[WHOLE];
}

bool is_intact(const struct link *link)
{
	return link->caught_up && has_lasted(link->from, link->from_epochs, TX) &&
	       has_lasted(link->to, link->to_epochs, RX);
}

struct message *enter_message(struct link link, enum route route, size_t length, uint64_t flags)
{
	unsigned index = ledger->message_count++;
	struct message *message = &ledger->messages[index];

	CHECK(index < MAX_MESSAGES);
	message->link = link;
	message->route = route;
	message->length = length;
	message->answered = flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE);
	message->assured = message->answered || flags & FI_TRANSMIT_COMPLETE;
	return message;
}

uint64_t label_of(const struct message *message)
{
	return (uint64_t)(message - ledger->messages) + 1;
}

struct message *expected_message(uint64_t label)
{
	CHECK(label && label <= ledger->message_count);
	struct message *message = &ledger->messages[label - 1];
	CHECK(message->link.to.rank == self.id && message->received == UNKNOWN);
	return message;
}

void enter_arrival(struct message *message, uint64_t receive)
{
	const struct link *link = &message->link;
	struct link back = {.from = link->to, .to = link->from};

	message->receive = receive;
	message->received = SUCCEEDED;
	/* Two endpoints have one connection for both directions. */
	back.from_epochs[WHOLE] = link->to_epochs[WHOLE];
	back.to_epochs[WHOLE] = link->from_epochs[WHOLE];
	catch_up(&back);
}

/* Below FI_TRANSMIT_COMPLETE, a message that was reported as sent may end with its connection. */
static bool must_arrive(const struct message *message)
{
	const struct link *link = &message->link;

	return message->sent == SUCCEEDED && has_lasted(link->to, link->to_epochs, RX) &&
	       (message->assured ||
		(link->caught_up && has_lasted(link->from, link->from_epochs, WHOLE)));
}

const struct message *owed_message(void)
{
	for (unsigned i = 0; i < ledger->message_count; i++) {
		const struct message *message = &ledger->messages[i];

		if (message->received != SUCCEEDED && must_arrive(message) &&
		    message->link.to.rank == self.id)
			return message;
	}
	return NULL;
}

static void describe_end(const char *word, struct place place, const unsigned then[PARTS])
{
	printf(" %s %d.%d (epochs %u/%u/%u, now %u/%u/%u)", word, place.rank, place.slot,
	       then[WHOLE], then[TX], then[RX], epoch_of(place, WHOLE), epoch_of(place, TX),
	       epoch_of(place, RX));
}

void describe_link(const struct link *link)
{
	describe_end("from", link->from, link->from_epochs);
	describe_end("to", link->to, link->to_epochs);
	fputs(link->caught_up ? "\n" : ", not caught up\n", stdout);
}

void describe_message(const struct message *message)
{
	static const char *const routes[] = {"wildcard",      "source", "claim",
					     "multi-receive", "gate",	"write"};
	static const char *const outcomes[] = {"unknown", "succeeded", "failed", "canceled"};

	printf("  %smessage %u of %zu bytes by %s, sending %s, receiving %s,",
	       message->assured ? "assured " : "", (unsigned)label_of(message), message->length,
	       routes[message->route], outcomes[message->sent], outcomes[message->received]);
	describe_link(&message->link);
}

/* Messages from one endpoint to one place, by one route. */
struct stream {
	unsigned epoch;
	uint64_t last_receive;
};

static bool keeps_order(struct stream *stream, const struct message *message)
{
	struct stream before = *stream;

	*stream = (struct stream){message->link.from_epochs[WHOLE], message->receive};
	return before.epoch != stream->epoch || before.last_receive <= stream->last_receive;
}

void audit_messages(void)
{
	struct stream streams[RANKS][SLOTS][RANKS][SLOTS][ROUTES] = {0};

	for (unsigned i = 0; i < ledger->message_count; i++) {
		const struct message *message = &ledger->messages[i];
		struct place from = message->link.from, to = message->link.to;

		if (message->received != SUCCEEDED)
			continue;
		bool in_order = keeps_order(
			&streams[from.rank][from.slot][to.rank][to.slot][message->route], message);
		if (!in_order || message->sent == CANCELED)
			describe_message(message);
		CHECK(in_order && message->sent != CANCELED);
	}
}
