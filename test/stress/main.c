/* SPDX-License-Identifier: BSD-2-Clause */
/* Usage: stress-test FIRST_SEED SEEDS STEPS */
#include <fcntl.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "stress.h"

/* Below the ports that anyone is given by chance, so that a successor finds its own free. */
#define LOWEST_PORT 12000
#define HIGHEST_PORT 20000

#define PATIENCE_MS 20000

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

struct plan plan;

static pid_t pids[RANKS];
static unsigned lives;

/* Each ends when all of a rank's descriptors are closed, also in a worker that has yet to run. */
static int pulses[RANKS];

/* Only the parent has the end to write to, and closes it when the seed is over. */
static int lifeline[2];

void fail(const char *condition, const char *file, int line)
{
	static const char *const shapes[] = {"RDM", "shared RDM", "scalable", "MSG", "shared MSG"};

	printf("seed %u (%s), rank %d: %s:%d: failed: %s\n", plan.seed, shapes[plan.shape], self.id,
	       file, line, condition);
	if (self.id != NOBODY)
		list_operations();
	fflush(stdout);
	_exit(1);
}

uint64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

/* The parent is the more patient, since a rank can say what it is waiting for. */
bool is_stuck(void)
{
	static uint64_t activity, since_us;
	uint64_t patience_ms =
		(PATIENCE_MS + 5 * (uint64_t)plan.timeout_ms) * (self.id == NOBODY ? 2 : 1);

	if (!since_us || activity != ledger->activity) {
		activity = ledger->activity;
		since_us = now_us();
	}
	return now_us() - since_us > patience_ms * 1000;
}

void await_end_of_seed(void)
{
	char nothing;

	CHECK(!read(lifeline[0], &nothing, 1));
}

static void start_rank(int id, unsigned life)
{
	int ends[2];

	ledger->activity++;
	CHECK(!pipe(ends));
	pids[id] = fork();
	CHECK(pids[id] >= 0);
	self.pulse = ends[1];
	if (pids[id]) {
		pulses[id] = ends[0];
		close(ends[1]);
		return;
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	close(lifeline[1]);
	if (plan.second_host && id % 2)
		CHECK(!setns(open(plan.second_host, O_RDONLY), CLONE_NEWNET));
	run_rank(id, life);
	exit(0);
}

/* No region is direct on Soft-iWARP, so under provider keys the agent makes all progress. */
static bool sleeper_is_served(void)
{
	const char *driver = getenv("DRIVER");

	return plan.provider_keys && driver && !strcmp(driver, "siw");
}

static void choose_plan(void)
{
	plan.shape = (enum shape)(plan.seed % SHAPES);
	plan.provider_keys = below(2);
	plan.closes = below(8);
	plan.min_multi_recv = below(2) ? 64 : MAX_LENGTH;
	plan.episode_step = (unsigned)below(plan.steps);
	plan.sleeper = !is_connected_shape() && !below(3) ? some_rank() : NOBODY;
	plan.sleeper_is_greeted = plan.sleeper != NOBODY && below(2) && !sleeper_is_served();
	plan.quitter = plan.flooder = plan.starved = NOBODY;

	int *const parts[] = {&plan.quitter, &plan.flooder, &plan.starved};
	uint64_t episode = below(10);
	if (episode < COUNT(parts))
		*parts[episode] = some_rank();
	/* A sanitizer cannot live within a limit on its address space. */
	if (SANITIZED)
		plan.starved = NOBODY;
}

static void choose_settings(void)
{
	bool roomy = below(2) || plan.flooder != NOBODY || plan.starved != NOBODY;
	char timeout[32];

	snprintf(timeout, sizeof(timeout), "%ums", plan.timeout_ms);
	setenv("FI_WEFT_TIMEOUT", timeout, 1);
	/* The sleeper's agent would accept the send that is to be canceled. */
	setenv("FI_WEFT_AGENT", plan.sleeper_is_greeted ? "no" : "yes", 1);
	setenv("FI_WEFT_LINGER", below(2) ? "2ms" : "50ms", 1);
	setenv("FI_WEFT_UNEXPECTED_LIMIT", roomy ? "64M" : "32K", 1);
	setenv("FI_WEFT_SHM_DIRECT_COPY", below(3) ? "yes" : "no", 1);
	setenv("FI_WEFT_VERBS_SHARED_QUEUE", below(2) ? "yes" : "no", 1);
	setenv("FI_WEFT_VERBS_MAX_TRANSFER", below(2) ? "1G" : "16K", 1);
	setenv("FI_WEFT_CACHE_ENTRIES", below(2) ? "1024" : "2", 1);
}

static void bury(int id)
{
	char nothing;

	CHECK(!read(pulses[id], &nothing, 1));
	close(pulses[id]);
	pids[id] = 0;
}

/* Returns whether any rank still runs. */
static bool watch_ranks(void)
{
	bool running = false;

	usleep(200);
	for (int id = 0, status; id < RANKS; id++) {
		if (pids[id] && waitpid(pids[id], &status, WNOHANG)) {
			bool ended_well = WIFEXITED(status) && !WEXITSTATUS(status);

			/* Others that are stuck too get to say why. */
			if (!ended_well)
				sleep(1);
			CHECK(ended_well);
			bury(id);
		}
		running |= pids[id] != 0;
	}
	return running;
}

static void stop_rank(int id)
{
	int status;

	kill(pids[id], SIGSTOP);
	CHECK(waitpid(pids[id], &status, WUNTRACED) == pids[id] && WIFSTOPPED(status));
}

/* It is stopped first, so that it does not write to its card meanwhile. */
static void kill_rank(int id, bool for_good)
{
	struct card *card = &ledger->cards[id];

	stop_rank(id);
	card->listening = card->done = false;
	card->was_killed = true;
	for (int slot = 0; slot < SLOTS; slot++)
		begin_closing((struct place){id, slot}, WHOLE);
	kill(pids[id], SIGKILL);
	CHECK(waitpid(pids[id], NULL, 0) == pids[id]);
	bury(id);
	for (int slot = 0; slot < SLOTS; slot++)
		end_closing((struct place){id, slot}, WHOLE);
	ledger->tally.kills++;
	if (id == plan.flooder)
		ledger->gate_open = true;
	card->gone = for_good;
	if (!for_good)
		start_rank(id, ++lives);
}

static void inject_fault(int id, bool may_be_final)
{
	if (below(2)) {
		kill_rank(id, may_be_final && below(2));
		return;
	}
	stop_rank(id);
	usleep(some_pause_us());
	kill(pids[id], SIGCONT);
}

/* At most one rank goes for good, and none in a seed with a famine. */
static void inject_faults(void)
{
	bool one_may_go = plan.quitter == NOBODY && plan.starved == NOBODY;
	unsigned step = 0;

	for (int id = 0; id < RANKS; id++)
		AWAIT_BY(watch_ranks(), ledger->cards[id].started);
	if (plan.sleeper != NOBODY && one_may_go && !below(3)) {
		kill_rank(plan.sleeper, true);
		one_may_go = false;
	}
	ledger->sleeper_may_wake = true;
	for (uint64_t left = below(MAX_KILLS + 1); left--;) {
		int id = some_rank();

		step += (unsigned)below((plan.steps - step) / (left + 1) + 1);
		if (id == plan.quitter || ledger->cards[id].gone)
			continue;
		AWAIT_BY(watch_ranks(), ledger->cards[id].steps >= step);
		inject_fault(id, one_may_go && !left);
	}
	ledger->faults_over = true;
}

static void run_seed(void)
{
	memset(ledger, 0, offsetof(struct ledger, activity));
	seed_choices(plan.seed);
	choose_plan();
	choose_settings();
	CHECK(!pipe(lifeline));
	lives = 0;
	for (int id = 0; id < RANKS; id++)
		start_rank(id, 0);
	inject_faults();
	AWAIT_BY((void)0, !watch_ranks());
	close(lifeline[0]);
	close(lifeline[1]);
	/* The ranks' workers have become our children. */
	while (wait(NULL) > 0)
		continue;
	audit_messages();
}

/* A UDP port, which weft does not use, keeps other runs of this test off the ports from it on. */
static unsigned reserve_ports(void)
{
	int lock = socket(AF_INET, SOCK_DGRAM, 0);
	struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};

	for (unsigned port = LOWEST_PORT;; port += RANKS * SLOTS) {
		CHECK(port < HIGHEST_PORT);
		name.sin_port = htons((in_port_t)port);
		if (!bind(lock, (struct sockaddr *)&name, sizeof(name)))
			return port;
	}
}

