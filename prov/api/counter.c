/* SPDX-License-Identifier: BSD-2-Clause */
/* Counters. Every read drives progress. */
#include <sched.h>
#include <stdlib.h>

#include "objects.h"
#include "weft/clock.h"

struct reading {
	uint64_t value, errors;
	bool changed; /* Since the reading before. */
};

static struct reading take_reading(struct weft_cntr *cntr)
{
	struct reading reading;

	weft_lock_acquire(&cntr->domain->lock);
	weft_engine_progress(cntr->domain->engine);
	reading.value = weft_counter_value(&cntr->counter);
	reading.errors = cntr->counter.errors;
	reading.changed = reading.value != cntr->value_seen || reading.errors != cntr->errors_seen;
	cntr->value_seen = reading.value;
	cntr->errors_seen = reading.errors;
	weft_lock_release(&cntr->domain->lock);
	return reading;
}

static uint64_t cntr_read(struct fid_cntr *cntr)
{
	return take_reading(weft_cntr_of(&cntr->fid)).value;
}

static uint64_t cntr_readerr(struct fid_cntr *cntr)
{
	return take_reading(weft_cntr_of(&cntr->fid)).errors;
}

enum change {
	ADD,
	SET,
	ADD_ERRORS,
	SET_ERRORS
};

static int change(struct fid_cntr *fid, enum change change, uint64_t value)
{
	struct weft_cntr *cntr = weft_cntr_of(&fid->fid);

	weft_lock_acquire(&cntr->domain->lock);
	switch (change) {
	case ADD:
		cntr->counter.adjustment += value;
		break;
	case SET:
		cntr->counter.adjustment = value - cntr->counter.successes;
		break;
	case ADD_ERRORS:
		cntr->counter.errors += value;
		break;
	case SET_ERRORS:
		cntr->counter.errors = value;
		break;
	}
	weft_subscriptions_notify(cntr->counter.waiters);
	weft_engine_fire_triggers(cntr->domain->engine);
	weft_lock_release(&cntr->domain->lock);
	return 0;
}

static int cntr_add(struct fid_cntr *cntr, uint64_t value)
{
	return change(cntr, ADD, value);
}

static int cntr_set(struct fid_cntr *cntr, uint64_t value)
{
	return change(cntr, SET, value);
}

static int cntr_adderr(struct fid_cntr *cntr, uint64_t value)
{
	return change(cntr, ADD_ERRORS, value);
}

static int cntr_seterr(struct fid_cntr *cntr, uint64_t value)
{
	return change(cntr, SET_ERRORS, value);
}

struct goal {
	struct weft_cntr *cntr;
	uint64_t threshold, errors_before;
};

static ssize_t check_goal(void *argument)
{
	const struct goal *goal = argument;
	struct reading reading = take_reading(goal->cntr);

	if (reading.value >= goal->threshold)
		return 0;
	return reading.errors != goal->errors_before ? -FI_EAVAIL : -FI_EAGAIN;
}

/*
 * fi_cntr(3) forbids waiting without a wait object, but programs do, and other providers let them.
 */
static ssize_t poll_for(struct goal *goal, int timeout, uint64_t deadline_ms)
{
	ssize_t result;

	while ((result = check_goal(goal)) == -FI_EAGAIN) {
		if (timeout >= 0 && weft_clock_ms() >= deadline_ms)
			return -FI_ETIMEDOUT;
		sched_yield();
	}
	return result;
}

static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct goal goal = {weft_cntr_of(&fid->fid), threshold, 0};
	uint64_t deadline_ms = timeout > 0 ? weft_clock_ms() + (uint64_t)timeout : 0;
	ssize_t result;

	/* An error that came before this call, and that the caller has not seen, ends it too. */
	weft_lock_acquire(&goal.cntr->domain->lock);
	goal.errors_before = weft_min(goal.cntr->errors_seen, goal.cntr->counter.errors);
	weft_lock_release(&goal.cntr->domain->lock);
	if (!goal.cntr->waitable.wait)
		return (int)poll_for(&goal, timeout, deadline_ms);
	/* fi_cntr(3) lets only the threshold, an error or the timeout end the wait. */
	while ((result = weft_waitable_block(&goal.cntr->waitable, timeout, check_goal, &goal)) ==
	       -FI_EINTR)
		if (timeout > 0)
			timeout = (int)(deadline_ms - weft_min(deadline_ms, weft_clock_ms()));
	return (int)result;
}

static bool cntr_has_news(struct weft_wait_member *member)
{
	return take_reading(WEFT_CONTAINER(member, struct weft_cntr, waitable.member)).changed;
}

static int cntr_control(struct fid *fid, int command, void *argument)
{
	return weft_waitable_control(&weft_cntr_of(fid)->waitable, command, argument);
}

static int cntr_close(struct fid *fid)
{
	struct weft_cntr *cntr = weft_cntr_of(fid);
	int status = weft_check_unused(&cntr->users, FI_LOG_CNTR, "counter");
	bool triggering;

	weft_lock_acquire(&cntr->domain->lock);
	triggering = cntr->counter.engine;
	weft_lock_release(&cntr->domain->lock);
	if (!status && triggering)
		status = weft_refuse(FI_EBUSY, FI_LOG_CNTR,
				     "cannot close the counter: triggered operations wait for it");
	if (status)
		return status;
	weft_waitable_close(&cntr->waitable);
	cntr->domain->users--;
	free(cntr);
	return 0;
}

struct fi_ops weft_cntr_ops = {
	WEFT_FID_OPS_COMMON,
	.close = cntr_close,
	.control = cntr_control,
	WEFT_UNSUPPORTED(fi_ops, bind),
};

static struct fi_ops_cntr cntr_calls = {
	.size = sizeof(struct fi_ops_cntr),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
};

static int check_attr(const struct fi_cntr_attr *attr)
{
	if (!attr)
		return weft_refuse(FI_EINVAL, FI_LOG_CNTR, "fi_cntr_open needs attributes");
	if (attr->events != FI_CNTR_EVENTS_COMP)
		return weft_refuse(FI_ENOSYS, FI_LOG_CNTR, "a counter can count only completions");
	return weft_check_flags(attr->flags, 0, FI_LOG_CNTR, "fi_cntr_open");
}

int weft_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **result,
		   void *context)
{
	int status = check_attr(attr);
	struct weft_cntr *cntr = status ? NULL : calloc(1, sizeof(*cntr));

	if (!cntr)
		return status ? status : -FI_ENOMEM;
	cntr->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, &weft_cntr_ops}, &cntr_calls};
	cntr->domain = weft_domain_of(&domain->fid);
	weft_counter_init(&cntr->counter, weft_engine_waiters(cntr->domain->engine));
	cntr->waitable.member =
		(struct weft_wait_member){.domain = cntr->domain, .has_news = cntr_has_news};
	status = weft_waitable_open(&cntr->waitable, attr->wait_obj, attr->wait_set);
	if (status) {
		free(cntr);
		return status;
	}
	cntr->domain->users++;
	*result = &cntr->fid;
	return 0;
}
