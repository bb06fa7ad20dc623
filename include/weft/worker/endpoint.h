/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints of all three kinds. Transfers need the worker's lock, and all else the domain. */
#pragma once

#include "weft/core/eq.h"
#include "weft/worker/domain.h"

struct weft_endpoint {
	struct weft_worker *worker; /* The domain's first, until the endpoint is placed. */

	/* The peers that the application has named, by fi_addr_t. */
	struct weft_peer **named;
	size_t named_count;
	fi_addr_t address_mask; /* 0 on a connected endpoint, whose one peer has every address. */
	uint32_t short_limit, short_inject_limit; /* Up to here, a send needs no request. */
	struct weft_cq *receive_cq; /* NULL sends every receive down the careful path. */

	struct weft_base_ep base;

	bool placed;
	struct weft_hash peers_by_address;
	struct weft_list peers, av_node;
	struct weft_index triggers; /* By their context. */
	struct weft_listeners listeners;
	struct weft_standby *standby; /* Of a scalable endpoint's index. */

	struct weft_eq *eq; /* Of a connected endpoint, with the fid that the events name. */
	struct fid *fid;

	struct weft_list worker_node;
};

struct weft_endpoint_bindings {
	struct weft_endpoint *shared_queues; /* It only holds receives. May be NULL. */
	const struct weft_home *home; /* Of a queue or counter that others use already, or NULL. */
	struct weft_av *av;
	struct weft_eq *eq;
	struct fid *fid;
};

/* endpoint.c */
int weft_endpoint_open(struct weft_domain *domain, const struct weft_endpoint_attr *attr,
		       struct weft_endpoint **endpoint);

/* Delivers what was accepted from injects, in bounded time, and discards the rest. */
void weft_endpoint_close(struct weft_endpoint *endpoint);

/* Claims the address, in place of any earlier one. A port of 0 is chosen freely. */
int weft_endpoint_set_address(struct weft_endpoint *endpoint, const struct weft_address *address);
void weft_endpoint_clear_address(struct weft_endpoint *endpoint);

/* Before the endpoint is enabled. The set is among the domain's, and is not empty. */
int weft_endpoint_set_transports(struct weft_endpoint *endpoint, unsigned transports);

/* Gives it a worker for good: this one, or with NULL any. Receives may be posted from here on. */
void weft_endpoint_place(struct weft_endpoint *endpoint, struct weft_worker *worker);

/* Places it and makes it listen. The address must be set first. */
int weft_endpoint_enable(struct weft_endpoint *endpoint,
			 const struct weft_endpoint_bindings *bindings);

/* `halves` is FI_SEND, FI_RECV or both. Unbinding one discards its operations, as closing does. */
int weft_endpoint_bind(struct weft_endpoint *endpoint, const struct weft_reporters *reporters,
		       uint64_t halves);
void weft_endpoint_unbind(struct weft_endpoint *endpoint, uint64_t halves);

/* cancel.c. Acts on one operation of these halves with this context. False if it finds none. */
bool weft_cancel(struct weft_endpoint *endpoint, uint64_t halves, void *context);

/* peer.c. Takes an address out of the vector, and from all the endpoints that use that. */
void weft_forget_address(struct weft_av *av, fi_addr_t index);

/* The ticket that the peer at this address has given one of the vector's endpoints, or none. */
struct weft_secret weft_ticket_from(const struct weft_av *av, const struct weft_address *address);

/* send.c and receive.c. A probe is a receive with FI_PEEK or FI_CLAIM. */
ssize_t weft_send(struct weft_endpoint *endpoint, const struct weft_operation *send);
ssize_t weft_rma(struct weft_endpoint *endpoint, const struct weft_rma_operation *rma);
ssize_t weft_receive(struct weft_endpoint *endpoint, const struct weft_operation *receive);
ssize_t weft_probe(struct weft_endpoint *endpoint, const struct weft_operation *probe);

/* trigger.c. Holds back a send, or the local part of an RMA, until the counter reaches a value. */
ssize_t weft_defer(struct weft_endpoint *endpoint, const struct weft_operation *operation,
		   struct weft_counter *counter, uint64_t threshold);

/* connected.c. The outcome is an event. Accepting uses up the request, whatever the result. */
int weft_connect(struct weft_endpoint *endpoint, const struct weft_address *to, const void *data,
		 size_t length);
int weft_accept(struct weft_endpoint *endpoint, struct weft_connreq *connreq, const void *data,
		size_t length);
int weft_shutdown(struct weft_endpoint *endpoint);

/* NULL before weft_connect or weft_accept. */
const struct weft_address *weft_connected_address(const struct weft_endpoint *endpoint);

/* stats.c. The second adds the endpoint's own figures to those of another in its domain. */
void weft_endpoint_stats(const struct weft_endpoint *endpoint, struct fi_weft_stats *stats);
void weft_endpoint_add_stats(const struct weft_endpoint *endpoint, struct fi_weft_stats *stats);

/* Its family is AF_UNSPEC until it has been set. */
static inline const struct weft_address *weft_endpoint_address(const struct weft_endpoint *endpoint)
{
	return &endpoint->base.local.address;
}
