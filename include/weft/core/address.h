/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's address, in a form without padding that can be hashed, compared and sent as is. */
#pragma once

#include <netinet/in.h>
#include <string.h>

#include "weft/base/compiler.h"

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
 * Where an endpoint takes handshakes without rdma_cm. Its name carries that in place of a digest
 * and a mark. It is no part of its identity: a successor at the same address has another.
 */
struct weft_ud_address {
	uint32_t queue_pair; /* 0 if there is no UD address. */
	uint32_t lid;
};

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

/* Beside the digest, a name can carry a few bits of its endpoint's job key. A mark of 0 is none. */
unsigned weft_job_mark(uint64_t job_key);
size_t weft_address_export_marked(const struct weft_address *address, unsigned mark,
				  union weft_sockaddr *sockaddr);
int weft_address_import_marked(struct weft_address *address, unsigned *mark, const void *sockaddr,
			       size_t length);

/* The address is the one that was imported from the socket address. */
struct weft_ud_address weft_address_read_ud_address(const struct weft_address *address,
						    const void *sockaddr);

/* As weft_address_copy_out, with the UD address if there is one. */
bool weft_address_copy_out_with_ud_address(const struct weft_address *address,
					   struct weft_ud_address ud_address, void *buffer,
					   size_t *length);

/* Copies as much as fits in *length, stores the full length there, and says whether all fitted. */
bool weft_address_copy_out(const struct weft_address *address, void *buffer, size_t *length);

/*
 * Resolves a node and a service as fi_getinfo(3) describes them; either may be NULL. Without a node
 * the result is the wildcard address. With AF_UNSPEC, IPv4 is preferred.
 */
int weft_address_resolve(struct weft_address *address, const char *node, const char *service,
			 int family, bool numeric);

/* Writes what weft_address_resolve takes as a node, and returns what snprintf does. */
int weft_address_print_uri(const struct weft_address *address, char *buffer, size_t size);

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
