/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/agent.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "weft/base/board.h"
#include "weft/base/log.h"
#include "weft/base/thread.h"

/* An event is the program's for this long. */
#define GRACE_NS 100000

/* While work waits and the program polls, the agent looks in ever more rarely. */
#define SHORTEST_NAP_NS 100000
#define LONGEST_NAP_NS 4000000
#define CALM_NAPS 10

/* A program that sleeps has an event for each packet. The agent then rests for ever longer. */
#define FLOOD_GAP_NS 1000000
#define LONGEST_REST_NS 8000000

/* A peer that has been answered often asks again at once. Other loops get their turn meanwhile. */
#define LINGER_NS 100000
#define LONGEST_VISIT_NS 1000000

#define EVENTS_PER_WAKE_UP 16

/* The rest of a millisecond is for waking up. A busy loop pushes its alarm on before it rings. */
#define LATEST_ALARM_NS 700000
#define EARLIEST_ALARM_NS 200000

/* In an event's data, it tells an agency's alarm from its other descriptors. */
#define ALARM_BIT 1

static struct agent {
	pthread_mutex_t life_mutex; /* Held to start or end the thread, which never takes it. */
	pthread_t thread;

	pthread_mutex_t mutex; /* Guards the rest. No loop's lock is taken under it. */
	struct weft_list agencies;
	struct weft_loop *attended;
	pthread_cond_t has_attended;
	int epoll, bell;
	bool is_dismissed;
	bool has_reader; /* Its address stands for the board's pipe in an event's data. */
} agent;

static struct weft_loop *loop_of(struct weft_agency *agency)
{
	return WEFT_CONTAINER(agency, struct weft_loop, agency);
}

static int arm(int operation, int fd, struct weft_agency *agency)
{
	struct epoll_event event = {.events = EPOLLIN | EPOLLONESHOT, .data.ptr = agency};

	return epoll_ctl(agent.epoll, operation, fd, &event);
}

static uint64_t rounds_of(struct weft_agency *agency)
{
	return weft_gauge_read(&loop_of(agency)->rounds);
}

static void enter(struct weft_agency *agency, enum weft_agency_state state, uint64_t due_ns)
{
	agency->state = state;
	agency->due_ns = due_ns;
	agency->rounds = rounds_of(agency);
	/* One that looks in anyway needs no summons. */
	if (state != WEFT_AGENCY_DEFERRING && !agency->nap_ns)
		arm(EPOLL_CTL_MOD, agency->waiter->fd, agency);
}

static void watch(struct weft_agency *agency)
{
	agency->watching_since_ns = weft_clock_ns();
	enter(agency, WEFT_AGENCY_WATCHING,
	      agency->nap_ns ? agency->watching_since_ns + agency->nap_ns : WEFT_NEVER);
	if (agency->is_vigilant || agency->is_summoned)
		arm(EPOLL_CTL_MOD, loop_of(agency)->poller.fd, agency);
}

static void defer(struct weft_agency *agency, uint64_t duration_ns)
{
	enter(agency, WEFT_AGENCY_DEFERRING, weft_clock_ns() + duration_ns);
}

/* A program that has not polled since the last visit gets no grace. */
static void on_event(struct weft_agency *agency)
{
	if (agency->state == WEFT_AGENCY_DEFERRING)
		return;
	bool is_flood = weft_clock_ns() - agency->watching_since_ns < FLOOD_GAP_NS;
	agency->rest_ns = is_flood ? weft_min(2 * agency->rest_ns + GRACE_NS, LONGEST_REST_NS) : 0;
	agency->calm_naps = 0;
	defer(agency, rounds_of(agency) == agency->rounds_at_visit ? 0 : GRACE_NS);
}

static void on_alarm(struct weft_agency *agency)
{
	if (!agency->is_holding)
		return;
	agency->is_alarmed = true;
	defer(agency, 0);
}

/* Polls until the peers fall silent or the program is back. False if they are still talking. */
static bool linger(struct weft_loop *loop)
{
	uint64_t started_ns = weft_clock_ns(), heard_ns = started_ns, now_ns = started_ns;

	while (now_ns - heard_ns < LINGER_NS && !weft_lock_is_wanted(&loop->lock)) {
		if (now_ns - started_ns >= LONGEST_VISIT_NS)
			return false;
		bool is_busy = loop->agency.poll(loop);
		now_ns = weft_clock_ns();
		heard_ns = is_busy ? now_ns : heard_ns;
	}
	return true;
}

