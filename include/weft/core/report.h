/* SPDX-License-Identifier: BSD-2-Clause */
/* Where one kind of an endpoint's operations reports: a completion queue, a counter, or both. */
#pragma once

#include "weft/core/counter.h"
#include "weft/core/cq.h"

/* Either member may be NULL. */
struct weft_reporter {
	struct weft_cq *cq;
	struct weft_counter *counter;
};

/* Each reservation ends in exactly one of weft_report_success, _failure and _nothing. */
WEFT_INLINE bool weft_report_reserve(const struct weft_reporter *reporter)
{
	return !reporter->cq || weft_cq_reserve(reporter->cq);
}

WEFT_INLINE void weft_report_nothing(const struct weft_reporter *reporter)
{
	if (reporter->cq)
		weft_cq_unreserve(reporter->cq);
}

WEFT_INLINE void weft_report_count(const struct weft_reporter *reporter)
{
	if (reporter->counter)
		weft_counter_add(reporter->counter);
}

/* Counts the operation, and writes the entry if `flags` has FI_COMPLETION. */
WEFT_INLINE void weft_report_success(const struct weft_reporter *reporter, uint64_t flags,
				     const struct fi_cq_tagged_entry *entry, fi_addr_t source)
{
	if (flags & FI_COMPLETION && reporter->cq)
		weft_cq_push(reporter->cq, entry, source);
	else
		weft_report_nothing(reporter);
	weft_report_count(reporter);
}

/* Whether the application has yet to learn of an error, by either of its means. */
static inline bool weft_report_has_unread_error(const struct weft_reporter *reporter)
{
	const struct weft_counter *counter = reporter->counter;

	return (reporter->cq ? reporter->cq->errors != 0 : counter != NULL) &&
	       (!counter || counter->errors != counter->errors_seen);
}

/* Logs a fault at any log level, once a minute for each cause. Expected outcomes are left out. */
void weft_report_to_user(struct weft_failure failure, const struct weft_address *peer);

static inline void weft_report_failure(const struct weft_reporter *reporter,
				       const struct weft_cq_entry *error)
{
	weft_report_to_user(error->failure, &error->peer);
	if (reporter->cq)
		weft_cq_push_error(reporter->cq, error);
	if (reporter->counter) {
		reporter->counter->errors++;
		weft_home_announce(&reporter->counter->home);
	}
}
