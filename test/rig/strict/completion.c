/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Completion queues. Every poll moves all that the device has into a list of the layer's, where
 * completions can be counted and erased. They take effect only when the program gets them.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "strict.h"

#define GARBAGE 0xa5
#define ENTRY_SIZE 64

struct completion {
	struct weft_list node;
	struct ibv_wc entry;
	struct strict_qp *qp; /* NULL once that is destroyed. */
	uint64_t send_position; /* 0 for a receive. */
};

/* The opcode is that of the other queue, which misleads most. */
static void scramble(struct ibv_wc *entry, bool is_send)
{
	struct ibv_wc valid = *entry;

	memset(entry, GARBAGE, sizeof(*entry));
	entry->opcode = is_send ? IBV_WC_RECV : IBV_WC_SEND;
	entry->wr_id = valid.wr_id;
	entry->status = valid.status;
	entry->qp_num = valid.qp_num;
	entry->vendor_err = valid.vendor_err;
}

static uint64_t blame_for(struct strict_qp *qp, const struct strict_request *refused)
{
	WEFT_FOREACH(struct strict_request, request, &qp->sends, node)
		if (strict_profile()->blames_oldest && request->position > qp->completed)
			return request->wr_id;
	return refused->wr_id;
}

static void take(struct strict_cq *cq, const struct ibv_wc *entry)
{
	struct strict_qp *qp = strict_get(STRICT_QP, entry->qp_num);
	struct strict_request *send = strict_request_find(&qp->sends, entry->wr_id);
	struct strict_request *request =
		send ? send : strict_request_find(&qp->receives->requests, entry->wr_id);
	struct completion *completion = strict_allocate(sizeof(*completion));

	STRICT_REQUIRE(request, "the layer follows only ibv_post_send and its kin",
		       "queue pair %u completes an unknown request", entry->qp_num);
	STRICT_REQUIRE(!strict_profile()->iwarp || entry->status != IBV_WC_RNR_RETRY_EXC_ERR,
		       "iWARP ends the connection, and does not retry",
		       "a send found no receive posted");
	*completion =
		(struct completion){.entry = *entry, .qp = qp, .send_position = request->position};
	completion->entry.wr_id = send && entry->status == IBV_WC_REM_ACCESS_ERR
					  ? blame_for(qp, send)
					  : request->wr_id;
	qp->completed = send ? send->position : qp->completed;
	if (entry->status != IBV_WC_SUCCESS)
		scramble(&completion->entry, send);
	if (!send)
		strict_request_free(request);
	weft_list_append(&cq->waiting, &completion->node);
	cq->waiting_count++;
}

static void collect(struct strict_cq *cq)
{
	struct ibv_wc entry;

	while (strict_device.poll_cq(cq->cq, 1, &entry) == 1) {
		take(cq, &entry);
		STRICT_REQUIRE(cq->waiting_count <= cq->cq->cqe,
			       "a real one is unusable from then on",
			       "a completion queue of %d is overrun", cq->cq->cqe);
	}
}

static void release_slots(struct completion *completion)
{
	struct strict_qp *qp = completion->qp;

	if (qp && completion->send_position) {
		strict_sends_reap(qp, completion->send_position);
	} else if (qp) {
		qp->receives->reaped++;
		qp->must_hear_first = false;
	}
	completion->qp = NULL;
}

static void discard(struct strict_cq *cq, struct completion *completion)
{
	weft_list_remove(&completion->node);
	cq->waiting_count--;
	free(completion);
}

int strict_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *completions)
{
	STRICT_LOCKED;
	struct strict_cq *record = strict_get(STRICT_CQ, (uintptr_t)cq);
	int polled = 0;

	collect(record);
	if (record->fails || record->is_silent)
		return record->fails ? -1 : 0;
	/* Empty polls do not count, since their number is a matter of timing. */
	if (record->waiting_count && strict_fails("ibv_poll_cq"))
		return -1;
	WEFT_FOREACH(struct completion, completion, &record->waiting, node)
		if (completion->qp && completion->qp->late_until_ms)
			completion->qp->hides_receives = strict_is_late(completion->qp);
	WEFT_LIST_FOREACH(node, &record->waiting) {
		struct completion *completion = WEFT_CONTAINER(node, struct completion, node);

		if (polled == count)
			break;
		if (!completion->send_position && completion->qp && completion->qp->hides_receives)
			continue;
		completions[polled++] = completion->entry;
		release_slots(completion);
		discard(record, completion);
	}
	return polled;
}

void strict_cq_orphan(struct ibv_cq *cq, const struct strict_qp *qp)
{
	struct strict_cq *record = strict_get(STRICT_CQ, (uintptr_t)cq);

	STRICT_REQUIRE(!record->is_being_polled,
		       "the driver would wait for the lock of its own poll",
		       "a queue pair ends before ibv_end_poll");
	collect(record);
	WEFT_LIST_FOREACH(node, &record->waiting) {
		struct completion *completion = WEFT_CONTAINER(node, struct completion, node);

		if (completion->qp != qp)
			continue;
		release_slots(completion);
		if (strict_profile()->erases_completions)
			discard(record, completion);
	}
}

int strict_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	return strict_fails("ibv_req_notify_cq") ? errno
						 : strict_device.req_notify_cq(cq, solicited_only);
}

static bool charge_for(struct ibv_context *context, int size, struct ibv_mr **charge)
{
	return strict_charge(context, strict_ring_size((size_t)size + 1, ENTRY_SIZE), charge);
}

/* The device's queue has an entry to spare, so that an overrun leaves evidence. */
struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *cq_context,
			     struct ibv_comp_channel *channel, int vector)
{
	struct strict_cq *record;
	struct ibv_mr *charge;
	struct ibv_cq *cq;

	if (strict_fails(__func__) || !charge_for(context, size, &charge))
		return NULL;
	cq = STRICT_REAL_ON(context, ibv_create_cq, context, size + 1, cq_context, channel, vector);
	if (!cq) {
		strict_refund(charge);
		return NULL;
	}
	cq->cqe = size;
	record = strict_track(STRICT_CQ, (uintptr_t)cq, sizeof(*record));
	record->cq = strict_latest.cq = cq;
	record->charge = charge;
	weft_list_init(&record->waiting);
	return cq;
}

int ibv_resize_cq(struct ibv_cq *cq, int size)
{
	STRICT_LOCKED;
	struct strict_cq *record = strict_get(STRICT_CQ, (uintptr_t)cq);
	struct ibv_mr *charge;
	int error;

	STRICT_REQUIRE(!strict_profile()->loses_cq_in_resizing, "if that fails, bnxt_re unmaps it",
		       "a completion queue is resized");
	collect(record);
	if (strict_fails(__func__) || !charge_for(cq->context, size, &charge))
		return errno;
	error = STRICT_REAL(ibv_resize_cq, cq, size + 1);
	strict_refund(error ? charge : record->charge);
	if (error)
		return error;
	record->charge = charge;
	cq->cqe = size;
	return 0;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	STRICT_LOCKED;
	struct strict_cq *record = strict_get(STRICT_CQ, (uintptr_t)cq);
	int error;

	strict_require_acknowledged(cq, __func__);
	error = strict_fails(__func__) ? errno : STRICT_REAL(ibv_destroy_cq, cq);
	if (error)
		return error;
	WEFT_LIST_FOREACH(node, &record->waiting)
		discard(record, WEFT_CONTAINER(node, struct completion, node));
	strict_refund(record->charge);
	strict_forget(record);
	return 0;
}
