/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The transport interface. An iface is one worker's share of a port, and a lane is one ordered
 * channel of packets from there to a peer. Transports return packets and events when they are
 * polled, and call nothing above them. Their users ask for capabilities, never for a transport.
 */
#pragma once

#include "weft/base/autotune.h"
#include "weft/base/loop.h"
#include "weft/base/settings.h"
#include "weft/core/address.h"
#include "weft/core/completion.h"
#include "weft/core/wire.h"
#include "weft/mem/memory.h"
#include "weft/transport/port.h"

struct weft_caps {
	size_t max_payload; /* Of a packet. */
	size_t segment_size; /* The best payload for the segments of an eager message. */
	size_t eager_limit; /* Past this, a rendezvous is faster. */
	size_t lone_eager_limit; /* If it is higher, it holds for a message that is in no burst. */
	size_t max_reply; /* If it exceeds WEFT_SHORT_RMA, a read up to this is one packet too. */
	size_t push_limit; /* Up to this, the bytes of a long read or write are streamed unasked. */
	/* A committed packet is with the peer, and room comes back without a poll of ours. */
	bool commit_delivers;
	bool needs_keepalive; /* Nothing tells us when the peer's host falls silent. */
	bool has_get;
	bool salvages; /* A lane can break while both ends live, and keeps what it may then lose. */
	bool survives_refusal; /* It tells which request a NIC has refused, and salvages the rest.
				*/
	size_t max_transfer; /* Of one request to a NIC. */
	size_t affordable_lanes; /* For one that salvages: an endpoint's, unless a setting says. */
	bool needs_hints; /* It cannot listen at or call a plain address. */
	/* What reads and writes need memory registered with. Without one, our own processor copies.
	 */
	const struct weft_backend *backend;
};

struct weft_iface {
	const struct weft_transport *ops;
	struct weft_caps caps;
	const struct weft_port *port; /* NULL for shared memory. */
	uint8_t rail; /* Its number among those of its transport. */
	size_t closed_lanes; /* Those that still hold a queue of the NIC. */
	struct weft_hint hint; /* Unless it is empty, the iface also connects by hints. */
};

/* The methods of a lane's copy_tuner. Copying comes first, since its cost is known at once. */
enum weft_get_method {
	WEFT_GET_BY_COPY,
	WEFT_GET_BY_STREAM,
};

struct weft_lane {
	enum fi_weft_transport transport; /* For the fast path's switch, and for statistics. */
	bool is_loop; /* From an endpoint to itself. */
	void *owner; /* NULL once the lane is closed. */
	struct weft_iface *iface;
	uint64_t advanced_at_ms; /* When connecting last took a step, which takes a poll. */
	struct weft_bucket_tuner *copy_tuner; /* Where the processor gets: its user's timings. */

	/* For a NIC. Its owner sets the first two. Reading the landmark confirms earlier writes. */
	uint8_t remote_rail;
	const struct weft_nic_address *landmark;
	size_t in_flight,
		moved; /* The bytes of reads and writes. The owner may reduce the second. */
};

/* One transport's claim on an address. It belongs to no domain. */
struct weft_listener {
	struct weft_watch watch;
	void *owner;
};

/* A peer's request for a lane. It belongs to no domain, and accepting or rejecting frees it. */
struct weft_connreq {
	enum fi_weft_transport transport;
	struct weft_address from; /* Only the IP is meaningful. */
	struct weft_address to; /* Which of the listener's addresses the peer has called. */
	struct weft_hint hint; /* The caller's, if it has called by ours. */
	struct weft_private_data private_data;
	bool exceeds_mtu; /* The peer has chosen packets that are too large for our port. */
	bool is_patient; /* Set by whoever accepts it; see weft_connect_params. */
};

struct weft_connect_params {
	enum weft_service service;
	const struct weft_address *from, *to;
	const struct weft_address *from_rail; /* In place of the first on a NIC, or NULL. */
	struct weft_hint hint;
	bool to_this_host; /* Then a listener on the wildcard address will do. */
	const struct weft_private_data *private_data;
	void *owner;
	uint8_t traffic_class; /* The type-of-service byte, for both directions of the lane. */
	bool is_patient; /* A break would fail operations, so it should try for longer first. */
	struct weft_lane *ud_lane; /* What a datagram lane sends through, or NULL. */
};

