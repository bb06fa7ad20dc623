/* SPDX-License-Identifier: BSD-2-Clause */
/* Counters. Every read drives progress. */
#include <sched.h>

#include "objects.h"

struct reading {
	uint64_t value, errors;
	bool changed; /* Since the reading before. */
};

static struct reading take_reading(struct weft_counter *counter)
{
	struct weft_worker *worker = weft_home_enter(&counter->home, true);
	weft_worker_progress(worker);
	struct reading reading = {.value = weft_counter_value(counter), .errors = counter->errors};
	reading.changed =
		reading.value != counter->value_seen || reading.errors != counter->errors_seen;
	counter->value_seen = reading.value;
	counter->errors_seen = reading.errors;
	weft_worker_leave(worker);
	return reading;
}

static uint64_t cntr_read(struct fid_cntr *counter)
{
	return take_reading(weft_counter_of(&counter->fid)).value;
}

static uint64_t cntr_readerr(struct fid_cntr *counter)
{
	return take_reading(weft_counter_of(&counter->fid)).errors;
}

/* The application's own changes are kept apart from the successes. */
static int change(struct fid_cntr *fid, bool errors, bool adding, uint64_t value)
{
	struct weft_counter *counter = weft_counter_of(&fid->fid);
	struct weft_worker *worker = weft_home_enter(&counter->home, false);

	if (errors)
		counter->errors = value + (adding ? counter->errors : 0);
	else
		counter->adjustment = value + (adding ? counter->adjustment : -counter->successes);
	weft_home_announce(&counter->home);
	weft_counter_check_triggers(counter);
	weft_worker_fire_triggers(worker);
	weft_worker_leave(worker);
	return 0;
}

static int cntr_add(struct fid_cntr *counter, uint64_t value)
{
	return change(counter, false, true, value);
}

static int cntr_set(struct fid_cntr *counter, uint64_t value)
{
	return change(counter, false, false, value);
}

static int cntr_adderr(struct fid_cntr *counter, uint64_t value)
{
	return change(counter, true, true, value);
}

static int cntr_seterr(struct fid_cntr *counter, uint64_t value)
{
	return change(counter, true, false, value);
}

struct goal {
	struct weft_counter *counter;
	uint64_t threshold, errors_before;
};

static ssize_t check_goal(void *argument)
{
	const struct goal *goal = argument;
	struct reading reading = take_reading(goal->counter);

	if (reading.value >= goal->threshold)
		return 0;
	return reading.errors != goal->errors_before ? -FI_EAVAIL : -FI_EAGAIN;
}

/* fi_cntr(3) forbids waiting without a wait object, but programs do, and others let them. */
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
	struct goal goal = {weft_counter_of(&fid->fid), threshold, 0};
	uint64_t deadline_ms = timeout > 0 ? weft_clock_ms() + (uint64_t)timeout : 0;
	struct weft_worker *worker = weft_home_enter(&goal.counter->home, false);
	ssize_t result;

	/* An error that came before this call, and that the caller has not seen, ends it too. */
	goal.errors_before = weft_min(goal.counter->errors_seen, goal.counter->errors);
	weft_worker_leave(worker);
	if (!goal.counter->waitable.wait)
		return (int)poll_for(&goal, timeout, deadline_ms);
	/* fi_cntr(3) lets only the threshold, an error or the timeout end the wait. */
	while ((result = weft_waitable_block(&goal.counter->waitable, timeout, check_goal,
					     &goal)) == -FI_EINTR)
		if (timeout > 0)
			timeout = (int)(deadline_ms - weft_min(deadline_ms, weft_clock_ms()));
	return (int)result;
}

static bool cntr_has_news(struct weft_waitable *waitable)
{
	return take_reading(WEFT_CONTAINER(waitable, struct weft_counter, waitable)).changed;
}

static int cntr_close(struct fid *fid)
{
	struct weft_counter *counter = weft_counter_of(fid);
	int status = weft_check_unused(&counter->users, FI_LOG_CNTR, "counter");

	weft_domain_lock(counter->domain);
	bool triggering = counter->triggers.root;
	weft_domain_unlock(counter->domain);
	if (!status && triggering)
		status = weft_refuse(FI_EBUSY, FI_LOG_CNTR,
				     "cannot close the counter: triggered operations wait for it");
	if (status)
		return status;
	weft_waitable_close(&counter->waitable);
	counter->domain->users--;
	weft_object_free(counter);
	return 0;
}

struct fi_ops weft_counter_ops = WEFT_FID_OPS(cntr_close, WEFT_NO_BIND, weft_wait_control);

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

int weft_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		      struct fid_cntr **result, void *context)
{
	int status = check_attr(attr);
	struct weft_counter *counter = status ? NULL : weft_object_alloc(sizeof(*counter));

	if (!counter)
		return status ? status : -FI_ENOMEM;
	counter->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, &weft_counter_ops}, &cntr_calls};
	counter->domain = weft_domain_of(&domain->fid);
	weft_home_init(&counter->home, counter->domain);
	weft_list_init(&counter->due_node);
	counter->waitable = (struct weft_waitable){.source.domain = counter->domain,
						   .home = &counter->home,
						   .has_news = cntr_has_news};
	status = weft_waitable_open(&counter->waitable, attr->wait_obj, attr->wait_set);
	if (status) {
		weft_object_free(counter);
		return status;
	}
	counter->domain->users++;
	*result = &counter->fid;
	return 0;
}
