/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs each seed in a process of its own. One that fails is run again, to print its trace. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ledger.h"

static const char usage[] = "Usage: simulator FIRST_SEED COUNT | trace SEED | crowd ENDPOINTS\n";

static bool passes(uint64_t seed, bool is_traced, unsigned crowd)
{
	int status;

	fflush(stdout);
	pid_t child = fork();
	if (!child) {
		world_start(seed, is_traced);
		if (crowd)
			run_crowd(crowd);
		else
			run_job();
		fflush(stdout);
		_exit(0);
	}
	return child > 0 && waitpid(child, &status, 0) == child && !status;
}

static int run_seeds(uint64_t first, uint64_t count)
{
	for (uint64_t seed = first; seed < first + count; seed++) {
		if (passes(seed, false, 0))
			continue;
		passes(seed, true, 0);
		printf("seed %llu has failed\n", (unsigned long long)seed);
		return 1;
	}
	printf("%llu seeds have passed\n", (unsigned long long)count);
	return 0;
}

int main(int count, char **words)
{
	uint64_t number = count == 3 ? strtoull(words[2], NULL, 10) : 0;

	if (!number) {
		fputs(usage, stderr);
		return 2;
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	processes_prepare();
	if (!strcmp(words[1], "trace"))
		return !passes(number, true, 0);
	if (!strcmp(words[1], "crowd"))
		return !passes(1, false, (unsigned)number);
	return run_seeds(strtoull(words[1], NULL, 10), number);
}
