/* SPDX-License-Identifier: BSD-2-Clause */
/* What clients expect of the providers that weft can answer as: mostly names and numbers. */
#include <stdio.h>

#include "../quirks.h"

/* verbs names a fabric after its subnet prefix, and this is that of nearly all. */
#define VERBS_FABRIC "IB-0xfe80000000000000"

static const struct weft_alias table[] = {
	{WEFT_AS_VERBS, "verbs",
	 .protocols = {[FI_EP_MSG] = FI_PROTO_RDMA_CM_IB_RC, [FI_EP_DGRAM] = FI_PROTO_IB_UD}},
	{WEFT_AS_VERBS_RXM, "verbs;ofi_rxm", "verbs", .protocols[FI_EP_RDM] = FI_PROTO_RXM},
	{WEFT_AS_TCP, "tcp", .names_interfaces = true,
	 .protocols = {[FI_EP_RDM] = FI_PROTO_XNET, [FI_EP_MSG] = FI_PROTO_SOCK_TCP}},
	{WEFT_AS_TCP_RXM, "tcp;ofi_rxm", "tcp", .names_interfaces = true,
	 .protocols[FI_EP_RDM] = FI_PROTO_RXM},
};

static const char *provider_in(const struct fi_info *info)
{
	return info && info->fabric_attr ? info->fabric_attr->prov_name : NULL;
}

const struct weft_alias *weft_alias_of(const struct fi_info *info)
{
	for (size_t i = 0; provider_in(info) && i < WEFT_COUNT(table); i++)
		if (!strcmp(provider_in(info), table[i].name))
			return &table[i];
	return NULL;
}

/* libfabric asks a utility provider whichever core provider the hints name. */
static bool suits_hints(const struct weft_alias *alias, const struct fi_info *hints)
{
	struct weft_span rest = weft_span_of(provider_in(hints) ? provider_in(hints) : ""), name;

	while (alias->core && rest.length) {
		weft_span_cut(&rest, ";", &name);
		bool is_excluded = weft_span_take(&name, '^');
		if (!weft_span_spells(name, "ofi_rxm") &&
		    weft_span_spells(name, alias->core) == is_excluded)
			return false;
	}
	return true;
}

const struct weft_alias *weft_alias_next(const struct weft_alias *last, size_t aliases,
					 const struct fi_info *hints)
{
	for (const struct weft_alias *alias = last ? last + 1 : table;
	     alias < table + WEFT_COUNT(table); alias++)
		if (aliases & alias->bit && suits_hints(alias, hints))
			return alias;
	return NULL;
}

struct weft_domain_name weft_alias_domain(const struct weft_alias *alias,
					  const struct weft_port *port)
{
	struct weft_domain_name name;
	const char *text = port->name;

	if (alias && alias->names_interfaces && (*port->interface || weft_port_is_loopback(port)))
		text = *port->interface ? port->interface : "lo";
	snprintf(name.text, sizeof(name.text), "%s", text);
	return name;
}

const char *weft_alias_fabric(const struct weft_alias *alias, const struct weft_port *port)
{
	if (!alias)
		return port->fabric.text;
	if (!alias->names_interfaces)
		return *port->device ? VERBS_FABRIC : port->fabric.text;
	if (!weft_port_is_loopback(port))
		return port->fabric.text;
	return port->address.family == AF_INET ? "127.0.0.1/32" : "::1/128";
}

/* libfabric appends the name of the plug-in that it has asked. */
int weft_alias_label(const struct weft_alias *alias, const struct fi_info *hints,
		     struct fi_info *info)
{
	/* MXL lists interfaces without hints, and passes over those of tcp that have tags. */
	if (info->ep_attr->type == FI_EP_MSG && !(hints && hints->caps)) {
		info->caps &= ~FI_TAGGED;
		info->tx_attr->caps &= ~FI_TAGGED;
		info->rx_attr->caps &= ~FI_TAGGED;
	}
	info->ep_attr->protocol = alias->protocols[info->ep_attr->type];
	info->fabric_attr->prov_name = alias->core ? strdup(alias->core) : NULL;
	return alias->core && !info->fabric_attr->prov_name ? -FI_ENOMEM : 0;
}
