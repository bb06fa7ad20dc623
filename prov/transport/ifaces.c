/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/transport/ifaces.h"

#include <stdlib.h>

#include "weft/base/log.h"
#include "weft/core/host.h"

/* On iWARP, a port of rdma_cm's is that of TCP. A GID is no IP. */
unsigned weft_transports_for(const struct weft_port *port, const struct weft_settings *settings)
{
	unsigned allowed = (unsigned)settings->transports;

	if (weft_port_is_loopback(port))
		return allowed & WEFT_SHM ? WEFT_SHM : allowed & WEFT_TCP;
	if (!*port->device)
		return allowed & ~WEFT_VERBS;
	return !port->is_iwarp && !port->is_named_by_gid ? allowed : allowed & ~WEFT_TCP;
}

/* One address of each other interface, the best first. */
static void list_routes(struct weft_tcp_host *host)
{
	const struct weft_port *entries = host->interfaces.entries, *own = host->port;
	size_t size = weft_ip_size(own->address.family);
	struct weft_routes *routes = &host->routes;

	routes->host_mark = weft_host_mark(own->host);
	for (size_t i = 0; !weft_port_is_loopback(own) && i < host->interfaces.usable &&
			   routes->count < weft_routes_capacity(own->address.family);
	     i++) {
		bool is_new = entries[i].address.family == own->address.family &&
			      entries[i].interface_index != own->interface_index;

		for (size_t before = 0; before < i; before++)
			is_new &= entries[before].interface_index != entries[i].interface_index ||
				  entries[before].address.family != own->address.family;
		if (is_new)
			memcpy(routes->ips + size * routes->count++, entries[i].address.ip, size);
	}
}

static int open_tcp_host(struct weft_tcp_host *host, const struct weft_port *port,
			 const struct weft_settings *settings)
{
	int status = weft_list_interfaces(settings, &host->interfaces);

	host->port = port;
	if (!status)
		list_routes(host);
	return status;
}

static int add_nic(struct weft_nics *nics, const struct weft_port *port,
		   const struct weft_settings *settings, struct weft_memory *memory)
{
	int status = weft_verbs_open_md(port, settings, memory, &nics->rails[nics->count]);

	nics->count += !status;
	return status;
}

/* Hosts differ, so fewer rails than were asked for are no error. */
static void add_rails(struct weft_nics *nics, const struct weft_port *own,
		      const struct weft_settings *settings, struct weft_memory *memory)
{
	struct weft_ports ports;

	weft_verbs_list_ports(settings, &ports);
	weft_ports_keep_neighbours(&ports, own);
	for (size_t i = 0; i < ports.count && nics->count < settings->rails; i++)
		if (!add_nic(nics, &ports.entries[i], settings, memory))
			weft_info(FI_LOG_DOMAIN, "%s takes %s as rail %u", own->name,
				  ports.entries[i].name, nics->count - 1);
	free(ports.entries);
	if (nics->count < settings->rails)
		weft_warn(FI_LOG_DOMAIN, "FI_WEFT_RAILS is %zu, but %s can have only %u",
			  settings->rails, own->name, nics->count);
}

int weft_nics_open(struct weft_nics *nics, const struct weft_port *port,
		   const struct weft_settings *settings, struct weft_memory *memory)
{
	unsigned transports = weft_transports_for(port, settings);
	int status = transports & WEFT_TCP ? open_tcp_host(&nics->tcp, port, settings) : 0;

	if (status || !(transports & WEFT_VERBS))
		return status;
	status = add_nic(nics, port, settings, memory);
	if (status || settings->rails < 2)
		return status;
	if (settings->reconnect)
		add_rails(nics, port, settings, memory);
	else
		weft_alert(FI_LOG_DOMAIN, "FI_WEFT_RAILS has no effect without FI_WEFT_RECONNECT");
	return 0;
}

void weft_nics_close(struct weft_nics *nics)
{
	free(nics->tcp.interfaces.entries);
	while (nics->count)
		weft_verbs_close_md(nics->rails[--nics->count]);
}

