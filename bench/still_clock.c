/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Preloaded where callgrind counts a request. Under it and an emulator, each step takes so long
 * that every peer would seem to compute. So the clock stands still for as long as the test keeps
 * pausing between its steps. Closing the endpoints needs it again.
 */
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define SECONDS_AFTER_PAUSE 2

static struct timespec stopped_at;
static _Atomic time_t stopped_until;

int clock_gettime(clockid_t clock, struct timespec *now)
{
	int status = (int)syscall(SYS_clock_gettime, clock, now);

	if (clock == CLOCK_MONOTONIC && now->tv_sec < stopped_until)
		*now = stopped_at;
	return status;
}

/* A timer for a time that the program has not seen yet would expire at once, again and again. */
int timerfd_settime(int fd, int flags, const struct itimerspec *when, struct itimerspec *before)
{
	struct itimerspec later = *when;
	struct timespec now;

	syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
	if (flags & TFD_TIMER_ABSTIME && when->it_value.tv_sec && now.tv_sec < stopped_until &&
	    when->it_value.tv_sec < stopped_until)
		later.it_value.tv_sec = stopped_until;
	return (int)syscall(SYS_timerfd_settime, fd, flags, &later, before);
}

int usleep(useconds_t duration)
{
	struct timespec now;

	syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
	if (now.tv_sec >= stopped_until)
		stopped_at = now;
	stopped_until = now.tv_sec + SECONDS_AFTER_PAUSE;
	return nanosleep(&(struct timespec){duration / 1000000, duration % 1000000 * 1000L}, NULL);
}
