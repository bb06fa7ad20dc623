/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The input is what comes over a socket: to a listener, and to either end of a lane. It is fed
 * whole, cut at every byte, and cut in two where its last byte says. All must be understood alike.
 */
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "transport/tcp/internal.h"
#include "victim.h"
#include "weft/transport/fastpath.h"

#define ROOM_SIZE (2 * WEFT_SEND_PAYLOAD + 3)

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length);

/* All that weft has made of an input. */
struct transcript {
	size_t length;
	bool is_cut_short; /* The lane broke, which also drops what has yet to be written. */
	uint8_t bytes[64 * WEFT_KIB];
};

/* The input comes in a first piece, and then in steps. */
struct cutting {
	size_t first, step;
};

static struct weft_loop loop;
static struct transcript *transcript;
static char *room;

static void note(const void *bytes, size_t length)
{
	REQUIRE(length <= sizeof(transcript->bytes) - transcript->length);
	memcpy(transcript->bytes + transcript->length, bytes, length);
	transcript->length += length;
}

static bool on_packet(WEFT_UNUSED void *owner, WEFT_UNUSED enum weft_transport_id transport,
		      const struct weft_header *header, const void *payload)
{
	if (payload) {
		note(header, sizeof(*header));
		note(payload, header->length);
	}
	return true;
}

/* Half of the runs have a receive, which the sanitizer watches over. */
static struct iovec find_room(WEFT_UNUSED void *owner, const struct weft_header *header)
{
	if (header->first & 1 || header->second >= ROOM_SIZE)
		return (struct iovec){0};
	return (struct iovec){room + header->second, ROOM_SIZE - header->second};
}

static void feed(int socket, const uint8_t *input, size_t length, struct cutting cutting,
		 void (*serve)(void *subject), void *subject)
{
	for (size_t done = 0, step = cutting.first; done < length; step = cutting.step) {
		step = weft_min(step, length - done);
		send(socket, input + done, step, MSG_NOSIGNAL);
		done += step;
		serve(subject);
	}
}

static void serve_lane(void *tcp)
{
	weft_sockets_receive(tcp, true, on_packet, find_room);
}

/* So that the input has something to acknowledge. */
static void send_something(struct weft_lane *lane)
{
	static char payload[WEFT_SEND_PAYLOAD + 1];

	REQUIRE(weft_tcp_send(lane, (struct weft_header){.length = 8}, payload, false));
	REQUIRE(weft_tcp_lend(lane, &(struct weft_header){.type = WEFT_DATA},
			      (struct iovec){payload, sizeof(payload)}, payload));
	weft_tcp_push(weft_tcp_of(lane->iface), false);
}

static void check_salvage(struct weft_lane *lane)
{
	struct weft_salvage_cursor cursor = {0};
	uint32_t sends = 0;

	for (struct weft_wr wr; weft_tcp_salvage_ops.next(lane, &cursor, &wr); sends++)
		REQUIRE(wr.length <= WEFT_SEND_SIZE);
	REQUIRE(sends <= weft_tcp_salvage_ops.counters(lane).sent);
}

static void close_iface(struct weft_iface *iface)
{
	struct weft_pool_use use = {0};

	iface->ops->network->add_use(iface, &use);
	REQUIRE(!use.bytes_in_use && !weft_gauge_read(&loop.unflushed));
	iface->ops->destroy(iface);
}

static void to_lane(const uint8_t *input, size_t length, struct cutting cutting, bool is_callers)
{
	struct weft_settings settings = {.reconnect = true, .tcp_stripes = 2};
	struct weft_port port = {.address = weft_address_loopback(AF_INET)};
	struct weft_tcp_host host = {.port = &port};
	struct weft_iface *iface;
	struct weft_tcp_lane *lane;
	int ends[2];

	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	REQUIRE(!weft_tcp_open(&host, &loop, &settings, &iface) &&
		!weft_tcp_lane_create(iface, &loop, &lane));
	lane->socket.fd = ends[0];
	lane->remote = port.address;
	lane->is_callers = is_callers;
	REQUIRE(!weft_tcp_go_up(lane));
	send_something(&lane->lane);
	feed(ends[1], input, length, cutting, serve_lane, weft_tcp_of(iface));
	transcript->is_cut_short =
		lane->state == WEFT_TCP_BROKEN && lane->in.input == WEFT_TCP_INPUT_OPEN;
	check_salvage(&lane->lane);
	weft_tcp_close(&lane->lane);
	close_iface(iface);
	close(ends[1]);
}

static void to_caller(const uint8_t *input, size_t length, struct cutting cutting)
{
	to_lane(input, length, cutting, true);
}

static void to_callee(const uint8_t *input, size_t length, struct cutting cutting)
{
	to_lane(input, length, cutting, false);
}

static void serve_listener(void *poller)
{
	struct weft_lane_event event;

	for (struct weft_watch *watch; (watch = weft_poller_next(poller));) {
		if (!watch->serve(watch, &event) || event.type == WEFT_LANES_WOKEN)
			continue;
		REQUIRE(event.type == WEFT_LANE_CONNREQ &&
			event.connreq->private_data.length <= WEFT_PRIVATE_DATA_MAX);
		note(event.connreq->private_data.bytes, event.connreq->private_data.length);
		note(event.connreq->from.ip, sizeof(event.connreq->from.ip));
		weft_tcp_reject(event.connreq, &(struct weft_private_data){0});
	}
}

/* A caller that sends more than a greeting is dropped if that has come already. */
static void to_listener(const uint8_t *input, size_t length, struct cutting cutting)
{
	struct weft_address address = weft_address_loopback(AF_INET);
	struct weft_listener *listener;

	REQUIRE(!weft_tcp_bind(&(struct weft_claim){0}, &address, &listener));
	listener->owner = NULL;
	REQUIRE(!weft_tcp_listen(listener, &loop.poller));
	int socket = weft_tcp_socket_connect(&address, 0);
	REQUIRE(socket >= 0);
	feed(socket, input, weft_min(length, sizeof(struct weft_greeting)), cutting, serve_listener,
	     &loop.poller);
	weft_tcp_socket_abort(socket);
	weft_tcp_unbind(listener);
}

static void compare_cuttings(void (*run)(const uint8_t *, size_t, struct cutting),
			     const uint8_t *input, size_t length)
{
	static struct transcript whole, cut;

	transcript = &whole;
	whole.length = whole.is_cut_short = 0;
	run(input, length, (struct cutting){length, length});
	transcript = &cut;
	for (size_t i = 0; length && i < 2; i++) {
		cut.length = cut.is_cut_short = 0;
		run(input, length,
		    i ? (struct cutting){1 + input[length - 1], length} : (struct cutting){1, 1});
		REQUIRE(cut.length == whole.length || cut.is_cut_short || whole.is_cut_short);
		REQUIRE(!memcmp(cut.bytes, whole.bytes, weft_min(cut.length, whole.length)));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length)
{
	REQUIRE(!weft_loop_open(&loop, false) && (room = malloc(ROOM_SIZE)));
	/* There is no agent, which would race with the input, so this alarm wakes nobody. */
	loop.agency.alarm = timerfd_create(CLOCK_MONOTONIC, 0);
	compare_cuttings(to_listener, input, length);
	compare_cuttings(to_caller, input, length);
	compare_cuttings(to_callee, input, length);
	free(room);
	weft_loop_close(&loop);
	loop = (struct weft_loop){0};
	return 0;
}
