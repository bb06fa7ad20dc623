/* SPDX-License-Identifier: BSD-2-Clause */
/* Operations as the application describes them, and their limits. */
#pragma once

#include <rdma/fabric.h>

#include "weft/base/iov.h"

/* A message up to this size is one packet on every reliable lane. */
#define WEFT_SHORT_MESSAGE 8192

#define WEFT_INJECT_SIZE 4096

/* A one-sided operation up to this size is one packet each way. Atomics are never longer. */
#define WEFT_SHORT_RMA 4096

/* The requests to each peer that need not wait for a receive, unless the application wants more. */
#define WEFT_SEND_DEPTH 4096

/* What the private data leaves for the application's connection data. */
#define WEFT_CONNECTION_DATA_SIZE 40

/* The most contexts of each kind that a scalable endpoint has. Each index takes a port. */
#define WEFT_MAX_CONTEXTS 64

/* Marks of a receive, in the bits of its flags that libfabric leaves to providers. */
#define WEFT_SHARED_RECEIVE (1ULL << 60) /* It is posted to shared queues. */
#define WEFT_LENT_RECEIVE (1ULL << 61) /* They have given it to a member. */
#define WEFT_INDEXED_RECEIVE (1ULL << 62) /* See posted.c. */
#define WEFT_DEVICE_RECEIVE (1ULL << 63) /* Its buffer has a piece on a GPU. */

/* A send or a receive, as the application described it. */
struct weft_operation {
	const struct iovec *iov;
	void *const *descriptors; /* May be NULL. */
	size_t count;
	fi_addr_t address;
	uint64_t tag;
	union {
		uint64_t ignore; /* Of a receive. */
		uint64_t data; /* Of a send. */
	};
	uint64_t flags; /* FI_MSG or FI_TAGGED, with the operation's FI_* flags. */
	void *context;
};

struct weft_spilled_operation {
	struct weft_operation operation;
	struct iovec piece;
	void *descriptor;
};

/* A rare path gets a copy of the operation, so that on the common one it can stay in registers. */
WEFT_INLINE const struct weft_operation *weft_spill(const struct weft_operation *operation,
						    struct weft_spilled_operation *copy)
{
	copy->operation = *operation;
	if (operation->count == 1) {
		copy->piece = *operation->iov;
		copy->descriptor = operation->descriptors ? *operation->descriptors : NULL;
		copy->operation.iov = &copy->piece;
		copy->operation.descriptors = &copy->descriptor;
	}
	return &copy->operation;
}

/* A piece of a peer's memory. */
struct weft_rma_iov {
	uint64_t address, length, key;
};

/* Its flags have FI_RMA or FI_ATOMIC, and FI_READ if data comes back or else FI_WRITE. */
struct weft_rma_operation {
	struct weft_operation local;
	struct weft_rma_iov targets[WEFT_IOV_LIMIT];
	size_t target_count;

	/* For atomics. */
	unsigned datatype, op;
	struct weft_iov operands[2]; /* The second has the comparands. Either may be empty. */
};
