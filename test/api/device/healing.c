/* SPDX-License-Identifier: BSD-2-Clause */
/* Connections that break while both ends live. The strict device breaks them. */
#include "../support/remote.h"
#include "../support/rounds.h"
#include "../support/strict.h"
#include "../support/tap.h"

SUITE(healing);

#define POSTS_IN_A_ROUND 30

static struct traffic of_a, of_b;

static void open_traffic(void)
{
	offer_traffic(&of_a, &a);
	offer_traffic(&of_b, &b);
	accept_traffic(&of_a);
	accept_traffic(&of_b);
}

static void start_rounds(void)
{
	start_round(&of_a, false);
	start_round(&of_b, false);
}

static void finish_rounds(void)
{
	finish_round(&of_a);
	finish_round(&of_b);
}

Test(healing, every_operation_takes_effect_once_and_in_order_through_random_breaks)
{
	setenv("FI_WEFT_REPEAT_WRITES", "yes", 1);
	FOR_ROUTES_TO_B() {
		open_traffic();
		STRICT(break_at_random)(12);
		while (stats_of(a.ep).reconnections < 10 || !stats_of(a.ep).resent_packets) {
			start_rounds();
			finish_rounds();
		}
		STRICT(break_at_random)(0);
		expect_only_reconnections();
	}
}

Test(healing, what_completes_late_on_the_old_queue_pair_is_counted)
{
	setenv("FI_WEFT_REPEAT_WRITES", "yes", 1);
	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	open_traffic();
	for (unsigned long nth = 1; nth < POSTS_IN_A_ROUND; nth += 4) {
		STRICT(break_at)(nth, WEFT_STRICT_LATE);
		start_rounds();
		finish_rounds();
	}
	expect_only_reconnections();
}

/* Returns the cause of the next entry's error, or NULL. */
static const char *expect_outcome(struct fid_cq *cq)
{
	struct fi_cq_err_entry error = {0};
	struct fi_cq_tagged_entry entry;
	ssize_t count;

	AWAIT((count = fi_cq_read(cq, &entry, 1)) != -FI_EAGAIN);
	if (count == 1)
		return NULL;
	EXPECT_RESULT(fi_cq_readerr(cq, &error, 0), 1);
	return fi_cq_strerror(cq, error.prov_errno, NULL, NULL, 0);
}

static void expect_failure(struct fid_cq *cq, const char *cause)
{
	const char *text = expect_outcome(cq);

	cr_assert(text && strstr(text, cause), "the outcome is: %s", text ? text : "success");
}

/* Returns how many of them have failed. */
static unsigned break_under_writes(struct options options)
{
	unsigned in_doubt = 0;

	open_route(RDM_PROVIDER_KEYS, options);
	struct window window = open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE);
	/* Up to four look-ups may come before the write, and credit messages between them. */
	for (unsigned nth = 1; nth <= 8; nth++) {
		STRICT(break_at)(nth, WEFT_STRICT_BEFORE);
		post_rma(patterned(LONG_LENGTH, nth), LONG_LENGTH, window, 0, FI_WRITE);
		const char *cause = expect_outcome(a.tx);
		if (cause)
			cr_assert(strstr(cause, "may or may not have landed"), "%s", cause);
		else
			expect_pattern(window.bytes, LONG_LENGTH, nth);
		in_doubt += cause != NULL;
		STRICT(break_at)(0, WEFT_STRICT_WHOLE);
		expect_round_trip(window, LONG_LENGTH, 0);
	}
	expect_only_reconnections();
	close_all();
	return in_doubt;
}

/* The drivers of the other profiles give no packet sequence numbers that could be trusted. */
static bool counts_packets(void)
{
	return on_strict_profile("mlx5");
}

Test(healing, a_write_by_the_nic_is_in_no_doubt_where_the_device_counts_packets)
{
	EXPECT_RESULT(break_under_writes((struct options){0}) == 0, counts_packets());
}

Test(healing, elsewhere_one_that_may_have_landed_fails_and_nothing_else_does)
{
	STRICT(hide_psns)();
	/* Not every rank of a job is an MPI's. */
	setenv("PMI_RANK", "0", 1);
	cr_assert(break_under_writes((struct options){0}) && LOGGED("FI_WEFT_REPEAT_WRITES"));
}

Test(healing, an_mpis_write_is_repeated_unless_the_user_says_no)
{
	STRICT(hide_psns)();
	OK(break_under_writes((struct options){.as_mpi = true}));
	cr_assert(LOGGED("quirk: ", "repeated"));
	setenv("FI_WEFT_REPEAT_WRITES", "no", 1);
	cr_assert(break_under_writes((struct options){.as_mpi = true}));
}

