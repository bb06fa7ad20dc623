/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "weft/base/board.h"
#include "weft/base/clock.h"

#define QUIET_MS 60000
#define LATEST_EVENTS 16

static const struct fi_provider *speaker;

void weft_log_init(const struct fi_provider *provider)
{
	speaker = provider;
}

struct message {
	const char *function;
	int line;
	enum fi_log_level level;
	enum fi_log_subsys subsystem;
	bool is_logged, is_event;
};

static bool is_logged(bool always, enum fi_log_level level, enum fi_log_subsys subsystem)
{
	return speaker && (always || fi_log_enabled(speaker, level, subsystem));
}

__attribute__((format(printf, 2, 0))) static void say(struct message message, const char *format,
						      va_list arguments)
{
	int saved_errno = errno;
	char text[512];

	if (!message.is_logged && !message.is_event)
		return;
	vsnprintf(text, sizeof(text), format, arguments);
	if (message.is_event)
		weft_board_note(text, message.is_logged);
	if (message.is_logged)
		fi_log(speaker, message.level, message.subsystem, message.function, message.line,
		       "%s\n", text);
	errno = saved_errno;
}

void weft_log_from(const char *function, int line, bool always, enum fi_log_level level,
		   enum fi_log_subsys subsystem, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	say((struct message){function, line, level, subsystem, is_logged(always, level, subsystem),
			     false},
	    format, arguments);
	va_end(arguments);
}

void weft_log_event(const char *function, int line, bool always, enum fi_log_level level,
		    enum fi_log_subsys subsystem, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	say((struct message){function, line, level, subsystem, is_logged(always, level, subsystem),
			     true},
	    format, arguments);
	va_end(arguments);
}

void weft_log_history(const char *peer)
{
	uint64_t number = 0, now_ns = weft_wall_clock_ns();
	struct weft_event event;

	for (size_t left, i = 0;
	     i < WEFT_BOARD_EVENTS && (left = weft_board_recall(&number, &event)); i++)
		if (!event.was_logged)
			weft_log_from(__func__, __LINE__,
				      left <= LATEST_EVENTS || strstr(event.text, peer),
				      FI_LOG_WARN, FI_LOG_EP_CTRL, "%.3f s ago: %s",
				      (double)(int64_t)(now_ns - event.time_ns) / 1e9, event.text);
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
	bool scarce = code == ENOMEM || code == EMFILE || code == ENFILE || code == ENOSPC ||
		      code == EFBIG;

	weft_log_from(function, line, scarce && weft_throttle_passes(&throttle), FI_LOG_WARN,
		      subsystem, "%s: %s%s", call, strerror(code),
		      code == EMFILE  ? "; raise ulimit -n"
		      : code == EFBIG ? "; raise ulimit -f"
				      : "");
	return -code;
}
