/* SPDX-License-Identifier: BSD-2-Clause */
#include <errno.h>
#include <sys/epoll.h>

#include "objects.h"

#define ARMING_ROUNDS 4

/* How long a thread sleeps at a time if it can get no waiter of its own. */
#define SHARED_SLEEP_NS 10000000

/*
 * The kernel lets a descriptor reach 500 epoll sets through one other set, 100 through two, and 50
 * through three. A worker's set is the first, a wait object's the second, and an application may
 * nest that in two more. So only this many hold a domain's workers, and the agent serves
 * the rest.
 */
enum watcher {
	PRIVATE_WATCHER,
	EXPORTED_WATCHER,
	NO_WATCHER,
};

static const size_t most_watchers[] = {[PRIVATE_WATCHER] = 400, [EXPORTED_WATCHER] = 48};

/* A domain is watched and armed once, however many of its objects share the wait object. */
struct watched_domain {
	struct weft_list node;
	struct weft_domain *domain;
	size_t sources;
	enum watcher kind;
	unsigned workers; /* Those that are watched so far. */
	struct weft_subscription subscriptions[WEFT_MAX_WORKERS];
};

struct weft_wait {
	struct fid_wait fid; /* Only a wait set uses this and the fabric. */
	struct weft_fabric *fabric;
	atomic_size_t users;

	struct weft_poller poller;
	struct weft_waitq waitq;
	struct weft_waiter *native; /* Stands for the application, with FI_WAIT_FD. */

	pthread_mutex_t members_mutex; /* Taken before any other lock. */
	struct weft_list domains;
	struct weft_waitable *owner; /* NULL for a wait set. */
	struct weft_ready_list ready; /* Of a wait set's members. */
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

	if (fd < 0 || !epoll_ctl(wait->poller.fd, EPOLL_CTL_ADD, fd, &event))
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
	weft_ready_destroy(&wait->ready);
	weft_object_free(wait);
}

/* It is taken now, since the first call that sleeps may find no descriptor left. */
static int create_first_waiter(struct weft_wait *wait, enum fi_wait_obj kind)
{
	struct weft_waiter *waiter;
	int status = weft_waitq_borrow(&wait->waitq, &waiter);

	if (status)
		return status;
	if (kind != FI_WAIT_FD) {
		weft_waitq_give_back(&wait->waitq, waiter);
		return 0;
	}
	wait->native = waiter;
	return watch_fd(wait, waiter->fd);
}

static int create(enum fi_wait_obj kind, struct weft_wait **result)
{
	if (kind != FI_WAIT_UNSPEC && kind != FI_WAIT_FD && kind != FI_WAIT_YIELD)
		return weft_refuse(FI_ENOSYS, FI_LOG_CORE,
				   "wait object %d is not supported; use FI_WAIT_FD", kind);
	struct weft_wait *wait = weft_object_alloc(sizeof(*wait));
	if (!wait)
		return -FI_ENOMEM;
	weft_waitq_init(&wait->waitq);
	pthread_mutex_init(&wait->members_mutex, NULL);
	weft_list_init(&wait->domains);
	weft_ready_init(&wait->ready);
	int status = weft_poller_open(&wait->poller);
	if (!status)
		status = create_first_waiter(wait, kind);
	if (status)
		destroy(wait);
	else
		*result = wait;
	return status;
}

/* A domain may have gained workers since the last call. */
static int watch_workers(struct weft_wait *wait, struct watched_domain *watched)
{
	int status = 0;

	while (!status && watched->workers < watched->domain->worker_count) {
		struct weft_subscription *subscription = &watched->subscriptions[watched->workers];

		subscription->waitq = &wait->waitq;
		weft_list_init(&subscription->node);
		if (watched->kind != NO_WATCHER)
			status = watch_fd(
				wait, watched->domain->workers[watched->workers]->loop.poller.fd);
		watched->workers += !status;
	}
	return status;
}

static struct watched_domain *find_domain(struct weft_wait *wait, const struct weft_domain *domain)
{
	WEFT_FOREACH(struct watched_domain, watched, &wait->domains, node)
		if (watched->domain == domain)
			return watched;
	return NULL;
}

