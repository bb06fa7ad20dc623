/* SPDX-License-Identifier: BSD-2-Clause */
/* Names and their secrets, as bytes and as text. */
#include "weft/core/name.h"

#include <criterion/criterion.h>
#include <rdma/fi_errno.h>
#include <stdio.h>

#define DRAWS 200

static const struct place {
	const char *node;
	struct weft_ud_address ud_address;
	unsigned short_bits;
} places[] = {
	{"198.51.100.7", {0}, 61},
	{"2001:db8::1", {0}, 61},
	{"198.51.100.7", {0xfffffe, 0}, 32},
	{"fe80::2:c903:1:2", {17, 0xbfff}, 24},
	{"fi_sockaddr_in://127.0.0.1?host=fffffe", {0}, 24},
	{"fi_sockaddr_in6://[::1]?host=5", {0}, 24},
};

#define FOR_PLACES(place) \
	for (const struct place *place = places; place < places + WEFT_COUNT(places); place++)

static struct weft_name name_at(const struct place *place)
{
	struct weft_name name;

	cr_assert(!weft_name_resolve(&name, place->node, "7", AF_UNSPEC, true));
	name.ud_address = place->ud_address;
	return name;
}

static void expect_equal(const struct weft_name *one, const struct weft_name *other)
{
	cr_assert(weft_address_equal(&one->address, &other->address));
	cr_assert_arr_eq(&one->ud_address, &other->ud_address, sizeof(one->ud_address));
	cr_assert_arr_eq(&one->secret, &other->secret, sizeof(one->secret));
}

static void expect_round_trips(const struct weft_name *name, bool is_long)
{
	struct weft_exported_name bytes;
	size_t length = sizeof(bytes);
	struct weft_name copy;
	char text[128];

	cr_assert(weft_name_export(name, is_long, &bytes, &length));
	cr_assert_eq(weft_name_import(&copy, &bytes, length - 1, is_long), -FI_EINVAL);
	cr_assert(!weft_name_import(&copy, &bytes, length, is_long));
	expect_equal(&copy, name);
	cr_assert_lt(weft_name_print(name, text, sizeof(text)), sizeof(text));
	cr_assert(!weft_name_resolve(&copy, text, NULL, AF_UNSPEC, true), "%s", text);
	expect_equal(&copy, name);
}

static unsigned count_varying_bits(const struct place *place, bool is_long)
{
	uint64_t ones[2] = {0}, zeros[2] = {0}, bits[2];

	for (int i = 0; i < DRAWS; i++) {
		struct weft_name name = name_at(place);

		cr_assert_eq(weft_name_draw_secret(&name, is_long),
			     is_long ? 128 : place->short_bits);
		expect_round_trips(&name, is_long);
		memcpy(bits, name.secret.bytes, sizeof(bits));
		for (size_t word = 0; word < WEFT_COUNT(bits); word++) {
			ones[word] |= bits[word];
			zeros[word] |= ~bits[word];
		}
	}
	return (unsigned)(__builtin_popcountll(ones[0] & zeros[0]) +
			  __builtin_popcountll(ones[1] & zeros[1]));
}

Test(name, each_kind_has_as_many_random_bits_as_the_manual_says_and_keeps_them)
{
	FOR_PLACES(place)
	{
		cr_assert_eq(count_varying_bits(place, false), place->short_bits, "%s",
			     place->node);
		cr_assert_eq(count_varying_bits(place, true), 128, "%s", place->node);
	}
}

Test(name, one_without_a_secret_gains_none)
{
	FOR_PLACES(place)
	{
		struct weft_name name = name_at(place);

		expect_round_trips(&name, false);
		expect_round_trips(&name, true);
	}
}

Test(name, a_ticket_never_leaves_in_one)
{
	struct weft_name name = name_at(places), copy;
	struct weft_exported_name bytes;
	char text[128];

	name.secret = weft_secret_of(WEFT_TICKET, UINT64_MAX);
	cr_assert(weft_name_export(&name, true, &bytes, &(size_t){sizeof(bytes)}));
	cr_assert(!weft_name_import(&copy, &bytes, sizeof(bytes), true) && !copy.secret.kind);
	weft_name_print(&name, text, sizeof(text));
	cr_assert_str_eq(text, "fi_sockaddr_in://198.51.100.7:7");
}

Test(name, a_damaged_secret_is_refused)
{
	static const char *const queries[] = {"", "12x4", "0123456789abcdef0", "-1"};
	struct weft_name name;
	char text[128];

	for (size_t i = 0; i < WEFT_COUNT(queries); i++) {
		snprintf(text, sizeof(text), "fi_sockaddr_in://198.51.100.7:7?secret=%s",
			 queries[i]);
		cr_assert_eq(weft_name_resolve(&name, text, NULL, AF_UNSPEC, true), -FI_EINVAL);
	}
}

Test(name, a_scope_is_neither_a_host_nor_a_secret)
{
	struct weft_name name = name_at(&places[1]);
	union weft_sockaddr sockaddr;

	weft_address_export_bare(&name.address, &sockaddr);
	sockaddr.in6.sin6_scope_id = 2;
	cr_assert(!weft_name_import(&name, &sockaddr, sizeof(sockaddr), false));
	cr_assert(!name.address.host && !name.secret.kind && !name.ud_address.queue_pair);
}
