/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/address.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "weft/base/hash.h"
#include "weft/base/log.h"

#define HOST_KEY "host="

/* A job's mark flips some of a stamp's lowest 12 check bits. The other 20 still tell garbage. */
#define LAST_MARK 0xfff

/* What fits in sin_zero, or in sin6_flowinfo and sin6_scope_id. */
struct stamp {
	uint32_t host, check;
};

/* The check leaves out the port, which programs edit. */
static uint32_t check_for(const struct weft_address *address, uint32_t host)
{
	struct weft_address checked = *address;

	checked.port = 0;
	checked.host = host;
	return (uint32_t)weft_address_hash(&checked);
}

static struct stamp read_stamp(const union weft_sockaddr *sockaddr)
{
	struct stamp stamp;

	if (sockaddr->any.sa_family == AF_INET6)
		return (struct stamp){sockaddr->in6.sin6_flowinfo, sockaddr->in6.sin6_scope_id};
	memcpy(&stamp, sockaddr->in.sin_zero, sizeof(stamp));
	return stamp;
}

static void write_stamp(union weft_sockaddr *sockaddr, struct stamp stamp)
{
	if (sockaddr->any.sa_family == AF_INET) {
		memcpy(sockaddr->in.sin_zero, &stamp, sizeof(stamp));
	} else {
		sockaddr->in6.sin6_flowinfo = stamp.host;
		sockaddr->in6.sin6_scope_id = stamp.check;
	}
}

/* A hinted stamp has a queue pair's 24 bits and a LID's 16, which leaves 24 for its check. */
#define HINT_BITS 24
#define HINT_MASK ((1U << HINT_BITS) - 1)

static struct stamp stamp_for(const struct weft_address *address, struct weft_ud_address ud_address)
{
	uint32_t first = ud_address.queue_pair | ud_address.lid >> 8 << HINT_BITS;
	uint32_t check =
		(uint32_t)weft_hash_mix((uint64_t)check_for(address, first) << 32 | ud_address.lid);

	return (struct stamp){first, (check & HINT_MASK) | ud_address.lid << HINT_BITS};
}

static struct weft_ud_address hint_in(const struct weft_address *address, struct stamp stamp)
{
	struct weft_ud_address ud_address = {
		stamp.host & HINT_MASK, stamp.host >> HINT_BITS << 8 | stamp.check >> HINT_BITS};
	bool is_sound = stamp_for(address, ud_address).check == stamp.check;

	return ud_address.queue_pair && is_sound && !weft_address_is_loopback(address)
		       ? ud_address
		       : (struct weft_ud_address){0};
}

struct weft_ud_address weft_address_read_ud_address(const struct weft_address *address,
						    const void *sockaddr)
{
	union weft_sockaddr copy = {0};

	memcpy(&copy, sockaddr, weft_sockaddr_size(address->family));
	return hint_in(address, read_stamp(&copy));
}

unsigned weft_job_mark(uint64_t job_key)
{
	return 1 + job_key % LAST_MARK;
}

size_t weft_sockaddr_size(int family)
{
	if (family == AF_INET)
		return sizeof(struct sockaddr_in);
	return family == AF_INET6 ? sizeof(struct sockaddr_in6) : 0;
}

int weft_address_import_marked(struct weft_address *address, unsigned *mark, const void *sockaddr,
			       size_t length)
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
	struct stamp stamp = read_stamp(&copy);
	uint32_t flipped = stamp.check ^ check_for(address, stamp.host);
	bool stamped = (stamp.host || stamp.check) && flipped <= LAST_MARK &&
		       !hint_in(address, stamp).queue_pair;

	address->host = stamped ? stamp.host : 0;
	*mark = stamped ? flipped : 0;
	return 0;
}

