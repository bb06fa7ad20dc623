/* SPDX-License-Identifier: BSD-2-Clause */
/* What all libfabric objects have in common. */
#pragma once

#include <rdma/fabric.h>
#include <stdatomic.h>

#include "weft/base/log.h"
#include "weft/core/address.h"

/*
 * libfabric calls most operations without checking them, so every slot must be filled. This one
 * function fills all that weft does not support: no Linux ABI minds a callee that ignores its
 * arguments, or an int being read from an ssize_t.
 */
ssize_t weft_unsupported(void);

#define WEFT_STUB(ops_type, member) \
	((__typeof__(((struct ops_type *)NULL)->member))(void (*)(void))weft_unsupported)
#define WEFT_UNSUPPORTED(ops_type, member) .member = WEFT_STUB(ops_type, member)

/* A struct fi_ops. fi_tostr describes an object that leaves its last slots empty. */
#define WEFT_FID_OPS(close_fn, bind_fn, control_fn)                                    \
	{                                                                              \
		.size = sizeof(struct fi_ops), .close = (close_fn), .bind = (bind_fn), \
		.control = (control_fn), WEFT_UNSUPPORTED(fi_ops, ops_open),           \
		WEFT_UNSUPPORTED(fi_ops, ops_set)                                      \
	}
#define WEFT_NO_BIND WEFT_STUB(fi_ops, bind)
#define WEFT_NO_CONTROL WEFT_STUB(fi_ops, control)

/* The object of this type that begins with the fid. */
#define WEFT_OBJECT(type, pointer) WEFT_CONTAINER(pointer, type, fid.fid)

/* Whether an fid from the application is one of weft's, of the kind with these operations. */
static inline bool weft_fid_is(const struct fid *fid, const struct fi_ops *ops)
{
	return fid && fid->ops == ops;
}

/* inheritance.c. The memory of every object that begins with a fid. It starts zeroed. */
void *weft_object_alloc(size_t size);
void weft_object_free(void *object);

/* Returns -FI_EBUSY while other objects depend on this one. */
int weft_check_unused(const atomic_size_t *users, enum fi_log_subsys subsystem, const char *object);

/* Returns -FI_EBADFLAGS if any flag is not among those known. */
int weft_check_flags(uint64_t flags, uint64_t known, enum fi_log_subsys subsystem,
		     const char *call);

/* The common body of fi_cq_strerror and fi_eq_strerror. The peer may be NULL. */
const char *weft_describe_error(int prov_errno, const struct weft_address *peer, char *buffer,
				size_t length);

/* The struct fi_ops_ep of an object that transfers nothing. */
#define WEFT_PASSIVE_EP_OPS(getopt_fn)                                                    \
	{                                                                                 \
		.size = sizeof(struct fi_ops_ep), .getopt = (getopt_fn),                  \
		WEFT_UNSUPPORTED(fi_ops_ep, cancel), WEFT_UNSUPPORTED(fi_ops_ep, setopt), \
		WEFT_UNSUPPORTED(fi_ops_ep, tx_ctx), WEFT_UNSUPPORTED(fi_ops_ep, rx_ctx), \
		WEFT_UNSUPPORTED(fi_ops_ep, rx_size_left),                                \
		WEFT_UNSUPPORTED(fi_ops_ep, tx_size_left)                                 \
	}
