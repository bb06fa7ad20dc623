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
	bool wakes; /* It can wake a peer's agent. */
	bool salvages; /* A lane can break while both ends live, and keeps what it may then lose. */
	bool survives_refusal; /* It tells which request was refused, and salvages the rest. */
	size_t max_transfer; /* Of one request to a NIC. */
	size_t affordable_lanes; /* For one that salvages: an endpoint's, unless a setting says. */
	uint8_t width; /* For a NIC: how many lanes it takes to fill its port. */
	bool needs_ud_address; /* It cannot listen at or call a plain address. */
	/* What reads and writes need memory registered with. Without one, our own processor copies.
	 */
	const struct weft_backend *backend;
};

/* The iface that goes through the kernel, by whichever route that has. It is the last resort. */
#define WEFT_SOCKET_RAIL WEFT_MAX_RAILS

struct weft_iface {
	const struct weft_transport *ops;
	struct weft_iface *next; /* Of its worker's. */
	enum weft_transport_id transport;
	struct weft_caps caps;
	const struct weft_port *port; /* NULL for shared memory. */
	uint8_t rail; /* Its number among the RDMA ports, or WEFT_SOCKET_RAIL. */
	size_t stray_queues; /* Those of the NIC that closed lanes still hold. */
	struct weft_ud_address ud_address; /* Empty unless it also connects by those. */
};

/* The methods of a lane's copy_tuner. Copying comes first, since its cost is known at once. */
enum weft_get_method {
	WEFT_GET_BY_COPY,
	WEFT_GET_BY_STREAM,
};

/* How far a lane's owner has come with a peer that it waits for; see session/wake.c. */
enum weft_wait_step {
	WEFT_WAIT_UNASKED,
	WEFT_WAIT_ASKED,
	WEFT_WAIT_WOKEN,
};

struct weft_peer_wait {
	bool is_renewed; /* More has been sent that needs an answer, since the last question. */
	enum weft_wait_step step : 8;
	uint32_t heard;
	uint64_t since_ns; /* Of the silence, or 0 until the first review. */
	struct weft_list node;
};

struct weft_lane {
	enum weft_transport_id transport; /* For the fast path's switch, and for statistics. */
	bool is_loop; /* From an endpoint to itself. */
	void *owner; /* NULL once the lane is closed. */
	struct weft_iface *iface;
	uint64_t advanced_at_ms; /* When connecting last took a step, which takes a poll. */
	struct weft_bucket_tuner *copy_tuner; /* Where the processor gets: its user's timings. */

	/* For a NIC. The owner sets the first two. A read of the second confirms earlier writes. */
	uint8_t remote_rail;
	const struct weft_nic_address *flush_address;
	size_t in_flight, moved; /* In bytes. The owner may reduce the second. */

	struct weft_peer_wait wait; /* The owner's. */
};

/* Whose calls a listener takes, where the network leaves a choice. */
enum weft_scope {
	WEFT_AT_ITS_ADDRESS,
	WEFT_AT_EVERY_IP, /* Only where callers must prove a secret. */
	WEFT_FROM_THIS_HOST, /* The program has asked for the loopback address. */
};

struct weft_claim {
	unsigned transports;
	enum weft_service service;
	enum weft_scope scope;
	size_t ports; /* As in the settings. */
};

/* One transport's claim on an address. It belongs to no domain. */
struct weft_listener {
	struct weft_watch watch;
	void *owner;
};

/* A peer's request for a lane. It belongs to no domain, and accepting or rejecting frees it. */
struct weft_connreq {
	enum weft_transport_id transport;
	struct weft_address from; /* Only the IP is meaningful. */
	struct weft_address to; /* Which of the listener's addresses the peer has called. */
	struct weft_ud_address ud_address; /* The caller's, if it has called by ours. */
	struct weft_private_data private_data;
	bool exceeds_mtu; /* The peer has chosen packets that are too large for our port. */
	bool is_of_our_user; /* The kernel has said so. */

