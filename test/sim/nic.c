/* SPDX-License-Identifier: BSD-2-Clause */
/* Queue pairs. A request is delivered, then acknowledged, and then reaped by a poll. */
#include <stdlib.h>

#include "network.h"

#define RETRY_INTERVAL (130 * MS)
#define HASTY_TIMEOUT (900 * MS)
#define UNSIGNALLED_IN_A_ROW 8
#define OVERDRAFT 32

struct arrival {
	struct weft_list node;
	size_t length;
	_Alignas(WEFT_PACKET_ALIGNMENT) char bytes[];
};

/* Its bytes must last until the caller of the poll has dealt with them. */
static struct arrival *last_taken;

void (*ambush)(unsigned from, unsigned to);

static void move(void *subject);

void nic_notify(struct weft_verbs *verbs, bool is_urgent)
{
	if (!verbs->is_armed && !is_urgent)
		return;
	verbs->is_armed = false;
	verbs->has_notice = true;
	verbs->host->wake(verbs->host);
}

static void give_work(struct queue_pair *qp, bool is_urgent)
{
	weft_list_include(&qp->verbs->busy_lanes, &qp->busy_node);
	nic_notify(qp->verbs, is_urgent);
}

void queue_pair_stop(struct queue_pair *qp, bool tells)
{
	if (qp->state == QP_STOPPED)
		return;
	qp->state = QP_STOPPED;
	qp->has_failure_to_tell = tells;
	if (tells)
		give_work(qp, true);
}

void nic_lose_queue(struct weft_verbs *verbs)
{
	WEFT_FOREACH(struct queue_pair, qp, &verbs->lanes, node) {
		weft_list_init(&qp->arrivals);
		qp->has_lost_queue = true;
		if (qp->state == QP_READY)
			queue_pair_stop(qp, true);
	}
}

static void keep_moving(struct queue_pair *qp, uint64_t delay_ns)
{
	if (qp->state == QP_STOPPED)
		return;
	if (!qp->is_moving)
		after(delay_ns, move, qp);
	qp->is_moving = true;
}

static uint64_t latency(void)
{
	return one_in(50) ? between(MS, 20 * MS) : between(2 * US, 100 * US);
}

static uint32_t packets_of(const struct request *request)
{
	return (uint32_t)weft_max((request->wr.length + MTU - 1) / MTU, 1);
}

static void receive_send(struct queue_pair *qp, const struct request *request)
{
	struct arrival *arrival = allocate(sizeof(*arrival) + request->wr.length);

	arrival->length = request->wr.length;
	memcpy(arrival->bytes, request->copy, arrival->length);
	weft_list_append(&qp->arrivals, &arrival->node);
	give_work(qp, request->is_solicited);
}

static void receive_note(struct queue_pair *qp, const struct request *request)
{
	qp->owes_receipt |= request->note == QUESTION;
	if (request->note == RECEIPT) {
		qp->question = NULL;
		qp->receipts++;
	}
	if (request->note != KEEPALIVE || request->is_solicited)
		give_work(qp, request->is_solicited);
}

/* A write lands packet by packet. Returns false if the responder refuses it. */
static bool access_memory(struct queue_pair *responder, struct request *request, uint32_t packets)
{
	const struct weft_wr *wr = &request->wr;
	bool is_write = wr->type == WEFT_WR_WRITE;
	char *memory =
		host_memory(responder->verbs->host, request->key, wr->remote_address, wr->length,
			    is_write ? WEFT_ACCESS_REMOTE_WRITE : WEFT_ACCESS_REMOTE_READ);
	size_t from = (size_t)request->packets_done * MTU;

	if (memory && is_write)
		memcpy(memory + from, request->copy + from,
		       weft_min((size_t)packets * MTU, wr->length - from));
	else if (memory)
		memcpy(request->copy, memory, wr->length);
	responder->was_accessed = true;
	return memory;
}

