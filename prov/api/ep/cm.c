/* SPDX-License-Identifier: BSD-2-Clause */
/* An active endpoint's name, and its connection. */
#include "../quirks.h"

/* Contexts and aliases go by their endpoint's name. */
static struct weft_ep *named_ep(struct fid *fid)
{
	struct weft_ep *ep = weft_ep_of(fid);

	return ep->parent ? ep->parent : ep;
}

static bool has_long_name(const struct weft_ep *ep)
{
	return ep->domain->has_long_names && ep->type != FI_EP_MSG;
}

static struct weft_name name_of(const struct weft_ep *ep)
{
	const struct weft_local *local = &ep->endpoint->base.local;

	return (struct weft_name){.address = local->address,
				  .ud_address = weft_local_ud_address(local),
				  .secret = local->gate.secret,
				  .routes = weft_local_routes(local)};
}

static size_t context_count(const struct weft_ep *ep)
{
	return ep->slots ? weft_ep_endpoint_count(ep) : 1;
}

static struct weft_local *local_at(const struct weft_ep *ep, size_t index)
{
	return &(ep->slots ? ep->slots[index].endpoint : ep->endpoint)->base.local;
}

static bool is_guarded(const struct weft_ep *ep, const struct weft_name *wanted)
{
	return !wanted->address.port && !ep->domain->settings.admit_all;
}

/*
 * A server keeps the secret of the name that it takes, so that those who have that find it again.
 * A short one would hide its own UD address.
 */
static void guard(struct weft_ep *ep, const struct weft_name *wanted)
{
	struct weft_name name = name_of(ep);
	unsigned bits = 0;

	name.secret = (struct weft_secret){0};
	if (is_guarded(ep, wanted))
		bits = weft_name_draw_secret(&name, has_long_name(ep));
	else if (wanted->secret.kind == WEFT_LONG_SECRET || !name.ud_address.queue_pair)
		name.secret = wanted->secret;
	for (size_t i = 0; i < context_count(ep); i++) {
		local_at(ep, i)->gate.secret = name.secret;
		local_at(ep, i)->gate.secret_bits = (uint8_t)bits;
	}
}

/* One that takes only callers with a proof can do so on any network, and so outlive its own. */
static void set_scope(struct weft_ep *ep, const struct weft_name *wanted, enum weft_scope scope)
{
	if (scope == WEFT_AT_ITS_ADDRESS &&
	    (ep->type == FI_EP_MSG || (ep->type == FI_EP_RDM && is_guarded(ep, wanted))))
		scope = WEFT_AT_EVERY_IP;
	for (size_t i = 0; i < context_count(ep); i++)
		local_at(ep, i)->scope = scope;
}

/* A connected endpoint takes no callers, and a datagram proves nothing. */
static int set_name(struct weft_ep *ep, const struct weft_name *wanted, enum weft_scope scope)
{
	set_scope(ep, wanted, scope);
	int status = ep->slots ? weft_sep_set_address(ep, &wanted->address)
			       : weft_endpoint_set_address(ep->endpoint, &wanted->address);

	if (!status && ep->type == FI_EP_RDM)
		guard(ep, wanted);
	return status;
}

int weft_ep_claim_address(struct weft_ep *ep)
{
	return weft_endpoint_address(ep->endpoint)->family
		       ? 0
		       : set_name(ep, &ep->wanted_name, ep->wanted_scope);
}

static int cm_setname(struct fid *fid, void *sockaddr, size_t length)
{
	struct weft_ep *ep = named_ep(fid);
	struct weft_name name;
	int status = weft_own_name_in(&ep->domain->port, ep->type, sockaddr, length,
				      has_long_name(ep), &name);

	if (status)
		return status;
	if (weft_ep_is_enabled(ep))
		return weft_refuse(FI_EOPBADSTATE, FI_LOG_EP_CTRL,
				   "cannot rename an endpoint that is enabled");
	weft_domain_lock(ep->domain);
	status = set_name(ep, &name, weft_scope_of(sockaddr, length));
	weft_domain_unlock(ep->domain);
	return status;
}

static int cm_getname(struct fid *fid, void *buffer, size_t *length)
{
	struct weft_ep *ep = named_ep(fid);

	weft_domain_lock(ep->domain);
	int status = weft_ep_claim_address(ep);
	struct weft_name name = name_of(ep);
	weft_domain_unlock(ep->domain);
	if (status)
		return status;
	if (weft_quirk_marks_name(ep))
		name.job_mark = weft_job_mark(&ep->endpoint->base.attr.job_key);
	return weft_name_export(&name, has_long_name(ep), buffer, length) ? 0 : -FI_ETOOSMALL;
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