static bool serve(struct weft_loop *loop)
{
	struct weft_agency *agency = &loop->agency;

	/* The program has answered that call itself. */
	agency->is_woken &= rounds_of(agency) == agency->rounds_at_visit;
	bool is_idle = agency->attend(loop);
	if (!agency->is_woken)
		return is_idle;
	if (!linger(loop))
		return false;
	is_idle = agency->attend(loop);
	agency->is_woken = false;
	return is_idle;
}

/* The loop cannot leave between these two, although the agent's mutex is free. */
static struct weft_loop *arrive(struct weft_agency *agency)
{
	struct weft_loop *loop = agent.attended = loop_of(agency);

	pthread_mutex_unlock(&agent.mutex);
	weft_lock_take(&loop->lock);
	return loop;
}

static void depart(struct weft_loop *loop)
{
	weft_lock_release(&loop->lock);
	/* A mutex is not fair. But to yield without need would cost a whole time slice. */
	if (weft_lock_is_wanted(&loop->lock))
		sched_yield();
	pthread_mutex_lock(&agent.mutex);
	agent.attended = NULL;
	pthread_cond_broadcast(&agent.has_attended);
}

/* Returns false if there is more to do at once. Without `serves`, it only takes its leave. */
static bool visit(struct weft_agency *agency, bool serves)
{
	struct weft_loop *loop = arrive(agency);

	weft_list_remove(&agency->subscription.node);
	weft_waitq_add(&agency->waitq, agency->waiter);
	bool is_idle = serves ? serve(loop) : !weft_agent_is_needed(loop);
	agency->is_summoned = weft_agent_is_needed(loop);
	agency->rounds_at_visit = rounds_of(agency);
	depart(loop);
	return is_idle;
}

static struct weft_agency *next_to_show(void)
{
	WEFT_FOREACH(struct weft_agency, agency, &agent.agencies, node)
		if (agency->owes_snapshot)
			return agency;
	return NULL;
}

/* Only one loop is held up at a time. Others may come and go meanwhile. */
static void take_snapshot(void)
{
	char *bytes = NULL;
	size_t size = 0;
	FILE *out = open_memstream(&bytes, &size);

	if (!out)
		return;
	WEFT_FOREACH(struct weft_agency, agency, &agent.agencies, node)
		agency->owes_snapshot = true;
	for (struct weft_agency *agency; (agency = next_to_show());) {
		agency->owes_snapshot = false;
		agency->show(arrive(agency), out);
		depart(loop_of(agency));
	}
	bool is_whole = !ferror(out);
	if (!fclose(out) && is_whole)
		weft_board_post(bytes, size);
	free(bytes);
}

static void stand_by(struct weft_agency *agency)
{
	bool is_called = agency->is_summoned || !weft_waitq_has(&agency->waitq, agency->waiter);

	agency->calm_naps = weft_agent_is_needed(loop_of(agency)) ? 0 : agency->calm_naps + 1;
	if (!is_called || (agency->calm_naps >= CALM_NAPS && visit(agency, false)))
		agency->nap_ns = 0;
	else
		agency->nap_ns = weft_min(2 * agency->nap_ns + SHORTEST_NAP_NS, LONGEST_NAP_NS);
	if (agency->state == WEFT_AGENCY_DEFERRING && agency->rest_ns)
		enter(agency, WEFT_AGENCY_RESTING, weft_clock_ns() + agency->rest_ns);
	else
		watch(agency);
}

/* One long copy can take the program longer than its grace. */
static bool is_program_at_work(struct weft_agency *agency)
{
	return agency->rounds != rounds_of(agency) ||
	       atomic_load_explicit(&loop_of(agency)->lock.owner_is_inside, memory_order_relaxed);
}

static void stand_in(struct weft_agency *agency)
{
	agency->is_alarmed = false;
	agency->nap_ns = agency->rest_ns = 0;
	if (visit(agency, true))
		watch(agency);
	else
		defer(agency, 0);
}

