/* SPDX-License-Identifier: BSD-2-Clause */
/* What the two programs are told of an outage is true. Host 0 sends, and host 1 receives. */
#include "hosts.h"

HOSTS_SUITE(truth);

#define PORT "7400"
#define INJECTS 100
#define BRIEF_OUTAGE_MS 3000

static struct window window;

static void open_ends(const char *timeout, uint64_t order)
{
	setenv("FI_WEFT_TIMEOUT", timeout, 1);
	open_node(&a, (struct options){.port = PORT,
				       .caps = ONE_SIDED_CAPS,
				       .mr_mode = PROVIDER_KEYS,
				       .order = order});
	a.peer = other_host_at(&a, PORT);
	meet("open");
	swap_messages(&a, 8);
	window = swap_windows(&a, LONG_LENGTH, "window");
	meet("ready");
}

static void send_number(const unsigned *number, uint64_t flags)
{
	OK(fi_sendmsg(a.ep,
		      &(struct fi_msg){.msg_iov = &(struct iovec){(void *)number, sizeof(*number)},
				       .iov_count = 1,
				       .addr = a.peer},
		      flags));
}

static void expect_number(unsigned expected)
{
	unsigned number;

	OK(fi_recv(a.ep, &number, sizeof(number), NULL, FI_ADDR_UNSPEC, NULL));
	expect_entry(a.rx);
	EXPECT_RESULT(number, expected);
}

static void finish(void)
{
	meet("done");
	expect_no_entry(a.tx);
	expect_transport(a.ep);
	meet("checked");
}

static const unsigned first = 1, second = 2;

/* Once the network is back, the next message to arrive is one that was sent afterwards. */
static void expect_nothing_from_the_outage(void)
{
	meet("failed");
	mend_network();
	meet("back");
	if (this_host()) {
		expect_number(second);
	} else {
		send_number(&second, FI_DELIVERY_COMPLETE);
		expect_entry(a.tx);
	}
	finish();
}

Test(truth, a_send_that_has_failed_does_not_arrive_when_the_network_is_back, .fini = mend_network)
{
	open_ends("2s", 0);
	cut_network();
	if (!this_host()) {
		send_number(&first, FI_DELIVERY_COMPLETE);
		expect_error(a.tx, FI_ECONNABORTED);
		send_number(&first, FI_DELIVERY_COMPLETE);
		expect_error(a.tx, FI_EHOSTUNREACH);
	}
	expect_nothing_from_the_outage();
}

Test(truth, injects_outlast_an_outage_that_is_longer_than_the_timeout, .fini = mend_network)
{
	open_ends("2s", 0);
	cut_network();
	for (unsigned number = 0; !this_host() && number < INJECTS; number++) {
		OK(fi_inject(a.ep, &number, sizeof(number), a.peer));
		drive_for_ms(30);
	}
	AWAIT(this_host() || stats_of(a.ep).connection_errors);
	meet("expired");
	mend_network();
	for (unsigned number = 0; this_host() && number < INJECTS; number++)
		expect_number(number);
	finish();
}

Test(truth, so_does_one_to_a_peer_that_was_never_reached, .fini = mend_network)
{
	setenv("FI_WEFT_TIMEOUT", "2s", 1);
	open_node(&a, (struct options){.port = PORT});
	a.peer = other_host_at(&a, PORT);
	meet("open");
	cut_network();
	if (!this_host())
		OK(fi_inject(a.ep, &first, sizeof(first), a.peer));
	AWAIT(this_host() || stats_of(a.ep).connection_errors);
	meet("expired");
	mend_network();
	if (this_host())
		expect_number(first);
	finish();
}

static void write_and_raise_flag(void)
{
	post_rma(patterned(LONG_LENGTH, 2), LONG_LENGTH, window, 0, FI_WRITE);
	send_number(&first, FI_FENCE);
}

Test(truth, a_write_that_an_outage_has_lost_lands_before_the_flag_behind_it, .fini = mend_network)
{
	open_ends("20s", 0);
	cut_network();
	if (!this_host())
		write_and_raise_flag();
	drive_for_ms(BRIEF_OUTAGE_MS);
	AWAIT(this_host() || LOGGED("reconnecting"));
	meet("broken");
	mend_network();
	if (this_host()) {
		expect_number(first);
		expect_pattern(window.bytes, LONG_LENGTH, 2);
	} else {
		expect_entries(a.tx, 2);
	}
	finish();
}

