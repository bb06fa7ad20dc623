/* SPDX-License-Identifier: BSD-2-Clause */
/* How a test steers the strict device. It is preloaded, so tests find these with dlsym. */
#ifndef WEFT_TEST_STRICT_CONTROL_H
#define WEFT_TEST_STRICT_CONTROL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)

/* Makes the nth use of a call from now on fail, counting from 1. NULL withdraws the plan. */
void weft_strict_fail(const char *call, unsigned long nth);

/* How often a call has been used since the latest plan, or since the start. */
unsigned long weft_strict_uses(const char *call);

/* Whether the planned failure has happened. */
bool weft_strict_has_failed(void);

/* The calls that can fail, but for those that only release something. NULL follows the last. */
const char *weft_strict_fallible_call(size_t index);

/* Holds each rdma_cm event back for this long. */
void weft_strict_delay(unsigned long milliseconds);

enum weft_strict_fault {
	WEFT_STRICT_DEVICE_FATAL, /* An event, and no more completions. */
	WEFT_STRICT_CQ_ERROR, /* The same. */
	WEFT_STRICT_SRQ_ERROR, /* Only an event. */
	WEFT_STRICT_QP_FATAL, /* The same. */
	WEFT_STRICT_POLL_ERROR, /* No event, but every poll fails. */
};

/* Strikes the queue that was created last, or its device. */
void weft_strict_raise(enum weft_strict_fault fault);

/* From now on: no last-WQE events, a kernel before 5.12, and a partition that is not the default.
 */
void weft_strict_hide_last_wqe(void);
void weft_strict_lack_copy_on_fork(void);
void weft_strict_use_second_partition(void);

/* Rewrites the port's P_Keys, with an event. The job's peers hear only the last of these. */
void weft_strict_set_partitions(const uint16_t *pkeys, size_t count, uint16_t job);

/* On InfiniBand. A host is the last byte of its address, and only its own port announces a move. */
void weft_strict_add_ipoib(void);
void weft_strict_silence_manager(bool silent);
void weft_strict_move_lid(uint8_t host, bool is_announced);

/* From now on, an old LID leads to a host where nobody listens. */
void weft_strict_reuse_lids(void);

/* From now on, a query does not show which packet a queue pair expects next. */
void weft_strict_hide_psns(void);

enum weft_strict_break {
	WEFT_STRICT_WHOLE,
	WEFT_STRICT_BEFORE, /* The request is lost. */
	WEFT_STRICT_AFTER, /* It may arrive, and yet complete with an error. */
	WEFT_STRICT_LATE, /* It is lost, and what the queue pair has received completes only later.
			   */
};

/* Breaks a connection at the nth post to any from now on, or at one in so many. 0 stops it, and one
 * in 1 loses all. */
void weft_strict_break_at(unsigned long nth, enum weft_strict_break how);
void weft_strict_break_at_random(unsigned long posts);

/* While it is, every post breaks its connection, and no address resolves. */
void weft_strict_set_port_down(bool is_down);

/*
 * The most RC queue pairs that any one protection domain has now, and has ever had. One that is
 * connected to itself, as for shrinking an SRQ, does not count.
 */
size_t weft_strict_connections(void);
size_t weft_strict_peak_connections(void);

/* Of the latest path, on InfiniBand. */
unsigned weft_strict_service_level(void);

/* From now on, one datagram in so many is lost. */
void weft_strict_lose_datagrams(unsigned long datagrams);

/* From now on, a region that peers may write gets the remote key of the last such to close. */
void weft_strict_reuse_remote_keys(void);

/* How many reads have been posted. */
unsigned long weft_strict_reads(void);

/* The sends by ibv_wr_complete, and the ibv_start_polls that have found something. */
unsigned long weft_strict_extended_sends(void);
unsigned long weft_strict_extended_polls(void);

/* The inline bytes of the queue pair that was created last. */
size_t weft_strict_inline_limit(void);

/* How many of the regions that exist have relaxed ordering. */
size_t weft_strict_relaxed_regions(void);

/* The verbs and rdma_cm objects that exist, unacknowledged events included. */
size_t weft_strict_objects(void);

#pragma GCC visibility pop

#endif
