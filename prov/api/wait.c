/* SPDX-License-Identifier: BSD-2-Clause */
#include <errno.h>
#include <sys/epoll.h>

#include "objects.h"

#define ARMING_ROUNDS 4

struct weft_wait {
	struct fid_wait fid; /* Only a wait set uses this and the fabric. */
	struct weft_fabric *fabric;
	atomic_size_t users;

	struct weft_poller poller;
	struct weft_waitq waitq;
	struct weft_waiter *native; /* Stands for the application, with FI_WAIT_FD. */

	pthread_mutex_t members_mutex; /* Taken before any other lock. */
	struct weft_list members;
};

static struct fi_ops set_ops;

/* The wait object of a CQ, a counter or an EQ, or a wait set itself. Otherwise NULL. */
static struct weft_wait *wait_behind(struct fid *fid)
{
	if (weft_fid_is(fid, &weft_cq_ops))
		return weft_cq_of(fid)->waitable.wait;
	if (weft_fid_is(fid, &weft_counter_ops))
		return weft_counter_of(fid)->waitable.wait;
	if (weft_fid_is(fid, &weft_eq_ops))
		return weft_eq_of(fid)->waitable.wait;
	return weft_fid_is(fid, &set_ops) ? WEFT_OBJECT(struct weft_wait, fid) : NULL;
}

static int watch_fd(struct weft_wait *wait, int fd)
{
	struct epoll_event event = {.events = EPOLLIN};

	/* Members of one domain share its descriptors. */
	if (fd < 0 || !epoll_ctl(wait->poller.fd, EPOLL_CTL_ADD, fd, &event) || errno == EEXIST)
		return 0;
	return weft_failed(FI_LOG_CORE, "adding a descriptor to a wait object");
}

static void destroy(struct weft_wait *wait)
{
	if (wait->native)
		weft_waitq_give_back(&wait->waitq, wait->native);
	weft_waitq_destroy(&wait->waitq);
	weft_fd_close(wait->poller.fd);
	pthread_mutex_destroy(&wait->members_mutex);
	free(wait);
}

static int create(enum fi_wait_obj kind, struct weft_wait **result)
{
	if (kind != FI_WAIT_UNSPEC && kind != FI_WAIT_FD && kind != FI_WAIT_YIELD)
		return weft_refuse(FI_ENOSYS, FI_LOG_CORE,
				   "wait object %d is not supported; use FI_WAIT_FD", kind);
	struct weft_wait *wait = calloc(1, sizeof(*wait));
	if (!wait)
		return -FI_ENOMEM;
	weft_waitq_init(&wait->waitq);
	pthread_mutex_init(&wait->members_mutex, NULL);
	weft_list_init(&wait->members);
	int status = weft_poller_open(&wait->poller);
	if (!status && kind == FI_WAIT_FD)
		status = weft_waitq_borrow(&wait->waitq, &wait->native);
	if (!status && wait->native)
		status = watch_fd(wait, wait->native->fd);
	if (status)
		destroy(wait);
	else
		*result = wait;
	return status;
}

/* A domain may have gained workers since the last call. */
static int watch_member(struct weft_wait *wait, struct weft_wait_member *member)
{
	struct weft_domain *domain = member->domain;
	int status = domain ? 0 : watch_fd(wait, member->fd);

	while (!status && domain && member->workers < domain->worker_count) {
		struct weft_subscription *subscription = &member->subscriptions[member->workers];

		subscription->waitq = &wait->waitq;
		weft_list_init(&subscription->node);
		status = watch_fd(wait, domain->workers[member->workers]->loop.poller.fd);
		member->workers += !status;
	}
	return status;
}

int weft_waitable_add(struct weft_waitable *waitable, struct weft_wait_member *member)
{
	struct weft_wait *wait = waitable->wait;

	if (!wait)
		return 0;
	pthread_mutex_lock(&wait->members_mutex);
	int status = watch_member(wait, member);
	if (!status)
		weft_list_append(&wait->members, &member->node);
	pthread_mutex_unlock(&wait->members_mutex);
	/* A thread that is asleep already has not armed this member. */
	weft_waitq_wake(&wait->waitq);
	return status;
}

static void unwatch_member(struct weft_wait *wait, const struct weft_wait_member *member)
{
	if (!member->domain) {
		epoll_ctl(wait->poller.fd, EPOLL_CTL_DEL, member->fd, NULL);
		return;
	}
	WEFT_FOREACH(struct weft_wait_member, other, &wait->members, node)
		if (other->domain == member->domain)
			return;
	WEFT_FOR_WORKERS(worker, member->domain)
		epoll_ctl(wait->poller.fd, EPOLL_CTL_DEL, worker->loop.poller.fd, NULL);
}

