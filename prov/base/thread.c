/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/thread.h"

#include <signal.h>
#include <string.h>

#include "weft/base/log.h"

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