enum weft_lane_event_type {
	WEFT_LANE_CONNREQ, /* `connreq` has come to the listener of `owner`. */
	WEFT_LANE_UP, /* The lane may send. The active side gets the reply in `private_data`. */
	WEFT_LANE_DOWN, /* The lane is over, or was rejected, perhaps with `private_data`. */
};

/* What the watches of a transport's descriptors fill in. */
struct weft_lane_event {
	enum weft_lane_event_type type;
	void *owner;
	struct weft_lane *lane;
	struct weft_connreq *connreq;
	int error; /* Positive. FI_ESHUTDOWN if the peer is known to have left on purpose. */
	bool nobody_listens; /* The peer's host has said so. */
	struct weft_private_data private_data;
};

/* Where a packet is to be built. */
struct weft_packet {
	struct weft_header *header;
	void *payload;
};

/* A transfer between the first `length` bytes of our buffer and those of the peer's. */
struct weft_rdma {
	const struct weft_iov *local;
	const struct weft_mrs *mrs;
	const struct weft_remote_buffer *remote;
	size_t length;
	struct weft_hmem *hmem; /* If the peer's is device memory. */
};

enum weft_kept_type {
	WEFT_KEPT_SEND, /* One or more packets, which arrive together or not at all. */
	WEFT_KEPT_READ,
	WEFT_KEPT_WRITE,
};

/* What is known of a read or a write whose lane has broken. */
enum weft_kept_fate {
	WEFT_KEPT_IN_DOUBT,
	WEFT_KEPT_LANDED, /* It is in the peer's memory once that side has stopped too. */
	WEFT_KEPT_REFUSED, /* By the peer's NIC, which broke the lane for it. */
	WEFT_KEPT_NOT_DONE, /* It came after one that was. */
};

/* A request to a NIC, as it can be made on any rail. What it points to lasts as its completion. */
struct weft_kept {
	enum weft_kept_type type : 8;
	enum weft_kept_fate fate : 8;
	bool more; /* Another write follows at once. */
	uint32_t length, packets;
	void *bytes; /* NULL for a read whose data is not wanted. */
	struct weft_region *region; /* Without one, at most WEFT_SHORT_RMA bytes are copied. */
	uint64_t remote_address;
	const uint32_t *remote_keys;
	struct weft_completion *completion; /* Only a send may lack one. */
};

/* A lane's sends, of either side. */
struct weft_tally {
	uint32_t sent, taken;
	bool has_delivered;
	bool has_timed_out; /* It broke because nothing was acknowledged. */
	uint64_t last_use; /* It only orders the lanes of one iface. */
};

/* Polling is not here: fastpath.h inlines it. Those marked ? may be NULL. */
struct weft_transport {
	/*
	 * Claims an address, or with a host's digest that port of every IP, and fills in a port of
	 * 0. Requests are refused until `listen`.
	 */
	int (*bind)(enum weft_service service, struct weft_address *address,
		    struct weft_listener **listener);
	int (*listen)(struct weft_listener *listener, struct weft_poller *poller);
	void (*unbind)(struct weft_listener *listener);
	/* ? Also takes requests that come by the iface's hint, for an address that is claimed. */
	int (*listen_by_hint)(struct weft_iface *iface, const struct weft_address *address,
			      void *owner, struct weft_listener **listener);
	void (*unlisten_by_hint)(struct weft_listener *listener);
	/* ? Whether a request has come in on the iface's port. */
	bool (*is_called)(const struct weft_iface *iface, const struct weft_connreq *connreq);
	void (*reject)(struct weft_connreq *connreq, const struct weft_private_data *reply);

	/*
	 * Starts a lane; an event follows. -FI_ECONNREFUSED and -FI_EACCES leave the peer to the
	 * next transport, and -FI_EAGAIN says that its listener has too many requests waiting.
	 * -EDESTADDRREQ says that it takes a hint.
	 */
	int (*connect)(struct weft_iface *iface, const struct weft_connect_params *params,
		       struct weft_lane **lane);
	/* Returns 0 if the lane is up, and -FI_EINPROGRESS if an event follows. */
	int (*accept)(struct weft_iface *iface, struct weft_connreq *connreq,
		      const struct weft_private_data *reply, void *owner, struct weft_lane **lane);
	/* Afterwards the lane touches no buffer and no completion. */
	void (*close)(struct weft_lane *lane);

	/* ? All datagrams arrive on one UD lane, and the lanes to peers send through it. */
	int (*open_ud)(struct weft_iface *iface, void *owner, struct weft_lane **lane);
	void (*accept_ud)(struct weft_connreq *connreq, struct weft_lane *ud_lane,
			  const struct weft_private_data *reply);

