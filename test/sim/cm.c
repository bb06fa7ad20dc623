/* SPDX-License-Identifier: BSD-2-Clause */
/* Connections, as rdma_cm makes them: the kernels repeat what is lost, and the processes answer. */
#include <stdlib.h>

#include "network.h"

#define REPEAT_INTERVAL (4 * SECOND)
#define MOST_REPEATS 6
#define FIRST_FREE_PORT 30000
#define LEAST_CREDITS 4

struct listener {
	struct weft_listener base;
	struct weft_list node;
	struct weft_address address;
	struct host *host;
};

enum step {
	RESOLVED, /* The caller's process must take this step itself. */
	REQUEST,
	REPLY,
	READY,
	REJECTION,
	DISCONNECTION,
	UNREACHABLE,
};

/* It travels from one host to another, and then waits there as an event. */
struct message {
	struct weft_list node;
	enum step step;
	struct weft_verbs *via; /* The sender's. */
	unsigned to_host, repeats;
	struct queue_pair *sender, *receiver;
	struct listener *listener;
	struct weft_connreq request; /* Only its private data, in any but a request. */
	bool nobody_listens;
};

uint64_t (*probe_delay_ns)(void);

static void travel(void *subject);

static struct message *new_message(enum step step, struct queue_pair *receiver)
{
	struct message *message = allocate(sizeof(*message));

	*message = (struct message){.step = step, .receiver = receiver};
	weft_list_init(&message->node);
	return message;
}

static struct message *send_to(struct queue_pair *receiver, enum step step, struct weft_verbs *via,
			       const struct weft_private_data *data)
{
	struct message *message = new_message(step, receiver);

	message->via = via;
	message->to_host = receiver->verbs->host->number;
	if (data)
		message->request.private_data = *data;
	after(between(20 * US, one_in(10) ? 30 * MS : 500 * US), travel, message);
	return message;
}

static void raise_event(struct weft_verbs *verbs, struct message *message)
{
	weft_list_append(&verbs->events, &message->node);
	verbs->host->wake(verbs->host);
}

static struct weft_verbs *iface_at(const struct weft_address *address)
{
	unsigned rail;
	struct host *host = host_at(address, &rail);

	WEFT_FOREACH(struct weft_verbs, verbs, &host->ifaces, host_node)
		if (verbs->iface.rail == rail)
			return verbs;
	fail("a call has gone to an address that no host has");
}

static struct listener *listener_at(struct host *host, const struct weft_address *address)
{
	WEFT_FOREACH(struct listener, listener, &host->listeners, node)
		if (listener->address.port == address->port &&
		    (weft_address_is_wildcard(&listener->address) ||
		     weft_address_same_ip(&listener->address, address)))
			return listener;
	return NULL;
}

static void take_request(struct message *request)
{
	struct weft_verbs *called = iface_at(&request->request.to);

	request->listener = listener_at(called->host, &request->request.to);
	if (request->listener)
		raise_event(called, request);
	else
		send_to(request->sender, REJECTION, called, NULL)->nobody_listens = true;
}

/* A kernel answers a repeated request again, so an answer that is lost only comes late. */
static void travel(void *subject)
{
	struct message *message = subject;
	struct queue_pair *waiter = message->step == REJECTION || message->step == READY
					    ? message->receiver
					    : message->sender;

	if (message->step == REQUEST &&
	    (!message->sender->lane.owner ||
	     !host_at(&message->request.to, &(unsigned){0})->rail_count))
		return;
	if (is_reachable(message->via, message->to_host) && message->step == REQUEST)
		take_request(message);
	else if (is_reachable(message->via, message->to_host))
		raise_event(message->receiver->verbs, message);
	else if (message->step != DISCONNECTION && ++message->repeats < MOST_REPEATS)
		after(REPEAT_INTERVAL, travel, message);
	else if (waiter)
		raise_event(waiter->verbs, new_message(UNREACHABLE, waiter));
}

static struct queue_pair *create(struct weft_iface *iface, void *owner, bool is_patient)
{
	struct queue_pair *qp = allocate(sizeof(*qp));

