/* SPDX-License-Identifier: BSD-2-Clause */
/* A barrier whose messages must get past a great many that no receive has matched. */
#include <stdint.h>
#include <stdlib.h>

#include "check.h"

/* The quick number needs a small FI_WEFT_UNEXPECTED_LIMIT to show anything. */
#define MESSAGES (quick ? 10000 : 1000000)

static void send_around_barrier(int receiver)
{
	int64_t *numbers = allocate(MESSAGES * sizeof(*numbers));
	MPI_Request *requests = allocate(MESSAGES * sizeof(MPI_Request));

	for (int i = 0; i < MESSAGES; i++) {
		numbers[i] = i;
		MPI_Isend(&numbers[i], 1, MPI_INT64_T, receiver, 0, MPI_COMM_WORLD, &requests[i]);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	for (int i = 0; i < MESSAGES; i++)
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
	free(requests);
	free(numbers);
}

static void receive_all(void)
{
	for (int64_t i = 0, number; i < MESSAGES; i++) {
		MPI_Recv(&number, 1, MPI_INT64_T, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		CHECK(number == i);
	}
}

/* The first rank and the last are on different hosts if any are. */
void check_unmatched(void)
{
	if (size > 1 && !rank) {
		send_around_barrier(size - 1);
		return;
	}
	MPI_Barrier(MPI_COMM_WORLD);
	if (size > 1 && rank == size - 1)
		receive_all();
}
