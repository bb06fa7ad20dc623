/* SPDX-License-Identifier: BSD-2-Clause */
/* Tells the buffers that a program registers for one request at a time. It only guesses. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

#define WEFT_TURNOVER_PLACES 4096

/* It starts zeroed. */
struct weft_turnover {
	struct weft_buffer_history {
		uint8_t tag, brief_lives;
	} of[WEFT_TURNOVER_PLACES];
};

/* Whether the buffer's last regions were all closed soon. */
bool weft_turnover_is_quick(const struct weft_turnover *turnover, const struct iovec *buffer);

/* For a region that closes. */
void weft_turnover_note(struct weft_turnover *turnover, const struct iovec *buffer,
			uint64_t opened_at_ms);
