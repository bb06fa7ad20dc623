/* SPDX-License-Identifier: BSD-2-Clause */
/* Shows each setting, and finds the FI_WEFT_* variables that are wrong or that nothing reads. */
#include <ctype.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "../common/report.h"
#include "findings.h"
#include "survey.h"

#define PREFIX "FI_WEFT_"
#define NAME_SIZE 64
#define MAX_TYPOS 3

bool load_settings(struct weft_settings *settings)
{
	/* libfabric files a setting under its provider, and the plug-in's own may be absent. */
	static struct fi_provider stand_in = {.name = "weft"};

	weft_settings_declare(&stand_in);
	return !weft_settings_load(settings);
}

/* Levenshtein's distance, without regard to case. The known name is shorter than NAME_SIZE. */
static size_t count_typos(const char *given, const char *known)
{
	size_t row[NAME_SIZE], length = strlen(known);

	for (size_t i = 0; i <= length; i++)
		row[i] = i;
	for (; *given; given++) {
		size_t diagonal = row[0]++;

		for (size_t i = 1; i <= length; i++) {
			size_t replaced =
				diagonal + (toupper((unsigned char)*given) != known[i - 1]);

			diagonal = row[i];
			row[i] = weft_min(replaced, weft_min(row[i], row[i - 1]) + 1);
		}
	}
	return row[length];
}

static void check_name(const char *name)
{
	char known[NAME_SIZE], closest[NAME_SIZE] = "";
	size_t fewest = MAX_TYPOS + 1;
	struct weft_setting_view view;

	for (size_t i = 0; weft_setting_view(i, &view); i++) {
		size_t typos;

		snprintf(known, sizeof(known), PREFIX "%s", view.name);
		if (!strcmp(name, known))
			return;
		typos = count_typos(name, known);
		if (typos < fewest) {
			fewest = typos;
			memcpy(closest, known, sizeof(closest));
		}
	}
	if (!*closest && strncasecmp(name, PREFIX, strlen(PREFIX)) != 0)
		return;
	diagnose(WARNING, "unknown-variable", "%s is set, but is not one of weft's settings", name);
	if (*closest)
		advise("Did you mean %s?", closest);
	else
		advise("Unset it. fi_weft(7) lists the settings.");
}

/* Other providers' names, such as FI_NET_TIMEOUT, can be as close to ours as a slip is. */
static void check_names(void)
{
	for (char **entry = environ; *entry; entry++) {
		char name[256];

		snprintf(name, sizeof(name), "%.*s", (int)strcspn(*entry, "="), *entry);
		if (strcasestr(name, "WEFT"))
			check_name(name);
		else
			check_leftover(name);
	}
}

static void diagnose_value(const char *name, const struct weft_setting_view *view)
{
	diagnose(ERROR, "wrong-value", "%s is \"%s\", so weft offers nothing", name, view->text);
	if (view->minimum)
		advise("Set it to %s, and to at least %zu.", view->allowed, view->minimum);
	else
		advise("Set it to %s.", view->allowed);
}

void survey_variables(void)
{
	struct weft_setting_view view;

	report_group("settings");
	for (size_t i = 0; weft_setting_view(i, &view); i++) {
		char name[NAME_SIZE];

		snprintf(name, sizeof(name), PREFIX "%s", view.name);
		/* Reports get pasted into public places. */
		if (view.kind == WEFT_SETTING_KEY)
			report_text(name, view.given ? "(hidden)" : NULL);
		else
			report_text(name, *view.text ? view.text : NULL);
		if (!view.valid)
			diagnose_value(name, &view);
	}
	report_close();
	survey_inherited();
	check_names();
}
