/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The board is what a process shows of itself to weft_top: its latest connection events, and a
 * snapshot of its endpoints. It is a memfd, which a reader opens through /proc/PID/fd. So the
 * kernel decides who may look, a stopped process can be read, and no reader is ever waited for.
 *
 * A reader asks for a new snapshot by writing to a pipe, which it opens in the same way.
 */
#pragma once

#include <stdatomic.h>

#include "weft/base/compiler.h"

#define WEFT_BOARD_NAME "weft-board"

/* It rises with any change to this file's structs, or to those of snapshot.h. */
#define WEFT_BOARD_VERSION 1

#define WEFT_BOARD_EVENTS 400

struct weft_event {
	uint64_t time_ns; /* By the wall clock. Of the last repetition. */
	uint32_t repetitions;
	uint8_t was_logged;
	char text[307];
};

struct weft_board_head {
	_Atomic uint32_t version; /* 0 until the rest is valid. */
	int32_t pipe; /* Its descriptor. */
	_Atomic uint64_t event_count;
	/* Each snapshot adds 2. While it is odd, one is being written. */
	_Atomic uint64_t sequence;
	uint64_t snapshot_size, snapshot_time_ns;
};

/* The snapshot follows it. */
struct weft_board {
	struct weft_board_head head;
	struct weft_event events[WEFT_BOARD_EVENTS]; /* A ring. */
};

/*
 * Returns the pipe, which is to be watched for edges, or -1 and sets errno. A process has one
 * board at most, and a forked child has none. Without one, the other calls do nothing.
 */
int weft_board_open(void);
void weft_board_close(void);

/* These two are for one thread. The first says whether a reader has asked since the last call. */
bool weft_board_is_asked(void);
void weft_board_post(const void *snapshot, size_t size);

void weft_board_note(const char *text, bool was_logged);

/*
 * Copies the oldest event from `*number` on, marks it as logged, and moves `*number` past it.
 * Returns how many there were from that one on.
 */
size_t weft_board_recall(uint64_t *number, struct weft_event *event);