void weft_waitable_remove(struct weft_waitable *waitable, struct weft_wait_member *member)
{
	struct weft_wait *wait = waitable->wait;

	if (!wait)
		return;
	pthread_mutex_lock(&wait->members_mutex);
	weft_list_remove(&member->node);
	unwatch_member(wait, member);
	pthread_mutex_unlock(&wait->members_mutex);
	if (!member->domain)
		return;
	weft_domain_lock(member->domain);
	for (unsigned i = 0; i < member->workers; i++)
		weft_list_remove(&member->subscriptions[i].node);
	weft_domain_unlock(member->domain);
}

int weft_waitable_open(struct weft_waitable *waitable, enum fi_wait_obj kind, struct fid_wait *set)
{
	int status = 0;

	waitable->kind = kind;
	waitable->wait = kind == FI_WAIT_SET && set && set->fid.ops == &set_ops
				 ? wait_behind(&set->fid)
				 : NULL;
	if (kind == FI_WAIT_NONE)
		return 0;
	if (kind != FI_WAIT_SET)
		status = create(kind, &waitable->wait);
	else if (!waitable->wait)
		status = weft_refuse(FI_EINVAL, FI_LOG_CORE,
				     "FI_WAIT_SET needs one of weft's wait sets");
	if (status)
		return status;
	status = weft_waitable_add(waitable, &waitable->member);
	if (!status)
		waitable->wait->users++;
	else if (kind != FI_WAIT_SET)
		destroy(waitable->wait);
	return status;
}

void weft_waitable_close(struct weft_waitable *waitable)
{
	weft_waitable_remove(waitable, &waitable->member);
	if (waitable->kind == FI_WAIT_SET)
		waitable->wait->users--;
	else if (waitable->wait)
		destroy(waitable->wait);
}

struct weft_waitq *weft_waitable_waitq(struct weft_waitable *waitable)
{
	return waitable->wait ? &waitable->wait->waitq : NULL;
}

int weft_wait_control(struct fid *fid, int command, void *argument)
{
	const struct weft_wait *wait = wait_behind(fid);

	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!argument)
		return -FI_EINVAL;
	if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)argument = !wait	       ? FI_WAIT_NONE
						: wait->native ? FI_WAIT_FD
							       : FI_WAIT_UNSPEC;
	else if (wait && wait->native)
		*(int *)argument = wait->poller.fd;
	else
		return weft_refuse(FI_ENODATA, FI_LOG_CORE,
				   "only FI_WAIT_FD has a descriptor to give out");
	return 0;
}

/* Returns true if the predicate is true of any member, and asks all of them. */
static bool any_member(struct weft_wait *wait,
		       bool (*predicate)(struct weft_wait *wait, struct weft_wait_member *member))
{
	bool any = false;

	pthread_mutex_lock(&wait->members_mutex);
	WEFT_FOREACH(struct weft_wait_member, member, &wait->members, node)
		any |= predicate(wait, member);
	pthread_mutex_unlock(&wait->members_mutex);
	return any;
}

static bool fails_to_arm(struct weft_wait *wait, struct weft_wait_member *member)
{
	if (!member->domain)
		return false;
	weft_domain_lock(member->domain);
	bool armed = !watch_member(wait, member);
	for (unsigned i = 0; i < member->workers; i++)
		armed &= weft_worker_arm(member->domain->workers[i], &member->subscriptions[i]);
	weft_domain_unlock(member->domain);
	return !armed;
}

static bool has_news(WEFT_UNUSED struct weft_wait *wait, struct weft_wait_member *member)
{
	return member->has_news && member->has_news(member);
}

/*
 * Leaves the waiter set and all members armed. Arming uses up whatever woke the last waiter,
 * which rings the wait queue once more, so a second round is usual.
 */
static bool arm(struct weft_wait *wait, struct weft_waiter *waiter)
{
	for (int round = 0; round < ARMING_ROUNDS; round++) {
		/* Left readable, the application's descriptor would keep ours readable too. */
		if (wait->native && wait->native != waiter)
			weft_waitq_add(&wait->waitq, wait->native);
		weft_waitq_add(&wait->waitq, waiter);
		if (!any_member(wait, fails_to_arm) && weft_waitq_has(&wait->waitq, waiter))
			return true;
	}
	return false;
}

