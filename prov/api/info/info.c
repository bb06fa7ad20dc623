/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getinfo: chooses ports and addresses, and lists an entry for each port and endpoint type. */
#include "../quirks.h"

/*
 * A utility provider sets this flag when it looks for a provider to stack itself on. It is private
 * to libfabric, but declining it is the only way to keep "weft;ofi_rxm" from being listed first.
 */
#define ASKED_BY_UTILITY_PROVIDER (1ULL << 59)

#define SHM_NAME "shm"

/* Where the application wants to be, and to go. An address with no family is left open. */
struct query {
	int family;
	bool has_long_names; /* Then it is for FI_EP_RDM. */
	bool may_use_tcp;
	const struct weft_alias *alias; /* Or NULL. */
	struct weft_name source, destination;
	const char *domain_name, *fabric_name;
	bool any_port_is_near; /* To a destination on this host, and not only the one that has it.
				*/
};

struct port_list {
	struct weft_port *ports;
	size_t count;
};

/* Like a wrong value of any other setting, a wrong choice of devices is always told. */
static int find_networks(const struct weft_settings *settings, struct weft_ports *rdma,
			 struct weft_ports *interfaces)
{
	struct weft_complaint complaint;
	int status = settings->transports & WEFT_VERBS ? weft_verbs_list_ports(settings, rdma) : 0;

	if (status == -FI_ENOMEM || status == -FI_EMFILE)
		return status;
	status = settings->transports & WEFT_TCP ? weft_list_interfaces(settings, interfaces) : 0;
	if (status || settings->transports == WEFT_SHM ||
	    weft_ports_check_choice(rdma, interfaces, settings->devices, &complaint))
		return status;
	weft_tell(FI_LOG_WARN, FI_LOG_CORE, "%s", complaint.text);
	return -FI_EINVAL;
}

static struct weft_port loopback_port(const struct weft_settings *settings, int family,
				      uint32_t host)
{
	struct weft_port port = settings->transports & WEFT_SHM
					? (struct weft_port){.name = SHM_NAME, .fabric = {SHM_NAME}}
					: (struct weft_port){.name = "lo", .fabric = {"lo"}};

	port.address = weft_address_loopback(family);
	port.address.host = host;
	return port;
}

static bool lists_all_interfaces(const struct query *query)
{
	return query->alias && query->alias->names_interfaces;
}

/* RDMA ports come first, then the interfaces, and without RDMA the loopback domain. */
static int gather_ports(const struct weft_settings *settings, const struct query *query,
			const struct weft_ports *rdma, const struct weft_ports *interfaces,
			struct port_list *list)
{
	uint32_t host = weft_host_digest();

	list->ports = calloc(rdma->usable + interfaces->usable + 1, sizeof(*list->ports));
	if (!list->ports)
		return -FI_ENOMEM;
	for (size_t i = 0; i < rdma->usable; i++)
		if (!lists_all_interfaces(query) ||
		    weft_port_suits_tcp_provider(&rdma->entries[i], settings))
			list->ports[list->count++] = rdma->entries[i];
	for (size_t i = 0; query->may_use_tcp && i < interfaces->usable; i++)
		list->ports[list->count++] = interfaces->entries[i];
	if ((!rdma->usable || lists_all_interfaces(query)) &&
	    settings->transports & (query->may_use_tcp ? WEFT_SHM | WEFT_TCP : WEFT_SHM))
		list->ports[list->count++] = loopback_port(settings, query->family, host);
	for (size_t i = 0; i < list->count; i++)
		list->ports[i].host = host;
	if (list->count)
		return 0;
	free(list->ports);
	if (settings->transports & WEFT_TCP)
		return -FI_ENODATA;
	return weft_refuse(FI_ENODATA, FI_LOG_CORE,
			   "FI_WEFT_TRANSPORTS is verbs, and no RDMA port is usable");
}

static int list_ports(const struct weft_settings *settings, const struct query *query,
		      struct port_list *list)
{
	struct weft_ports rdma = {0}, interfaces = {0};
	int status = find_networks(settings, &rdma, &interfaces);

	*list = (struct port_list){0};
	if (!status)
		status = gather_ports(settings, query, &rdma, &interfaces, list);
	free(rdma.entries);
	free(interfaces.entries);
	return status;
}

static bool leads_to(const struct weft_port *port, const struct query *query)
{
	struct weft_address destination = weft_port_localize(port, &query->destination.address);
	struct weft_route route;

	if (!weft_address_in_reach(&port->address, &destination))
		return false;
	/* An application that chose its own source may know better than the main table. */
	if (weft_address_same_ip(&destination, &port->address) || query->source.address.family)
		return true;
	if (port->is_named_by_gid)
		return !memcmp(destination.ip, port->address.ip, port->prefix_length / 8);
	if (weft_route_find(&destination, &route))
		return false;
	return route.local ? query->any_port_is_near
			   : weft_address_same_ip(&route.source, &port->address);
}