	/* Finds room for a packet, which the caller must then fill and commit. */
	bool (*reserve)(struct weft_lane *lane, size_t length, struct weft_packet *packet);
	/* ? Copies a whole payload into that room faster than memcpy would. */
	void (*fill)(struct weft_lane *lane, void *payload, const void *from, size_t length);
	/*
	 * With `more`, the packet may wait for company until a flush. Without commit_delivers, a
	 * completion may be given, which ends when the peer's NIC has the packet.
	 */
	void (*commit)(struct weft_lane *lane, size_t length, bool more,
		       struct weft_completion *completion);
	void (*flush)(struct weft_iface *iface); /* ? */

	/* ? Without a back end: copies from the offset on. After an error, use packets. */
	int (*get)(struct weft_lane *lane, const struct weft_rdma *rdma, size_t offset);
	/*
	 * ? With one: hands the NIC a request, which ends a part of its completion once it is
	 * delivered. Returns -FI_EAGAIN without room, and -FI_ENOKEY if this rail cannot do it.
	 */
	int (*post)(struct weft_lane *lane, const struct weft_kept *kept);
	/*
	 * ? For a transport whose processor copies. From a revocation on, the peer's gets fail
	 * until it has been told which buffer was meant, and has called the second.
	 */
	void (*revoke)(struct weft_lane *lane);
	void (*note_revocation)(struct weft_lane *lane);
	/*
	 * ? Where committing delivers: the error that an event will bring if the peer has left, or
	 * 0. Only a thorough look, which may take a system call, finds one that was killed.
	 */
	int (*check_peer)(struct weft_lane *lane, bool thorough);
	/*
	 * ? For one that salvages. The first ends all traffic, and is true once polling can find
	 * all that has arrived. The second may be asked at any time. After the first, the third
	 * gives, oldest first, what may not have. Its cursor starts at 0, and its bytes go with the
	 * lane.
	 */
	bool (*stop)(struct weft_lane *lane);
	struct weft_tally (*tally)(const struct weft_lane *lane);
	bool (*salvage)(const struct weft_lane *lane, size_t *cursor, struct weft_kept *kept);
	/* ? Lets a lane that is about to close send what the peer's NIC will take without a poll.
	 */
	void (*overdraw)(struct weft_lane *lane);
	/* ? Has the peer's NIC acknowledge something. If it does not, the lane fails. */
	void (*keepalive)(struct weft_lane *lane);
	/* ? What is wrong on our own side, if anything. It may take a system call. */
	enum weft_cause (*diagnose)(struct weft_iface *iface);

	/* Have the next packet, or (?) room on a full lane, wake the poller. False if it came. */
	bool (*arm)(struct weft_iface *iface);
	bool (*await_room)(struct weft_lane *lane);
	/* ? Frees what closed lanes have left. Returns when it next wants to be called. */
	uint64_t (*tidy)(struct weft_iface *iface, uint64_t now_ms);
	void (*add_use)(struct weft_iface *iface, struct weft_pool_use *use); /* ? */
	void (*destroy)(struct weft_iface *iface);
};

static inline const struct weft_caps *weft_lane_caps(const struct weft_lane *lane)
{
	return &lane->iface->caps;
}

static inline const struct weft_transport *weft_lane_ops(const struct weft_lane *lane)
{
	return lane->iface->ops;
}

/* Copies a part of a buffer to the start of the room that `reserve` has found. */
WEFT_INLINE void weft_lane_fill(struct weft_lane *lane, void *payload,
				const struct weft_iov *buffer, size_t offset, size_t length)
{
	if (buffer->count == 1 && weft_lane_ops(lane)->fill)
		weft_lane_ops(lane)->fill(lane, payload, (char *)buffer->iov->iov_base + offset,
					  length);
	else
		weft_iov_read(buffer, offset, payload, length);
}

/* For a transport: hands over a lane that was set up well, and disposes of any other. */
static inline int weft_lane_hand_over(struct weft_lane *lane, int status, struct weft_lane **result)
{
	if (status)
		weft_lane_ops(lane)->close(lane);
	else
		*result = lane;
	return status;
}

WEFT_INLINE void weft_traffic_add(struct fi_weft_traffic table[][FI_WEFT_PROTOCOL_COUNT],
				  enum fi_weft_transport transport, enum fi_weft_protocol protocol,
				  size_t bytes)
{
	table[transport][protocol].messages++;
	table[transport][protocol].bytes += bytes;
}
