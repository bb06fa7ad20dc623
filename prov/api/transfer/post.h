/* SPDX-License-Identifier: BSD-2-Clause */
/* The step that every message call shares: check the endpoint, take the lock, enter the worker. */
#pragma once

#include "../objects.h"

#define WEFT_SEND_FLAGS (WEFT_TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_FENCE | FI_MORE)
#define WEFT_RECEIVE_FLAGS (WEFT_RX_OP_FLAGS | FI_MORE)

/* These would change what a call means. Other flags that do not apply to a call are ignored. */
#define WEFT_UNSUPPORTED_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD | FI_MULTICAST | FI_COMMIT_COMPLETE)
#define WEFT_UNSUPPORTED_RECEIVE_FLAGS (WEFT_UNSUPPORTED_FLAGS | FI_TRIGGER)

/* Says why an endpoint cannot do what needs these capabilities. */
ssize_t weft_ep_refuse(const struct weft_ep *ep, uint64_t needed);
ssize_t weft_post_triggered(struct weft_ep *ep, const struct weft_operation *operation);

WEFT_INLINE ssize_t weft_post(struct fid_ep *fid, uint64_t direction,
			      const struct weft_operation *operation,
			      ssize_t (*worker_call)(struct weft_endpoint *endpoint,
						     const struct weft_operation *operation))
{
	struct weft_ep *ep = weft_ep_of(&fid->fid);
	struct weft_endpoint *endpoint = ep->endpoint;
	uint64_t needed =
		direction |
		(operation->flags & (FI_MSG | FI_TAGGED | (direction == FI_RECV ? 0 : FI_TRIGGER)));
	struct weft_spilled_operation copy;

	if (weft_unlikely(needed & ep->barred_caps))
		return weft_ep_refuse(ep, needed);
	if (weft_unlikely(needed & FI_TRIGGER))
		return weft_post_triggered(ep, direction == FI_SEND ? weft_spill(operation, &copy)
								    : operation);
	struct weft_worker *worker = endpoint->worker;
	weft_worker_enter(worker);
	ssize_t result = worker_call(endpoint, operation);
	weft_worker_leave(worker);
	return result;
}

static inline ssize_t weft_enter_rma(struct weft_endpoint *endpoint,
				     const struct weft_operation *local)
{
	return weft_rma(endpoint, WEFT_CONTAINER(local, struct weft_rma_operation, local));
}

static inline ssize_t weft_post_rma(struct fid_ep *ep, const struct weft_rma_operation *rma)
{
	return weft_post(ep, rma->local.flags & (FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE),
			 &rma->local, weft_enter_rma);
}

/* The flags of a call that takes none. */
WEFT_INLINE uint64_t weft_default_flags(const struct weft_ep_side *side)
{
	/* The mask tells the compiler that the call alone decides the interface. */
	return (side->op_flags | side->implied_flags) & ~(FI_MSG | FI_TAGGED);
}

#define weft_tx(ep) (&weft_ep_of(&(ep)->fid)->tx)
#define weft_rx(ep) (&weft_ep_of(&(ep)->fid)->rx)

/* `flags` is FI_MSG or FI_TAGGED, and what the call itself implies. */
WEFT_INLINE ssize_t weft_post_send(struct fid_ep *ep, const struct iovec *iov,
				   void *const *descriptors, size_t count, fi_addr_t address,
				   uint64_t tag, uint64_t data, uint64_t flags, void *context)
{
	struct weft_operation send = {iov, descriptors, count, address,
				      tag, {data},	flags, context};

	return weft_post(ep, FI_SEND, &send, weft_send);
}

WEFT_INLINE ssize_t weft_post_receive(struct fid_ep *ep, const struct iovec *iov,
				      void *const *descriptors, size_t count, fi_addr_t address,
				      uint64_t tag, uint64_t ignore, uint64_t flags, void *context)
{
	struct weft_operation receive = {iov, descriptors, count, address,
					 tag, {ignore},	   flags, context};

	return weft_post(ep, FI_RECV, &receive, weft_receive);
}
