/* SPDX-License-Identifier: BSD-2-Clause */
#include "report.h"

#include <stdio.h>

#include "json.h"

#define MAX_DEPTH 10

static struct level {
	bool is_list, is_item, has_members;
} levels[MAX_DEPTH];

static int depth;
static bool json;

static void start_json_member(const struct level *level, const char *key)
{
	printf("%s\n%*s", level->has_members ? "," : "", 2 * depth + 2, "");
	if (key)
		printf("\"%s\": ", key);
}

/* The members of a list's item line up behind one dash. */
static void start_text_member(const struct level *level, const char *key)
{
	if (level->is_item && !level->has_members)
		putchar(' ');
	else if (depth || level->has_members)
		printf("\n%*s", 2 * depth, "");
	printf(key ? "%s:" : "-", key);
}

static void start_member(const char *key)
{
	(json ? start_json_member : start_text_member)(&levels[depth], key);
	levels[depth].has_members = true;
}

static void print_word(const char *key, const char *for_json, const char *for_text)
{
	start_member(key);
	printf(json ? "%s" : " %s", json ? for_json : for_text);
}

static void open_level(const char *key, bool is_list)
{
	start_member(key);
	if (json)
		putchar(is_list ? '[' : '{');
	levels[++depth] = (struct level){.is_list = is_list, .is_item = !key};
}

void report_start(const char *bridge)
{
	json = bridge;
	if (!json)
		return;
	json_start(bridge);
	putchar('{');
}

void report_finish(void)
{
	puts(json ? "\n}" : "");
	json_commit(NULL);
}

void report_group(const char *key)
{
	open_level(key, false);
}

void report_list(const char *key)
{
	open_level(key, true);
}

void report_close(void)
{
	const struct level *level = &levels[depth--];

	if (json && level->has_members)
		printf("\n%*s", 2 * depth + 2, "");
	if (json)
		putchar(level->is_list ? ']' : '}');
	else if (!level->has_members)
		fputs(" none", stdout);
}

void report_text(const char *key, const char *text)
{
	if (json && text) {
		start_member(key);
		json_print_string(text);
	} else {
		print_word(key, "null", text ? text : "none");
	}
}

void report_flag(const char *key, bool value)
{
	print_word(key, value ? "true" : "false", value ? "yes" : "no");
}

void report_number(const char *key, size_t value)
{
	start_member(key);
	printf(json ? "%zu" : " %zu", value);
}

void report_bytes(const char *key, size_t bytes)
{
	static const char *const units[] = {"bytes", "KiB", "MiB", "GiB"};
	size_t unit = 0;

	if (bytes == SIZE_MAX) {
		print_word(key, "null", "unlimited");
		return;
	}
	for (; !json && bytes && bytes % WEFT_KIB == 0 && unit + 1 < WEFT_COUNT(units); unit++)
		bytes /= WEFT_KIB;
	report_number(key, bytes);
	if (!json)
		printf(" %s", units[unit]);
}
