/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_WEFT_DEVICES: names with commas between them, of which those after a ^ are excluded. */
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "internal.h"
#include "weft/base/parse.h"

struct cursor {
	struct weft_span rest, name;
	bool excluding;
};

static struct cursor start(const char *devices)
{
	return (struct cursor){.rest = weft_span_of(devices)};
}

static bool next_name(struct cursor *cursor)
{
	while (cursor->rest.length) {
		weft_span_cut(&cursor->rest, ",", &cursor->name);
		cursor->excluding |= weft_span_take(&cursor->name, '^');
		cursor->name = weft_span_trim(cursor->name);
		if (cursor->name.length)
			return true;
	}
	return false;
}

static bool is_called(const struct weft_port *port, struct weft_span name)
{
	char numbered[sizeof(port->name)];

	snprintf(numbered, sizeof(numbered), "%s:%u", port->device, port->number);
	return weft_span_spells(name, port->interface) ||
	       (*port->device &&
		(weft_span_spells(name, port->device) || weft_span_spells(name, numbered)));
}

static bool includes_any(const char *devices)
{
	struct cursor cursor = start(devices);

	return next_name(&cursor) && !cursor.excluding;
}

/* verbs takes lists of prefixes, but the whole name of an interface stands for that alone. */
static bool is_listed(const char *name, const char *prefixes, bool is_interface)
{
	for (struct cursor cursor = start(prefixes); next_name(&cursor);)
		if (!strncasecmp(name, cursor.name.start, cursor.name.length) &&
		    (!name[cursor.name.length] || !is_interface || !weft_is_interface(cursor.name)))
			return true;
	return false;
}

static bool is_inherited_choice(const struct weft_port *port, const struct weft_settings *settings)
{
	if (!*port->device)
		return weft_port_suits_tcp_provider(port, settings);
	return (!settings->verbs_interfaces ||
		is_listed(port->interface, settings->verbs_interfaces, true)) &&
	       (!settings->verbs_devices ||
		is_listed(port->device, settings->verbs_devices, false));
}

bool weft_port_is_chosen(const struct weft_port *port, const struct weft_settings *settings)
{
	bool chosen = !includes_any(settings->devices) && is_inherited_choice(port, settings);

	for (struct cursor cursor = start(settings->devices); next_name(&cursor);)
		if (is_called(port, cursor.name))
			chosen = !cursor.excluding;
	return chosen;
}

static __attribute__((format(printf, 2, 3))) void say(struct weft_complaint *complaint,
						      const char *format, ...)
{
	size_t used = strlen(complaint->text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(complaint->text + used, sizeof(complaint->text) - used, format, arguments);
	va_end(arguments);
}

static bool repeats_earlier(const struct weft_port *entries, const struct weft_port *port)
{
	for (; entries < port; entries++)
		if (weft_port_is_same(entries, port) &&
		    !strcmp(entries->interface, port->interface))
			return true;
	return false;
}

static void say_what_exists(const struct weft_ports *ports, struct weft_complaint *complaint)
{
	static const char *const remarks[] = {[WEFT_PORT_USABLE] = "",
					      [WEFT_PORT_EXCLUDED] = "",
					      [WEFT_PORT_DOWN] = ", down",
					      [WEFT_PORT_NO_ADDRESS] = ", no IP address",
					      [WEFT_PORT_NO_RC] = ", no RC queue pairs"};

	say(complaint, "; this host has%s", ports->count ? "" : " no RDMA port");
	for (size_t i = 0; i < ports->count; i++) {
		const struct weft_port *port = &ports->entries[i];

		if (!repeats_earlier(ports->entries, port))
			say(complaint, "%s %s:%u (%s%s)", i ? "," : "", port->device, port->number,
			    *port->interface ? port->interface : "no interface",
			    remarks[port->use]);
	}
}

static void say_interfaces(const struct weft_ports *interfaces, struct weft_complaint *complaint)
{
	for (size_t i = 0; i < interfaces->count; i++) {
		const struct weft_port *port = &interfaces->entries[i];

		if (!repeats_earlier(interfaces->entries, port))
			say(complaint, "%s %s%s", i ? "," : "; for TCP it has", port->interface,
			    port->use == WEFT_PORT_DOWN ? " (down)" : "");
	}
}

static bool exists(const struct weft_ports *ports, struct weft_span name)
{
	for (size_t i = 0; i < ports->count; i++)
		if (is_called(&ports->entries[i], name))
			return true;
	return false;
}

bool weft_ports_check_choice(const struct weft_ports *ports, const struct weft_ports *interfaces,
			     const char *devices, struct weft_complaint *complaint)
{
	const size_t longest_name = sizeof(ports->entries->name);

	*complaint->text = '\0';
	for (struct cursor cursor = start(devices); !*complaint->text && next_name(&cursor);)
		if (!exists(ports, cursor.name) && !exists(interfaces, cursor.name))
			say(complaint,
			    "FI_WEFT_DEVICES has \"%.*s\", which is no RDMA device, port or interface",
			    (int)weft_min(cursor.name.length, longest_name), cursor.name.start);
	if (!*complaint->text && !ports->usable && !interfaces->usable && includes_any(devices))
		say(complaint, "FI_WEFT_DEVICES leaves no port that weft can use");
	if (!*complaint->text)
		return true;
	say_what_exists(ports, complaint);
	say_interfaces(interfaces, complaint);
	return false;
}
