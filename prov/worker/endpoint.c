/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens, names, enables and closes endpoints. */
#include "internal.h"

#define DEFAULT_MIN_MULTI_RECV 64

static void use_worker(struct weft_endpoint *endpoint, struct weft_worker *worker)
{
	endpoint->worker = worker;
	endpoint->base.pools = &worker->pools;
	endpoint->base.local.sessions = &worker->sessions;
}

static void init_base(struct weft_base_ep *ep, struct weft_domain *domain,
		      const struct weft_endpoint_attr *attr)
{
	ep->queues = ep;
	ep->attr = *attr;
	ep->keys = &domain->keys;
	ep->hmem = domain->hmem;
	ep->p2p = FI_HMEM_P2P_ENABLED;
	ep->budget = &ep->own_budget;
	ep->budget->limit = (int64_t)domain->settings.unexpected_limit;
	ep->budget->announces_all = domain->announces_all;
	weft_list_init(&ep->budget->starved);
	ep->min_multi_recv = DEFAULT_MIN_MULTI_RECV;
	ep->local = (struct weft_local){
		.service = attr->service,
		.transports = weft_transports_for(&domain->port, &domain->settings),
		.traffic_class = attr->traffic_class,
		.is_patient =
			domain->keys.mr_mode & FI_MR_PROV_KEY && !domain->settings.repeat_writes,
		.gate.job_key = attr->job_key,
		.hello = {.service = attr->service,
			  .has_key_table = attr->remote_access && domain->keys.table.nics,
			  .incarnation = weft_unique_number(),
			  .context = attr->context}};
	weft_local_init(&ep->local);
	for (size_t i = 0; i < WEFT_COUNT(ep->matchers); i++)
		weft_matcher_init(&ep->matchers[i]);
	weft_index_init(&ep->receives_by_context);
	weft_index_init(&ep->receives_by_source);
	weft_index_init(&ep->claimed);
	weft_index_init(&ep->requests);
	weft_list_init(&ep->members);
	weft_list_init(&ep->member_node);
}

static void destroy_base(struct weft_base_ep *ep)
{
	weft_local_destroy(&ep->local);
	for (size_t i = 0; i < WEFT_COUNT(ep->matchers); i++)
		weft_matcher_destroy(&ep->matchers[i]);
	weft_index_destroy(&ep->receives_by_context);
	weft_index_destroy(&ep->receives_by_source);
	weft_index_destroy(&ep->claimed);
	weft_index_destroy(&ep->requests);
}

int weft_endpoint_open(struct weft_domain *domain, const struct weft_endpoint_attr *attr,
		       struct weft_endpoint **result)
{
	struct weft_endpoint *endpoint = calloc(1, sizeof(*endpoint));

	if (!endpoint)
		return -FI_ENOMEM;
	endpoint->address_mask = attr->service == WEFT_CONNECTED ? 0 : UINT64_MAX;
	endpoint->short_limit = (uint32_t)weft_min(WEFT_SHORT_MESSAGE, attr->max_message);
	endpoint->short_inject_limit = (uint32_t)weft_min(WEFT_INJECT_SIZE, endpoint->short_limit);
	init_base(&endpoint->base, domain, attr);
	use_worker(endpoint, domain->workers[0]);
	weft_peers_init(endpoint);
	weft_index_init(&endpoint->triggers);
	weft_list_init(&endpoint->av_node);
	weft_list_init(&endpoint->worker_node);
	*result = endpoint;
	return 0;
}

void weft_endpoint_place(struct weft_endpoint *endpoint, struct weft_worker *worker)
{
	if (!endpoint->placed) {
		use_worker(endpoint,
			   worker ? worker : weft_domain_choose_worker(endpoint->worker->domain));
		endpoint->worker->endpoints++;
		weft_list_append(&endpoint->worker->placed, &endpoint->worker_node);
		endpoint->placed = true;
	} else if (worker) {
		weft_workers_merge(endpoint->worker, worker);
	}
}

