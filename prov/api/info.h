/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getinfo, and reading an fi_info that comes back to open something. */
#pragma once

#include <rdma/fabric.h>

#include "weft/base/alias.h"
#include "weft/core/host.h"
#include "weft/worker/endpoint.h"

#define WEFT_TX_OP_FLAGS                                                         \
	(FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | \
	 FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_TRIGGER)
#define WEFT_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

#define WEFT_TX_CAPS                                                                         \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | \
	 FI_TRIGGER | FI_NAMED_RX_CTX | FI_HMEM)
#define WEFT_RX_CAPS                                                                            \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | \
	 FI_RMA_EVENT | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR |          \
	 FI_TRIGGER | FI_HMEM)

/* Receives take memory only as they are posted, so this is a promise and no limit. */
#define WEFT_RECEIVE_DEPTH 65536

/* weft needs none of these, and makes use of them if the application offers them. */
#define WEFT_MR_MODES (FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED)

/* These orders make operations wait behind long one-sided ones, so they must be asked for. */
#define WEFT_COSTLY_ORDERS                                                                         \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_SAR | FI_ORDER_SAW | \
	 FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)

/* alias.c. All but the label also take NULL, for weft's own name. */
struct weft_alias {
	enum weft_alias_set bit;
	const char *name, *core; /* The second is NULL unless it is layered on another provider. */
	bool names_interfaces; /* Its domains are all of the host's interfaces, by their names. */
	uint32_t protocols[FI_EP_RDM + 1]; /* 0 for a type of endpoint that it lacks. */
};

/* The one that an answer was given under. */
const struct weft_alias *weft_alias_of(const struct fi_info *info);

/* Goes through those of a set that may answer the hints, which may be NULL. */
const struct weft_alias *weft_alias_next(const struct weft_alias *last, size_t aliases,
					 const struct fi_info *hints);

struct weft_domain_name {
	char text[sizeof((struct weft_port){0}.name)];
};

struct weft_domain_name weft_alias_domain(const struct weft_alias *alias,
					  const struct weft_port *port);
const char *weft_alias_fabric(const struct weft_alias *alias, const struct weft_port *port);
int weft_alias_label(const struct weft_alias *alias, const struct fi_info *hints,
		     struct fi_info *info);

/* info.c */
int weft_getinfo_as(unsigned aliases, uint32_t version, const char *node, const char *service,
		    uint64_t flags, const struct fi_info *hints, struct fi_info **info);
int weft_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		 const struct fi_info *hints, struct fi_info **info);

/* The port that an info's domain name and source address stand for. */
int weft_info_port(const struct fi_info *info, const struct weft_settings *settings,
		   struct weft_port *port);

/* Gives an info the domain that has this source address. -FI_ENODATA if there is none. */
int weft_info_move(struct fi_info *info, const struct weft_address *source);

/* selection.c. Only then are there domains for TCP. The hints may be NULL. */
bool weft_selection_is_weft(const struct weft_settings *settings, const struct fi_info *hints);

/* Whether a domain that reaches no other host may answer these hints, or NULL. */
bool weft_selection_admits_local(const struct weft_settings *settings, const struct fi_info *hints);

/* For a list as FI_PROVIDER has it, or NULL. One that starts with ^ names what is not wanted. */
bool weft_list_names_weft(const char *list);

/* nic.c. Replaces the fid_nic that an info owns. Shared memory has none. */
int weft_info_set_nic(struct fi_info *info, const struct weft_port *port);

/* naming.c */

/* The address under which a port knows an endpoint that the application has named. */
struct weft_address weft_port_localize(const struct weft_port *port,
				       const struct weft_address *name);

/* The same for a caller that has many names, and keeps the host's IPs in between. */
struct weft_address weft_port_localize_among(const struct weft_port *port,
					     const struct weft_address *name,
					     struct weft_host_ips *ips);

/* Whether a name stands for the port's own IP. */
bool weft_port_has(const struct weft_port *port, const struct weft_address *name);

/* The address of an endpoint of this type. Connected ones keep their IP in any domain. */
struct weft_address weft_port_place(const struct weft_port *port, enum fi_ep_type type,
				    const struct weft_address *name);

/* The same for an info's two addresses, which keep it in the host's digest that any IP will do. */
struct weft_address weft_port_source(const struct weft_port *port, enum fi_ep_type type,
				     const struct weft_address *name);
struct weft_address weft_port_destination(const struct weft_port *port, enum fi_ep_type type,
					  const struct weft_address *name);

/* Names as they pass from and to the application. A peer's is that of a passive endpoint. */
int weft_peer_name_in(const struct weft_port *port, const void *sockaddr, size_t length,
		      struct weft_address *address);
int weft_own_name_in(const struct weft_port *port, enum fi_ep_type type, const void *sockaddr,
		     size_t length, bool is_long, struct weft_name *name);
int weft_name_out(const struct weft_address *address, void *buffer, size_t *length);

/* Whose calls an endpoint may take that is given this name, or NULL. */
enum weft_scope weft_scope_of(const void *sockaddr, size_t length);

/* The name to give an endpoint on this port. */
int weft_info_source(const struct fi_info *info, const struct weft_port *port,
		     struct weft_name *name);

/* These replace an address that an info owns, in the info's format. */
int weft_info_set_source(struct fi_info *info, const struct weft_name *name);
int weft_info_set_destination(struct fi_info *info, const struct weft_name *name);

static inline bool weft_info_has_long_names(const struct fi_info *info)
{
	return info->addr_format == FI_WEFT_ADDR_LONG;
}

/* attributes.c */

/* Fills all but addresses and names. The hints may be NULL, or lack any of their parts. */
int weft_attributes_fill(struct fi_info *info, enum fi_ep_type type, const struct weft_port *port,
			 const struct weft_settings *settings, uint32_t version,
			 const struct fi_info *hints);

/* The capabilities that an endpoint has if it asks for these. */
uint64_t weft_attributes_caps(enum fi_ep_type type, uint64_t wanted);

/* An mr_mode as bits, also for the legacy modes. */
int weft_attributes_mr_bits(int mr_mode);

size_t weft_attributes_max_message(enum fi_ep_type type, const struct weft_port *port);

/* Replaces the key by the endpoint's or the domain's auth_key, if there is one. */
int weft_attributes_job_key(const struct fi_info *info, struct weft_job_key *key);
int weft_attributes_job_key_or_setting(const struct fi_info *info,
				       const struct weft_settings *settings,
				       struct weft_job_key *key);

/* The type-of-service byte for the info's transmit or domain class, or else the fallback. */
uint8_t weft_attributes_traffic_class(const struct fi_info *info, uint8_t fallback);

/* Whether the port has endpoints of this type. The other functions take only such types. */
bool weft_attributes_exist(enum fi_ep_type type, const struct weft_port *port);

/* The most that an endpoint type can be asked for. */
struct weft_provider_attr {
	uint64_t caps;
	struct fi_tx_attr tx;
	struct fi_rx_attr rx;
	struct fi_ep_attr ep;
	struct fi_domain_attr domain;
};

void weft_attributes_limits(enum fi_ep_type type, const struct weft_port *port,
			    struct weft_provider_attr *prov);

/* hints.c. Logs the first reason why such an endpoint is not what the hints ask for. */
bool weft_hints_allow(const struct fi_info *hints, enum fi_ep_type type,
		      const struct weft_port *port, const struct weft_alias *alias);

/* The same for attributes that come back to open something, which gives -FI_EINVAL. */
int weft_hints_check(const struct fi_info *attributes, enum fi_ep_type type,
		     const struct weft_port *port);
