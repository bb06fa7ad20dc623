/* SPDX-License-Identifier: BSD-2-Clause */
/* Active endpoints: opening, binding, enabling and closing. */
#include <stdlib.h>

#include "info.h"
#include "objects.h"

static int check_domain(const struct weft_ep *ep, const struct weft_domain *domain)
{
	return domain == ep->domain ? 0
				    : weft_refuse(FI_EDOMAIN, FI_LOG_EP_CTRL,
						  "cannot bind an object of another domain");
}

static int refuse_second(const char *object)
{
	return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL, "the endpoint has such %s already", object);
}

static void use_cq(struct weft_ep_side *side, struct weft_cq *cq, uint64_t flags)
{
	side->cq = cq;
	side->implied_flags = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
	cq->users++;
}

static int bind_cq(struct weft_ep *ep, struct weft_cq *cq, uint64_t flags)
{
	int status = weft_check_flags(flags, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION,
				      FI_LOG_EP_CTRL, "binding a completion queue");

	if (!status)
		status = check_domain(ep, cq->domain);
	if (status)
		return status;
	if (!(flags & (FI_TRANSMIT | FI_RECV)))
		return weft_refuse(FI_EBADFLAGS, FI_LOG_EP_CTRL,
				   "a completion queue is bound for FI_TRANSMIT, FI_RECV or both");
	if ((flags & FI_TRANSMIT && ep->tx.cq) || (flags & FI_RECV && ep->rx.cq))
		return refuse_second("a completion queue");
	if (flags & FI_TRANSMIT)
		use_cq(&ep->tx, cq, flags);
	if (flags & FI_RECV)
		use_cq(&ep->rx, cq, flags);
	return 0;
}

/* The flag that binds each of an endpoint's counters. */
static const uint64_t counted[WEFT_COUNTED_KINDS] = {
	[WEFT_COUNT_SEND] = FI_SEND,
	[WEFT_COUNT_RECEIVE] = FI_RECV,
	[WEFT_COUNT_READ] = FI_READ,
	[WEFT_COUNT_WRITE] = FI_WRITE,
	[WEFT_COUNT_REMOTE_READ] = FI_REMOTE_READ,
	[WEFT_COUNT_REMOTE_WRITE] = FI_REMOTE_WRITE,
};

static int bind_counter(struct weft_ep *ep, struct weft_cntr *cntr, uint64_t flags)
{
	uint64_t known = 0;
	int status = check_domain(ep, cntr->domain);

	for (size_t kind = 0; kind < WEFT_COUNTED_KINDS; kind++) {
		known |= counted[kind];
		if (!status && flags & counted[kind] && ep->counters[kind])
			status = refuse_second("a counter");
	}
	if (!status)
		status = weft_check_flags(flags, known, FI_LOG_EP_CTRL, "binding a counter");
	for (size_t kind = 0; !status && kind < WEFT_COUNTED_KINDS; kind++) {
		if (flags & counted[kind]) {
			ep->counters[kind] = cntr;
			cntr->users++;
		}
	}
	return status;
}

static int bind_av(struct weft_ep *ep, struct weft_av *av)
{
	int status = ep->av ? refuse_second("an address vector") : check_domain(ep, av->domain);

	if (!status && ep->type == FI_EP_MSG)
		status = weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				     "a connected endpoint has no address vector");
	if (status)
		return status;
	ep->av = av;
	av->users++;
	return 0;
}

static void progress_for_eq(struct weft_eq_source *source)
{
	struct weft_domain *domain = source->member.domain;

	weft_lock_acquire(&domain->lock);
	weft_engine_progress(domain->engine);
	weft_lock_release(&domain->lock);
}

static int bind_eq(struct weft_ep *ep, struct weft_eq *eq)
{
	int status;

	if (ep->eq)
		return refuse_second("an event queue");
	/* An event queue is outside the domain, so any thread may read it under any threading
	 * model. */
	weft_lock_acquire(&ep->domain->lock);
	weft_lock_switch_on(&ep->domain->lock);
	ep->domain->lock.permanent = true;
	weft_lock_release(&ep->domain->lock);
	ep->source =
		(struct weft_eq_source){.progress = progress_for_eq, .member.domain = ep->domain};
	status = weft_eq_add_source(eq, &ep->source);
	if (!status)
		ep->eq = eq;
	return status;
}

