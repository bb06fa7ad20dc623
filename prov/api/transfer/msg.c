/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_msg(3). */
#include "post.h"

static ssize_t msg_recv(struct fid_ep *ep, void *buffer, size_t length, void *descriptor,
			fi_addr_t source, void *context)
{
	return weft_post_receive(ep, &(struct iovec){buffer, length}, &descriptor, 1, source, 0, 0,
				 FI_MSG | weft_default_flags(weft_rx(ep)), context);
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov, void **descriptors,
			 size_t count, fi_addr_t source, void *context)
{
	return weft_post_receive(ep, iov, descriptors, count, source, 0, 0,
				 FI_MSG | weft_default_flags(weft_rx(ep)), context);
}

static ssize_t msg_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	if (weft_unlikely(flags & WEFT_UNSUPPORTED_RECEIVE_FLAGS))
		return weft_check_flags(flags, ~WEFT_UNSUPPORTED_RECEIVE_FLAGS, FI_LOG_EP_DATA,
					"fi_recvmsg");
	return weft_post_receive(ep, msg->msg_iov, msg->desc, msg->iov_count, msg->addr, 0, 0,
				 FI_MSG | (flags & WEFT_RECEIVE_FLAGS) | weft_rx(ep)->implied_flags,
				 msg->context);
}

static ssize_t msg_send(struct fid_ep *ep, const void *buffer, size_t length, void *descriptor,
			fi_addr_t destination, void *context)
{
	return weft_post_send(ep, &(struct iovec){(void *)buffer, length}, &descriptor, 1,
			      destination, 0, 0, FI_MSG | weft_default_flags(weft_tx(ep)), context);
}

static ssize_t msg_sendv(struct fid_ep *ep, const struct iovec *iov, void **descriptors,
			 size_t count, fi_addr_t destination, void *context)
{
	return weft_post_send(ep, iov, descriptors, count, destination, 0, 0,
			      FI_MSG | weft_default_flags(weft_tx(ep)), context);
}

static ssize_t msg_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	if (weft_unlikely(flags & WEFT_UNSUPPORTED_FLAGS))
		return weft_check_flags(flags, ~WEFT_UNSUPPORTED_FLAGS, FI_LOG_EP_DATA,
					"fi_sendmsg");
	return weft_post_send(ep, msg->msg_iov, msg->desc, msg->iov_count, msg->addr, 0,
			      flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
			      FI_MSG | (flags & WEFT_SEND_FLAGS) | weft_tx(ep)->implied_flags,
			      msg->context);
}

static ssize_t msg_inject(struct fid_ep *ep, const void *buffer, size_t length,
			  fi_addr_t destination)
{
	return weft_post_send(ep, &(struct iovec){(void *)buffer, length}, NULL, 1, destination, 0,
			      0, FI_MSG | FI_INJECT, NULL);
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *buffer, size_t length, void *descriptor,
			    uint64_t data, fi_addr_t destination, void *context)
{
	return weft_post_send(
		ep, &(struct iovec){(void *)buffer, length}, &descriptor, 1, destination, 0, data,
		FI_MSG | FI_REMOTE_CQ_DATA | weft_default_flags(weft_tx(ep)), context);
}

static ssize_t msg_injectdata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t destination)
{
	return weft_post_send(ep, &(struct iovec){(void *)buffer, length}, NULL, 1, destination, 0,
			      data, FI_MSG | FI_INJECT | FI_REMOTE_CQ_DATA, NULL);
}

struct fi_ops_msg weft_msg_calls = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};
