/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A link is one lane in all the stages of its life: called for or accepted, up, stopped, and called
 * for again. A session's packets, its stripes and its probes all use this one machine.
 */
#pragma once

#include "weft/link/proof.h"
#include "weft/transport/ifaces.h"

enum weft_link_state {
	WEFT_LINK_IDLE,
	WEFT_LINK_BACKOFF, /* It is to call again. */
	WEFT_LINK_QUEUED, /* It waits for a place under the cap. */
	WEFT_LINK_ADMITTED, /* It has been given one. */
	/* From here on it has a lane. */
	WEFT_LINK_CALLING,
	WEFT_LINK_ACCEPTING, /* Packets may arrive, but none may be sent yet. */
	WEFT_LINK_UP,
	WEFT_LINK_STOPPING,
	WEFT_LINK_STOPPED, /* A poll now finds all that has arrived, and nothing more can. */
};

/* A path joins one of our rails to one of the peer's. */
struct weft_path {
	uint8_t own, remote;
};

/* It starts zeroed. */
struct weft_link {
	struct weft_lane *lane;
	uint64_t since_ms; /* When it came into its state. */
	uint16_t delay_ms; /* Of its backoff. */
	uint8_t failures; /* In a row. Each doubles that delay. */
	bool has_been_up; /* With this lane. */
	enum weft_link_state state : 8;
	struct weft_path path; /* That of the lane, or of the next call. */
};

/* link.c. Calls on the link's path, by the first of the transports that reaches the peer. */
int weft_link_call(struct weft_link *link, struct weft_ifaces *ifaces, unsigned transports,
		   struct weft_connect_params params, const struct weft_hello *hello);

/*
 * Uses up the request, and replaces a call that is under way, unless it fails. Returns 0 if the
 * lane can go up at once, and -FI_EINPROGRESS if an event follows. A seal without a key is none.
 */
int weft_link_accept(struct weft_link *link, struct weft_ifaces *ifaces,
		     struct weft_connreq *connreq, struct weft_hello *reply, struct weft_seal seal,
		     void *owner);

/* Has the link take in the datagrams of all peers. It stays idle if no transport needs that. */
int weft_link_open_ud(struct weft_link *link, struct weft_ifaces *ifaces, void *owner);

enum weft_answer {
	WEFT_ANSWER_ACCEPTED,
	WEFT_ANSWER_REJECTED, /* The hello has the reason, or another version. */
	WEFT_ANSWER_FOREIGN, /* Something that is not weft has answered. */
	WEFT_ANSWER_NO_LISTENER,
	WEFT_ANSWER_NONE, /* The event has the error. */
};

/* What an event says of a call. */
enum weft_answer weft_link_answer(const struct weft_lane_event *event, struct weft_hello *reply);

/* Notes the peer's rail, and where a read makes earlier writes to that peer visible. */
void weft_link_join(struct weft_link *link, unsigned remote_rail,
		    const struct weft_nic_address *flush_address);
void weft_link_go_up(struct weft_link *link);

/* Failing is safe within a poll. Repeat stopping until the link has stopped. */
void weft_link_fail(struct weft_link *link);
void weft_link_stop(struct weft_link *link);

/* These close the lane, if there is one. Backing off returns when to call again. */
void weft_link_close(struct weft_link *link);
uint64_t weft_link_back_off(struct weft_link *link, unsigned longest_ms);
void weft_link_queue(struct weft_link *link);
void weft_link_admit(struct weft_link *link);

static inline bool weft_link_may_have_traffic(const struct weft_link *link)
{
	return link->state > WEFT_LINK_CALLING;
}

static inline uint64_t weft_link_retry_at(const struct weft_link *link)
{
	return link->since_ms + link->delay_ms;
}

static inline struct weft_lane_counters weft_link_counters(const struct weft_link *link)
{
	return weft_lane_ops(link->lane)->salvage->counters(link->lane);
}

static inline bool weft_path_equal(struct weft_path a, struct weft_path b)
{
	return a.own == b.own && a.remote == b.remote;
}

/* screen.c. Unless a request is returned to the caller, these use it up. */

#define WEFT_SERVICE_BIT(service) (1U << (service))

/* Returns false, having refused the request, unless it is of our version and services. */
bool weft_connreq_screen(struct weft_connreq *connreq, unsigned services, struct weft_hello *hello);
void weft_connreq_refuse(struct weft_connreq *connreq, enum weft_reject_reason reason,
			 const void *data, size_t length);
