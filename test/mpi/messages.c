/* SPDX-License-Identifier: BSD-2-Clause */
/* Point-to-point messages, probes and cancelling. */
#include <stdlib.h>

#include "check.h"

static const int lengths[] = {0, 1, 8, 33, 4 * KIB, 4 * KIB + 1, 20 * KIB, 32 * KIB + 1, 600 * KIB};

static int length_at(int index)
{
	return lengths[index] < LONG_LENGTH ? lengths[index] : LONG_LENGTH;
}

static void check_status(MPI_Status *status, int source, int tag, int length)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	CHECK(status->MPI_SOURCE == source && status->MPI_TAG == tag && count == length);
}

static void pass_round(int length, int distance, bool synchronous)
{
	int to = (rank + distance) % size, from = (rank + size - distance) % size;
	char *out = patterned(length, rank), *in = allocate((size_t)length);
	MPI_Request request;
	MPI_Status status;

	(synchronous ? MPI_Issend : MPI_Isend)(out, length, MPI_BYTE, to, 3, MPI_COMM_WORLD,
					       &request);
	MPI_Recv(in, length, MPI_BYTE, from, 3, MPI_COMM_WORLD, &status);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	check_status(&status, from, 3, length);
	CHECK(has_pattern(in, length, from));
	free(out);
	free(in);
}

/* Every sender's messages must reach a wildcard receive in the order sent. */
static void check_order(void)
{
	enum {
		MESSAGES = 100
	};
	int *expected = allocate((size_t)size * sizeof(int));
	MPI_Status status;

	for (int i = 0; rank && i < MESSAGES; i++)
		MPI_Send(&i, 1, MPI_INT, 0, i % 7, MPI_COMM_WORLD);
	for (int i = 0, number; !rank && i < MESSAGES * (size - 1); i++) {
		MPI_Recv(&number, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
		CHECK(number == expected[status.MPI_SOURCE]++ && status.MPI_TAG == number % 7);
	}
	free(expected);
	MPI_Barrier(MPI_COMM_WORLD);
}

static void check_reversed_tags(void)
{
	enum {
		TAGS = 200
	};
	MPI_Request requests[TAGS];
	int numbers[TAGS], number;

	for (int tag = 0; tag < TAGS; tag++) {
		numbers[tag] = tag * size + rank;
		MPI_Isend(&numbers[tag], 1, MPI_INT, next, tag, MPI_COMM_WORLD, &requests[tag]);
	}
	for (int tag = TAGS; tag--;) {
		MPI_Recv(&number, 1, MPI_INT, previous, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		CHECK(number == tag * size + previous);
	}
	for (int tag = 0; tag < TAGS; tag++)
		MPI_Wait(&requests[tag], MPI_STATUS_IGNORE);
}

static void check_truncation(void)
{
	int out[4] = {1, 2, 3, 4}, in[4] = {0}, class;
	MPI_Request request;
	MPI_Comm tolerant;

	MPI_Comm_dup(MPI_COMM_WORLD, &tolerant);
	MPI_Comm_set_errhandler(tolerant, MPI_ERRORS_RETURN);
	MPI_Isend(out, 4, MPI_INT, next, 0, tolerant, &request);
	MPI_Error_class(MPI_Recv(in, 2, MPI_INT, previous, 0, tolerant, MPI_STATUS_IGNORE), &class);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	CHECK(class == MPI_ERR_TRUNCATE && in[2] == 0);
	MPI_Comm_free(&tolerant);
}

void check_point_to_point(void)
{
	for (int i = 0; i < COUNT(lengths); i++) {
		/* A distance of 0 is a message to oneself. */
		for (int distance = 0; distance < size && distance < 3; distance++)
			pass_round(length_at(i), distance, false);
		pass_round(length_at(i), 1 % size, true);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	check_order();
	check_reversed_tags();
	check_truncation();
}

static void probe_and_receive(int length, bool matched, bool synchronous)
{
	char *out = patterned(length, rank), *in = allocate((size_t)length);
	MPI_Message message;
	MPI_Request request;
	MPI_Status status;
	int found;

	MPI_Iprobe(MPI_ANY_SOURCE, 99, MPI_COMM_WORLD, &found, &status);
	CHECK(!found);
	(synchronous ? MPI_Issend : MPI_Isend)(out, length, MPI_BYTE, next, 5, MPI_COMM_WORLD,
					       &request);
	MPI_Probe(MPI_ANY_SOURCE, 5, MPI_COMM_WORLD, &status);
	check_status(&status, previous, 5, length);
	if (matched) {
		MPI_Mprobe(previous, 5, MPI_COMM_WORLD, &message, &status);
		MPI_Iprobe(previous, 5, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
		CHECK(!found);
		MPI_Mrecv(in, length, MPI_BYTE, &message, MPI_STATUS_IGNORE);
	} else {
		MPI_Recv(in, length, MPI_BYTE, previous, 5, MPI_COMM_WORLD, &status);
	}
	check_status(&status, previous, 5, length);
	CHECK(has_pattern(in, length, previous));
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Barrier(MPI_COMM_WORLD);
	free(out);
	free(in);
}

void check_probes(void)
{
	for (int i = 0; i < COUNT(lengths); i += 2) {
		probe_and_receive(length_at(i), false, false);
		probe_and_receive(length_at(i), true, false);
	}
}

/* A part of its own, because Open MPI 4.1 hangs when MPI_Mrecv takes a synchronous send. */
void check_synchronous_probes(void)
{
	probe_and_receive(8, true, true);
	probe_and_receive(LONG_LENGTH, true, true);
}

void check_cancel(void)
{
	int unused = -1, number = -1, canceled;
	MPI_Request request;
	MPI_Status status;

	MPI_Irecv(&unused, 1, MPI_INT, previous, 8, MPI_COMM_WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &canceled);
	CHECK(canceled);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Sendrecv(&rank, 1, MPI_INT, next, 8, &number, 1, MPI_INT, previous, 8, MPI_COMM_WORLD,
		     &status);
	CHECK(number == previous && unused == -1);
}

/* The barrier's messages must pass more unmatched sends than a transmit queue is deep. */
void check_backlog(void)
{
	enum {
		SENDS = 5000,
		LENGTH = 64 * KIB
	};
	static MPI_Request requests[SENDS];
	char *out = patterned(LENGTH, 0), *in = allocate(LENGTH);

	for (int i = 0; !rank && i < SENDS; i++)
		MPI_Isend(out, LENGTH, MPI_BYTE, size - 1, i, MPI_COMM_WORLD, &requests[i]);
	MPI_Barrier(MPI_COMM_WORLD);
	for (int i = 0; rank == size - 1 && i < SENDS; i++) {
		MPI_Recv(in, LENGTH, MPI_BYTE, 0, i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		CHECK(i % 100 || has_pattern(in, LENGTH, 0));
	}
	for (int i = 0; !rank && i < SENDS; i++)
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
	free(out);
	free(in);
}
