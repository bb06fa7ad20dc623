/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A message's CQ data says who sent it, its number in its route, and its length.
 * Its bytes follow from that.
 */
#include <stdlib.h>
#include <string.h>

#include "stress.h"

#define RECEIVES_PER_ROUTE 3
#define INJECT_SIZE 4096
#define NEVER_SENT_TAG ROUTES

union label {
	uint64_t data;
	struct {
		uint64_t sender : 8, number : 24, length : 32;
	};
};

/* For each message, the number of the receive that took it; 0 if none has. */
static uint64_t taken_by[SENDERS][ROUTES][MAX_STEPS];
static uint64_t taken[SENDERS][ROUTES], receives_posted;

/* Receives that are posted at the end are never freed, and stay in reach here. */
static struct pending *standing[2 * RANKS * RECEIVES_PER_ROUTE + 2];
static bool claiming;

static void stand(const struct pending *old, struct pending *new)
{
	size_t i = 0;

	while (standing[i] != old)
		i++;
	standing[i] = new;
}

static int rank_of(unsigned sender)
{
	return sender < RANKS ? (int)sender : VICTIM;
}

static void on_sent(struct pending *send, const struct fi_cq_err_entry *outcome)
{
	CHECK(!outcome->err || may_fail(send->peer));
	free_pending(send);
}

void send_message(int peer)
{
	static const uint64_t levels[] = {0,
					  0,
					  FI_INJECT_COMPLETE,
					  FI_TRANSMIT_COMPLETE,
					  FI_DELIVERY_COMPLETE,
					  FI_MATCH_COMPLETE};
	enum route route = (enum route)below(ROUTES);
	union label label = {.sender = self.sender,
			     .number = self.ledger->sent[self.sender][peer][route]++,
			     .length = some_length()};
	struct pending *send = new_pending(on_sent, peer, label.length, true);
	uint64_t flags = FI_REMOTE_CQ_DATA | levels[below(sizeof(levels) / sizeof(*levels))];
	struct iovec pieces[4];
	size_t count = scatter(send->bytes, send->length, pieces);

	fill(send->bytes, send->length, label.data);
	flags |= (below(4) ? 0 : FI_MORE) |
		 (send->length <= INJECT_SIZE && below(2) ? FI_INJECT : 0);
	if (route == BY_MULTI_RECEIVE)
		POST(fi_sendmsg(
			self.ep,
			&(struct fi_msg){pieces, NULL, count, (fi_addr_t)peer, send, label.data},
			flags));
	else
		POST(fi_tsendmsg(self.ep,
				 &(struct fi_msg_tagged){pieces, NULL, count, (fi_addr_t)peer,
							 route, 0, send, label.data},
				 flags));
	if (flags & FI_INJECT)
		memset(send->bytes, 0, send->length);
}

/* Each message is taken once, and by a later receive than the messages before it. */
static void enter(union label label, enum route route, uint64_t receive)
{
	uint64_t *row = taken_by[label.sender][route];

	CHECK(label.number < self.ledger->sent[label.sender][self.id][route] && !row[label.number]);
	for (unsigned other = 0; other < MAX_STEPS; other++)
		CHECK(!row[other] ||
		      (other < label.number ? row[other] <= receive : row[other] >= receive));
	row[label.number] = receive;
	taken[label.sender][route]++;
}

static void check_message(const struct pending *receive, const char *bytes,
			  const struct fi_cq_err_entry *outcome)
{
	union label label = {outcome->data};
	char *expected;

	if (outcome->err && outcome->err != FI_ETRUNC) {
		CHECK(self.plan.kills);
		return;
	}
	CHECK(label.sender < SENDERS && outcome->len + outcome->olen == label.length);
	CHECK(!outcome->err || outcome->len == receive->length);
	CHECK(receive->route != BY_SOURCE || rank_of(label.sender) == receive->peer);
	expected = malloc(outcome->len + 1);
	CHECK(expected);
	fill(expected, outcome->len, label.data);
	CHECK(!memcmp(bytes, expected, outcome->len));
	free(expected);
	enter(label, receive->route, receive->number);
}

