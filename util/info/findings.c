/* SPDX-License-Identifier: BSD-2-Clause */
#include "findings.h"

#include <err.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "../common/json.h"
#include "../common/report.h"

static struct finding {
	enum severity severity;
	const char *id;
	char problem[512], cure[512];
} * findings;

static size_t count;

void diagnose(enum severity severity, const char *id, const char *format, ...)
{
	va_list arguments;

	findings = reallocarray(findings, count + 1, sizeof(*findings));
	if (!findings) {
		json_fail("out of memory");
		errx(EXIT_FAILURE, "out of memory");
	}
	findings[count] = (struct finding){.severity = severity, .id = id};
	va_start(arguments, format);
	vsnprintf(findings[count++].problem, sizeof(findings->problem), format, arguments);
	va_end(arguments);
}

void advise(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(findings[count - 1].cure, sizeof(findings->cure), format, arguments);
	va_end(arguments);
}

bool found_error(void)
{
	for (size_t i = 0; i < count; i++)
		if (findings[i].severity == ERROR)
			return true;
	return false;
}

void report_findings(void)
{
	report_list("findings");
	for (size_t i = 0; i < count; i++) {
		report_group(NULL);
		report_text("id", findings[i].id);
		report_text("severity", findings[i].severity == ERROR ? "error" : "warning");
		report_text("problem", findings[i].problem);
		report_text("cure", findings[i].cure);
		report_close();
	}
	report_close();
}