	/* The layers above fill in the rest. */
	bool is_patient; /* See weft_connect_params. */
	uint8_t traffic_class; /* That of our own calls. */
	struct weft_address source; /* Where it has really come from, unless a transport says. */
	struct weft_session_key key;
	uint64_t ticket; /* If it is odd. */
};

/* What calls have found out about a host's routes. The sets have a bit for each route. */
struct weft_known_routes {
	struct weft_routes list;
	uint8_t best; /* The one that has worked last. */
	uint8_t proven; /* An endpoint of that host has answered there. */
	uint8_t errors[1 + WEFT_MAX_ROUTES]; /* Of the last call by each. */
};

struct weft_connect_params {
	enum weft_service service;
	const struct weft_address *from, *to;
	const struct weft_address *from_rail; /* In place of the first on a NIC, or NULL. */
	struct weft_ud_address ud_address;
	struct weft_known_routes *routes; /* NULL, or valid until the lane is up or closed. */
	uint16_t listening_port; /* The peer's, for a probe that a firewall keeps from port 0. */
	bool is_knock; /* It will be refused, so it needs nothing that carries packets. */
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
	/* A poll may find what cannot wait, such as a break: on the lane of `owner`, or any
	 * network. */
	WEFT_LANES_WOKEN,
};

/* What the watches of a transport's descriptors fill in. */
struct weft_lane_event {
	enum weft_lane_event_type type;
	void *owner;
	struct weft_lane *lane;
	struct weft_connreq *connreq;
	int error; /* Positive. FI_ESHUTDOWN if the peer is known to have left on purpose. */
	bool nobody_listens; /* The peer's host has said so. */
	bool may_lack_listener; /* It has refused, in a way that it also would for other reasons. */
	bool gives_reason; /* A program has refused, and the private data is that program's. */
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
	/* If the peer's is device memory. Its get returns -FI_EAGAIN until the copy has ended. */
	struct weft_hmem *hmem;
	struct weft_ipc_copy *copy;
};

enum weft_wr_type {
	WEFT_WR_SEND, /* One or more packets, which arrive together or not at all. */
	WEFT_WR_READ,
	WEFT_WR_WRITE,
	WEFT_WR_TYPES,
};

/* What is known of a read or a write whose lane has broken. */
enum weft_wr_outcome {
	WEFT_WR_IN_DOUBT,
	WEFT_WR_LANDED, /* It is in the peer's memory once that side has stopped too. */
	WEFT_WR_REFUSED, /* By the peer's NIC, which broke the lane for it. */
	WEFT_WR_NOT_DONE, /* It has not reached the peer's memory, and never will. */
};

/* A work request, as it can be made on any rail. What it points to lasts as its completion. */
struct weft_wr {
	enum weft_wr_type type : 4;
	enum weft_wr_outcome outcome : 4;
	unsigned breaks : 6; /* Of lanes that had it. */
	bool is_to_key_table : 1; /* That never closes, so no NIC refuses it. */
	bool is_to_device : 1; /* The peer's memory is a GPU's. */
	bool more; /* Another write follows at once. */
	bool keeps_order; /* It must not be repeated behind a request that has failed. */
	uint32_t length;
	uint32_t psn; /* That of its first packet, if it is a write that was salvaged. */
	void *bytes; /* NULL for a read whose data is not wanted. */
	struct weft_region *region; /* Without one, at most WEFT_SHORT_RMA bytes are copied. */
	uint64_t remote_address;
	const uint32_t *remote_keys;
	struct weft_completion *completion; /* Only a send may lack one. */
};

/* A NIC numbers the packets of a lane, so what the peer's expects next shows which have landed. */
#define WEFT_PSN_MASK 0xffffffU
#define WEFT_UNKNOWN_PSN UINT32_MAX

struct weft_psn_window {
	uint32_t oldest, size; /* Of the packets that may not have arrived. */
	uint32_t mtu; /* 0 if their numbers are not known. */
};

