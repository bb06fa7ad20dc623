/* SPDX-License-Identifier: BSD-2-Clause */
/* Names as text: nodes and services, and the strings of fi_av_straddr. */
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "weft/base/log.h"
#include "weft/core/name.h"

#define DIGITS_PER_WORD 16
#define ROUTES_HEAD_DIGITS 5
#define ROUTES_TEXT_SIZE (sizeof("&routes=") + 2 * sizeof(struct weft_routes))

/* The part of a string that the log may show. */
static int public_length(const char *text)
{
	return text ? (int)weft_min(strcspn(text, "?&"), 60) : 0;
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
				   "cannot resolve \"%.*s\", port \"%.*s\": %s",
				   public_length(node), node ? node : "", public_length(service),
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

/* Gives the value's hexadecimal digits, and their count. Other keys are for other providers. */
static size_t find_value(const char *uri, const char *key, const char **digits)
{
	for (const char *item = strchr(uri, '?'); item; item = strchr(item + 1, '&')) {
		if (!starts_with(item + 1, key))
			continue;
		*digits = item + 1 + strlen(key);
		return strspn(*digits, "0123456789abcdefABCDEF");
	}
	*digits = NULL;
	return 0;
}

static uint64_t word_at(const char *digits, size_t count)
{
	char word[DIGITS_PER_WORD + 1] = "";

	if (count)
		memcpy(word, digits, weft_min(count, DIGITS_PER_WORD));
	return strtoull(word, NULL, 16);
}

static uint64_t word_for(const char *uri, const char *key)
{
	const char *digits;
	size_t count = find_value(uri, key, &digits);

	return word_at(digits, count);
}

/* They are hints, and come last. So a string that was cut short keeps those that are whole. */
static void read_routes(struct weft_name *name, const char *uri)
{
	const char *digits;
	size_t count = find_value(uri, "routes=", &digits),
	       size = weft_ip_size(name->address.family);
	struct weft_routes *routes = &name->routes;

	if (count < ROUTES_HEAD_DIGITS)
		return;
	uint64_t head = word_at(digits, ROUTES_HEAD_DIGITS);
	routes->host_mark = (uint16_t)head;
	routes->lacks_rdma = head > UINT16_MAX;
	routes->count = (uint8_t)weft_min((count - ROUTES_HEAD_DIGITS) / 2 / size,
					  weft_routes_capacity(name->address.family));
	for (size_t i = 0; i < routes->count * size; i++)
		routes->ips[i] = (uint8_t)word_at(digits + ROUTES_HEAD_DIGITS + 2 * i, 2);
}

static int read_query(struct weft_name *name, const char *uri)
{
	const char *digits;
	size_t count = find_value(uri, "secret=", &digits);

	name->address.host = word_for(uri, "host=") & WEFT_HOST_MASK;
	weft_name_unpack(name, word_for(uri, "ud="));
	read_routes(name, uri);
	if (!digits)
		return 0;
	if (!count || (digits[count] && digits[count] != '&') ||
	    (count > DIGITS_PER_WORD && count != 2 * sizeof(name->secret.bytes)))
		return weft_refuse(FI_EINVAL, FI_LOG_CORE,
				   "the secret in the name of %s is damaged; pass names on whole",
				   weft_address_text(&name->address).text);
	uint64_t words[] = {word_at(digits, count), 0};
	if (count <= DIGITS_PER_WORD) {
		weft_name_unpack(name, *words);
		return 0;
	}
	words[1] = word_at(digits + DIGITS_PER_WORD, DIGITS_PER_WORD);
	memcpy(name->secret.bytes, words, sizeof(words));
	name->secret.kind = WEFT_LONG_SECRET;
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
int weft_name_resolve(struct weft_name *name, const char *node, const char *service, int family,
		      bool numeric)
{
	const char *uri = node, *rest = node ? strstr(node, "://") : NULL;
	char authority[NI_MAXHOST + NI_MAXSERV];

	*name = (struct weft_name){0};
	if (!rest)
		return look_up(&name->address, node, service, family, numeric);
	rest += strlen("://");
	size_t length = strcspn(rest, "/?");
	if (length >= sizeof(authority))
		return weft_refuse(FI_EINVAL, FI_LOG_CORE, "\"%.*s...\" is too long for an address",
				   public_length(uri), uri);
	memcpy(authority, rest, length);
	authority[length] = '\0';
	split_authority(authority, &node, &service);
	if (!heed_format(uri, &family))
		return weft_refuse(FI_EINVAL, FI_LOG_CORE,
				   "\"%.*s\" is not a socket address of the right family",
				   public_length(uri), uri);
	int status = look_up(&name->address, node, service, family, numeric);
	return status ? status : read_query(name, uri);
}

static void print_routes(const struct weft_name *name, char text[ROUTES_TEXT_SIZE])
{
	const struct weft_routes *routes = &name->routes;

	text += sprintf(text, "&routes=%d%04x", !!routes->lacks_rdma, routes->host_mark);
	for (size_t i = 0; i < routes->count * weft_ip_size(name->address.family); i++)
		text += sprintf(text, "%02x", routes->ips[i]);
}

/* A short secret includes the UD address. */
int weft_name_print(const struct weft_name *name, char *buffer, size_t size)
{
	char host[sizeof("&host=01234567")] = "", spare[sizeof("&secret=") + DIGITS_PER_WORD] = "";
	char secret[sizeof("&secret=") + 2 * sizeof(name->secret.bytes)] = "";
	char routes[ROUTES_TEXT_SIZE] = "";
	char query[sizeof(host) + sizeof(spare) + sizeof(secret) + sizeof(routes)];
	uint64_t words[2];

	if (weft_address_identity(&name->address).host)
		snprintf(host, sizeof(host), "&host=%08" PRIx32, name->address.host);
	if (weft_name_pack(name))
		snprintf(spare, sizeof(spare), "&%s=%" PRIx64,
			 name->secret.kind == WEFT_SHORT_SECRET ? "secret" : "ud",
			 weft_name_pack(name));
	memcpy(words, name->secret.bytes, sizeof(words));
	if (name->secret.kind == WEFT_LONG_SECRET)
		snprintf(secret, sizeof(secret), "&secret=%016" PRIx64 "%016" PRIx64, words[0],
			 words[1]);
	if (name->routes.host_mark)
		print_routes(name, routes);
	if (snprintf(query, sizeof(query), "%s%s%s%s", host, spare, secret, routes))
		*query = '?';
	return snprintf(buffer, size, "fi_sockaddr_in%s://%s%s",
			name->address.family == AF_INET6 ? "6" : "",
			weft_address_text(&name->address).text, query);
}
