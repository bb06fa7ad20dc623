/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The settings of the providers that weft replaces, which sites already have. One of weft's own
 * takes precedence. A wrong value is passed over, since it may not have stopped its provider.
 */
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

#include "weft/base/log.h"
#include "weft/base/parse.h"
#include "weft/base/settings.h"

#define CORE_PREFIX "FI_"
#define OWN_PREFIX "FI_WEFT_"

static struct fi_provider *weft;

/* Through libfabric, which also has them from its file of settings. */
static const char *text_of(const char *name)
{
	bool is_own = !strncmp(name, OWN_PREFIX, strlen(OWN_PREFIX));
	const char *text = NULL;

	fi_param_get(is_own ? weft : NULL, name + strlen(is_own ? OWN_PREFIX : CORE_PREFIX), &text);
	return text && *text ? text : NULL;
}

bool weft_is_interface(struct weft_span name)
{
	struct if_nameindex *all = if_nameindex();
	bool exists = false;

	for (const struct if_nameindex *one = all; one && one->if_name; one++)
		exists |= weft_span_spells(name, one->if_name);
	if (all)
		if_freenameindex(all);
	return exists;
}

struct weft_span weft_interface_in(const char *text)
{
	struct weft_span rest = weft_span_of(text), name;

	weft_span_cut(&rest, ":", &name);
	return weft_span_trim(name);
}

/* libfabric reads numbers with strtol, so they may be hexadecimal, and -1 is the largest. */
static bool parse_number(const char *text, size_t *value)
{
	char *end;

	if (weft_parse_bytes(weft_span_of(text), value))
		return true;
	*value = weft_min((size_t)strtoll(text, &end, 0), WEFT_PARSE_MAX);
	return end != text;
}

static bool take_verbs_interfaces(struct weft_settings *settings, const char *text)
{
	settings->verbs_interfaces = text;
	return true;
}

static bool take_verbs_devices(struct weft_settings *settings, const char *text)
{
	settings->verbs_devices = text;
	return true;
}

/* One environment often serves hosts whose interfaces differ. */
static bool take_tcp_interface(struct weft_settings *settings, const char *text)
{
	struct weft_span name = weft_interface_in(text);

	if (!weft_is_interface(name) && !weft_span_spells(name, "loopback"))
		return false;
	settings->tcp_interface = text;
	return true;
}

static bool take_gid_index(struct weft_settings *settings, const char *text)
{
	size_t index;

	if (!parse_number(text, &index) || index > UINT8_MAX)
		return false;
	settings->preferred_gid_index = index;
	return true;
}

static bool take_cache_entries(struct weft_settings *settings, const char *text)
{
	size_t count;

	if (!parse_number(text, &count))
		return false;
	settings->cache_entries = count;
	return true;
}

/* To libfabric, 0 is the default. */
static bool take_cache_size(struct weft_settings *settings, const char *text)
{
	size_t size;

	if (!parse_number(text, &size))
		return false;
	settings->cache_size = size ? size : settings->cache_size;
	return true;
}

static bool take_monitor(struct weft_settings *settings, const char *text)
{
	if (weft_span_spells(weft_span_trim(weft_span_of(text)), "disabled"))
		settings->cache_entries = 0;
	return true;
}

/* It takes effect with the upper end. */
static bool check_first_port(WEFT_UNUSED struct weft_settings *settings, const char *text)
{
	return parse_number(text, &(size_t){0});
}

/* An upper end of 0 is no range. */
static bool take_ports(struct weft_settings *settings, const char *text)
{
	const char *lower = text_of("FI_TCP_PORT_LOW_RANGE");
	size_t first = 0, last;

	if (lower && !parse_number(lower, &first))
		first = 0;
	if (!parse_number(text, &last) || last > INT32_MAX || first > weft_min(last, UINT16_MAX))
		return false;
	settings->tcp_ports = last ? weft_min(last, UINT16_MAX) << 16 | weft_max(first, 1) : 0;
	return true;
}

static const struct inherited {
	const char *name, *own;
	bool (*take)(struct weft_settings *settings, const char *text);
} table[] = {
	{"FI_VERBS_IFACE", "FI_WEFT_DEVICES", take_verbs_interfaces},
	{"FI_VERBS_DEVICE_NAME", "FI_WEFT_DEVICES", take_verbs_devices},
	{"FI_VERBS_GID_IDX", "FI_WEFT_VERBS_GID_INDEX", take_gid_index},
	{"FI_MR_CACHE_MAX_COUNT", "FI_WEFT_CACHE_ENTRIES", take_cache_entries},
	{"FI_MR_CACHE_MAX_SIZE", "FI_WEFT_CACHE_SIZE", take_cache_size},
	{"FI_MR_CACHE_MONITOR", "FI_WEFT_CACHE_ENTRIES", take_monitor},
	{"FI_TCP_IFACE", "FI_WEFT_DEVICES", take_tcp_interface},
	{"FI_TCP_PORT_LOW_RANGE", "FI_WEFT_TCP_PORTS", check_first_port},
	{"FI_TCP_PORT_HIGH_RANGE", "FI_WEFT_TCP_PORTS", take_ports},
};

/* libfabric gives a setting only to whoever has defined it, and any name can be the core's. */
void weft_inherited_declare(struct fi_provider *provider)
{
	weft = provider;
	for (size_t i = 0; i < WEFT_COUNT(table); i++)
		fi_param_define(NULL, table[i].name + strlen(CORE_PREFIX), FI_PARAM_STRING,
				"weft follows this too, unless %s is set", table[i].own);
}

static struct weft_inherited_view inherit(const struct inherited *variable,
					  struct weft_settings *settings)
{
	struct weft_inherited_view view = {variable->name, variable->own, text_of(variable->name),
					   WEFT_INHERITED_UNSET};

	if (view.text && text_of(view.own))
		view.use = WEFT_INHERITED_OVERRIDDEN;
	else if (view.text)
		view.use = variable->take(settings, view.text) ? WEFT_INHERITED_FOLLOWED
							       : WEFT_INHERITED_WRONG;
	return view;
}

void weft_settings_inherit(struct weft_settings *settings)
{
	settings->verbs_interfaces = settings->verbs_devices = settings->tcp_interface = NULL;
	settings->preferred_gid_index = WEFT_ANY_INDEX;
	for (size_t i = 0; i < WEFT_COUNT(table); i++) {
		struct weft_inherited_view view = inherit(&table[i], settings);

		if (view.use == WEFT_INHERITED_WRONG)
			weft_warn(FI_LOG_CORE, "%s is \"%s\", which is wrong, so it is ignored",
				  view.name, view.text);
	}
}

bool weft_inherited_view(size_t index, struct weft_inherited_view *view)
{
	if (index < WEFT_COUNT(table))
		*view = inherit(&table[index], &(struct weft_settings){0});
	return index < WEFT_COUNT(table);
}
