/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Names: all that an endpoint hands to those who may call it. A *short* name is a socket address,
 * whose spare bytes hold a secret. A *long* one has a longer secret behind that, and more of its
 * host's IPs.
 */
#pragma once

#include "weft/core/address.h"

#define WEFT_SECRET_SIZE 16

/* A later kind replaces an earlier one. */
enum weft_secret_kind {
	WEFT_NO_SECRET,
	WEFT_TICKET, /* What a caller gives, so that it can be called back. No name carries it. */
	WEFT_SHORT_SECRET,
	WEFT_LONG_SECRET,
};

struct weft_secret {
	uint8_t bytes[WEFT_SECRET_SIZE]; /* Those that its kind does not use are 0. */
	uint8_t kind;
};

/* The digest of a job key's text. It is all zero if there is none. */
struct weft_job_key {
	uint64_t id;
	uint8_t rest[24];
};

/* Only the address is the endpoint's identity. */
struct weft_name {
	struct weft_address address;
	struct weft_ud_address ud_address;
	uint16_t job_mark; /* A few bits of its job key, or 0. Only a long name has room for it. */
	struct weft_secret secret;
	struct weft_routes routes; /* Likewise, and for as many as fit. */
};

/* A short name ends with its socket address, and a long one of IPv4 with its secret. */
struct weft_exported_name {
	union {
		union weft_sockaddr sockaddr;
		struct {
			struct sockaddr_in ipv4;
			uint8_t ipv4_routes[12];
		};
	};
	uint16_t job_mark : 15, lacks_rdma : 1;
	uint16_t host_mark;
	uint8_t secret[WEFT_SECRET_SIZE];
	uint8_t ipv6_route[16];
};

/* Leaves the key alone if the text is empty. */
int weft_job_key_derive(struct weft_job_key *key, const void *text, size_t length);

static inline uint16_t weft_job_mark(const struct weft_job_key *key)
{
	return (uint16_t)(1 + key->id % 0xfff);
}

/* Gives the name as many random bits as fit, and returns how many that is. */
unsigned weft_name_draw_secret(struct weft_name *name, bool is_long);

/* For a ticket or a short secret. */
struct weft_secret weft_secret_of(enum weft_secret_kind kind, uint64_t bits);

size_t weft_name_size(int family, bool is_long);

/* Returns -FI_EINVAL unless `length` bytes hold such a name. */
int weft_name_import(struct weft_name *name, const void *bytes, size_t length, bool is_long);

/* Copies as much as fits in *length, stores the full length there, and says whether all fitted. */
bool weft_name_export(const struct weft_name *name, bool is_long, void *buffer, size_t *length);

/* uri.c */

/*
 * Resolves a node and a service as fi_getinfo(3) describes them; either may be NULL. Without a node
 * the result is the wildcard address. With AF_UNSPEC, IPv4 is preferred.
 */
int weft_name_resolve(struct weft_name *name, const char *node, const char *service, int family,
		      bool numeric);

/* Writes what weft_name_resolve takes as a node, and returns what snprintf does. */
int weft_name_print(const struct weft_name *name, char *buffer, size_t size);

/* These two are for that file: a short name's spare bytes, as a number. */
uint64_t weft_name_pack(const struct weft_name *name);
void weft_name_unpack(struct weft_name *name, uint64_t spare);
