/* SPDX-License-Identifier: BSD-2-Clause */
/* The two ends of a session, over a mock transport. The test plays the worker. */
#pragma once

#include <criterion/criterion.h>

#include "mock_transport.h"
#include "session/internal.h"

#define FRESH_AND_UP (WEFT_SESSION_FRESH | WEFT_SESSION_UP)
#define DOWN_AND_DEAD (WEFT_SESSION_DOWN | WEFT_SESSION_DEAD)

/* Sends packets that carry its name, and counts how it ends. */
struct work {
	struct weft_pending pending;
	char name;
	unsigned packets;
	bool waits, leaves_control;
	unsigned cancels, cancelled_as;
	struct weft_failure failure;
};

extern struct mock_worker worker;
extern struct weft_local us, them;
extern struct weft_session ours, theirs;
extern struct work works[2 * WEFT_QUEUE_COUNT];
extern unsigned cancel_count;
extern enum weft_dependence dependence;

void open_pair(void);
void close_pair(void);
void send_control(char name);
struct work *enqueue(enum weft_queue queue, char name);
struct mock_lane *our_lane(void);

/* The names in the packets that our lane has carried. */
const char *sent(void);
struct weft_private_data encode(struct weft_hello hello);
struct weft_hello decode(struct weft_private_data private_data);
struct weft_private_data of_next_version(struct weft_hello hello);

/* The lane comes up, or with an error goes down. */
unsigned lane_event(struct weft_lane *lane, int error, struct weft_private_data private_data);
unsigned lane_down(struct weft_lane *lane, int error);
void be_rejected(enum weft_reject_reason reason);
unsigned offer(struct weft_session *session, struct weft_connreq *connreq);
unsigned request(struct weft_session *session, struct weft_private_data private_data);
enum weft_reject_reason rejection(void);
void connect_over(unsigned transports);
void expect_death(int error, enum weft_cause cause);
void expect_backoff(void);
enum weft_reject_reason screen_out(struct weft_private_data private_data);
