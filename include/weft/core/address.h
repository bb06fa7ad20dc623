/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's address, in a form without padding that can be hashed, compared and sent as is. */
#pragma once

#include <netinet/in.h>
#include <string.h>

#include "weft/base/compiler.h"

#define WEFT_HOST_BITS 24
#define WEFT_HOST_MASK ((1U << WEFT_HOST_BITS) - 1)

struct weft_address {
	uint16_t family; /* AF_INET or AF_INET6; AF_UNSPEC stands for no address. */
	uint16_t port; /* In host order. */
	uint8_t ip[16];
	/*
	 * A host's digest, or 0. With one, the address stands for that whole host: a loopback
	 * address says whose it is, and a listener takes callers at every IP. It travels in bytes
	 * that other programs leave zero, with a word to tell it from garbage.
	 */
	uint32_t host;
};

/*
 * Where an endpoint takes handshakes without rdma_cm. Its name carries that.
 * It is no part of its identity: a successor at the same address has another.
 */
struct weft_ud_address {
	uint32_t queue_pair; /* 0 if there is no UD address. */
	uint32_t lid; /* 0 on Ethernet. */
};

/* How else TCP can reach an endpoint than at the IP of its name. It is sent as is. */
struct weft_routes {
	uint16_t host_mark; /* Tells its host from another with the same IP. 0 if unknown. */
	uint8_t count;
	uint8_t lacks_rdma;
	uint8_t ips[48]; /* Of the name's family, without gaps. The rest is zero. */
};

#define WEFT_MAX_ROUTES 7

static inline size_t weft_ip_size(int family)
{
	return family == AF_INET ? 4 : 16;
}

static inline size_t weft_routes_capacity(int family)
{
	return weft_min(WEFT_MAX_ROUTES,
			sizeof(((struct weft_routes *)0)->ips) / weft_ip_size(family));
}

static inline uint16_t weft_host_mark(uint32_t digest)
{
	return (uint16_t)(1 + digest % UINT16_MAX);
}

/* Whether they are known to be of another host than that with this mark. */
static inline bool weft_routes_lead_elsewhere(const struct weft_routes *routes, uint16_t mark)
{
	return routes->count && routes->host_mark != mark;
}

/* The address by a route. Route 0 is the name's own IP, and the list may then be NULL. */
static inline struct weft_address weft_route_address(const struct weft_routes *routes,
						     struct weft_address name, size_t route)
{
	size_t size = weft_ip_size(name.family);

	if (route)
		memcpy(name.ip, routes->ips + (route - 1) * size, size);
	return name;
}

union weft_sockaddr {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* Returned by value, so that a log call can format an address in place. */
struct weft_address_text {
	char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

/* The size of a family's socket address, or 0 if weft does not speak that family. */
size_t weft_sockaddr_size(int family);

/* Returns -FI_EINVAL unless `length` bytes hold an IPv4 or IPv6 socket address. */
int weft_address_import(struct weft_address *address, const void *sockaddr, size_t length);

/* Returns the length of the socket address. */
size_t weft_address_export(const struct weft_address *address, union weft_sockaddr *sockaddr);

/* The same without the host's digest, whose bytes mean something else to the kernel. */
void weft_address_export_bare(const struct weft_address *address, union weft_sockaddr *sockaddr);

/* The bytes that other programs leave zero: sin_zero, or sin6_flowinfo and sin6_scope_id. */
uint64_t weft_sockaddr_spare(const union weft_sockaddr *sockaddr);
void weft_sockaddr_set_spare(union weft_sockaddr *sockaddr, uint64_t spare);

/* Counts on in the IP. False if that passes the last one. */
bool weft_address_advance(struct weft_address *address, size_t steps);

struct weft_address weft_address_loopback(int family);
bool weft_address_is_loopback(const struct weft_address *address);
bool weft_address_is_wildcard(const struct weft_address *address);

/* What peers know the address as. Any but a loopback address names its host without a digest. */
struct weft_address weft_address_identity(const struct weft_address *address);

/* A loopback address reaches only its like on the same host, and no other address reaches one. */
bool weft_address_in_reach(const struct weft_address *from, const struct weft_address *to);

struct weft_address_text weft_address_ip_text(const struct weft_address *address);
struct weft_address_text weft_address_text(const struct weft_address *address);

static inline bool weft_address_equal(const struct weft_address *a, const struct weft_address *b)
{
	return !memcmp(a, b, sizeof(*a));
}

static inline bool weft_address_same_ip(const struct weft_address *a, const struct weft_address *b)
{
	return a->family == b->family && !memcmp(a->ip, b->ip, sizeof(a->ip));
}

uint64_t weft_address_hash(const struct weft_address *address);