static struct weft_counter *adopt_counter(struct weft_endpoint *endpoint,
					  struct weft_counter *counter)
{
	if (counter)
		weft_worker_adopt(endpoint->worker, &counter->home);
	return counter;
}

static struct weft_reporter adopt(struct weft_endpoint *endpoint, struct weft_reporter reporter)
{
	if (reporter.cq)
		weft_worker_adopt(endpoint->worker, &reporter.cq->home);
	adopt_counter(endpoint, reporter.counter);
	return reporter;
}

static void use_reporters(struct weft_endpoint *endpoint, const struct weft_reporters *reporters,
			  uint64_t halves)
{
	struct weft_reporters *report = &endpoint->base.report;

	if (halves & FI_SEND) {
		report->send = adopt(endpoint, reporters->send);
		report->read = adopt(endpoint, reporters->read);
		report->write = adopt(endpoint, reporters->write);
	}
	if (halves & FI_RECV) {
		report->receive = adopt(endpoint, reporters->receive);
		report->remote_reads = adopt_counter(endpoint, reporters->remote_reads);
		report->remote_writes = adopt_counter(endpoint, reporters->remote_writes);
		report->receive_flags = reporters->receive_flags;
		endpoint->receive_cq = endpoint->base.hmem ? NULL : report->receive.cq;
	}
}

int weft_endpoint_bind(struct weft_endpoint *endpoint, const struct weft_reporters *reporters,
		       uint64_t halves)
{
	/* A queue must be at its final home before it grows. */
	if (halves & FI_RECV)
		adopt(endpoint, reporters->receive);
	int status = halves & FI_RECV ? weft_standby_leave(endpoint, reporters) : 0;
	if (!status)
		use_reporters(endpoint, reporters, halves);
	return status;
}

static void discard_unstarted(struct weft_endpoint *endpoint, uint64_t halves)
{
	endpoint->base.local.closing = halves;
	if (halves & FI_SEND)
		weft_trigger_discard_all(endpoint);
	if (halves & FI_RECV)
		weft_receive_fail_all(&endpoint->base, WEFT_CANCELED);
}

void weft_endpoint_unbind(struct weft_endpoint *endpoint, uint64_t halves)
{
	discard_unstarted(endpoint, halves);
	weft_endpoint_abandon(endpoint, halves);
	use_reporters(endpoint, &(struct weft_reporters){0}, halves);
	if (halves & FI_RECV)
		weft_standby_enter(endpoint);
	endpoint->base.local.closing = 0;
}

/* What comes to a member that is closing takes no shared receive. It reports only as a last resort.
 */
static void stop_sharing(struct weft_base_ep *member)
{
	if (member->queues == member)
		return;
	weft_message_discard_all(member);
	weft_list_move(&member->queues->members, &member->member_node);
	member->queues = member;
}

/* Shared queues name sources by their members' vector, and forget it with the last of them. */
static void leave_shared_queues(struct weft_endpoint *endpoint, struct weft_endpoint *queues)
{
	weft_list_remove(&endpoint->base.member_node);
	if (queues == endpoint || !weft_list_empty(&queues->base.members))
		return;
	weft_peer_forget_names(queues);
	weft_list_remove(&queues->av_node);
	queues->base.av = NULL;
}

void weft_endpoint_close(struct weft_endpoint *endpoint)
{
	struct weft_base_ep *ep = &endpoint->base;
	struct weft_endpoint *queues = weft_local_endpoint(&ep->queues->local);

	stop_sharing(ep);
	discard_unstarted(endpoint, FI_SEND | FI_RECV);
	weft_endpoint_disconnect(endpoint);
	if (endpoint->worker->domain->settings.stats && ep->local.address.family)
		weft_endpoint_log_stats(endpoint);
	weft_message_discard_all(ep);
	weft_endpoint_add_stats(endpoint, &endpoint->worker->closed);
	weft_list_remove(&endpoint->worker_node);
	weft_peer_forget_names(endpoint);
	leave_shared_queues(endpoint, queues);
	if (ep->local.ud)
		weft_source_release(weft_session_source(ep->local.ud));
	destroy_base(ep);
	weft_standby_close(endpoint);
	weft_index_destroy(&endpoint->triggers);
	weft_list_remove(&endpoint->av_node);
	weft_hash_destroy(&endpoint->peers_by_address);
	endpoint->worker->endpoints -= endpoint->placed;
	free(endpoint);
}

