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
#define COVERING_OR_NEXT 0x10
#define SHARED_MAPPING 0x8

/* A visit of the mappings that overlap a range. */
struct walk {
	struct weft_range left;
	bool (*visit)(struct weft_mappings mapping, void *argument);
	void *argument;
	bool is_aborted;
};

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
static enum weft_backing backing_of_shared(const char *name)
{
	if (starts_with(name, "/dev/hugepages"))
		return WEFT_UNVOUCHED;
	bool is_plain = starts_with(name, "/dev/")
				? starts_with(name, "/dev/shm/") || starts_with(name, "/dev/zero")
				: starts_with(name, "[anon_shmem:") ||
					  (*name == '/' && !starts_with(name, "/SYSV"));
	return is_plain ? WEFT_SHARED : WEFT_UNWATCHABLE;
}

static enum weft_backing backing_of_private(bool has_file, const char *name)
{
	if (!has_file)
		return strcmp(name, "[stack]") ? WEFT_ANONYMOUS : WEFT_PRIVATE;
	if (starts_with(name, "/anon_hugepage"))
		return WEFT_RESERVED;
	if (is_own_program(name))
		return WEFT_PRIVATE;
	return backing_of_shared(name) == WEFT_UNWATCHABLE ? WEFT_UNWATCHABLE : WEFT_UNVOUCHED;
}

static void take(struct walk *walk, struct weft_range range, bool is_shared, bool has_file,
		 const char *name)
{
	if (weft_ranges_overlap(range, walk->left))
		walk->is_aborted = !walk->visit(
			(struct weft_mappings){range, is_shared
							      ? backing_of_shared(name)
							      : backing_of_private(has_file, name)},
			walk->argument);
	walk->left.start = weft_max(walk->left.start, range.end);
}

static bool goes_on(const struct walk *walk)
{
	return !walk->is_aborted && walk->left.start < walk->left.end;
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
static void take_line(struct walk *walk, char *line)
{
	char *rest;
	struct weft_range range = {.start = strtoull(line, &rest, 16)};

	range.end = *rest ? strtoull(rest + 1, &rest, 16) : 0;
	if (strlen(rest) < 5)
		return;
	rest[strcspn(rest, "\n")] = '\0';
	take(walk, range, rest[4] != 'p', !starts_with(skip_fields(line, 3), "00:00 0 "),
	     skip_fields(line, 5));
}

static void read_mappings(FILE *maps, struct walk *walk)
{
	char *line = NULL;
	size_t size = 0;

	while (goes_on(walk) && getline(&line, &size, maps) > 0)
		take_line(walk, line);
	free(line);
}

/* The same, without reading all that lies below. Returns false if the kernel is older than 6.11. */
static bool query_mappings(FILE *maps, struct walk *walk)
{
	char name[PATH_MAX];

	while (goes_on(walk)) {
		struct mapping_query query = {.size = sizeof(query),
					      .flags = COVERING_OR_NEXT,
					      .address = walk->left.start,
					      .name_size = sizeof(name),
					      .name = (uintptr_t)name};

		*name = '\0';
		if (ioctl(fileno(maps), QUERY_MAPPING, &query))
			return errno == ENOENT;
		take(walk, (struct weft_range){query.start, query.end},
		     query.permissions & SHARED_MAPPING, query.inode || query.major || query.minor,
		     name);
	}
	return true;
}

/* /proc/self is empty once the main thread has ended. */
bool weft_visit_mappings(struct weft_range range,
			 bool (*visit)(struct weft_mappings mapping, void *argument),
			 void *argument)
{
	FILE *maps = fopen("/proc/thread-self/maps", "re");
	struct walk walk = {range, visit, argument, false};

	if (!maps)
		return false;
	if (!query_mappings(maps, &walk))
		read_mappings(maps, &walk);
	fclose(maps);
	return !walk.is_aborted;
}

/* What is found starts out empty. */
static bool extend(struct weft_mappings next, void *argument)
{
	struct weft_mappings *found = argument;
	bool is_first = found->range.start == found->range.end;

	if (next.backing > found->backing)
		found->backing = next.backing;
	if (next.range.start > found->range.end)
		found->backing = WEFT_UNWATCHABLE;
	else if (found->backing == WEFT_SHARED && !is_first)
		found->backing = WEFT_UNVOUCHED;
	found->range = weft_range_hull(found->range, next.range);
	return true;
}

struct weft_mappings weft_find_mappings(struct weft_range range)
{
	struct weft_mappings found = {.range = {range.start, range.start}};

	weft_visit_mappings(range, extend, &found);
	if (found.range.end < range.end)
		return (struct weft_mappings){.range = range, .backing = WEFT_UNWATCHABLE};
	return found;
}

struct weft_range weft_range_pages(struct weft_range range)
{
	size_t page = (size_t)getpagesize();

	return (struct weft_range){range.start / page * page, weft_align_up(range.end, page)};
}
