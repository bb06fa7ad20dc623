/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/proto/credit.h"

/* Far more than two windows, and small enough to be added to itself. */
#define PLENTY (INT32_MAX / 2)

static void set_window(struct weft_credit *credit, struct weft_budget *budget, int32_t window)
{
	budget->promised += window - credit->window;
	credit->window = window;
	credit->refill_at = window / 2;
}

void weft_credit_open(struct weft_credit *credit, struct weft_budget *budget, bool unmetered)
{
	credit->balance = credit->granted = unmetered ? PLENTY : WEFT_FIRST_WINDOW;
	credit->denied = credit->denying = false;
	credit->unmetered = unmetered;
	set_window(credit, budget, unmetered ? 0 : WEFT_FIRST_WINDOW);
}

void weft_credit_close(struct weft_credit *credit, struct weft_budget *budget)
{
	set_window(credit, budget, 0);
}

/* The window that the peer should have from now on, or 0 if it gets no more. */
static int32_t next_window(const struct weft_credit *credit, const struct weft_budget *budget)
{
	int64_t limit = budget->scarce_at && budget->scarce_at < budget->limit ? budget->scarce_at
									       : budget->limit;
	int64_t spare = limit - budget->held - (budget->promised - credit->window);
	int32_t doubled =
		credit->window < WEFT_MAX_WINDOW / 2 ? 2 * credit->window : WEFT_MAX_WINDOW;

	if (spare - doubled > limit / 2)
		return doubled;
	/* Windows that idle peers merely hold must not turn a large job's messages into RTSs. */
	if (spare >= WEFT_FIRST_WINDOW || budget->held <= limit / 2)
		return credit->granted > WEFT_FIRST_WINDOW ? credit->granted : WEFT_FIRST_WINDOW;
	return 0;
}

bool weft_credit_charge(struct weft_credit *credit, struct weft_budget *budget, int32_t cost,
			int32_t *amount)
{
	credit->granted = credit->unmetered ? PLENTY : credit->granted - cost;
	if (credit->granted > credit->refill_at)
		return false;
	int32_t window = next_window(credit, budget);
	if (window)
		set_window(credit, budget, window);
	else
		credit->refill_at = 0;

	*amount = window ? window - credit->granted : 0;
	if (!*amount && (credit->granted > 0 || credit->denying))
		return false;
	credit->granted += *amount;
	credit->denying = !*amount;
	return true;
}

bool weft_credit_add(struct weft_credit *credit, uint64_t amount)
{
	if (amount > PLENTY || credit->balance > PLENTY)
		return false;
	credit->balance += (int32_t)amount;
	credit->denied = !amount;
	return true;
}

bool weft_credit_available(struct weft_credit *credit)
{
	if (credit->unmetered)
		credit->balance = PLENTY;
	return credit->balance > 0;
}
