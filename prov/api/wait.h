/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Wait objects. One serves a single CQ, counter or EQ, or is a wait set that several share.
 * Its descriptor covers the descriptors of all its members.
 */
#pragma once

#include "weft/core/wait.h"

/* The caller fills in the first three fields beforehand. */
int weft_waitable_open(struct weft_waitable *waitable, enum fi_wait_obj kind, struct fid_wait *set);
void weft_waitable_close(struct weft_waitable *waitable);

/* fi_control of a CQ, a counter, an EQ or a wait set: FI_GETWAIT and FI_GETWAITOBJ. */
int weft_wait_control(struct fid *fid, int command, void *argument);

/* NULL for FI_WAIT_NONE. */
struct weft_waitq *weft_waitable_waitq(struct weft_waitable *waitable);

/* Further sources for a waitable's wait object. Both do nothing for FI_WAIT_NONE. */
int weft_waitable_add(struct weft_waitable *waitable, const struct weft_wait_source *source);
void weft_waitable_remove(struct weft_waitable *waitable, const struct weft_wait_source *source);

/*
 * Repeats the attempt, asleep in between, until it gives something other than -FI_EAGAIN.
 * Returns that, or -FI_ETIMEDOUT, or -FI_EINTR after a signal. A negative timeout never ends.
 */
ssize_t weft_waitable_block(struct weft_waitable *waitable, int timeout_ms,
			    ssize_t (*attempt)(void *argument), void *argument);

int weft_trywait(struct fid_fabric *fabric, struct fid **fids, int count);
int weft_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **set);