/* A port also answers to its own subnet. */
static bool is_in_fabric(const struct weft_port *port, const struct query *query)
{
	const char *name = query->fabric_name;

	return !strcmp(name, weft_alias_fabric(query->alias, port)) ||
	       (!weft_port_is_loopback(port) && !strcmp(name, weft_port_subnet(port).text));
}

static bool is_called(const struct weft_port *port, const char *name, const struct query *query)
{
	return !strcmp(name, weft_alias_domain(query->alias, port).text);
}

/* Where the loopback domain is one among all interfaces, an address belongs to only one of them. */
static bool has_source(const struct weft_port *port, const struct query *query)
{
	const struct weft_address *source = &query->source.address;

	if (lists_all_interfaces(query) && !weft_address_is_wildcard(source) &&
	    weft_address_is_loopback(source) != weft_port_is_loopback(port))
		return false;
	return weft_port_has(port, source);
}

static bool suits(const struct weft_port *port, const struct query *query)
{
	return (!query->family || query->family == port->address.family) &&
	       (!query->domain_name || is_called(port, query->domain_name, query)) &&
	       (!query->fabric_name || is_in_fabric(port, query)) &&
	       (!query->source.address.family || has_source(port, query)) &&
	       (!query->destination.address.family || leads_to(port, query));
}

static bool is_listed(const struct port_list *list, const struct weft_port *port,
		      const struct query *query)
{
	for (size_t i = 0; i < list->count; i++)
		if (is_called(&list->ports[i], weft_alias_domain(query->alias, port).text, query))
			return true;
	return false;
}

/*
 * Keeps one address of each port, since MPIs spread ranks over entries that look alike. For the
 * same reason, no interface is listed beside an RDMA port.
 */
static bool keep_suitable(struct port_list *list, size_t candidates, const struct query *query)
{
	list->count = 0;
	for (size_t i = 0; i < candidates; i++)
		if ((!list->count || !*list->ports->device || *list->ports[i].device ||
		     lists_all_interfaces(query)) &&
		    !is_listed(list, &list->ports[i], query) && suits(&list->ports[i], query))
			list->ports[list->count++] = list->ports[i];
	return list->count;
}

static int choose_ports(const struct weft_settings *settings, const struct query *query,
			struct port_list *list)
{
	int status = list_ports(settings, query, list);
	size_t candidates = list->count;
	struct query lenient = *query;

	if (status)
		return status;
	lenient.any_port_is_near = true;
	if (keep_suitable(list, candidates, query) || keep_suitable(list, candidates, &lenient))
		return 0;
	if (weft_hosts_differ(weft_address_identity(&query->destination.address).host,
			      list->ports->host))
		weft_warn(FI_LOG_CORE, "no route to %s: %s",
			  weft_address_text(&query->destination.address).text,
			  weft_cause_text(WEFT_CAUSE_NO_ROUTE));
	else
		weft_info(
			FI_LOG_CORE,
			"no domain has the name, the address or the route that the hints ask for");
	free(list->ports);
	return -FI_ENODATA;
}

static int note_address(struct query *query, struct weft_name *name, const void *sockaddr,
			size_t length)
{
	if (!sockaddr)
		return 0;
	if (weft_name_import(name, sockaddr, length, query->has_long_names) ||
	    (query->family && query->family != name->address.family)) {
		weft_info(FI_LOG_CORE,
			  "an address in the hints is not a socket address of the right family");
		return -FI_ENODATA;
	}
	query->family = name->address.family;
	return 0;
}

static int note_format(struct query *query, uint32_t format)
{
	if (format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6)
		query->family = format == FI_SOCKADDR_IN ? AF_INET : AF_INET6;
	else if (format == FI_WEFT_ADDR_LONG)
		query->has_long_names = true;
	else if (format != FI_FORMAT_UNSPEC && format != FI_SOCKADDR)
		return -FI_ENODATA;
	return 0;
}

/* The node and the service take the place of the address that `named` points to, if any. */
static int read_hints(const struct fi_info *hints, const struct weft_name *named,
		      struct query *query)
{
	if (note_format(query, hints->addr_format)) {
		weft_info(FI_LOG_CORE, "the hints ask for addresses that are not IPv4 or IPv6");
		return -FI_ENODATA;
	}
	query->domain_name = hints->domain_attr ? hints->domain_attr->name : NULL;
	query->fabric_name = hints->fabric_attr ? hints->fabric_attr->name : NULL;
	if (named != &query->source &&
	    note_address(query, &query->source, hints->src_addr, hints->src_addrlen))
		return -FI_ENODATA;
	if (named == &query->destination)
		return 0;
	return note_address(query, &query->destination, hints->dest_addr, hints->dest_addrlen);
}

