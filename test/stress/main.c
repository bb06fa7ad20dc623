/* SPDX-License-Identifier: BSD-2-Clause */
/* Usage: stress FIRST_SEED SEEDS STEPS */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stress.h"

#define PATIENCE_S 300

struct rank self = {.id = -1};

void fail(const char *condition, const char *file, int line)
{
	fprintf(stderr, "seed %u, rank %d: %s:%d: failed: %s\n", self.plan.seed, self.id, file,
		line, condition);
	_exit(1);
}

static pid_t start_rank(int id, bool reborn, struct plan plan, struct ledger *ledger)
{
	pid_t pid = fork();

	CHECK(pid >= 0);
	if (pid)
		return pid;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(PATIENCE_S);
	run_rank(id, reborn, plan, ledger);
	exit(0);
}

static void choose_settings(void)
{
	setenv("FI_WEFT_UNEXPECTED_LIMIT", below(2) ? "64M" : "32K", 1);
	setenv("FI_WEFT_SHM_DIRECT_COPY", below(3) ? "yes" : "no", 1);
	setenv("FI_WEFT_VERBS_SHARED_QUEUE", below(2) ? "yes" : "no", 1);
	setenv("FI_WEFT_VERBS_MAX_TRANSFER", below(2) ? "1G" : "16K", 1);
	setenv("FI_WEFT_CACHE_ENTRIES", below(2) ? "1024" : "2", 1);
	setenv("FI_WEFT_TIMEOUT", "120", 1);
}

/* No rank ends before the faults are over, so one that has is a failure. */
static void await_step(const struct ledger *ledger, int rank, unsigned step)
{
	while (ledger->steps[rank] < step) {
		CHECK(!waitpid(-1, NULL, WNOHANG));
		usleep(200);
	}
}

static void inject_faults(pid_t pids[RANKS], struct plan plan, struct ledger *ledger)
{
	int stopped = (int)below(RANKS);

	await_step(ledger, stopped, (unsigned)below(plan.steps / 2));
	kill(pids[stopped], SIGSTOP);
	usleep((useconds_t)below(5000));
	kill(pids[stopped], SIGCONT);
	if (plan.kills) {
		await_step(ledger, VICTIM, 1 + (unsigned)below(plan.steps));
		kill(pids[VICTIM], SIGKILL);
		CHECK(waitpid(pids[VICTIM], NULL, 0) == pids[VICTIM]);
		ledger->done[VICTIM] = false;
		pids[VICTIM] = start_rank(VICTIM, true, plan, ledger);
	}
	ledger->faults_over = true;
}

static void run_seed(unsigned seed, unsigned steps)
{
	struct ledger *ledger = mmap(NULL, sizeof(*ledger), PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t pids[RANKS];

	CHECK(ledger != MAP_FAILED);
	seed_choices(seed);
	self.plan = (struct plan){seed, steps, .kills = below(2)};
	choose_settings();
	for (int id = 0; id < RANKS; id++)
		pids[id] = start_rank(id, false, self.plan, ledger);
	inject_faults(pids, self.plan, ledger);
	for (int id = 0, status; id < RANKS; id++)
		CHECK(wait(&status) > 0 && WIFEXITED(status) && !WEXITSTATUS(status));
	munmap(ledger, sizeof(*ledger));
}

int main(int argc, char **argv)
{
	unsigned numbers[3] = {0};

	for (int i = 1; i < argc && i <= 3; i++)
		numbers[i - 1] = (unsigned)strtoul(argv[i], NULL, 10);
	if (argc != 4 || numbers[2] < 2 || numbers[2] > MAX_STEPS) {
		fprintf(stderr, "Usage: stress FIRST_SEED SEEDS STEPS, with 2 to %d steps\n",
			MAX_STEPS);
		return 2;
	}
	for (unsigned seed = numbers[0]; seed < numbers[0] + numbers[1]; seed++)
		run_seed(seed, numbers[2]);
	printf("%u seeds of %u steps on %d ranks agree with the model\n", numbers[1], numbers[2],
	       RANKS);
	return 0;
}
