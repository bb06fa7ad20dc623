/* SPDX-License-Identifier: BSD-2-Clause */
/* The wire format, which docs/protocol.md describes. Any change to it needs a new version. */
#ifndef WEFT_ENGINE_WIRE_H
#define WEFT_ENGINE_WIRE_H

#include "weft/endpoint.h"
#include "weft/vector.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire format is little-endian");
_Static_assert(sizeof(struct weft_header) == 24, "the header has no padding");

#define WEFT_WIRE_MAGIC 0x6677 /* "wf" */
#define WEFT_WIRE_VERSION 1

enum weft_verdict {
	WEFT_VERDICT_ACCEPTED, /* Also what a call carries. */
	WEFT_VERDICT_REJECTED, /* By the application. */
	WEFT_VERDICT_LATER, /* Another link between the two is being set up or taken down. */
	WEFT_VERDICT_VERSION,
	WEFT_VERDICT_JOB_KEY,
};

/* The greeting of a call and of its answer. The first four bytes keep their meaning for good. */
struct weft_hello {
	uint16_t magic;
	uint8_t version;
	uint8_t verdict;
	uint8_t service;
	uint8_t data_length;
	uint16_t port;
	uint64_t job_key;
	union {
		struct {
			uint64_t incarnation; /* Tells a restarted endpoint from the one before. */
			/* The calls that it has made: tells a stale one from a new. */
			uint64_t dials;
			/* Its index in a scalable endpoint, whose port is that much lower. */
			uint8_t context;
		};
		uint8_t data[WEFT_CONNECTION_DATA_SIZE];
	};
};

_Static_assert(sizeof(struct weft_hello) == WEFT_GREETING_MAX, "a hello fills a greeting");

/* Each comment gives the use of the header's word, first and second, and of the payload. */
enum weft_packet_type {
	WEFT_EAGER = 1, /* message length, tag, CQ data; the message or its first piece */
	WEFT_PIECE, /* -, -, -; the next piece of the last eager message */
	WEFT_ANNOUNCE, /* -, tag, CQ data; struct weft_wire_buffer */
	WEFT_FETCH, /* -, send, pull; the number of bytes wanted, as a uint64_t */
	WEFT_CHUNK, /* -, pull, offset; fetched bytes */
	WEFT_OFFER, /* -, the send of a long read, -; struct weft_wire_buffer */
	WEFT_CATALOGUE, /* its key, its address, the access that the endpoint permits; none */
	WEFT_DONE, /* -, send, refusal; none */
	WEFT_ACK, /* how many of the oldest requests have succeeded, -, -; none */
	WEFT_CREDIT, /* -, amount or 0 for "announce from now on", -; none */
	WEFT_GOODBYE, /* -, -, -; none */
	WEFT_WRITE, /* terms, -, CQ data; spans, then the bytes */
	WEFT_READ, /* terms, -, -; spans */
	WEFT_ATOMIC, /* terms, -, CQ data; spans, then operands, then comparands */
	WEFT_LONG_WRITE, /* terms, send, CQ data; spans, then struct weft_wire_buffer */
	WEFT_LONG_READ, /* terms, send, -; spans */
	WEFT_REPLY, /* as an ACK, -, the refusal of the request after those; its result */
};

enum weft_packet_flags {
	WEFT_TAGGED = 1 << 0,
	WEFT_HAS_DATA = 1 << 1,
	WEFT_WANTS_ACK = 1 << 2,
};

/* The header's word in a packet that starts a one-sided operation. */
struct weft_access_terms {
	uint8_t span_count;
	uint8_t datatype, op, fetches; /* Of an atomic. */
};

static inline struct weft_access_terms weft_wire_terms(const struct weft_header *header)
{
	struct weft_access_terms terms;

	memcpy(&terms, &header->word, sizeof(terms));
	return terms;
}

static inline bool weft_span_within(const struct weft_span *span, uint64_t address, uint64_t length)
{
	return span->address >= address && span->address - address <= length &&
	       span->length <= length - (span->address - address);
}

/* The catalogue is an array of these. It holds no key, so reading it opens no region. */
struct weft_wire_listing {
	uint64_t key_digest, address, length, access;
};

#define WEFT_CATALOGUE_SIZE 4096

/* A listed region's key is the device's key, then a serial number, then the listing's index. */
static inline uint64_t weft_wire_key(uint32_t device_key, uint64_t serial, size_t index)
{
	return (uint64_t)device_key << 32 | (uint32_t)(serial * WEFT_CATALOGUE_SIZE + index);
}

static inline uint32_t weft_wire_device_key(uint64_t key)
{
	return (uint32_t)(key >> 32);
}

static inline size_t weft_wire_key_index(uint64_t key)
{
	return key % WEFT_CATALOGUE_SIZE;
}

static inline uint64_t weft_wire_key_digest(uint64_t key)
{
	return weft_hash_bytes(&key, sizeof(key));
}

/* A buffer that the peer may copy directly. The payload's length says how many spans follow. */
struct weft_wire_buffer {
	weft_handle handle;
	uint64_t length;
	uint64_t will_stream; /* The owner expects to be free to, if it is asked. */
	struct weft_span spans[WEFT_IOV_LIMIT];
};

/* The longest message that may be sent before it has been matched. */
#define WEFT_EAGER_MAX (64 * WEFT_KIB)

/* The credit that each side of a new link starts with. */
#define WEFT_FIRST_WINDOW ((int64_t)(64 * WEFT_KIB))

/* What a receiver keeps beside an unmatched message's bytes, and beside its size class. */
#define WEFT_MESSAGE_HEAD 120
#define WEFT_MESSAGE_UPKEEP 64

/* The credit that an eager message uses: the memory that it takes if nothing matches it. */
static inline int64_t weft_wire_cost(size_t length)
{
	return ((int64_t)1 << weft_log2_ceil(WEFT_MESSAGE_HEAD + length)) + WEFT_MESSAGE_UPKEEP;
}

/* A buffer in the peer's memory, checked and ready to use. */
struct weft_remote_buffer {
	weft_handle handle;
	size_t length;
	struct weft_vector vector; /* Empty if the peer offers no direct access. */
	uint32_t keys[WEFT_IOV_LIMIT];
	bool will_stream;
};

/* Both take and give the length of the payload. Decoding checks all that can be checked. */
size_t weft_wire_encode_buffer(const struct weft_remote_buffer *buffer,
			       struct weft_wire_buffer *wire);
bool weft_wire_decode_buffer(const void *payload, size_t length, struct weft_remote_buffer *buffer);

/*
 * Why a target did not do a one-sided operation; 0 if it did.
 * Decoding is false for an unknown number.
 */
uint64_t weft_wire_encode_refusal(enum weft_cause cause);
bool weft_wire_decode_refusal(uint64_t refusal, struct weft_failure *failure);

void weft_wire_encode_hello(const struct weft_hello *hello, struct weft_greeting *greeting);

/* Returns false for a greeting that is not weft's. Of another version's, only the head is valid. */
bool weft_wire_decode_hello(const struct weft_greeting *greeting, struct weft_hello *hello);

#endif
