/* SPDX-License-Identifier: BSD-2-Clause */
/* The wire format, which docs/protocol.md describes. Any change to it needs a new version. */
#pragma once

#include "weft/base/hash.h"
#include "weft/base/settings.h"
#include "weft/core/address.h"
#include "weft/core/completion.h"
#include "weft/core/operation.h"
#include "weft/mem/ipc.h"
#include "weft/mem/pool.h"
#include "weft/mem/standing.h"

/* Of a packet that starts a one-sided operation. */
struct weft_rma_header {
	uint8_t iov_count;
	uint8_t datatype, op, fetches; /* Of an atomic. */
};

/* The upper bits of the flags are the transport's. As bit-fields they cost a fifth in latency. */
#define WEFT_HEADER_CREDIT_SHIFT 3
#define WEFT_HEADER_MAX_CREDITS (UINT8_MAX >> WEFT_HEADER_CREDIT_SHIFT)

/* Every packet starts with this. A transport reads only `length` and its own bits. */
struct weft_header {
	uint8_t type;
	uint8_t flags;
	uint16_t length; /* Of the payload. */
	union {
		uint32_t word;
		struct weft_rma_header rma;
	};
	uint64_t first, second;
};

/* The most that a send on a network carries, so that any such lane can repeat it. */
#define WEFT_SEND_PAYLOAD (8 * WEFT_KIB)
#define WEFT_SEND_SIZE (sizeof(struct weft_header) + WEFT_SEND_PAYLOAD)

/* Packets that travel in one send each start at a multiple of this. */
#define WEFT_PACKET_ALIGNMENT 8

static inline struct weft_header *weft_packet_after(struct weft_header *header)
{
	return (void *)((char *)(header + 1) +
			weft_align_up(header->length, WEFT_PACKET_ALIGNMENT));
}

/* Each kind of endpoint has its own ports, and talks only to its own kind. */
enum weft_service {
	WEFT_RELIABLE = 1,
	WEFT_CONNECTED,
	WEFT_DATAGRAM,
	/* These are only in a hello. The last two are for a session of either of the first two. */
	WEFT_KNOCK,
	WEFT_RESUMED,
	WEFT_STRIPE,
};

/* That of an InfiniBand connection request is the tightest limit. */
#define WEFT_PRIVATE_DATA_MAX 56