static void on_time(struct weft_agency *agency)
{
	if (agency->state == WEFT_AGENCY_RESTING)
		watch(agency);
	else if (!agency->is_alarmed && is_program_at_work(agency))
		stand_by(agency);
	else
		stand_in(agency);
}

static struct weft_agency *earliest(void)
{
	struct weft_agency *found = NULL;

	WEFT_FOREACH(struct weft_agency, agency, &agent.agencies, node)
		if (agency->due_ns < (found ? found->due_ns : WEFT_NEVER))
			found = agency;
	return found;
}

/* Events are taken under the mutex, so none is of a loop that has left. */
static void await_events(uint64_t due_ns)
{
	uint64_t left_ns = due_ns - weft_min(weft_clock_ns(), due_ns);
	struct timespec limit = {(time_t)(left_ns / 1000000000), (long)(left_ns % 1000000000)};
	struct epoll_event events[EVENTS_PER_WAKE_UP];

	if (left_ns) {
		pthread_mutex_unlock(&agent.mutex);
		ppoll(&(struct pollfd){.fd = agent.epoll, .events = POLLIN}, 1,
		      due_ns == WEFT_NEVER ? NULL : &limit, NULL);
		pthread_mutex_lock(&agent.mutex);
	}
	for (int i = epoll_wait(agent.epoll, events, EVENTS_PER_WAKE_UP, 0); i > 0; i--) {
		char *source = events[i - 1].data.ptr;

		if (source == (char *)&agent.has_reader)
			agent.has_reader = weft_board_is_asked();
		else if ((uintptr_t)source & ALARM_BIT)
			on_alarm((void *)(source - ALARM_BIT));
		else if (source)
			on_event((void *)source);
	}
}

static void *run(void *unused)
{
	weft_thread_favour_latency();
	pthread_mutex_lock(&agent.mutex);
	while (!agent.is_dismissed) {
		struct weft_agency *next = earliest();

		await_events(next ? next->due_ns : WEFT_NEVER);
		next = earliest();
		if (!agent.is_dismissed && next && next->due_ns <= weft_clock_ns())
			on_time(next);
		if (!agent.is_dismissed && agent.has_reader)
			take_snapshot();
		agent.has_reader = false;
	}
	pthread_mutex_unlock(&agent.mutex);
	return unused;
}

static void close_descriptors(void)
{
	weft_fd_close(agent.epoll);
	weft_fd_close(agent.bell);
	agent.epoll = agent.bell = -1;
}

/* A job runs as well without one. */
static void open_board(void)
{
	struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.ptr = &agent.has_reader};
	int pipe = weft_board_open();

	if (pipe >= 0 && !epoll_ctl(agent.epoll, EPOLL_CTL_ADD, pipe, &event))
		return;
	weft_warn(FI_LOG_DOMAIN, "weft_top will not see this process: %s", strerror(errno));
	weft_board_close();
}

static int start(void)
{
	agent.is_dismissed = false;
	agent.epoll = epoll_create1(EPOLL_CLOEXEC);
	agent.bell = agent.epoll < 0 ? -1 : eventfd(0, EFD_CLOEXEC);
	int status = agent.bell < 0 || arm(EPOLL_CTL_ADD, agent.bell, NULL)
			     ? weft_failed(FI_LOG_DOMAIN, "making the agent's descriptors")
			     : weft_thread_start(&agent.thread, "weft-agent", run, NULL);
	if (status)
		close_descriptors();
	else
		open_board();
	return status;
}

static void dismiss(void)
{
	pthread_mutex_lock(&agent.mutex);
	agent.is_dismissed = true;
	eventfd_write(agent.bell, 1);
	pthread_mutex_unlock(&agent.mutex);
}

static int enrol(struct weft_agency *agency)
{
	int status = 0;

	pthread_mutex_lock(&agent.mutex);
	agency->has_joined = true;
	agency->due_ns = WEFT_NEVER;
	weft_list_append(&agent.agencies, &agency->node);
	if (arm(EPOLL_CTL_ADD, agency->waiter->fd, agency) ||
	    arm(EPOLL_CTL_ADD, loop_of(agency)->poller.fd, agency))
		status = weft_failed(FI_LOG_DOMAIN, "epoll_ctl");
	pthread_mutex_unlock(&agent.mutex);
	return status;
}

