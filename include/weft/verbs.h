/* SPDX-License-Identifier: BSD-2-Clause */
/* The verbs transport: reliable connections through librdmacm, and unreliable datagrams. */
#ifndef WEFT_VERBS_H
#define WEFT_VERBS_H

#include <sys/uio.h>

#include "weft/link.h"
#include "weft/poller.h"
#include "weft/port.h"
#include "weft/region.h"

/* The largest payload of a packet on a connection. It is part of the wire protocol. */
#define WEFT_VERBS_MAX_PAYLOAD (8 * WEFT_KIB)

/* Packets that travel in one send each start at a multiple of this. */
#define WEFT_VERBS_PACKET_ALIGNMENT 8

/* One for each domain. */
struct weft_verbs;
struct weft_verbs_listener;

/* The engine's name for a request whose completion it wants to hear of. */
struct weft_ticket {
	weft_handle handle;
	unsigned purpose; /* Never 0. */
};

enum weft_work_type {
	WEFT_WORK_RECEIVED, /* `bytes` holds one or more packets. */
	WEFT_WORK_DONE, /* The request with `ticket` is complete. */
	WEFT_WORK_FAILED, /* The link is broken by `error`; its tickets will not come back. */
};

struct weft_work {
	enum weft_work_type type;
	int error;
	struct weft_link *link; /* It may have been closed while earlier work was handled. */
	union {
		struct iovec bytes;
		struct weft_ticket ticket;
	};
};

/* One piece of an RDMA transfer. */
struct weft_rdma {
	void *local;
	const struct weft_region *region;
	uint64_t remote_address;
	uint32_t remote_key;
	size_t length; /* At most weft_verbs_max_transfer. */
	bool writing;
};

/* Pins no memory until the first link is made. Adds the device to `memory` as a back end. */
int weft_verbs_open(const struct weft_port *port, struct weft_poller *poller,
		    struct weft_memory *memory, const struct weft_settings *settings,
		    struct weft_verbs **verbs);
void weft_verbs_close(struct weft_verbs *verbs);

const struct weft_backend *weft_verbs_backend(const struct weft_verbs *verbs);
size_t weft_verbs_max_transfer(const struct weft_verbs *verbs);
void weft_verbs_add_use(const struct weft_verbs *verbs, struct weft_pool_use *use);

struct weft_verbs_limits {
	size_t max_transfer, queue_pairs, completion_entries;
	bool shared_queue;
};

/* Sets up the queues and pins the memory that the first link would, and says what was chosen. */
int weft_verbs_probe(struct weft_verbs *verbs, struct weft_verbs_limits *limits);

/* Claims an address, and fills in its port if that is 0. Calls fail until weft_verbs_listen. */
int weft_verbs_bind(enum weft_service service, struct weft_address *address,
		    struct weft_verbs_listener **listener);
int weft_verbs_listen(struct weft_verbs_listener *listener, struct weft_poller *poller,
		      void *owner);
void weft_verbs_unbind(struct weft_verbs_listener *listener);

/*
 * A datagram endpoint has one inlet: the link on which everything arrives, from whichever peer.
 * The links that it dials only send, and do so through the inlet.
 */
int weft_verbs_open_inlet(struct weft_verbs *verbs, void *owner, struct weft_link **inlet);
void weft_verbs_point_to_inlet(struct weft_call *call, struct weft_link *inlet,
			       const struct weft_greeting *answer);

/* Both start a link; an event follows. The inlet is NULL except for datagrams. */
int weft_verbs_dial(struct weft_verbs *verbs, const struct weft_dial *dial, struct weft_link *inlet,
		    struct weft_link **link);
int weft_verbs_accept(struct weft_verbs *verbs, struct weft_call *call,
		      const struct weft_greeting *answer, void *owner, struct weft_link **link);

void weft_verbs_reject(struct weft_call *call, const struct weft_greeting *answer);

/* Sends that have not completed are lost. */
void weft_verbs_hang_up(struct weft_link *link);

/* Serve a ready descriptor, and return true if that gave an event. */
bool weft_verbs_serve_listener(struct weft_watch *watch, struct weft_link_event *event);
bool weft_verbs_serve(struct weft_verbs *verbs, struct weft_watch *watch,
		      struct weft_link_event *event);

/* Frees links that were closed a while ago. Returns when it next wants to be called. */
uint64_t weft_verbs_tidy(struct weft_verbs *verbs, uint64_t now_ms);

/* Finds room for a packet, which the caller must then fill and publish. */
bool weft_verbs_reserve(struct weft_link *link, size_t length, struct weft_packet *packet);

/*
 * With `more`, the packet may wait to share a send with the next, until weft_verbs_flush. A ticket
 * comes back when the peer's device has the packet. A failure is reported by a later poll.
 */
void weft_verbs_publish(struct weft_link *link, size_t length, bool more,
			const struct weft_ticket *ticket);
void weft_verbs_flush(struct weft_verbs *verbs);

/* Returns false if the link has no room. */
bool weft_verbs_transfer(struct weft_link *link, const struct weft_rdma *rdma,
			 const struct weft_ticket *ticket);

/* Has the peer's device acknowledge a request that does nothing. If it does not, the link fails. */
void weft_verbs_knock(struct weft_link *link);

/* A call goes out in several steps, each of which needs a poll. When was the last? 0 if none. */
uint64_t weft_verbs_advanced_at_ms(struct weft_link *link);

/*
 * If a poll is true, take work until there is no more, and then recycle. The bytes received stay
 * valid until then.
 */
bool weft_verbs_poll(struct weft_verbs *verbs);
bool weft_verbs_next_work(struct weft_verbs *verbs, struct weft_work *work);
void weft_verbs_recycle(struct weft_verbs *verbs);

/* Whether the last poll emptied the completion queue, and how many full polls always would. */
bool weft_verbs_drained(const struct weft_verbs *verbs);
size_t weft_verbs_polls_to_drain(const struct weft_verbs *verbs);

/* Makes the next completion wake the poller, or returns false. Poll once more for earlier ones. */
bool weft_verbs_arm(struct weft_verbs *verbs);

#endif