/* What travels with a connection request and with its reply. It may arrive zero-padded. */
struct weft_private_data {
	size_t length;
	uint8_t bytes[WEFT_PRIVATE_DATA_MAX];
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire format is little-endian");
_Static_assert(sizeof(struct weft_header) == 24, "the header has no padding");

#define WEFT_WIRE_MAGIC 0x6677 /* "wf" */
#define WEFT_WIRE_VERSION 14

enum weft_reject_reason {
	WEFT_REJECT_NONE, /* Also what a request carries. */
	WEFT_REJECT_REFUSED, /* By the application. */
	WEFT_REJECT_RETRY, /* Another lane between the two is being set up or taken down. */
	WEFT_REJECT_VERSION,
	WEFT_REJECT_JOB_KEY,
	WEFT_REJECT_SESSION_LOST, /* The endpoint that was meant has given the session up. */
	WEFT_REJECT_CHALLENGE, /* The answer to a knock. */
	WEFT_REJECT_STRANGER, /* The caller lacks the endpoint's secret. */
};

/* What seals a session's hellos. It is zero where no proof was asked for. */
struct weft_session_key {
	uint8_t bytes[16];
};

/* The private data of a request or a reply. The first four bytes keep their meaning for good. */
struct weft_hello {
	uint16_t magic;
	uint8_t version;
	uint8_t reason;
	uint8_t service : 3;
	uint8_t has_proof : 1;
	uint8_t rail : 3; /* The sender's. */
	uint8_t has_key_table : 1; /* Over a NIC, it will send KEY_TABLE. */
	uint8_t data_length : 7;
	uint8_t withholds_window : 1; /* If its peer starts afresh, that has no first window. */
	uint16_t port;
	union {
		uint64_t nonce; /* Of a knock, a challenge, or a request without a proof. */
		struct {
			uint16_t serial; /* Of the challenge that the request answers. */
			uint8_t proof[6];
		};
		uint64_t seal; /* Of all else. In a first reply, an odd one numbers a session. */
	};
	union {
		struct {
			union {
				struct {
					/* Tells a restarted endpoint from the one before. */
					uint64_t incarnation;
					/* Its requests so far: tells a stale one from a new. */
					uint64_t attempts;
					/* Its index in a scalable endpoint, and its port's offset.
					 */
					uint8_t context;
					uint8_t more_proof[7];
				};
				struct {
					uint8_t service, secret_kind, has_job_key;
				} knock;
				struct {
					uint16_t serial;
					uint8_t secret_kind; /* That the proof is to show. */
				} challenge;
				struct {
					uint64_t session;
					uint16_t callee; /* The low bits of its incarnation. */
					uint16_t stopped_lane; /* The last that was used. */
					uint32_t attempts; /* Or a stripe's number. */
					uint32_t taken;
					uint32_t stopped_psn : 24; /* What was next there. */
					uint32_t generation : 8;
				} resume;
			};
			uint8_t own_ip[16]; /* That of its name, if it calls from another. */
		};
		uint8_t data[WEFT_CONNECTION_DATA_SIZE];
	};
};

_Static_assert(sizeof(struct weft_hello) == WEFT_PRIVATE_DATA_MAX,
	       "a hello fills the private data");

/* Each comment gives the use of the header's word, first and second, and of the payload. */
enum weft_packet_type {
	WEFT_EAGER = 1, /* message length, tag, CQ data; the message or its first segment */
	WEFT_SEGMENT, /* -, -, -; the next segment of the last eager message */
	WEFT_RTS, /* -, tag, CQ data; struct weft_wire_buffer */
	WEFT_CTS, /* -, the sender's handle, the receiver's; the length wanted, as a uint64_t */
	WEFT_DATA, /* -, the receiver's handle, offset; bytes that a CTS asked for */
	WEFT_READ_RTS, /* -, the handle of a long read, a lease in ms; struct weft_wire_buffer */
	WEFT_KEY_TABLE, /* -, the access that is permitted, keys are hashed; struct weft_nic_address
			 */
	WEFT_ATS, /* -, the sender's handle, refusal; none */
	WEFT_ACK, /* how many of the oldest requests have succeeded, -, -; none */
	WEFT_CREDIT, /* -, amount, whether the balance is now a ration; none */
	WEFT_FIN, /* -, -, -; none */
	WEFT_WRITE, /* RMA header, -, CQ data; the bytes, then the RMA iov */
	WEFT_READ, /* RMA header, -, -; RMA iov */
	WEFT_ATOMIC, /* RMA header, -, CQ data; operands, comparands, RMA iov */
	WEFT_LONG_WRITE, /* RMA header, handle, CQ data; a wire buffer, then the RMA iov */
	WEFT_LONG_READ, /* RMA header, handle, -; RMA iov */
	WEFT_REPLY, /* as an ACK, -, the refusal of the request after those; its result */
	WEFT_CANCEL, /* -, the sender's handle, why it has revoked the buffer or 0 to ask; none */
	WEFT_RESET, /* the generation that starts here, -, -; none */
	WEFT_RESUME_AT, /* the port at which a connected endpoint resumes its session, -, -; none */
	WEFT_PARK, /* the number of the lane, the sends taken in the session, -; none */
	WEFT_WROTE, /* -, the length of a write by the NIC, CQ data; none */
	WEFT_FENCE, /* 0 to ask or 1 to answer, -, -; none */
	WEFT_RAILS, /* the port at which they take calls, -, -; a struct weft_wire_rail for each */
	WEFT_WANT_STRIPES, /* -, -, -; none */
	WEFT_STRIPE_DOWN, /* its number, whether it wants an answer, the next PSN; none */
	WEFT_PUSH, /* -, the sender's handle, offset; bytes of a buffer that is pushed */
	WEFT_EAGER_RTS, /* -, tag, CQ data; the sender's handle, then the message, which it keeps
			   too */
	WEFT_RTS_CREDIT, /* -, how many more RTSs may be sent, -; none */
	WEFT_TOMBSTONE, /* In place of the last packet of a message whose send has failed. */
	WEFT_GAP, /* -, -, -; none. Something that was reported as sent is lost. */
	WEFT_ROUTES, /* -, -, -; struct weft_routes. The sender takes calls over TCP. */
};

enum weft_packet_flags {
	WEFT_TAGGED = 1 << 0,
	WEFT_HAS_DATA = 1 << 1,
	WEFT_WANTS_ACK = 1 << 2,
};

static inline bool weft_rma_iov_within(const struct weft_rma_iov *piece, uint64_t address,
				       uint64_t length)
{
	return piece->address >= address && piece->address - address <= length &&
	       piece->length <= length - (piece->address - address);
}

/* A place in a peer's memory, with the key for each of its rails. A key of 0 is none. */
struct weft_nic_address {
	uint64_t address;
	uint32_t keys[WEFT_MAX_RAILS];
};

struct weft_wire_rail {
	uint8_t ip[16];
	struct weft_ud_address ud_address;
};

enum weft_memory_kind {
	WEFT_FIXED_PAGES,
	WEFT_MOVABLE_PAGES, /* The application has not promised to keep them. */
	WEFT_DEVICE_PAGES,
};

/* What peers read to use a region without its owner's help. */
struct weft_key_entry {
	uint64_t key_digest;
	uint64_t origin, length; /* As the application has registered it. */
	uint16_t access;
	uint16_t kind; /* An enum weft_memory_kind. */
	uint32_t keys_beyond; /* Those that found the entry taken, and lie in later chunks. */
	struct weft_standing standing;
	struct weft_nic_address start; /* Veiled. */
};

/* The table starts with this. Each further chunk has as many entries as all before it. */
#define WEFT_FIRST_KEY_ENTRIES 512
#define WEFT_KEY_CHUNKS 15

struct weft_key_table_head {
	struct weft_nic_address chunks[WEFT_KEY_CHUNKS]; /* But for the first. */
	struct weft_key_entry entries[WEFT_FIRST_KEY_ENTRIES];
};

/*
 * A provider key's lowest bits are the chunk of its entry. Above them is the entry's index, in no
 * more bits than that chunk needs, and all the rest is random. Past the last chunk there is no
 * entry.
 */
#define WEFT_KEY_CHUNK_BITS 4
#define WEFT_KEY_UNLISTED (WEFT_FIRST_KEY_ENTRIES << (WEFT_KEY_CHUNKS - 1))

static inline uint32_t weft_wire_key_index(uint64_t key)
{
	unsigned chunk = key % (1U << WEFT_KEY_CHUNK_BITS);

	return chunk < WEFT_KEY_CHUNKS
		       ? (key >> WEFT_KEY_CHUNK_BITS) & ((WEFT_FIRST_KEY_ENTRIES << chunk) - 1)
		       : WEFT_KEY_UNLISTED;
}

static inline unsigned weft_wire_key_chunk(uint32_t index)
{
	return index < WEFT_FIRST_KEY_ENTRIES
		       ? 0
		       : 1 + weft_highest_bit(index / WEFT_FIRST_KEY_ENTRIES);
}

static inline uint32_t weft_wire_chunk_start(unsigned chunk)
{
	return chunk ? WEFT_FIRST_KEY_ENTRIES << (chunk - 1) : 0;
}

/* A caller's key has the first of these that was free, from chunk 0 on. */
static inline uint32_t weft_wire_hashed_index(uint64_t key, unsigned chunk)
{
	uint32_t start = weft_wire_chunk_start(chunk);
	uint64_t hash = (key ^ key >> 32) * 0x9e3779b97f4a7c15 >> 32;

	return start + (uint32_t)(hash % (chunk ? start : WEFT_FIRST_KEY_ENTRIES));
}

/* What a region's key makes of its entry. Neither part tells of the key, or of the other. */
struct weft_veil {
	uint64_t key_digest; /* Never 0. */
	struct weft_nic_address mask;
};

/* It depends on where the region is too. False without memory. */
bool weft_wire_veil(const struct weft_key_entry *entry, uint64_t key, struct weft_veil *veil);

/* Hides where a region is from a reader who lacks its key, or brings that back. */
void weft_wire_apply_veil(struct weft_nic_address *start, const struct weft_veil *veil);

struct weft_wire_piece {
	struct weft_nic_address start;
	uint64_t length;
};

/* A buffer that the peer may copy directly. The payload's length says how many pieces follow. */
struct weft_wire_buffer {
	weft_handle handle;
	uint64_t length;
	uint16_t will_stream; /* The owner expects to be free to, if it is asked. */
	uint16_t is_pushed; /* It streams all of it without being asked. */
	uint16_t revocable; /* What a NIC has read counts only once the owner has confirmed it. */
	uint16_t is_ipc;
	union {
		struct weft_wire_piece iov[WEFT_IOV_LIMIT];
		struct { /* Device memory, for a peer on the same host. */
			struct weft_wire_piece piece;
			struct weft_ipc_handle allocation;
		} ipc;
	};
};

static inline uint8_t weft_wire_flags(uint64_t flags)
{
	return (flags & FI_TAGGED ? WEFT_TAGGED : 0) |
	       (flags & FI_REMOTE_CQ_DATA ? WEFT_HAS_DATA : 0);
}

/* The longest message that may be sent before it has been matched. */
#define WEFT_EAGER_MAX (64 * WEFT_KIB)

/* The credit that each side of a new lane starts with. Without a window, it may send one RTS. */
#define WEFT_FIRST_WINDOW (64 * 1024)
#define WEFT_FIRST_RECORDS 256

/* What a receiver keeps beside an unmatched message's bytes, and beside its size class. */
#define WEFT_UNEXPECTED_HEAD 120
#define WEFT_UNEXPECTED_UPKEEP 64

/* The credit that an eager message uses: the memory that it takes if nothing matches it. */
static inline int32_t weft_wire_cost(size_t length)
{
	return (2 << weft_highest_bit(WEFT_UNEXPECTED_HEAD + length - 1)) + WEFT_UNEXPECTED_UPKEEP;
}

/* No transport's max_reply is more. */
#define WEFT_LONGEST_REPLY (16 * WEFT_KIB)

/* How much an initiator's operations may make their target keep, while the answers wait. */
#define WEFT_REPLY_WINDOW (256 * 1024)

/* A buffer in the peer's memory, checked and ready to use. */
struct weft_remote_buffer {
	weft_handle handle;
	size_t length;
	struct weft_iov pieces; /* Empty if the peer offers no direct access. */
	union {
		uint32_t keys[WEFT_IOV_LIMIT][WEFT_MAX_RAILS];
		struct weft_ipc_handle ipc;
	};
	bool will_stream, is_pushed, revocable, is_ipc;
	uint64_t leased_until_ms; /* By our own clock. It is not revoked before then. */
};

/* Both take and give the length of the payload. Decoding checks all that can be checked. */
size_t weft_wire_encode_buffer(const struct weft_remote_buffer *buffer,
			       struct weft_wire_buffer *wire);
bool weft_wire_decode_buffer(const void *payload, size_t length, struct weft_remote_buffer *buffer);

/* Why an operation was refused or ended early, or 0. Decoding is false for an unknown number. */
uint64_t weft_wire_encode_refusal(enum weft_cause cause);
bool weft_wire_decode_refusal(uint64_t refusal, struct weft_failure *failure);

/* Puts as much of the application's connection data in a hello as fits. */
void weft_hello_set_data(struct weft_hello *hello, const void *data, size_t length);
void weft_wire_encode_hello(const struct weft_hello *hello, struct weft_private_data *private_data);

/* False for private data that is not weft's. Of another version's, only the head is valid. */
bool weft_wire_decode_hello(const struct weft_private_data *private_data, struct weft_hello *hello);