int weft_agent_join(struct weft_loop *loop)
{
	pthread_mutex_lock(&agent.life_mutex);
	int status = agent.epoll < 0 ? start() : 0;
	if (!status)
		status = enrol(&loop->agency);
	pthread_mutex_unlock(&agent.life_mutex);
	return status;
}

int weft_agent_open_alarm(struct weft_loop *loop)
{
	struct weft_agency *agency = &loop->agency;
	struct epoll_event event = {.events = EPOLLIN | EPOLLET,
				    .data.ptr = (char *)agency + ALARM_BIT};

	if (agency->alarm >= 0)
		return 0;
	int alarm = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (alarm >= 0 && !epoll_ctl(agent.epoll, EPOLL_CTL_ADD, alarm, &event)) {
		agency->alarm = alarm;
		return 0;
	}
	int status = weft_failed(FI_LOG_DOMAIN, "making the agent's alarm");
	weft_fd_close(alarm);
	return status;
}

void weft_agent_set_alarm(struct weft_loop *loop)
{
	struct weft_agency *agency = &loop->agency;

	/* Pairs with the load in on_alarm. An alarm that it has missed is in the past below. */
	agency->is_holding = true;
	uint64_t now_ns = weft_clock_ns(), due_ns = now_ns + LATEST_ALARM_NS;
	if (agency->alarm_at_ns > now_ns + EARLIEST_ALARM_NS)
		return;
	struct itimerspec when = {
		.it_value = {(time_t)(due_ns / 1000000000), (long)(due_ns % 1000000000)}};
	timerfd_settime(agency->alarm, TFD_TIMER_ABSTIME, &when, NULL);
	agency->alarm_at_ns = due_ns;
}

static void strike_off(struct weft_loop *loop)
{
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	pthread_mutex_lock(&agent.mutex);
	weft_list_remove(&loop->agency.node);
	while (agent.attended == loop)
		pthread_cond_wait(&agent.has_attended, &agent.mutex);
	epoll_ctl(agent.epoll, EPOLL_CTL_DEL, loop->agency.waiter->fd, NULL);
	epoll_ctl(agent.epoll, EPOLL_CTL_DEL, loop->poller.fd, NULL);
	epoll_ctl(agent.epoll, EPOLL_CTL_DEL, loop->agency.alarm, NULL);
	pthread_mutex_unlock(&agent.mutex);
	pthread_setcancelstate(state, NULL);
}

void weft_agent_leave(struct weft_loop *loop)
{
	if (!loop->agency.has_joined)
		return;
	strike_off(loop);
	loop->agency.has_joined = false;
	pthread_mutex_lock(&agent.life_mutex);
	pthread_mutex_lock(&agent.mutex);
	bool was_last = weft_list_empty(&agent.agencies) && agent.epoll >= 0;
	pthread_mutex_unlock(&agent.mutex);
	if (was_last) {
		dismiss();
		pthread_join(agent.thread, NULL);
		close_descriptors();
		weft_board_close();
	}
	pthread_mutex_unlock(&agent.life_mutex);
}

static void reset(void)
{
	agent = (struct agent){.life_mutex = PTHREAD_MUTEX_INITIALIZER,
			       .mutex = PTHREAD_MUTEX_INITIALIZER,
			       .has_attended = PTHREAD_COND_INITIALIZER,
			       .epoll = -1,
			       .bell = -1};
	weft_list_init(&agent.agencies);
}

static void after_fork_in_child(void)
{
	close_descriptors();
	reset();
}

__attribute__((constructor)) static void set_up(void)
{
	reset();
	pthread_atfork(NULL, NULL, after_fork_in_child);
}

/*
 * A program may exit with a domain open, and the libraries that the agent calls end after us. The
 * wait is bounded, since the thread that exits may hold a lock that the agent wants.
 */
__attribute__((destructor)) static void end_at_exit(void)
{
	struct timespec limit = {.tv_sec = time(NULL) + 2};
	int error = 0;

	if (agent.epoll < 0)
		return;
	dismiss();
	pthread_mutex_lock(&agent.mutex);
	while (agent.attended && !error)
		error = pthread_cond_timedwait(&agent.has_attended, &agent.mutex, &limit);
	pthread_mutex_unlock(&agent.mutex);
}
