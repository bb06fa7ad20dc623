/* SPDX-License-Identifier: BSD-2-Clause */
/* What a program learns about its host, which no way of selecting weft may change. */
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

static MPI_Comm split_by_host_name(void)
{
	char own[HOST_NAME_MAX + 1] = "", other[sizeof(own)];
	int first = -1;
	MPI_Comm host;

	CHECK(!gethostname(own, sizeof(own)));
	for (int i = 0; i < size; i++) {
		memcpy(other, own, sizeof(own));
		MPI_Bcast(other, sizeof(other), MPI_CHAR, i, MPI_COMM_WORLD);
		if (first < 0 && !strcmp(own, other))
			first = i;
	}
	MPI_Comm_split(MPI_COMM_WORLD, first, rank, &host);
	return host;
}

static void check_members(MPI_Comm shared)
{
	MPI_Comm host = split_by_host_name();
	int relation;

	MPI_Comm_compare(shared, host, &relation);
	CHECK(relation == MPI_CONGRUENT);
	MPI_Comm_free(&host);
}

static char *part_of(MPI_Win window, int member)
{
	MPI_Aint length;
	int unit;
	char *memory;

	MPI_Win_shared_query(window, member, &length, &unit, &memory);
	CHECK(length == LONG_LENGTH);
	return memory;
}

/* Each rank stores into its neighbour's part, and then loads every part. */
static void check_loads_and_stores(MPI_Comm shared)
{
	int own, members;
	char *memory;
	MPI_Win window;

	MPI_Comm_rank(shared, &own);
	MPI_Comm_size(shared, &members);
	MPI_Win_allocate_shared(LONG_LENGTH, 1, MPI_INFO_NULL, shared, &memory, &window);
	CHECK(part_of(window, own) == memory);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
	write_pattern(part_of(window, (own + 1) % members), LONG_LENGTH, (own + 1) % members);
	MPI_Win_sync(window);
	MPI_Barrier(shared);
	MPI_Win_sync(window);
	for (int i = 0; i < members; i++)
		CHECK(has_pattern(part_of(window, i), LONG_LENGTH, i));
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
}

void check_shared(void)
{
	MPI_Comm shared;

	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &shared);
	check_members(shared);
	check_loads_and_stores(shared);
	MPI_Comm_free(&shared);
}
