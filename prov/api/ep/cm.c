/* SPDX-License-Identifier: BSD-2-Clause */
/* An active endpoint's name, and its connection. */
#include "../quirks.h"

/* Contexts and aliases go by their endpoint's name. */
static struct weft_ep *named_ep(struct fid *fid)
{
	struct weft_ep *ep = weft_ep_of(fid);

	return ep->parent ? ep->parent : ep;
}

static int cm_setname(struct fid *fid, void *sockaddr, size_t length)
{
	struct weft_ep *ep = named_ep(fid);
	struct weft_address address;
	int status = weft_own_name_in(&ep->domain->port, ep->type, sockaddr, length, &address);

	if (status)
		return status;
	if (weft_ep_is_enabled(ep))
		return weft_refuse(FI_EOPBADSTATE, FI_LOG_EP_CTRL,
				   "cannot rename an endpoint that is enabled");
	weft_domain_lock(ep->domain);
	status = weft_ep_set_address(ep, &address);
	weft_domain_unlock(ep->domain);
	return status;
}

static void mark_job(const struct weft_ep *ep, void *name)
{
	uint64_t job_key = ep->endpoint->base.attr.job_key;
	union weft_sockaddr marked;

	size_t length = weft_address_export_marked(weft_endpoint_address(ep->endpoint),
						   weft_job_mark(job_key), &marked);
	memcpy(name, &marked, length);
}

static int cm_getname(struct fid *fid, void *buffer, size_t *length)
{
	struct weft_ep *ep = named_ep(fid);

	weft_domain_lock(ep->domain);
	int status = weft_ep_claim_address(ep);
	struct weft_ud_address ud_address = weft_local_ud_address(&ep->endpoint->base.local);
	if (!status && !weft_address_copy_out_with_ud_address(weft_endpoint_address(ep->endpoint),
							      ud_address, buffer, length))
		status = -FI_ETOOSMALL;
	if (!status && !ud_address.queue_pair && weft_quirk_marks_name(ep))
		mark_job(ep, buffer);
	weft_domain_unlock(ep->domain);
	return status;
}

static int cm_getpeer(struct fid_ep *fid, void *buffer, size_t *length)
{
	struct weft_ep *ep = weft_ep_of(&fid->fid);
	const struct weft_address *peer =
		ep->type == FI_EP_MSG ? weft_connected_address(ep->endpoint) : NULL;

	return peer ? weft_name_out(peer, buffer, length) : -FI_ENOTCONN;
}

int weft_check_connection_data(size_t length)
{
	if (length <= WEFT_CONNECTION_DATA_SIZE)
		return 0;
	return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
			   "%zu bytes of connection data exceed the FI_OPT_CM_DATA_SIZE of %d",
			   length, WEFT_CONNECTION_DATA_SIZE);
}

static int check_connectable(const struct weft_ep *ep, size_t data_length)
{
	if (ep->type != FI_EP_MSG)
		return weft_refuse(FI_ENOSYS, FI_LOG_EP_CTRL,
				   "only FI_EP_MSG endpoints have connections");
	return weft_check_connection_data(data_length);
}

static int cm_connect(struct fid_ep *fid, const void *sockaddr, const void *data, size_t length)
{
	struct weft_ep *ep = named_ep(&fid->fid);
	struct weft_address address = ep->wanted_peer;
	int status = check_connectable(ep, length);

	if (!status && (sockaddr || !address.family))
		status = weft_peer_name_in(&ep->domain->port, sockaddr, sizeof(union weft_sockaddr),
					   &address);
	if (status)
		return status;
	weft_domain_lock(ep->domain);
	status = weft_ep_enable(ep);
	if (!status)
		status = weft_connect(ep->endpoint, &address, data, length);
	weft_domain_unlock(ep->domain);
	return status;
}

static int cm_accept(struct fid_ep *fid, const void *data, size_t length)
{
	struct weft_ep *ep = named_ep(&fid->fid);
	struct weft_connreq *connreq = NULL;
	int status = check_connectable(ep, length);

	if (status)
		return status;
	weft_domain_lock(ep->domain);
	status = weft_ep_enable(ep);
	if (!status && ep->request)
		connreq = weft_connreq_take(ep->request);
	if (connreq)
		status = weft_accept(ep->endpoint, connreq, data, length);
	else if (!status)
		status = weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				     "the endpoint has no connection request to accept");
	weft_domain_unlock(ep->domain);
	return status;
}

static int cm_shutdown(struct fid_ep *fid, WEFT_UNUSED uint64_t flags)
{
	struct weft_ep *ep = weft_ep_of(&fid->fid);
	int status = check_connectable(ep, 0);

	if (status)
		return status;
	weft_domain_lock(ep->domain);
	status = weft_shutdown(ep->endpoint);
	weft_domain_unlock(ep->domain);
	return status;
}

struct fi_ops_cm weft_cm_calls = {
	.size = sizeof(struct fi_ops_cm),
	.setname = cm_setname,
	.getname = cm_getname,
	.getpeer = cm_getpeer,
	.connect = cm_connect,
	.accept = cm_accept,
	.shutdown = cm_shutdown,
	WEFT_UNSUPPORTED(fi_ops_cm, listen),
	WEFT_UNSUPPORTED(fi_ops_cm, reject),
	WEFT_UNSUPPORTED(fi_ops_cm, join),
};
