/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * weft's extensions to libfabric: long names, and the statistics of an endpoint. fi_weft(7)
 * describes them.
 *
 *	struct fi_weft_ops_stats *ops;
 *	struct fi_weft_stats stats;
 *
 *	if (!fi_open_ops(&ep->fid, FI_WEFT_OPS_STATS, 0, (void **)&ops, NULL))
 *		ops->read(ep, &stats, sizeof(stats));
 */
#ifndef FI_EXT_WEFT_H
#define FI_EXT_WEFT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FI_WEFT_OPS_STATS "weft_stats"

/* The addr_format of names that are opaque, and have room for a secret of 128 bits. */
#define FI_WEFT_ADDR_LONG (1U << 31 | 0x7766)

struct fid_ep;

/* An endpoint's messages to itself count as shared memory. TCP has counts of its own. */
enum fi_weft_transport {
	FI_WEFT_SHM,
	FI_WEFT_VERBS,
	FI_WEFT_TRANSPORT_COUNT
};

enum fi_weft_protocol {
	FI_WEFT_EAGER,
	FI_WEFT_RENDEZVOUS,
	FI_WEFT_ONE_SIDED,
	FI_WEFT_PROTOCOL_COUNT
};

/* How a buffer in device memory was reached. */
enum fi_weft_device_path {
	FI_WEFT_DEVICE_COPIED, /* To or from a packet. Each segment of an eager message counts. */
	FI_WEFT_DEVICE_STAGED, /* By a pipeline through host memory. */
	FI_WEFT_DEVICE_IPC, /* Straight from one local endpoint's device memory to another's. */
	FI_WEFT_DEVICE_NIC,
	FI_WEFT_DEVICE_PATH_COUNT
};

struct fi_weft_traffic {
	uint64_t messages, bytes;
};

#define FI_WEFT_RAIL_SLOTS 8

/* One of the RDMA ports that an endpoint uses. */
struct fi_weft_rail {
	char name[80]; /* As a domain on that port has it. */
	uint64_t connections; /* Those whose messages take it now, unless reconnecting is off. */
	uint64_t rdma_bytes; /* What this side has read and written through it. */
	uint64_t queue_pairs, failures; /* All that have come up, and those that timed out. */
};

struct fi_weft_tcp {
	struct fi_weft_traffic sent[FI_WEFT_PROTOCOL_COUNT], received[FI_WEFT_PROTOCOL_COUNT];
	uint64_t connections; /* All that have come up. */
	uint64_t fallbacks; /* Those of them that RDMA could not make, on a domain that has it. */
	uint64_t failovers, returns; /* Moves from RDMA to TCP, and back. */
};

/* Later releases add members only at the end. */
struct fi_weft_stats {
	/*
	 * What this endpoint started, and what its peers did.
	 * A read counts for the side that asks.
	 */
	struct fi_weft_traffic sent[FI_WEFT_TRANSPORT_COUNT][FI_WEFT_PROTOCOL_COUNT];
	struct fi_weft_traffic received[FI_WEFT_TRANSPORT_COUNT][FI_WEFT_PROTOCOL_COUNT];

	uint64_t unexpected_bytes, unexpected_peak; /* As charged to FI_WEFT_UNEXPECTED_LIMIT. */
	uint64_t credit_stalls; /* Sends that had to wait for the receiver's credit. */
	uint64_t connections[FI_WEFT_TRANSPORT_COUNT]; /* All that have come up. */
	uint64_t connection_errors; /* Those that broke, or could not be made. */
	/* Not counting canceled receives and probes that found nothing. */
	uint64_t operation_errors;

	/* These are the domain's, which all its endpoints share. */
	uint64_t cache_hits, cache_misses, cache_bytes;
	uint64_t pool_bytes, pool_bytes_in_use;

	/* The endpoint's again. A connection that was replaced counts in neither of those above. */
	uint64_t reconnections, resent_packets;

	uint64_t direct_operations; /* Reads and writes that went without the target's processor. */
	uint64_t key_lookups; /* Round trips that those took to learn of a region. */
	uint64_t rail_count;
	struct fi_weft_rail rails[FI_WEFT_RAIL_SLOTS]; /* The first is the endpoint's own port. */

	/* Its own buffers, in either direction, except for what peers' NICs do without it. */
	struct fi_weft_traffic device[FI_WEFT_DEVICE_PATH_COUNT];

	struct fi_weft_tcp tcp;

	uint64_t peer_wakeups; /* How often it has woken the agent of a peer that did not poll. */
};

struct fi_weft_ops_stats {
	size_t size;
	/*
	 * Fills `size` bytes; members that the library does not know become 0.
	 * Returns 0 or -FI_EINVAL.
	 */
	int (*read)(struct fid_ep *ep, struct fi_weft_stats *stats, size_t size);
};

#ifdef __cplusplus
}
#endif

#endif
