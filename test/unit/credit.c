/* SPDX-License-Identifier: BSD-2-Clause */
/* Flow control: its accounts, against honest senders whose packets are late, and on a lane. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "mock_transport.h"
#include "weft/proto/eager.h"

#define PLENTIFUL ((int64_t)(64 * WEFT_MIB))
#define SILENCE (-1)

enum {
	PEERS = 6,
	IN_FLIGHT = 64,
	STEPS = 200000
};

static struct weft_budget budget;
static struct weft_credit credit;

static void open_with(int64_t limit)
{
	budget.limit = limit;
	weft_credit_open(&credit, &budget, WEFT_WITH_WINDOW);
	weft_credit_start(&credit, WEFT_WITH_WINDOW);
}

/* The amount of the CREDIT that the peer is due, or SILENCE. */
static int32_t charge(int32_t cost)
{
	int32_t amount;

	return weft_credit_charge(&credit, &budget, cost, &amount) ? amount : SILENCE;
}

static void grow_to_the_full(void)
{
	for (int i = 0; i < 10; i++)
		charge(credit.granted);
}

Test(credit, a_window_is_promised_once_however_often_its_lane_is_replaced)
{
	open_with(PLENTIFUL);
	grow_to_the_full();
	cr_assert_eq(budget.promised, WEFT_MAX_WINDOW);
	credit.rationed = true;

	open_with(PLENTIFUL);
	cr_assert_eq(budget.promised, WEFT_FIRST_WINDOW);
	cr_assert(credit.balance == WEFT_FIRST_WINDOW && credit.granted == WEFT_FIRST_WINDOW);
	cr_assert(!credit.rationed && !credit.rationing);
	weft_credit_close(&credit, &budget);
	weft_credit_close(&credit, &budget);
	cr_assert_eq(budget.promised, 0);
}

Test(credit, a_busy_peer_is_refilled_at_half_and_its_window_doubles_up_to_a_limit)
{
	int32_t window = WEFT_FIRST_WINDOW;

	open_with(PLENTIFUL);
	for (int i = 0; i < 8; i++) {
		int32_t next = window < WEFT_MAX_WINDOW ? 2 * window : window;

		cr_assert_eq(charge(window / 2 - 1), SILENCE);
		cr_assert_eq(charge(1), next - window / 2);
		cr_assert(credit.granted == next && budget.promised == next);
		window = next;
	}
	cr_assert_eq(window, WEFT_MAX_WINDOW);
}

Test(credit, a_window_does_not_grow_into_the_second_half_of_the_budget)
{
	open_with(WEFT_MIB);
	for (int i = 0; i < 20; i++) {
		cr_assert_gt(charge(credit.granted), 0);
		cr_assert_lt(budget.promised, budget.limit / 2);
	}
}

Test(credit, a_window_shrinks_under_pressure_but_no_credit_is_taken_back)
{
	open_with(PLENTIFUL);
	grow_to_the_full();
	budget.held = PLENTIFUL / 2;
	cr_assert_eq(charge(WEFT_MAX_WINDOW / 2), SILENCE);
	cr_assert(credit.granted == WEFT_MAX_WINDOW / 2 && budget.promised == credit.granted);
	cr_assert_eq(charge(credit.granted), WEFT_FIRST_WINDOW);
	cr_assert_eq(budget.promised, WEFT_FIRST_WINDOW);
}

Test(credit, windows_that_idle_peers_hold_deny_no_rank_of_an_mpi)
{
	struct weft_credit idle[64] = {0};

	budget.announces_all = true;
	open_with(WEFT_MIB);
	for (size_t i = 0; i < WEFT_COUNT(idle); i++)
		weft_credit_open(&idle[i], &budget, WEFT_WITH_WINDOW);
	cr_assert_gt(budget.promised, budget.limit);
	budget.held = budget.limit / 2;
	cr_assert_eq(charge(WEFT_FIRST_WINDOW), WEFT_FIRST_WINDOW);
	budget.held++;
	cr_assert_eq(charge(WEFT_FIRST_WINDOW), 0);
}

