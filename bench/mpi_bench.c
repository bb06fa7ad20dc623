/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Usage: mpirun -n 2 mpi-bench TEST BYTES[,BYTES...] SECONDS
 *
 * Traffic like weft_bench's, through MPI, with the same JSON. In all tests but "stream" the data is
 * fresh: its sender writes each cache line first, and its receiver reads each afterwards. The
 * target of a one-sided call does neither, except in "put-and-read".
 */
#include <fcntl.h>
#include <limits.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "floor.h"

enum {
	WINDOW = 64,
	BATCHES = 8,
	PAGE = 4096,
	WORDS_PER_LINE = 8,
	LARGEST = 16 << 20,
	DATA = 0,
	RECEIPT = 1
};

static int rank, size, words;
static uint64_t *outgoing, *incoming;
static uint64_t stamp; /* The number of the step, which is the first word of each line. */
static int turns[2]; /* The pipes for our own turn, and for the next job's. */
static MPI_Win window, mailbox_window;
static struct floor_mailbox *mailbox; /* With floor.c. */

static _Noreturn void fail(const char *message)
{
	fprintf(stderr, "mpi-bench: %s\n", message);
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

static void produce(uint64_t *buffer)
{
	for (int i = 0; i < words; i += WORDS_PER_LINE)
		buffer[i] = stamp;
}

static void consume_at(const uint64_t *buffer, uint64_t expected)
{
	uint64_t differences = 0;

	for (int i = 0; i < words; i += WORDS_PER_LINE)
		differences |= buffer[i] ^ expected;
	if (differences)
		fail("wrong data");
}

static void consume(uint64_t expected)
{
	consume_at(incoming, expected);
}

static void send_fresh(void)
{
	produce(outgoing);
	MPI_Send(outgoing, size, MPI_BYTE, !rank, DATA, MPI_COMM_WORLD);
}

static void round_trip(void)
{
	if (!rank)
		send_fresh();
	MPI_Recv(incoming, size, MPI_BYTE, !rank, DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	consume(stamp);
	if (rank)
		send_fresh();
}

static void exchange(void)
{
	produce(outgoing);
	MPI_Sendrecv(outgoing, size, MPI_BYTE, !rank, DATA, incoming, size, MPI_BYTE, !rank, DATA,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	consume(stamp);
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

static void barrier(void)
{
	MPI_Barrier(MPI_COMM_WORLD);
}

static void allreduce(void)
{
	produce(outgoing);
	MPI_Allreduce(outgoing, incoming, words, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	consume(2 * stamp);
}

/* The ranks take turns as the root, so that none runs ahead. */
static void broadcast(void)
{
	int root = (int)(stamp % 2);

	if (rank == root)
		produce(incoming);
	MPI_Bcast(incoming, size, MPI_BYTE, root, MPI_COMM_WORLD);
	consume(stamp);
}

/* These two send the size twice. */
static void produce_both(void)
{
	produce(outgoing);
	produce(outgoing + words);
}

static void consume_both(void)
{
	consume_at(incoming, stamp);
	consume_at(incoming + words, stamp);
}

static void all_to_all(void)
{
	produce_both();
	MPI_Alltoall(outgoing, size, MPI_BYTE, incoming, size, MPI_BYTE, MPI_COMM_WORLD);
	consume_both();
}

/* In a ring of two, the other rank is both neighbours. */
static void halo(void)
{
	MPI_Request requests[4];

	for (int side = 0; side < 2; side++)
		MPI_Irecv(side ? incoming + words : incoming, size, MPI_BYTE, !rank, side,
			  MPI_COMM_WORLD, &requests[side]);
	produce_both();
	for (int side = 0; side < 2; side++)
		MPI_Isend(side ? outgoing + words : outgoing, size, MPI_BYTE, !rank, side,
			  MPI_COMM_WORLD, &requests[2 + side]);
	MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
	consume_both();
}

/* Rank 1 is the origin of one-sided calls, and rank 0 waits in a barrier. */
static void put(void)
{
	if (!rank)
		return;
	produce(outgoing);
	MPI_Put(outgoing, size, MPI_BYTE, 0, 0, size, MPI_BYTE, window);
	MPI_Win_flush(0, window);
}

static void put_and_read(void)
{
	put();
	MPI_Barrier(MPI_COMM_WORLD);
	if (!rank) {
		MPI_Win_sync(window);
		consume(stamp);
	}
	MPI_Barrier(MPI_COMM_WORLD);
}

static uint64_t first_stamp; /* Of the batch. */

static void get(void)
{
	if (!rank)
		return;
	MPI_Get(incoming, size, MPI_BYTE, 0, 0, size, MPI_BYTE, window);
	MPI_Win_flush(0, window);
	consume(first_stamp);
}

static void fetch_and_add(void)
{
	uint64_t one = 1, before;

	if (!rank)
		return;
	MPI_Fetch_and_op(&one, &before, MPI_UINT64_T, 0, 0, MPI_SUM, window);
	MPI_Win_flush(0, window);
	if (before + 1 != stamp)
		fail("wrong sum");
}

/* What rank 0 must have in the end, unless each step has checked its own. */
enum outcome {
	CHECKED,
	FIRST_STAMP,
	LAST_STAMP
};

static const struct test {
	const char *name;
	void (*step)(void);
	int transfers; /* In a step, one after another. */
	enum outcome outcome;
	int is_one_sided;
} tests[] = {
	{"latency", round_trip, 2, CHECKED, 0},
	{"exchange", exchange, 1, CHECKED, 0},
	{"stream", stream_window, WINDOW, FIRST_STAMP, 0},
	{"barrier", barrier, 1, CHECKED, 0},
	{"allreduce", allreduce, 1, CHECKED, 0},
	{"broadcast", broadcast, 1, CHECKED, 0},
	{"all-to-all", all_to_all, 1, CHECKED, 0},
	{"halo", halo, 1, CHECKED, 0},
	{"put", put, 1, LAST_STAMP, 1},
	{"put-and-read", put_and_read, 1, CHECKED, 1},
	{"get", get, 1, CHECKED, 1},
	{"fetch-and-add", fetch_and_add, 1, CHECKED, 1},
};

static void meet(const struct test *test)
{
	if (test->is_one_sided)
		MPI_Win_sync(window);
	MPI_Barrier(MPI_COMM_WORLD);
	if (test->is_one_sided)
		MPI_Win_sync(window);
}

/* Returns the same time in both ranks, so that they plan the next batch alike. */
static double run_batch(const struct test *test, long steps)
{
	double elapsed;

	first_stamp = ++stamp;
	produce(test->is_one_sided && !rank ? incoming : outgoing);
	meet(test);
	if (floor_switch)
		floor_switch(mailbox, rank);
	elapsed = -MPI_Wtime();
	for (long i = 0; i < steps; i++) {
		stamp++;
		test->step();
	}
	elapsed += MPI_Wtime();
	if (floor_switch)
		floor_switch(NULL, rank);
	meet(test);
	if (!rank && test->outcome != CHECKED)
		consume(test->outcome == FIRST_STAMP ? first_stamp : stamp);
	MPI_Bcast(&elapsed, 1, MPI_DOUBLE, test->is_one_sided, MPI_COMM_WORLD);
	return elapsed;
}

/*
 * The jobs that are compared are alive together, and each rank hands its core to that of the next
 * job through a pipe. Milliseconds apart, and with no core ever idle, they meet the same machine.
 */
static void open_turns(const char *own, const char *next)
{
	const char *paths[] = {own, next};

	for (int i = 0; i < 2; i++) {
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "%s.%d", paths[i], rank);
		turns[i] = open(path, O_RDWR | O_CLOEXEC);
		if (turns[i] < 0)
			fail("cannot open a pipe");
	}
}

static void await_turn(void)
{
	if (read(turns[0], &(char){0}, 1) != 1)
		fail("cannot take a turn");
}

static void pass_turn(void)
{
	if (write(turns[1], "", 1) != 1)
		fail("cannot pass a turn");
}

static double seconds_per_step(const struct test *test, double duration)
{
	double batch_time = duration / BATCHES, timed = 0;
	long steps = 1;

	await_turn();
	/* The first batch connects the ranks, so its time says nothing. */
	run_batch(test, steps);
	while (run_batch(test, steps) < batch_time / 2)
		steps *= 2;
	pass_turn();
	for (int i = 0; i < BATCHES; i++) {
		await_turn();
		/* Another job has had the caches. */
		run_batch(test, steps / 4 + 1);
		timed += run_batch(test, steps);
		pass_turn();
	}
	return timed / (double)(BATCHES * steps);
}

static void measure_sizes(const struct test *test, char *sizes, double duration)
{
	const char *before = "{\"results\": [";

	for (char *item = strtok(sizes, ","); item; item = strtok(NULL, ","), before = ", ") {
		size = (int)strtol(item, NULL, 10);
		words = size / (int)sizeof(*outgoing);
		if (size < 1 || size > LARGEST || size % (int)sizeof(*outgoing))
			fail("a size is a multiple of 8, up to 16 MiB");
		double each_us = 1e6 * seconds_per_step(test, duration) / test->transfers;
		if (!rank)
			printf("%s{\"bytes\": %d, \"mean_us\": %g, \"per_second\": %g, "
			       "\"mb_per_second\": %g}",
			       before, size, each_us, 1e6 / each_us, size / each_us);
	}
	if (!rank)
		puts("]}");
}

static uint64_t *new_buffer(void)
{
	uint64_t *buffer = aligned_alloc(PAGE, 2UL * LARGEST);

	if (!buffer)
		fail("no memory");
	return memset(buffer, 0, 2UL * LARGEST);
}

static const struct test *find_test(const char *name)
{
	for (size_t i = 0; i < sizeof(tests) / sizeof(*tests); i++)
		if (!strcmp(tests[i].name, name))
			return &tests[i];
	fail("no such test");
}

static void open_mailbox(void)
{
	const MPI_Aint room = sizeof(*mailbox) + PAGE;
	MPI_Aint ignored;
	char *start;

	MPI_Win_allocate_shared(rank ? 0 : room, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &start,
				&mailbox_window);
	MPI_Win_shared_query(mailbox_window, 0, &ignored, &(int){0}, &start);
	mailbox = (void *)(start + -(uintptr_t)start % PAGE);
	if (!rank)
		memset(mailbox, 0, sizeof(*mailbox));
}

int main(int argc, char **argv)
{
	int ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (argc != 6 || ranks != 2 || !(strtod(argv[3], NULL) > 0))
		fail("usage: mpirun -n 2 mpi-bench TEST BYTES[,BYTES...] SECONDS PIPES NEXT_PIPES");
	const struct test *test = find_test(argv[1]);
	outgoing = new_buffer();
	incoming = new_buffer();
	if (test->is_one_sided) {
		MPI_Win_create(incoming, LARGEST, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
		MPI_Win_lock_all(0, window);
	}
	if (floor_switch)
		open_mailbox();
	open_turns(argv[4], argv[5]);
	/* No job starts to measure while another still starts. */
	await_turn();
	pass_turn();
	measure_sizes(test, argv[2], strtod(argv[3], NULL));
	/* No job starts to end while another still measures. */
	await_turn();
	pass_turn();
	if (test->is_one_sided) {
		MPI_Win_unlock_all(window);
		MPI_Win_free(&window);
	}
	if (mailbox)
		MPI_Win_free(&mailbox_window);
	free(outgoing);
	free(incoming);
	MPI_Finalize();
	return 0;
}
