/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/address.h"

#include <arpa/inet.h>
#include <rdma/fi_errno.h>
#include <stdio.h>

#include "weft/base/hash.h"

/*
 * A host's *stamp* is its digest, and above that a check. Only on the loopback address may there be
 * anything below it, and elsewhere the check keeps to values that no name uses otherwise.
 */
#define HOST_SHIFT 24
#define CHECK_SHIFT (HOST_SHIFT + WEFT_HOST_BITS)
#define BELOW_HOST ((UINT64_C(1) << HOST_SHIFT) - 1)
#define FIRST_CHECK 0xe000
#define CHECKS 0x1000

/* The check leaves out the port, which programs edit. */
static uint64_t stamp_for(const struct weft_address *address, uint32_t host)
{
	struct weft_address checked = *address;

	checked.port = 0;
	checked.host = host;
	uint64_t check = weft_address_hash(&checked);
	if (!weft_address_is_loopback(address))
		check = FIRST_CHECK + check % CHECKS;
	return check << CHECK_SHIFT | (uint64_t)host << HOST_SHIFT;
}

uint64_t weft_sockaddr_spare(const union weft_sockaddr *sockaddr)
{
	uint64_t spare;

	if (sockaddr->any.sa_family == AF_INET6)
		return (uint64_t)sockaddr->in6.sin6_scope_id << 32 | sockaddr->in6.sin6_flowinfo;
	memcpy(&spare, sockaddr->in.sin_zero, sizeof(spare));
	return spare;
}

void weft_sockaddr_set_spare(union weft_sockaddr *sockaddr, uint64_t spare)
{
	if (sockaddr->any.sa_family == AF_INET) {
		memcpy(sockaddr->in.sin_zero, &spare, sizeof(spare));
	} else {
		sockaddr->in6.sin6_flowinfo = (uint32_t)spare;
		sockaddr->in6.sin6_scope_id = (uint32_t)(spare >> 32);
	}
}

static uint32_t host_in(const struct weft_address *address, uint64_t spare)
{
	uint32_t host = spare >> HOST_SHIFT & WEFT_HOST_MASK;

	if (weft_address_is_loopback(address))
		spare &= ~BELOW_HOST;
	return spare == stamp_for(address, host) ? host : 0;
}

size_t weft_sockaddr_size(int family)
{
	if (family == AF_INET)
		return sizeof(struct sockaddr_in);
	return family == AF_INET6 ? sizeof(struct sockaddr_in6) : 0;
}

int weft_address_import(struct weft_address *address, const void *sockaddr, size_t length)
{
	union weft_sockaddr copy = {0};

	if (!sockaddr || length < sizeof(copy.any.sa_family))
		return -FI_EINVAL;
	memcpy(&copy, sockaddr, sizeof(copy.any.sa_family));
	size_t size = weft_sockaddr_size(copy.any.sa_family);
	if (!size || length < size)
		return -FI_EINVAL;
	memcpy(&copy, sockaddr, size);

	*address = (struct weft_address){.family = copy.any.sa_family};
	if (address->family == AF_INET) {
		address->port = ntohs(copy.in.sin_port);
		memcpy(address->ip, &copy.in.sin_addr, sizeof(copy.in.sin_addr));
	} else {
		address->port = ntohs(copy.in6.sin6_port);
		memcpy(address->ip, &copy.in6.sin6_addr, sizeof(copy.in6.sin6_addr));
	}
	address->host = host_in(address, weft_sockaddr_spare(&copy));
	return 0;
}

void weft_address_export_bare(const struct weft_address *address, union weft_sockaddr *sockaddr)
{
	memset(sockaddr, 0, sizeof(*sockaddr));
	sockaddr->any.sa_family = address->family;
	if (address->family == AF_INET) {
		sockaddr->in.sin_port = htons(address->port);
		memcpy(&sockaddr->in.sin_addr, address->ip, sizeof(sockaddr->in.sin_addr));
	} else {
		sockaddr->in6.sin6_port = htons(address->port);
		memcpy(&sockaddr->in6.sin6_addr, address->ip, sizeof(sockaddr->in6.sin6_addr));
	}
}

size_t weft_address_export(const struct weft_address *address, union weft_sockaddr *sockaddr)
{
	weft_address_export_bare(address, sockaddr);
	if (address->host)
		weft_sockaddr_set_spare(sockaddr,
					stamp_for(address, address->host & WEFT_HOST_MASK));
	return weft_sockaddr_size(address->family);
}

bool weft_address_advance(struct weft_address *address, size_t steps)
{
	for (size_t byte = address->family == AF_INET ? 4 : 16; byte--; steps >>= 8) {
		steps += address->ip[byte];
		address->ip[byte] = (uint8_t)steps;
	}
	return !steps;
}

struct weft_address weft_address_loopback(int family)
{
	if (family == AF_INET6)
		return (struct weft_address){.family = AF_INET6, .ip = {[15] = 1}};
	return (struct weft_address){.family = AF_INET, .ip = {127, 0, 0, 1}};
}

bool weft_address_is_loopback(const struct weft_address *address)
{
	struct weft_address loopback = weft_address_loopback(address->family);

	return address->family == AF_INET ? address->ip[0] == IN_LOOPBACKNET
					  : weft_address_same_ip(address, &loopback);
}

bool weft_address_is_wildcard(const struct weft_address *address)
{
	return weft_address_same_ip(address, &(struct weft_address){.family = address->family});
}

struct weft_address weft_address_identity(const struct weft_address *address)
{
	struct weft_address identity = *address;

	if (!weft_address_is_loopback(address))
		identity.host = 0;
	return identity;
}

bool weft_address_in_reach(const struct weft_address *from, const struct weft_address *to)
{
	if (!weft_address_is_loopback(from))
		return !weft_address_is_loopback(to);
	return weft_address_is_loopback(to) && to->host == from->host;
}

struct weft_address_text weft_address_ip_text(const struct weft_address *address)
{
	struct weft_address_text result = {"unknown"};

	inet_ntop(address->family, address->ip, result.text, sizeof(result.text));
	return result;
}

struct weft_address_text weft_address_text(const struct weft_address *address)
{
	struct weft_address_text result;

	snprintf(result.text, sizeof(result.text),
		 address->family == AF_INET6 ? "[%.45s]:%u" : "%.45s:%u",
		 weft_address_ip_text(address).text, address->port);
	return result;
}

uint64_t weft_address_hash(const struct weft_address *address)
{
	return weft_hash_bytes(address, sizeof(*address));
}
