/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens, controls and closes active endpoints, and the objects that are views of one. */
#include "../objects.h"

static int access_op_flags(struct weft_ep *ep, bool setting, uint64_t *flags)
{
	uint64_t direction = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
	struct weft_ep_side *side = direction == FI_TRANSMIT ? &ep->tx : &ep->rx;

	if (direction != FI_TRANSMIT && direction != FI_RECV)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "the flags must name either FI_TRANSMIT or FI_RECV");
	if (!setting) {
		*flags = side->op_flags;
		return 0;
	}
	int status = weft_check_flags(
		*flags, direction | (side == &ep->tx ? WEFT_TX_OP_FLAGS : WEFT_RX_OP_FLAGS),
		FI_LOG_EP_CTRL, "FI_SETOPSFLAG");
	if (!status)
		side->op_flags = *flags & ~direction;
	return status;
}

struct weft_ep *weft_ep_derive(struct weft_ep *parent, size_t class, void *context)
{
	struct weft_ep *ep = weft_object_alloc(sizeof(*ep));

	if (!ep)
		return NULL;
	*ep = (struct weft_ep){.fid = parent->fid,
			       .domain = parent->domain,
			       .endpoint = parent->endpoint,
			       .tx = parent->tx,
			       .rx = parent->rx,
			       .caps = parent->caps,
			       .barred_caps = parent->barred_caps,
			       .type = parent->type,
			       .parent = parent};
	ep->fid.fid = (struct fid){class, context, &weft_ep_ops};
	ep->tx.cq = ep->rx.cq = NULL;
	weft_list_init(&ep->aliases);
	parent->users++;
	ep->domain->users++;
	return ep;
}

/* An alias that is made early learns of its endpoint's bindings when that is enabled. */
static int open_alias(struct weft_ep *ep, const struct fi_alias *query)
{
	struct weft_ep *original = weft_ep_is_alias(ep) ? ep->parent : ep, *alias;
	struct weft_ep defaults = {.tx = ep->tx, .rx = ep->rx};
	int status = access_op_flags(&defaults, true, &(uint64_t){query->flags});

	if (!status && ep->fid.fid.fclass != FI_CLASS_EP)
		status = weft_refuse(FI_ENOSYS, FI_LOG_EP_CTRL,
				     "only a plain endpoint can have an alias");
	alias = status ? NULL : weft_ep_derive(original, FI_CLASS_EP, ep->fid.fid.context);
	if (!alias)
		return status ? status : -FI_ENOMEM;
	alias->tx.op_flags = defaults.tx.op_flags;
	alias->rx.op_flags = defaults.rx.op_flags;
	weft_list_append(&original->aliases, &alias->alias_node);
	*query->fid = &alias->fid.fid;
	return 0;
}

static int ep_control(struct fid *fid, int command, void *argument)
{
	struct weft_ep *ep = weft_ep_of(fid);
	int status = -FI_ENOSYS;

	weft_domain_lock(ep->domain);
	if (command == FI_ENABLE)
		status = weft_ep_enable(ep);
	else if (command == FI_ALIAS && argument)
		status = open_alias(ep, argument);
	else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		status = access_op_flags(ep, command == FI_SETOPSFLAG, argument);
	weft_domain_unlock(ep->domain);
	return status;
}

static void leave_worker(struct weft_ep *ep)
{
	if (ep->slots)
		weft_sep_close_contexts(ep);
	if (ep->slot)
		weft_context_close(ep);
	else if (weft_ep_is_alias(ep))
		weft_list_remove(&ep->alias_node);
	else if (!ep->parent && ep->endpoint)
		weft_endpoint_close(ep->endpoint);
}

static int ep_close(struct fid *fid)
{
	struct weft_ep *ep = weft_ep_of(fid);
	int status = weft_check_unused(&ep->users, FI_LOG_EP_CTRL, "endpoint");

	if (status)
		return status;
	if (ep->request)
		weft_connreq_drop(ep->request);
	weft_domain_lock(ep->domain);
	leave_worker(ep);
	weft_domain_unlock(ep->domain);
	weft_ep_unbind_all(ep);
	if (ep->parent)
		ep->parent->users--;
	ep->domain->users--;
	weft_object_free(ep);
	return 0;
}

struct fi_ops weft_ep_ops = {
	.size = sizeof(struct fi_ops),
	.close = ep_close,
	.bind = weft_ep_bind,
	.control = ep_control,
	.ops_open = weft_ep_open_ops,
	WEFT_UNSUPPORTED(fi_ops, ops_set),
};

