/* SPDX-License-Identifier: BSD-2-Clause */
/* Shows the other providers' names under which weft answers, and finds those under which it fails
 * to. */
#include "../common/report.h"
#include "findings.h"
#include "survey.h"
#include "weft/base/alias.h"

static const struct name {
	enum weft_alias_set bit;
	const char *text;
	enum fi_ep_type type;
} names[] = {{WEFT_AS_VERBS, "verbs", FI_EP_MSG},
	     {WEFT_AS_VERBS_RXM, "verbs;ofi_rxm", FI_EP_RDM},
	     {WEFT_AS_TCP, "tcp", FI_EP_RDM},
	     {WEFT_AS_TCP_RXM, "tcp;ofi_rxm", FI_EP_RDM}};

static bool is_answered_by_weft(const struct name *name)
{
	struct fi_info *offers = ask_provider(name->text, name->type, NULL);
	bool is_weft = offers && FI_MAJOR(offers->fabric_attr->prov_version) == WEFT_ALIAS_MAJOR;

	fi_freeinfo(offers);
	return is_weft;
}

bool survey_aliases(const struct weft_settings *settings)
{
	bool answers = false;

	report_list("answers_as");
	for (const struct name *name = names; name < names + WEFT_COUNT(names); name++) {
		if (!(settings->aliases & name->bit))
			continue;
		if (is_answered_by_weft(name)) {
			report_text(NULL, name->text);
			answers = true;
			continue;
		}
		diagnose(WARNING, "alias-not-in-effect",
			 "FI_WEFT_AS has %s, but weft does not answer to that name", name->text);
		advise("Run eval \"$(weft_info --env)\" again. It sets the rest.");
	}
	report_close();
	return answers;
}
