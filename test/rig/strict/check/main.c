/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Usage: strict-check ADDRESS
 *
 * Runs the cases for the profile in WEFT_STRICT_PROFILE, on the device with that IPv4 address.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define PATIENCE_S 60
#define ANNOUNCEMENT "on purpose: "

void give_up(const char *expected, const char *file, int line)
{
	fprintf(stderr, "%s:%d: expected %s (%s)\n", file, line, expected, strerror(errno));
	_exit(EXIT_FAILURE);
}

void announce_violation(void)
{
	fputs(ANNOUNCEMENT, stderr);
}

/* Returns the wait status of the case's process. */
static int run_apart(const struct check *check, char *output, size_t size)
{
	int ends[2], status;
	size_t length = 0;
	ssize_t count;
	pid_t pid;

	MUST(!pipe(ends));
	pid = fork();
	MUST(pid >= 0);
	if (!pid) {
		dup2(ends[1], STDERR_FILENO);
		alarm(PATIENCE_S);
		check->run();
		_exit(EXIT_SUCCESS);
	}
	close(ends[1]);
	while ((count = read(ends[0], output + length, size - 1 - length)) > 0)
		length += (size_t)count;
	output[length] = '\0';
	close(ends[0]);
	MUST(waitpid(pid, &status, 0) == pid);
	return status;
}

static bool passes(const struct check *check)
{
	char output[4096];
	int status = run_apart(check, output, sizeof(output));
	const char *report = strstr(output, ANNOUNCEMENT);
	bool passed = !status;

	if (check->report)
		passed = WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT && report &&
			 strstr(report, check->report);
	printf("%s %s %s", passed ? "ok" : "FAILED", check->name, *output ? output : "\n");
	fflush(stdout);
	return passed;
}

static bool all_pass(const struct check *checks, const char *profile)
{
	bool passed = true;

	for (const struct check *check = checks; check->name; check++)
		if (!strcmp(check->profile, profile))
			passed &= passes(check);
	return passed;
}

int main(int argc, char **argv)
{
	const char *profile = getenv("WEFT_STRICT_PROFILE");
	bool passed;

	host.sin_family = AF_INET;
	if (argc != 2 || !profile || inet_pton(AF_INET, argv[1], &host.sin_addr) != 1) {
		fputs("Usage: WEFT_STRICT_PROFILE=NAME strict-check ADDRESS\n", stderr);
		return 2;
	}
	/* This loads the drivers once for all cases, and refuses an unknown profile. */
	ibv_free_device_list(ibv_get_device_list(NULL));
	passed = all_pass(violations, profile);
	passed &= all_pass(behaviours, profile);
	return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