static void deliver(struct queue_pair *qp)
{
	struct request *request = qp->undelivered;
	uint32_t left = packets_of(request) - request->packets_done;
	uint32_t packets =
		request->wr.type == WEFT_WR_WRITE && one_in(3) ? (uint32_t)between(1, left) : left;

	if (request->wr.type != WEFT_WR_SEND && !access_memory(qp->peer, request, packets)) {
		qp->refused = request;
		queue_pair_stop(qp->peer, true);
		return;
	}
	if (request->note)
		receive_note(qp->peer, request);
	else if (request->wr.type == WEFT_WR_SEND)
		receive_send(qp->peer, request);
	else if (request->is_solicited)
		give_work(qp->peer, true);
	qp->peer->expected_psn += packets;
	request->packets_done += packets;
	if (packets == left)
		qp->undelivered = request->next;
}

static void acknowledge(struct queue_pair *qp)
{
	for (; qp->unacked && qp->unacked != qp->undelivered; qp->unacked = qp->unacked->next)
		if (qp->unacked->is_signalled)
			give_work(qp, false);
	if (qp->peer->credits_owed) {
		qp->credits += qp->peer->credits_owed;
		qp->peer->credits_owed = 0;
		give_work(qp, false);
	}
	if (qp->refused)
		queue_pair_stop(qp, true);
}

static void spring_ambush(const struct queue_pair *qp)
{
	void (*spring)(unsigned from, unsigned to) = ambush;

	ambush = NULL;
	spring(qp->verbs->host->number, qp->peer->verbs->host->number);
}

/* What was on the wire when its sender stopped may still land. */
static void move(void *subject)
{
	struct queue_pair *qp = subject, *peer = qp->peer;
	bool goes_out = peer && peer->state == QP_READY &&
			is_reachable(qp->verbs, peer->verbs->host->number);
	bool comes_back = peer && (peer->state == QP_READY || qp->refused) &&
			  is_reachable(peer->verbs, qp->verbs->host->number);
	uint64_t count = between(1, 6);

	qp->is_moving = false;
	for (; goes_out && count && qp->undelivered && !qp->refused; count--) {
		deliver(qp);
		if (ambush && qp->undelivered && one_in(2)) {
			spring_ambush(qp);
			break;
		}
	}
	if (qp->state == QP_STOPPED)
		return;
	if (comes_back && (goes_out || qp->refused || !qp->unacked)) {
		qp->waiting_since_ns = sim_now_ns;
		if (!one_in(3))
			acknowledge(qp);
	}
	if (qp->unacked && sim_now_ns - qp->waiting_since_ns > HASTY_TIMEOUT << qp->is_patient) {
		qp->has_timed_out = true;
		queue_pair_stop(qp, true);
	} else if (qp->unacked || (peer && peer->credits_owed && peer->state == QP_READY)) {
		keep_moving(qp, comes_back && goes_out ? latency() : RETRY_INTERVAL);
	}
}

static struct request *post(struct queue_pair *qp, const struct weft_wr *wr)
{
	struct request *request = allocate(sizeof(*request) + wr->length);

	*request = (struct request){
		.wr = *wr, .copy = (char *)(request + 1), .is_solicited = qp->solicits};
	request->wr.psn = qp->next_psn;
	qp->next_psn += packets_of(request);
	if (wr->type != WEFT_WR_READ && wr->length)
		memcpy(request->copy, wr->bytes, wr->length);
	request->is_signalled = wr->completion || ++qp->unsignalled % UNSIGNALLED_IN_A_ROW == 0;
	if (!qp->unacked)
		qp->waiting_since_ns = sim_now_ns;
	*qp->end = request;
	qp->end = &request->next;
	qp->unreaped = qp->unreaped ? qp->unreaped : request;
	qp->unacked = qp->unacked ? qp->unacked : request;
	qp->undelivered = qp->undelivered ? qp->undelivered : request;
	keep_moving(qp, latency());
	return request;
}

