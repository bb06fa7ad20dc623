/* SPDX-License-Identifier: BSD-2-Clause */
/* Collectives, blocking and not. */
#include <stdlib.h>

#include "check.h"

static const int counts[] = {1, 1000, 20000};

/* Runs a collective in one of its two forms. */
#define COLLECTIVE(blocking, name, nonblocking_name, ...)                        \
	do {                                                                     \
		MPI_Request request;                                             \
		if (blocking) {                                                  \
			name(__VA_ARGS__, MPI_COMM_WORLD);                       \
		} else {                                                         \
			nonblocking_name(__VA_ARGS__, MPI_COMM_WORLD, &request); \
			MPI_Wait(&request, MPI_STATUS_IGNORE);                   \
		}                                                                \
	} while (0)

static void check_broadcast_and_sums(int *out, int *in, int count, bool blocking)
{
	int root = count % size, ranks_total = size * (size - 1) / 2;

	for (int i = 0; i < count; i++)
		out[i] = in[i] = i + rank;
	COLLECTIVE(blocking, MPI_Bcast, MPI_Ibcast, in, count, MPI_INT, root);
	for (int i = 0; i < count; i++)
		CHECK(in[i] == i + root);
	COLLECTIVE(blocking, MPI_Allreduce, MPI_Iallreduce, out, in, count, MPI_INT, MPI_SUM);
	for (int i = 0; i < count; i++)
		CHECK(in[i] == i * size + ranks_total);
	COLLECTIVE(blocking, MPI_Scan, MPI_Iscan, out, in, count, MPI_INT, MPI_SUM);
	for (int i = 0; i < count; i++)
		CHECK(in[i] == i * (rank + 1) + rank * (rank + 1) / 2);
}

static void check_exchanges(int *out, int *in, int count, bool blocking)
{
	for (int i = 0; i < count * size; i++)
		out[i] = i * size + rank;
	COLLECTIVE(blocking, MPI_Alltoall, MPI_Ialltoall, out, count, MPI_INT, in, count, MPI_INT);
	for (int i = 0; i < count * size; i++)
		CHECK(in[i] == (rank * count + i % count) * size + i / count);
	COLLECTIVE(blocking, MPI_Allgather, MPI_Iallgather, out, count, MPI_INT, in, count,
		   MPI_INT);
	for (int i = 0; i < count * size; i++)
		CHECK(in[i] == i % count * size + i / count);
}

static void check_each_count(bool blocking)
{
	for (int i = 0; i < (quick ? 2 : COUNT(counts)); i++) {
		int *out = allocate(sizeof(int) * (size_t)counts[i] * (size_t)size);
		int *in = allocate(sizeof(int) * (size_t)counts[i] * (size_t)size);

		check_broadcast_and_sums(out, in, counts[i], blocking);
		check_exchanges(out, in, counts[i], blocking);
		free(out);
		free(in);
	}
}

void check_collectives(void)
{
	check_each_count(true);
}

/* Broadcasts from different roots are all under way while a message goes round. */
static void check_overlap(void)
{
	enum {
		BROADCASTS = 3
	};
	MPI_Request requests[BROADCASTS];
	void *buffers[BROADCASTS];
	int number;

	for (int i = 0; i < BROADCASTS; i++) {
		buffers[i] = patterned(LONG_LENGTH, rank + i);
		MPI_Ibcast(buffers[i], LONG_LENGTH, MPI_BYTE, i % size, MPI_COMM_WORLD,
			   &requests[i]);
	}
	MPI_Sendrecv(&rank, 1, MPI_INT, next, 0, &number, 1, MPI_INT, previous, 0, MPI_COMM_WORLD,
		     MPI_STATUS_IGNORE);
	CHECK(number == previous);
	for (int i = BROADCASTS; i--;) {
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
		CHECK(has_pattern(buffers[i], LONG_LENGTH, i % size + i));
		free(buffers[i]);
	}
}

void check_nonblocking_collectives(void)
{
	check_each_count(false);
	check_overlap();
}