static void set_up(unsigned steps)
{
	const char *transports = getenv("FI_WEFT_TRANSPORTS");

	/* Each failure is written in one piece, and apart from the log. */
	setvbuf(stdout, NULL, _IOFBF, BUFSIZ);
	ledger = mmap(NULL, sizeof(*ledger), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	CHECK(ledger != MAP_FAILED && !prctl(PR_SET_CHILD_SUBREAPER, 1));
	plan.steps = steps;
	plan.first_port = reserve_ports();
	plan.is_networked = transports && strcmp(transports, "shm") != 0;
	plan.is_emulated = transports && !strcmp(transports, "verbs");
	plan.second_host = getenv("SECOND_NETWORK");
	/* On one host only an absent peer times out, but a slow kernel can look like a dead host.
	 */
	plan.timeout_ms = plan.is_emulated ? 8000 : plan.is_networked ? 1000 : 100;
}

int main(int argc, char **argv)
{
	unsigned numbers[3] = {0};

	for (int i = 1; i < argc && i <= 3; i++)
		numbers[i - 1] = (unsigned)strtoul(argv[i], NULL, 10);
	if (argc != 4 || numbers[2] < 2 || numbers[2] > MAX_STEPS) {
		fprintf(stderr, "Usage: stress-test FIRST_SEED SEEDS STEPS, with 2 to %d steps\n",
			MAX_STEPS);
		return 2;
	}
	set_up(numbers[2]);
	for (plan.seed = numbers[0]; plan.seed < numbers[0] + numbers[1]; plan.seed++)
		run_seed();

	const struct tally *tally = &ledger->tally;
	printf("%u seeds of %u steps on %d ranks agree with the ledger\n", numbers[1], numbers[2],
	       RANKS);
	printf("%" PRIu64 " sends and accesses, of which %" PRIu64 " failed and %" PRIu64
	       " were canceled; %" PRIu64 " closes, %" PRIu64 " forks, %" PRIu64 " kills, %" PRIu64
	       " wake-ups\n",
	       tally->operations, tally->failures, tally->cancels, tally->closes, tally->forks,
	       tally->kills, tally->wakeups);
	return 0;
}