static void post_send(struct queue_pair *qp, struct weft_wr wr)
{
	struct request *request = post(qp, &wr);

	request->wr.bytes = request->copy;
	qp->credits--;
	qp->sent++;
	qp->last_use = ++qp->verbs->uses;
}

static void post_staged(struct weft_verbs *verbs, struct weft_completion *completion)
{
	post_send(verbs->corked, (struct weft_wr){.bytes = verbs->staging,
						  .length = (uint32_t)verbs->staged,
						  .completion = completion});
	verbs->corked = NULL;
	verbs->staged = 0;
}

void nic_flush(struct weft_iface *iface)
{
	if (verbs_of(iface)->corked)
		post_staged(verbs_of(iface), NULL);
}

bool weft_verbs_reserve(struct weft_lane *lane, size_t length, struct weft_packet *packet)
{
	struct queue_pair *qp = queue_pair_of(lane);
	struct weft_verbs *verbs = qp->verbs;
	size_t offset = weft_align_up(verbs->staged, WEFT_PACKET_ALIGNMENT);

	REQUIRE(lane->owner && qp->state != QP_CALLING,
		"a packet is sent on a lane that is not ready");
	if (verbs->corked != qp ||
	    offset + sizeof(struct weft_header) + length > sizeof(verbs->staging))
		nic_flush(&verbs->iface);
	if (qp->state != QP_READY || qp->credits <= 0)
		return false;
	packet->header = (void *)(verbs->staging + (verbs->corked ? offset : 0));
	packet->payload = packet->header + 1;
	return true;
}

void weft_verbs_commit(struct weft_lane *lane, size_t length, bool more,
		       struct weft_completion *completion)
{
	struct weft_verbs *verbs = queue_pair_of(lane)->verbs;

	verbs->staged = weft_align_up(verbs->staged, WEFT_PACKET_ALIGNMENT) +
			sizeof(struct weft_header) + length;
	verbs->corked = queue_pair_of(lane);
	if (!more || completion)
		post_staged(verbs, completion);
}

bool weft_verbs_send_inline(WEFT_UNUSED struct weft_lane *lane,
			    WEFT_UNUSED const struct weft_header *header,
			    WEFT_UNUSED const void *payload, WEFT_UNUSED size_t length)
{
	return false;
}

static size_t requests_in_flight(const struct queue_pair *qp)
{
	size_t count = 0;

	for (const struct request *request = qp->unreaped; request; request = request->next)
		count += request->is_signalled;
	return count;
}

int nic_post(struct weft_lane *lane, const struct weft_wr *wr)
{
	struct queue_pair *qp = queue_pair_of(lane);
	bool is_send = wr->type == WEFT_WR_SEND;

	nic_flush(lane->iface);
	if (!is_send &&
	    (!wr->remote_keys[lane->remote_rail] ||
	     (wr->type == WEFT_WR_WRITE && !lane->flush_address->keys[lane->remote_rail])))
		return -FI_ENOKEY;
	if (qp->state != QP_READY || (is_send ? qp->credits <= 0 : requests_in_flight(qp) >= 16))
		return -FI_EAGAIN;
	if (is_send) {
		post_send(qp, *wr);
		return 0;
	}
	post(qp, wr)->key = wr->remote_keys[lane->remote_rail];
	qp->last_use = ++qp->verbs->uses;
	lane->in_flight += wr->length;
	return 0;
}

static struct request *post_note(struct queue_pair *qp, enum note note)
{
	nic_flush(qp->lane.iface);
	struct request *request = post(qp, &(struct weft_wr){0});
	request->note = note;
	return request;
}

void nic_keepalive(struct weft_lane *lane, bool is_awaited)
{
	struct queue_pair *qp = queue_pair_of(lane);

	if (!is_awaited)
		return;
	nic_flush(lane->iface);
	if (qp->state == QP_READY && !qp->unacked)
		post_note(qp, KEEPALIVE);
}

