/* SPDX-License-Identifier: BSD-2-Clause */
/* Lengths beyond 32 bits. This takes 4 GiB of memory, so it is run apart from the other suites. */
#include <sys/mman.h>

#include "../support/window.h"

SUITE(huge);

#define LENGTH (4096 * MIB + 1)

/*
 * A prime number of 64 KiB blocks, so that an offset that wraps at a power
 * of two finds other bytes.
 */
#define PERIOD (251 * (64 * KIB))

static char *reserve(void)
{
	char *bytes = mmap(NULL, LENGTH + PERIOD, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	cr_assert_neq(bytes, MAP_FAILED);
	madvise(bytes, LENGTH, MADV_HUGEPAGE);
	return bytes;
}

/* The same pages over and over, which costs no memory. */
static char *repeating_source(void)
{
	int file = memfd_create("period", 0);
	char *bytes = reserve();

	OK(ftruncate(file, PERIOD));
	for (size_t offset = 0; offset < LENGTH; offset += PERIOD)
		cr_assert_neq(mmap(bytes + offset, PERIOD, PROT_READ | PROT_WRITE,
				   MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0),
			      MAP_FAILED);
	close(file);
	return bytes;
}

static void expect_copy(const char *copy, const char *source)
{
	cr_assert(!memcmp(copy, source, LENGTH), "the copy differs");
	expect_blank(copy + LENGTH, 4 * KIB);
}

Test(huge, a_message_a_write_and_a_read_of_4_gib_and_a_byte_arrive_whole)
{
	char *out = repeating_source(), *in = reserve();

	open_route(RDM_CALLER_KEYS, (struct options){0});
	fill(out, PERIOD, 1);
	OK(fi_recv(b.ep, in, LENGTH + 1, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_send(a.ep, out, LENGTH, NULL, a.peer, NULL));
	cr_assert_eq(expect_entry(b.rx).len, LENGTH);
	expect_entry(a.tx);
	expect_copy(in, out);

	fill(out, PERIOD, 2);
	post_rma(out, LENGTH, open_window(in, LENGTH, FI_REMOTE_WRITE), 0,
		 FI_WRITE | FI_REMOTE_CQ_DATA);
	cr_assert_eq(expect_entry(b.rx).len, LENGTH);
	expect_entry(a.tx);
	expect_copy(in, out);

	fill(out, PERIOD, 3);
	post_rma(in, LENGTH, open_window(out, LENGTH, FI_REMOTE_READ), 0, FI_READ);
	expect_entry(a.tx);
	expect_copy(in, out);
}
