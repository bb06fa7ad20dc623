/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "weft/base/clock.h"

#define QUIET_MS 60000

static const struct fi_provider *speaker;

void weft_log_init(const struct fi_provider *provider)
{
	speaker = provider;
}

void weft_log_from(const char *function, int line, bool always, enum fi_log_level level,
		   enum fi_log_subsys subsystem, const char *format, ...)
{
	int saved_errno = errno;
	char text[512];
	va_list arguments;

	if (!speaker || !(always || fi_log_enabled(speaker, level, subsystem)))
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fi_log(speaker, level, subsystem, function, line, "%s\n", text);
	errno = saved_errno;
}

bool weft_throttle_passes(struct weft_throttle *throttle)
{
	uint64_t now_ms = weft_clock_ms(), quiet_until_ms = throttle->quiet_until_ms;

	return now_ms >= quiet_until_ms &&
	       atomic_compare_exchange_strong(&throttle->quiet_until_ms, &quiet_until_ms,
					      now_ms + QUIET_MS);
}

int weft_log_errno(enum fi_log_subsys subsystem, const char *function, int line, const char *call)
{
	static struct weft_throttle throttle;
	int code = errno;
	bool scarce = code == ENOMEM || code == EMFILE || code == ENFILE || code == ENOSPC;

	weft_log_from(function, line, scarce && weft_throttle_passes(&throttle), FI_LOG_WARN,
		      subsystem, "%s: %s%s", call, strerror(code),
		      code == EMFILE ? "; raise ulimit -n" : "");
	return -code;
}
