/* SPDX-License-Identifier: BSD-2-Clause */
#include "world.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "weft/base/hash.h"
#include "weft/base/log.h"
#include "weft/base/timer.h"

/* So many events at one time are a loop that never ends. */
#define MOST_EVENTS_AT_ONCE 1000000
#define SERIAL_BITS 20

struct event {
	struct weft_timer timer;
	void (*happen)(void *subject);
	void *subject;
};

uint64_t sim_now_ns;
unsigned speaker, warnings;

static struct weft_timers events;
static uint64_t state, serial, events_at_once;
static bool traces;

void world_start(uint64_t seed, bool is_traced)
{
	state = weft_hash_mix(seed);
	traces = is_traced;
	sim_now_ns = SECOND;
}

uint64_t below(uint64_t limit)
{
	state += 0x9e3779b97f4a7c15;
	return weft_hash_mix(weft_hash_mix(state)) % limit;
}

uint64_t between(uint64_t least, uint64_t most)
{
	return least + below(most - least + 1);
}

void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	REQUIRE(memory, "out of memory");
	return memory;
}

/* The queue's key is the time in microseconds, and then a serial number. */
void after(uint64_t delay_ns, void (*happen)(void *subject), void *subject)
{
	struct event *event = allocate(sizeof(*event));
	uint64_t at_us = (sim_now_ns + delay_ns + US - 1) / US;

	*event = (struct event){.happen = happen, .subject = subject};
	weft_timer_set(&events, &event->timer,
		       at_us << SERIAL_BITS | serial++ % (1 << SERIAL_BITS));
}

void run_for(uint64_t duration_ns)
{
	uint64_t end_ns = sim_now_ns + duration_ns;

	while (events.first && (events.first->due_ms >> SERIAL_BITS) * US <= end_ns) {
		struct event *event = (struct event *)events.first;
		uint64_t at_ns = (event->timer.due_ms >> SERIAL_BITS) * US;

		events_at_once = at_ns > sim_now_ns ? 0 : events_at_once + 1;
		REQUIRE(events_at_once < MOST_EVENTS_AT_ONCE, "time stands still");
		sim_now_ns = weft_max(sim_now_ns, at_ns);
		weft_timer_cancel(&events, &event->timer);
		event->happen(event->subject);
		free(event);
	}
	sim_now_ns = weft_max(sim_now_ns, end_ns);
}

__attribute__((format(printf, 1, 0))) static void print(const char *format, va_list arguments)
{
	printf("%11.6f ", (double)sim_now_ns / SECOND);
	vprintf(format, arguments);
	if (format[strlen(format) - 1] != '\n')
		putchar('\n');
}

void trace(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	if (traces)
		print(format, arguments);
	va_end(arguments);
}

void fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print(format, arguments);
	va_end(arguments);
	fflush(stdout);
	_exit(1);
}

/* The linker hands us weft's calls of the first three, and the others hide libfabric's. */
ssize_t sim_getrandom(void *buffer, size_t length, unsigned flags) __asm__("__wrap_getrandom");
int sim_poll(struct pollfd *fds, nfds_t count, int timeout_ms) __asm__("__wrap_poll");
int sim_timerfd_settime(void) __asm__("__wrap_timerfd_settime");

int sim_timerfd_settime(void)
{
	return 0;
}

/* A session's counts start from the upper bits of such a number, so half of them soon wrap. */
ssize_t sim_getrandom(void *buffer, size_t length, WEFT_UNUSED unsigned flags)
{
	uint64_t number = below(UINT64_MAX) | (one_in(2) ? 0xfffffff0ff000000 : 0);

	memcpy(buffer, &number, weft_min(length, sizeof(number)));
	return (ssize_t)length;
}

int sim_poll(WEFT_UNUSED struct pollfd *fds, nfds_t count, int timeout_ms)
{
	REQUIRE(!count, "weft would sleep on a real descriptor");
	run_for((uint64_t)timeout_ms * MS);
	return 0;
}

int fi_log_enabled(WEFT_UNUSED const struct fi_provider *provider, enum fi_log_level level,
		   WEFT_UNUSED enum fi_log_subsys subsystem)
{
	return traces || level == FI_LOG_WARN;
}

void fi_log(WEFT_UNUSED const struct fi_provider *provider, enum fi_log_level level,
	    WEFT_UNUSED enum fi_log_subsys subsystem, WEFT_UNUSED const char *function,
	    WEFT_UNUSED int line, const char *format, ...)
{
	va_list arguments;
	char text[600];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	text[strcspn(text, "\n")] = '\0';
	warnings += level == FI_LOG_WARN;
	REQUIRE(!strstr(text, "bug:") && !strstr(text, "malformed"), "weft says: %s", text);
	trace("    [%u] %s", speaker, text);
}