int weft_address_import(struct weft_address *address, const void *sockaddr, size_t length)
{
	return weft_address_import_marked(address, &(unsigned){0}, sockaddr, length);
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

size_t weft_address_export_marked(const struct weft_address *address, unsigned mark,
				  union weft_sockaddr *sockaddr)
{
	weft_address_export_bare(address, sockaddr);
	if (address->host || mark)
		write_stamp(sockaddr, (struct stamp){address->host,
						     check_for(address, address->host) ^ mark});
	return weft_sockaddr_size(address->family);
}

size_t weft_address_export(const struct weft_address *address, union weft_sockaddr *sockaddr)
{
	return weft_address_export_marked(address, 0, sockaddr);
}

bool weft_address_copy_out_with_ud_address(const struct weft_address *address,
					   struct weft_ud_address ud_address, void *buffer,
					   size_t *length)
{
	union weft_sockaddr sockaddr;
	size_t room = buffer ? *length : 0;

	*length = weft_address_export(address, &sockaddr);
	if (ud_address.queue_pair)
		write_stamp(&sockaddr, stamp_for(address, ud_address));
	if (room)
		memcpy(buffer, &sockaddr, weft_min(room, *length));
	return room >= *length;
}

bool weft_address_copy_out(const struct weft_address *address, void *buffer, size_t *length)
{
	return weft_address_copy_out_with_ud_address(address, (struct weft_ud_address){0}, buffer,
						     length);
}

/* getaddrinfo would cut a number down to 16 bits. */
static bool exceeds_ports(const char *service)
{
	char *end;

	return strtoull(service, &end, 10) > UINT16_MAX && !*end;
}

/* To a socket, ::ffff:a.b.c.d is the IPv4 address. */
static void unmap(struct weft_address *address)
{
	static const uint8_t prefix[12] = {[10] = 0xff, 0xff};
	struct weft_address plain = {.family = AF_INET, .port = address->port};

	if (address->family != AF_INET6 || memcmp(address->ip, prefix, sizeof(prefix)) != 0)
		return;
	memcpy(plain.ip, address->ip + sizeof(prefix), sizeof(plain.ip) - sizeof(prefix));
	*address = plain;
}

static int look_up(struct weft_address *address, const char *node, const char *service, int family,
		   bool numeric)
{
	struct addrinfo hints = {.ai_family = family,
				 .ai_socktype = SOCK_STREAM,
				 .ai_flags = AI_PASSIVE | (numeric ? AI_NUMERICHOST : 0)};
	struct addrinfo *found, *best;

	if (service && exceeds_ports(service))
		return weft_refuse(FI_EINVAL, FI_LOG_CORE, "a port can be 0 to 65535, not %s",
				   service);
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
	if (!status && family != AF_INET6)
		unmap(address);
	return status;
}

/* Splits "node:service" or "[node]:service" in place. */
static void split_authority(char *authority, const char **node, const char **service)
{
	bool bracketed = *authority == '[';
	char *host = authority + bracketed;
	char *rest = host + strcspn(host, bracketed ? "]" : ":");

	if (*rest == ']')
		*rest++ = '\0';
	if (*rest == ':') {
		*rest++ = '\0';
		if (*rest)
			*service = rest;
	}
	*node = *host ? host : NULL;
}

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* Other keys are for other providers. */
static uint32_t host_in_query(const char *uri)
{
	for (const char *key = strchr(uri, '?'); key; key = strchr(key + 1, '&'))
		if (starts_with(key + 1, HOST_KEY))
			return (uint32_t)strtoul(key + 1 + strlen(HOST_KEY), NULL, 16);
	return 0;
}

/* Narrows the family to what the format allows. False if that leaves none. */
static bool heed_format(const char *uri, int *family)
{
	int named = starts_with(uri, "fi_sockaddr_in://")    ? AF_INET
		    : starts_with(uri, "fi_sockaddr_in6://") ? AF_INET6
							     : AF_UNSPEC;

	if (!named)
		return starts_with(uri, "fi_sockaddr://");
	if (!*family)
		*family = named;
	return *family == named;
}

/* The form is "format://node:service/field?key=value&key=value", and every part is optional. */
int weft_address_resolve(struct weft_address *address, const char *node, const char *service,
			 int family, bool numeric)
{
	const char *uri = node, *rest = node ? strstr(node, "://") : NULL;
	char authority[NI_MAXHOST + NI_MAXSERV];

	if (!rest)
		return look_up(address, node, service, family, numeric);
	rest += strlen("://");
	size_t length = strcspn(rest, "/?");
	if (length >= sizeof(authority))
		return weft_refuse(FI_EINVAL, FI_LOG_CORE,
				   "\"%.60s...\" is too long for an address", uri);
	memcpy(authority, rest, length);
	authority[length] = '\0';
	split_authority(authority, &node, &service);
	if (!heed_format(uri, &family))
		return weft_refuse(FI_EINVAL, FI_LOG_CORE,
				   "\"%.60s\" is not a socket address of the right family", uri);
	int status = look_up(address, node, service, family, numeric);
	if (!status)
		address->host = host_in_query(uri);
	return status;
}

int weft_address_print_uri(const struct weft_address *address, char *buffer, size_t size)
{
	char query[sizeof("?" HOST_KEY "01234567")] = "";

	if (weft_address_identity(address).host)
		snprintf(query, sizeof(query), "?" HOST_KEY "%08" PRIx32, address->host);
	return snprintf(buffer, size, "fi_sockaddr_in%s://%s%s",
			address->family == AF_INET6 ? "6" : "", weft_address_text(address).text,
			query);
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
