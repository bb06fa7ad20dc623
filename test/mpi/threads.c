/* SPDX-License-Identifier: BSD-2-Clause */
/* MPI_THREAD_MULTIPLE: threads send, receive and reduce at once. */
#include <pthread.h>
#include <stdlib.h>

#include "check.h"

#define THREADS 3

struct worker {
	pthread_t thread;
	int number;
	MPI_Comm communicator;
};

/* The threads share MPI_COMM_WORLD, so only the tag keeps their messages apart. */
static void pass_round(int tag, int length, int seed)
{
	char *out = patterned(length, seed + rank), *in = allocate((size_t)length);

	MPI_Sendrecv(out, length, MPI_BYTE, next, tag, in, length, MPI_BYTE, previous, tag,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	CHECK(has_pattern(in, length, seed + previous));
	free(out);
	free(in);
}

static void *work(void *argument)
{
	const struct worker *worker = argument;
	const int lengths[] = {8, 5 * KIB, LONG_LENGTH};
	int sum;

	for (int round = 0; round < ROUNDS; round++)
		pass_round(worker->number, lengths[(round + worker->number) % COUNT(lengths)],
			   (round * THREADS + worker->number) * size);
	MPI_Allreduce(&worker->number, &sum, 1, MPI_INT, MPI_SUM, worker->communicator);
	CHECK(sum == worker->number * size);
	return NULL;
}

void check_threads(void)
{
	struct worker workers[THREADS];

	for (int i = 0; i < THREADS; i++) {
		workers[i].number = i;
		MPI_Comm_dup(MPI_COMM_WORLD, &workers[i].communicator);
	}
	for (int i = 0; i < THREADS; i++)
		CHECK(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	for (int i = 0; i < THREADS; i++)
		CHECK(!pthread_join(workers[i].thread, NULL));
	for (int i = 0; i < THREADS; i++)
		MPI_Comm_free(&workers[i].communicator);
}
