/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_atomic(3). */
#include "weft/core/atomic.h"

#include <rdma/fi_atomic.h>

#include "post.h"

struct ioc_list {
	const struct fi_ioc *pieces;
	size_t count;
};

/* Everything that any of the calls can say. */
struct call {
	uint64_t family; /* 0, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC. */
	const struct fi_msg_atomic *msg;
	struct ioc_list comparands, results;
};

/* Operands and comparands travel together in one packet. */
static int query(enum fi_datatype datatype, enum fi_op op, uint64_t family,
		 struct fi_atomic_attr *attr)
{
	size_t size = weft_atomic_size(datatype, op);
	bool compares = family == FI_COMPARE_ATOMIC;

	if (!size || weft_atomic_compares(op) != compares || (op == FI_ATOMIC_READ && !family))
		return -FI_EOPNOTSUPP;
	*attr = (struct fi_atomic_attr){.count = WEFT_SHORT_RMA / size / (compares ? 2 : 1),
					.size = size};
	return 0;
}

int weft_query_atomic(WEFT_UNUSED struct fid_domain *domain, enum fi_datatype datatype,
		      enum fi_op op, struct fi_atomic_attr *attr, uint64_t flags)
{
	int status = weft_check_flags(flags, FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC | FI_TAGGED,
				      FI_LOG_DOMAIN, "fi_query_atomic");

	if (!status && flags & FI_FETCH_ATOMIC && flags & FI_COMPARE_ATOMIC)
		status = weft_refuse(FI_EBADFLAGS, FI_LOG_DOMAIN,
				     "FI_FETCH_ATOMIC and FI_COMPARE_ATOMIC exclude each other");
	if (!status && flags & FI_TAGGED)
		status = -FI_EOPNOTSUPP;
	return status ? status
		      : query(datatype, op, flags, attr ? attr : &(struct fi_atomic_attr){0});
}

static int too_many(const struct fi_atomic_attr *limits)
{
	return weft_refuse(FI_EMSGSIZE, FI_LOG_EP_DATA,
			   "this atomic operation takes at most %zu elements", limits->count);
}

static int to_iov(struct ioc_list list, const struct fi_atomic_attr *limits,
		  struct weft_iov *buffer)
{
	struct iovec iov[WEFT_IOV_LIMIT];

	for (size_t i = 0; i < weft_min(list.count, WEFT_IOV_LIMIT); i++) {
		if (list.pieces[i].count > limits->count)
			return too_many(limits);
		iov[i] = (struct iovec){list.pieces[i].addr, list.pieces[i].count * limits->size};
	}
	int status = weft_iov_init(buffer, iov, list.count);
	return !status && buffer->length > limits->count * limits->size ? too_many(limits) : status;
}

static int read_targets(const struct fi_msg_atomic *msg, const struct fi_atomic_attr *limits,
			struct weft_rma_operation *rma)
{
	if (msg->rma_iov_count > WEFT_IOV_LIMIT)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_DATA,
				   "%zu remote buffers exceed the rma_iov_limit of %d",
				   msg->rma_iov_count, WEFT_IOV_LIMIT);
	rma->target_count = msg->rma_iov_count;
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		if (msg->rma_iov[i].count > limits->count)
			return too_many(limits);
		rma->targets[i] = (struct weft_rma_iov){msg->rma_iov[i].addr,
							msg->rma_iov[i].count * limits->size,
							msg->rma_iov[i].key};
	}
	return 0;
}

static int read_arrays(const struct call *call, const struct fi_atomic_attr *limits,
		       struct weft_iov operands[2], struct weft_iov *results)
{
	const struct fi_msg_atomic *msg = call->msg;
	bool has_operands = msg->op != FI_ATOMIC_READ;
	int status = to_iov((struct ioc_list){msg->msg_iov, has_operands ? msg->iov_count : 0},
			    limits, &operands[0]);

	if (!status)
		status = to_iov(call->comparands, limits, &operands[1]);
	if (!status)
		status = to_iov(call->results, limits, results);
	if (status || !call->family || !has_operands)
		return status;
	if (results->length != operands[0].length ||
	    (call->family == FI_COMPARE_ATOMIC && operands[1].length != results->length))
		return weft_refuse(FI_EINVAL, FI_LOG_EP_DATA,
				   "the operands, comparands and results differ in number");
	return 0;
}

