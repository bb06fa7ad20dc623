/* SPDX-License-Identifier: BSD-2-Clause */
/* Counts by single steps, since virtual machines seldom have the processor's counters. */
#include "cost.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#define TOGGLE SIGUSR1

static void (*traced_body)(size_t size);
static size_t traced_size;

bool toggle_counting(void)
{
	return !raise(TOGGLE);
}

static void run_traced(int socket)
{
	OK(ptrace(PTRACE_TRACEME, 0, NULL, NULL));
	traced_body(traced_size);
	close(socket);
}

static size_t count_instructions(size_t size, size_t limit)
{
	size_t count = 0;
	bool counting = false;
	struct child child;
	int status = 0;

	traced_size = size;
	child = start_child(run_traced);
	while (waitpid(child.pid, &status, 0) == child.pid && WIFSTOPPED(status)) {
		long signal = WSTOPSIG(status);

		counting ^= signal == TOGGLE;
		count += signal == SIGTRAP;
		ptrace(counting && count <= limit ? PTRACE_SINGLESTEP : PTRACE_CONT, child.pid,
		       NULL, signal == TOGGLE || signal == SIGTRAP ? 0 : signal);
	}
	cr_assert(WIFEXITED(status) && WEXITSTATUS(status) == CHILD_SUCCESS,
		  "the child failed with status %#x", status);
	close(child.socket);
	return count;
}

void expect_flat_cost(void (*body)(size_t size), size_t size)
{
	const size_t most = 200000;

	traced_body = body;
	size_t small = count_instructions(size, most), limit = small + small / 2;
	cr_assert(small && small <= most, "%zu instructions at size %zu", small, size);
	size_t large = count_instructions(10 * size, limit);
	cr_assert_leq(large, limit, "%zu instructions at size %zu, and over %zu at ten times that",
		      small, size, limit);
}