uint32_t nic_heard(const struct weft_lane *lane)
{
	return queue_pair_of(lane)->taken + queue_pair_of(lane)->receipts;
}

void nic_ask(struct weft_lane *lane)
{
	struct queue_pair *qp = queue_pair_of(lane);

	REQUIRE(!qp->question, "a peer is asked again before it has answered");
	struct request *question = post_note(qp, QUESTION);
	question->is_signalled = true;
	qp->question = question;
}

enum weft_receipt nic_receipt(struct weft_lane *lane)
{
	const struct queue_pair *qp = queue_pair_of(lane);

	if (!qp->question)
		return WEFT_RECEIPT_GIVEN;
	return qp->unreaped && (int32_t)(qp->unreaped->wr.psn - qp->question->wr.psn) <= 0
		       ? WEFT_RECEIPT_NOT_DUE
		       : WEFT_RECEIPT_DUE;
}

void nic_wake(struct weft_lane *lane, WEFT_UNUSED uint16_t listening_port)
{
	post_note(queue_pair_of(lane), KEEPALIVE)->is_solicited = true;
}

bool nic_lacks_credit(const struct weft_lane *lane)
{
	return queue_pair_of(lane)->credits <= 0;
}

void nic_hasten(struct weft_lane *lane, WEFT_UNUSED uint16_t listening_port)
{
	struct queue_pair *qp = queue_pair_of(lane);

	qp->solicits = true;
	if (qp->credits <= 0)
		qp->credits = OVERDRAFT;
}

bool nic_arm(struct weft_iface *iface)
{
	return verbs_of(iface)->is_armed = true;
}

bool weft_verbs_poll(struct weft_verbs *verbs)
{
	return !weft_list_empty(&verbs->busy_lanes);
}

bool weft_verbs_has_work(const struct weft_verbs *verbs)
{
	return !weft_list_empty(&verbs->busy_lanes);
}

const struct weft_header *weft_verbs_next_packet(WEFT_UNUSED struct weft_verbs *verbs,
						 WEFT_UNUSED struct weft_lane **lane)
{
	return NULL;
}

/* Only a completion shows that the requests before it are done. */
static bool reap(struct queue_pair *qp, struct weft_work *work)
{
	for (struct request *request = qp->unreaped; request != qp->unacked;
	     request = request->next) {
		const struct weft_wr *wr = &request->wr;

		if (!request->is_signalled)
			continue;
		qp->unreaped = request->next;
		qp->has_delivered = true;
		if (!wr->completion)
			continue;
		if (wr->type == WEFT_WR_READ && wr->bytes)
			memcpy(wr->bytes, request->copy, wr->length);
		if (wr->type != WEFT_WR_SEND) {
			qp->lane.in_flight -= wr->length;
			qp->lane.moved += wr->length;
		}
		*work = (struct weft_work){.type = WEFT_WORK_DONE, .completion = wr->completion};
		return true;
	}
	return false;
}

static bool take_arrival(struct queue_pair *qp, struct weft_work *work)
{
	free(last_taken);
	last_taken = WEFT_LIST_FIRST(&qp->arrivals, struct arrival, node);
	if (!last_taken)
		return false;
	weft_list_remove(&last_taken->node);
	qp->taken++;
	qp->last_use = ++qp->verbs->uses;
	qp->credits_owed++;
	keep_moving(qp->peer, latency());
	*work = (struct weft_work){.type = WEFT_WORK_RECEIVED,
				   .lane = &qp->lane,
				   .bytes = {last_taken->bytes, last_taken->length}};
	return true;
}

