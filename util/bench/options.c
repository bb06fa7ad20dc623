/* SPDX-License-Identifier: BSD-2-Clause */
/* The command line. */
#include "options.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "support.h"
#include "tests.h"
#include "values.h"

static const char help[] =
	"\nOptions:\n"
	"  -p, --provider NAME     such as weft, shm or 'tcp;ofi_rxm' (default: libfabric's first)\n"
	"  -d, --domain NAME       a domain that fi_info lists (default: the first)\n"
	"  -s, --sizes LIST        bytes, such as 8,4KiB or 8..1M, which doubles\n"
	"  -t, --duration TIME     for each line of results, such as 2s (default: 250ms)\n"
	"  -w, --window N          operations in flight (default: 64)\n"
	"  -n, --ranks N           processes, for many-to-one, first-message and memory\n"
	"      --more              post all but the last send of a window with FI_MORE\n"
	"      --fresh             write each cache line before a send, and read it after a receive\n"
	"      --idle N            latency: connect N more endpoints first, and leave them idle\n"
	"      --depths LIST       match: tags outstanding (default: 1,10,100,1000)\n"
	"      --unexpected        match: the messages arrive before their receives\n"
	"      --masked            match: receives ignore a tag bit, as Open MPI's do\n"
	"      --count N           addresses to insert (100000), messages to step through (200),\n"
	"                          all-to-alls of each size (1), threads (2), or endpoints (300)\n"
	"      --peers N           step: so many endpoints send in turn\n"
	"  -c, --cpus LIST         pin ranks to these in turn, such as 0,2 or 0-3 (default: all)\n"
	"  -g, --gpu N             keep this host's buffers on that CUDA device\n"
	"  -l, --listen HOST:PORT  serve one run of --connect, which chooses the test\n"
	"  -C, --connect HOST:PORT run against --listen there, instead of forking here\n"
	"      --timeout TIME      give up when nothing happens for so long (default: 60s; 0: never)\n"
	"  -j, --json              print JSON instead of a table\n"
	"  -h, --help              print this text\n"
	"  -V, --version           print the version\n";

enum {
	MORE = 256,
	FRESH,
	IDLE,
	DEPTHS,
	UNEXPECTED,
	MASKED,
	ITEM_COUNT,
	PEERS,
	TIMEOUT
};

static const struct option long_options[] = {
	{"provider", required_argument, NULL, 'p'},
	{"domain", required_argument, NULL, 'd'},
	{"sizes", required_argument, NULL, 's'},
	{"duration", required_argument, NULL, 't'},
	{"window", required_argument, NULL, 'w'},
	{"ranks", required_argument, NULL, 'n'},
	{"more", no_argument, NULL, MORE},
	{"fresh", no_argument, NULL, FRESH},
	{"idle", required_argument, NULL, IDLE},
	{"depths", required_argument, NULL, DEPTHS},
	{"unexpected", no_argument, NULL, UNEXPECTED},
	{"masked", no_argument, NULL, MASKED},
	{"count", required_argument, NULL, ITEM_COUNT},
	{"peers", required_argument, NULL, PEERS},
	{"cpus", required_argument, NULL, 'c'},
	{"gpu", required_argument, NULL, 'g'},
	{"listen", required_argument, NULL, 'l'},
	{"connect", required_argument, NULL, 'C'},
	{"timeout", required_argument, NULL, TIMEOUT},
	{"json", no_argument, NULL, 'j'},
	{"help", no_argument, NULL, 'h'},
	{"version", no_argument, NULL, 'V'},
	{0},
};

static _Noreturn void print_help(void)
{
	puts("Usage: weft_bench [OPTION...] [TEST]\n\n"
	     "Measures a libfabric provider's RDM endpoints, and checks the payloads.\n\nTests:");
	for (size_t i = 0; i < test_count; i++)
		printf("  %-15s%s\n", tests[i].name, tests[i].summary);
	fputs(help, stdout);
	command_exit_after_printing();
}

/* Returns the feature that the test must have for the option to mean anything. */
static unsigned set_in_plan(struct plan *plan, int option, const char *value)
{
	switch (option) {
	case 's':
		value_sizes("--sizes", value, &plan->sizes);
		return TAKES_SIZES;
	case 't':
		plan->duration_ns = value_duration("--duration", value);
		return TAKES_DURATION;
	case 'w':
		plan->window = value_number("--window", value);
		return TAKES_WINDOW;
	case 'n':
		plan->ranks = value_number("--ranks", value);
		return TAKES_RANKS;
	case MORE:
		plan->more = true;
		return TAKES_MORE;
	case FRESH:
		plan->fresh = true;
		return TAKES_FRESH;
	case IDLE:
		plan->idle = value_number("--idle", value);
		return TAKES_IDLE;
	case PEERS:
		plan->peers = value_number("--peers", value);
		return TAKES_PEERS;
	case DEPTHS:
		value_numbers("--depths", value, &plan->depths);
		return TAKES_DEPTHS;
	case UNEXPECTED:
		plan->unexpected = true;
		return TAKES_DEPTHS;
	case MASKED:
		plan->masked = true;
		return TAKES_DEPTHS;
	default:
		plan->count = value_number("--count", value);
		return TAKES_COUNT;
	}
}

