/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/mappings.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* The kernel's PROCMAP_QUERY, which the headers of many systems lack. */
struct mapping_query {
	uint64_t size, flags, address;
	uint64_t start, end, permissions, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define QUERY_MAPPING _IOWR('f', 17, struct mapping_query)
#define SHARED_MAPPING 0x8

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* The kernel refuses to write to a program that runs. */
static bool is_own_program(const char *name)
{
	char program[PATH_MAX];
	ssize_t length = readlink("/proc/self/exe", program, sizeof(program));

	return length > 0 && (size_t)length == strlen(name) &&
	       !memcmp(program, name, (size_t)length);
}

/* shmdt is not reported, and a device's driver does as it likes. */
static bool is_plain_shared(const char *name)
{
	if (starts_with(name, "/dev/"))
		return starts_with(name, "/dev/shm/") || starts_with(name, "/dev/zero");
	return starts_with(name, "[anon_shmem:") || (*name == '/' && !starts_with(name, "/SYSV"));
}

static enum weft_backing backing_of(bool shared, bool has_file, const char *name)
{
	if (shared)
		return is_plain_shared(name) ? WEFT_SHARED : WEFT_UNWATCHABLE;
	if (!has_file)
		return strcmp(name, "[stack]") ? WEFT_ANONYMOUS : WEFT_PRIVATE;
	return starts_with(name, "/anon_hugepage") || is_own_program(name) ? WEFT_PRIVATE
									   : WEFT_UNWATCHABLE;
}

/* What is found starts out empty. */
static void extend(struct weft_mappings *found, struct weft_range next, enum weft_backing backing)
{
	bool is_first = found->range.start == found->range.end;

	if (backing > found->backing)
		found->backing = backing;
	if (next.start > found->range.end || (found->backing == WEFT_SHARED && !is_first))
		found->backing = WEFT_UNWATCHABLE;
	found->range = (struct weft_range){weft_min(found->range.start, next.start), next.end};
}

static const char *skip_fields(const char *text, int count)
{
	while (count--) {
		text += strcspn(text, " ");
		text += strspn(text, " ");
	}
	return text;
}

/* A line is "start-end permissions offset device inode name". */
static void take_line(struct weft_mappings *found, char *line)
{
	char *rest;
	struct weft_range next = {.start = strtoull(line, &rest, 16)};

	next.end = *rest ? strtoull(rest + 1, &rest, 16) : 0;
	if (next.end <= found->range.end || strlen(rest) < 5)
		return;
	rest[strcspn(rest, "\n")] = '\0';
	extend(found, next,
	       backing_of(rest[4] != 'p', !starts_with(skip_fields(line, 3), "00:00 0 "),
			  skip_fields(line, 5)));
}

static void read_mappings(FILE *maps, struct weft_mappings *found, uintptr_t end)
{
	char *line = NULL;
	size_t size = 0;

	while (found->range.end < end && getline(&line, &size, maps) > 0)
		take_line(found, line);
	free(line);
}

/* The same, without reading all that lies below. Returns false if the kernel is older than 6.11. */
static bool query_mappings(FILE *maps, struct weft_mappings *found, uintptr_t end)
{
	char name[PATH_MAX];

	while (found->range.end < end) {
		struct mapping_query query = {.size = sizeof(query),
					      .address = found->range.end,
					      .name_size = sizeof(name),
					      .name = (uintptr_t)name};

		*name = '\0';
		if (ioctl(fileno(maps), QUERY_MAPPING, &query))
			return errno == ENOENT;
		extend(found, (struct weft_range){query.start, query.end},
		       backing_of(query.permissions & SHARED_MAPPING,
				  query.inode || query.major || query.minor, name));
	}
	return true;
}

struct weft_mappings weft_find_mappings(struct weft_range range)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	struct weft_mappings found = {{range.start, range.start}, WEFT_ANONYMOUS};

	if (maps) {
		if (!query_mappings(maps, &found, range.end))
			read_mappings(maps, &found, range.end);
		fclose(maps);
	}
	return found.range.end < range.end ? (struct weft_mappings){range, WEFT_UNWATCHABLE}
					   : found;
}

struct weft_range weft_range_pages(struct weft_range range)
{
	size_t page = (size_t)getpagesize();

	return (struct weft_range){range.start / page * page, weft_align_up(range.end, page)};
}
