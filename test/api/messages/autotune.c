/* SPDX-License-Identifier: BSD-2-Clause */
/* On one host, a long message takes the ring or the kernel's copy, whichever has been faster. */
#include <sys/uio.h>

#include "../support/buffers.h"
#include "../support/ledger.h"

SUITE(autotune);

/* Hundreds of times what the ring takes, so that the machine's speed does not decide. */
#define HANDICAP_US 50000

static unsigned kernel_copies;

static ssize_t slow_kernel_copy(pid_t process, const struct iovec *here, unsigned long here_count,
				const struct iovec *there, unsigned long there_count,
				unsigned long flags)
{
	kernel_copies++;
	usleep(HANDICAP_US);
	return process_vm_readv(process, here, here_count, there, there_count, flags);
}

Test(autotune, over_shm_a_slow_kernel_copy_is_tried_and_then_avoided)
{
	const unsigned messages = 40;
	const char *out = patterned(BUFFER_SIZE, 1);

	open_warm_pair((struct options){0});
	redirect("process_vm_readv", slow_kernel_copy);
	for (unsigned i = 0; i < messages; i++)
		send_from(out);
	cr_assert_gt(kernel_copies, 0);
	cr_assert_lt(kernel_copies, messages / 2);
}
