/* SPDX-License-Identifier: BSD-2-Clause */
/* Virtual time and chance. All that happens in a run follows from its seed. */
#pragma once

#include "weft/base/clock.h"
#include "weft/base/compiler.h"

#define US ((uint64_t)1000)
#define MS (1000 * US)
#define SECOND (1000 * MS)

/* The host whose process runs now, for the trace. */
extern unsigned speaker;

/* How many warnings weft has logged, in all processes. */
extern unsigned warnings;

void world_start(uint64_t seed, bool is_traced);

uint64_t below(uint64_t limit);
uint64_t between(uint64_t least, uint64_t most);

static inline bool one_in(uint64_t cases)
{
	return !below(cases);
}

/* Events that are due at the same time keep their order. */
void after(uint64_t delay_ns, void (*happen)(void *subject), void *subject);

/* An event may call this too, as a program does that waits inside a call. */
void run_for(uint64_t duration_ns);

/* Zeroed, and never freed: each run has a process of its own. */
void *allocate(size_t size);

__attribute__((format(printf, 1, 2))) void trace(const char *format, ...);
__attribute__((format(printf, 1, 2), noreturn)) void fail(const char *format, ...);

#define REQUIRE(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))
#define MUST(call) REQUIRE(!(call), "%s has failed", #call)
