/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A plug-in that takes another provider's place, and passes each call on to libweft-fi.so. It is
 * built once for each name, with ALIAS_NAME and the ALIAS_CHOICES that end in that name.
 */
#include <dlfcn.h>
#include <rdma/providers/fi_log.h>
#include <stdlib.h>

#include "weft/base/alias.h"

static struct fi_provider provider;

/* libfabric has loaded all plug-ins before it calls any, and never unloads weft's. */
static const struct weft_alias_calls *find_weft(void)
{
	void *weft = dlopen("libweft-fi.so", RTLD_NOW | RTLD_NOLOAD);
	const struct weft_alias_calls *calls = weft ? dlsym(weft, "weft_alias_calls") : NULL;

	if (weft)
		dlclose(weft);
	if (!calls)
		fi_log(&provider, FI_LOG_WARN, FI_LOG_CORE, __func__, __LINE__,
		       "this is an alias of weft's, but FI_PROVIDER_PATH lacks libweft-fi.so\n");
	return calls;
}

static int getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		   const struct fi_info *hints, struct fi_info **info)
{
	const struct weft_alias_calls *weft = find_weft();

	return weft ? weft->getinfo(ALIAS_CHOICES, version, node, service, flags, hints, info)
		    : -FI_ENODATA;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	const struct weft_alias_calls *weft = find_weft();

	return weft ? weft->fabric(attr, fabric, context) : -FI_ENODEV;
}

FI_EXT_INI;

/* With NULL, the real provider keeps its place. */
FI_EXT_INI
{
	const char *setting = getenv("FI_WEFT_AS");
	uint64_t wanted;

	if (!setting || !weft_parse_aliases(weft_span_of(setting), &wanted) ||
	    !(wanted & (ALIAS_CHOICES)))
		return NULL;
	provider = (struct fi_provider){.name = ALIAS_NAME,
					.version = FI_VERSION(WEFT_ALIAS_MAJOR, 0),
					.fi_version = fi_version(),
					.getinfo = getinfo,
					.fabric = open_fabric};
	return &provider;
}
