/* SPDX-License-Identifier: BSD-2-Clause */
/* One-sided atomics. All ranks, the owner too, contend for rank 0's memory and lose no update. */
#include <stdint.h>
#include <string.h>

#include "check.h"

#define OWNER 0
#define SUMS 1500

/* The window's words. */
enum {
	TICKET,
	WINNER,
	LATEST,
	GUARDED,
	FIRST_SUM,
	WORDS = FIRST_SUM + SUMS
};

static int64_t fetch(MPI_Win window, int word, MPI_Op op, int64_t operand)
{
	int64_t old;

	MPI_Fetch_and_op(&operand, &old, MPI_INT64_T, OWNER, word, op, window);
	MPI_Win_flush(OWNER, window);
	return old;
}

static int64_t total_of(int64_t share)
{
	int64_t total;

	MPI_Allreduce(&share, &total, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
	return total;
}

static void check_tickets(MPI_Win window)
{
	int64_t tickets = (int64_t)ROUNDS * size, sum = 0;

	for (int round = 0; round < ROUNDS; round++)
		sum += fetch(window, TICKET, MPI_SUM, 1);
	CHECK(total_of(sum) == tickets * (tickets - 1) / 2);
	CHECK(fetch(window, TICKET, MPI_NO_OP, 0) == tickets);
}

static void check_one_winner(MPI_Win window, bool contends)
{
	for (int64_t round = 0; round < 3; round++) {
		int64_t following = round + 1, old = following;

		if (contends)
			MPI_Compare_and_swap(&following, &round, &old, MPI_INT64_T, OWNER, WINNER,
					     window);
		MPI_Win_flush(OWNER, window);
		CHECK(old == round || old == following);
		CHECK(total_of(old == round) == 1);
	}
}

/* One rank's accumulates take effect in the order of its calls, with no flush between them. */
static void check_order(MPI_Win window)
{
	static const int64_t values[] = {5, 3, 9, 7};

	if (rank != size - 1)
		return;
	for (int i = 0; i < COUNT(values); i++)
		MPI_Accumulate(&values[i], 1, MPI_INT64_T, OWNER, LATEST, 1, MPI_INT64_T,
			       MPI_REPLACE, window);
	CHECK(fetch(window, LATEST, MPI_NO_OP, 0) == values[COUNT(values) - 1]);
}

static void check_sums(MPI_Win window)
{
	int64_t terms[SUMS], sums[SUMS];

	for (int i = 0; i < SUMS; i++)
		terms[i] = i + rank;
	MPI_Accumulate(terms, SUMS, MPI_INT64_T, OWNER, FIRST_SUM, SUMS, MPI_INT64_T, MPI_SUM,
		       window);
	MPI_Win_flush(OWNER, window);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Get_accumulate(terms, SUMS, MPI_INT64_T, sums, SUMS, MPI_INT64_T, OWNER, FIRST_SUM,
			   SUMS, MPI_INT64_T, MPI_NO_OP, window);
	MPI_Win_flush(OWNER, window);
	for (int i = 0; i < SUMS; i++)
		CHECK(sums[i] == i * size + size * (size - 1) / 2);
}

/* Only the lock, which an MPI may build from atomics, keeps this addition whole. */
static int64_t add_under_lock(MPI_Win window, int64_t term)
{
	int64_t value;

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, OWNER, 0, window);
	MPI_Get(&value, 1, MPI_INT64_T, OWNER, GUARDED, 1, MPI_INT64_T, window);
	MPI_Win_flush(OWNER, window);
	value += term;
	MPI_Put(&value, 1, MPI_INT64_T, OWNER, GUARDED, 1, MPI_INT64_T, window);
	MPI_Win_unlock(OWNER, window);
	return value;
}

static MPI_Win create_window(void)
{
	static int64_t memory[WORDS];
	MPI_Win window;

	memset(memory, 0, sizeof(memory));
	MPI_Win_create(memory, sizeof(memory), sizeof(*memory), MPI_INFO_NULL, MPI_COMM_WORLD,
		       &window);
	return window;
}

void check_atomics(void)
{
	MPI_Win window = create_window();

	MPI_Win_lock_all(0, window);
	check_tickets(window);
	check_one_winner(window, rank != OWNER || size == 1);
	check_order(window);
	check_sums(window);
	MPI_Win_unlock_all(window);
	MPI_Barrier(MPI_COMM_WORLD);
	add_under_lock(window, 1);
	MPI_Barrier(MPI_COMM_WORLD);
	CHECK(add_under_lock(window, 0) == size);
	MPI_Win_free(&window);
}

/* A part of its own, because Open MPI 4.1 crashes when a rank swaps a word of its own window. */
void check_own_swap(void)
{
	MPI_Win window = create_window();

	MPI_Win_lock_all(0, window);
	check_one_winner(window, true);
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
}