static uint64_t require_range(const char *what, uint64_t value, uint64_t least, uint64_t most)
{
	if (value < least || value > most)
		fail_usage("%s must be from %" PRIu64 " to %" PRIu64 ", not %" PRIu64, what, least,
			   most, value);
	return value;
}

static bool set_for_host(struct options *options, int option, const char *value)
{
	switch (option) {
	case 'p':
		options->provider = value;
		return true;
	case 'd':
		options->domain = value;
		return true;
	case 'c':
		value_cpus("--cpus", value, &options->cpus);
		return true;
	case 'g':
		options->gpu = (int)require_range("--gpu", value_number("--gpu", value), 0, 255);
		return true;
	case 'l':
		value_place("--listen", value, &options->listen);
		return true;
	case 'C':
		value_place("--connect", value, &options->connect);
		return true;
	case TIMEOUT:
		options->timeout_ns = value_time_limit("--timeout", value);
		return true;
	case 'j':
		options->json = true;
		return true;
	default:
		return false;
	}
}

/* NULL if there is no such option. */
static const char *option_name(int option)
{
	const struct option *entry = long_options;

	while (entry->name && entry->val != option)
		entry++;
	return entry->name;
}

static int next_option(int argc, char **argv)
{
	int option = getopt_long(argc, argv, ":p:d:s:t:w:n:c:g:l:C:jhV", long_options, NULL);

	if (option == 'h')
		print_help();
	if (option == 'V')
		command_print_version("weft_bench");
	if (option == ':')
		fail_usage("%s needs a value", argv[optind - 1]);
	if (option == '?' && option_name(optopt))
		fail_usage("--%s takes no value", option_name(optopt));
	if (option == '?' && optopt)
		fail_usage("unknown option: -%c", optopt);
	if (option == '?')
		fail_usage("unknown option: %s", argv[optind - 1]);
	return option;
}

/* Returns the name of the test, or NULL, so that its defaults can come before the options. */
static const char *named_test(int argc, char **argv)
{
	const char *name;

	while (next_option(argc, argv) != -1)
		continue;
	if (argc - optind > 1)
		fail_usage("name one test, not both %s and %s", argv[optind], argv[optind + 1]);
	name = argv[optind];
	optind = 0;
	return name;
}

static void set_defaults(struct plan *plan, const char *name)
{
	const struct test *test;

	while (strcasecmp(tests[plan->test].name, name) != 0)
		if (++plan->test == test_count)
			fail_usage("no test is called \"%s\"", name);
	test = &tests[plan->test];
	value_sizes("--sizes", test->sizes, &plan->sizes);
	value_numbers("--depths", test->features & TAKES_DEPTHS ? "1,10,100,1000" : "1",
		      &plan->depths);
	plan->duration_ns = value_duration("--duration", "250ms");
	plan->window = test->features & TAKES_WINDOW ? 64 : 1;
	plan->ranks = test->ranks;
	plan->peers = 1;
	plan->count = test->count ? test->count : 1;
}

void options_parse(struct options *options, int argc, char **argv)
{
	const char *name = named_test(argc, argv);
	const struct test *test;
	int option;

	*options =
		(struct options){.timeout_ns = value_time_limit("--timeout", "60s"), .gpu = NO_GPU};
	set_defaults(&options->plan, name ? name : tests[0].name);
	test = &tests[options->plan.test];
	while ((option = next_option(argc, argv)) != -1) {
		if (set_for_host(options, option, optarg))
			continue;
		if (!(set_in_plan(&options->plan, option, optarg) & test->features))
			fail_usage("--%s does not apply to %s", option_name(option), test->name);
		name = test->name;
	}
	if (options->listen.text && (name || options->connect.text))
		fail_usage("with --listen, the other host chooses the test and its options");
	if (options->connect.text && test->ranks == 1)
		fail_usage("%s runs in one process, so it takes no --connect", test->name);
	plan_validate(&options->plan);
}

static void require_each(const char *what, const struct list *list, uint64_t least, uint64_t most)
{
	require_range("a list's length", list->length, 1, LIST_LIMIT);
	for (size_t i = 0; i < list->length; i++)
		require_range(what, list->items[i], least, most);
}

void plan_validate(const struct plan *plan)
{
	const struct test *test;

	require_range("the test's number", plan->test, 0, test_count - 1);
	test = &tests[plan->test];
	require_each("a size", &plan->sizes, 0, 1 << 30);
	require_each("a depth", &plan->depths, 1, 1 << 20);
	require_range("--window", plan->window, 1, 1 << 16);
	require_range("--count", plan->count, 1, test->features & NEEDS_THREADS ? 256 : 1 << 23);
	require_range("--peers", plan->peers, 1, 1 << 14);
	require_range("--idle", plan->idle, 0, test->features & TAKES_IDLE ? 1 << 14 : 0);
	if (test->features & TAKES_RANKS)
		require_range("--ranks", plan->ranks, 2, 1024);
	else
		require_range("--ranks", plan->ranks, test->ranks, test->ranks);
}

uint64_t list_largest(const struct list *list)
{
	uint64_t largest = 0;

	for (size_t i = 0; i < list->length; i++)
		if (list->items[i] > largest)
			largest = list->items[i];
	return largest;
}
