/* SPDX-License-Identifier: BSD-2-Clause */
/* Binds other objects to an active endpoint, and enables it with them. */
#include "../quirks.h"

static int check_domain(const struct weft_ep *ep, const struct weft_domain *domain)
{
	if (domain == ep->domain)
		return 0;
	return weft_refuse(FI_EDOMAIN, FI_LOG_EP_CTRL, "cannot bind an object of another domain");
}

static int refuse_second(const char *object)
{
	return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL, "the endpoint has such %s already", object);
}

static void use_cq(struct weft_ep_side *side, struct weft_cq *cq, uint64_t flags)
{
	side->cq = cq;
	side->implied_flags |= flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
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
	weft_quirks_adapt_cq(ep, cq, flags);
	if (flags & FI_TRANSMIT)
		use_cq(&ep->tx, cq, flags);
	if (flags & FI_RECV)
		use_cq(&ep->rx, cq, flags);
	return 0;
}

static int bind_counter(struct weft_ep *ep, struct weft_counter *counter, uint64_t flags)
{
	int status = check_domain(ep, counter->domain);

	if (!status)
		status = weft_check_flags(flags, WEFT_COUNTED, FI_LOG_EP_CTRL, "binding a counter");
	for (uint64_t left = flags; !status && left; left &= left - 1)
		if (weft_ep_counter(ep, left))
			status = refuse_second("a counter");
	for (uint64_t left = flags; !status && left; left &= left - 1, counter->users++)
		weft_ep_counter(ep, left) = counter;
	return status;
}

/* Counts the endpoint among the users of an object, of which it has one at most. */
static int use(const struct weft_ep *ep, const void *bound, const char *kind,
	       const struct weft_domain *domain, atomic_size_t *users)
{
	int status = bound ? refuse_second(kind) : check_domain(ep, domain);

	*users += !status;
	return status;
}

static int bind_av(struct weft_ep *ep, struct weft_av *av)
{
	if (ep->type == FI_EP_MSG)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "a connected endpoint has no address vector");
	int status = use(ep, ep->av, "an address vector", av->domain, &av->users);
	if (!status)
		ep->av = av;
	return status;
}

static int bind_stx(struct weft_ep *ep, struct weft_stx *stx)
{
	int status = use(ep, ep->stx, "a shared context", stx->domain, &stx->users);

	if (!status)
		ep->stx = stx;
	return status;
}

static int bind_srx(struct weft_ep *ep, struct weft_ep *srx)
{
	if (ep->fid.fid.fclass != FI_CLASS_EP)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "only a plain endpoint can share a receive context");
	int status = use(ep, ep->srx, "a shared context", srx->domain, &srx->users);
	if (!status)
		ep->srx = srx;
	return status;
}

static int bind_eq(struct weft_ep *ep, struct weft_eq *eq)
{
	struct weft_lock *lock = &ep->domain->workers[0]->loop.lock;

	if (ep->eq)
		return refuse_second("an event queue");
	/* An event queue is outside the domain, so any thread may read it at any time. */
	weft_lock_take(lock);
	weft_lock_unbias(lock);
	weft_lock_release(lock);
	ep->source = (struct weft_eq_source){.wait.domain = ep->domain};
	int status = weft_eq_add_source(eq, &ep->source);
	if (!status)
		ep->eq = eq;
	return status;
}

static int bind_reporters(const struct weft_ep *ep, uint64_t halves)
{
	struct weft_reporters reporters = {.send = {ep->tx.cq, weft_ep_counter(ep, FI_SEND)},
					   .read = {ep->tx.cq, weft_ep_counter(ep, FI_READ)},
					   .write = {ep->tx.cq, weft_ep_counter(ep, FI_WRITE)},
					   .receive = {ep->rx.cq, weft_ep_counter(ep, FI_RECV)},
					   .remote_reads = weft_ep_counter(ep, FI_REMOTE_READ),
					   .remote_writes = weft_ep_counter(ep, FI_REMOTE_WRITE),
					   .receive_flags = ep->rx.implied_flags};

	return weft_endpoint_bind(ep->endpoint, &reporters, halves);
}

static int bind_late(struct weft_ep *ep, struct fid *other, uint64_t flags)
{
	if (!weft_quirk_binds_late(ep, other, flags))
		return weft_refuse(FI_EOPBADSTATE, FI_LOG_EP_CTRL,
				   "cannot bind to an endpoint that is enabled");
	/* It holds nothing that the endpoint uses, and this client closes it first. */
	if (weft_fid_is(other, &weft_stx_ops))
		return check_domain(ep, weft_stx_of(other)->domain);
	weft_domain_lock(ep->domain);
	int status = bind_counter(ep, weft_counter_of(other), flags);
	if (!status)
		status = bind_reporters(ep, FI_SEND);
	weft_domain_unlock(ep->domain);
	return status;
}

