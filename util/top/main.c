/* SPDX-License-Identifier: BSD-2-Clause */
/* weft_top: what this host's processes do with weft, and what one of them waits for. */
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "../common/command.h"
#include "../common/json.h"
#include "../common/report.h"
#include "top.h"
#include "weft/base/parse.h"

#define SHORTEST_INTERVAL_NS 10000000
#define HOME_AND_CLEAR "\033[H\033[J"

static const char usage[] =
	"Usage: weft_top [--json | --prometheus] [--interval TIME] [--once] [PID]\n"
	"Lists this host's processes that use weft, or shows what one of them waits for.\n\n"
	"  PID                  show this process's endpoints, peers, queues, events and findings\n"
	"  -j, --json           print one JSON object\n"
	"  -p, --prometheus     print the counters in Prometheus's text format\n"
	"  -i, --interval TIME  the time over which the list's rates are taken (default 1s)\n"
	"  -1, --once           print the list once, also on a terminal\n"
	"  -h, --help           print this text\n"
	"  -V, --version        print the version\n";

struct options {
	enum {
		TEXT,
		JSON,
		PROMETHEUS
	} format;
	uint64_t interval_ns;
	bool once;
	pid_t pid; /* 0 for all. */
};

static _Noreturn void fail_usage(void)
{
	fputs(usage, stderr);
	exit(EXIT_USAGE);
}

static uint64_t parse_interval(const char *text)
{
	uint64_t interval_ns;

	if (!weft_parse_time(weft_span_of(text), &interval_ns) ||
	    interval_ns < SHORTEST_INTERVAL_NS)
		errx(EXIT_USAGE,
		     "--interval takes a time from 10ms on, such as 2 or 500ms, not \"%s\"", text);
	return interval_ns;
}

static pid_t parse_pid(const char *text)
{
	char *end;
	long pid = strtol(text, &end, 10);

	if (pid <= 0 || pid > INT_MAX || end[strspn(end, " \t\r\n")])
		errx(EXIT_USAGE, "\"%s\" is not a process id; weft_top alone lists them", text);
	return (pid_t)pid;
}

static struct options parse_options(int argc, char **argv)
{
	static const struct option known[] = {{"json", no_argument, NULL, 'j'},
					      {"prometheus", no_argument, NULL, 'p'},
					      {"interval", required_argument, NULL, 'i'},
					      {"once", no_argument, NULL, '1'},
					      {"help", no_argument, NULL, 'h'},
					      {"version", no_argument, NULL, 'V'},
					      {0}};
	struct options options = {.interval_ns = 1000000000};

	for (int option; (option = getopt_long(argc, argv, "jpi:1hV", known, NULL)) != -1;) {
		switch (option) {
		case 'j':
		case 'p':
			if (options.format == (option == 'j' ? PROMETHEUS : JSON))
				errx(EXIT_USAGE, "choose either --json or --prometheus");
			options.format = option == 'j' ? JSON : PROMETHEUS;
			break;
		case 'i':
			options.interval_ns = parse_interval(optarg);
			break;
		case '1':
			options.once = true;
			break;
		case 'h':
			fputs(usage, stdout);
			command_exit_after_printing();
		case 'V':
			command_print_version("weft_top");
		default:
			fail_usage();
		}
	}
	if (argc - optind > 1)
		fail_usage();
	options.pid = optind < argc ? parse_pid(argv[optind]) : 0;
	return options;
}

static _Noreturn void fail_to_see(pid_t pid, int error)
{
	char message[128];

	snprintf(message, sizeof(message), "process %d %s", pid,
		 error == ESRCH	    ? "does not exist"
		 : error == ENODATA ? "has no weft domain open, or one of a weft before 0.9"
		 : error == EACCES  ? "is not yours to inspect; its own user and root may"
				    : strerror(error));
	json_fail(message);
	errx(EXIT_FAILURE, "%s", message);
}

static void sample_one(struct processes *processes, pid_t pid)
{
	int error = processes_add(processes, pid);

	processes_sample(processes);
	if (!processes->count)
		fail_to_see(pid, error ? error : ESRCH);
	if (processes->items->state != OTHER_VERSION)
		board_take_events(processes->items);
	find_findings(processes->items);
}

static void sample_all(struct processes *processes)
{
	struct processes earlier = *processes;

	FOR_EACH(struct process, process, &earlier)
		board_detach(process);
	*processes = (struct processes){0};
	processes_find(processes);
	processes_sample(processes);
	processes_inherit(processes, &earlier);
	processes_free(&earlier);
}

static void sample_after(struct processes *processes, uint64_t interval_ns)
{
	nanosleep(&(struct timespec){(time_t)(interval_ns / 1000000000),
				     (long)(interval_ns % 1000000000)},
		  NULL);
	sample_all(processes);
}

static _Noreturn void watch(struct processes *processes, uint64_t interval_ns)
{
	for (;; sample_after(processes, interval_ns)) {
		struct winsize window = {0};

		ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
		fputs(HOME_AND_CLEAR, stdout);
		print_table(processes, window.ws_row ? window.ws_row : SIZE_MAX);
		if (fflush(stdout))
			command_exit_after_printing();
	}
}

/* Each process takes a descriptor. */
static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

int main(int argc, char **argv)
{
	struct options options = parse_options(argc, argv);
	struct processes processes = {0};

	raise_descriptor_limit();
	if (options.format == JSON)
		report_start("{\"processes\": [], ");
	if (options.pid)
		sample_one(&processes, options.pid);
	else
		sample_all(&processes);
	if (!options.pid && options.format == TEXT && !options.once && isatty(STDOUT_FILENO))
		watch(&processes, options.interval_ns);
	if (!options.pid && options.format != PROMETHEUS && processes.count)
		sample_after(&processes, options.interval_ns);

	if (options.format == JSON)
		print_json(&processes, options.pid);
	else if (options.format == PROMETHEUS)
		print_prometheus(&processes);
	else if (options.pid)
		print_details(processes.items);
	else
		print_table(&processes, SIZE_MAX);
	processes_free(&processes);
	command_exit_after_printing();
}
