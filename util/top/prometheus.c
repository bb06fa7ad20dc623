/* SPDX-License-Identifier: BSD-2-Clause */
/* The counts in Prometheus's text format, in which all samples of a metric stand together. */
#include <inttypes.h>
#include <stdio.h>

#include "../common/utf8.h"
#include "top.h"

static const struct metric up = {"up", "Whether the process has answered.", GAUGE},
			   pinned = {"pinned_bytes", "Memory that the process has pinned.", GAUGE};

static const char *suffix_of(const struct metric *metric)
{
	return metric->type == COUNTER ? "_total" : "";
}

static void introduce(const struct metric *metric)
{
	printf("# HELP weft_%s%s %s\n", metric->name, suffix_of(metric), metric->help);
	printf("# TYPE weft_%s%s %s\n", metric->name, suffix_of(metric),
	       metric->type == COUNTER ? "counter" : "gauge");
}

/* A label must be UTF-8. Any other byte is taken for Latin-1, as in the JSON. */
static void print_escaped(const char *text)
{
	for (const unsigned char *next = (const unsigned char *)text; *next;) {
		size_t length = utf8_length(next);

		if (length)
			fwrite(next, 1, length, stdout);
		else if (*next >= 0x80)
			printf("%c%c", 0xc0 | *next >> 6, 0x80 | (*next & 0x3f));
		else if (*next == '\n')
			fputs("\\n", stdout);
		else
			printf(*next == '"' || *next == '\\' ? "\\%c" : "%c", *next);
		next += weft_max(length, 1);
	}
}

static void print_sample(const struct metric *metric, const struct process *process,
			 const char *transport, uint64_t value)
{
	printf("weft_%s%s{pid=\"%d\",command=\"", metric->name, suffix_of(metric), process->pid);
	print_escaped(process->command);
	if (process->rank >= 0)
		printf("\",rank=\"%ld", process->rank);
	if (transport)
		printf("\",transport=\"%s", transport);
	printf("\"} %" PRIu64 "\n", value);
}

static void print_by_transport(const struct process *process, enum transport_figure figure)
{
	struct figures figures = figures_of(&process->snapshot);

	for (size_t i = 0; i < WEFT_TRANSPORT_COUNT; i++)
		print_sample(&transport_metrics[figure], process, transport_names[i],
			     figures.over[i][figure]);
}

void print_prometheus(const struct processes *processes)
{
	introduce(&up);
	FOR_EACH(const struct process, process, processes)
		print_sample(&up, process, NULL, process->state == ANSWERED);
	introduce(&pinned);
	FOR_EACH(const struct process, process, processes)
		print_sample(&pinned, process, NULL, process->pinned_bytes);
	for (enum transport_figure figure = 0; figure < TRANSPORT_FIGURES; figure++) {
		introduce(&transport_metrics[figure]);
		FOR_EACH(const struct process, process, processes)
			if (process->snapshot.time_ns)
				print_by_transport(process, figure);
	}
	for (enum figure figure = 0; figure < FIGURES; figure++) {
		introduce(&metrics[figure]);
		FOR_EACH(const struct process, process, processes)
			if (process->snapshot.time_ns)
				print_sample(&metrics[figure], process, NULL,
					     figures_of(&process->snapshot).of[figure]);
	}
}
