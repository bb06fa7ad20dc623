/* SPDX-License-Identifier: BSD-2-Clause */
/* All the transports together: a worker's ifaces, an address's listeners, and the choice of one. */
#pragma once

#include "weft/transport/shm.h"
#include "weft/transport/tcp.h"
#include "weft/transport/verbs.h"

struct weft_ifaces {
	struct weft_shm shm; /* Always open: it also carries packets from an endpoint to itself. */
	struct weft_verbs *polled[WEFT_MAX_RAILS + 1]; /* Those that have had a lane, and NULL. */
	struct weft_tcp *polled_tcp; /* Likewise. */
	bool polls_networks; /* There is any of those. */
	bool corked; /* A packet sent with FI_MORE is waiting for company. */
	unsigned rail_count;
	const struct weft_routes *routes; /* To this host, or NULL without TCP. */
	struct weft_iface *first; /* The list has them in the order in which calls try them. */
};

#define WEFT_FOR_IFACES(iface, ifaces) \
	for (struct weft_iface *iface = (ifaces)->first; iface; iface = iface->next)

void weft_ifaces_add(struct weft_ifaces *ifaces, struct weft_iface *iface);

/* The one of an RDMA port, or that at WEFT_SOCKET_RAIL, or NULL. */
struct weft_iface *weft_ifaces_rail(const struct weft_ifaces *ifaces, unsigned rail);

/* The transports that a port and the settings allow between endpoints. */
unsigned weft_transports_for(const struct weft_port *port, const struct weft_settings *settings);

/* A domain's hold on its NICs, if it uses any, and on TCP. The first rail is its own port. */
struct weft_nics {
	unsigned count;
	struct weft_backend *rails[WEFT_MAX_RAILS];
	struct weft_tcp_host tcp; /* It has no port if TCP is not used. */
};

/* They start zeroed, and are the memory's first back ends. Close them after the memory. */
int weft_nics_open(struct weft_nics *nics, const struct weft_port *port,
		   const struct weft_settings *settings, struct weft_memory *memory);
void weft_nics_close(struct weft_nics *nics);

/* The ifaces start zeroed. Close them also after a failure. */
int weft_ifaces_open(struct weft_ifaces *ifaces, struct weft_loop *loop,
		     const struct weft_nics *nics, const struct weft_settings *settings);
void weft_ifaces_close(struct weft_ifaces *ifaces);

/* Each does to every iface what struct weft_transport says. */
void weft_ifaces_flush(struct weft_ifaces *ifaces);
bool weft_ifaces_arm(struct weft_ifaces *ifaces);
uint64_t weft_ifaces_tidy(struct weft_ifaces *ifaces, uint64_t now_ms);
bool weft_ifaces_await_manager(struct weft_ifaces *ifaces);
void weft_ifaces_add_use(struct weft_ifaces *ifaces, struct weft_pool_use *use);

/* A flush may hold a burst for the next poll. This sends it, as weft_tcp_push does. */
static inline void weft_ifaces_push(struct weft_ifaces *ifaces, bool is_late)
{
	if (ifaces->polled_tcp)
		weft_tcp_push(ifaces->polled_tcp, is_late);
}

/* Connects over the first of these transports that reaches the peer. A loop is up at once. */
int weft_ifaces_connect(struct weft_ifaces *ifaces, unsigned transports, unsigned rail,
			const struct weft_connect_params *params, struct weft_lane **lane);

/* The one that can accept a request, or NULL. */
struct weft_iface *weft_ifaces_called(const struct weft_ifaces *ifaces,
				      const struct weft_connreq *connreq);

/* *lane stays NULL if no transport needs a UD lane. */
int weft_ifaces_open_ud(struct weft_ifaces *ifaces, void *owner, struct weft_lane **lane);

/* Has the new lane's iface polled from now on. */
void weft_ifaces_activate(struct weft_ifaces *ifaces, const struct weft_lane *lane);

/* True if `to` is another host's, and these transports do not lead there from `from`. */
bool weft_transports_cannot_reach(unsigned transports, const struct weft_address *from,
				  const struct weft_address *to);

/* The fault of our own for which a lane of that iface has failed, or with NULL an attempt to
 * connect. */
enum weft_cause weft_ifaces_diagnose(struct weft_ifaces *ifaces, const struct weft_iface *used,
				     unsigned transports, const struct weft_address *from,
				     const struct weft_address *to);

const char *weft_transport_name(enum weft_transport_id transport);

/* Logs which transport a lane has, and why. */
void weft_lane_log_choice(const struct weft_lane *lane, unsigned transports,
			  const struct weft_address *from, const struct weft_address *to);

/* One address, claimed on each transport in use. */
struct weft_listeners {
	struct weft_listener *all[WEFT_TRANSPORT_COUNT];
	struct weft_listener *by_ud_address[WEFT_MAX_RAILS];
	const struct weft_transport *by_ud; /* The former's. */
	struct weft_address address; /* It has no family while nothing is claimed. */
};

/* Claims the address in place of any earlier one, and fills in a port of 0. */
int weft_listeners_bind(struct weft_listeners *listeners, struct weft_claim claim,
			const struct weft_address *address);

/* The same for a connected endpoint, at which nobody calls. These are never started. */
int weft_listeners_reserve(struct weft_listeners *listeners, const struct weft_address *address);

int weft_listeners_start(struct weft_listeners *listeners, struct weft_poller *poller, void *owner);

/* For an endpoint with ifaces. Without rdma_cm, shared memory's name claims the address. */
int weft_listeners_bind_on(struct weft_listeners *listeners, const struct weft_ifaces *ifaces,
			   struct weft_claim claim, const struct weft_address *address);
int weft_listeners_start_on(struct weft_listeners *listeners, const struct weft_ifaces *ifaces,
			    unsigned transports, enum weft_service service, void *owner);

/* Takes calls on all rails, at a port that is free or else the one given. They start zeroed. */
int weft_listeners_open_rails(struct weft_listeners *listeners, const struct weft_ifaces *ifaces,
			      struct weft_claim claim, const struct weft_address *name,
			      void *owner);

/* The iface among these transports that connects by UD addresses, or NULL. */
struct weft_iface *weft_ifaces_with_ud_setup(const struct weft_ifaces *ifaces, unsigned transports,
					     enum weft_service service);

/* Does nothing to zeroed or closed ones. */
void weft_listeners_close(struct weft_listeners *listeners);

void weft_connreq_reject(struct weft_connreq *connreq, const struct weft_hello *reply);
