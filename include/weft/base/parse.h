/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reads what people type, for the settings and for the commands' flags. It needs only libc.
 *
 * Each function takes the whole text or fails. Case, space around the parts, and the locale do not
 * matter.
 */
#pragma once

#include "weft/base/compiler.h"

/* No result is larger, which leaves room to add it to a clock or to hold it in a signed count. */
#define WEFT_PARSE_MAX (UINT64_MAX / 4)

/* A table of these ends with a NULL spelling. */
struct weft_word {
	const char *spelling;
	uint64_t value;
};

/* Part of a text. */
struct weft_span {
	const char *start;
	size_t length;
};

struct weft_span weft_span_of(const char *text);

struct weft_span weft_span_trim(struct weft_span text);

/* Whether the text is the word, in any case. */
bool weft_span_spells(struct weft_span text, const char *word);

/* Removes the character, and the space before it, if the text starts with that. */
bool weft_span_take(struct weft_span *text, char character);

/* Moves what precedes the first separator to `head`. Without one, moves all and returns false. */
bool weft_span_cut(struct weft_span *rest, const char *separator, struct weft_span *head);

bool weft_parse_word(const struct weft_word *words, struct weft_span text, uint64_t *value);

/* Words with commas between them. Gives the union of their values. */
bool weft_parse_set(const struct weft_word *words, struct weft_span text, uint64_t *value);

/* yes, on, true or 1, and their opposites. */
bool weft_parse_switch(struct weft_span text, uint64_t *value);

/* 1024, 4K or 1.5M. The units are powers of 1024. */
bool weft_parse_count(struct weft_span text, uint64_t *value);

/* The same, and the unit may end in B or iB. */
bool weft_parse_bytes(struct weft_span text, uint64_t *value);

/* 10, 0.5s, 250ms, 2min or 1h. A time beyond WEFT_PARSE_MAX, which is 146 years, gives that. */
bool weft_parse_time(struct weft_span text, uint64_t *nanoseconds);