Test(healing, a_port_that_is_down_for_less_than_the_timeout_costs_only_time)
{
	setenv("FI_WEFT_REPEAT_WRITES", "yes", 1);
	FOR_ROUTES_TO_B() {
		open_traffic();
		STRICT(set_port_down)(true);
		start_rounds();
		drive_for_ms(200);
		STRICT(set_port_down)(false);
		finish_rounds();
		expect_only_reconnections();
	}
}

static void send_numbered(struct node *from, unsigned number, size_t length)
{
	OK(fi_tsend(from->ep, patterned(length, number), length, NULL, from->peer, 1, NULL));
}

static void expect_numbered(struct node *to, unsigned number, size_t length)
{
	char *in = blank(MIB);

	OK(fi_trecv(to->ep, in, MIB, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	EXPECT_RESULT(expect_entry(to->rx).len, length);
	expect_pattern(in, length, number);
}

/* The first two are reported as sent before the break is noticed, unless an agent does that. */
static void send_into_a_long_outage(struct node *from)
{
	send_numbered(from, 1, 8);
	send_numbered(from, 2, 5000);
	send_numbered(from, 3, MIB);
	expect_entries(from->tx, 2);
	expect_failure(from->tx, "port is down");
}

static void expect_no_gap_after(bool b_notices)
{
	b.paused = !b_notices;
	STRICT(set_port_down)(true);
	send_into_a_long_outage(&a);
	if (b_notices) {
		send_numbered(&b, 0, MIB);
		expect_failure(b.tx, "port is down");
	}
	STRICT(set_port_down)(false);
	b.paused = false;
	send_numbered(&a, 4, 100 * KIB);
	expect_numbered(&b, 1, 8);
	expect_numbered(&b, 2, 5000);
	expect_numbered(&b, 4, 100 * KIB);
	expect_entry(a.tx);
	await_arrival(&b, &a);
}

Test(healing, after_a_longer_outage_what_was_reported_as_sent_still_comes_first)
{
	as_if_stopped();
	setenv("FI_WEFT_TIMEOUT", "500ms", 1);
	open_pair((struct options){0});
	expect_no_gap_after(true);
	expect_no_gap_after(false);
	exchange_with_b(MIB);
}

/* A buffer's third region in a row is in no table, so each use of its key is a look-up in vain. */
static struct window open_unlisted_window(char *bytes)
{
	for (int i = 0; i < 2; i++)
		close_window(open_window(bytes, 8, READ_WRITE));
	return open_window(bytes, 8, READ_WRITE);
}

Test(healing, an_inject_that_outlasts_a_longer_outage_looks_its_key_up_once)
{
	setenv("FI_WEFT_TIMEOUT", "500ms", 1);
	open_pair((struct options){.caps = ONE_SIDED_CAPS});
	target = &b;
	struct window window = open_unlisted_window(blank(8));
	for (unsigned i = 0; i < 10; i++)
		expect_round_trip(window, 8, 1);
	STRICT(set_port_down)(true);
	send_numbered(&a, 1, MIB);
	OK(fi_inject_write(a.ep, patterned(8, 2), 8, a.peer, window.address, window.key));
	expect_failure(a.tx, "port is down");
	uint64_t lookups = stats_of(a.ep).key_lookups;
	STRICT(set_port_down)(false);
	await_arrival(&a, &b);
	expect_pattern(window.bytes, 8, 2);
	EXPECT_RESULT(stats_of(a.ep).key_lookups - lookups, 1);
}

Test(healing, a_message_that_is_half_placed_when_its_receiver_gives_up_goes_to_the_next_receive)
{
	const size_t length = 12000;
	char *in = blank(length);

	setenv("FI_WEFT_TIMEOUT", "500ms", 1);
	open_pair((struct options){0});
	/* This earns a window, so that both segments can leave at once. */
	for (int i = 0; i < 8; i++)
		exchange_with_b(length);
	OK(fi_trecv(b.ep, in, length, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	b.paused = true;
	STRICT(break_at)(2, WEFT_STRICT_BEFORE); /* Its second segment. */
	send_numbered(&a, 1, length);
	STRICT(set_port_down)(true);
	b.paused = false;
	expect_entry(a.tx);
	expect_error(b.rx, FI_EHOSTUNREACH);
	expect_pattern(in, KIB, 1);
	wipe(in, length);
	STRICT(set_port_down)(false);
	expect_numbered(&b, 1, length);
}

Test(healing, closing_after_a_longer_outage_still_tries_to_deliver)
{
	setenv("FI_WEFT_TIMEOUT", "500ms", 1);
	open_pair((struct options){.progress = FI_PROGRESS_AUTO});
	STRICT(set_port_down)(true);
	send_numbered(&a, 1, 8);
	expect_entry(a.tx);
	AWAIT(stats_of(a.ep).connection_errors);
	STRICT(set_port_down)(false);
	close_node(&a);
	expect_numbered(&b, 1, 8);
}

Test(healing, goes_on_for_a_sent_message_when_its_sender_stops_polling)
{
	open_pair((struct options){0});
	STRICT(break_at)(1, WEFT_STRICT_BEFORE);
	send_numbered(&a, 1, 8);
	b.paused = true;
	AWAIT(LOGGED("reconnecting"));
	a.paused = true;
	b.paused = false;
	expect_numbered(&b, 1, 8);
}

Test(healing, a_connected_endpoint_is_shut_down_after_a_longer_outage)
{
	as_if_stopped();
	setenv("FI_WEFT_TIMEOUT", "200ms", 1);
	open_pair((struct options){.type = FI_EP_MSG});
	STRICT(set_port_down)(true);
	send_into_a_long_outage(&a);
	expect_event(&a, FI_SHUTDOWN, NULL, NULL);
	expect_event(&b, FI_SHUTDOWN, NULL, NULL);
}

Test(healing, a_successor_gets_nothing_that_was_kept_for_its_predecessor)
{
	char port[8];

	as_if_stopped();
	setenv("FI_WEFT_TIMEOUT", "500ms", 1);
	setenv("FI_WEFT_LINGER", "0", 1);
	open_pair((struct options){0});
	port_of(name_of(&b.ep->fid), port);
	STRICT(set_port_down)(true);
	send_into_a_long_outage(&a);
	close_node(&b);
	STRICT(set_port_down)(false);
	open_node(&b, (struct options){.port = port});
	send_numbered(&a, 4, 8);
	expect_numbered(&b, 4, 8);
}

static struct hello resumption;
static unsigned forgeries;

static void record_resumption(struct hello *hello)
{
	if (hello->service == SERVICE_RESUMED && !hello->reason)
		resumption = *hello;
}

/* Every other one claims to be newer. */
static void repeat_resumption(struct hello *hello)
{
	if (hello->service != SERVICE_KNOCK)
		return;
	*hello = resumption;
	hello->attempts[1] += forgeries++ % 2;
}

Test(healing, a_request_to_resume_is_of_no_use_to_one_who_has_recorded_it)
{
	static struct node stranger;

	setenv("FI_WEFT_LINGER", "0", 1);
	open_pair((struct options){0});
	tap_hellos(record_resumption);
	STRICT(break_at)(1, WEFT_STRICT_BEFORE);
	exchange_with_b(8);
	AWAIT(stats_of(a.ep).reconnections && stats_of(b.ep).reconnections);
	uint64_t before = stats_of(b.ep).reconnections;

	tap_hellos(repeat_resumption);
	open_node(&stranger, (struct options){0});
	/* Either end may have made the request. */
	OK(fi_send(stranger.ep, NULL, 0, NULL, introduce(&stranger, &a), NULL));
	OK(fi_send(stranger.ep, NULL, 0, NULL, introduce(&stranger, &b), NULL));
	AWAIT(forgeries >= 10);
	close_node(&stranger);
	exchange_with_b(MIB);
	EXPECT_RESULT(stats_of(b.ep).reconnections, before);
	expect_connections(b.ep, 1);
}

Test(healing, closing_first_delivers_what_a_break_has_held_up)
{
	open_pair((struct options){.progress = FI_PROGRESS_AUTO});
	STRICT(break_at)(1, WEFT_STRICT_BEFORE);
	send_numbered(&a, 1, 8);
	close_node(&a);
	expect_numbered(&b, 1, 8);
}

Test(healing, a_path_that_carries_only_handshakes_is_given_up)
{
	open_pair((struct options){0});
	STRICT(break_at_random)(1);
	send_numbered(&a, 1, MIB);
	expect_failure(a.tx, "was lost");
}

Test(healing, can_be_turned_off)
{
	setenv("FI_WEFT_RECONNECT", "Off", 1);
	open_pair((struct options){0});
	STRICT(break_at)(1, WEFT_STRICT_BEFORE);
	send_numbered(&a, 1, MIB);
	expect_failure(a.tx, "was lost");
	EXPECT_RESULT(stats_of(a.ep).reconnections, 0);
}