Test(credit, a_peer_is_denied_once_when_it_runs_out_and_its_debt_is_made_good_later)
{
	budget.announces_all = true;
	open_with(WEFT_MIB);
	budget.held = budget.limit;
	cr_assert_eq(charge(WEFT_FIRST_WINDOW - 1), SILENCE);
	cr_assert_eq(credit.refill_at, 0, "the rest of the window could not take the short path");
	cr_assert_eq(charge(101), 0);
	cr_assert_eq(charge(0), SILENCE);

	budget.held -= WEFT_FIRST_WINDOW - 1;
	cr_assert_eq(charge(0), SILENCE);
	budget.held--;
	cr_assert_eq(charge(0), WEFT_FIRST_WINDOW + 100);

	budget.held = budget.limit;
	cr_assert_eq(charge(WEFT_FIRST_WINDOW), 0);
}

Test(credit, a_sender_needs_a_balance_above_zero_and_remembers_a_denial)
{
	open_with(PLENTIFUL);
	credit.balance = -1;
	cr_assert(weft_credit_add(&credit, 0, true) && credit.rationed);
	cr_assert(weft_credit_add(&credit, 1, false) && !credit.rationed);
	cr_assert(!weft_credit_covers(&credit, 0));
	cr_assert(weft_credit_add(&credit, 1, false) &&
		  weft_credit_covers(&credit, WEFT_EAGER_MAX));
}

Test(credit, a_ration_must_cover_the_whole_message)
{
	weft_credit_start(&credit, WEFT_WITHOUT_WINDOW);
	cr_assert(weft_credit_add(&credit, (uint64_t)weft_wire_cost(100) - 1, true));
	cr_assert(!weft_credit_covers(&credit, 100));
	cr_assert(weft_credit_add(&credit, 1, true) && weft_credit_covers(&credit, 100));
}

static void open_peers(struct weft_credit *all, size_t count)
{
	budget.limit = PLENTIFUL;
	for (size_t i = 0; i < count; i++)
		weft_credit_open(&all[i], &budget,
				 weft_budget_has_window(&budget) ? WEFT_WITH_WINDOW
								 : WEFT_WITHOUT_WINDOW);
}

Test(credit, the_default_limit_lets_a_thousand_peers_send_short_messages_eagerly)
{
	static struct weft_credit all[1000];
	int32_t amount;

	open_peers(all, WEFT_COUNT(all));
	for (size_t i = 0; i < WEFT_COUNT(all); i++) {
		weft_credit_charge(&all[i], &budget, 0, &amount);
		cr_assert_geq(all[i].granted, 4 * weft_wire_cost(8), "peer %zu", i);
	}
	cr_assert(weft_budget_has_spare(&budget, PLENTIFUL / 8));
}

Test(credit, a_ration_is_refilled_at_half_and_gives_way_to_a_window_at_the_next_rts)
{
	static struct weft_credit others[300];

	open_peers(others, WEFT_COUNT(others));
	weft_credit_open(&credit, &budget, WEFT_WITHOUT_WINDOW);
	int32_t ration = charge(0);
	cr_assert(ration > 0 && credit.rationing);
	cr_assert_eq(charge(ration - ration / 2 - 1), SILENCE);
	cr_assert_eq(charge(0), SILENCE);
	cr_assert_eq(charge(1), ration - ration / 2);

	weft_credit_close(&others[0], &budget);
	weft_credit_close(&others[1], &budget);
	cr_assert_eq(charge(0), WEFT_FIRST_WINDOW - ration);
	cr_assert(weft_credit_has_window(&credit));
}

Test(credit, no_gift_overflows_the_balance)
{
	static const uint64_t absurd[] = {INT32_MAX, (uint64_t)1 << 32, UINT64_MAX};
	int64_t expected = WEFT_FIRST_WINDOW;

	open_with(PLENTIFUL);
	for (size_t i = 0; i < WEFT_COUNT(absurd); i++)
		cr_assert(!weft_credit_add(&credit, absurd[i], false));
	while (weft_credit_add(&credit, WEFT_MAX_WINDOW, false)) {
		expected += WEFT_MAX_WINDOW;
		cr_assert_leq(expected, INT32_MAX);
	}
	cr_assert(credit.balance == expected && expected > 2 * WEFT_MAX_WINDOW);
}