	*qp = (struct queue_pair){
		.lane = {.transport = WEFT_OVER_VERBS, .owner = owner, .iface = iface},
		.verbs = verbs_of(iface),
		.is_patient = is_patient,
		.end = &qp->first,
		.last_use = ++verbs_of(iface)->uses,
		.next_psn = WEFT_PSN_MASK - (uint32_t)below(one_in(2) ? 100 : WEFT_PSN_MASK),
		.credits = LEAST_CREDITS << below(4)};
	weft_list_init(&qp->busy_node);
	weft_list_init(&qp->arrivals);
	weft_list_append(&qp->verbs->lanes, &qp->node);
	return qp;
}

static int connect_lane(struct weft_iface *iface, const struct weft_connect_params *params,
			struct weft_lane **lane)
{
	struct queue_pair *qp = create(iface, params->owner, params->is_patient);
	struct message *call = new_message(RESOLVED, qp);

	call->request = (struct weft_connreq){.transport = WEFT_OVER_VERBS,
					      .from = params->from_rail ? *params->from_rail
									: *params->from,
					      .to = *params->to,
					      .private_data = *params->private_data};
	call->sender = qp;
	call->via = qp->verbs;
	call->to_host = host_number(params->to);
	raise_event(qp->verbs, call);
	*lane = &qp->lane;
	return 0;
}

static int accept_lane(struct weft_iface *iface, struct weft_connreq *connreq,
		       const struct weft_private_data *reply, void *owner, struct weft_lane **lane)
{
	struct queue_pair *caller = WEFT_CONTAINER(connreq, struct message, request)->sender;

	if (!caller->lane.owner && one_in(2))
		return -FI_ECONNRESET;
	struct queue_pair *qp = create(iface, owner, connreq->is_patient);
	qp->state = QP_READY;
	qp->peer = caller;
	qp->expected_psn = caller->next_psn;
	send_to(caller, REPLY, qp->verbs, reply)->sender = qp;
	*lane = &qp->lane;
	return -FI_EINPROGRESS;
}

static void reject(struct weft_connreq *connreq, const struct weft_private_data *reply)
{
	send_to(WEFT_CONTAINER(connreq, struct message, request)->sender, REJECTION,
		iface_at(&connreq->to), reply);
}

static void close_lane(struct weft_lane *lane)
{
	struct queue_pair *qp = queue_pair_of(lane);

	nic_flush(lane->iface);
	queue_pair_stop(qp, false);
	lane->owner = NULL;
	weft_list_remove(&qp->node);
	if (qp->peer)
		send_to(qp->peer, qp->is_established ? DISCONNECTION : REJECTION, qp->verbs, NULL);
}

static int bind_address(WEFT_UNUSED const struct weft_claim *claim, struct weft_address *address,
			struct weft_listener **result)
{
	static uint16_t ports;
	struct listener *listener = allocate(sizeof(*listener));

	if (!address->port)
		address->port = FIRST_FREE_PORT + ports++;
	listener->address = *address;
	weft_list_init(&listener->node);
	*result = &listener->base;
	return 0;
}

static int start_listening(struct weft_listener *base, WEFT_UNUSED struct weft_poller *poller)
{
	struct listener *listener = WEFT_CONTAINER(base, struct listener, base);

	listener->host = current_host;
	weft_list_include(&current_host->listeners, &listener->node);
	return 0;
}

static void unbind(struct weft_listener *base)
{
	weft_list_remove(&WEFT_CONTAINER(base, struct listener, base)->node);
}

static bool is_called(const struct weft_iface *iface, const struct weft_connreq *connreq)
{
	return weft_address_same_ip(&iface->port->address, &connreq->to);
}

/* The kernel refuses what was meant for something that has been closed since. */
static bool is_void(struct message *message, struct weft_verbs *verbs)
{
	if (message->step == REQUEST ? weft_list_linked(&message->listener->node)
				     : !!message->receiver->lane.owner)
		return false;
	if (message->step == REQUEST || message->step == REPLY)
		send_to(message->sender, REJECTION, verbs, NULL);
	return true;
}

static void on_reply(struct queue_pair *qp, struct queue_pair *peer)
{
	qp->peer = peer;
	qp->state = QP_READY;
	qp->expected_psn = peer->first ? peer->first->wr.psn : peer->next_psn;
	send_to(peer, READY, qp->verbs, NULL);
}

