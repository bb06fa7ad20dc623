/* SPDX-License-Identifier: BSD-2-Clause */
/* Turns a snapshot's records into a tree. */
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "../common/json.h"
#include "top.h"

#define TERMINATE(text) ((text)[sizeof(text) - 1] = '\0')

union record {
	struct weft_shown_domain domain;
	struct fi_weft_stats closed;
	struct weft_shown_endpoint endpoint;
	struct weft_shown_peer peer;
	struct weft_shown_operation operation;
};

static const size_t sizes[WEFT_SHOWN_TYPES] = {
	[WEFT_SHOWN_DOMAIN] = sizeof(struct weft_shown_domain),
	[WEFT_SHOWN_CLOSED] = sizeof(struct fi_weft_stats),
	[WEFT_SHOWN_ENDPOINT] = sizeof(struct weft_shown_endpoint),
	[WEFT_SHOWN_PEER] = sizeof(struct weft_shown_peer),
	[WEFT_SHOWN_OPERATION] = sizeof(struct weft_shown_operation),
};

/* The capacity is the next power of two. */
void *make_room(void *items, size_t count, size_t size)
{
	if (!(count & (count - 1)))
		items = reallocarray(items, count ? 2 * count : 1, size);
	if (!items) {
		json_fail("out of memory");
		errx(EXIT_FAILURE, "out of memory");
	}
	memset((char *)items + count * size, 0, size);
	return items;
}

static void add_endpoint(struct snapshot *snapshot, struct weft_shown_endpoint *endpoint)
{
	TERMINATE(endpoint->address);
	TERMINATE(endpoint->domain);
	TERMINATE(endpoint->type);
	endpoint->stats.rail_count = weft_min(endpoint->stats.rail_count, FI_WEFT_RAIL_SLOTS);
	for (size_t i = 0; i < FI_WEFT_RAIL_SLOTS; i++)
		TERMINATE(endpoint->stats.rails[i].name);
	APPEND(&snapshot->endpoints)->shown = *endpoint;
}

static bool add_peer(struct endpoint *endpoint, struct weft_shown_peer *peer)
{
	if (peer->transport > WEFT_TRANSPORT_COUNT || endpoint->peers.count == WEFT_SHOWN_PEERS)
		return false;
	TERMINATE(peer->name.address);
	TERMINATE(peer->state);
	TERMINATE(peer->path);
	TERMINATE(peer->trouble);
	*APPEND(&endpoint->peers) = *peer;
	return true;
}

/* Tagged and untagged queues are shown as one. */
static bool add_operation(struct endpoint *endpoint, struct weft_shown_operation *operation)
{
	if (operation->queue >= WEFT_SHOWN_QUEUES || operation->kind >= WEFT_SHOWN_KINDS ||
	    operation->awaits >= WEFT_AWAITED_COUNT ||
	    endpoint->queues[operation->queue].count / 2 == WEFT_SHOWN_OPERATIONS)
		return false;
	TERMINATE(operation->peer.address);
	*APPEND(&endpoint->queues[operation->queue]) = *operation;
	return true;
}

static bool add(struct snapshot *snapshot, uint64_t type, union record *record)
{
	size_t count = snapshot->endpoints.count;
	struct endpoint *last = count ? &snapshot->endpoints.items[count - 1] : NULL;

	switch (type) {
	case WEFT_SHOWN_DOMAIN:
		TERMINATE(record->domain.name);
		*APPEND(&snapshot->domains) = record->domain;
		return true;
	case WEFT_SHOWN_CLOSED:
		*APPEND(&snapshot->closed) = record->closed;
		return true;
	case WEFT_SHOWN_ENDPOINT:
		add_endpoint(snapshot, &record->endpoint);
		return true;
	case WEFT_SHOWN_PEER:
		return last && add_peer(last, &record->peer);
	default:
		return last && add_operation(last, &record->operation);
	}
}

void snapshot_parse(struct snapshot *snapshot, const char *bytes, size_t size)
{
	union record record;
	uint64_t type;

	for (size_t at = 0; size - at > sizeof(type); at += sizes[type]) {
		memcpy(&type, bytes + at, sizeof(type));
		at += sizeof(type);
		if (type >= WEFT_SHOWN_TYPES || sizes[type] > size - at)
			return;
		memcpy(&record, bytes + at, sizes[type]);
		if (!add(snapshot, type, &record))
			return;
	}
}

void snapshot_free(struct snapshot *snapshot)
{
	FOR_EACH(struct endpoint, endpoint, &snapshot->endpoints) {
		free(endpoint->peers.items);
		for (size_t i = 0; i < WEFT_SHOWN_QUEUES; i++)
			free(endpoint->queues[i].items);
	}
	free(snapshot->endpoints.items);
	free(snapshot->closed.items);
	free(snapshot->domains.items);
	*snapshot = (struct snapshot){0};
}
