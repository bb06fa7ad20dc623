/* SPDX-License-Identifier: BSD-2-Clause */
/* The verbs transport: reliable connections through librdmacm, and unreliable datagrams. */
#pragma once

#include "weft/transport/port.h"
#include "weft/transport/transport.h"

extern const struct weft_transport weft_verbs_transport;

/* A domain's memory domain is a back end of its memory, and is closed after that. */
int weft_verbs_open_md(const struct weft_port *port, const struct weft_settings *settings,
		       struct weft_memory *memory, struct weft_backend **md);
void weft_verbs_close_md(struct weft_backend *md);

bool weft_verbs_takes_dmabuf(const struct weft_port *port);

/* Pins no memory until the first lane is made. Without a trimmer, its pools never shrink. */
int weft_verbs_open(struct weft_backend *md, struct weft_poller *poller,
		    struct weft_trimmer *trimmer, struct weft_iface **iface);

/* In the order in which they are tried. */
enum weft_ability {
	WEFT_CAN_SEND,
	WEFT_CAN_READ,
	WEFT_CAN_WRITE,
	WEFT_CAN_WRITE_NOTHING, /* Without a key, for a keepalive. iWARP does not need it. */
	WEFT_CAN_WAKE, /* A solicited send raises an event. It is tried only on iWARP. */
	WEFT_CAN_ALIAS, /* A registration has the address that it is given. */
	WEFT_CAN_EXTEND_SENDS, /* By ibv_wr_send, and in a thread domain if it has those. */
	WEFT_CAN_EXTEND_POLLS, /* By ibv_start_poll. */
	WEFT_ABILITIES,
};

enum __attribute__((packed)) weft_finding {
	WEFT_UNTRIED,
	WEFT_WORKS,
	WEFT_FAILS,
};

struct weft_findings {
	enum weft_finding of[WEFT_ABILITIES];
};

/* Tries the port on itself. Opening the first memory domain of a model has done that too. */
struct weft_findings weft_verbs_try(struct weft_backend *md);

struct weft_verbs_limits {
	size_t max_transfer, queue_pairs, completion_entries, max_inline;
	bool shared_queue;
};

/* Sets up the queues and pins the memory that the first lane would, and says what was chosen. */
int weft_verbs_probe(struct weft_iface *iface, struct weft_verbs_limits *limits);

/* The rest is for the fast path. This is the iface, which begins with a struct weft_iface. */
struct weft_verbs;

bool weft_verbs_reserve(struct weft_lane *lane, size_t length, struct weft_packet *packet);
void weft_verbs_commit(struct weft_lane *lane, size_t length, bool more,
		       struct weft_completion *completion);

/* Both at once, for a lone packet that fits a work request. Otherwise it is false, and does
 * nothing. */
bool weft_verbs_send_inline(struct weft_lane *lane, const struct weft_header *header,
			    const void *payload, size_t length);

enum weft_work_type {
	WEFT_WORK_RECEIVED, /* `bytes` holds one or more packets from `lane`. */
	WEFT_WORK_DONE, /* The request with `completion` is complete. */
	WEFT_WORK_FAILED, /* `lane` is broken, and its completions will not come back. */
};

struct weft_work {
	enum weft_work_type type;
	struct weft_lane *lane; /* It may have been closed. */
	union {
		struct iovec bytes;
		struct weft_completion *completion;
	};
};

/* If a poll is true, take all work and then recycle. The bytes received stay valid until then. */
bool weft_verbs_poll(struct weft_verbs *verbs);
bool weft_verbs_has_work(const struct weft_verbs *verbs);
bool weft_verbs_next_work(struct weft_verbs *verbs, struct weft_work *work);
void weft_verbs_recycle(struct weft_verbs *verbs);

/* Takes the next work if it is one whole packet for an open lane. Otherwise it is NULL, and does
 * nothing. */
const struct weft_header *weft_verbs_next_packet(struct weft_verbs *verbs, struct weft_lane **lane);

/* Keeps this part of the bytes that were just received, and all that follows, for the next poll. */
void weft_verbs_stall(struct weft_lane *lane, const void *start, const void *end);

/* Whether the last poll emptied the completion queue, and how many full polls always would. */
bool weft_verbs_drained(const struct weft_verbs *verbs);
size_t weft_verbs_polls_to_drain(const struct weft_verbs *verbs);