static int read_query(const char *node, const char *service, uint64_t flags,
		      const struct fi_info *hints, struct query *query)
{
	struct weft_name *named = NULL;

	if (node || service)
		named = flags & FI_SOURCE ? &query->source : &query->destination;
	if (hints && read_hints(hints, named, query))
		return -FI_ENODATA;
	if (!named)
		return 0;
	if (weft_name_resolve(named, node, service, query->family, flags & FI_NUMERICHOST))
		return -FI_ENODATA;
	query->family = named->address.family;
	return 0;
}

/* Like a socket, an endpoint calls one of its host's IPs from that IP. */
static struct weft_address choose_source(const struct weft_port *port, enum fi_ep_type type,
					 const struct query *query)
{
	/* See weft_scope_of. */
	if (!*port->device && !weft_port_is_loopback(port) &&
	    weft_address_is_loopback(&query->source.address))
		return query->source.address;
	if (query->source.address.family)
		return weft_port_source(port, type, &query->source.address);
	if (!weft_port_is_loopback(port) || !query->destination.address.family)
		return port->address;
	struct weft_address source = weft_port_place(port, type, &query->destination.address);
	source.port = 0;
	return source;
}

static int fill_places(struct fi_info *info, const struct weft_port *port,
		       const struct query *query)
{
	enum fi_ep_type type = info->ep_attr->type;
	struct weft_name source = query->source, destination = query->destination;

	free(info->fabric_attr->name);
	free(info->domain_attr->name);
	info->fabric_attr->name = strdup(
		query->fabric_name ? query->fabric_name : weft_alias_fabric(query->alias, port));
	info->domain_attr->name = strdup(weft_alias_domain(query->alias, port).text);
	info->addr_format = query->has_long_names	      ? FI_WEFT_ADDR_LONG
			    : port->address.family == AF_INET ? FI_SOCKADDR_IN
							      : FI_SOCKADDR_IN6;
	source.address = choose_source(port, type, query);
	if (!info->fabric_attr->name || !info->domain_attr->name || weft_info_set_nic(info, port) ||
	    weft_info_set_source(info, &source))
		return -FI_ENOMEM;
	if (!query->destination.address.family)
		return 0;
	destination.address = weft_port_destination(port, type, &query->destination.address);
	return weft_info_set_destination(info, &destination);
}

/* Without a driver there are only dma-bufs. An MPI would hand over any pointer of any vendor. */
static bool can_offer_hmem(const struct weft_port *port, const struct weft_settings *settings,
			   uint32_t version, const struct fi_info *hints)
{
	const char *fault;

	if (weft_hmem_discover(&fault) ||
	    (FI_VERSION_GE(version, FI_VERSION(1, 20)) &&
	     !weft_quirk_needs_gpu_driver(settings, hints) && weft_verbs_takes_dmabuf(port)))
		return true;
	weft_info(FI_LOG_CORE, "no FI_HMEM: %s", fault);
	return false;
}

/* Only a program that asks has a driver loaded. */
static bool asks_for_hmem(const struct fi_info *hints)
{
	return hints && FI_HMEM & (hints->caps | (hints->tx_attr ? hints->tx_attr->caps : 0) |
				   (hints->rx_attr ? hints->rx_attr->caps : 0));
}

/* RDM comes first, because MPICH takes the first of equally good entries. */
static int list_entries(const struct port_list *list, const struct query *query,
			const struct weft_settings *settings, uint32_t version,
			const struct fi_info *hints, struct fi_info **tail)
{
	static const enum fi_ep_type types[] = {FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM};

	for (size_t i = 0; i < WEFT_COUNT(types) * list->count; i++) {
		const struct weft_port *port = &list->ports[i % list->count];
		enum fi_ep_type type = types[i / list->count];

		if (!weft_attributes_exist(type, port) ||
		    (query->has_long_names && type != FI_EP_RDM) ||
		    (query->alias && !query->alias->protocols[type]) ||
		    (hints && !weft_hints_allow(hints, type, port, query->alias)) ||
		    (asks_for_hmem(hints) && !can_offer_hmem(port, settings, version, hints)))
			continue;
		*tail = fi_allocinfo();
		if (!*tail || weft_attributes_fill(*tail, type, port, settings, version, hints) ||
		    fill_places(*tail, port, query) ||
		    (query->alias && weft_alias_label(query->alias, hints, *tail)))
			return -FI_ENOMEM;
		tail = &(*tail)->next;
	}
	return 0;
}

