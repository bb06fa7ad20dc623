/* SPDX-License-Identifier: BSD-2-Clause */
/* What comes in as text or from a peer: settings, addresses and wire structures. */
#include <criterion/criterion.h>

#include "weft/base/settings.h"
#include "weft/core/name.h"
#include "weft/core/wire.h"

Test(settings, take_what_people_type)
{
	const struct {
		enum weft_setting_kind kind;
		const char *text;
		size_t value;
	} cases[] = {
		{WEFT_SETTING_BYTES, "4096", 4096},
		{WEFT_SETTING_BYTES, "64K", 65536},
		{WEFT_SETTING_BYTES, " 64 KiB ", 65536},
		{WEFT_SETTING_BYTES, "1m", 1048576},
		{WEFT_SETTING_BYTES, "8GB", 8589934592},
		{WEFT_SETTING_BYTES, "1.5M", 1572864},
		{WEFT_SETTING_BYTES, "1e6", 1000000},
		{WEFT_SETTING_COUNT, "4k\r", 4096},
		{WEFT_SETTING_DURATION, "0", 0},
		{WEFT_SETTING_DURATION, "0.5", 500},
		{WEFT_SETTING_DURATION, "1us", 1},
		{WEFT_SETTING_TIME_LIMIT, "0", WEFT_NO_TIME_LIMIT_MS},
		{WEFT_SETTING_TIME_LIMIT, "0ms", WEFT_NO_TIME_LIMIT_MS},
		{WEFT_SETTING_TIME_LIMIT, "1e-12", 1},
		{WEFT_SETTING_TIME_LIMIT, "1 h", 3600000},
		{WEFT_SETTING_DURATION, "10", 10000},
		{WEFT_SETTING_DURATION, "250ms", 250},
		{WEFT_SETTING_DURATION, "2min", 120000},
		{WEFT_SETTING_SWITCH, "Yes", 1},
		{WEFT_SETTING_SWITCH, "OFF", 0},
		{WEFT_SETTING_TRANSPORTS, "SHM, verbs", WEFT_SHM | WEFT_VERBS},
		{WEFT_SETTING_TRANSPORTS, "verbs", WEFT_VERBS},
		{WEFT_SETTING_KEY, "", 0},
	};

	for (size_t i = 0; i < WEFT_COUNT(cases); i++) {
		size_t value = SIZE_MAX;

		cr_expect(weft_setting_parse(cases[i].kind, cases[i].text, &value) &&
				  value == cases[i].value,
			  "\"%s\" gave %zu", cases[i].text, value);
	}
}

Test(settings, refuse_what_they_would_misread)
{
	const char *sizes[] = {"-1",	      "1.5",  "64.000",
			       "1,024",	      "nan",  "K",
			       "12Q",	      "0x10", "99999999999999999999",
			       "17179869184G"};
	const char *transports[] = {"udp", "shm,", "shm verbs", ",", "sh"};
	size_t value;

	for (size_t i = 0; i < WEFT_COUNT(sizes); i++)
		cr_expect_not(weft_setting_parse(WEFT_SETTING_BYTES, sizes[i], &value), "%s",
			      sizes[i]);
	for (size_t i = 0; i < WEFT_COUNT(transports); i++)
		cr_expect_not(weft_setting_parse(WEFT_SETTING_TRANSPORTS, transports[i], &value),
			      "%s", transports[i]);
	cr_expect_not(weft_setting_parse(WEFT_SETTING_SWITCH, "maybe", &value));
	cr_expect_not(weft_setting_parse(WEFT_SETTING_DURATION, "2m", &value));
}

Test(address, both_families_survive_text_and_socket_forms)
{
	const char *cases[][2] = {{"fi_sockaddr_in://198.51.100.7:99", "198.51.100.7:99"},
				  {"fi_sockaddr_in6://[2001:db8::1]:7", "[2001:db8::1]:7"}};

	for (size_t i = 0; i < WEFT_COUNT(cases); i++) {
		struct weft_address copy;
		union weft_sockaddr sockaddr;
		struct weft_name name;
		size_t length;

		cr_assert_eq(weft_name_resolve(&name, cases[i][0], NULL, AF_UNSPEC, true), 0);
		struct weft_address address = name.address;
		cr_assert_eq(strcmp(weft_address_text(&address).text, cases[i][1]), 0);
		length = weft_address_export(&address, &sockaddr);
		cr_assert_eq(weft_address_import(&copy, &sockaddr, length - 1), -FI_EINVAL);
		cr_assert(!weft_address_import(&copy, &sockaddr, length) &&
			  weft_address_equal(&copy, &address));
	}
}

Test(wire, a_buffer_must_add_up)
{
	struct weft_wire_buffer wire = {
		.handle = 1, .length = 30, .iov = {{{1000, {5}}, 10}, {{2000, {6, 7}}, 20}}};
	const size_t head = offsetof(struct weft_wire_buffer, iov), piece = sizeof(*wire.iov);
	struct weft_remote_buffer buffer;

	cr_assert(weft_wire_decode_buffer(&wire, head + 2 * piece, &buffer));
	cr_assert(buffer.pieces.count == 2 && buffer.pieces.length == 30 &&
		  buffer.keys[1][0] == 6 && buffer.keys[1][1] == 7);
	cr_assert(weft_wire_decode_buffer(&wire, head, &buffer) && !buffer.pieces.count);
	cr_assert_not(weft_wire_decode_buffer(&wire, head + piece, &buffer));
	cr_assert_not(weft_wire_decode_buffer(&wire, head + 2 * piece + 1, &buffer));
	cr_assert_not(weft_wire_decode_buffer(&wire, head - 1, &buffer));
	cr_assert_not(weft_wire_decode_buffer(&wire, head + 5 * piece, &buffer));
	wire.iov[1].start.address = UINT64_MAX - 5;
	cr_assert_not(weft_wire_decode_buffer(&wire, head + 2 * piece, &buffer));
}

Test(wire, a_hello_of_another_version_is_recognised_and_a_damaged_one_is_not)
{
	struct weft_private_data private_data;
	struct weft_hello hello;

	weft_wire_encode_hello(&(struct weft_hello){.port = 9}, &private_data);
	cr_assert(weft_wire_decode_hello(&private_data, &hello) && hello.port == 9);
	cr_assert_arr_eq(private_data.bytes, "wf\x0e", 3);
	private_data.bytes[offsetof(struct weft_hello, port) - 1] = WEFT_CONNECTION_DATA_SIZE + 1;
	cr_assert_not(weft_wire_decode_hello(&private_data, &hello));
	cr_assert(weft_wire_decode_hello(&(struct weft_private_data){4, "wf\x63"}, &hello) &&
		  hello.version == 99);
	cr_assert_not(weft_wire_decode_hello(&(struct weft_private_data){4, "wf\x0e"}, &hello));
	cr_assert_not(weft_wire_decode_hello(&(struct weft_private_data){0}, &hello));
}
