/* SPDX-License-Identifier: BSD-2-Clause */
/* The plug-in's entry point. */
#include "config.h"
#include "objects.h"

/* libfabric writes to this. */
static struct fi_provider provider = {
	.name = "weft",
	.version = FI_VERSION(WEFT_VERSION_MAJOR, WEFT_VERSION_MINOR),
	.getinfo = weft_getinfo,
	.fabric = weft_fabric_open,
};

const struct weft_alias_calls weft_alias_calls = {weft_getinfo_as, weft_fabric_open};

static void clean_up(void)
{
	weft_log_init(NULL);
}

FI_EXT_INI;

/* Runs in every libfabric program, under the core's lock, so it touches no device. */
FI_EXT_INI
{
	/* The core hides a provider from every application that asks for a newer API than this. */
	provider.fi_version = fi_version();
	provider.cleanup = clean_up;
	weft_log_init(&provider);
	weft_settings_declare(&provider);
	return &provider;
}
