/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/parse.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

#define SPACE " \t\r\n"
#define LONGEST_NUMBER 63

#define KILO (1ULL << 10)
#define MEGA (1ULL << 20)
#define GIGA (1ULL << 30)
#define TERA (1ULL << 40)
#define SECOND 1000000000ULL

static const struct weft_word switches[] = {{"yes", 1},	  {"y", 1},  {"on", 1}, {"true", 1},
					    {"1", 1},	  {"no", 0}, {"n", 0},	{"off", 0},
					    {"false", 0}, {"0", 0},  {NULL, 0}};

static const struct weft_word count_units[] = {
	{"", 1}, {"k", KILO}, {"m", MEGA}, {"g", GIGA}, {NULL, 0}};

static const struct weft_word byte_units[] = {
	{"", 1},       {"b", 1},     {"k", KILO},   {"kb", KILO},  {"kib", KILO},
	{"m", MEGA},   {"mb", MEGA}, {"mib", MEGA}, {"g", GIGA},   {"gb", GIGA},
	{"gib", GIGA}, {"t", TERA},  {"tb", TERA},  {"tib", TERA}, {NULL, 0}};

/* An "m" could be minutes or milliseconds. */
static const struct weft_word time_units[] = {
	{"", SECOND},	 {"us", SECOND / 1000000}, {"ms", SECOND / 1000}, {"s", SECOND},
	{"sec", SECOND}, {"min", 60 * SECOND},	   {"h", 3600 * SECOND},  {NULL, 0}};

struct weft_span weft_span_of(const char *text)
{
	return (struct weft_span){text, strlen(text)};
}

static struct weft_span skip(struct weft_span text, size_t length)
{
	return (struct weft_span){text.start + length, text.length - length};
}

bool weft_span_cut(struct weft_span *rest, const char *separator, struct weft_span *head)
{
	const char *found = memmem(rest->start, rest->length, separator, strlen(separator));

	*head = (struct weft_span){rest->start,
				   found ? (size_t)(found - rest->start) : rest->length};
	*rest = skip(*rest, head->length + (found ? strlen(separator) : 0));
	return found;
}

struct weft_span weft_span_trim(struct weft_span text)
{
	while (text.length && strchr(SPACE, *text.start))
		text = skip(text, 1);
	while (text.length && strchr(SPACE, text.start[text.length - 1]))
		text.length--;
	return text;
}

bool weft_span_take(struct weft_span *text, char character)
{
	struct weft_span trimmed = weft_span_trim(*text);

	if (!trimmed.length || *trimmed.start != character)
		return false;
	*text = skip(trimmed, 1);
	return true;
}

/* In a Turkish locale, tolower would tell "KIB" from "kib". */
static int lower_case(char letter)
{
	return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool weft_span_spells(struct weft_span text, const char *word)
{
	if (strlen(word) != text.length)
		return false;
	for (size_t i = 0; i < text.length; i++)
		if (lower_case(text.start[i]) != lower_case(word[i]))
			return false;
	return true;
}

bool weft_parse_word(const struct weft_word *words, struct weft_span text, uint64_t *value)
{
	while (words->spelling && !weft_span_spells(weft_span_trim(text), words->spelling))
		words++;
	*value = words->value;
	return words->spelling;
}

bool weft_parse_set(const struct weft_word *words, struct weft_span text, uint64_t *value)
{
	*value = 0;
	for (bool more = true; more;) {
		struct weft_span word;
		uint64_t member;

		more = weft_span_cut(&text, ",", &word);
		if (!weft_parse_word(words, word, &member))
			return false;
		*value |= member;
	}
	return true;
}

bool weft_parse_switch(struct weft_span text, uint64_t *value)
{
	return weft_parse_word(switches, text, value);
}

/* Returns how much of the text is a decimal number that is not negative, or 0. */
static size_t read_number(struct weft_span text, long double *number)
{
	locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
	char digits[LONGEST_NUMBER + 1] = "", *end;

	if (!plain)
		return 0;
	/* Left to itself, strtold would also take hexadecimal, "inf" and "nan". */
	memcpy(digits, text.start, weft_min(text.length, LONGEST_NUMBER));
	digits[strspn(digits, "0123456789.eE+-")] = '\0';
	*number = strtold_l(digits, &end, plain);
	freelocale(plain);
	return *digits == '-' ? 0 : (size_t)(end - digits);
}

/* A long double holds every 64-bit number exactly. */
static bool parse_quantity(const struct weft_word *units, struct weft_span text,
			   long double *quantity, uint64_t *unit)
{
	size_t length = read_number(weft_span_trim(text), quantity);

	if (!length || !weft_parse_word(units, skip(weft_span_trim(text), length), unit))
		return false;
	*quantity *= (long double)*unit;
	return true;
}

static bool parse_whole(const struct weft_word *units, struct weft_span text, uint64_t *value)
{
	long double quantity;
	uint64_t unit;

	if (!parse_quantity(units, text, &quantity, &unit) || quantity > WEFT_PARSE_MAX)
		return false;
	*value = (uint64_t)quantity;
	/* Whoever writes "64.000" does not mean 64. */
	return (long double)*value == quantity &&
	       (unit > 1 || !memchr(text.start, '.', text.length));
}

bool weft_parse_count(struct weft_span text, uint64_t *value)
{
	return parse_whole(count_units, text, value);
}

bool weft_parse_bytes(struct weft_span text, uint64_t *value)
{
	return parse_whole(byte_units, text, value);
}

bool weft_parse_time(struct weft_span text, uint64_t *nanoseconds)
{
	long double time;
	uint64_t unit;

	if (!parse_quantity(time_units, text, &time, &unit))
		return false;
	*nanoseconds = time < WEFT_PARSE_MAX ? (uint64_t)(time + 0.5L) : WEFT_PARSE_MAX;
	/* Zero can have a meaning of its own, so nothing else is rounded to it. */
	*nanoseconds += time > 0 && !*nanoseconds;
	return true;
}
