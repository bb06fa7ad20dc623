/* SPDX-License-Identifier: BSD-2-Clause */
#include "report.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../common/json.h"
#include "support.h"
#include "tests.h"

#define AFTER_RESULTS "\n], "

static bool progress_is_shown;

void progress_show(const char *activity, size_t item, double fraction)
{
	if (!isatty(STDERR_FILENO))
		return;
	fprintf(stderr, "\r%s %zu: %.0f%%\033[K", activity, item,
		fraction < 1 ? 100 * fraction : 100);
	progress_is_shown = true;
}

void progress_clear(void)
{
	if (progress_is_shown)
		fputs("\r\033[K", stderr);
	progress_is_shown = false;
}

static void print_json_text(const char *key, const char *text)
{
	printf("\"%s\": ", key);
	json_print_string(text);
	fputs(", ", stdout);
}

static void print_setting(const struct report *report, const char *name, uint64_t value)
{
	printf(report->json ? "\"%s\": %" PRIu64 ", " : ", %s %" PRIu64, name, value);
}

static void print_plan(const struct report *report, const struct plan *plan)
{
	unsigned features = tests[plan->test].features;

	print_setting(report, "ranks", plan->ranks);
	if (features & TAKES_WINDOW)
		print_setting(report, "window", plan->window);
	if (plan->idle)
		print_setting(report, "idle", plan->idle);
	if (plan->more)
		fputs(report->json ? "\"more\": true, " : ", FI_MORE", stdout);
	if (plan->unexpected)
		fputs(report->json ? "\"unexpected\": true, " : ", unexpected", stdout);
	if (plan->masked)
		fputs(report->json ? "\"masked\": true, " : ", masked", stdout);
}

void report_prepare(const struct options *options)
{
	if (options->json && !options->listen.text)
		json_start("{\"results\": [], ");
}

void report_begin(struct report *report, const struct options *options, const struct fi_info *info)
{
	const char *test = tests[options->plan.test].name, *provider = info->fabric_attr->prov_name;
	char version[32];

	*report = (struct report){.json = options->json};
	snprintf(version, sizeof(version), "%u.%u", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
	if (report->json) {
		putchar('{');
		print_json_text("test", test);
		print_json_text("provider", provider);
		print_json_text("domain", info->domain_attr->name);
		print_json_text("libfabric", version);
	} else {
		printf("# %s: provider %s, domain %s, libfabric %s", test, provider,
		       info->domain_attr->name, version);
	}
	print_plan(report, &options->plan);
	puts(report->json ? "\"results\": [" : "");
	if (report->json)
		json_commit(AFTER_RESULTS);
}

static void print_json_row(const struct figure *figures, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		printf("%s\"%s\": ", i ? ", " : "  {", figures[i].name);
		if (isfinite(figures[i].value))
			printf("%.10g", figures[i].value);
		else
			fputs("null", stdout);
	}
	putchar('}');
}

static int column_width(const struct figure *figure)
{
	return (int)clamp(strlen(figure->name), 10, 40) + 1;
}

static void print_headings(const struct figure *figures, size_t count)
{
	for (size_t i = 0; i < count; i++)
		printf(" %*s", column_width(&figures[i]), figures[i].name);
	putchar('\n');
}

static void print_table_row(const struct figure *figures, size_t count)
{
	for (size_t i = 0; i < count; i++)
		printf(" %*.*f", column_width(&figures[i]), figures[i].decimals, figures[i].value);
	putchar('\n');
}

void report_row(struct report *report, const struct figure *figures, size_t count)
{
	progress_clear();
	if (report->json) {
		fputs(report->rows ? ",\n" : "", stdout);
		print_json_row(figures, count);
		json_commit(AFTER_RESULTS);
	} else {
		if (!report->rows)
			print_headings(figures, count);
		print_table_row(figures, count);
		fflush(stdout);
	}
	report->rows++;
}

void report_end(const struct report *report)
{
	if (report->json) {
		puts("\n]}");
		json_commit(NULL);
	}
	if (fflush(stdout) || ferror(stdout))
		fail("cannot write the results: %s", strerror(errno));
}
