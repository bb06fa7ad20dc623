/* SPDX-License-Identifier: BSD-2-Clause */
/* The engine's side of an endpoint, of any of the three kinds. */
#ifndef WEFT_ENDPOINT_H
#define WEFT_ENDPOINT_H

#include <rdma/fi_ext_weft.h>
#include <sys/uio.h>

#include "weft/directory.h"
#include "weft/engine.h"
#include "weft/events.h"
#include "weft/link.h"
#include "weft/vector.h"

/* A message up to this size is one packet on every reliable link. */
#define WEFT_INJECT_SIZE 4096

/* A one-sided operation up to this size is one packet each way. Atomics are never longer. */
#define WEFT_SHORT_ACCESS 4096

/* The sends that may be outstanding to each peer, unless the application asks for more. */
#define WEFT_SEND_DEPTH 4096

/* What a greeting leaves for the application's connection data. */
#define WEFT_CONNECTION_DATA_SIZE 40

/* The most contexts of each kind that a scalable endpoint has. Each index takes a port. */
#define WEFT_MAX_CONTEXTS 64

/* Marks a receive that is posted to shared queues. libfabric leaves this bit to providers. */
#define WEFT_SHARED_RECEIVE (1ULL << 60)

struct weft_endpoint;

struct weft_endpoint_attr {
	enum weft_service service;
	size_t max_message;
	size_t send_depth;
	uint64_t job_key;
	uint8_t traffic_class;
	uint8_t context; /* The index in a scalable endpoint, or 0. */
	bool directed; /* Receives heed their source address. */
	bool reports_source;
	/* Nothing overtakes a long one-sided operation, nor does it overtake. */
	bool orders_accesses;
	uint64_t remote_access; /* FI_REMOTE_READ and FI_REMOTE_WRITE, as far as peers may. */
};

struct weft_endpoint_reporters {
	struct weft_reporter send, receive, read, write;
	struct weft_counter *remote_reads, *remote_writes;
	uint64_t receive_flags; /* What a shared receive gains when it is given to this endpoint. */
};

struct weft_endpoint_bindings {
	/* One that is never enabled, and holds the receives; or NULL. */
	struct weft_endpoint *shared_queues;
	struct weft_directory *directory; /* For connectionless endpoints. */
	struct weft_events *events; /* For connected ones, with the fid that the events name. */
	struct fid *fid;
};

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
struct weft_span {
	uint64_t address, length, key;
};

/*
 * A one-sided operation.
 * Its flags have FI_RMA or FI_ATOMIC, and FI_READ if data comes back or else FI_WRITE.
 */
struct weft_access_operation {
	struct weft_operation local;
	struct weft_span targets[WEFT_IOV_LIMIT];
	size_t target_count;

	/* For atomics. */
	unsigned datatype, op;
	struct weft_vector operands[2]; /* The second has the comparands. Either may be empty. */
};

int weft_endpoint_open(struct weft_engine *engine, const struct weft_endpoint_attr *attr,
		       struct weft_endpoint **endpoint);

/* Delivers what was accepted from injects, in bounded time, and discards the rest. */
void weft_endpoint_close(struct weft_endpoint *endpoint);

/* Claims the address, in place of any earlier one. A port of 0 is chosen freely. */
int weft_endpoint_set_address(struct weft_endpoint *endpoint, const struct weft_address *address);

void weft_endpoint_clear_address(struct weft_endpoint *endpoint);

/* Before the endpoint is enabled. Returns -FI_EOPNOTSUPP if no transport would be left. */
int weft_endpoint_permit_shm(struct weft_endpoint *endpoint, bool permitted);
bool weft_endpoint_uses_shm(const struct weft_endpoint *endpoint);

/* Its family is AF_UNSPEC until it has been set. */
const struct weft_address *weft_endpoint_address(const struct weft_endpoint *endpoint);

/* The address must be set first. Receives may be posted from here on. */
int weft_endpoint_enable(struct weft_endpoint *endpoint,
			 const struct weft_endpoint_bindings *bindings);

/*
 * `halves` is FI_SEND, FI_RECV or both.
 * Unbinding a half discards its operations, as closing does.
 */
void weft_endpoint_bind(struct weft_endpoint *endpoint,
			const struct weft_endpoint_reporters *reporters, uint64_t halves);
void weft_endpoint_unbind(struct weft_endpoint *endpoint, uint64_t halves);

/* A multi-receive buffer is released when less than this much of it is left. */
size_t *weft_endpoint_min_multi_recv(struct weft_endpoint *endpoint);

void weft_endpoint_stats(const struct weft_endpoint *endpoint, struct fi_weft_stats *stats);

ssize_t weft_send(struct weft_endpoint *endpoint, const struct weft_operation *send);
ssize_t weft_receive(struct weft_endpoint *endpoint, const struct weft_operation *receive);

ssize_t weft_access(struct weft_endpoint *endpoint, const struct weft_access_operation *access);

/*
 * Holds back a send, or the local part of a one-sided operation, until the
 * counter reaches the threshold.
 */
ssize_t weft_defer(struct weft_endpoint *endpoint, const struct weft_operation *operation,
		   struct weft_counter *counter, uint64_t threshold);

/* A receive with FI_PEEK or FI_CLAIM. */
ssize_t weft_probe(struct weft_endpoint *endpoint, const struct weft_operation *probe);

/* Cancels one unmatched receive or deferred operation with this context, if there is any. */
void weft_cancel(struct weft_endpoint *endpoint, void *context);

/* For connected endpoints. The outcome is an event. */
int weft_connect(struct weft_endpoint *endpoint, const struct weft_address *to, const void *data,
		 size_t length);

/* Uses up the call, whatever the result. */
int weft_accept(struct weft_endpoint *endpoint, struct weft_call *call, const void *data,
		size_t length);
int weft_shutdown(struct weft_endpoint *endpoint);

/* NULL before weft_connect or weft_accept. */
const struct weft_address *weft_connected_address(const struct weft_endpoint *endpoint);

#endif
