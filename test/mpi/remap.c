/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Long messages from and into addresses whose pages have been replaced. A stale registration would
 * send the old pages' bytes, or receive into pages that the program no longer sees.
 */
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "check.h"

/* The first half is sent, and the second received into. */
#define BUFFER_LENGTH (2 * (size_t)LONG_LENGTH)

static void *map(void *address, size_t length, int flags)
{
	void *mapping = mmap(address, length, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	CHECK(mapping != MAP_FAILED);
	return mapping;
}

static void unmap_and_map(char *start, size_t length)
{
	CHECK(!munmap(start, length));
	CHECK(map(start, length, MAP_FIXED_NOREPLACE) == start);
}

static void map_over(char *start, size_t length)
{
	map(start, length, MAP_FIXED);
}

static void move_away(char *start, size_t length)
{
	void *elsewhere = map(NULL, length, 0);

	CHECK(mremap(start, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere) == elsewhere);
	CHECK(map(start, length, MAP_FIXED_NOREPLACE) == start);
	CHECK(!munmap(elsewhere, length));
}

static void discard(char *start, size_t length)
{
	CHECK(!madvise(start, length, MADV_DONTNEED));
}

static void pass_new_bytes(char *buffer)
{
	static int seed;
	char *in = buffer + LONG_LENGTH;

	write_pattern(buffer, LONG_LENGTH, ++seed + rank);
	MPI_Sendrecv(buffer, LONG_LENGTH, MPI_BYTE, next, 0, in, LONG_LENGTH, MPI_BYTE, previous, 0,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	CHECK(has_pattern(in, LONG_LENGTH, seed + previous));
}

static void check_replacement(void (*replace)(char *start, size_t length))
{
	char *buffer = map(NULL, BUFFER_LENGTH, 0);

	pass_new_bytes(buffer);
	replace(buffer, BUFFER_LENGTH);
	pass_new_bytes(buffer);
	/* The end of what is sent, and the start of what is received. */
	replace(buffer + BUFFER_LENGTH / 4, BUFFER_LENGTH / 2);
	pass_new_bytes(buffer);
	CHECK(!munmap(buffer, BUFFER_LENGTH));
}

static void check_free(void)
{
	for (int round = 0; round < 3; round++) {
		char *buffer = allocate(BUFFER_LENGTH);

		pass_new_bytes(buffer);
		free(buffer);
		/* Otherwise malloc may keep the pages. */
		malloc_trim(0);
	}
}

void check_remap(void)
{
	check_replacement(unmap_and_map);
	check_replacement(map_over);
	check_replacement(move_away);
	check_replacement(discard);
	check_free();
}