/* A service without a node suggests no family, and a host may have only IPv6 addresses or GIDs. */
static int find_ports(const char *node, const char *service, uint64_t flags,
		      const struct fi_info *hints, const struct weft_settings *settings,
		      struct query *query, struct port_list *list)
{
	static const int families[] = {AF_UNSPEC, AF_INET6};
	size_t count = service && !node ? WEFT_COUNT(families) : 1;
	int status = -FI_ENODATA;

	for (size_t i = 0; i < count && status == -FI_ENODATA; i++) {
		*query = (struct query){.family = families[i],
					.may_use_tcp = query->may_use_tcp,
					.alias = query->alias};
		status = read_query(node, service, flags, hints, query);
		if (!status)
			status = choose_ports(settings, query, list);
	}
	return status;
}

/* What it has listed before a failure stays at the tail. */
static int answer(const struct weft_alias *alias, const struct weft_settings *settings,
		  uint32_t version, const char *node, const char *service, uint64_t flags,
		  const struct fi_info *hints, struct fi_info **tail)
{
	struct query query = {.alias = alias,
			      .may_use_tcp = alias || weft_selection_is_weft(settings, hints)};
	struct port_list list;
	int status = find_ports(node, service, flags, hints, settings, &query, &list);

	if (status)
		return status;
	query.has_long_names |= !alias && weft_quirk_lengthens_names(settings, hints);
	if (!alias && !*list.ports->device && list.count > 1 &&
	    weft_quirk_keeps_to_one_interface(settings))
		list.count = 1;
	weft_quirk_steer(settings, hints, list.ports, list.count);
	if (alias || !weft_port_is_loopback(list.ports) ||
	    weft_selection_admits_local(settings, hints))
		status = list_entries(&list, &query, settings, version, hints, tail);
	free(list.ports);
	return status;
}

static int conclude(int status, struct fi_info **info)
{
	if (!status || status == -FI_ENODATA)
		return *info ? 0 : -FI_ENODATA;
	fi_freeinfo(*info);
	*info = NULL;
	return status;
}

int weft_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		 const struct fi_info *hints, struct fi_info **info)
{
	struct weft_settings settings;
	int status =
		flags & ASKED_BY_UTILITY_PROVIDER ? -FI_ENODATA : weft_settings_load(&settings);

	*info = NULL;
	if (!status)
		status = answer(NULL, &settings, version, node, service, flags, hints, info);
	return conclude(status, info);
}

int weft_getinfo_as(unsigned aliases, uint32_t version, const char *node, const char *service,
		    uint64_t flags, const struct fi_info *hints, struct fi_info **info)
{
	struct weft_settings settings;
	int status =
		flags & ASKED_BY_UTILITY_PROVIDER ? -FI_ENODATA : weft_settings_load(&settings);
	const struct weft_alias *alias = NULL;
	struct fi_info **tail = info;

	*info = NULL;
	if (status || weft_quirk_hides_aliases(&settings, hints))
		return status ? status : -FI_ENODATA;
	while ((!status || status == -FI_ENODATA) &&
	       (alias = weft_alias_next(alias, aliases & settings.aliases, hints))) {
		status = answer(alias, &settings, version, node, service, flags, hints, tail);
		while (*tail)
			tail = &(*tail)->next;
	}
	return conclude(status, info);
}

int weft_info_port(const struct fi_info *info, const struct weft_settings *settings,
		   struct weft_port *port)
{
	struct port_list list;
	struct query query = {.may_use_tcp = true, .alias = weft_alias_of(info)};
	int status = read_query(NULL, NULL, 0, info, &query);

	if (!status) {
		query.destination.address.family = AF_UNSPEC;
		query.fabric_name = NULL;
		status = choose_ports(settings, &query, &list);
	}
	if (status)
		return weft_refuse(status == -FI_ENODATA ? FI_EINVAL : -status, FI_LOG_DOMAIN,
				   "the info does not describe a domain of weft's");
	*port = list.ports[0];
	free(list.ports);
	return 0;
}

int weft_info_move(struct fi_info *info, const struct weft_address *source)
{
	struct query query = {.family = source->family,
			      .may_use_tcp = true,
			      .alias = weft_alias_of(info),
			      .source.address = *source};
	struct weft_settings settings;
	struct port_list list;

	if (!info->fabric_attr || !info->domain_attr)
		return -FI_ENODATA;
	int status = weft_settings_load(&settings);
	if (!status)
		status = choose_ports(&settings, &query, &list);
	if (status)
		return status;
	if (!info->domain_attr->name || !is_called(list.ports, info->domain_attr->name, &query))
		info->domain_attr->domain = NULL;
	status = fill_places(info, list.ports, &query);
	free(list.ports);
	return status;
}
