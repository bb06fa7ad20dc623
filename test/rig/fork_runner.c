/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Usage: PROGRAM [PATTERN...]
 *
 * Runs Criterion tests, two at a time and each in a forked child, in place of Criterion's own
 * runner. That one executes the program anew for each test, which takes an emulated guest seconds,
 * and maps memory where ThreadSanitizer forbids it. A test runs if it matches every pattern.
 */
#include <criterion/criterion.h>
#include <criterion/stats.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define JOBS 2
#define TIME_LIMIT_S 300

/* A test that merely calls exit(0) has not passed. */
#define PASSED 99
#define SKIPPED 77

/* The linker marks the sections in which Criterion's macros list what they define. */
extern struct criterion_test *first_test[] __asm__("__start_cr_tst"),
	*past_tests[] __asm__("__stop_cr_tst");
extern struct criterion_suite *first_suite[] __asm__("__start_cr_sts"),
	*past_suites[] __asm__("__stop_cr_sts");

static struct job {
	pid_t pid;
	time_t started;
	char name[256];
} jobs[JOBS];

static unsigned passes, failures;

/* In the child. */
static struct criterion_test_extra_data fixture;
static bool expectation_failed;

void criterion_internal_test_setup(void)
{
	if (fixture.init)
		fixture.init();
}

void criterion_internal_test_main(void (*body)(void))
{
	body();
}

void criterion_internal_test_teardown(void)
{
	if (fixture.fini)
		fixture.fini();
}

void cri_asserts_passed_incr(void)
{
}

void criterion_send_assert(struct criterion_assert_stats *assertion)
{
	fprintf(stderr, "%s:%u: %s\n", assertion->file, assertion->line, assertion->message);
	expectation_failed = true;
}

void criterion_abort_test(void)
{
	_exit(1);
}

void criterion_skip_test(const char *reason, ...)
{
	fprintf(stderr, "[SKIP] %s\n", reason);
	_exit(SKIPPED);
}

static void run_in_child(const struct criterion_test *test)
{
	for (struct criterion_suite **suite = first_suite; suite < past_suites; suite++)
		if (*suite && !strcmp((*suite)->name, test->category))
			fixture = *(*suite)->data;
	if (test->data->init)
		fixture.init = test->data->init;
	if (test->data->fini)
		fixture.fini = test->data->fini;
	alarm(TIME_LIMIT_S);
	test->test();
	exit(expectation_failed ? 1 : PASSED);
}

static struct job *job_of(pid_t pid)
{
	for (struct job *job = jobs; job < jobs + JOBS; job++)
		if (job->pid == pid)
			return job;
	return NULL;
}

static bool await_a_job(void)
{
	int status;
	pid_t pid = wait(&status);
	struct job *job = pid > 0 ? job_of(pid) : NULL;
	bool passed;

	if (!job)
		return false;
	job->pid = 0;
	if (WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED)
		return true;
	passed = WIFEXITED(status) && WEXITSTATUS(status) == PASSED;
	printf("[%s] %s (%ld s)\n", passed ? "PASS" : "FAIL", job->name, time(NULL) - job->started);
	if (WIFSIGNALED(status))
		printf("       It ended by a signal: %s\n", strsignal(WTERMSIG(status)));
	++*(passed ? &passes : &failures);
	return true;
}

static void start_if_chosen(const struct criterion_test *test, char *const patterns[])
{
	struct job *job;

	while (!(job = job_of(0)))
		await_a_job();
	snprintf(job->name, sizeof(job->name), "%s/%s", test->category, test->name);
	for (; *patterns; patterns++)
		if (fnmatch(*patterns, job->name, FNM_EXTMATCH))
			return;
	fflush(stdout);
	job->started = time(NULL);
	job->pid = fork();
	if (!job->pid)
		run_in_child(test);
	if (job->pid < 0)
		abort();
}

int main(int argc, char **argv)
{
	for (struct criterion_test **test = first_test; test < past_tests; test++)
		if (*test)
			start_if_chosen(*test, argv + (argc > 0));
	while (await_a_job())
		continue;
	printf("[====] Synthesis: Tested: %u | Passing: %u | Failing: %u\n", passes + failures,
	       passes, failures);
	return failures || !passes;
}
