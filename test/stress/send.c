/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends messages, and enters how each send ended. */
#include "stress.h"

#define INJECT_SIZE (4 * KIB)

static void on_sent(struct operation *send, const struct fi_cq_err_entry *outcome)
{
	struct message *message = send->message;

	if (!outcome->err) {
		message->sent = SUCCEEDED;
		if (message->answered)
			catch_up(&send->link);
	} else if (is_intact(&send->link)) {
		CHECK(was_canceled(send, outcome));
		message->sent = CANCELED;
	} else {
		message->sent = FAILED;
	}
	end_operation(send);
}

static ssize_t post(struct operation *send, const struct iovec *pieces, size_t count,
		    uint64_t flags)
{
	enum route route = send->message->route;
	uint64_t label = label_of(send->message);
	fi_addr_t to = address_of(send->link.to);

	flags |= FI_REMOTE_CQ_DATA;
	if (route == BY_MULTI_RECEIVE)
		return fi_sendmsg(send->ep, &(struct fi_msg){pieces, NULL, count, to, send, label},
				  flags);
	return fi_tsendmsg(send->ep,
			   &(struct fi_msg_tagged){pieces, NULL, count, to, route, 0, send, label},
			   flags);
}

/* Nobody reads the bytes of a flood, so its thousands of messages have one buffer. */
struct operation *send_message(struct link link, enum route route, size_t length, uint64_t flags)
{
	static char unread[MAX_LENGTH];
	bool is_read = route != BY_GATE || plan.flooder == NOBODY;
	struct operation *send = new_transmit("send", on_sent, link, is_read ? length : 0);
	struct iovec pieces[4] = {{unread, length}};
	size_t count = is_read ? scatter(send->bytes, length, pieces) : 1;

	send->message = enter_message(link, route, length, flags);
	fill(send->bytes, send->length, label_of(send->message));
	POST(send, post(send, pieces, count, flags));
	if (flags & FI_INJECT && send->end)
		poison(send->bytes, send->length);
	return send;
}

void send_something(struct link link)
{
	static const uint64_t levels[] = {0,
					  0,
					  FI_INJECT_COMPLETE,
					  FI_TRANSMIT_COMPLETE,
					  FI_TRANSMIT_COMPLETE,
					  FI_DELIVERY_COMPLETE,
					  FI_MATCH_COMPLETE};
	size_t length = some_length();
	uint64_t flags = levels[below(COUNT(levels))];

	flags |= below(4) ? 0 : FI_MORE;
	flags |= length <= INJECT_SIZE && below(2) ? FI_INJECT : 0;
	send_message(link, (enum route)below(BY_GATE), length, flags);
}
