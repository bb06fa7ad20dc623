/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/proto/credit.h"

/* Far more than two windows, and small enough to be added to itself. */
#define PLENTY (INT32_MAX / 2)

#define OVERDRAFT weft_wire_cost(WEFT_EAGER_MAX)
#define RECORD_COST (WEFT_RECORD_SIZE + WEFT_RECORD_INDEX)

/* Under the smallest limits, one peer still gets a first window, and can announce a queue's depth.
 */
#define LEAST_FOR_FIRST_WINDOWS (256 * 1024)
#define LEAST_FOR_RECORDS (768 * 1024)

/* The RTSs that a peer without a window may have on their way, and the most of the spare that it
 * gets. */
#define FEW_RECORDS 32
#define SHARES_OF_SPARE 16

/* A ration is a share of the room that is left, so that the room lasts for many peers. */
#define SHARES_FOR_RATIONS 256
#define LEAST_RATION 1024
#define MOST_RATION (WEFT_FIRST_WINDOW / 2)

static int64_t smaller(int64_t a, int64_t b)
{
	return a < b ? a : b;
}

static int64_t larger(int64_t a, int64_t b)
{
	return a > b ? a : b;
}

/* The rest is for records, so that later messages can pass those that fill this. */
static int64_t limit_for_bytes(const struct weft_budget *budget)
{
	return budget->announces_all ? budget->limit : budget->limit - budget->limit / 8;
}

static int64_t limit_for_now(const struct weft_budget *budget)
{
	int64_t limit = limit_for_bytes(budget);

	return budget->scarce_at && budget->scarce_at < limit ? budget->scarce_at : limit;
}

static int64_t limit_for_all(const struct weft_budget *budget)
{
	return larger(budget->limit, limit_for_bytes(budget) + LEAST_FOR_RECORDS);
}

/* The most that eager messages could add to what is held. */
static int64_t lent(const struct weft_budget *budget)
{
	return budget->promised + budget->windows * OVERDRAFT;
}

/* The most that the peers could make us hold with the credit that they have. */
static int64_t committed(const struct weft_budget *budget)
{
	if (budget->announces_all)
		return budget->held + budget->promised;
	return budget->held + lent(budget) + budget->records * WEFT_RECORD_INDEX +
	       budget->record_credits * RECORD_COST;
}

/* Idle peers keep their windows, so those must leave room for the rations of other peers. */
static bool has_room_for_window(const struct weft_budget *budget, int64_t limit)
{
	const int64_t cost = WEFT_FIRST_WINDOW + OVERDRAFT;

	return committed(budget) + cost <= limit &&
	       (!budget->windows || lent(budget) + cost <= limit / 8 * 5);
}

bool weft_budget_has_window(const struct weft_budget *budget)
{
	return budget->announces_all ||
	       has_room_for_window(budget, larger(limit_for_now(budget), LEAST_FOR_FIRST_WINDOWS));
}

bool weft_budget_has_spare(const struct weft_budget *budget, int64_t cost)
{
	return committed(budget) + cost <= limit_for_now(budget);
}

bool weft_budget_is_exceeded(const struct weft_budget *budget)
{
	return !budget->announces_all && committed(budget) > limit_for_all(budget);
}

static void set_window(struct weft_credit *credit, struct weft_budget *budget, int32_t window,
		       bool is_ration)
{
	budget->promised += window - credit->window;
	budget->windows -= weft_credit_has_window(credit);
	credit->window = window;
	credit->refill_at = window / 2;
	credit->rationing = is_ration;
	budget->windows += weft_credit_has_window(credit);
}

static int32_t first_balance(enum weft_terms terms)
{
	return terms == WEFT_UNMETERED ? PLENTY : terms == WEFT_WITH_WINDOW ? WEFT_FIRST_WINDOW : 0;
}

void weft_credit_open(struct weft_credit *credit, struct weft_budget *budget, enum weft_terms terms)
{
	credit->granted = first_balance(terms);
	credit->unmetered = terms == WEFT_UNMETERED;
	set_window(credit, budget, credit->unmetered ? 0 : credit->granted,
		   terms == WEFT_WITHOUT_WINDOW);
}

void weft_credit_start(struct weft_credit *credit, enum weft_terms terms)
{
	credit->balance = first_balance(terms);
	credit->rationed = terms == WEFT_WITHOUT_WINDOW;
}

void weft_credit_close(struct weft_credit *credit, struct weft_budget *budget)
{
	set_window(credit, budget, 0, false);
}

