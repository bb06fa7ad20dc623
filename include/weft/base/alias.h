/* SPDX-License-Identifier: BSD-2-Clause */
/* Aliases: the names of other providers, under which weft answers clients that compare names. */
#pragma once

#include <rdma/providers/fi_prov.h>

#include "weft/base/parse.h"

/* The folder of their plug-ins, within that of weft's own. */
#define WEFT_ALIAS_FOLDER "weft-aliases"

/* Of two providers with one name, libfabric takes that with the higher version. */
#define WEFT_ALIAS_MAJOR 999

enum weft_alias_set {
	WEFT_AS_VERBS = 1 << 0,
	WEFT_AS_VERBS_RXM = 1 << 1,
	WEFT_AS_TCP = 1 << 2,
	WEFT_AS_TCP_RXM = 1 << 3,
};

/*
 * Whoever names verbs gets its RDM endpoints from rxm. And libfabric lists a layered name only with
 * its core provider, which would otherwise be the real one.
 */
static inline bool weft_parse_aliases(struct weft_span text, uint64_t *set)
{
	static const struct weft_word words[] = {
		{"none", 0},
		{"verbs", WEFT_AS_VERBS | WEFT_AS_VERBS_RXM},
		{"verbs;ofi_rxm", WEFT_AS_VERBS | WEFT_AS_VERBS_RXM},
		{"tcp", WEFT_AS_TCP},
		{"tcp;ofi_rxm", WEFT_AS_TCP | WEFT_AS_TCP_RXM},
		{NULL, 0}};

	return weft_parse_set(words, text, set);
}

/* What libweft-fi.so exports to those plug-ins. `aliases` are the ones that the caller has. */
struct weft_alias_calls {
	int (*getinfo)(unsigned aliases, uint32_t version, const char *node, const char *service,
		       uint64_t flags, const struct fi_info *hints, struct fi_info **info);
	int (*fabric)(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context);
};

extern __attribute__((visibility("default"))) const struct weft_alias_calls weft_alias_calls;
