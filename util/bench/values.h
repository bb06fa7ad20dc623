/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads the options' values with the settings' parser. A wrong one ends the command. */
#ifndef BENCH_VALUES_H
#define BENCH_VALUES_H

#include "options.h"

uint64_t value_number(const char *option, const char *text);
uint64_t value_duration(const char *option, const char *text);

/* A limit of 0 is none, and gives a time that never passes. */
uint64_t value_time_limit(const char *option, const char *text);

void value_sizes(const char *option, const char *text, struct list *sizes);
void value_numbers(const char *option, const char *text, struct list *numbers);
void value_cpus(const char *option, const char *text, struct cpus *cpus);
void value_place(const char *option, const char *text, struct place *place);

#endif