static ssize_t post(struct fid_ep *ep, const struct call *call, uint64_t flags)
{
	const struct fi_msg_atomic *msg = call->msg;
	struct weft_rma_operation rma;
	struct fi_atomic_attr limits;
	struct weft_iov results, *local = call->family ? &results : &rma.operands[0];

	if (query(msg->datatype, msg->op, call->family, &limits))
		return weft_refuse(FI_EOPNOTSUPP, FI_LOG_EP_DATA,
				   "this call has no atomic operation %d on datatype %d", msg->op,
				   msg->datatype);
	int status = read_arrays(call, &limits, rma.operands, &results);
	if (!status)
		status = read_targets(msg, &limits, &rma);
	if (status)
		return status;
	rma.local = (struct weft_operation){.iov = local->iov,
					    .count = local->count,
					    .address = msg->addr,
					    .data = flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
					    .flags = FI_ATOMIC |
						     (call->family ? FI_READ : FI_WRITE) | flags,
					    .context = msg->context};
	rma.datatype = msg->datatype;
	rma.op = msg->op;
	return weft_post_rma(ep, &rma);
}

static ssize_t post_msg(struct fid_ep *ep, const struct call *call, uint64_t flags)
{
	int status = weft_check_flags(flags, ~(WEFT_UNSUPPORTED_FLAGS | FI_TAGGED), FI_LOG_EP_DATA,
				      "an atomic operation");

	return status ? status
		      : post(ep, call, (flags & WEFT_SEND_FLAGS) | weft_tx(ep)->implied_flags);
}

/* For the calls whose remote buffer is one piece, with as many elements as the local ones. */
static ssize_t post_plain(struct fid_ep *ep, struct call call, struct ioc_list operands,
			  fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype datatype,
			  enum fi_op op, uint64_t flags, void *context)
{
	struct ioc_list local = call.family ? call.results : operands;
	struct fi_rma_ioc remote = {address, 0, key};
	struct fi_msg_atomic msg = {.msg_iov = operands.pieces,
				    .iov_count = operands.count,
				    .addr = peer,
				    .rma_iov = &remote,
				    .rma_iov_count = 1,
				    .datatype = datatype,
				    .op = op,
				    .context = context};

	for (size_t i = 0; i < weft_min(local.count, WEFT_IOV_LIMIT); i++)
		remote.count += local.pieces[i].count;
	call.msg = &msg;
	return post(ep, &call, flags);
}

/* Atomics are always copied, so the calls have no use for descriptors. */
static ssize_t atomic_writev(struct fid_ep *ep, const struct fi_ioc *iov,
			     WEFT_UNUSED void **descriptors, size_t count, fi_addr_t peer,
			     uint64_t address, uint64_t key, enum fi_datatype datatype,
			     enum fi_op op, void *context)
{
	return post_plain(ep, (struct call){0}, (struct ioc_list){iov, count}, peer, address, key,
			  datatype, op, weft_default_flags(weft_tx(ep)), context);
}

static ssize_t atomic_write(struct fid_ep *ep, const void *buffer, size_t count,
			    WEFT_UNUSED void *descriptor, fi_addr_t peer, uint64_t address,
			    uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_writev(ep, &(struct fi_ioc){(void *)buffer, count}, NULL, 1, peer, address,
			     key, datatype, op, context);
}

static ssize_t atomic_writemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return post_msg(ep, &(struct call){.msg = msg}, flags);
}

static ssize_t atomic_inject(struct fid_ep *ep, const void *buffer, size_t count, fi_addr_t peer,
			     uint64_t address, uint64_t key, enum fi_datatype datatype,
			     enum fi_op op)
{
	return post_plain(ep, (struct call){0},
			  (struct ioc_list){&(struct fi_ioc){(void *)buffer, count}, 1}, peer,
			  address, key, datatype, op, FI_INJECT, NULL);
}

