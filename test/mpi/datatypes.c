/* SPDX-License-Identifier: BSD-2-Clause */
/* Derived datatypes. The gaps in a receive buffer must stay as they were. */
#include <stdlib.h>

#include "check.h"

struct record {
	char letter;
	int unsent;
	double value;
};

static MPI_Datatype strided(int count, int stride)
{
	MPI_Datatype type;

	MPI_Type_vector(count, 1, stride, MPI_INT, &type);
	MPI_Type_commit(&type);
	return type;
}

static void check_strides(int count, int out_stride, int in_stride)
{
	MPI_Datatype out_type = strided(count, out_stride), in_type = strided(count, in_stride);
	int *out = allocate(sizeof(int) * (size_t)count * (size_t)out_stride);
	int *in = allocate(sizeof(int) * (size_t)count * (size_t)in_stride);

	for (int i = 0; i < count * out_stride; i++)
		out[i] = i + rank + 1;
	MPI_Sendrecv(out, 1, out_type, next, 0, in, 1, in_type, previous, 0, MPI_COMM_WORLD,
		     MPI_STATUS_IGNORE);
	for (int i = 0; i < count * in_stride; i++)
		CHECK(in[i] == (i % in_stride ? 0 : i / in_stride * out_stride + previous + 1));
	MPI_Type_free(&out_type);
	MPI_Type_free(&in_type);
	free(out);
	free(in);
}

/* An MPI may pass a few long blocks to the provider as a vector, without packing them. */
static void check_long_blocks(void)
{
	int block = LONG_LENGTH / 2;
	char *out = patterned(2 * block, rank), *in = allocate(3 * (size_t)block);
	const char *expected = out;
	MPI_Datatype type;

	MPI_Type_vector(2, block, 2 * block, MPI_BYTE, &type);
	MPI_Type_commit(&type);
	MPI_Sendrecv(out, 2 * block, MPI_BYTE, next, 0, in, 1, type, previous, 0, MPI_COMM_WORLD,
		     MPI_STATUS_IGNORE);
	write_pattern(out, 2 * block, previous);
	for (int i = 0; i < 3 * block; i++)
		CHECK(in[i] == (i / block == 1 ? 0 : *expected++));
	MPI_Type_free(&type);
	free(out);
	free(in);
}

static void check_records(int count)
{
	struct record *out = allocate(sizeof(*out) * (size_t)count);
	struct record *in = allocate(sizeof(*in) * (size_t)count);
	MPI_Datatype type;

	MPI_Type_create_struct(
		2, (int[]){1, 1},
		(MPI_Aint[]){offsetof(struct record, letter), offsetof(struct record, value)},
		(MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE}, &type);
	MPI_Type_commit(&type);
	for (int i = 0; i < count; i++)
		out[i] = (struct record){(char)('a' + i % 26), 1, i + rank};
	MPI_Sendrecv(out, count, type, next, 0, in, count, type, previous, 0, MPI_COMM_WORLD,
		     MPI_STATUS_IGNORE);
	for (int i = 0; i < count; i++)
		CHECK(in[i].letter == 'a' + i % 26 && !in[i].unsent && in[i].value == i + previous);
	MPI_Type_free(&type);
	free(out);
	free(in);
}

void check_datatypes(void)
{
	const int counts[] = {3, 500, LONG_LENGTH / (int)sizeof(int)};

	for (int i = 0; i < COUNT(counts); i++) {
		check_strides(counts[i], 2, 1);
		check_strides(counts[i], 1, 3);
		check_records(counts[i]);
	}
	check_long_blocks();
}