/* The window that the peer should have from now on, or 0 if there is no room for one. */
static int32_t next_window(const struct weft_credit *credit, const struct weft_budget *budget)
{
	int64_t limit = limit_for_now(budget), spare = limit - committed(budget) + credit->window;
	int32_t doubled =
		credit->window < WEFT_MAX_WINDOW / 2 ? 2 * credit->window : WEFT_MAX_WINDOW;

	if (credit->rationing && !budget->announces_all)
		return has_room_for_window(budget, limit) ? WEFT_FIRST_WINDOW : 0;
	if (doubled && spare - doubled > limit / 2)
		return doubled;
	/* Windows that idle peers merely hold must not turn a large job's messages into RTSs. */
	if (spare >= WEFT_FIRST_WINDOW || (budget->announces_all && budget->held <= limit / 2))
		return credit->granted > WEFT_FIRST_WINDOW ? credit->granted : WEFT_FIRST_WINDOW;
	return 0;
}

/* Idle peers keep their rations too, so those leave room for the messages that come with an RTS. */
static int32_t next_ration(const struct weft_credit *credit, const struct weft_budget *budget)
{
	int64_t limit = limit_for_now(budget);
	int64_t room = smaller(limit / 4 * 3 - lent(budget), limit - committed(budget));
	int64_t share = smaller((room + credit->window) / SHARES_FOR_RATIONS, MOST_RATION);

	return budget->announces_all || share < LEAST_RATION ? 0 : (int32_t)share;
}

bool weft_credit_charge(struct weft_credit *credit, struct weft_budget *budget, int32_t cost,
			int32_t *amount)
{
	bool was_rationing = credit->rationing;

	credit->granted = credit->unmetered ? PLENTY : credit->granted - cost;
	if (credit->granted > credit->refill_at && (cost || !was_rationing))
		return false;
	int32_t window = next_window(credit, budget);
	bool is_ration = !window;
	if (is_ration) {
		/* A window ends only when it is used up, since until then it may be overdrawn. */
		window = next_ration(credit, budget);
		int32_t due_at = was_rationing ? window / 2 : 0;
		if (credit->granted > due_at) {
			credit->refill_at = due_at;
			return false;
		}
	}
	set_window(credit, budget, window, is_ration);
	*amount = window ? window - credit->granted : 0;
	credit->granted += *amount;
	return *amount || is_ration != was_rationing;
}

bool weft_credit_add(struct weft_credit *credit, uint64_t amount, bool is_ration)
{
	if (amount > PLENTY || credit->balance > PLENTY)
		return false;
	credit->balance += (int32_t)amount;
	credit->rationed = is_ration;
	return true;
}

bool weft_credit_covers(struct weft_credit *credit, size_t length)
{
	if (credit->unmetered)
		credit->balance = PLENTY;
	return credit->balance >= weft_credit_needed(credit->rationed, length);
}

static uint16_t first_records(enum weft_terms terms)
{
	return terms == WEFT_WITH_WINDOW ? WEFT_FIRST_RECORDS : terms == WEFT_WITHOUT_WINDOW;
}

static void set_granted(struct weft_records *records, struct weft_budget *budget, uint16_t granted)
{
	budget->record_credits += granted - records->granted;
	records->granted = granted;
	weft_list_remove(&records->starved_node);
}

void weft_records_open(struct weft_records *records, struct weft_budget *budget,
		       enum weft_terms terms)
{
	records->balance = 0;
	set_granted(records, budget, first_records(terms));
}

/* A peer whose end was up before ours may have given more already. */
void weft_records_start(struct weft_records *records, enum weft_terms terms)
{
	records->balance += first_records(terms);
}

void weft_records_close(struct weft_records *records, struct weft_budget *budget)
{
	set_granted(records, budget, 0);
}

void weft_records_charge(struct weft_records *records, struct weft_budget *budget)
{
	set_granted(records, budget, records->granted - 1);
}

uint16_t weft_records_refill(struct weft_records *records, struct weft_budget *budget,
			     bool has_window)
{
	int64_t most = has_window || budget->announces_all ? WEFT_FIRST_RECORDS : FEW_RECORDS;

	if (records->granted > most / 2)
		return 0;
	int64_t amount = most - records->granted;
	int64_t share = (limit_for_all(budget) - committed(budget)) / RECORD_COST / SHARES_OF_SPARE;
	if (!budget->announces_all && amount > share)
		amount = records->granted ? 0 : larger(share, !records->kept);
	if (amount)
		set_granted(records, budget, (uint16_t)(records->granted + amount));
	else if (!records->granted)
		weft_list_include(&budget->starved, &records->starved_node);
	return (uint16_t)amount;
}

bool weft_records_add(struct weft_records *records, uint64_t amount)
{
	if (amount > (uint64_t)(WEFT_FIRST_RECORDS - records->balance))
		return false;
	records->balance += (uint16_t)amount;
	return true;
}
