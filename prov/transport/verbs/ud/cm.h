/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A connection manager of our own, over one UD queue pair for each domain. It needs no IP address
 * and asks no subnet manager, because a peer's name says where that queue pair is.
 *
 * A thread sends, repeats and answers the messages, as the kernel does for rdma_cm. So a process
 * that only computes is not taken for dead. Workers get events through their own channels.
 */
#pragma once

#include <infiniband/verbs.h>

#include "weft/transport/port.h"
#include "weft/transport/transport.h"

/* What one side's RC queue pair is like. */
struct weft_ud_terms {
	uint32_t qp_number, first_psn;
	uint8_t mtu, has_srq, reads_served;
	uint8_t traffic_class; /* The caller's counts. */
};

struct weft_ud_place {
	struct weft_address address;
	struct weft_ud_address ud_address;
};

/* All that one side tells the other. */
struct weft_ud_offer {
	struct weft_ud_place from;
	struct weft_address to;
	struct weft_ud_terms terms;
	uint32_t private_data_length;
	uint8_t private_data[WEFT_PRIVATE_DATA_MAX];
};

#define WEFT_FULL_MEMBER 0x8000

/* How this port reaches others. */
struct weft_ud_route {
	bool is_global; /* Packets carry GIDs. */
	uint8_t port, service_level;
	uint8_t traffic_class; /* The site's default. */
	enum ibv_mtu mtu;
	uint32_t queue_pair; /* That for handshakes. */
	_Atomic uint32_t last_flow_label;

	union ibv_gid gid;
	uint32_t gid_type;
	uint16_t partition; /* 0 for the first in which the port is a full member. */

	/* Whoever reads the device's events keeps these current. The LID is 0 on Ethernet. */
	_Atomic uint8_t gid_index;
	_Atomic uint16_t pkey_index, lid;
};

/* As in the settings. */
struct weft_route_choice {
	size_t gid_index;
	uint16_t partition;
	uint8_t service_level;
};

enum weft_route_fault {
	WEFT_ROUTE_FOUND,
	WEFT_ROUTE_UNKNOWN,
	WEFT_ROUTE_LACKS_PARTITION,
	WEFT_ROUTE_LACKS_GID,
};

static inline struct weft_ud_address weft_ud_address_of(const struct weft_ud_route *route)
{
	return (struct weft_ud_address){route->queue_pair, route->lid};
}

struct weft_ud_cm;
struct weft_ud_id; /* One side of one connection. */

struct weft_ud_channel {
	struct weft_ud_cm *cm;
	struct weft_list ids; /* Those that have events. */
	int fd; /* Readable while there are any. */
};

struct weft_ud_listener {
	struct weft_listener base;
	struct weft_ud_channel *channel;
	struct weft_address address;
	struct weft_list node;
};

/* In the order in which they can happen. */
enum weft_ud_event_type {
	WEFT_UD_REQUESTED,
	WEFT_UD_ACCEPTED,
	WEFT_UD_ESTABLISHED,
	WEFT_UD_REJECTED,
	WEFT_UD_NO_LISTENER,
	WEFT_UD_DISCONNECTED,
};

struct weft_ud_event {
	enum weft_ud_event_type type;
	struct weft_ud_id *id;
	void *owner; /* The id's, or of a request its listener. */
	struct weft_ud_offer peer;
};

/* route.c. The first gives an index, or -1. It takes a partition as a route has it. */
int weft_find_pkey(struct ibv_context *context, uint8_t port, int table_size, uint16_t wanted);
enum weft_route_fault weft_ud_route_find(struct ibv_context *context, const struct weft_port *port,
					 const struct weft_route_choice *choice,
					 struct weft_ud_route *route);
void weft_ud_route_refresh(struct ibv_context *context, struct weft_ud_route *route);
struct ibv_ah_attr weft_ud_path(const struct weft_ud_route *route, const struct weft_ud_place *to);
struct ibv_ah_attr weft_ud_path_to_self(const struct weft_ud_route *route);
uint32_t weft_ud_next_flow_label(struct weft_ud_route *route);

/* cm.c. Opening fills in the route's queue pair. Waking is for when the route has changed. */
int weft_ud_cm_open(struct ibv_pd *pd, struct weft_ud_route *route, struct weft_ud_cm **cm);
void weft_ud_cm_wake(struct weft_ud_cm *cm);
void weft_ud_cm_close(struct weft_ud_cm *cm);

void weft_ud_listen(struct weft_ud_listener *listener);
void weft_ud_unlisten(struct weft_ud_listener *listener);
bool weft_ud_next_event(struct weft_ud_channel *channel, struct weft_ud_event *event);

/* NULL without memory. The caller confirms an acceptance once its queue pair is ready. */
struct weft_ud_id *weft_ud_request(struct weft_ud_channel *channel, const struct weft_ud_place *to,
				   const struct weft_ud_offer *offer, void *owner);
void weft_ud_accept(struct weft_ud_id *id, const struct weft_ud_offer *offer, void *owner);
void weft_ud_confirm(struct weft_ud_id *id);

/* Ends the id at any stage, and tells the peer. A rejection may have private data. */
void weft_ud_release(struct weft_ud_id *id, const struct weft_private_data *reply);