bool weft_verbs_next_work(struct weft_verbs *verbs, struct weft_work *work)
{
	struct queue_pair *qp;

	while ((qp = WEFT_LIST_FIRST(&verbs->busy_lanes, struct queue_pair, busy_node))) {
		if (qp->lane.owner && (reap(qp, work) || take_arrival(qp, work)))
			return true;
		if (qp->owes_receipt && qp->state == QP_READY)
			post_note(qp, RECEIPT);
		qp->owes_receipt = false;
		weft_list_remove(&qp->busy_node);
		*work = (struct weft_work){.type = WEFT_WORK_FAILED, .lane = &qp->lane};
		if (qp->has_failure_to_tell) {
			qp->has_failure_to_tell = false;
			return true;
		}
	}
	return false;
}

void weft_verbs_recycle(WEFT_UNUSED struct weft_verbs *verbs)
{
}

void weft_verbs_stall(WEFT_UNUSED struct weft_lane *lane, WEFT_UNUSED const void *start,
		      WEFT_UNUSED const void *end)
{
	fail("a lane has stalled, although memory is plentiful");
}

bool weft_verbs_drained(WEFT_UNUSED const struct weft_verbs *verbs)
{
	return true;
}

size_t weft_verbs_polls_to_drain(WEFT_UNUSED const struct weft_verbs *verbs)
{
	return 1;
}

static struct weft_lane_counters counters(const struct weft_lane *lane)
{
	const struct queue_pair *qp = queue_pair_of(lane);
	uint32_t oldest = qp->unreaped ? qp->unreaped->wr.psn : qp->next_psn;

	return (struct weft_lane_counters){.sent = qp->sent,
					   .taken = qp->taken,
					   .has_delivered = qp->has_delivered,
					   .has_timed_out = qp->has_timed_out,
					   .last_use = qp->last_use,
					   .window = {oldest, qp->next_psn - oldest, MTU}};
}

bool nic_was_accessed(struct weft_lane *lane)
{
	struct queue_pair *qp = queue_pair_of(lane);

	if (!qp->was_accessed || !qp->verbs->host->tells_psn)
		return false;
	qp->was_accessed = false;
	qp->last_use = ++qp->verbs->uses;
	return true;
}

/* Packets may still arrive after the first call. */
static bool stop(struct weft_lane *lane)
{
	struct queue_pair *qp = queue_pair_of(lane);

	nic_flush(lane->iface);
	if (!qp->is_stopping && one_in(2)) {
		qp->is_stopping = true;
		return false;
	}
	queue_pair_stop(qp, false);
	return true;
}

/* The requester knows of a refusal only if that is what has stopped it. */
static enum weft_wr_outcome outcome_of(const struct queue_pair *qp, const struct request *request)
{
	if (nics_hide_refusals || !qp->refused || qp->unacked != qp->refused)
		return WEFT_WR_IN_DOUBT;
	if (request == qp->refused)
		return WEFT_WR_REFUSED;
	return (int32_t)(request->wr.psn - qp->refused->wr.psn) < 0 ? WEFT_WR_LANDED
								    : WEFT_WR_NOT_DONE;
}

static bool salvage(const struct weft_lane *lane, struct weft_salvage_cursor *cursor,
		    struct weft_wr *wr)
{
	const struct queue_pair *qp = queue_pair_of(lane);
	uint32_t place = 0;

	for (const struct request *request = qp->unreaped; request; request = request->next) {
		if (place++ < cursor->done || request->note)
			continue;
		cursor->done = place;
		*wr = request->wr;
		wr->outcome = outcome_of(qp, request);
		return true;
	}
	return false;
}

uint32_t nic_expected_psn(struct weft_lane *lane)
{
	const struct queue_pair *qp = queue_pair_of(lane);

	REQUIRE(qp->state == QP_STOPPED,
		"a lane that still takes packets is asked which have come");
	return qp->verbs->host->tells_psn ? qp->expected_psn & WEFT_PSN_MASK : WEFT_UNKNOWN_PSN;
}

const struct weft_salvage_ops sim_salvage_ops = {counters, stop, salvage, nic_post};
