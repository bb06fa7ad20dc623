/* SPDX-License-Identifier: BSD-2-Clause */
/* A region for each request, as RPC and storage servers have it. */
#include "../support/strict.h"
#include "../support/window.h"

SUITE(turnover);

enum {
	BATCH = 12
};

/* Each round trip but the first starts with posts that no call of ours has made. */
static void expect_batch_in_two_round_trips(const struct window *windows)
{
	uint64_t lookups = stats_of(a.ep).key_lookups;
	char *in = blank((size_t)8 * BATCH);

	for (size_t i = 0; i < BATCH; i++)
		post_rma(in + 8 * i, 8, windows[i], 0, FI_READ);
	EXPECT_RESULT(stats_of(a.ep).key_lookups - lookups, BATCH);
	expect_entries(a.tx, BATCH);
	for (unsigned i = 0; i < BATCH; i++)
		expect_pattern(in + (size_t)8 * i, 8, i);
}

Test(turnover, regions_that_replace_closed_ones_are_looked_up_together)
{
	struct window windows[BATCH];

	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	for (unsigned generation = 0; generation < 3; generation++) {
		for (unsigned i = 0; i < BATCH; i++)
			windows[i] = open_window(patterned(8, i), 8, FI_REMOTE_READ);
		expect_batch_in_two_round_trips(windows);
		for (unsigned i = 0; i < BATCH; i++)
			close_window(windows[i]);
	}
}

static struct window serve_request(char *bytes, char *in, unsigned seed)
{
	struct window window = open_window(bytes, LONG_LENGTH, FI_REMOTE_READ);
	struct fid_mr *local;

	fill(bytes, LONG_LENGTH, seed);
	OK(fi_mr_reg(a.domain, in, LONG_LENGTH, FI_READ, 0, 0, 0, &local, NULL));
	OK(fi_read(a.ep, in, LONG_LENGTH, fi_mr_desc(local), a.peer, window.address, window.key,
		   NULL));
	expect_entry(a.tx);
	expect_pattern(in, LONG_LENGTH, seed);
	wipe(in, SHORT_LENGTH);
	post_rma(in, SHORT_LENGTH, window, 0, FI_READ);
	expect_entry(a.tx);
	expect_pattern(in, SHORT_LENGTH, seed);
	OK(fi_close(&local->fid));
	close_window(window);
	return window;
}

static unsigned long registrations(void)
{
	return STRICT(uses)("ibv_reg_mr");
}

Test(turnover, a_buffer_that_comes_again_stays_registered_but_its_closed_keys_open_nothing)
{
	char *bytes = blank(LONG_LENGTH), *in = blank(LONG_LENGTH);
	unsigned seed = 0;

	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	while (seed < 4)
		serve_request(bytes, in, seed++);
	unsigned long before = registrations();
	cr_assert(before);
	while (seed < 12) {
		post_rma(blank(8), 8, serve_request(bytes, in, seed++), 0, FI_READ);
		expect_error(a.tx, FI_EACCES);
	}
	EXPECT_RESULT(registrations(), before);
	EXPECT_RESULT(stats_of(a.ep).reconnections, 0);
}

/* The key looks like that of a region which only the target's processor knows. */
Test(turnover, an_empty_read_needs_no_target_whatever_its_key)
{
	as_if_stopped();
	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	expect_round_trip(open_window(blank(8), 8, READ_WRITE), 8, 1);
	b.paused = true;
	post_rma(blank(1), 0, (struct window){.key = FI_KEY_NOTAVAIL}, 0, FI_READ);
	expect_entry(a.tx);
}

Test(turnover, a_buffer_whose_region_has_lasted_is_the_nics_again)
{
	char *bytes = blank(LONG_LENGTH), *in = blank(LONG_LENGTH);

	open_route(RDM_PROVIDER_KEYS, (struct options){0});
	for (unsigned seed = 0; seed < 3; seed++)
		serve_request(bytes, in, seed);
	struct window window = open_window(bytes, LONG_LENGTH, READ_WRITE);
	drive_for_ms(1100);
	close_window(window);
	uint64_t before = stats_of(a.ep).direct_operations;
	serve_request(bytes, in, 9);
	EXPECT_RESULT(stats_of(a.ep).direct_operations, before + 2);
}
