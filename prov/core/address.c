/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>

#include "weft/base/hash.h"
#include "weft/base/log.h"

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
	return 0;
}

size_t weft_address_export(const struct weft_address *address, union weft_sockaddr *sockaddr)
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
	return weft_sockaddr_size(address->family);
}

bool weft_address_copy_out(const struct weft_address *address, void *buffer, size_t *length)
{
	union weft_sockaddr sockaddr;
	size_t room = buffer ? *length : 0;

	*length = weft_address_export(address, &sockaddr);
	if (room)
		memcpy(buffer, &sockaddr, weft_min(room, *length));
	return room >= *length;
}

/* Splits "fi_sockaddr_in://node:service" or "fi_sockaddr_in6://[node]:service" in place. */
static void split_uri(char *after_scheme, const char **node, const char **service)
{
	bool bracketed = *after_scheme == '[';
	char *host = after_scheme + bracketed;
	char *rest = host + strcspn(host, bracketed ? "]" : ":");

	if (*rest == ']')
		*rest++ = '\0';
	if (*rest == ':') {
		*rest++ = '\0';
		*service = rest;
	}
	*node = *host ? host : NULL;
}

int weft_address_resolve(struct weft_address *address, const char *node, const char *service,
			 int family, bool numeric)
{
	struct addrinfo hints = {.ai_family = family,
				 .ai_socktype = SOCK_STREAM,
				 .ai_flags = AI_PASSIVE | (numeric ? AI_NUMERICHOST : 0)};
	const char *scheme_end = node ? strstr(node, "://") : NULL;
	struct addrinfo *found, *best;
	char uri[NI_MAXHOST];

	if (scheme_end) {
		snprintf(uri, sizeof(uri), "%s", scheme_end + strlen("://"));
		split_uri(uri, &node, &service);
	}
	int status = getaddrinfo(node, service ? service : "0", &hints, &found);
	if (status)
		return weft_refuse(FI_EADDRNOTAVAIL, FI_LOG_CORE,
				   "cannot resolve \"%s\", port \"%s\": %s", node ? node : "",
				   service ? service : "", gai_strerror(status));
	best = found;
	for (struct addrinfo *entry = found->ai_next; entry; entry = entry->ai_next)
		if (entry->ai_family == AF_INET && best->ai_family != AF_INET)
			best = entry;
	status = weft_address_import(address, best->ai_addr, best->ai_addrlen);
	freeaddrinfo(found);
	return status;
}

struct weft_address weft_address_loopback(int family)
{
	if (family == AF_INET6)
		return (struct weft_address){.family = AF_INET6, .ip = {[15] = 1}};
	return (struct weft_address){.family = AF_INET, .ip = {127, 0, 0, 1}};
}

bool weft_address_means_here(const struct weft_address *address)
{
	struct weft_address loopback = weft_address_loopback(address->family);
	struct weft_address wildcard = {.family = address->family};

	return weft_address_same_ip(address, &wildcard) || weft_address_same_ip(address, &loopback);
}

struct weft_address weft_address_localize(const struct weft_address *address,
					  const struct weft_address *home)
{
	struct weft_address result = weft_address_means_here(address) ? *home : *address;

	result.port = address->port;
	return result;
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