static ssize_t atomic_fetchv(struct fid_ep *ep, const struct fi_ioc *iov,
			     WEFT_UNUSED void **descriptors, size_t count, struct fi_ioc *results,
			     WEFT_UNUSED void **result_descriptors, size_t result_count,
			     fi_addr_t peer, uint64_t address, uint64_t key,
			     enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct call call = {FI_FETCH_ATOMIC, .results = {results, result_count}};

	return post_plain(ep, call, (struct ioc_list){iov, count}, peer, address, key, datatype, op,
			  weft_default_flags(weft_tx(ep)), context);
}

static ssize_t atomic_fetch(struct fid_ep *ep, const void *buffer, size_t count,
			    WEFT_UNUSED void *descriptor, void *result,
			    WEFT_UNUSED void *result_descriptor, fi_addr_t peer, uint64_t address,
			    uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_fetchv(ep, &(struct fi_ioc){(void *)buffer, count}, NULL, 1,
			     &(struct fi_ioc){result, count}, NULL, 1, peer, address, key, datatype,
			     op, context);
}

static ssize_t atomic_fetchmsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
			       struct fi_ioc *results, WEFT_UNUSED void **result_descriptors,
			       size_t result_count, uint64_t flags)
{
	return post_msg(ep,
			&(struct call){FI_FETCH_ATOMIC, msg, .results = {results, result_count}},
			flags);
}

static ssize_t atomic_comparev(struct fid_ep *ep, const struct fi_ioc *iov,
			       WEFT_UNUSED void **descriptors, size_t count,
			       const struct fi_ioc *comparands,
			       WEFT_UNUSED void **comparand_descriptors, size_t comparand_count,
			       struct fi_ioc *results, WEFT_UNUSED void **result_descriptors,
			       size_t result_count, fi_addr_t peer, uint64_t address, uint64_t key,
			       enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct call call = {
		FI_COMPARE_ATOMIC, NULL, {comparands, comparand_count}, {results, result_count}};

	return post_plain(ep, call, (struct ioc_list){iov, count}, peer, address, key, datatype, op,
			  weft_default_flags(weft_tx(ep)), context);
}

static ssize_t atomic_compare(struct fid_ep *ep, const void *buffer, size_t count,
			      WEFT_UNUSED void *descriptor, const void *comparand,
			      WEFT_UNUSED void *comparand_descriptor, void *result,
			      WEFT_UNUSED void *result_descriptor, fi_addr_t peer, uint64_t address,
			      uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_comparev(ep, &(struct fi_ioc){(void *)buffer, count}, NULL, 1,
			       &(struct fi_ioc){(void *)comparand, count}, NULL, 1,
			       &(struct fi_ioc){result, count}, NULL, 1, peer, address, key,
			       datatype, op, context);
}

static ssize_t atomic_comparemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
				 const struct fi_ioc *comparands,
				 WEFT_UNUSED void **comparand_descriptors, size_t comparand_count,
				 struct fi_ioc *results, WEFT_UNUSED void **result_descriptors,
				 size_t result_count, uint64_t flags)
{
	return post_msg(ep,
			&(struct call){FI_COMPARE_ATOMIC,
				       msg,
				       {comparands, comparand_count},
				       {results, result_count}},
			flags);
}

static int is_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, uint64_t family,
		    size_t *count)
{
	struct fi_atomic_attr attr;
	int status = weft_ep_of(&ep->fid)->type == FI_EP_DGRAM ? -FI_EOPNOTSUPP
							       : query(datatype, op, family, &attr);

	if (!status && count)
		*count = attr.count;
	return status;
}

static int atomic_writevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
			     size_t *count)
{
	return is_valid(ep, datatype, op, 0, count);
}

static int atomic_fetchvalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
			     size_t *count)
{
	return is_valid(ep, datatype, op, FI_FETCH_ATOMIC, count);
}

static int atomic_comparevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
			       size_t *count)
{
	return is_valid(ep, datatype, op, FI_COMPARE_ATOMIC, count);
}

struct fi_ops_atomic weft_atomic_calls = {
	.size = sizeof(struct fi_ops_atomic),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = atomic_fetch,
	.readwritev = atomic_fetchv,
	.readwritemsg = atomic_fetchmsg,
	.compwrite = atomic_compare,
	.compwritev = atomic_comparev,
	.compwritemsg = atomic_comparemsg,
	.writevalid = atomic_writevalid,
	.readwritevalid = atomic_fetchvalid,
	.compwritevalid = atomic_comparevalid,
};
