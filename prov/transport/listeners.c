/* SPDX-License-Identifier: BSD-2-Clause */
/* Claims one address on several transports. */
#include "weft/base/log.h"
#include "weft/core/host.h"
#include "weft/transport/ifaces.h"

#define BIND_ATTEMPTS 256

static const struct weft_transport *const table[WEFT_TRANSPORT_COUNT] = {
	[WEFT_OVER_SHM] = &weft_shm_transport,
	[WEFT_OVER_VERBS] = &weft_verbs_transport,
	[WEFT_OVER_TCP] = &weft_tcp_transport};

void weft_listeners_close(struct weft_listeners *listeners)
{
	for (size_t i = 0; i < WEFT_COUNT(table); i++)
		if (listeners->all[i])
			table[i]->connections.unbind(listeners->all[i]);
	for (size_t rail = 0; rail < WEFT_MAX_RAILS; rail++)
		if (listeners->by_ud_address[rail])
			listeners->by_ud->ud_setup->unlisten(listeners->by_ud_address[rail]);
	*listeners = (struct weft_listeners){0};
}

/* A program that has RDMA may use the number of its port for a socket of its own. */
static bool can_do_without(const struct weft_claim *claim, size_t transport, uint16_t port)
{
	if (transport != WEFT_OVER_TCP || !(claim->transports & WEFT_VERBS) || !port ||
	    claim->scope == WEFT_AT_EVERY_IP)
		return false;
	weft_warn(FI_LOG_EP_CTRL, "TCP port %u is not to be had, so nobody can call there by TCP",
		  port);
	return true;
}

/* Backwards, since the kernel knows a free port for a network, and shared memory only guesses. */
static int bind_once(struct weft_listeners *listeners, const struct weft_claim *claim)
{
	int status = 0;

	for (size_t i = WEFT_COUNT(table); !status && i--;) {
		if (claim->transports & 1U << i)
			status = table[i]->connections.bind(claim, &listeners->address,
							    &listeners->all[i]);
		if ((status == -FI_EADDRINUSE || status == -FI_EACCES) &&
		    can_do_without(claim, i, listeners->address.port))
			status = 0;
	}
	if (status)
		weft_listeners_close(listeners);
	return status;
}

static int bind_anew(struct weft_listeners *listeners, struct weft_claim claim,
		     const struct weft_address *address)
{
	struct weft_listeners claimed = {0};
	int status, attempts = 0;

	do {
		claimed.address = *address;
		status = bind_once(&claimed, &claim);
	} while (status == -FI_EADDRINUSE && !address->port && ++attempts < BIND_ATTEMPTS);
	if (status)
		return weft_refuse(-status, FI_LOG_EP_CTRL, "cannot bind %s: %s",
				   weft_address_text(address).text, fi_strerror(-status));
	weft_listeners_close(listeners);
	*listeners = claimed;
	return 0;
}

int weft_listeners_bind(struct weft_listeners *listeners, struct weft_claim claim,
			const struct weft_address *address)
{
	struct weft_address earlier = listeners->address;

	if (weft_address_equal(address, &earlier))
		return 0;
	if (!earlier.family || address->port != earlier.port)
		return bind_anew(listeners, claim, address);
	/* Two claims on one port collide if either is for every IP. */
	weft_listeners_close(listeners);
	int status = bind_anew(listeners, claim, address);
	if (status)
		bind_anew(listeners, claim, &earlier);
	return status;
}

/*
 * A port that was asked for is only a name, which accepted endpoints share with their listener. A
 * free one must be the endpoint's alone, and one socket's name keeps it so for the whole host.
 */
int weft_listeners_reserve(struct weft_listeners *listeners, const struct weft_address *address)
{
	struct weft_address name = weft_address_identity(address);

	if (!name.port)
		return bind_anew(
			listeners,
			(struct weft_claim){.transports = WEFT_SHM, .service = WEFT_CONNECTED},
			&name);
	if (!weft_address_equal(&name, &listeners->address))
		weft_listeners_close(listeners);
	listeners->address = name;
	return 0;
}

struct weft_iface *weft_ifaces_with_ud_setup(const struct weft_ifaces *ifaces, unsigned transports,
					     enum weft_service service)
{
	WEFT_FOR_IFACES(iface, ifaces)
		if (service == WEFT_RELIABLE && transports & 1U << iface->transport &&
		    iface->ud_address.queue_pair)
			return iface;
	return NULL;
}

int weft_listeners_bind_on(struct weft_listeners *listeners, const struct weft_ifaces *ifaces,
			   struct weft_claim claim, const struct weft_address *address)
{
	const struct weft_iface *by_ud =
		weft_ifaces_with_ud_setup(ifaces, claim.transports, claim.service);

	if (by_ud && by_ud->caps.needs_ud_address)
		claim.transports = WEFT_SHM | (claim.transports & WEFT_TCP);
	return weft_listeners_bind(listeners, claim, address);
}

/* In the order in which peers try them: one that finds nobody on the first goes on to the next. */
static int start(struct weft_listeners *listeners, unsigned transports, struct weft_poller *poller,
		 void *owner)
{
	int status = 0;

	for (size_t i = 0; !status && i < WEFT_COUNT(table); i++) {
		if (!listeners->all[i] || !(transports & 1U << i))
			continue;
		listeners->all[i]->owner = owner;
		status = table[i]->connections.listen(listeners->all[i], poller);
	}
	return status;
}

int weft_listeners_start(struct weft_listeners *listeners, struct weft_poller *poller, void *owner)
{
	return start(listeners, ~0U, poller, owner);
}

static int start_by_ud_address(struct weft_listeners *listeners, struct weft_iface *iface,
			       void *owner)
{
	if (!iface || !iface->ud_address.queue_pair || listeners->by_ud_address[iface->rail])
		return 0;
	listeners->by_ud = iface->ops;
	return iface->ops->ud_setup->listen(iface, &listeners->address, owner,
					    &listeners->by_ud_address[iface->rail]);
}

int weft_listeners_start_on(struct weft_listeners *listeners, const struct weft_ifaces *ifaces,
			    unsigned transports, enum weft_service service, void *owner)
{
	struct weft_iface *by_ud = weft_ifaces_with_ud_setup(ifaces, transports, service);
	int status = start(listeners, transports, &ifaces->shm.loop->poller, owner);

	return status ? status : start_by_ud_address(listeners, by_ud, owner);
}

int weft_listeners_open_rails(struct weft_listeners *listeners, const struct weft_ifaces *ifaces,
			      struct weft_claim claim, const struct weft_address *name, void *owner)
{
	struct weft_address any = {.family = name->family, .host = weft_host_digest()};
	int status = 0;

	if (weft_ifaces_rail(ifaces, 0)->caps.needs_ud_address) {
		any.port = name->port;
		listeners->address = any;
	} else {
		status = bind_anew(listeners, claim, &any);
	}
	if (!status)
		status = start(listeners, claim.transports, &ifaces->shm.loop->poller, owner);
	for (unsigned rail = 0; !status && rail < ifaces->rail_count; rail++)
		status = start_by_ud_address(listeners, weft_ifaces_rail(ifaces, rail), owner);
	if (status)
		weft_listeners_close(listeners);
	return status;
}

void weft_connreq_reject(struct weft_connreq *connreq, const struct weft_hello *reply)
{
	struct weft_private_data data;

	weft_wire_encode_hello(reply, &data);
	table[connreq->transport]->connections.reject(connreq, &data);
}
