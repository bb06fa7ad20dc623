/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Usage: mpirun -n 2 mpi-busy TEST
 *
 * How long rank 1 waits for rank 0 while that computes, and makes no call. Prints the medians of
 * several trials as JSON: the wait, the same with a rank 0 that polls, and what share of its time
 * the other threads of rank 0's process have taken.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
	SIZE = 1 << 20,
	WORDS = SIZE / sizeof(uint64_t),
	TRIALS = 5,
	IN_A_ROW = 1000
};

#define COMPUTING_SECONDS 0.3
#define HEAD_START_SECONDS 0.02

static int rank;
static uint64_t *memory, stamp;
static MPI_Win window;
static MPI_Request request = MPI_REQUEST_NULL;

static _Noreturn void fail(const char *message)
{
	fprintf(stderr, "mpi-busy: %s\n", message);
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

static double seconds_on(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void compute(double seconds)
{
	for (double end = seconds_on(CLOCK_MONOTONIC) + seconds; seconds_on(CLOCK_MONOTONIC) < end;)
		continue;
}

static void nothing(void)
{
}

static void post_receive(void)
{
	MPI_Irecv(memory, SIZE, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
}

static void post_send(void)
{
	MPI_Isend(memory, SIZE, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
}

static void send_long(void)
{
	MPI_Send(memory, SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

static void receive_long(void)
{
	MPI_Recv(memory, SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void get(void)
{
	MPI_Get(memory, SIZE, MPI_BYTE, 0, 0, SIZE, MPI_BYTE, window);
	MPI_Win_flush(0, window);
}

static void put(void)
{
	MPI_Put(memory, SIZE, MPI_BYTE, 0, 0, SIZE, MPI_BYTE, window);
	MPI_Win_flush(0, window);
}

static void add(uint64_t count)
{
	uint64_t one = 1, before;

	for (uint64_t i = 0; i < count; i++) {
		MPI_Fetch_and_op(&one, &before, MPI_UINT64_T, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		if (before != stamp + i)
			fail("wrong sum");
	}
}

static void add_once(void)
{
	add(1);
}

static void add_in_a_row(void)
{
	add(IN_A_ROW);
}

static const struct test {
	const char *name;
	void (*before_computing)(void);
	void (*operation)(void);
	int source; /* The rank whose stamp ends up at the end of both buffers. */
	bool moves_data, has_window;
} tests[] = {
	{"send", post_receive, send_long, 1, true, false},
	{"receive", post_send, receive_long, 0, true, false},
	{"get", nothing, get, 0, true, true},
	{"put", nothing, put, 1, true, true},
	{"fetch-and-add", nothing, add_once, 0, false, true},
	{"fetch-and-adds", nothing, add_in_a_row, 0, false, true},
	{"nothing", nothing, nothing, 0, false, false},
};

static void meet(const struct test *test)
{
	if (test->has_window)
		MPI_Win_sync(window);
	MPI_Barrier(MPI_COMM_WORLD);
	if (test->has_window)
		MPI_Win_sync(window);
}

static double others_seconds(void)
{
	return seconds_on(CLOCK_PROCESS_CPUTIME_ID) - seconds_on(CLOCK_THREAD_CPUTIME_ID);
}

/* Rank 0 returns the time of its other threads, and rank 1 its wait. */
static double run_trial(const struct test *test, double computing_seconds)
{
	double seconds;

	stamp++;
	if (rank == test->source)
		memory[0] = memory[WORDS - 1] = stamp;
	meet(test);
	if (rank) {
		compute(HEAD_START_SECONDS);
		seconds = -MPI_Wtime();
		test->operation();
		seconds += MPI_Wtime();
	} else {
		test->before_computing();
		seconds = -others_seconds();
		compute(computing_seconds);
		seconds += others_seconds();
		/* NOLINTNEXTLINE(*MPI-Checker): before_computing() has posted it. */
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	}
	meet(test);
	if (test->moves_data && memory[WORDS - 1] != stamp)
		fail("wrong data");
	return seconds;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double median(double *values)
{
	qsort(values, TRIALS, sizeof(*values), compare);
	return values[TRIALS / 2];
}

static void measure(const struct test *test)
{
	double polling[TRIALS], computing[TRIALS];

	run_trial(test, 0);
	for (int i = 0; i < TRIALS; i++) {
		polling[i] = run_trial(test, 0);
		computing[i] = run_trial(test, COMPUTING_SECONDS);
	}
	double wait = median(computing), usual = median(polling), taken = wait;
	MPI_Bcast(&taken, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
	if (rank)
		printf("{\"results\": [{\"wait_ms\": %g, \"longest_ms\": %g, \"extra_ms\": %g, "
		       "\"times_as_long\": %g, \"percent_lost\": %g}]}\n",
		       1e3 * wait, 1e3 * computing[TRIALS - 1], 1e3 * (wait - usual),
		       usual > 0 ? wait / usual : 1, 100 * taken / COMPUTING_SECONDS);
}

static void open_window(void)
{
	MPI_Info info;

	MPI_Info_create(&info);
	if (getenv("SAME_OP"))
		MPI_Info_set(info, "accumulate_ops", "same_op");
	MPI_Win_create(memory, SIZE, 1, info, MPI_COMM_WORLD, &window);
	MPI_Info_free(&info);
	MPI_Win_lock_all(0, window);
}

int main(int argc, char **argv)
{
	const struct test *test = tests, *end = tests + sizeof(tests) / sizeof(*tests);

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	while (argc == 2 && test < end && strcmp(test->name, argv[1]) != 0)
		test++;
	memory = aligned_alloc(4096, SIZE);
	if (argc != 2 || test == end || !memory)
		fail("usage: mpirun -n 2 mpi-busy send|receive|get|put|fetch-and-add[s]|nothing");
	memset(memory, 0, SIZE);
	if (test->has_window)
		open_window();
	measure(test);
	if (test->has_window) {
		MPI_Win_unlock_all(window);
		MPI_Win_free(&window);
	}
	free(memory);
	MPI_Finalize();
	return 0;
}