static struct pending *new_receive(void (*end)(struct pending *, const struct fi_cq_err_entry *),
				   enum route route, int peer, size_t length)
{
	struct pending *receive = new_pending(end, peer, length, false);

	receive->route = route;
	receive->number = ++receives_posted;
	stand(NULL, receive);
	return receive;
}

static void free_receive(struct pending *receive)
{
	stand(receive, NULL);
	free_pending(receive);
}

static void post_tagged(struct pending *receive, uint64_t flags)
{
	struct iovec pieces[4];
	size_t count = scatter(receive->bytes, receive->length, pieces);
	fi_addr_t source = receive->route == BY_SOURCE ? (fi_addr_t)receive->peer : FI_ADDR_UNSPEC;

	CHECK(!fi_trecvmsg(self.ep,
			   &(struct fi_msg_tagged){pieces, NULL, count, source, receive->route,
						   below(2) << 40, receive, 0},
			   flags));
}

static size_t some_room(void)
{
	return below(8) ? MAX_LENGTH : some_length();
}

static void on_received(struct pending *receive, const struct fi_cq_err_entry *outcome)
{
	check_message(receive, receive->bytes, outcome);
	post_tagged(new_receive(on_received, receive->route, receive->peer, some_room()), 0);
	free_receive(receive);
}

static void on_part(struct pending *whole, const struct fi_cq_err_entry *outcome);

static void post_multi_receive(void)
{
	struct pending *whole = new_receive(on_part, BY_MULTI_RECEIVE, 0, 2 * MAX_LENGTH);

	CHECK(!fi_recvmsg(self.ep,
			  &(struct fi_msg){&(struct iovec){whole->bytes, whole->length}, NULL, 1,
					   FI_ADDR_UNSPEC, whole, 0},
			  FI_MULTI_RECV));
}

static void on_part(struct pending *whole, const struct fi_cq_err_entry *outcome)
{
	if (outcome->flags & FI_MULTI_RECV) {
		free_receive(whole);
		post_multi_receive();
	} else {
		check_message(whole, outcome->buf, outcome);
	}
}

void start_receiving(void)
{
	for (int i = 0; i < RECEIVES_PER_ROUTE; i++)
		post_tagged(new_receive(on_received, BY_WILDCARD, 0, some_room()), 0);
	for (int peer = 0; peer < RANKS; peer++)
		post_tagged(new_receive(on_received, BY_SOURCE, peer, some_room()), 0);
	post_multi_receive();
}

static void on_claimed(struct pending *receive, const struct fi_cq_err_entry *outcome)
{
	check_message(receive, receive->bytes, outcome);
	free_receive(receive);
	claiming = false;
}

static void on_peeked(struct pending *receive, const struct fi_cq_err_entry *outcome)
{
	if (outcome->err) {
		CHECK(outcome->err == FI_ENOMSG);
		free_receive(receive);
		claiming = false;
		return;
	}
	receive->end = on_claimed;
	receive->length = outcome->len;
	receive->bytes = realloc(receive->bytes, outcome->len + 1);
	CHECK(receive->bytes);
	post_tagged(receive, FI_CLAIM);
}

/* A miss is an entry too, so peeking every time would keep the rank from ever sleeping. */
void claim_message(void)
{
	if (claiming || below(2))
		return;
	claiming = true;
	post_tagged(new_receive(on_peeked, BY_CLAIM, 0, 0), FI_PEEK | FI_CLAIM);
}

static void on_canceled(struct pending *receive, const struct fi_cq_err_entry *outcome)
{
	CHECK(outcome->err == FI_ECANCELED);
	free_pending(receive);
}

void cancel_receive(void)
{
	struct pending *receive = new_pending(on_canceled, 0, 0, true);

	CHECK(!fi_trecv(self.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NEVER_SENT_TAG, 0, receive));
	CHECK(!fi_cancel(&self.ep->fid, receive));
}

/* The victim's second life may lose nothing of what it sends either. */
bool has_all_messages(void)
{
	for (int sender = 0; sender < SENDERS; sender++)
		for (int route = 0; route < ROUTES; route++)
			if ((!may_fail(rank_of((unsigned)sender)) || sender == RANKS) &&
			    taken[sender][route] != self.ledger->sent[sender][self.id][route])
				return false;
	return true;
}