static inline uint32_t weft_psn_distance(uint32_t from, uint32_t to)
{
	return (to - from) & WEFT_PSN_MASK;
}

/* It starts zeroed. */
struct weft_salvage_cursor {
	struct weft_list *place;
	uint32_t done;
};

/* A lane's sends, of either side. */
struct weft_lane_counters {
	uint32_t sent, taken;
	bool has_delivered;
	bool has_timed_out; /* It broke because nothing was acknowledged. */
	bool lacks_room; /* Some have arrived that it has no memory to read. */
	uint64_t last_use; /* It only orders the lanes of one iface. */
	struct weft_psn_window window; /* Once it has stopped. */
};

struct weft_connection_ops {
	/*
	 * Claims an address, or with a host's digest that port of every IP, and fills in a port of
	 * 0. Requests are refused until `listen`.
	 */
	int (*bind)(const struct weft_claim *claim, struct weft_address *address,
		    struct weft_listener **listener);
	int (*listen)(struct weft_listener *listener, struct weft_poller *poller);
	void (*unbind)(struct weft_listener *listener);
	void (*reject)(struct weft_connreq *connreq, const struct weft_private_data *reply);
	/*
	 * Starts a lane; an event follows. -FI_ECONNREFUSED and -FI_EACCES leave the peer to the
	 * next transport, and -FI_EAGAIN asks for a later try. -EDESTADDRREQ says that it takes a
	 * UD address.
	 */
	int (*connect)(struct weft_iface *iface, const struct weft_connect_params *params,
		       struct weft_lane **lane);
	/* Returns 0 if the lane is up, and -FI_EINPROGRESS if an event follows. */
	int (*accept)(struct weft_iface *iface, struct weft_connreq *connreq,
		      const struct weft_private_data *reply, void *owner, struct weft_lane **lane);
	/* Afterwards the lane touches no buffer and no completion. */
	void (*close)(struct weft_lane *lane);
};

/* Polling is not here: fastpath.h inlines it. */
struct weft_packet_ops {
	/* Finds room for a packet, which the caller must then fill and commit. */
	bool (*reserve)(struct weft_lane *lane, size_t length, struct weft_packet *packet);
	/*
	 * With `more`, the packet may wait for company until a flush. Without commit_delivers, a
	 * completion may be given, which ends when the peer's NIC has the packet.
	 */
	void (*commit)(struct weft_lane *lane, size_t length, bool more,
		       struct weft_completion *completion);
	/* Or NULL. A short cut for both, with a lone packet. If it is false, it has done nothing.
	 */
	bool (*send_inline)(struct weft_lane *lane, const struct weft_header *header,
			    const void *payload);
	/* Has the next packet wake the poller. False if it has come. */
	bool (*arm)(struct weft_iface *iface);
};

enum weft_receipt {
	WEFT_RECEIPT_NOT_DUE, /* Even a peer that polls could not have given it yet. */
	WEFT_RECEIPT_DUE,
	WEFT_RECEIPT_GIVEN,
};

/* For a peer that may not be polling. */
struct weft_wake_ops {
	/* A count that changes whenever the peer is seen to be at work on the lane. */
	uint32_t (*heard)(const struct weft_lane *lane);
	/* Asks for a receipt of all that has been sent. The last one has been given by then. */
	void (*ask)(struct weft_lane *lane);
	enum weft_receipt (*receipt)(struct weft_lane *lane);
	/* Gives the peer an event. That may take a call to the port at which it listens, unless 0.
	 */
	void (*wake)(struct weft_lane *lane, uint16_t listening_port);
};

/* Where the two processors do all the work. */
struct weft_shared_memory_ops {
	/* Copies a whole payload into a packet's room faster than memcpy would. */
	void (*fill)(struct weft_lane *lane, void *payload, const void *from, size_t length);
	/* Has room on a full lane wake the poller. False if it has come. */
	bool (*await_room)(struct weft_lane *lane);
	/*
	 * The error that an event will bring if the peer has left, or 0. Only a thorough look,
	 * which may take a system call, finds one that was killed.
	 */
	int (*check_peer)(struct weft_lane *lane, bool thorough);
	/* Copies from the offset on. After an error, use packets. */
	int (*get)(struct weft_lane *lane, const struct weft_rdma *rdma, size_t offset);
	/*
	 * From a revocation on, the peer's gets fail until it has been told which buffer was meant,
	 * and has called the second.
	 */
	void (*revoke)(struct weft_lane *lane);
	void (*note_revocation)(struct weft_lane *lane);
};