/* The application serialises this with all other calls on the endpoint, so it needs no lock. */
int weft_ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct weft_ep *ep = weft_ep_of(fid);

	if (fid->fclass == FI_CLASS_SRX_CTX || weft_ep_is_alias(ep))
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "an alias or a shared context has its endpoints' bindings");
	if (ep->slot && weft_fid_is(other, &weft_av_ops) && weft_av_of(other) == ep->parent->av)
		return 0;
	if (weft_ep_is_enabled(ep))
		return bind_late(ep, other, flags);
	if (weft_fid_is(other, &weft_cq_ops))
		return bind_cq(ep, weft_cq_of(other), flags);
	if (weft_fid_is(other, &weft_counter_ops))
		return bind_counter(ep, weft_counter_of(other), flags);
	if (weft_fid_is(other, &weft_av_ops))
		return bind_av(ep->slot ? ep->parent : ep, weft_av_of(other));
	if (weft_fid_is(other, &weft_stx_ops))
		return bind_stx(ep, weft_stx_of(other));
	if (weft_fid_is(other, &weft_ep_ops) && other->fclass == FI_CLASS_SRX_CTX)
		return bind_srx(ep, weft_ep_of(other));
	if (weft_fid_is(other, &weft_eq_ops))
		return bind_eq(ep, weft_eq_of(other));
	return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
			   "an endpoint binds only weft's CQs, EQs, counters, AVs and contexts");
}

static int check_bindings(const struct weft_ep *ep)
{
	if (ep->type == FI_EP_MSG && !ep->eq)
		return weft_refuse(FI_ENOEQ, FI_LOG_EP_CTRL,
				   "a connected endpoint needs an event queue");
	if (ep->type != FI_EP_MSG && !ep->av && !ep->slot)
		return weft_refuse(FI_ENOAV, FI_LOG_EP_CTRL,
				   "the endpoint needs an address vector");
	bool mute_tx = ep->caps & FI_SEND && !ep->tx.cq && !weft_ep_counter(ep, FI_SEND);
	bool mute_rx = ep->caps & FI_RECV && !ep->rx.cq && !weft_ep_counter(ep, FI_RECV);
	if (ep->slots || !(mute_tx || mute_rx))
		return 0;
	return weft_refuse(FI_ENOCQ, FI_LOG_EP_CTRL,
			   "an endpoint that %s needs a completion queue or a counter for that",
			   mute_tx ? "sends" : "receives");
}

/* The home of the first of its queues and counters that another endpoint uses, or NULL. */
static const struct weft_home *shared_home(const struct weft_ep *ep)
{
	if (ep->rx.cq && ep->rx.cq->home.bound)
		return &ep->rx.cq->home;
	if (ep->tx.cq && ep->tx.cq->home.bound)
		return &ep->tx.cq->home;
	for (size_t kind = 0; kind < WEFT_COUNTED_KINDS; kind++)
		if (ep->counters[kind] && ep->counters[kind]->home.bound)
			return &ep->counters[kind]->home;
	return NULL;
}

static int start_worker_endpoint(struct weft_ep *ep)
{
	struct weft_endpoint_bindings bindings = {.home = shared_home(ep),
						  .av = ep->av,
						  .eq = ep->eq,
						  .fid = &ep->fid.fid,
						  .shared_queues =
							  ep->srx ? ep->srx->endpoint : NULL};
	int status = weft_ep_claim_address(ep);

	if (status)
		return status;
	return ep->slots ? weft_sep_enable(ep) : weft_endpoint_enable(ep->endpoint, &bindings);
}

static int enable_alone(struct weft_ep *ep)
{
	if (weft_ep_is_enabled(ep))
		return 0;
	int status = check_bindings(ep);
	if (!status && !ep->slot)
		status = start_worker_endpoint(ep);
	if (!status && !ep->slots)
		status = bind_reporters(ep, weft_ep_directions(ep));
	if (status)
		return status;
	/* A scalable endpoint transfers nothing itself. */
	ep->barred_caps = ep->slots ? ~FI_LOCAL_COMM : ~ep->caps | (ep->srx ? FI_RECV : 0);
	WEFT_FOREACH(struct weft_ep, alias, &ep->aliases, alias_node) {
		alias->barred_caps = ep->barred_caps;
		alias->tx.implied_flags = ep->tx.implied_flags;
		alias->rx.implied_flags = ep->rx.implied_flags;
	}
	return 0;
}

int weft_ep_enable(struct weft_ep *ep)
{
	int status = ep->parent ? enable_alone(ep->parent) : 0;

	return status ? status : enable_alone(ep);
}

void weft_ep_unbind_all(struct weft_ep *ep)
{
	if (ep->eq) {
		weft_eq_forget(ep->eq, &ep->fid.fid);
		weft_eq_remove_source(ep->eq, &ep->source);
	}
	if (ep->av)
		ep->av->users--;
	if (ep->stx)
		ep->stx->users--;
	if (ep->srx)
		ep->srx->users--;
	if (ep->tx.cq)
		ep->tx.cq->users--;
	if (ep->rx.cq)
		ep->rx.cq->users--;
	for (size_t kind = 0; kind < WEFT_COUNTED_KINDS; kind++)
		if (ep->counters[kind])
			ep->counters[kind]->users--;
}