/* An application may change an info before it comes back, so it is checked like hints. */
static int read_info(struct weft_ep *ep, const struct fi_info *info,
		     struct weft_endpoint_attr *attr)
{
	static const enum weft_service services[] = {[FI_EP_MSG] = WEFT_CONNECTED,
						     [FI_EP_DGRAM] = WEFT_DATAGRAM,
						     [FI_EP_RDM] = WEFT_RELIABLE};
	struct fi_fabric_attr provider = {
		.prov_name = info->fabric_attr ? info->fabric_attr->prov_name : NULL};
	struct fi_info relevant = {.caps = info->caps,
				   .fabric_attr = &provider,
				   .tx_attr = info->tx_attr,
				   .rx_attr = info->rx_attr,
				   .ep_attr = info->ep_attr};
	int status = weft_hints_check(&relevant, info->ep_attr->type, &ep->domain->port);

	if (!status && info->caps & FI_HMEM && !ep->domain->hmem)
		status = weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				     "FI_HMEM needs a domain that was opened with it");
	if (status)
		return status;
	ep->type = info->ep_attr->type;
	ep->caps = weft_attributes_caps(ep->type, info->caps);
	if (!weft_address_import(&ep->wanted_peer, info->dest_addr, info->dest_addrlen))
		ep->wanted_peer = weft_port_place(&ep->domain->port, ep->type, &ep->wanted_peer);
	ep->tx = (struct weft_ep_side){
		.op_flags = info->tx_attr ? info->tx_attr->op_flags : 0,
		.size = weft_max(WEFT_SEND_DEPTH, info->tx_attr ? info->tx_attr->size : 0),
		.context_count = weft_max(info->ep_attr->tx_ctx_cnt, 1)};
	ep->rx = (struct weft_ep_side){
		.op_flags = info->rx_attr ? info->rx_attr->op_flags : 0,
		.size = weft_max(WEFT_RECEIVE_DEPTH, info->rx_attr ? info->rx_attr->size : 0),
		.context_count = weft_max(info->ep_attr->rx_ctx_cnt, 1)};
	/* These send each of the endpoint's receives down the worker's careful path. */
	ep->rx.implied_flags = ep->fid.fid.fclass == FI_CLASS_SRX_CTX ? WEFT_SHARED_RECEIVE
								      : ep->caps & FI_SOURCE_ERR;
	*attr = (struct weft_endpoint_attr){
		.service = services[ep->type],
		.max_message = weft_attributes_max_message(ep->type, &ep->domain->port),
		.send_depth = ep->tx.size,
		.traffic_class = weft_attributes_traffic_class(info, ep->domain->traffic_class),
		.job_key = ep->domain->job_key,
		.directed = ep->caps & FI_DIRECTED_RECV,
		.reports_source = ep->caps & FI_SOURCE,
		.orders_rma = info->tx_attr && info->tx_attr->msg_order & WEFT_COSTLY_ORDERS,
		.orders_sends_after_writes =
			info->tx_attr && info->tx_attr->msg_order & FI_ORDER_SAW,
		.is_scalable = ep->fid.fid.fclass == FI_CLASS_SEP,
		.counts_remote = ep->caps & FI_RMA_EVENT,
		.remote_access = ep->caps & (FI_REMOTE_READ | FI_REMOTE_WRITE)};
	ep->wanted_scope = weft_scope_of(info->src_addr, info->src_addrlen);
	status = weft_attributes_job_key(info, &attr->job_key);
	return status ? status : weft_info_source(info, &ep->domain->port, &ep->wanted_name);
}

static int start(struct weft_ep *ep, const struct fi_info *info)
{
	struct weft_endpoint_attr attr;
	int status = read_info(ep, info, &attr);

	if (!status && ep->type == FI_EP_MSG && info->handle &&
	    !weft_pep_lend_address(info->handle, &ep->wanted_name.address))
		status = weft_connreq_hold(info->handle, &ep->request, &ep->wanted_name.address);
	if (!status)
		status = weft_endpoint_open(ep->domain, &attr, &ep->endpoint);
	if (!status && ep->fid.fid.fclass == FI_CLASS_SEP)
		status = weft_sep_open_contexts(ep, &attr);
	return status;
}

int weft_ep_create(struct fid_domain *domain, const struct fi_info *info, size_t class,
		   void *context, struct fid_ep **result)
{
	if (!info || !info->ep_attr)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "fi_endpoint needs an info with endpoint attributes");
	struct weft_ep *ep = weft_object_alloc(sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;
	ep->domain = weft_domain_of(&domain->fid);
	ep->barred_caps = WEFT_ALL_CAPS;
	weft_list_init(&ep->aliases);
	ep->fid = (struct fid_ep){.fid = {class, context, &weft_ep_ops},
				  .ops = &weft_ep_calls,
				  .cm = &weft_cm_calls,
				  .msg = &weft_msg_calls,
				  .tagged = &weft_tagged_calls,
				  .rma = &weft_rma_calls,
				  .atomic = &weft_atomic_calls,
				  .collective = &weft_collective_calls};
	ep->domain->users++;
	int status = start(ep, info);
	if (status)
		ep_close(&ep->fid.fid);
	else
		*result = &ep->fid;
	return status;
}

int weft_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context)
{
	return weft_ep_create(domain, info, FI_CLASS_EP, context, ep);
}