static bool serve_lane(struct message *message, struct weft_lane_event *event)
{
	static const int errors[] = {[REJECTION] = FI_ECONNREFUSED,
				     [DISCONNECTION] = FI_ECONNRESET,
				     [UNREACHABLE] = FI_EHOSTUNREACH};
	struct queue_pair *qp = message->receiver;
	int error = errors[message->step];

	qp->lane.advanced_at_ms = weft_clock_ms();
	if (message->step == RESOLVED) {
		message->step = REQUEST;
		after(probe_delay_ns && !message->request.to.port ? probe_delay_ns()
								  : between(20 * US, 500 * US),
		      travel, message);
		return false;
	}
	if (!error && qp->has_been_told_of_end)
		return false;
	if (message->step == REPLY)
		on_reply(qp, message->sender);
	qp->is_established |= !error;
	qp->has_been_told_of_end |= error;
	*event = (struct weft_lane_event){.type = error ? WEFT_LANE_DOWN : WEFT_LANE_UP,
					  .owner = qp->lane.owner,
					  .lane = &qp->lane,
					  .error = error,
					  .nobody_listens = message->nobody_listens,
					  .private_data = message->request.private_data};
	return true;
}

static bool serve(struct weft_watch *watch, void *result)
{
	struct weft_verbs *verbs = WEFT_CONTAINER(watch, struct weft_verbs, watch);
	struct message *message = WEFT_LIST_FIRST(&verbs->events, struct message, node);
	struct weft_lane_event *event = result;

	if (!message || (verbs->has_notice && one_in(2))) {
		verbs->has_notice = false;
		*event = (struct weft_lane_event){.type = WEFT_LANES_WOKEN};
		return true;
	}
	weft_list_remove(&message->node);
	if (is_void(message, verbs))
		return false;
	if (message->step != REQUEST)
		return serve_lane(message, event);
	*event = (struct weft_lane_event){.type = WEFT_LANE_CONNREQ,
					  .owner = message->listener->base.owner,
					  .connreq = &message->request};
	return true;
}

struct weft_watch *host_next_watch(struct host *host)
{
	WEFT_FOREACH(struct weft_verbs, verbs, &host->ifaces, host_node) {
		verbs->watch.serve = serve;
		if (verbs->has_notice || !weft_list_empty(&verbs->events))
			return &verbs->watch;
	}
	return NULL;
}

void host_bury_events(struct host *host)
{
	WEFT_FOREACH(struct weft_verbs, verbs, &host->ifaces, host_node)
		WEFT_FOREACH(struct message, message, &verbs->events, node) {
			weft_list_remove(&message->node);
			is_void(message, verbs);
		}
}

void host_kill(struct host *host)
{
	host->is_dead = true;
	WEFT_FOREACH(struct listener, listener, &host->listeners, node)
		unbind(&listener->base);
	WEFT_FOREACH(struct weft_verbs, verbs, &host->ifaces, host_node)
		WEFT_FOREACH(struct queue_pair, qp, &verbs->lanes, node)
			close_lane(&qp->lane);
	host_bury_events(host);
}

static enum weft_cause diagnose(struct weft_iface *iface)
{
	WEFT_FOREACH(struct queue_pair, qp, &verbs_of(iface)->lanes, node)
		if (qp->has_lost_queue)
			return WEFT_CAUSE_QUEUE_FAILED;
	return WEFT_CAUSE_NONE;
}

static uint64_t tidy(WEFT_UNUSED struct weft_iface *iface, WEFT_UNUSED uint64_t now_ms)
{
	return WEFT_NEVER;
}

static void add_use(WEFT_UNUSED struct weft_iface *iface, WEFT_UNUSED struct weft_pool_use *use)
{
}

static void destroy(struct weft_iface *iface)
{
	REQUIRE(weft_list_empty(&verbs_of(iface)->lanes), "a lane has outlived its domain");
}

static bool awaits_manager(WEFT_UNUSED struct weft_iface *iface)
{
	return false;
}

const struct weft_transport weft_verbs_transport = {
	.connections = {bind_address, start_listening, unbind, reject, connect_lane, accept_lane,
			close_lane},
	.packets = {.reserve = weft_verbs_reserve, .commit = weft_verbs_commit, .arm = nic_arm},
	.wake = {nic_heard, nic_ask, nic_receipt, nic_wake},
	.destroy = destroy,
	.network = &(const struct weft_network_ops){nic_flush, nic_keepalive, nic_hasten, diagnose,
						    add_use},
	.nic = &(const struct weft_nic_ops){nic_post, nic_lacks_credit, nic_was_accessed,
					    nic_expected_psn, is_called, tidy, awaits_manager},
	.salvage = &sim_salvage_ops,
};
