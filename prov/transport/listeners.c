/* SPDX-License-Identifier: BSD-2-Clause */
/* Claims one address on several transports. */
#include "weft/base/log.h"
#include "weft/core/host.h"
#include "weft/transport/ifaces.h"

#define BIND_ATTEMPTS 256

static const struct weft_transport *const table[FI_WEFT_TRANSPORT_COUNT] = {
	[FI_WEFT_SHM] = &weft_shm_transport, [FI_WEFT_VERBS] = &weft_verbs_transport};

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

/* Backwards, since the kernel knows a free port for verbs, and shared memory can only guess. */
static int bind_once(struct weft_listeners *listeners, unsigned transports,
		     enum weft_service service)
{
	int status = 0;

	for (size_t i = WEFT_COUNT(table); !status && i--;)
		if (transports & 1U << i)
			status = table[i]->connections.bind(service, &listeners->address,
							    &listeners->all[i]);
	if (status)
		weft_listeners_close(listeners);
	return status;
}

static int bind_anew(struct weft_listeners *listeners, unsigned transports,
		     enum weft_service service, const struct weft_address *address)
{
	struct weft_listeners claimed = {0};
	int status, attempts = 0;

	do {
		claimed.address = *address;
		status = bind_once(&claimed, transports, service);
	} while (status == -FI_EADDRINUSE && !address->port && ++attempts < BIND_ATTEMPTS);
	if (status)
		return weft_refuse(-status, FI_LOG_EP_CTRL, "cannot bind %s: %s",
				   weft_address_text(address).text, fi_strerror(-status));
	weft_listeners_close(listeners);
	*listeners = claimed;
	return 0;
}

int weft_listeners_bind(struct weft_listeners *listeners, unsigned transports,
			enum weft_service service, const struct weft_address *address)
{
	struct weft_address earlier = listeners->address;

	if (weft_address_equal(address, &earlier))
		return 0;
	if (!earlier.family || address->port != earlier.port)
		return bind_anew(listeners, transports, service, address);
	/* Two claims on one port collide if either is for every IP. */
	weft_listeners_close(listeners);
	int status = bind_anew(listeners, transports, service, address);
	if (status)
		bind_anew(listeners, transports, service, &earlier);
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
		return bind_anew(listeners, WEFT_SHM, WEFT_CONNECTED, &name);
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
			   unsigned transports, enum weft_service service,
			   const struct weft_address *address)
{
	const struct weft_iface *by_ud = weft_ifaces_with_ud_setup(ifaces, transports, service);

	return weft_listeners_bind(listeners,
				   by_ud && by_ud->caps.needs_ud_address ? WEFT_SHM : transports,
				   service, address);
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
	return start(listeners, WEFT_SHM | WEFT_VERBS, poller, owner);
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
			      const struct weft_address *name, void *owner)
{
	struct weft_address any = {.family = name->family, .host = weft_host_digest()};
	int status = 0;

	if (weft_ifaces_rail(ifaces, 0)->caps.needs_ud_address) {
		any.port = name->port;
		listeners->address = any;
	} else {
		status = bind_anew(listeners, WEFT_VERBS, WEFT_CONNECTED, &any);
	}
	if (!status)
		status = start(listeners, WEFT_VERBS, &ifaces->shm.loop->poller, owner);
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