/* Where a network carries the packets. */
struct weft_network_ops {
	void (*flush)(struct weft_iface *iface);
	/*
	 * Has the peer's host acknowledge something. If it does not, the lane fails. Unless the
	 * peer is awaited, that is only done where the loss of a send would otherwise go unnoticed.
	 */
	void (*keepalive)(struct weft_lane *lane, bool is_awaited);
	/*
	 * What the lane sends from now on wakes the peer's agent. That
	 * may take a call to the port at which the peer listens, which is 0 if there is none.
	 */
	void (*hasten)(struct weft_lane *lane, uint16_t listening_port);
	/* What is wrong on our own side, if anything. It may take a system call. */
	enum weft_cause (*diagnose)(struct weft_iface *iface);
	void (*add_use)(struct weft_iface *iface, struct weft_pool_use *use);
};

/* Where that has RDMA, and each port has an iface. */
struct weft_nic_ops {
	/*
	 * Hands the NIC a request, which ends a part of its completion once it is delivered.
	 * Returns -FI_EAGAIN without room, and -FI_ENOKEY if this rail cannot do it.
	 */
	int (*post)(struct weft_lane *lane, const struct weft_wr *wr);
	/* Whether it is the peer's processor that must make room, and not only the NICs. */
	bool (*lacks_credit)(const struct weft_lane *lane);
	/* Whether the peer has read or written since we last asked. That then counts as a use. */
	bool (*was_accessed)(struct weft_lane *lane);
	/* The number of the packet that a stopped lane would have taken next, if that is known. */
	uint32_t (*expected_psn)(struct weft_lane *lane);
	/* Whether a request has come in on the iface's port. */
	bool (*is_called)(const struct weft_iface *iface, const struct weft_connreq *connreq);
	/* Frees what closed lanes have left. Returns when it next wants to be called. */
	uint64_t (*tidy)(struct weft_iface *iface, uint64_t now_ms);
	/* Whether the subnet manager has lately been silent, and may yet come back. */
	bool (*awaits_manager)(struct weft_iface *iface);
};

/* Where a lane can break while both ends live. */
struct weft_salvage_ops {
	struct weft_lane_counters (*counters)(const struct weft_lane *lane);
	/* Ends all traffic. True once polling can find all that has arrived. */
	bool (*stop)(struct weft_lane *lane);
	/* Gives, oldest first, what may not have arrived. Its bytes last until the next call. */
	bool (*next)(const struct weft_lane *lane, struct weft_salvage_cursor *cursor,
		     struct weft_wr *wr);
	/* Makes such a request again, on a lane of any transport. It fails as `post` does. */
	int (*repeat)(struct weft_lane *lane, const struct weft_wr *wr);
};

/* Where long payloads can leave from the buffers that they are in. */
struct weft_loan_ops {
	/*
	 * Sends the first of these bytes as packets of WEFT_SEND_PAYLOAD, whose headers differ only
	 * in the offset in `second`. Returns how many it has taken, or 0 without room.
	 */
	size_t (*lend)(struct weft_lane *lane, const struct weft_header *header, struct iovec bytes,
		       const void *lender);
	/* Copies what it still needs of a lender's. Without memory it breaks the lane: false. */
	bool (*recall)(struct weft_lane *lane, const void *lender);
};

/* All datagrams arrive on one UD lane, and the lanes to peers send through it. */
struct weft_datagram_ops {
	int (*open)(struct weft_iface *iface, void *owner, struct weft_lane **lane);
	void (*accept)(struct weft_connreq *connreq, struct weft_lane *ud_lane,
		       const struct weft_private_data *reply);
};

