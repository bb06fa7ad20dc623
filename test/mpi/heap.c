/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One-sided calls on a heap that shrinks and grows. An MPI that misses the shrinking keeps its
 * regions open, and uses them again when the same addresses have other pages.
 */
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include "check.h"

/* Too long for an MPI to copy it aside, and too short for malloc to map it. */
#define LENGTH (96 * KIB)
#define CYCLES 3
#define MOST_FILLERS 1024
#define SPARES 32

/* What keeps all other allocations below the buffer, where they cannot hold the heap's end up. */
static void *fillers[MOST_FILLERS], *spares[SPARES];
static int filler_count;

static bool ends_heap(const char *buffer)
{
	return (uintptr_t)sbrk(0) - (uintptr_t)buffer < LENGTH + 8 * KIB;
}

/* Fills every hole that is long enough, so that the buffer must come from new pages. */
static char *grow_heap(void)
{
	for (;;) {
		malloc_trim(0);
		char *buffer = malloc(LENGTH);

		CHECK(buffer);
		malloc_trim(0);
		if (ends_heap(buffer))
			return buffer;
		CHECK(filler_count < MOST_FILLERS);
		fillers[filler_count++] = buffer;
	}
}

static bool shrink_heap(char *buffer)
{
	uintptr_t middle = (uintptr_t)buffer + LENGTH / 2;

	free(buffer);
	malloc_trim(0);
	return (uintptr_t)sbrk(0) < middle;
}

/* Leaves holes that serve the MPI's allocations, and are too short for a buffer. */
static void make_holes(void)
{
	for (int i = 0; i < SPARES; i++)
		spares[i] = allocate(LENGTH - 8 * KIB);
	for (int i = 0; i < SPARES; i += 2)
		free(spares[i]);
}

static void tidy_heap(void)
{
	for (int i = 1; i < SPARES; i += 2)
		free(spares[i]);
	while (filler_count)
		free(fillers[--filler_count]);
}

static void put_and_get(MPI_Win window, char *exposed, char *local)
{
	static int seed;

	write_pattern(local, LENGTH, ++seed + rank);
	MPI_Win_fence(0, window);
	MPI_Put(local, LENGTH, MPI_BYTE, next, 0, LENGTH, MPI_BYTE, window);
	MPI_Win_fence(0, window);
	CHECK(has_pattern(exposed, LENGTH, seed + previous));

	write_pattern(exposed, LENGTH, seed + size + rank);
	MPI_Win_fence(0, window);
	MPI_Get(local, LENGTH, MPI_BYTE, next, 0, LENGTH, MPI_BYTE, window);
	MPI_Win_fence(0, window);
	CHECK(has_pattern(local, LENGTH, seed + size + next));
}

static MPI_Win expose(char *memory)
{
	MPI_Win window;

	MPI_Win_create(memory, LENGTH, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	return window;
}

/* Repeats the step until every rank has often enough had new pages at its last buffer's address. */
static void cycle(void (*step)(char *buffer))
{
	uintptr_t given_back = 0;
	int renewals = 0, fewest = 0;

	make_holes();
	for (int round = 0; fewest < CYCLES; round++) {
		char *buffer = grow_heap();
		uintptr_t address = (uintptr_t)buffer;

		CHECK(round < 10 * CYCLES);
		step(buffer);
		renewals += address == given_back;
		given_back = shrink_heap(buffer) ? address : 0;
		MPI_Allreduce(&renewals, &fewest, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
	}
	tidy_heap();
}

static char steady[LENGTH];
static MPI_Win steady_window;

static void use_as_origin(char *buffer)
{
	put_and_get(steady_window, steady, buffer);
}

static void use_as_target(char *buffer)
{
	MPI_Win window = expose(buffer);

	put_and_get(window, buffer, steady);
	MPI_Win_free(&window);
}

void check_stale_heap(void)
{
	steady_window = expose(steady);
	cycle(use_as_origin);
	MPI_Win_free(&steady_window);
}

void check_stale_window(void)
{
	cycle(use_as_target);
}