static void release_domain(struct weft_wait *wait, struct watched_domain *watched)
{
	if (--watched->sources)
		return;
	weft_domain_lock(watched->domain);
	for (unsigned i = 0; i < watched->workers; i++) {
		weft_list_remove(&watched->subscriptions[i].node);
		epoll_ctl(wait->poller.fd, EPOLL_CTL_DEL,
			  watched->domain->workers[i]->loop.poller.fd, NULL);
	}
	if (watched->kind != NO_WATCHER)
		watched->domain->watchers[watched->kind]--;
	weft_domain_unlock(watched->domain);
	weft_list_remove(&watched->node);
	free(watched);
}

static enum watcher enlist(const struct weft_wait *wait, struct weft_domain *domain)
{
	enum watcher kind = wait->native ? EXPORTED_WATCHER : PRIVATE_WATCHER;

	weft_domain_lock(domain);
	if (domain->watchers[kind] < most_watchers[kind]) {
		domain->watchers[kind]++;
	} else {
		kind = NO_WATCHER;
		weft_domain_make_automatic(domain);
	}
	weft_domain_unlock(domain);
	return kind;
}

static int hold_domain(struct weft_wait *wait, struct weft_domain *domain)
{
	struct watched_domain *watched = find_domain(wait, domain);

	if (!watched) {
		watched = calloc(1, sizeof(*watched));
		if (!watched)
			return -FI_ENOMEM;
		watched->domain = domain;
		watched->kind = enlist(wait, domain);
		weft_list_append(&wait->domains, &watched->node);
	}
	watched->sources++;
	int status = watch_workers(wait, watched);
	if (status)
		release_domain(wait, watched);
	return status;
}

int weft_waitable_add(struct weft_waitable *waitable, const struct weft_wait_source *source)
{
	struct weft_wait *wait = waitable->wait;

	if (!wait)
		return 0;
	pthread_mutex_lock(&wait->members_mutex);
	int status =
		source->domain ? hold_domain(wait, source->domain) : watch_fd(wait, source->fd);
	pthread_mutex_unlock(&wait->members_mutex);
	/* A thread that is asleep already has not armed this source. */
	weft_waitq_wake(&wait->waitq);
	return status;
}

void weft_waitable_remove(struct weft_waitable *waitable, const struct weft_wait_source *source)
{
	struct weft_wait *wait = waitable->wait;

	if (!wait)
		return;
	pthread_mutex_lock(&wait->members_mutex);
	struct watched_domain *watched = find_domain(wait, source->domain);
	if (watched)
		release_domain(wait, watched);
	else
		epoll_ctl(wait->poller.fd, EPOLL_CTL_DEL, source->fd, NULL);
	pthread_mutex_unlock(&wait->members_mutex);
}

/* An event queue has no home, and marks its one interest itself. */
static void change_interest(struct weft_waitable *waitable,
			    void (*change)(struct weft_interest **chain,
					   struct weft_interest *interest))
{
	struct weft_interest *alone = &waitable->interest;

	pthread_mutex_lock(&waitable->wait->members_mutex);
	if (waitable->home) {
		weft_domain_lock(waitable->source.domain);
		change(&waitable->home->interests, &waitable->interest);
		weft_domain_unlock(waitable->source.domain);
	} else {
		change(&alone, &waitable->interest);
	}
	pthread_mutex_unlock(&waitable->wait->members_mutex);
}

static void join_set(struct weft_waitable *waitable)
{
	waitable->wait->users++;
	waitable->interest.list = &waitable->wait->ready;
	if (waitable->home)
		change_interest(waitable, weft_interests_add);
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
	status = weft_waitable_add(waitable, &waitable->source);
	if (status && kind != FI_WAIT_SET)
		destroy(waitable->wait);
	else if (kind != FI_WAIT_SET)
		waitable->wait->owner = waitable;
	else if (!status)
		join_set(waitable);
	return status;
}

