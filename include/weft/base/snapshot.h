/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A snapshot of a process's endpoints, as weft_top reads it from the board: a row of records, each
 * a type and then the struct of that type. Peers and operations follow their endpoint.
 *
 * It holds no payload, no name's secret, no key, and no address in the process's memory.
 */
#pragma once

#include "weft/base/settings.h"

/* These bound the time for which a snapshot holds an endpoint up. */
#define WEFT_SHOWN_PEERS 256
#define WEFT_SHOWN_OPERATIONS 32 /* Of one queue. */
#define WEFT_COUNTED_OPERATIONS 10000

/* Each is stored as a uint64_t. */
enum weft_shown_type {
	WEFT_SHOWN_DOMAIN,
	WEFT_SHOWN_CLOSED, /* A struct fi_weft_stats: the sum of a worker's closed endpoints. */
	WEFT_SHOWN_ENDPOINT,
	WEFT_SHOWN_PEER,
	WEFT_SHOWN_OPERATION,
	WEFT_SHOWN_TYPES,
};

enum weft_shown_queue {
	WEFT_SHOWN_RECEIVES,
	WEFT_SHOWN_MESSAGES,
	WEFT_SHOWN_SENDS,
	WEFT_SHOWN_QUEUES,
};

enum weft_shown_kind {
	WEFT_SHOWN_UNTAGGED,
	WEFT_SHOWN_TAGGED,
	WEFT_SHOWN_READ,
	WEFT_SHOWN_WRITE,
	WEFT_SHOWN_ATOMIC,
	WEFT_SHOWN_KINDS,
};

/* What an operation waits for. weft_top(1) explains each. */
enum weft_awaited {
	WEFT_AWAITS_MESSAGE,
	WEFT_AWAITS_RECEIVE,
	WEFT_AWAITS_CONNECTION,
	WEFT_AWAITS_ORDER,
	WEFT_AWAITS_CREDIT,
	WEFT_AWAITS_ROOM,
	WEFT_AWAITS_ANSWER,
	WEFT_AWAITED_COUNT,
};

struct weft_shown_name {
	char address[56]; /* Empty for any peer. */
	uint64_t index; /* Its fi_addr_t, or FI_ADDR_NOTAVAIL. */
};

struct weft_shown_domain {
	char name[80];
	uint64_t cache_hits, cache_misses, cache_entries, cache_bytes;
};

struct weft_shown_endpoint {
	char address[56], domain[80], type[8];
	struct fi_weft_stats stats;
	uint64_t peers, connected[WEFT_TRANSPORT_COUNT];
	uint64_t queued[WEFT_SHOWN_QUEUES]; /* Each is WEFT_COUNTED_OPERATIONS at most. */
};

struct weft_shown_peer {
	struct weft_shown_name name;
	char state[16];
	char path[112]; /* Empty on this host. */
	char trouble[112]; /* Why it has no connection, if that is a fault. */
	uint32_t transport; /* WEFT_TRANSPORT_COUNT without a connection. */
	uint32_t has_fallen_back, lanes, sends, messages, transfers;
};

struct weft_shown_operation {
	struct weft_shown_name peer;
	uint64_t tag, ignore, length;
	uint32_t queue, kind, awaits, unused;
};
