/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A self-checking MPI program, in parts that the command line chooses.
 * Any number of ranks will do.
 */
#ifndef WEFT_TEST_MPI_CHECK_H
#define WEFT_TEST_MPI_CHECK_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

#define KIB 1024
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))

extern int rank, size, next, previous;

/* Set by --quick, for emulated machines. */
extern bool quick;

/* A length that takes a rendezvous on every transport, and how often a contended step repeats. */
#define LONG_LENGTH (quick ? 96 * KIB : 1024 * KIB)
#define ROUNDS (quick ? 4 : 40)

_Noreturn void fail(const char *condition, const char *file, int line);

void *allocate(size_t length);

/* The bytes depend on the position and the seed. */
void write_pattern(void *buffer, int length, int seed);
void *patterned(int length, int seed);
bool has_pattern(const void *buffer, int length, int seed);

void check_point_to_point(void);
void check_backlog(void);
void check_probes(void);
void check_synchronous_probes(void);
void check_cancel(void);
void check_datatypes(void);
void check_collectives(void);
void check_nonblocking_collectives(void);
void check_threads(void);
void check_active(void);
void check_passive(void);
void check_dynamic(void);
void check_vanishing(void);
void check_atomics(void);
void check_own_swap(void);
void check_remap(void);
void check_stale_heap(void);
void check_stale_window(void);
void check_unmatched(void);
void check_shared(void);
void check_spawn(void);
void check_stuck(void);

/* What both sides of a spawn do with each other. */
void greet(MPI_Comm others);

#endif