void weft_ifaces_add(struct weft_ifaces *ifaces, struct weft_iface *iface)
{
	struct weft_iface **end = &ifaces->first;

	while (*end)
		end = &(*end)->next;
	*end = iface;
	ifaces->rail_count += iface->ops->nic != NULL;
}

int weft_ifaces_open(struct weft_ifaces *ifaces, struct weft_loop *loop,
		     const struct weft_nics *nics, const struct weft_settings *settings)
{
	int status = weft_shm_open(&ifaces->shm, loop, settings);
	struct weft_iface *iface;

	weft_ifaces_add(ifaces, &ifaces->shm.iface);
	for (unsigned rail = 0; !status && rail < nics->count; rail++) {
		status = weft_verbs_open(nics->rails[rail], &loop->poller, &loop->trimmer, &iface);
		if (!status)
			weft_ifaces_add(ifaces, iface);
	}
	if (status || !nics->tcp.port)
		return status;
	status = weft_tcp_open(&nics->tcp, loop, settings, &iface);
	if (!status)
		weft_ifaces_add(ifaces, iface);
	ifaces->routes = &nics->tcp.routes;
	return status;
}

void weft_ifaces_close(struct weft_ifaces *ifaces)
{
	while (ifaces->first) {
		struct weft_iface *iface = ifaces->first;

		ifaces->first = iface->next;
		iface->ops->destroy(iface);
	}
}

/* Runs the body for each iface whose transport has the group of operations. */
#define FOR_IFACES_WITH(group, iface, ifaces) \
	WEFT_FOR_IFACES(iface, ifaces)        \
		if (iface->ops->group)

struct weft_iface *weft_ifaces_rail(const struct weft_ifaces *ifaces, unsigned rail)
{
	FOR_IFACES_WITH(network, iface, ifaces)
		if (iface->rail == rail)
			return iface;
	return NULL;
}

WEFT_NOINLINE void weft_ifaces_flush(struct weft_ifaces *ifaces)
{
	ifaces->corked = false;
	FOR_IFACES_WITH(network, iface, ifaces)
		iface->ops->network->flush(iface);
}

bool weft_ifaces_arm(struct weft_ifaces *ifaces)
{
	bool armed = true;

	WEFT_FOR_IFACES(iface, ifaces)
		armed = armed && iface->ops->packets.arm(iface);
	return armed;
}

uint64_t weft_ifaces_tidy(struct weft_ifaces *ifaces, uint64_t now_ms)
{
	uint64_t next_ms = WEFT_NEVER;

	FOR_IFACES_WITH(nic, iface, ifaces)
		next_ms = weft_min(next_ms, iface->ops->nic->tidy(iface, now_ms));
	return next_ms;
}

bool weft_ifaces_await_manager(struct weft_ifaces *ifaces)
{
	FOR_IFACES_WITH(nic, iface, ifaces)
		if (iface->ops->nic->awaits_manager(iface))
			return true;
	return false;
}

void weft_ifaces_add_use(struct weft_ifaces *ifaces, struct weft_pool_use *use)
{
	FOR_IFACES_WITH(network, iface, ifaces)
		iface->ops->network->add_use(iface, use);
}

static bool is_on_this_host(const struct weft_address *from, const struct weft_address *to)
{
	struct weft_route route;

	return weft_address_same_ip(from, to) || (!weft_route_find(to, &route) && route.local);
}

/* Connected endpoints of one host also call between loopback and its other IPs. */
static bool is_in_reach(const struct weft_address *from, const struct weft_address *to)
{
	if (weft_address_is_loopback(from) == weft_address_is_loopback(to))
		return weft_address_in_reach(from, to);
	return weft_address_is_loopback(to) ? !weft_hosts_differ(to->host, weft_host_digest())
					    : is_on_this_host(from, to);
}