Test(credit, datagrams_are_promised_nothing_and_never_run_out)
{
	int32_t cost = weft_wire_cost(WEFT_EAGER_MAX);

	weft_credit_open(&credit, &budget, WEFT_UNMETERED);
	for (int64_t spent = 0; spent < UINT32_MAX; spent += cost) {
		cr_assert(weft_credit_covers(&credit, WEFT_EAGER_MAX));
		credit.balance -= cost;
		cr_assert_eq(charge(cost), SILENCE);
	}
	cr_assert(credit.granted > 0 && !budget.promised);
}

Test(credit, the_budget_holds_a_message_only_with_its_upkeep)
{
	budget = (struct weft_budget){.limit = 5000, .held = 5000 - weft_wire_cost(100)};
	cr_assert(weft_budget_can_hold(&budget, 100));
	budget.held++;
	cr_assert(!weft_budget_can_hold(&budget, 100));
}

/* Costs on their way to the receiver, or amounts on their way back. */
struct channel {
	int32_t values[IN_FLIGHT];
	bool is_ration[IN_FLIGHT];
	size_t head, count;
	int64_t sum;
};

static struct peer {
	struct weft_credit sender, receiver;
	struct channel messages, credits;
} peers[PEERS];

static unsigned seed, denials, recoveries, rations;

static unsigned below(unsigned limit)
{
	return (unsigned)rand_r(&seed) % limit;
}

static void push(struct channel *channel, int32_t value, bool is_ration)
{
	channel->is_ration[(channel->head + channel->count) % IN_FLIGHT] = is_ration;
	channel->values[(channel->head + channel->count++) % IN_FLIGHT] = value;
	channel->sum += value;
}

static int32_t pop(struct channel *channel)
{
	int32_t value = channel->values[channel->head++ % IN_FLIGHT];

	channel->count--;
	channel->sum -= value;
	return value;
}

static void replace_lane(struct peer *peer)
{
	weft_credit_close(&peer->receiver, &budget);
	peer->messages = peer->credits = (struct channel){0};
	enum weft_terms terms =
		weft_budget_has_window(&budget) ? WEFT_WITH_WINDOW : WEFT_WITHOUT_WINDOW;
	weft_credit_open(&peer->receiver, &budget, terms);
	weft_credit_start(&peer->sender, terms);
}

/* An RTS costs nothing. */
static void send_message(struct peer *peer)
{
	size_t length = WEFT_EAGER_MAX >> below(17);

	if (peer->messages.count == IN_FLIGHT)
		return;
	if (weft_credit_covers(&peer->sender, length)) {
		peer->sender.balance -= weft_wire_cost(length);
		push(&peer->messages, weft_wire_cost(length), false);
	} else if (peer->sender.rationed) {
		push(&peer->messages, 0, false);
	}
}

static void receive_message(struct peer *peer)
{
	int32_t cost, amount;

	if (!peer->messages.count || peer->credits.count == IN_FLIGHT)
		return;
	cost = pop(&peer->messages);
	cr_assert(!cost || peer->receiver.granted >= (peer->receiver.rationing ? cost : 1),
		  "an honest sender seems to overdraw");
	budget.held += cost;
	if (weft_credit_charge(&peer->receiver, &budget, cost, &amount))
		push(&peer->credits, amount, peer->receiver.rationing);
}

static void receive_credit(struct peer *peer)
{
	bool was_rationed = peer->sender.rationed;
	bool is_ration = peer->credits.is_ration[peer->credits.head % IN_FLIGHT];

	if (!peer->credits.count)
		return;
	cr_assert(weft_credit_add(&peer->sender, (uint64_t)pop(&peer->credits), is_ration));
	denials += is_ration;
	rations += is_ration && peer->sender.balance > 0;
	recoveries += was_rationed && !is_ration;
}

static bool accounts_agree(const struct peer *peer)
{
	return peer->sender.balance + peer->messages.sum + peer->credits.sum ==
		       peer->receiver.granted &&
	       peer->receiver.granted <= peer->receiver.window &&
	       peer->receiver.window <= WEFT_MAX_WINDOW;
}

static bool is_stuck(const struct peer *peer)
{
	return peer->sender.balance <= 0 && !peer->sender.rationed && !peer->messages.count &&
	       !peer->credits.count;
}