Test(truth, one_whose_acknowledgement_was_lost_succeeds_and_is_not_repeated, .fini = mend_network)
{
	open_ends("20s", 0);
	if (this_host())
		shell(CUT(0));
	meet("cut");
	if (this_host()) {
		AWAIT(!memcmp(window.bytes, "landed", 7));
		strcpy(window.bytes, "reused");
	} else {
		post_rma("landed", 7, window, 0, FI_WRITE);
		AWAIT(LOGGED("reconnecting"));
	}
	meet("broken");
	mend_network();
	if (!this_host())
		expect_entry(a.tx);
	finish();
	cr_assert(!this_host() || !strcmp(window.bytes, "reused"));
}

Test(truth, the_flag_behind_a_write_that_has_failed_is_never_raised, .fini = mend_network)
{
	open_ends("2s", 0);
	cut_network();
	if (!this_host()) {
		post_rma(patterned(LONG_LENGTH, 2), LONG_LENGTH, window, 0, FI_WRITE);
		send_number(&first, FI_FENCE | FI_INJECT);
		expect_error(a.tx, FI_ECONNABORTED);
		expect_error(a.tx, FI_EHOSTUNREACH);
	}
	expect_nothing_from_the_outage();
}

static void count_up(uint64_t *values, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		values[i] = i + 1;
		post_rma(&values[i], sizeof(*values), window, 0, FI_WRITE);
	}
	expect_entries(a.tx, count);
}

Test(truth, ordered_writes_keep_their_order_when_their_region_gains_a_counter)
{
	const size_t count = 3000;
	struct fid_cntr *counter = NULL;

	open_ends("20s", FI_ORDER_WAW);
	if (!this_host())
		count_up(blank(count * sizeof(uint64_t)), count);
	for (uint64_t seen = 0, next; this_host() && seen < count; seen = next) {
		AWAIT((next = *(volatile uint64_t *)(void *)window.bytes) != seen);
		cr_assert_gt(next, seen);
		if (counter)
			continue;
		OK(fi_cntr_open(a.domain, &(struct fi_cntr_attr){0}, &counter, NULL));
		OK(fi_mr_bind(window.mr, &counter->fid, FI_REMOTE_WRITE));
	}
	finish();
	if (!counter)
		return;
	cr_assert(fi_cntr_read(counter) && *(uint64_t *)(void *)window.bytes == count);
	close_window(window);
	OK(fi_close(&counter->fid));
}

#define STALE_KEYS 5

static void use_stale_keys(const struct window *stale)
{
	for (size_t i = 0; i < STALE_KEYS; i++) {
		post_rma(blank(8), 8, stale[i], 0, FI_WRITE);
		expect_error(a.tx, FI_EACCES);
	}
	send_number(&first, 0);
	expect_entry(a.tx);
}

static void write_until_told(void)
{
	char *out = patterned(LONG_LENGTH, 3);
	struct fi_cq_tagged_entry entry;
	unsigned number;

	OK(fi_recv(a.ep, &number, sizeof(number), NULL, FI_ADDR_UNSPEC, NULL));
	while (fi_cq_read(a.rx, &entry, 1) != 1) {
		for (int i = 0; i < 4; i++)
			post_rma(out, LONG_LENGTH, window, 0, FI_WRITE);
		expect_entries(a.tx, 4);
	}
	cr_assert(stats_of(a.ep).reconnections);
}

Test(truth, a_clients_stale_keys_fail_none_of_the_servers_writes)
{
	struct window stale[STALE_KEYS];

	open_ends("20s", 0);
	for (size_t i = 0; i < STALE_KEYS; i++)
		stale[i] = swap_windows(&a, 8, (char[]){(char)('0' + i), 0});
	meet("used");
	for (size_t i = 0; this_host() && i < STALE_KEYS; i++)
		close_window(stale[i]);
	meet("closed");
	if (this_host())
		write_until_told();
	else
		use_stale_keys(stale);
	finish();
}

Test(truth, removing_the_address_of_a_host_that_has_vanished_frees_what_was_kept_for_it,
     .fini = mend_network)
{
	setenv("FI_WEFT_LINGER", "100ms", 1);
	open_ends("2s", 0);
	cut_network();
	uint64_t before = stats_of(a.ep).pool_bytes_in_use;
	for (int i = 0; i < 10; i++)
		OK(fi_inject(a.ep, blank(SHORT_LENGTH), SHORT_LENGTH, a.peer));
	AWAIT(stats_of(a.ep).connection_errors);
	cr_assert_geq(stats_of(a.ep).pool_bytes_in_use, 10 * SHORT_LENGTH);
	OK(fi_av_remove(a.av, &a.peer, 1, 0));
	AWAIT(stats_of(a.ep).pool_bytes_in_use + KIB <= before);
	meet("done");
}