/* A peer is on this host exactly if its socket is, so asking shared memory first decides it. */
int weft_ifaces_connect(struct weft_ifaces *ifaces, unsigned transports, unsigned rail,
			const struct weft_connect_params *params, struct weft_lane **lane)
{
	struct weft_connect_params located = *params;
	int status = -FI_ECONNREFUSED;

	if (!is_in_reach(params->from, params->to))
		return -FI_EHOSTUNREACH;
	if (params->routes &&
	    weft_routes_lead_elsewhere(&params->routes->list, ifaces->routes->host_mark))
		transports &= ~WEFT_SHM;
	else if (params->service != WEFT_CONNECTED && weft_address_equal(params->from, params->to))
		return weft_shm_loop(&ifaces->shm, params->owner, lane);
	located.to_this_host = transports & WEFT_SHM && is_on_this_host(params->from, params->to);
	WEFT_FOR_IFACES(iface, ifaces)
		if (transports & 1U << iface->transport &&
		    (!iface->ops->network || iface->rail == rail) &&
		    (status == -FI_ECONNREFUSED || status == -FI_EACCES))
			status = iface->ops->connections.connect(iface, &located, lane);
	return status;
}

/* A transport's first iface takes what no other has been called for. */
struct weft_iface *weft_ifaces_called(const struct weft_ifaces *ifaces,
				      const struct weft_connreq *connreq)
{
	struct weft_iface *first = NULL;

	WEFT_FOR_IFACES(iface, ifaces) {
		if (iface->transport != connreq->transport)
			continue;
		if (first && iface->ops->nic->is_called(iface, connreq))
			return iface;
		first = first ? first : iface;
	}
	return first;
}

int weft_ifaces_open_ud(struct weft_ifaces *ifaces, void *owner, struct weft_lane **lane)
{
	FOR_IFACES_WITH(datagrams, iface, ifaces)
		return iface->ops->datagrams->open(iface, owner, lane);
	return 0;
}

void weft_ifaces_activate(struct weft_ifaces *ifaces, const struct weft_lane *lane)
{
	struct weft_verbs **place = ifaces->polled, *verbs = (void *)lane->iface;

	while (*place && *place != verbs)
		place++;
	if (lane->transport == WEFT_OVER_VERBS)
		*place = verbs;
	else if (lane->transport == WEFT_OVER_TCP)
		ifaces->polled_tcp = (void *)lane->iface;
	ifaces->polls_networks |= lane->transport != WEFT_OVER_SHM;
}

bool weft_transports_cannot_reach(unsigned transports, const struct weft_address *from,
				  const struct weft_address *to)
{
	return !is_in_reach(from, to) || (!(transports & ~WEFT_SHM) && !is_on_this_host(from, to));
}

enum weft_cause weft_ifaces_diagnose(struct weft_ifaces *ifaces, const struct weft_iface *used,
				     unsigned transports, const struct weft_address *from,
				     const struct weft_address *to)
{
	FOR_IFACES_WITH(network, iface, ifaces)
		if (used ? used == iface : !(transports & WEFT_SHM) || !is_on_this_host(from, to))
			return iface->ops->network->diagnose(iface);
	return WEFT_CAUSE_NONE;
}

const char *weft_transport_name(enum weft_transport_id transport)
{
	static const char *const names[] = {"shm", "verbs", "tcp"};

	return names[transport];
}

void weft_lane_log_choice(const struct weft_lane *lane, unsigned transports,
			  const struct weft_address *from, const struct weft_address *to)
{
	const char *reason = lane->transport == WEFT_OVER_SHM ? "which is on this host"
			     : transports & WEFT_SHM
				     ? "which shares no memory with this user on this host"
				     : "with shared memory switched off";

	if (lane->is_loop)
		weft_info(FI_LOG_EP_CTRL, "%s reaches itself through its own memory",
			  weft_address_text(from).text);
	else
		weft_event(FI_LOG_INFO, "%s reaches %s, %s, over %s", weft_address_text(from).text,
			   weft_address_text(to).text, reason,
			   weft_transport_name(lane->transport));
}