static void check_invariants(unsigned step)
{
	/* A rank may have a first window whatever the budget, and overdraw it by one message. */
	int64_t slack =
		budget.announces_all ? WEFT_FIRST_WINDOW + weft_wire_cost(WEFT_EAGER_MAX) : 0;
	int64_t windows = 0;
	bool agree = true, stuck = false;

	for (struct peer *peer = peers; peer < peers + PEERS; peer++) {
		windows += peer->receiver.window;
		agree &= accounts_agree(peer);
		stuck |= is_stuck(peer);
	}
	cr_assert(agree, "step %u: credit has appeared or vanished", step);
	cr_assert(!stuck, "step %u: a sender waits for an answer that will not come", step);
	cr_assert_eq(budget.promised, windows, "step %u", step);
	cr_assert_leq(budget.held, budget.limit + PEERS * slack, "step %u", step);
}

/* The application falls behind for long stretches, and now and then catches up. */
static void simulate(int64_t limit)
{
	static void (*const moves[])(struct peer *) = {send_message, receive_message,
						       receive_credit};

	budget.limit = limit;
	for (struct peer *peer = peers; peer < peers + PEERS; peer++)
		replace_lane(peer);
	for (unsigned step = 0; step < STEPS; step++) {
		moves[below(WEFT_COUNT(moves))](&peers[below(PEERS)]);
		if (!below(5000))
			budget.held = budget.held * below(4) / 4;
		/* Each new lane brings a rank a first window, so at other times its bound would
		 * move. */
		if (budget.announces_all ? !budget.held && !below(2) : !below(500))
			replace_lane(&peers[below(PEERS)]);
		check_invariants(step);
	}
	for (struct peer *peer = peers; peer < peers + PEERS; peer++)
		weft_credit_close(&peer->receiver, &budget);
	cr_assert_eq(budget.promised, 0);
	cr_assert(denials && recoveries, "the budget was never short");
}

Test(credit, is_conserved_and_bounds_an_mpis_memory_with_a_budget_below_the_first_windows)
{
	budget.announces_all = true;
	simulate(2 * WEFT_FIRST_WINDOW);
}

Test(credit, is_conserved_and_bounds_an_mpis_memory_with_a_budget_that_lets_windows_grow)
{
	budget.announces_all = true;
	simulate(16 * WEFT_MIB);
}

Test(credit, is_conserved_and_keeps_strictly_to_a_budget_that_has_no_window_for_most_peers)
{
	simulate(512 * WEFT_KIB);
}

Test(credit, is_conserved_and_keeps_strictly_to_a_budget_that_lets_windows_grow)
{
	simulate(16 * WEFT_MIB);
}

Test(credit, is_conserved_and_keeps_strictly_to_a_budget_that_has_rations_for_most_peers)
{
	simulate(WEFT_MIB);
	cr_assert_gt(rations, 0);
}

/* The receiver's end of a lane, with no receive posted. */
static struct mock_worker worker;
static struct weft_pools pools;
static struct weft_base_ep ep;
static struct weft_source source;
static struct weft_acks acks;
static struct mock_lane *lane;

static void open_ep(void)
{
	struct weft_pool_attr buffers = {.name = "messages", .entry_size = WEFT_KIB};

	weft_pool_set_init(&pools.buffers, &buffers, 128, 16 * WEFT_KIB);
	ep = (struct weft_base_ep){.pools = &pools,
				   .queues = &ep,
				   .budget = &ep.own_budget,
				   .own_budget.limit = PLENTIFUL};
	weft_list_init(&ep.budget->starved);
	mock_local_init(&ep.local, &worker, 1000, 1);
	for (size_t i = 0; i < WEFT_COUNT(ep.matchers); i++)
		weft_matcher_init(&ep.matchers[i]);
	weft_index_init(&ep.claimed);
	weft_list_init(&ep.members);
}

static void set_up(void)
{
	struct weft_address address = weft_address_loopback(AF_INET);
	struct weft_private_data nothing = {0};
	unsigned events;

	mock_worker_open(&worker);
	open_ep();
	source = (struct weft_source){.identity = &source, .references = 1};
	weft_session_init(&source.session, &ep.local, &address);
	cr_assert(!weft_session_accept(&source.session, mock_connreq(&nothing), &events));
	lane = mock_lane_of(weft_session_lane(&source.session));
	weft_credit_open(&credit, ep.budget, WEFT_WITH_WINDOW);
	weft_acks_init(&acks);
}

