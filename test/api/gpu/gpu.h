/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the tests of device memory share. test/hmem runs them once for each path that a long
 * transfer can take. One whose name starts with on_the_double_ cannot run on a real driver.
 */
#ifndef WEFT_TEST_API_GPU_H
#define WEFT_TEST_API_GPU_H

#include "../../../util/common/gpu.h"
#include "../../rig/cuda/control.h"
#include "../support/window.h"

#define ALL_ON_GPU (SOURCES_ON_GPU | DESTINATIONS_ON_GPU)

/* The headers of libfabric 1.17 lack it. */
#define OPT_CUDA_API_PERMITTED (FI_OPT_XPU_TRIGGER + 1)

/* Too long to be pushed, and several times a stage. */
#define GPU_LENGTH (600 * KIB + 5)

static inline enum fi_weft_device_path tested_path(void)
{
	const char *name = getenv("WEFT_TEST_GPU_PATH");

	cr_assert(name, "test/hmem runs this test");
	if (!strcmp(name, "staged"))
		return FI_WEFT_DEVICE_STAGED;
	return over_verbs() ? FI_WEFT_DEVICE_NIC : FI_WEFT_DEVICE_IPC;
}

static inline uint64_t bytes_by(enum fi_weft_device_path path)
{
	return stats_of(a.ep).device[path].bytes + stats_of(b.ep).device[path].bytes;
}

/* Since a and b were opened, their long transfers have taken only this path. */
static inline void expect_path(enum fi_weft_device_path taken)
{
	for (unsigned path = FI_WEFT_DEVICE_STAGED; path < FI_WEFT_DEVICE_PATH_COUNT; path++)
		cr_assert(path == taken ? bytes_by(path) >= GPU_LENGTH : !bytes_by(path),
			  "path %u has carried %zu bytes, and %u was to", path,
			  (size_t)bytes_by(path), taken);
	expect_transport(a.ep);
}

/* Sends new bytes from a to b, and checks them. */
static inline void carry(void *from, void *to, size_t length)
{
	static unsigned seed;

	fill(from, length, ++seed);
	OK(fi_recv(b.ep, to, length, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_send(a.ep, from, length, NULL, a.peer, NULL));
	cr_assert_eq(expect_entry(b.rx).len, length);
	expect_pattern(to, length, seed);
	expect_entry(a.tx);
}

static inline void carry_long(void)
{
	carry(patterned(GPU_LENGTH, 0), blank(GPU_LENGTH), GPU_LENGTH);
}

static inline int permit_cuda(struct node *node, bool is_permitted)
{
	return fi_setopt(&node->ep->fid, FI_OPT_ENDPOINT, OPT_CUDA_API_PERMITTED, &is_permitted,
			 sizeof(is_permitted));
}

static inline int set_p2p(struct node *node, int mode)
{
	return fi_setopt(&node->ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, sizeof(mode));
}

/* For the driver's calls that need the first GPU's context. */
static inline void enter_context(void)
{
	CUcontext context;

	OK(DRIVER(cuDevicePrimaryCtxRetain)(&context, 0));
	OK(DRIVER(cuCtxSetCurrent)(context));
}

static inline void open_gpu_pair(struct options options)
{
	place_payloads(ALL_ON_GPU);
	open_pair(options);
}

#endif
