/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The lowest 24 of a socket address's 64 spare bits are random if it has a secret. On the loopback
 * address, the rest is the host's stamp. Elsewhere the top 16 say what it is:
 *
 *	below 0xc000	a LID, above the number of a UD queue pair
 *	0xc000-0xdfff	more of the secret
 *	0xe000-0xefff	the host's stamp
 *	from 0xff00	8 more bits of the secret, above the number of a UD queue pair on Ethernet
 *
 * All 64 count as the secret, so no caller needs to know which are random.
 */
#include "weft/core/name.h"

#include <rdma/fi_errno.h>
#include <sys/uio.h>

#include "weft/base/hash.h"
#include "weft/core/crypto.h"

#define FIELD_BITS 24
#define FIELD ((UINT64_C(1) << FIELD_BITS) - 1)
#define TOP_SHIFT (2 * FIELD_BITS)
#define PAST_THE_LIDS UINT64_C(0xc000)
#define ON_ETHERNET UINT64_C(0xff00)
#define PLAIN_BITS 61
#define ETHERNET_BITS 32

_Static_assert(sizeof(struct weft_job_key) == WEFT_MAC_SIZE, "a job key is one digest");

int weft_job_key_derive(struct weft_job_key *key, const void *text, size_t length)
{
	static const char purpose[] = "the digest of a job key of weft's";

	if (!text || !length)
		return 0;
	if (!weft_hmac(purpose, sizeof(purpose), text, length, key))
		return -FI_ENOMEM;
	key->id |= !key->id;
	return 0;
}

struct weft_secret weft_secret_of(enum weft_secret_kind kind, uint64_t bits)
{
	struct weft_secret secret = {.kind = kind};

	memcpy(secret.bytes, &bits, sizeof(bits));
	return secret;
}

static uint64_t pack_ud_address(struct weft_ud_address address)
{
	uint64_t top = address.lid ? address.lid : ON_ETHERNET;

	return address.queue_pair ? top << TOP_SHIFT | (uint64_t)address.queue_pair << FIELD_BITS
				  : 0;
}

uint64_t weft_name_pack(const struct weft_name *name)
{
	uint64_t secret = 0;

	if (name->secret.kind == WEFT_SHORT_SECRET)
		memcpy(&secret, name->secret.bytes, sizeof(secret));
	if (weft_address_is_loopback(&name->address))
		return secret & FIELD;
	return secret ? secret : pack_ud_address(name->ud_address);
}

void weft_name_unpack(struct weft_name *name, uint64_t spare)
{
	uint32_t top = (uint32_t)(spare >> TOP_SHIFT);

	if (weft_address_is_loopback(&name->address))
		spare &= FIELD;
	else if ((top && top < PAST_THE_LIDS) || top >= ON_ETHERNET)
		name->ud_address = (struct weft_ud_address){spare >> FIELD_BITS & FIELD,
							    top < PAST_THE_LIDS ? top : 0};
	if (spare & FIELD)
		name->secret = weft_secret_of(WEFT_SHORT_SECRET, spare);
}

static unsigned draw_short_secret(struct weft_name *name)
{
	uint64_t fixed = pack_ud_address(name->ud_address), random = FIELD, bits;

	if (!fixed && !weft_address_is_loopback(&name->address)) {
		fixed = PAST_THE_LIDS << TOP_SHIFT;
		random = (UINT64_C(1) << PLAIN_BITS) - 1;
	} else if (fixed && !name->ud_address.lid) {
		random |= ((UINT64_C(1) << (ETHERNET_BITS - FIELD_BITS)) - 1) << TOP_SHIFT;
	}
	while (!((bits = weft_unique_number()) & FIELD))
		continue;
	name->secret = weft_secret_of(WEFT_SHORT_SECRET, fixed | (bits & random));
	return (unsigned)__builtin_popcountll(random);
}

unsigned weft_name_draw_secret(struct weft_name *name, bool is_long)
{
	if (!is_long)
		return draw_short_secret(name);
	uint64_t bits[] = {weft_unique_number(), weft_unique_number()};
	memcpy(name->secret.bytes, bits, sizeof(bits));
	name->secret.kind = WEFT_LONG_SECRET;
	return 8 * sizeof(bits);
}

size_t weft_name_size(int family, bool is_long)
{
	if (!is_long)
		return weft_sockaddr_size(family);
	return family == AF_INET ? offsetof(struct weft_exported_name, ipv6_route)
				 : sizeof(struct weft_exported_name);
}

static struct iovec room_for_routes(struct weft_exported_name *whole)
{
	return whole->sockaddr.any.sa_family == AF_INET
		       ? (struct iovec){whole->ipv4_routes, sizeof(whole->ipv4_routes)}
		       : (struct iovec){whole->ipv6_route, sizeof(whole->ipv6_route)};
}

/* The list ends at the first IP that is all zero. */
static void import_routes(struct weft_name *name, struct weft_exported_name *whole)
{
	static const uint8_t none[sizeof(name->address.ip)];
	size_t size = weft_ip_size(name->address.family), used = 0;
	struct iovec room = room_for_routes(whole);

	if (!whole->host_mark)
		return;
	while (used < room.iov_len && memcmp((char *)room.iov_base + used, none, size) != 0)
		used += size;
	name->routes = (struct weft_routes){
		whole->host_mark, (uint8_t)(used / size), whole->lacks_rdma, {0}};
	memcpy(name->routes.ips, room.iov_base, used);
}

int weft_name_import(struct weft_name *name, const void *bytes, size_t length, bool is_long)
{
	static const uint8_t none[WEFT_SECRET_SIZE];
	struct weft_exported_name whole = {0};

	*name = (struct weft_name){0};
	if (weft_address_import(&name->address, bytes, length) ||
	    length < weft_name_size(name->address.family, is_long))
		return -FI_EINVAL;
	memcpy(&whole, bytes, weft_name_size(name->address.family, is_long));
	weft_name_unpack(name, weft_sockaddr_spare(&whole.sockaddr));
	name->job_mark = whole.job_mark;
	import_routes(name, &whole);
	if (memcmp(whole.secret, none, sizeof(none)) != 0) {
		memcpy(name->secret.bytes, whole.secret, sizeof(whole.secret));
		name->secret.kind = WEFT_LONG_SECRET;
	}
	return 0;
}

bool weft_name_export(const struct weft_name *name, bool is_long, void *buffer, size_t *length)
{
	struct weft_exported_name whole = {.job_mark = name->job_mark & INT16_MAX,
					   .lacks_rdma = name->routes.lacks_rdma & 1,
					   .host_mark = name->routes.host_mark};
	uint64_t spare = weft_name_pack(name);
	size_t room = buffer ? *length : 0;

	weft_address_export(&name->address, &whole.sockaddr);
	/* Only the loopback address needs its stamp more than anything else. */
	if (!spare || weft_address_is_loopback(&name->address))
		spare |= weft_sockaddr_spare(&whole.sockaddr);
	weft_sockaddr_set_spare(&whole.sockaddr, spare);
	if (name->secret.kind == WEFT_LONG_SECRET)
		memcpy(whole.secret, name->secret.bytes, sizeof(whole.secret));
	memcpy(room_for_routes(&whole).iov_base, name->routes.ips, room_for_routes(&whole).iov_len);
	*length = weft_name_size(name->address.family, is_long);
	if (room)
		memcpy(buffer, &whole, weft_min(room, *length));
	return room >= *length;
}
