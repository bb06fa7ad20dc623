/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the variables of the providers that weft replaces, which a site may believe to apply. */
#include <fnmatch.h>

#include "findings.h"
#include "survey.h"

/* The first pattern that matches decides. */
static const struct leftover {
	const char *pattern, *cure;
} leftovers[] = {
	{"FI_OFI_RXM_USE_SRX", "For weft, set FI_WEFT_VERBS_SHARED_QUEUE, which is on by default."},
	{"FI_MR_CACHE_MAX_COUNT", "For weft, set FI_WEFT_CACHE_ENTRIES."},
	{"FI_MR_CACHE_MAX_SIZE", "For weft, set FI_WEFT_CACHE_SIZE."},
	{"FI_MR_CACHE_MONITOR", "To turn weft's cache off, set FI_WEFT_CACHE_ENTRIES=0."},
	{"FI_SHM_DISABLE_CMA", "To keep weft from direct copies, set FI_WEFT_SHM_DIRECT_COPY=no."},
	{"FI_VERBS_@(IFACE|DEVICE_NAME|GID_IDX)",
	 "To choose weft's ports, set FI_WEFT_DEVICES. A port's address decides the GID."},
	{"FI_@(OFI_RXM|OFI_RXM_MSG|VERBS)_RX_SIZE",
	 "To bound weft's memory for unmatched messages, set FI_WEFT_UNEXPECTED_LIMIT."},
	{"FI_@(VERBS_*|OFI_RXM_*|MR_CACHE_*|SHM_*|UNIVERSE_SIZE)",
	 "weft has no such setting. Keep it only for programs that use another provider."},
};

void check_leftover(const char *name)
{
	for (size_t i = 0; i < WEFT_COUNT(leftovers); i++) {
		if (fnmatch(leftovers[i].pattern, name, FNM_EXTMATCH))
			continue;
		diagnose(WARNING, "ignored-variable", "%s is set, but weft ignores it", name);
		advise("%s", leftovers[i].cure);
		return;
	}
}
