/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Usage: mpirun -n 2 mpi-bench latency|stream BYTES SECONDS
 *
 * The traffic of weft_bench's latency and bandwidth tests, through MPI. It prints the same JSON.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	WINDOW = 64,
	BATCHES = 8,
	PAGE = 4096,
	DATA = 0,
	RECEIPT = 1
};

static int rank, size;
static unsigned char *outgoing, *incoming;

static _Noreturn void fail(const char *message)
{
	fprintf(stderr, "mpi-bench: %s\n", message);
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

static void round_trip(void)
{
	if (!rank)
		MPI_Send(outgoing, size, MPI_BYTE, 1, DATA, MPI_COMM_WORLD);
	MPI_Recv(incoming, size, MPI_BYTE, !rank, DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (rank)
		MPI_Send(outgoing, size, MPI_BYTE, 0, DATA, MPI_COMM_WORLD);
}

static void stream_window(void)
{
	MPI_Request requests[WINDOW];

	for (int i = 0; i < WINDOW; i++) {
		if (rank)
			MPI_Isend(outgoing, size, MPI_BYTE, 0, DATA, MPI_COMM_WORLD, &requests[i]);
		else
			MPI_Irecv(incoming, size, MPI_BYTE, 1, DATA, MPI_COMM_WORLD, &requests[i]);
	}
	MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
	if (rank)
		MPI_Recv(NULL, 0, MPI_BYTE, 0, RECEIPT, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	else
		MPI_Send(NULL, 0, MPI_BYTE, 1, RECEIPT, MPI_COMM_WORLD);
}

static unsigned char pattern(unsigned batch, int offset)
{
	return (unsigned char)(batch + (unsigned)offset % 251);
}

/* Returns rank 0's time in both ranks, so that they plan the next batch alike. */
static double run_batch(void (*step)(void), long steps)
{
	static unsigned batch;
	double elapsed;

	batch++;
	for (int i = 0; i < size; i++)
		outgoing[i] = pattern(batch, i);
	MPI_Barrier(MPI_COMM_WORLD);
	elapsed = -MPI_Wtime();
	for (long i = 0; i < steps; i++)
		step();
	elapsed += MPI_Wtime();
	for (int i = 0; !rank && i < size; i++)
		if (incoming[i] != pattern(batch, i))
			fail("wrong data");
	MPI_Bcast(&elapsed, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
	return elapsed;
}

static double seconds_per_step(void (*step)(void), double duration)
{
	double batch_time = duration / BATCHES, timed = 0;
	long steps = 1, timed_steps = 0;

	/* The first batch connects the ranks, so its time says nothing. */
	run_batch(step, steps);
	while (run_batch(step, steps) < batch_time / 2)
		steps *= 2;
	for (; timed < duration; timed_steps += steps)
		timed += run_batch(step, steps);
	return timed / (double)timed_steps;
}

static unsigned char *new_buffer(void)
{
	size_t length = ((size_t)size / PAGE + 1) * PAGE;
	unsigned char *buffer = aligned_alloc(PAGE, length);

	if (!buffer)
		fail("no memory");
	return memset(buffer, 0, length);
}

int main(int argc, char **argv)
{
	double duration, each_us;
	bool streams;
	int ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (argc != 4 || ranks != 2)
		fail("usage: mpirun -n 2 mpi-bench latency|stream BYTES SECONDS");
	streams = !strcmp(argv[1], "stream");
	size = (int)strtol(argv[2], NULL, 10);
	duration = strtod(argv[3], NULL);
	if ((!streams && strcmp(argv[1], "latency") != 0) || size < 0 || !(duration > 0))
		fail("give latency or stream, a size, and a positive duration");
	outgoing = new_buffer();
	incoming = new_buffer();
	each_us = 1e6 * seconds_per_step(streams ? stream_window : round_trip, duration) /
		  (streams ? WINDOW : 2);
	if (!rank)
		printf("{\"results\": [{\"bytes\": %d, \"mean_us\": %g, \"per_second\": %g, "
		       "\"mb_per_second\": %g}]}\n",
		       size, each_us, 1e6 / each_us, size / each_us);
	free(outgoing);
	free(incoming);
	MPI_Finalize();
	return 0;
}
