/* SPDX-License-Identifier: BSD-2-Clause */
/* On one host, a long message takes the ring or the kernel's copy, whichever has been faster. */
#include <sys/syscall.h>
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

Test(autotune, over_shm_a_setting_pins_the_kernels_copy_although_it_is_slow)
{
	const unsigned messages = 12;
	const char *out = patterned(BUFFER_SIZE, 1);

	setenv("FI_WEFT_SHM_STREAM", " No", 1);
	open_warm_pair((struct options){0});
	redirect("process_vm_readv", slow_kernel_copy);
	for (unsigned i = 0; i < messages; i++)
		send_from(out);
	cr_assert_eq(kernel_copies, messages);
}

Test(autotune, over_shm_every_pinned_way_delivers_each_kind_of_length)
{
	const size_t lengths[] = {8, 1000, 2 * KIB + 1, 8 * KIB, 16 * KIB + 1, 64 * KIB, MIB + 1};
	const char *const names[] = {"FI_WEFT_SHM_STREAM", "FI_WEFT_SHM_NON_TEMPORAL",
				     "FI_WEFT_SHM_DWELL"};

	for (unsigned ways = 0; ways < 1U << COUNT(names); ways++) {
		for (size_t i = 0; i < COUNT(names); i++)
			setenv(names[i], ways >> i & 1 ? "yes" : "no", 1);
		open_route(RDM_CALLER_KEYS, (struct options){0});
		for (size_t i = 0; i < COUNT(lengths); i++) {
			char *in = blank(lengths[i]);

			transfer(patterned(lengths[i], ways), in, lengths[i]);
			expect_pattern(in, lengths[i], ways);
			expect_round_trip(open_window(in, lengths[i], READ_WRITE), lengths[i],
					  ways + 1);
		}
		close_all();
	}
}

Test(autotune, over_shm_a_write_that_is_pushed_needs_neither_its_initiator_nor_the_kernel)
{
	open_route(RDM_CALLER_KEYS, (struct options){0});
	deny_system_call(SYS_process_vm_readv);
	struct window window = open_window(blank(LONG_LENGTH), LONG_LENGTH, READ_WRITE);
	char *out = patterned(LONG_LENGTH, 1);
	post_rma(out, LONG_LENGTH, window, 0, FI_WRITE);
	a.paused = true;
	AWAIT(!memcmp(window.bytes, out, LONG_LENGTH));
	a.paused = false;
	expect_entry(a.tx);
}