int weft_trywait(WEFT_UNUSED struct fid_fabric *fabric, struct fid **fids, int count)
{
	for (int i = 0; i < count; i++) {
		struct weft_wait *wait = wait_behind(fids[i]);

		if (!wait || !wait->native)
			return weft_refuse(FI_EINVAL, FI_LOG_FABRIC,
					   "object %d was not opened with FI_WAIT_FD", i);
		if (any_member(wait, has_news) || !arm(wait, wait->native) ||
		    any_member(wait, has_news))
			return -FI_EAGAIN;
	}
	return 0;
}

/* Returns -FI_EAGAIN when it is time for another attempt. */
static int sleep_until(struct weft_wait *wait, struct weft_waiter *waiter, bool armed,
		       uint64_t deadline_ns)
{
	struct pollfd fds[] = {{.fd = waiter->fd, .events = POLLIN},
			       {.fd = wait->poller.fd, .events = POLLIN}};
	uint64_t now_ns = weft_clock_ns(), left_ns = deadline_ns - now_ns;
	struct timespec left = {(time_t)(left_ns / 1000000000), (long)(left_ns % 1000000000)};

	if (now_ns >= deadline_ns)
		return -FI_ETIMEDOUT;
	if (armed &&
	    ppoll(fds, WEFT_COUNT(fds), deadline_ns == WEFT_NEVER ? NULL : &left, NULL) < 0)
		return weft_negative(-errno);
	weft_waitq_remove(&wait->waitq, waiter);
	return -FI_EAGAIN;
}

static ssize_t block(struct weft_wait *wait, int timeout_ms, ssize_t (*attempt)(void *argument),
		     void *argument)
{
	ssize_t result = attempt(argument);
	struct weft_waiter *waiter;

	if (result != -FI_EAGAIN || !timeout_ms)
		return result == -FI_EAGAIN ? -FI_ETIMEDOUT : result;
	uint64_t deadline_ns =
		timeout_ms < 0 ? WEFT_NEVER : weft_clock_ns() + (uint64_t)timeout_ms * 1000000;
	int status = weft_waitq_borrow(&wait->waitq, &waiter);
	if (status)
		return status;
	while (result == -FI_EAGAIN) {
		bool armed = arm(wait, waiter);

		result = attempt(argument);
		if (result == -FI_EAGAIN)
			result = sleep_until(wait, waiter, armed, deadline_ns);
		if (result == -FI_EAGAIN)
			result = attempt(argument);
	}
	weft_waitq_give_back(&wait->waitq, waiter);
	return result;
}

ssize_t weft_waitable_block(struct weft_waitable *waitable, int timeout_ms,
			    ssize_t (*attempt)(void *argument), void *argument)
{
	if (!waitable->wait)
		return weft_refuse(FI_EINVAL, FI_LOG_CORE,
				   "cannot block on an object that was opened with FI_WAIT_NONE");
	return block(waitable->wait, timeout_ms, attempt, argument);
}

static ssize_t look_for_news(void *wait)
{
	return any_member(wait, has_news) ? 0 : -FI_EAGAIN;
}

static int set_wait(struct fid_wait *set, int timeout)
{
	struct weft_wait *wait = wait_behind(&set->fid);

	return (int)block(wait, timeout, look_for_news, wait);
}

static int set_close(struct fid *fid)
{
	struct weft_wait *wait = wait_behind(fid);
	int status = weft_check_unused(&wait->users, FI_LOG_FABRIC, "wait set");

	if (status)
		return status;
	wait->fabric->users--;
	destroy(wait);
	return 0;
}

static struct fi_ops set_ops = WEFT_FID_OPS(set_close, WEFT_NO_BIND, weft_wait_control);

static struct fi_ops_wait set_calls = {.size = sizeof(struct fi_ops_wait), .wait = set_wait};

int weft_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
		       struct fid_wait **result)
{
	struct weft_wait *wait;
	int status =
		attr ? weft_check_flags(attr->flags, 0, FI_LOG_FABRIC, "fi_wait_open") : -FI_EINVAL;

	if (!status)
		status = create(attr->wait_obj, &wait);
	if (status)
		return status;
	wait->fid = (struct fid_wait){{FI_CLASS_WAIT, NULL, &set_ops}, &set_calls};
	wait->fabric = weft_fabric_of(&fabric->fid);
	wait->fabric->users++;
	*result = &wait->fid;
	return 0;
}
