/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_tagged(3). */
#include <rdma/fi_tagged.h>

#include "post.h"

#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

/* An endpoint whose default is FI_MULTI_RECV means that for its untagged receives. */
WEFT_INLINE uint64_t default_receive_flags(struct fid_ep *ep)
{
	return FI_TAGGED | (weft_default_flags(weft_rx(ep)) & ~FI_MULTI_RECV);
}

static ssize_t tagged_recv(struct fid_ep *ep, void *buffer, size_t length, void *descriptor,
			   fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
	return weft_post_receive(ep, &(struct iovec){buffer, length}, &descriptor, 1, source, tag,
				 ignore, default_receive_flags(ep), context);
}

static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov, void **descriptors,
			    size_t count, fi_addr_t source, uint64_t tag, uint64_t ignore,
			    void *context)
{
	return weft_post_receive(ep, iov, descriptors, count, source, tag, ignore,
				 default_receive_flags(ep), context);
}

static WEFT_NOINLINE ssize_t probe(struct fid_ep *ep, const struct fi_msg_tagged *msg,
				   uint64_t flags)
{
	static void *const unknown[WEFT_IOV_LIMIT] = {
		WEFT_UNKNOWN_DESCRIPTOR, WEFT_UNKNOWN_DESCRIPTOR, WEFT_UNKNOWN_DESCRIPTOR,
		WEFT_UNKNOWN_DESCRIPTOR};
	struct weft_operation operation = {.iov = msg->msg_iov,
					   .descriptors = msg->desc,
					   .count = msg->iov_count,
					   .address = msg->addr,
					   .tag = msg->tag,
					   .ignore = msg->ignore,
					   .flags = FI_TAGGED |
						    (flags & (PROBE_FLAGS | FI_COMPLETION)) |
						    weft_rx(ep)->implied_flags,
					   .context = msg->context};
	int status = weft_check_flags(
		flags, ~(WEFT_UNSUPPORTED_RECEIVE_FLAGS | FI_MULTI_RECV) | PROBE_FLAGS,
		FI_LOG_EP_DATA, "fi_trecvmsg");

	if (weft_ep_of(&ep->fid)->domain->ignores_claims_descriptors)
		operation.descriptors = unknown;
	if (!status && !(flags & (FI_PEEK | FI_CLAIM)))
		status = weft_refuse(FI_EBADFLAGS, FI_LOG_EP_DATA,
				     "FI_DISCARD goes with FI_PEEK or FI_CLAIM");
	return status ? status : weft_post(ep, FI_RECV, &operation, weft_probe);
}

static ssize_t tagged_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	if (weft_unlikely(flags & (WEFT_UNSUPPORTED_RECEIVE_FLAGS | FI_MULTI_RECV)))
		return probe(ep, msg, flags);
	return weft_post_receive(
		ep, msg->msg_iov, msg->desc, msg->iov_count, msg->addr, msg->tag, msg->ignore,
		FI_TAGGED | (flags & WEFT_RECEIVE_FLAGS) | weft_rx(ep)->implied_flags,
		msg->context);
}

static ssize_t tagged_send(struct fid_ep *ep, const void *buffer, size_t length, void *descriptor,
			   fi_addr_t destination, uint64_t tag, void *context)
{
	return weft_post_send(ep, &(struct iovec){(void *)buffer, length}, &descriptor, 1,
			      destination, tag, 0, FI_TAGGED | weft_default_flags(weft_tx(ep)),
			      context);
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **descriptors,
			    size_t count, fi_addr_t destination, uint64_t tag, void *context)
{
	return weft_post_send(ep, iov, descriptors, count, destination, tag, 0,
			      FI_TAGGED | weft_default_flags(weft_tx(ep)), context);
}

static ssize_t tagged_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	if (weft_unlikely(flags & WEFT_UNSUPPORTED_FLAGS))
		return weft_check_flags(flags, ~WEFT_UNSUPPORTED_FLAGS, FI_LOG_EP_DATA,
					"fi_tsendmsg");
	return weft_post_send(ep, msg->msg_iov, msg->desc, msg->iov_count, msg->addr, msg->tag,
			      flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
			      FI_TAGGED | (flags & WEFT_SEND_FLAGS) | weft_tx(ep)->implied_flags,
			      msg->context);
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buffer, size_t length,
			     fi_addr_t destination, uint64_t tag)
{
	return weft_post_send(ep, &(struct iovec){(void *)buffer, length}, NULL, 1, destination,
			      tag, 0, FI_TAGGED | FI_INJECT, NULL);
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *buffer, size_t length,
			       void *descriptor, uint64_t data, fi_addr_t destination, uint64_t tag,
			       void *context)
{
	return weft_post_send(
		ep, &(struct iovec){(void *)buffer, length}, &descriptor, 1, destination, tag, data,
		FI_TAGGED | FI_REMOTE_CQ_DATA | weft_default_flags(weft_tx(ep)), context);
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *buffer, size_t length,
				 uint64_t data, fi_addr_t destination, uint64_t tag)
{
	return weft_post_send(ep, &(struct iovec){(void *)buffer, length}, NULL, 1, destination,
			      tag, data, FI_TAGGED | FI_INJECT | FI_REMOTE_CQ_DATA, NULL);
}

struct fi_ops_tagged weft_tagged_calls = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
