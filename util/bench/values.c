/* SPDX-License-Identifier: BSD-2-Clause */
#include "values.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "support.h"
#include "weft/base/parse.h"

#define MILLISECOND 1000000ULL
#define DAY (86400000 * MILLISECOND)

/* A list while it is being read. */
struct reader {
	const char *option, *examples;
	bool (*parse)(struct weft_span text, uint64_t *value);
	uint64_t *items;
	size_t capacity, length;
};

uint64_t value_number(const char *option, const char *text)
{
	uint64_t value;

	if (!weft_parse_count(weft_span_of(text), &value))
		fail_usage("%s takes a number such as 64 or 4K, not \"%s\"", option, text);
	return value;
}

uint64_t value_duration(const char *option, const char *text)
{
	uint64_t time;

	if (!weft_parse_time(weft_span_of(text), &time) || time < MILLISECOND || time > DAY)
		fail_usage("%s takes a time from 1ms to 24h, such as 2s or 1min, not \"%s\"",
			   option, text);
	return time;
}

uint64_t value_time_limit(const char *option, const char *text)
{
	uint64_t time;

	if (!weft_parse_time(weft_span_of(text), &time))
		fail_usage("%s takes a time such as 30s or 2min, or 0 for no limit, not \"%s\"",
			   option, text);
	return time ? time : WEFT_PARSE_MAX;
}

static void append(struct reader *reader, uint64_t item)
{
	if (reader->length == reader->capacity)
		fail_usage("%s takes at most %zu numbers, such as %s", reader->option,
			   reader->capacity, reader->examples);
	reader->items[reader->length++] = item;
}

/* FIRST..LAST doubles, and FIRST-LAST counts. */
static bool read_range(struct reader *reader, struct weft_span text)
{
	struct weft_span rest = text, head;
	bool doubles = weft_span_cut(&rest, "..", &head);
	uint64_t first, last;

	if (!doubles) {
		rest = text;
		if (!weft_span_cut(&rest, "-", &head))
			rest = head;
	}
	if (!reader->parse(head, &first) || !reader->parse(rest, &last) || last < first)
		return false;
	for (uint64_t item = first; item <= last; item += doubles && item ? item : 1)
		append(reader, item);
	return true;
}

static size_t read_list(struct reader reader, const char *text)
{
	struct weft_span rest = weft_span_of(text), range;

	for (bool more = true; more;) {
		more = weft_span_cut(&rest, ",", &range);
		if (!read_range(&reader, range))
			fail_usage("%s takes a list such as %s, not \"%s\"", reader.option,
				   reader.examples, text);
	}
	return reader.length;
}

void value_sizes(const char *option, const char *text, struct list *sizes)
{
	sizes->length = read_list((struct reader){option, "1,8,4KiB or 8..1M", weft_parse_bytes,
						  sizes->items, LIST_LIMIT, 0},
				  text);
}

void value_numbers(const char *option, const char *text, struct list *numbers)
{
	numbers->length = read_list((struct reader){option, "1,10,100 or 1..4K", weft_parse_count,
						    numbers->items, LIST_LIMIT, 0},
				    text);
}

void value_cpus(const char *option, const char *text, struct cpus *cpus)
{
	cpus->length = read_list((struct reader){option, "0,2 or 0-3", weft_parse_count,
						 cpus->items, CPU_SETSIZE, 0},
				 text);
}

/* getaddrinfo would take any number, and keep its low 16 bits. */
static void read_port(const char *option, const char *text, struct place *place)
{
	uint64_t port;

	if (isalpha((unsigned char)*text))
		snprintf(place->service, sizeof(place->service), "%s", text);
	else if (weft_parse_count(weft_span_of(text), &port) && port && port <= UINT16_MAX)
		snprintf(place->service, sizeof(place->service), "%" PRIu64, port);
	else
		fail_usage("%s takes a port from 1 to 65535, not \"%s\"", option, text);
}

void value_place(const char *option, const char *text, struct place *place)
{
	const char *host = text + strspn(text, " \t"), *colon = strrchr(host, ':');
	size_t length = colon ? (size_t)(colon - host) : 0;

	if (length && *host == '[') {
		length = colon[-1] == ']' ? length - 2 : 0;
		host++;
	}
	if (!length || length >= sizeof(place->host) || !colon[1])
		fail_usage("%s: \"%s\" is not of the form HOST:PORT", option, text);
	place->text = text;
	snprintf(place->host, sizeof(place->host), "%.*s", (int)length, host);
	read_port(option, colon + 1, place);
}
