/* SPDX-License-Identifier: BSD-2-Clause */
/* weft's own threads. The plug-in is never unloaded, so one may run until the process ends. */
#pragma once

#include <pthread.h>

/* The thread takes no signals, which are all meant for the application. */
int weft_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* Has the calling thread run as soon as it wakes, also on a busy core. Its share stays the same. */
void weft_thread_favour_latency(void);
