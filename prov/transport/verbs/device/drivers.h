/* SPDX-License-Identifier: BSD-2-Clause */
/* What drivers' sources say of their devices, where trying it would do harm or prove nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A device that is not listed has none of these, which is the cautious choice for the first two. */
struct weft_driver {
	uint32_t vendor;
	bool names_refusals; /* An error's completion is that of the request which was refused. */
	bool counts_packets; /* A query gives the true MTU, and the PSN that is expected next. */
	bool cannot_resize_cq; /* Trying may destroy the queue. */
	bool fails_empty_srq;
	bool lacks_ud;
};

const struct weft_driver *weft_driver_of(uint32_t vendor);
