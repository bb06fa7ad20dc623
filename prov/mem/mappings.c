/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reads this process's mappings. Only private, anonymous memory can be watched: the pages of a file
 * or a shared segment can go without an event, by truncation or by shmdt.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "weft/mem/monitor.h"

/* A line is "start-end permissions offset device inode name". */
static bool parse_mapping(const char *line, struct weft_range *mapping)
{
	char *rest;

	mapping->start = strtoull(line, &rest, 16);
	mapping->end = *rest ? strtoull(rest + 1, &rest, 16) : 0;
	return strlen(rest) > 4 && !strncmp(rest + 4, "p 00000000 00:00 0 ", 19);
}

/* Extends `found` over anonymous mappings until it reaches `end`, or something else comes. */
static void read_mappings(FILE *maps, struct weft_range *found, uintptr_t end)
{
	char *line = NULL;
	size_t size = 0;

	while (found->end < end && getline(&line, &size, maps) > 0) {
		struct weft_range mapping;
		bool anonymous = parse_mapping(line, &mapping);

		if (mapping.end <= found->end)
			continue;
		if (!anonymous || mapping.start > found->end)
			break;
		*found = (struct weft_range){weft_min(found->start, mapping.start), mapping.end};
	}
	free(line);
}

/* The kernel's PROCMAP_QUERY, which the headers of many systems lack. */
struct mapping_query {
	uint64_t size, flags, address;
	uint64_t start, end, permissions, page_size, offset, inode;
	uint32_t major, minor, unused[6];
};

#define QUERY_MAPPING _IOWR('f', 17, struct mapping_query)
#define SHARED_MAPPING 0x8

/* The same, without reading all that lies below. Returns false if the kernel is older than 6.11. */
static bool query_mappings(FILE *maps, struct weft_range *found, uintptr_t end)
{
	while (found->end < end) {
		struct mapping_query query = {.size = sizeof(query), .address = found->end};

		if (ioctl(fileno(maps), QUERY_MAPPING, &query))
			return errno == ENOENT;
		if (query.permissions & SHARED_MAPPING || query.inode || query.major || query.minor)
			break;
		*found = (struct weft_range){weft_min(found->start, query.start), query.end};
	}
	return true;
}

bool weft_find_anonymous_mappings(struct weft_range *range)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	struct weft_range found = {range->start, range->start};

	if (!maps)
		return false;
	if (!query_mappings(maps, &found, range->end))
		read_mappings(maps, &found, range->end);
	fclose(maps);
	if (found.end < range->end)
		return false;
	*range = found;
	return true;
}
