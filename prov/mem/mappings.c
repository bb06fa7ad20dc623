/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reads this process's mappings. Only private, anonymous memory can be watched: the pages of a file
 * or a shared segment can go without an event, by truncation or by shmdt.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weft/mem/monitor.h"

/* A line is "start-end permissions offset device inode name". */
static bool parse_mapping(const char *line, struct weft_range *mapping)
{
	char *rest;

	mapping->start = strtoull(line, &rest, 16);
	mapping->end = *rest ? strtoull(rest + 1, &rest, 16) : 0;
	return strlen(rest) > 4 && !strncmp(rest + 4, "p 00000000 00:00 0 ", 19);
}

bool weft_find_anonymous_mappings(struct weft_range *range)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	struct weft_range found = {range->start, range->start};
	char *line = NULL;
	size_t size = 0;

	if (!maps)
		return false;
	while (found.end < range->end && getline(&line, &size, maps) > 0) {
		struct weft_range mapping;
		bool anonymous = parse_mapping(line, &mapping);

		if (mapping.end <= found.end)
			continue;
		if (!anonymous || mapping.start > found.end)
			break;
		found = (struct weft_range){weft_min(found.start, mapping.start), mapping.end};
	}
	free(line);
	fclose(maps);
	if (found.end < range->end)
		return false;
	*range = found;
	return true;
}
