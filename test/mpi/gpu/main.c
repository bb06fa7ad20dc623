/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Usage: gpu [aware]
 *
 * Two ranks pass device buffers. It starts CUDA after MPI_Init, and resets the device before
 * MPI_Finalize. With "aware" it also does what needs an MPI that was built for CUDA.
 */
#include <mpi.h>
#include <stdio.h>

#include "../../../util/common/gpu.h"
#include "../../rig/cuda/control.h"

#define LONGEST (1 << 20)

static int rank, peer;
static unsigned char host[LONGEST], *out, *in;

static void require(bool condition, const char *what)
{
	if (condition)
		return;
	fprintf(stderr, "rank %d: %s\n", rank, what);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static unsigned char byte_of(int index, int seed)
{
	return (unsigned char)((index * 7 + index / 251 + seed) % 15);
}

static void fill(int length, int seed)
{
	for (int i = 0; i < length; i++)
		host[i] = byte_of(i, seed + rank);
	require(gpu_copy(out, host, (size_t)length), "cannot fill a buffer");
}

static void verify(int length, int seed, const char *what)
{
	require(gpu_copy(host, in, (size_t)length), "cannot read a buffer");
	for (int i = 0; i < length; i++)
		require(host[i] == byte_of(i, seed + peer), what);
}

static void start_cuda(void)
{
	CUcontext context;
	const char *fault = gpu_choose(0);

	require(!fault, fault);
	require(!DRIVER(cuDevicePrimaryCtxRetain)(&context, 0) && !DRIVER(cuCtxSetCurrent)(context),
		"no context");
}

static void exchange(int length)
{
	fill(length, 1);
	MPI_Sendrecv(out, length, MPI_BYTE, peer, 0, in, length, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
		     MPI_STATUS_IGNORE);
	verify(length, 1, "MPI_Sendrecv");
}

static void probe_and_receive(int length)
{
	MPI_Request send;
	MPI_Message message;

	fill(length, 3);
	MPI_Isend(out, length, MPI_BYTE, peer, 1, MPI_COMM_WORLD, &send);
	MPI_Mprobe(peer, 1, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
	MPI_Mrecv(in, length, MPI_BYTE, &message, MPI_STATUS_IGNORE);
	MPI_Wait(&send, MPI_STATUS_IGNORE);
	verify(length, 3, "MPI_Mrecv");
}

static void reduce(int length)
{
	fill(length, 5);
	MPI_Allreduce(out, in, length, MPI_UNSIGNED_CHAR, MPI_SUM, MPI_COMM_WORLD);
	require(gpu_copy(host, in, (size_t)length), "cannot read a buffer");
	for (int i = 0; i < length; i++)
		require(host[i] == byte_of(i, 5) + byte_of(i, 6), "MPI_Allreduce");
}

int main(int argc, char **argv)
{
	static const int lengths[] = {8, 3000, 40000, LONGEST};

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	peer = !rank;
	require(!DOUBLE(uses) || !DOUBLE(uses)("Init"), "MPI_Init has started CUDA");
	start_cuda();
	for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++) {
		out = gpu_allocate((size_t)lengths[i], false);
		in = gpu_allocate((size_t)lengths[i], false);
		require(out && in, "no device memory");
		exchange(lengths[i]);
		probe_and_receive(lengths[i]);
		if (argc > 1)
			reduce(lengths[i]);
		require(gpu_free(out) && gpu_free(in), "cannot free");
	}
	MPI_Barrier(MPI_COMM_WORLD);
	require(!DRIVER(cuDevicePrimaryCtxReset_v2)(0), "cannot reset");
	return MPI_Finalize();
}
