/* SPDX-License-Identifier: BSD-2-Clause */
/* rdma_cm's identifiers, and the terms on which they connect. */
#include <errno.h>
#include <unistd.h>

#include "strict.h"

/* InfiniBand's room for private data. iWARP has more, but Soft-RoCE could not carry it. */
#define CONNECT_DATA 56
#define ACCEPT_DATA 196
#define REJECT_DATA 148
#define DATAGRAM_REQUEST_DATA 180
#define DATAGRAM_REPLY_DATA 136

static bool is_datagram(const struct rdma_cm_id *id)
{
	return id->qp_type == IBV_QPT_UD;
}

static void check_data(const char *call, unsigned length, unsigned limit)
{
	STRICT_REQUIRE(length <= limit, "the handshake has no room for it",
		       "%s has %u bytes of private data, over %u", call, length, limit);
}

static void check_read_depths(const char *call, const struct rdma_conn_param *terms)
{
	int limit = strict_profile()->max_reads;

	STRICT_REQUIRE(terms->initiator_depth <= limit ||
			       terms->initiator_depth == RDMA_MAX_INIT_DEPTH,
		       "that is more than the device's max_qp_init_rd_atom",
		       "%s asks to have %u reads outstanding", call, terms->initiator_depth);
	STRICT_REQUIRE(terms->responder_resources <= limit ||
			       terms->responder_resources == RDMA_MAX_RESP_RES,
		       "that is more than the device's max_qp_rd_atom",
		       "%s offers to serve %u reads at once", call, terms->responder_resources);
}

void strict_track_request(const struct rdma_cm_event *request)
{
	struct strict_id *record = strict_track(STRICT_ID, (uintptr_t)request->id, sizeof(*record));

	record->offered_read_depth = request->param.conn.initiator_depth;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
		   enum rdma_port_space space)
{
	/* librdmacm tries other port spaces itself, to learn what the kernel supports. */
	STRICT_REQUIRE(!strict_profile()->iwarp || strict_nesting || space == RDMA_PS_TCP,
		       "iWARP has only reliable connections",
		       "an identifier is not for RDMA_PS_TCP");
	if (strict_fails(__func__) || STRICT_REAL(rdma_create_id, channel, id, context, space))
		return -1;
	strict_track(STRICT_ID, (uintptr_t)*id, sizeof(struct strict_id));
	return 0;
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
	/* Another thread may wait for whichever reads the events. */
	if (!strict_profile()->iwarp || gettid() == getpid())
		strict_require_acknowledged(id, __func__);
	if (strict_fails(__func__))
		return -1;
	strict_withdraw_query(id);
	/* librdmacm itself destroys the identifier of a request that it fails to hand out. */
	if (!strict_nesting || strict_find(STRICT_ID, (uintptr_t)id))
		strict_forget(strict_get(STRICT_ID, (uintptr_t)id));
	return STRICT_REAL(rdma_destroy_id, id);
}

int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	strict_require_acknowledged(id, __func__);
	return strict_fails(__func__) ? -1 : STRICT_REAL(rdma_migrate_id, id, channel);
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *terms)
{
	if (terms)
		check_data(__func__, terms->private_data_len,
			   is_datagram(id) ? DATAGRAM_REQUEST_DATA : CONNECT_DATA);
	if (terms && !is_datagram(id))
		check_read_depths(__func__, terms);
	if (strict_fails(__func__))
		return -1;
	/* So it is with irdma and qedr. */
	if (strict_profile()->iwarp && !rdma_get_dst_port(id)) {
		errno = EINVAL;
		return -1;
	}
	return strict_connect(id, terms);
}

static void check_acceptance(const struct rdma_cm_id *id, const struct rdma_conn_param *terms)
{
	const struct strict_id *record = strict_get(STRICT_ID, (uintptr_t)id);

	check_data("rdma_accept", terms->private_data_len,
		   is_datagram(id) ? DATAGRAM_REPLY_DATA : ACCEPT_DATA);
	if (is_datagram(id))
		return;
	check_read_depths("rdma_accept", terms);
	STRICT_REQUIRE(terms->initiator_depth <= record->offered_read_depth ||
			       terms->initiator_depth == RDMA_MAX_INIT_DEPTH,
		       "the connector offered to serve fewer",
		       "rdma_accept asks to have %u reads outstanding", terms->initiator_depth);
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *terms)
{
	if (terms)
		check_acceptance(id, terms);
	if (id->qp) {
		STRICT_LOCKED;
		struct strict_qp *qp = strict_get(STRICT_QP, id->qp->qp_num);

		qp->must_hear_first = true;
	}
	return strict_fails(__func__) ? -1 : STRICT_REAL(rdma_accept, id, terms);
}

int rdma_reject(struct rdma_cm_id *id, const void *data, uint8_t length)
{
	check_data(__func__, length, is_datagram(id) ? DATAGRAM_REPLY_DATA : REJECT_DATA);
	return strict_fails(__func__) ? -1 : STRICT_REAL(rdma_reject, id, data, length);
}

struct ibv_context **rdma_get_devices(int *count)
{
	return strict_fails(__func__) ? NULL : strict_created(STRICT_REAL(rdma_get_devices, count));
}

void rdma_free_devices(struct ibv_context **devices)
{
	strict_destroyed(0, (uintptr_t)devices);
	STRICT_REAL(rdma_free_devices, devices);
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address)
{
	if (!strict_has_ip_addresses()) {
		errno = ENODEV;
		return -1;
	}
	if (strict_fails(__func__) || STRICT_REAL(rdma_bind_addr, id, address))
		return -1;
	strict_place_address(id);
	return 0;
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	return strict_fails(__func__) ? -1 : STRICT_REAL(rdma_listen, id, backlog);
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *from, struct sockaddr *to,
		      int timeout_ms)
{
	if (strict_port_is_down()) {
		errno = ENETUNREACH;
		return -1;
	}
	return strict_fails(__func__) ? -1
				      : STRICT_REAL(rdma_resolve_addr, id, from, to, timeout_ms);
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	return strict_fails(__func__) ? -1 : STRICT_REAL(rdma_create_qp, id, pd, attr);
}

int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	return strict_fails("rdma_create_qp") ? -1 : STRICT_REAL(rdma_create_qp_ex, id, attr);
}

int rdma_set_option(struct rdma_cm_id *id, int level, int name, void *value, size_t length)
{
	if (strict_fails(__func__))
		return -1;
	return level == RDMA_OPTION_IB
		       ? strict_supply_path(id, value, length)
		       : STRICT_REAL(rdma_set_option, id, level, name, value, length);
}

int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event)
{
	return strict_fails(__func__) ? -1 : STRICT_REAL(rdma_notify, id, event);
}

int rdma_disconnect(struct rdma_cm_id *id)
{
	return strict_fails(__func__) ? -1 : STRICT_REAL(rdma_disconnect, id);
}
