/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/thread.h"

#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "weft/base/log.h"

#define SHORTEST_SLICE_NS 100000

/* The kernel's struct sched_attr, whose header conflicts with libc's. */
struct scheduling {
	uint32_t size, policy;
	uint64_t flags;
	int32_t nice;
	uint32_t priority;
	uint64_t runtime, deadline, period;
};

/* Since Linux 6.6 a thread that wakes may have to wait out another's slice, unless its own is
 * shorter. */
void weft_thread_favour_latency(void)
{
	struct scheduling attr = {0};

	if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) || attr.policy != SCHED_OTHER)
		return;
	attr.runtime = SHORTEST_SLICE_NS;
	syscall(SYS_sched_setattr, 0, &attr, 0);
}

int weft_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	int error = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (error) {
		weft_alert(FI_LOG_CORE, "cannot start the thread %s: %s; check ulimit -u and -v",
			   name, strerror(error));
		return -error;
	}
	pthread_setname_np(*thread, name);
	return 0;
}
