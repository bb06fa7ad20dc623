/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Without FI_MR_ALLOCATED a program may replace a region's pages, and for a moment its NIC still
 * finds the old ones. The region's standing shows that before the program can tell anyone. So an
 * operation is sound if a look at the standing, at any time after it was posted, finds its bytes in
 * place. That *check* travels beside it, and costs no round trip.
 */
#include "internal.h"

#define rma_of(pointer, member) WEFT_CONTAINER(pointer, struct weft_rma, direct.check.member)

/* One that has met old pages is done again, so nothing that it vouches for may be on its way. */
bool weft_rdma_can_check(const struct weft_rma *rma)
{
	return rma->header.iov_count == 1 && !(rma->request.flags & FI_REMOTE_CQ_DATA) &&
	       !weft_session_ep(rma->request.session)->attr.orders_rma;
}

void weft_rdma_plan_check(struct weft_rma *rma, const struct weft_known_key *known)
{
	struct weft_check *check = &rma->direct.check;
	uint64_t start = known->entry.start.address;
	uint64_t offset =
		weft_key_entry_alias(&known->entry, rma->targets) - start + start % WEFT_LOSS_BLOCK;

	check->step = WEFT_CHECK_PLANNED;
	check->place = weft_known_key_place(known);
	check->place.address += offsetof(struct weft_key_entry, standing);
	check->veiled_address = known->veiled_address;
	check->first_block = (uint32_t)(offset / WEFT_LOSS_BLOCK);
	check->last_block = (uint32_t)((offset + rma->targets->length - 1) / WEFT_LOSS_BLOCK);
}

static void conclude(struct weft_rma *rma, enum weft_check_step step)
{
	rma->direct.check.step = step;
	weft_complete(&rma->request.completion, WEFT_SUCCESS);
}

/* An entry with another address belongs to a later region, so ours was closed in good order. */
static void on_answer(struct weft_completion *completion)
{
	struct weft_rma *rma = rma_of(completion, completion);
	struct weft_check *check = &rma->direct.check;
	struct weft_standing standing = check->answer.standing;

	if (completion->status.error) {
		conclude(rma, WEFT_CHECK_UNANSWERED);
	} else if (check->answer.veiled_address != check->veiled_address) {
		conclude(rma, WEFT_CHECK_NEEDLESS);
	} else if (standing.state == WEFT_UNSETTLED) {
		weft_session_enqueue(rma->request.session, WEFT_Q_LOOKUP, &check->pending);
		weft_session_schedule(rma->request.session);
	} else {
		conclude(rma, check->first_block < standing.lost_to &&
					      check->last_block >= standing.lost_from
				      ? WEFT_CHECK_FAILED
				      : WEFT_CHECK_NEEDLESS);
	}
}

static enum weft_progress ask(struct weft_session *session, struct weft_pending *pending)
{
	struct weft_rma *rma = rma_of(pending, pending);
	struct weft_check *check = &rma->direct.check;
	struct weft_wr read = {.type = WEFT_WR_READ,
			       .is_to_key_table = true,
			       .length = sizeof(check->answer),
			       .bytes = &check->answer,
			       .remote_address = check->place.address,
			       .remote_keys = check->place.keys,
			       .completion = &check->completion};

	check->completion = (struct weft_completion){.count = 1, .done = on_answer};
	int status = weft_lane_post(weft_session_lane(session), &read);
	if (status == -FI_EAGAIN)
		return WEFT_NO_ROOM;
	weft_list_remove(&pending->node);
	if (!status)
		return WEFT_DONE;
	conclude(rma, WEFT_CHECK_UNANSWERED);
	/* The operation may be back in its queue, and only a full lane has that flushed again. */
	return WEFT_NO_ROOM;
}

void weft_rdma_start_check(struct weft_rma *rma)
{
	struct weft_check *check = &rma->direct.check;

	check->step = WEFT_CHECK_STARTED;
	check->pending = (struct weft_pending){.progress = ask, .cancel = weft_rdma_leave_queue};
	weft_list_init(&check->pending.node);
	rma->request.completion.count++;
	weft_session_enqueue(rma->request.session, WEFT_Q_LOOKUP, &check->pending);
}

struct weft_failure weft_rdma_end_check(struct weft_rma *rma)
{
	struct weft_check *check = &rma->direct.check;
	enum weft_check_step step = check->step;
	bool may_repeat =
		rma->request.flags & FI_READ ||
		weft_session_local(rma->request.session)->sessions->settings->repeat_writes;

	check->step = WEFT_CHECK_NEEDLESS;
	if (step == WEFT_CHECK_STARTED)
		weft_list_remove(&check->pending.node);
	if (step == WEFT_CHECK_UNANSWERED && !may_repeat)
		return WEFT_IN_DOUBT;
	return step == WEFT_CHECK_UNANSWERED || step == WEFT_CHECK_FAILED ? WEFT_NO_KEY
									  : WEFT_SUCCESS;
}
