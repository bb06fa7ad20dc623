/* SPDX-License-Identifier: BSD-2-Clause */
/* Makes Soft-RoCE describe itself as the profile's device, and wraps its simpler objects. */
#include <errno.h>

#include "strict.h"

struct ibv_context_ops strict_device;

static bool lacks_copy_on_fork;
static int (*device_query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *, size_t);

struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list;

	if (strict_fails(__func__))
		return NULL;
	list = STRICT_REAL(ibv_get_device_list, count);
	for (size_t i = 0; list && list[i] && strict_profile()->iwarp; i++) {
		list[i]->node_type = IBV_NODE_RNIC;
		list[i]->transport_type = IBV_TRANSPORT_IWARP;
	}
	for (size_t i = 0; list && list[i] && strict_lacks("rc"); i++) {
		list[i]->node_type = IBV_NODE_UNSPECIFIED;
		list[i]->transport_type = IBV_TRANSPORT_UNSPECIFIED;
	}
	return strict_created(list);
}

void ibv_free_device_list(struct ibv_device **list)
{
	if (list)
		strict_destroyed(0, (uintptr_t)list);
	STRICT_REAL(ibv_free_device_list, list);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
		      size_t size)
{
	int error = strict_fails("ibv_query_port") ? errno
						   : device_query_port(context, port, attr, size);

	if (error)
		return error;
	attr->max_msg_sz = strict_profile()->max_message;
	attr->pkey_tbl_len = STRICT_PKEYS;
	strict_ib_describe_port(context, port, attr);
	if (strict_port_is_down())
		attr->state = IBV_PORT_DOWN;
	return 0;
}

/* These calls are inline functions that jump through the context, out of a preload's reach. */
static void divert(struct ibv_context *context)
{
	STRICT_LOCKED;
	struct verbs_context *extended = verbs_get_ctx(context);

	if (!device_query_port) {
		strict_device = context->ops;
		device_query_port = extended->query_port;
	}
	STRICT_REQUIRE(context->ops.post_send == strict_device.post_send,
		       "the layer covers one driver at a time", "%s has another driver",
		       context->device->name);
	extended->query_port = query_port;
	strict_divert_extended(extended);
	context->ops.post_send = strict_post_send;
	context->ops.post_recv = strict_post_recv;
	context->ops.post_srq_recv = strict_post_srq_recv;
	context->ops.poll_cq = strict_poll_cq;
	context->ops.req_notify_cq = strict_req_notify_cq;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context =
		strict_fails(__func__) ? NULL : STRICT_REAL(ibv_open_device, device);

	if (!context)
		return NULL;
	divert(context);
	if (strict_nesting || strict_events_open(context))
		return context;
	STRICT_REAL(ibv_close_device, context);
	errno = EMFILE;
	return NULL;
}

void weft_strict_lack_copy_on_fork(void)
{
	lacks_copy_on_fork = true;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return lacks_copy_on_fork ? IBV_FORK_DISABLED : STRICT_REAL(ibv_is_fork_initialized, );
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const struct strict_profile *profile = strict_profile();
	int error = strict_fails(__func__) ? errno : STRICT_REAL(ibv_query_device, context, attr);

	if (error)
		return error;
	attr->max_sge =
		(int)weft_min((size_t)profile->max_send_sge, (size_t)profile->max_receive_sge);
	attr->vendor_id = profile->vendor;
	attr->max_sge_rd = profile->max_read_sge;
	attr->max_qp_rd_atom = attr->max_qp_init_rd_atom = profile->max_reads;
	attr->max_srq_sge = profile->max_receive_sge;
	attr->max_cqe--; /* The layer needs one entry, to see an overrun. */
	if (!profile->shared_receive_queues)
		attr->max_srq = attr->max_srq_wr = attr->max_srq_sge = 0;
	return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	return strict_fails(__func__) ? NULL : strict_created(STRICT_REAL(ibv_alloc_pd, context));
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	if (strict_free_parent_domain(pd))
		return 0;
	return strict_fails(__func__)
		       ? errno
		       : strict_destroyed(STRICT_REAL(ibv_dealloc_pd, pd), (uintptr_t)pd);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ibv_ah_attr path = *attr;
	bool is_current = strict_ib_translate_path(pd->context, &path);

	if (strict_fails(__func__) || strict_port_is_down())
		return NULL;
	struct ibv_ah *ah = strict_created(STRICT_REAL(ibv_create_ah, pd, &path));
	if (ah && !is_current)
		strict_track(STRICT_STALE_AH, (uintptr_t)ah, sizeof(struct strict_object));
	return ah;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	void *stale = strict_find(STRICT_STALE_AH, (uintptr_t)ah);

	if (stale)
		strict_forget(stale);
	return strict_fails(__func__)
		       ? errno
		       : strict_destroyed(STRICT_REAL(ibv_destroy_ah, ah), (uintptr_t)ah);
}
