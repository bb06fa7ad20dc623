/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shows how weft would reach a destination.
 * It asks the kernel and the plug-in, and sends nothing.
 */
#include <ifaddrs.h>
#include <stdio.h>

#include "../common/report.h"
#include "findings.h"
#include "survey.h"
#include "weft/core/name.h"

/* The name is empty if no interface has the address. */
struct interface {
	char name[IF_NAMESIZE];
};

static struct interface interface_with(const struct weft_address *address)
{
	struct interface interface = {""};
	struct ifaddrs *entries;

	if (getifaddrs(&entries))
		return interface;
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		const struct sockaddr *own = entry->ifa_addr;
		struct weft_address candidate;

		if (own &&
		    !weft_address_import(&candidate, own, weft_sockaddr_size(own->sa_family)) &&
		    weft_address_same_ip(&candidate, address))
			snprintf(interface.name, sizeof(interface.name), "%s", entry->ifa_name);
	}
	freeifaddrs(entries);
	return interface;
}

#define RDMA_ROUTE_CURE \
	"Use that host's address on the RDMA network, or route it through an RDMA port."

static void survey_transport(const char *address, const struct weft_route *route,
			     const struct weft_settings *settings, bool has_rdma)
{
	struct interface interface = interface_with(&route->source);
	struct fi_info *offers = ask_provider("weft", FI_EP_RDM, address);

	report_text("source", weft_address_ip_text(&route->source).text);
	report_text("interface", interface.name);
	if (offers) {
		report_text("domain", offers->domain_attr->name);
		report_text("transport", route->local && settings->transports & WEFT_SHM ? "shm"
					 : offers->nic					 ? "verbs"
											 : "tcp");
		if (has_rdma && !offers->nic && !route->local) {
			diagnose(
				WARNING, "tcp-route",
				"the route to %s uses %s, which has no RDMA port, so weft would take TCP",
				address, interface.name);
			advise(RDMA_ROUTE_CURE);
		}
	} else if (!found_error()) {
		diagnose(ERROR, "no-rdma-route",
			 "the route to %s uses %s, where weft has no RDMA port", address,
			 interface.name);
		if (settings->transports & WEFT_TCP)
			advise("Check that FI_WEFT_DEVICES includes %s, and that it has an address which is not link-local.",
			       interface.name);
		else if (settings->transports & WEFT_VERBS)
			advise(RDMA_ROUTE_CURE);
		else
			advise("Add verbs or tcp to FI_WEFT_TRANSPORTS.");
	}
	fi_freeinfo(offers);
}

static void survey_address(const struct weft_address *destination,
			   const struct weft_settings *settings, bool has_rdma)
{
	struct weft_address_text address = weft_address_ip_text(destination);
	struct weft_route route;

	report_text("address", address.text);
	if (weft_route_find(destination, &route)) {
		diagnose(ERROR, "no-route", "this host has no route to %s", address.text);
		advise("Check the address, and the routes that ip route shows.");
	} else {
		survey_transport(address.text, &route, settings, has_rdma);
	}
}

void survey_route(const char *host, const struct weft_settings *settings, bool has_rdma)
{
	struct weft_name destination;

	report_group("route");
	report_text("host", host);
	if (weft_name_resolve(&destination, host, NULL, AF_UNSPEC, false)) {
		diagnose(ERROR, "unknown-host", "cannot resolve \"%s\"", host);
		advise("Check the name, or give an IP address.");
	} else {
		survey_address(&destination.address, settings, has_rdma);
	}
	report_close();
}
