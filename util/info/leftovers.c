/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the variables of the providers that weft replaces, and says which of them apply. */
#include <fnmatch.h>

#include "../common/report.h"
#include "findings.h"
#include "survey.h"

/* The first pattern that matches decides. */
static const struct leftover {
	const char *pattern, *cure;
} leftovers[] = {
	{"FI_OFI_RXM_USE_SRX", "For weft, set FI_WEFT_VERBS_SHARED_QUEUE, which is on by default."},
	{"FI_SHM_DISABLE_CMA", "To keep weft from direct copies, set FI_WEFT_SHM_DIRECT_COPY=no."},
	{"FI_@(OFI_RXM|OFI_RXM_MSG|VERBS)_RX_SIZE",
	 "To bound weft's memory for unmatched messages, set FI_WEFT_UNEXPECTED_LIMIT."},
	{"FI_@(VERBS_*|OFI_RXM_*|MR_CACHE_*|SHM_*|UNIVERSE_SIZE)",
	 "weft has no such setting. Keep it only for programs that use another provider."},
};

static bool is_inherited(const char *name)
{
	struct weft_inherited_view view;

	for (size_t i = 0; weft_inherited_view(i, &view); i++)
		if (!strcmp(name, view.name))
			return true;
	return false;
}

void survey_inherited(void)
{
	struct weft_inherited_view view;

	report_group("inherited_settings");
	for (size_t i = 0; weft_inherited_view(i, &view); i++) {
		if (view.use == WEFT_INHERITED_FOLLOWED) {
			report_text(view.name, view.text);
		} else if (view.use == WEFT_INHERITED_OVERRIDDEN) {
			diagnose(WARNING, "ignored-variable", "%s is set, but weft follows %s",
				 view.name, view.own);
			advise("Keep it only for programs that use another provider.");
		} else if (view.use == WEFT_INHERITED_WRONG) {
			diagnose(WARNING, "ignored-variable",
				 "%s is \"%s\", which is wrong, so weft ignores it", view.name,
				 view.text);
			advise("Correct it, or set %s.", view.own);
		}
	}
	report_close();
}

void check_leftover(const char *name)
{
	if (is_inherited(name))
		return;
	for (size_t i = 0; i < WEFT_COUNT(leftovers); i++) {
		if (fnmatch(leftovers[i].pattern, name, FNM_EXTMATCH))
			continue;
		diagnose(WARNING, "ignored-variable", "%s is set, but weft ignores it", name);
		advise("%s", leftovers[i].cure);
		return;
	}
}