int weft_endpoint_set_address(struct weft_endpoint *endpoint, const struct weft_address *address)
{
	struct weft_local *local = &endpoint->base.local;
	struct weft_listeners *listeners = &endpoint->listeners;
	int status = local->service == WEFT_CONNECTED
			     ? weft_listeners_reserve(listeners, address)
			     : weft_listeners_bind_on(listeners, local->sessions->ifaces,
						      weft_local_claim(local), address);

	local->address = weft_address_identity(&listeners->address);
	local->hello.port = local->address.port;
	return status;
}

void weft_endpoint_clear_address(struct weft_endpoint *endpoint)
{
	weft_listeners_close(&endpoint->listeners);
	endpoint->base.local.address = (struct weft_address){0};
}

int weft_endpoint_set_transports(struct weft_endpoint *endpoint, unsigned transports)
{
	struct weft_address address = endpoint->listeners.address;

	if (transports == endpoint->base.local.transports)
		return 0;
	endpoint->base.local.transports = transports;
	if (endpoint->base.local.service == WEFT_CONNECTED)
		return 0;
	weft_endpoint_clear_address(endpoint);
	return address.family ? weft_endpoint_set_address(endpoint, &address) : 0;
}

/* One peer stands for all who send datagrams to a NIC. The endpoint keeps its reference. */
static int open_ud(struct weft_endpoint *endpoint)
{
	struct weft_peer *anyone = weft_peer_obtain(endpoint, &(struct weft_address){0});
	int status = anyone ? weft_session_open_ud(&anyone->source.session) : -FI_ENOMEM;

	if (endpoint->base.local.ud)
		weft_credit_open(&anyone->source.credit, endpoint->base.budget, WEFT_UNMETERED);
	else if (anyone)
		weft_source_release(&anyone->source);
	return status;
}

static void use_av(struct weft_endpoint *endpoint, struct weft_av *av)
{
	if (!av)
		return;
	endpoint->base.av = av;
	weft_list_include(&av->endpoints, &endpoint->av_node);
}

static int join_shared_queues(struct weft_base_ep *member, struct weft_endpoint *queues)
{
	if (member->av && queues->base.av && member->av != queues->base.av)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "a shared context's endpoints need one address vector");
	use_av(queues, member->av);
	member->queues = &queues->base;
	member->budget = queues->base.budget;
	weft_list_include(&queues->base.members, &member->member_node);
	return 0;
}

int weft_endpoint_enable(struct weft_endpoint *endpoint,
			 const struct weft_endpoint_bindings *bindings)
{
	struct weft_local *local = &endpoint->base.local;
	struct weft_endpoint *queues = bindings->shared_queues;
	int status = 0;

	weft_endpoint_place(endpoint, queues	       ? queues->worker
				      : bindings->home ? weft_home_worker(bindings->home)
						       : NULL);
	endpoint->eq = bindings->eq;
	endpoint->fid = bindings->fid;
	use_av(endpoint, bindings->av);
	if (queues)
		status = join_shared_queues(&endpoint->base, queues);
	if (!status && endpoint->base.attr.is_scalable && !endpoint->standby)
		status = weft_standby_open(endpoint);
	if (!status && local->service == WEFT_DATAGRAM && !local->ud)
		status = open_ud(endpoint);
	if (!status && local->service != WEFT_CONNECTED)
		status = weft_listeners_start_on(&endpoint->listeners, local->sessions->ifaces,
						 local->transports, local->service, local);
	weft_loop_hurry(&endpoint->worker->loop);
	return status;
}