static void tear_down(void)
{
	mock_session_close(&source.session);
	weft_message_discard_all(&ep);
	cr_assert_eq(ep.budget->held, 0);
	for (size_t i = 0; i < WEFT_COUNT(ep.matchers); i++)
		weft_matcher_destroy(&ep.matchers[i]);
	cr_assert_eq(weft_pool_set_destroy(&pools.buffers), 0);
	mock_worker_close(&worker);
}

TestSuite(credit_on_a_lane, .init = set_up, .fini = tear_down);

/* An empty message. Returns false if it is taken for malformed. */
static bool arrive(uint8_t flags)
{
	struct weft_header header = {.type = WEFT_EAGER, .flags = flags};
	struct weft_reassembly reassembly = {0};

	return weft_eager_on_first(&source.session, &reassembly, &credit, &acks, &header, "");
}

Test(credit_on_a_lane, the_refill_waits_for_room_and_is_not_lost)
{
	int64_t spent = 0;

	lane->room = 0;
	for (; spent < WEFT_FIRST_WINDOW / 2; spent += weft_wire_cost(0))
		cr_assert(arrive(0));
	cr_assert_eq(ep.budget->held, spent);
	lane->room = MOCK_PACKETS;
	weft_sessions_flush(&worker.sessions);
	cr_assert(lane->sent_count == 1 && lane->sent->header.type == WEFT_CREDIT);
	cr_assert_eq(WEFT_FIRST_WINDOW - spent + (int64_t)lane->sent->header.first, credit.granted);
}

Test(credit_on_a_lane, the_last_message_may_overdraw_but_one_more_is_malformed)
{
	int64_t spent = 0;

	ep.budget->limit = 0;
	for (; spent < WEFT_FIRST_WINDOW; spent += weft_wire_cost(0))
		cr_assert(!lane->sent_count && arrive(0));
	cr_assert(lane->sent_count == 1 && lane->sent->header.type == WEFT_CREDIT);
	cr_assert(!lane->sent->header.first && credit.granted < 0);
	cr_assert(!arrive(0));
	credit.granted = 0;
	cr_assert(!arrive(0));
	cr_assert_eq(ep.budget->held, spent);
}

Test(credit_on_a_lane, a_message_that_overdraws_a_ration_is_malformed)
{
	weft_credit_open(&credit, ep.budget, WEFT_WITHOUT_WINDOW);
	credit.granted = weft_wire_cost(0) - 1;
	cr_assert(!arrive(0));
	credit.granted++;
	cr_assert(arrive(0));
}

Test(credit_on_a_lane, datagrams_past_the_budget_are_dropped_in_silence)
{
	ep.budget->limit = 3 * weft_wire_cost(0);
	weft_credit_open(&credit, ep.budget, WEFT_UNMETERED);
	for (int i = 0; i < 10; i++)
		cr_assert(arrive(0));
	cr_assert(ep.budget->held == ep.budget->limit && !lane->sent_count);
}

Test(credit_on_a_lane, the_acks_of_a_round_share_a_packet_and_need_no_credit)
{
	credit.balance = 0;
	for (int i = 0; i < 3; i++)
		cr_assert(arrive(WEFT_WANTS_ACK));
	cr_assert_eq(lane->sent_count, 0);
	weft_sessions_flush(&worker.sessions);
	cr_assert(lane->sent_count == 1 && lane->sent->header.type == WEFT_ACK);
	cr_assert(lane->sent->header.word == 3 && !acks.owed && !credit.balance);
}

Test(credit_on_a_lane, a_reply_carries_the_acks_that_are_owed_before_it)
{
	cr_assert(arrive(WEFT_WANTS_ACK));
	weft_reply(&source.session, &acks, WEFT_CAUSE_NONE, "result", 7);
	weft_sessions_flush(&worker.sessions);
	cr_assert(lane->sent_count == 1 && lane->sent->header.type == WEFT_REPLY);
	cr_assert_eq(lane->sent->header.word, 1);
	cr_assert_str_eq(lane->sent->payload, "result");
}

Test(credit_on_a_lane, acks_do_not_outlive_their_lane)
{
	cr_assert(arrive(WEFT_WANTS_ACK));
	mock_session_close(&source.session);
	cr_assert(!acks.owed && !weft_session_oldest(&source.session, WEFT_Q_ACK));
}
