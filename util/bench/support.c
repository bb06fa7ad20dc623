/* SPDX-License-Identifier: BSD-2-Clause */
#include "support.h"

#include <rdma/fi_errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "../common/json.h"
#include "report.h"

/* One write, so that the messages of several ranks do not mix. */
static void complain(const char *advice, const char *format, va_list arguments)
{
	char message[512];

	vsnprintf(message, sizeof(message), format, arguments);
	progress_clear();
	fprintf(stderr, "weft_bench: %s\n%s", message, advice);
	json_fail(message);
}

void fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	complain("", format, arguments);
	va_end(arguments);
	exit(EXIT_FAILURE);
}

void fail_usage(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	complain("weft_bench --help lists the tests and options.\n", format, arguments);
	va_end(arguments);
	exit(EXIT_USAGE);
}

void check(long status, const char *call)
{
	if (status < 0)
		fail("%s: %s", call, fi_strerror((int)-status));
}

void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count ? count : 1, size);

	if (!memory)
		fail("no memory for %zu items of %zu bytes", count, size);
	return memory;
}

uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static int ascending(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

double quantile(double *samples, size_t count, double fraction)
{
	qsort(samples, count, sizeof(*samples), ascending);
	return samples[clamp((uint64_t)(fraction * (double)count), 0, count - 1)];
}
