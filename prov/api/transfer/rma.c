/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_rma(3). */
#include <rdma/fi_rma.h>

#include "post.h"

static ssize_t post(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	struct weft_rma_operation rma;

	if (msg->rma_iov_count > WEFT_IOV_LIMIT)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_DATA,
				   "%zu remote buffers exceed the rma_iov_limit of %d",
				   msg->rma_iov_count, WEFT_IOV_LIMIT);
	if (flags & FI_READ)
		flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
	rma.local = (struct weft_operation){.iov = msg->msg_iov,
					    .descriptors = msg->desc,
					    .count = msg->iov_count,
					    .address = msg->addr,
					    .data = flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
					    .flags = FI_RMA | flags,
					    .context = msg->context};
	rma.target_count = msg->rma_iov_count;
	for (size_t i = 0; i < msg->rma_iov_count; i++)
		rma.targets[i] = (struct weft_rma_iov){msg->rma_iov[i].addr, msg->rma_iov[i].len,
						       msg->rma_iov[i].key};
	rma.datatype = rma.op = 0;
	return weft_post_rma(ep, &rma);
}

static ssize_t post_msg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags,
			uint64_t direction)
{
	int status = weft_check_flags(flags, ~WEFT_UNSUPPORTED_FLAGS, FI_LOG_EP_DATA,
				      "an RMA operation");

	return status ? status
		      : post(ep, msg,
			     direction | (flags & WEFT_SEND_FLAGS) | weft_tx(ep)->implied_flags);
}

/* For the calls whose remote buffer is one piece, as long as the local ones together. */
static ssize_t post_plain(struct fid_ep *ep, const struct iovec *iov, void **descriptors,
			  size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			  uint64_t data, uint64_t flags, void *context)
{
	struct fi_rma_iov remote = {address, 0, key};

	for (size_t i = 0; i < weft_min(count, WEFT_IOV_LIMIT); i++)
		remote.len += iov[i].iov_len;
	return post(ep,
		    &(struct fi_msg_rma){iov, descriptors, count, peer, &remote, 1, context, data},
		    flags);
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov, void **descriptors,
			 size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			 void *context)
{
	return post_plain(ep, iov, descriptors, count, peer, address, key, 0,
			  FI_READ | weft_default_flags(weft_tx(ep)), context);
}

static ssize_t rma_read(struct fid_ep *ep, void *buffer, size_t length, void *descriptor,
			fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return rma_readv(ep, &(struct iovec){buffer, length}, &descriptor, 1, peer, address, key,
			 context);
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(ep, msg, flags, FI_READ);
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov, void **descriptors,
			  size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			  void *context)
{
	return post_plain(ep, iov, descriptors, count, peer, address, key, 0,
			  FI_WRITE | weft_default_flags(weft_tx(ep)), context);
}

static ssize_t rma_write(struct fid_ep *ep, const void *buffer, size_t length, void *descriptor,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return rma_writev(ep, &(struct iovec){(void *)buffer, length}, &descriptor, 1, peer,
			  address, key, context);
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(ep, msg, flags, FI_WRITE);
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t peer,
			  uint64_t address, uint64_t key)
{
	return post_plain(ep, &(struct iovec){(void *)buffer, length}, NULL, 1, peer, address, key,
			  0, FI_WRITE | FI_INJECT, NULL);
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buffer, size_t length, void *descriptor,
			     uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key,
			     void *context)
{
	return post_plain(ep, &(struct iovec){(void *)buffer, length}, &descriptor, 1, peer,
			  address, key, data,
			  FI_WRITE | FI_REMOTE_CQ_DATA | weft_default_flags(weft_tx(ep)), context);
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t peer, uint64_t address, uint64_t key)
{
	return post_plain(ep, &(struct iovec){(void *)buffer, length}, NULL, 1, peer, address, key,
			  data, FI_WRITE | FI_INJECT | FI_REMOTE_CQ_DATA, NULL);
}

struct fi_ops_rma weft_rma_calls = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
