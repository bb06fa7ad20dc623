/* SPDX-License-Identifier: BSD-2-Clause */
/* Ends operations early: one by fi_cancel, or all that use a context or a region that is closing.
 */
#include "internal.h"

/* A transfer that has not moved for this part of the linger time waits for a peer that is away. */
#define QUIET_PARTS_OF_LINGER 50

#define LEAST_WAIT_FOR_NIC_MS 1000
_Static_assert(WEFT_LEASE_MS < LEAST_WAIT_FOR_NIC_MS, "a close outwaits every lease");

#define REGION_CLOSED ((struct weft_failure){FI_EACCES, WEFT_CAUSE_REGION_CLOSED})

bool weft_cancel(struct weft_endpoint *endpoint, uint64_t halves, void *context)
{
	if (halves & FI_SEND && weft_trigger_cancel(endpoint, context))
		return true;
	struct weft_receive *receive =
		halves & FI_RECV ? weft_posted_with_context(endpoint->base.queues, context) : NULL;
	if (receive)
		weft_receive_retire(receive, WEFT_CANCELED);
	return receive || (halves & FI_SEND && weft_request_cancel(&endpoint->base, context));
}

/* The bulk transfers that one object's close has to end. */
struct ending {
	struct weft_domain *domain;
	struct weft_bulk_filter filter;
	struct weft_failure failure;
	uint64_t remaining, moved_at_ms;
};

static bool has_stopped(void *argument)
{
	struct ending *ending = argument;
	uint64_t remaining = 0, now_ms = weft_clock_ms();

	WEFT_FOR_WORKERS(worker, ending->domain)
		remaining += weft_bulk_remaining(&worker->pools, ending->filter);
	if (remaining != ending->remaining)
		ending->moved_at_ms = now_ms;
	ending->remaining = remaining;
	return !remaining || now_ms - ending->moved_at_ms >
				     ending->domain->settings.linger_ms / QUIET_PARTS_OF_LINGER;
}

static bool try_abort(void *argument)
{
	const struct ending *ending = argument;
	bool with_nic = false;

	WEFT_FOR_WORKERS(worker, ending->domain)
		with_nic |= weft_bulk_abort(&worker->pools, ending->filter, ending->failure);
	return !with_nic;
}

/* Giving up on our own NIC costs a lane and all that it carries, so a short linger does not apply.
 */
static bool await_nic(struct weft_domain *domain, bool (*done)(void *argument), void *argument)
{
	return weft_domain_linger(domain,
				  weft_max(domain->settings.linger_ms, LEAST_WAIT_FOR_NIC_MS), done,
				  argument);
}

/*
 * A NIC finishes without the peer's processor. Only if the network fails us too is a lane cut. The
 * last try is for a thread that was held up for all of its wait, and finds no lease left.
 */
static void abort_all(struct ending *ending, struct weft_failure cut)
{
	if (try_abort(ending) || await_nic(ending->domain, try_abort, ending) || try_abort(ending))
		return;
	WEFT_FOR_WORKERS(worker, ending->domain)
		weft_bulk_cut(&worker->pools, ending->filter, cut);
	weft_domain_control(ending->domain);
}

void weft_domain_withdraw(struct weft_domain *domain, struct weft_mr *mr)
{
	struct ending ending = {domain, {weft_rma_uses_region, mr}, REGION_CLOSED, 0, 0};

	weft_keys_remove(&domain->keys, mr);
	if (mr->transfers) {
		weft_domain_linger(domain, domain->settings.linger_ms, has_stopped, &ending);
		abort_all(&ending, REGION_CLOSED);
	}
	if (mr->region)
		weft_region_close(mr->region);
}

static bool reports_to(const struct weft_completion *owner, const void *ep)
{
	return weft_receive_is_of(owner, ep) || weft_rma_reports_to(owner, ep);
}

static void abandon_receives(struct weft_endpoint *endpoint)
{
	struct ending ending = {
		endpoint->worker->domain, {reports_to, &endpoint->base}, WEFT_PEER_CLOSED, 0, 0};

	WEFT_FOR_PEERS(peer, endpoint)
		weft_eager_skip_rest(&peer->source.session, &peer->reassembly, WEFT_CANCELED);
	weft_message_refuse_claimed(&endpoint->base);
	abort_all(&ending, WEFT_CANCELED);
}

static bool nic_is_done(void *ep)
{
	return !weft_requests_are_with_nic(ep);
}

static void abandon_requests(struct weft_endpoint *endpoint)
{
	struct weft_base_ep *ep = &endpoint->base;

	weft_requests_discard(ep);
	if (!nic_is_done(ep) && !await_nic(endpoint->worker->domain, nic_is_done, ep))
		weft_requests_cut(ep);
	weft_worker_control(endpoint->worker);
}

void weft_endpoint_abandon(struct weft_endpoint *endpoint, uint64_t half)
{
	if (half == FI_SEND)
		abandon_requests(endpoint);
	else
		abandon_receives(endpoint);
}
