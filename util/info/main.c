/* SPDX-License-Identifier: BSD-2-Clause */
/* weft_info: what weft sees on this host, what it would do, and what stands in its way. */
#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "../common/command.h"
#include "../common/report.h"
#include "findings.h"
#include "survey.h"

static const char usage[] =
	"Usage: weft_info [--json] [HOST]\n"
	"       eval \"$(weft_info --env [--as NAMES])\"\n"
	"Shows what weft sees on this host, and the cure for what stands in its way.\n\n"
	"  HOST                     also show the route, domain and transport for this destination\n"
	"  -j, --json               print one JSON object\n"
	"      --env                only print the shell commands that make each MPI use weft\n"
	"      --as NAMES           with --env, also answer as verbs, 'verbs;ofi_rxm' or tcp,\n"
	"                           with commas between several\n"
	"      --milliseconds TIME  only print a time such as 2min in milliseconds, for scripts\n"
	"  -h, --help               print this text\n"
	"  -V, --version            print the version\n\n"
	"The exit status is 0 if weft is usable, and 1 if not.\n";

/* eval succeeds if it is given nothing. */
static _Noreturn void fail_usage(bool is_for_eval)
{
	if (is_for_eval)
		puts("false");
	fputs(usage, stderr);
	exit(EXIT_USAGE);
}

static _Noreturn void print_milliseconds(const char *text)
{
	size_t milliseconds;

	if (!weft_setting_parse(WEFT_SETTING_DURATION, text, &milliseconds))
		errx(EXIT_USAGE, "\"%s\" is not a time such as 10, 10s or 500ms", text);
	printf("%zu\n", milliseconds);
	command_exit_after_printing();
}

/* Returns whether the report is to be JSON. */
static bool parse_options(int argc, char **argv)
{
	static const struct option options[] = {{"json", no_argument, NULL, 'j'},
						{"env", no_argument, NULL, 'e'},
						{"as", required_argument, NULL, 'a'},
						{"milliseconds", required_argument, NULL, 'm'},
						{"help", no_argument, NULL, 'h'},
						{"version", no_argument, NULL, 'V'},
						{0}};
	const char *aliases = NULL;
	bool json = false, env = false, is_wrong = false;

	for (int option; (option = getopt_long(argc, argv, "jhV", options, NULL)) != -1;) {
		switch (option) {
		case 'j':
			json = true;
			break;
		case 'e':
			env = true;
			break;
		case 'a':
			is_wrong |= aliases != NULL;
			aliases = optarg;
			break;
		case 'm':
			print_milliseconds(optarg);
		case 'h':
			fputs(usage, stdout);
			command_exit_after_printing();
		case 'V':
			command_print_version("weft_info");
		default:
			is_wrong = true;
		}
	}
	if (is_wrong || (env ? optind < argc : argc - optind > 1 || aliases))
		fail_usage(env);
	if (env)
		print_environment(aliases);
	return json;
}

static void survey(const char *host)
{
	struct weft_settings settings = {0};
	struct weft_ports ports = {0}, interfaces = {0};
	bool valid;

	survey_plug_in();
	valid = load_settings(&settings);
	survey_variables();
	/* weft chooses nothing under a wrong setting, so there is nothing more to show. */
	if (!valid)
		return;
	if (settings.transports & WEFT_VERBS)
		survey_ports(&settings, &ports);
	if (settings.transports & WEFT_TCP)
		survey_interfaces(&settings, &interfaces);
	if (settings.transports != WEFT_SHM)
		diagnose_choice(&settings, &ports, &interfaces);
	bool uses_verbs = ports.usable;
	free(ports.entries);
	free(interfaces.entries);
	report_list("transports");
	if (settings.transports & WEFT_SHM)
		report_text(NULL, "shm");
	if (uses_verbs)
		report_text(NULL, "verbs");
	if (settings.transports & WEFT_TCP)
		report_text(NULL, "tcp");
	report_close();
	survey_process(&settings, uses_verbs);
	survey_gpus(&settings, uses_verbs);
	survey_offers(survey_aliases(&settings));
	if (host)
		survey_route(host, &settings, uses_verbs);
}

int main(int argc, char **argv)
{
	command_restore_signals();
	report_start(parse_options(argc, argv) ? "{\"usable\": false, " : NULL);
	survey(argv[optind]);
	report_findings();
	report_flag("usable", !found_error());
	report_finish();
	if (fflush(stdout) || ferror(stdout))
		errx(EXIT_FAILURE, "cannot write the report");
	return found_error() ? EXIT_FAILURE : EXIT_SUCCESS;
}
