/* SPDX-License-Identifier: BSD-2-Clause */
/* What every part of the command needs: a clock, memory, and a way to give up. */
#ifndef BENCH_SUPPORT_H
#define BENCH_SUPPORT_H

#include <stddef.h>
#include <stdint.h>

#include "../common/command.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Both print one message, end any JSON with it, and exit. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void fail_usage(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Fails if a libfabric call returned an error. */
void check(long status, const char *call);

/* Zeroed, and never NULL. */
void *allocate(size_t count, size_t size);

uint64_t now_ns(void);

/* Sorts the samples, and returns the one that this fraction of them lies below. */
double quantile(double *samples, size_t count, double fraction);

static inline uint64_t clamp(uint64_t value, uint64_t least, uint64_t most)
{
	if (value > most)
		value = most;
	return value < least ? least : value;
}

#endif
