/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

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

int weft_log_errno(enum fi_log_subsys subsystem, const char *function, int line, const char *call)
{
	int code = errno;

	weft_log_from(function, line, false, FI_LOG_WARN, subsystem, "%s: %s", call,
		      strerror(code));
	return -code;
}