void weft_waitable_close(struct weft_waitable *waitable)
{
	if (waitable->kind == FI_WAIT_SET)
		change_interest(waitable, weft_interests_remove);
	weft_waitable_remove(waitable, &waitable->source);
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

static bool arm_domains(struct weft_wait *wait)
{
	bool armed = true;

	pthread_mutex_lock(&wait->members_mutex);
	WEFT_FOREACH(struct watched_domain, watched, &wait->domains, node) {
		weft_domain_acquire(watched->domain);
		armed &= !watch_workers(wait, watched);
		for (unsigned i = 0; i < watched->workers; i++)
			armed &= weft_worker_arm(watched->domain->workers[i],
						 &watched->subscriptions[i]);
		weft_domain_unlock(watched->domain);
	}
	pthread_mutex_unlock(&wait->members_mutex);
	return armed;
}

/* It asks all that are marked, since asking is what makes a counter's change old news. */
static bool set_has_news(struct weft_wait *set)
{
	bool any = false;

	pthread_mutex_lock(&set->members_mutex);
	WEFT_FOREACH(struct watched_domain, watched, &set->domains, node)
		weft_domain_poll(watched->domain);
	for (size_t left = set->ready.count; left; left--) {
		struct weft_waitable *member = WEFT_CONTAINER(weft_ready_take(&set->ready),
							      struct weft_waitable, interest);

		if (!member->has_news(member))
			continue;
		any = true;
		weft_interest_mark(&member->interest);
	}
	pthread_mutex_unlock(&set->members_mutex);
	return any;
}

static bool has_news(struct weft_wait *wait)
{
	return wait->owner ? wait->owner->has_news(wait->owner) : set_has_news(wait);
}

/*
 * Leaves the waiter set and all domains armed. Arming uses up whatever woke the last waiter,
 * which rings the wait queue once more, so a second round is usual. The waiter may be NULL.
 */
static bool arm(struct weft_wait *wait, struct weft_waiter *waiter)
{
	for (int round = 0; round < ARMING_ROUNDS; round++) {
		/* Left readable, the application's descriptor would keep ours readable too. */
		if (wait->native && wait->native != waiter)
			weft_waitq_add(&wait->waitq, wait->native);
		if (waiter)
			weft_waitq_add(&wait->waitq, waiter);
		if (arm_domains(wait) && (!waiter || weft_waitq_has(&wait->waitq, waiter)))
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
		if (has_news(wait) || !arm(wait, wait->native) || has_news(wait))
			return -FI_EAGAIN;
	}
	return 0;
}

/*
 * Returns -FI_EAGAIN when it is time for another attempt. Without a waiter of its own, a thread may
 * miss a wake-up, and so looks again soon.
 */
static int sleep_until(struct weft_wait *wait, struct weft_waiter *waiter, bool armed,
		       uint64_t deadline_ns)
{
	struct pollfd fds[] = {{.fd = waiter ? waiter->fd : -1, .events = POLLIN},
			       {.fd = wait->poller.fd, .events = POLLIN}};
	uint64_t now_ns = weft_clock_ns();
	uint64_t left_ns = weft_min(deadline_ns - now_ns, waiter ? WEFT_NEVER : SHARED_SLEEP_NS);
	struct timespec left = {(time_t)(left_ns / 1000000000), (long)(left_ns % 1000000000)};

	if (now_ns >= deadline_ns)
		return -FI_ETIMEDOUT;
	if (armed && ppoll(fds, WEFT_COUNT(fds), waiter && deadline_ns == WEFT_NEVER ? NULL : &left,
			   NULL) < 0)
		return weft_negative(-errno);
	if (waiter)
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
	if (weft_waitq_borrow(&wait->waitq, &waiter))
		waiter = NULL;
	while (result == -FI_EAGAIN) {
		bool armed = arm(wait, waiter ? waiter : wait->native);

		result = attempt(argument);
		if (result == -FI_EAGAIN)
			result = sleep_until(wait, waiter, armed, deadline_ns);
		if (result == -FI_EAGAIN)
			result = attempt(argument);
	}
	if (waiter)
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
	return has_news(wait) ? 0 : -FI_EAGAIN;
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