/* Takes the requests that come to the iface's UD address, for an address that is claimed. */
struct weft_ud_setup_ops {
	int (*listen)(struct weft_iface *iface, const struct weft_address *address, void *owner,
		      struct weft_listener **listener);
	void (*unlisten)(struct weft_listener *listener);
};

/* A transport has each of the groups behind a pointer wholly, or not at all. */
struct weft_transport {
	struct weft_connection_ops connections;
	struct weft_packet_ops packets;
	struct weft_wake_ops wake;
	void (*destroy)(struct weft_iface *iface);

	const struct weft_shared_memory_ops *shared_memory;
	const struct weft_network_ops *network;
	const struct weft_nic_ops *nic;
	const struct weft_salvage_ops *salvage;
	const struct weft_loan_ops *loans;
	const struct weft_datagram_ops *datagrams;
	const struct weft_ud_setup_ops *ud_setup;
};

static inline const struct weft_caps *weft_lane_caps(const struct weft_lane *lane)
{
	return &lane->iface->caps;
}

static inline const struct weft_transport *weft_lane_ops(const struct weft_lane *lane)
{
	return lane->iface->ops;
}

/* As a NIC's `post`. Work that began on one may find its session on sockets. */
WEFT_INLINE int weft_lane_post(struct weft_lane *lane, const struct weft_wr *wr)
{
	const struct weft_nic_ops *nic = weft_lane_ops(lane)->nic;

	return weft_likely(nic) ? nic->post(lane, wr) : -FI_ENOKEY;
}

/* Copies a part of a buffer to the start of the room that `reserve` has found. */
WEFT_INLINE void weft_lane_fill(struct weft_lane *lane, void *payload,
				const struct weft_iov *buffer, size_t offset, size_t length)
{
	const struct weft_shared_memory_ops *ops = weft_lane_ops(lane)->shared_memory;

	if (buffer->count == 1 && ops)
		ops->fill(lane, payload, (char *)buffer->iov->iov_base + offset, length);
	else
		weft_iov_read(buffer, offset, payload, length);
}

/* Sends a packet now or not at all. Its payload is the part of the buffer from `offset` on. */
WEFT_INLINE bool weft_lane_send(struct weft_lane *lane, const struct weft_header *header,
				const struct weft_iov *buffer, size_t offset, bool more,
				struct weft_completion *completion)
{
	const struct weft_packet_ops *ops = &weft_lane_ops(lane)->packets;
	struct weft_packet packet;

	if (!ops->reserve(lane, header->length, &packet))
		return false;
	if (buffer->length)
		weft_lane_fill(lane, packet.payload, buffer, offset, header->length);
	*packet.header = *header;
	ops->commit(lane, header->length, more, completion);
	return true;
}

/* For a transport: hands over a lane that was set up well, and disposes of any other. */
static inline int weft_lane_hand_over(struct weft_lane *lane, int status, struct weft_lane **result)
{
	if (status)
		weft_lane_ops(lane)->connections.close(lane);
	else
		*result = lane;
	return status;
}

/* What an endpoint has had on each transport. */
struct weft_traffic {
	struct fi_weft_traffic sent[WEFT_TRANSPORT_COUNT][FI_WEFT_PROTOCOL_COUNT];
	struct fi_weft_traffic received[WEFT_TRANSPORT_COUNT][FI_WEFT_PROTOCOL_COUNT];
	uint64_t connections[WEFT_TRANSPORT_COUNT];
	uint64_t fallbacks, failovers, returns; /* As in struct fi_weft_tcp. */
};

WEFT_INLINE void weft_traffic_add(struct fi_weft_traffic table[][FI_WEFT_PROTOCOL_COUNT],
				  enum weft_transport_id transport, enum fi_weft_protocol protocol,
				  size_t bytes)
{
	table[transport][protocol].messages++;
	table[transport][protocol].bytes += bytes;
}
