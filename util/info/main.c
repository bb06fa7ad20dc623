/* SPDX-License-Identifier: BSD-2-Clause */
/* weft_info: what weft sees on this host, what it would do, and what stands in its way. */
#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "findings.h"
#include "report.h"
#include "survey.h"

#define EXIT_USAGE 2

static _Noreturn void usage(int status)
{
	fputs("Usage: weft_info [--json] [HOST]\n"
	      "Shows what weft sees on this host, and the cure for what stands in its way.\n\n"
	      "  HOST        also show the route, domain and transport for this destination\n"
	      "  -j, --json  print one JSON object\n"
	      "  -h, --help  print this text\n\n"
	      "The exit status is 0 if weft is usable, and 1 if not.\n",
	      status ? stderr : stdout);
	exit(status);
}

static void survey(const char *host)
{
	struct weft_settings settings = {0};
	bool valid, uses_verbs = false;

	survey_plug_in();
	valid = load_settings(&settings);
	survey_variables();
	/* weft chooses nothing under a wrong setting, so there is nothing more to show. */
	if (!valid)
		return;
	if (settings.transports & WEFT_VERBS)
		uses_verbs = survey_ports(&settings);
	report_list("transports");
	if (settings.transports & WEFT_SHM)
		report_text(NULL, "shm");
	if (uses_verbs)
		report_text(NULL, "verbs");
	report_close();
	survey_process(&settings, uses_verbs);
	survey_offers();
	if (host)
		survey_route(host, &settings);
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{"json", no_argument, NULL, 'j'}, {"help", no_argument, NULL, 'h'}, {0}};
	bool json = false;

	for (int option; (option = getopt_long(argc, argv, "jh", options, NULL)) != -1;) {
		if (option != 'j')
			usage(option == 'h' ? EXIT_SUCCESS : EXIT_USAGE);
		json = true;
	}
	if (argc - optind > 1)
		usage(EXIT_USAGE);
	report_start(json);
	survey(argv[optind]);
	report_findings();
	report_flag("usable", !found_error());
	report_finish();
	if (fflush(stdout) || ferror(stdout))
		errx(EXIT_FAILURE, "cannot write the report");
	return found_error() ? EXIT_FAILURE : EXIT_SUCCESS;
}
