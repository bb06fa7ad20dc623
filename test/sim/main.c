/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs each seed in a process of its own. One that fails is run again, to print its trace. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ledger.h"
#include "weft/core/name.h"

static const char usage[] =
	"Usage: simulator [tcp] FIRST_SEED COUNT | [tcp] trace SEED | scenes SEEDS | crowd ENDPOINTS\n";

static bool passes(void (*run)(unsigned), unsigned argument, uint64_t seed, bool is_traced)
{
	int status;

	fflush(stdout);
	pid_t child = fork();
	if (!child) {
		world_start(seed, is_traced);
		run(argument);
		fflush(stdout);
		_exit(0);
	}
	return child > 0 && waitpid(child, &status, 0) == child && !status;
}

static void run_random_job(WEFT_UNUSED unsigned argument)
{
	run_job();
}

/* Each seed goes to each of the variants of the run. */
static int run_seeds(void (*run)(unsigned), unsigned variants, uint64_t first, uint64_t count)
{
	for (uint64_t seed = first; seed < first + count; seed++) {
		for (unsigned variant = 0; variant < variants; variant++) {
			if (passes(run, variant, seed, false))
				continue;
			passes(run, variant, seed, true);
			printf("seed %llu has failed\n", (unsigned long long)seed);
			return 1;
		}
	}
	printf("%llu seeds have passed\n", (unsigned long long)count);
	return 0;
}

int main(int count, char **words)
{
	hosts_have_sockets = count > 1 && !strcmp(words[1], "tcp");
	words += hosts_have_sockets;
	count -= hosts_have_sockets;
	uint64_t number = count == 3 ? strtoull(words[2], NULL, 10) : 0;

	if (!number) {
		fputs(usage, stderr);
		return 2;
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	processes_prepare();
	/* Otherwise libcrypto would start anew for each seed. */
	weft_job_key_derive(&(struct weft_job_key){0}, "", 1);
	if (!strcmp(words[1], "trace"))
		return !passes(run_random_job, 0, number, true);
	if (!strcmp(words[1], "crowd"))
		return !passes(run_crowd, (unsigned)number, 1, false);
	if (!strcmp(words[1], "scenes"))
		return run_seeds(run_scene, scene_count, 1, number);
	return run_seeds(run_random_job, 1, strtoull(words[1], NULL, 10), number);
}