/* The application serialises this with all other calls on the endpoint, so it needs no lock. */
static int ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct weft_ep *ep = weft_ep_of(fid);

	if (ep->usable_caps)
		return weft_refuse(FI_EOPBADSTATE, FI_LOG_EP_CTRL,
				   "cannot bind to an endpoint that is enabled");
	if (weft_fid_is(other, &weft_cq_ops))
		return bind_cq(ep, weft_cq_of(other), flags);
	if (weft_fid_is(other, &weft_cntr_ops))
		return bind_counter(ep, weft_cntr_of(other), flags);
	if (weft_fid_is(other, &weft_av_ops))
		return bind_av(ep, weft_av_of(other));
	if (weft_fid_is(other, &weft_eq_ops))
		return bind_eq(ep, weft_eq_of(other));
	return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
			   "an endpoint binds only weft's queues, counters and address vectors");
}

static struct weft_counter *counter_for(const struct weft_ep *ep, enum weft_counted kind)
{
	return ep->counters[kind] ? &ep->counters[kind]->counter : NULL;
}

static struct weft_reporter reporter_for(const struct weft_ep *ep, const struct weft_ep_side *side,
					 enum weft_counted kind)
{
	return (struct weft_reporter){side->cq ? &side->cq->queue : NULL, counter_for(ep, kind)};
}

static int check_bindings(const struct weft_ep *ep)
{
	if (ep->type == FI_EP_MSG && !ep->eq)
		return weft_refuse(FI_ENOEQ, FI_LOG_EP_CTRL,
				   "a connected endpoint needs an event queue");
	if (ep->type != FI_EP_MSG && !ep->av)
		return weft_refuse(FI_ENOAV, FI_LOG_EP_CTRL,
				   "the endpoint needs an address vector");
	if (ep->caps & FI_SEND && !ep->tx.cq && !ep->counters[WEFT_COUNT_SEND])
		return weft_refuse(
			FI_ENOCQ, FI_LOG_EP_CTRL,
			"an endpoint that sends needs a completion queue or a counter for that");
	if (ep->caps & FI_RECV && !ep->rx.cq && !ep->counters[WEFT_COUNT_RECEIVE])
		return weft_refuse(
			FI_ENOCQ, FI_LOG_EP_CTRL,
			"an endpoint that receives needs a completion queue or a counter for that");
	return 0;
}

int weft_ep_claim_address(struct weft_ep *ep)
{
	return weft_endpoint_address(ep->endpoint)->family
		       ? 0
		       : weft_endpoint_set_address(ep->endpoint, &ep->wanted_address);
}

int weft_ep_enable(struct weft_ep *ep)
{
	struct weft_endpoint_bindings bindings = {
		.send = reporter_for(ep, &ep->tx, WEFT_COUNT_SEND),
		.receive = reporter_for(ep, &ep->rx, WEFT_COUNT_RECEIVE),
		.read = reporter_for(ep, &ep->tx, WEFT_COUNT_READ),
		.write = reporter_for(ep, &ep->tx, WEFT_COUNT_WRITE),
		.remote_reads = counter_for(ep, WEFT_COUNT_REMOTE_READ),
		.remote_writes = counter_for(ep, WEFT_COUNT_REMOTE_WRITE),
		.directory = ep->av ? &ep->av->directory : NULL,
		.events = ep->eq ? &ep->eq->events : NULL,
		.fid = &ep->fid.fid,
	};
	int status;

	if (ep->usable_caps)
		return 0;
	status = check_bindings(ep);
	if (!status)
		status = weft_ep_claim_address(ep);
	if (!status)
		status = weft_endpoint_enable(ep->endpoint, &bindings);
	if (!status)
		ep->usable_caps = ep->caps;
	return status;
}

static int access_op_flags(struct weft_ep *ep, bool setting, uint64_t *flags)
{
	uint64_t direction = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
	struct weft_ep_side *side = direction == FI_TRANSMIT ? &ep->tx : &ep->rx;
	int status;

	if (direction != FI_TRANSMIT && direction != FI_RECV)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "the flags must name either FI_TRANSMIT or FI_RECV");
	if (!setting) {
		*flags = side->op_flags;
		return 0;
	}
	status = weft_check_flags(
		*flags, direction | (side == &ep->tx ? WEFT_TX_OP_FLAGS : WEFT_RX_OP_FLAGS),
		FI_LOG_EP_CTRL, "FI_SETOPSFLAG");
	if (!status)
		side->op_flags = *flags & ~direction;
	return status;
}

static int ep_control(struct fid *fid, int command, void *argument)
{
	struct weft_ep *ep = weft_ep_of(fid);
	int status = -FI_ENOSYS;

	weft_lock_acquire(&ep->domain->lock);
	if (command == FI_ENABLE)
		status = weft_ep_enable(ep);
	else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		status = access_op_flags(ep, command == FI_SETOPSFLAG, argument);
	weft_lock_release(&ep->domain->lock);
	return status;
}

