/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends that wait for their receives, and answers that wait for their initiators. */
#include "../support/window.h"

SUITE(backlog);

#define LENGTH (64 * KIB)

Test(backlog, five_thousand_unmatched_long_sends_keep_no_later_message_out)
{
	enum {
		SENDS = 5000,
		RECEIVES = 20
	};
	void *out = patterned(LENGTH, 1), *in = blank(LENGTH);

	FOR_RELIABLE_PAIRS() {
		for (uint64_t tag = 0; tag < SENDS; tag++)
			POST(fi_tsend(a.ep, out, LENGTH, NULL, a.peer, tag, NULL));
		await_arrival(&a, &b);
		for (uint64_t tag = SENDS - RECEIVES; tag < SENDS; tag++) {
			OK(fi_trecv(b.ep, in, LENGTH, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
			expect_entry(b.rx);
			expect_pattern(in, LENGTH, 1);
		}
		expect_entries(a.tx, RECEIVES);
	}
}

Test(backlog, a_limit_that_holds_a_sender_back_for_long_is_named_once)
{
	void *out = blank(LENGTH);
	size_t accepted = 0;
	ssize_t status;

	setenv("FI_WEFT_UNEXPECTED_LIMIT", "1M", 1);
	setenv("FI_WEFT_TIMEOUT", over_verbs() ? "1s" : "100ms", 1);
	open_pair((struct options){0});
	AWAIT((status = fi_tsend(a.ep, out, LENGTH, NULL, a.peer, 1, NULL), accepted += !status,
	       LOGGED("held back", "FI_WEFT_UNEXPECTED_LIMIT")));
	EXPECT_RESULT(status, -FI_EAGAIN);
	EXPECT_RESULT(fi_tsend(a.ep, out, LENGTH, NULL, a.peer, 1, NULL), -FI_EAGAIN);
	EXPECT_RESULT(LOGGED("held back"), 1);
	/* If their announcements lagged, more were accepted than the queue's depth. */
	for (void *in = blank(LENGTH); accepted >= a.info->tx_attr->size; accepted--) {
		OK(fi_trecv(b.ep, in, LENGTH, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
		expect_entry(a.tx);
	}
	OK(fi_tsend(a.ep, out, LENGTH, NULL, a.peer, 1, NULL));
}

static void read_and_stop_polling(size_t length, size_t count)
{
	struct window window;
	char *in = blank(length);

	open_route(RDM_CALLER_KEYS, (struct options){0});
	window = open_window(patterned(length, 1), length, READ_WRITE);
	uint64_t before = stats_of(b.ep).pool_bytes_in_use, most = before;
	a.paused = true;
	for (size_t i = 0; i < count; i++) {
		OK(fi_read(a.ep, in, length, NULL, a.peer, window.address, window.key, NULL));
		drive_all();
		uint64_t now = stats_of(b.ep).pool_bytes_in_use;
		most = now > most ? now : most;
	}
	cr_assert_lt(most - before, MIB, "the target spent %lu bytes", most - before);
	a.paused = false;
	expect_entries(a.tx, count);
	expect_pattern(in, length, 1);
	close_all();
}

Test(backlog, the_reads_of_a_peer_that_stops_polling_cost_their_target_little)
{
	read_and_stop_polling(SHORT_LENGTH, 4096);
	read_and_stop_polling(SHORT_LENGTH + 1, over_verbs() ? 400 : 4096);
}