static void unbind_all(struct weft_ep *ep)
{
	if (ep->eq) {
		weft_events_forget(&ep->eq->events, &ep->fid.fid);
		weft_eq_remove_source(ep->eq, &ep->source);
	}
	if (ep->av)
		ep->av->users--;
	if (ep->tx.cq)
		ep->tx.cq->users--;
	if (ep->rx.cq)
		ep->rx.cq->users--;
	for (size_t kind = 0; kind < WEFT_COUNTED_KINDS; kind++)
		if (ep->counters[kind])
			ep->counters[kind]->users--;
}

static int ep_close(struct fid *fid)
{
	struct weft_ep *ep = weft_ep_of(fid);

	if (ep->request)
		weft_request_drop(ep->request);
	weft_lock_acquire(&ep->domain->lock);
	weft_endpoint_close(ep->endpoint);
	weft_lock_release(&ep->domain->lock);
	unbind_all(ep);
	ep->domain->users--;
	free(ep);
	return 0;
}

static struct fi_ops ep_ops = {
	WEFT_FID_OPS_COMMON,
	.close = ep_close,
	.bind = ep_bind,
	.control = ep_control,
};

/* An application may change an info before it comes back, so it is checked like hints. */
static int read_info(struct weft_ep *ep, const struct fi_info *info,
		     struct weft_endpoint_attr *attr)
{
	static const enum weft_service services[] = {[FI_EP_MSG] = WEFT_CONNECTED,
						     [FI_EP_DGRAM] = WEFT_DATAGRAM,
						     [FI_EP_RDM] = WEFT_RELIABLE};
	struct fi_info relevant = {.caps = info->caps,
				   .tx_attr = info->tx_attr,
				   .rx_attr = info->rx_attr,
				   .ep_attr = info->ep_attr};

	ep->type = info->ep_attr->type;
	if (!weft_attributes_exist(ep->type, &ep->domain->port) ||
	    !weft_hints_allow(&relevant, ep->type, &ep->domain->port))
		return weft_refuse(
			FI_EINVAL, FI_LOG_EP_CTRL,
			"the info asks for more than weft offers; FI_LOG_LEVEL=info says what");
	ep->caps = weft_attributes_caps(ep->type, info->caps);
	if (!weft_address_import(&ep->wanted_peer, info->dest_addr, info->dest_addrlen))
		ep->wanted_peer =
			weft_address_localize(&ep->wanted_peer, &ep->domain->port.address);
	ep->tx.op_flags = info->tx_attr ? info->tx_attr->op_flags : 0;
	ep->rx.op_flags = info->rx_attr ? info->rx_attr->op_flags : 0;
	*attr = (struct weft_endpoint_attr){
		.service = services[ep->type],
		.max_message = weft_attributes_max_message(ep->type, &ep->domain->port),
		.send_depth = weft_max(WEFT_SEND_DEPTH, info->tx_attr ? info->tx_attr->size : 0),
		.job_key = weft_attributes_job_key(info, ep->domain->job_key),
		.directed = ep->caps & FI_DIRECTED_RECV,
		.reports_source = ep->caps & FI_SOURCE,
		.orders_accesses = info->tx_attr && info->tx_attr->msg_order & WEFT_COSTLY_ORDERS,
		.remote_access = ep->caps & (FI_REMOTE_READ | FI_REMOTE_WRITE),
	};
	return weft_info_source(info, &ep->domain->port, &ep->wanted_address);
}

static int start(struct weft_ep *ep, const struct fi_info *info)
{
	struct weft_endpoint_attr attr;
	int status = read_info(ep, info, &attr);

	if (!status && ep->type == FI_EP_MSG && info->handle)
		status = weft_request_hold(info->handle, &ep->request);
	if (!status)
		status = weft_endpoint_open(ep->domain->engine, &attr, &ep->endpoint);
	if (status && ep->request)
		weft_request_drop(ep->request);
	return status;
}

int weft_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
		 void *context)
{
	struct weft_ep *ep;
	int status;

	if (!info || !info->ep_attr)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "fi_endpoint needs an info with endpoint attributes");
	ep = calloc(1, sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;
	ep->domain = weft_domain_of(&domain->fid);
	status = start(ep, info);
	if (status) {
		free(ep);
		return status;
	}
	ep->fid = (struct fid_ep){
		.fid = {FI_CLASS_EP, context, &ep_ops},
		.ops = &weft_ep_calls,
		.cm = &weft_cm_calls,
		.msg = &weft_msg_calls,
		.tagged = &weft_tagged_calls,
		.rma = &weft_rma_calls,
		.atomic = &weft_atomic_calls,
		.collective = &weft_collective_calls,
	};
	ep->domain->users++;
	*result = &ep->fid;
	return 0;
}
