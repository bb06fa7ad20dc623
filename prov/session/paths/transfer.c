/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Cuts a transfer into pieces. Those of a striped one go to whichever lane has room in its window.
 * A window grows with what its lane has moved lately, so all lanes finish at about the same time.
 */
#include "weft/session/transfer.h"

#include "../internal.h"

/* The fastest lane's window is this part of the transfer, within bounds. */
#define WINDOWS_PER_TRANSFER 4
#define SMALLEST_WINDOW (256 * WEFT_KIB)
#define LARGEST_WINDOW (4 * WEFT_MIB)

#define PIECES_PER_WINDOW 4
#define WINDOWS_REMEMBERED 16

/* Every lane gets this part of a window more than it has earned, or it could never earn more. */
#define HEAD_START 8

struct choice {
	struct weft_lane *lane;
	size_t most; /* For one piece. */
};

unsigned weft_session_stripes_for(struct weft_session *session, size_t length)
{
	unsigned rails = 0;

	if (length < WEFT_MIN_STRIPED || !session->rails || !session->iface->ops->nic)
		return 0;
	weft_stripes_want(session);
	WEFT_FOR_STRIPES(stripe, session)
		if (stripe->link.state == WEFT_LINK_UP)
			rails |= 1U << stripe->link.lane->iface->rail;
	return rails;
}

/* Those for which the peer has given a key. The session's own comes first in any case. */
static size_t list_lanes(const struct weft_session *session, const uint32_t *keys,
			 struct weft_lane **lanes)
{
	size_t count = 0;

	lanes[count++] = session->link.lane;
	WEFT_FOR_STRIPES(stripe, session)
		if (stripe->link.state == WEFT_LINK_UP && keys[stripe->link.lane->remote_rail])
			lanes[count++] = stripe->link.lane;
	return count;
}

static size_t most_moved(struct weft_lane *const *lanes, size_t count, size_t window)
{
	size_t most = 1;

	for (size_t i = 0; i < count; i++)
		most = weft_max(most, lanes[i]->moved);
	for (; most > WINDOWS_REMEMBERED * window; most /= 2)
		for (size_t i = 0; i < count; i++)
			lanes[i]->moved /= 2;
	return most;
}

/* The lane with the emptiest window, or none if all are full. */
static struct choice choose(const struct weft_session *session, const uint32_t *keys, size_t length)
{
	struct weft_lane *lanes[1 + WEFT_STRIPE_PLACES];
	size_t count = list_lanes(session, keys, lanes);
	size_t full =
		weft_min(weft_max(length / WINDOWS_PER_TRANSFER, SMALLEST_WINDOW), LARGEST_WINDOW);
	size_t most = most_moved(lanes, count, full), best_window = 1, best_load = 1;
	struct choice best = {0};

	for (size_t i = 0; i < count; i++) {
		size_t earned = most > full ? full * lanes[i]->moved / most : full;
		size_t window = weft_min(earned + full / HEAD_START, full);

		if (lanes[i]->in_flight * best_window >= best_load * window)
			continue;
		best = (struct choice){lanes[i],
				       weft_align_up(window / PIECES_PER_WINDOW, WEFT_KIB)};
		best_window = window;
		best_load = lanes[i]->in_flight;
	}
	return best;
}

/* As far as both buffers are contiguous. Its length is the caller's to fill in. */
static size_t next_piece(const struct weft_transfer *transfer, struct weft_wr *wr)
{
	const struct weft_rdma *rdma = &transfer->rdma;
	size_t here = *transfer->posted, there = here;
	size_t own = weft_iov_seek(rdma->local, &here);
	size_t peers = weft_iov_seek(&rdma->remote->pieces, &there);
	struct iovec local = rdma->local->iov[own], remote = rdma->remote->pieces.iov[peers];

	*wr = (struct weft_wr){.type = transfer->type,
			       .keeps_order = transfer->keeps_order,
			       .is_to_device = rdma->remote->pieces.gpus[peers],
			       .bytes = (char *)local.iov_base + here,
			       .region = rdma->mrs->count ? rdma->mrs->regions[own] : NULL,
			       .remote_address = (uintptr_t)remote.iov_base + there,
			       .remote_keys = rdma->remote->keys[peers],
			       .completion = transfer->completion};
	return weft_min(weft_min(local.iov_len - here, remote.iov_len - there),
			wr->region ? rdma->length - *transfer->posted : WEFT_SHORT_RMA);
}

static enum weft_progress post_piece(struct weft_session *session,
				     const struct weft_transfer *transfer)
{
	struct choice choice = {session->link.lane, SIZE_MAX};
	struct weft_wr wr;
	size_t length = next_piece(transfer, &wr);

	if (transfer->is_striped && weft_lane_ops(choice.lane)->nic)
		choice = choose(session, wr.remote_keys, transfer->rdma.length);
	if (!choice.lane)
		return WEFT_BUSY;
	wr.length = (uint32_t)weft_min(weft_min(length, choice.most),
				       weft_lane_caps(choice.lane)->max_transfer);
	wr.more = !transfer->is_striped &&
		  (transfer->more || *transfer->posted + wr.length < transfer->rdma.length);
	int status = weft_session_post(session, choice.lane, &wr);
	if (status == -FI_EAGAIN)
		return choice.lane == session->link.lane ? WEFT_NO_ROOM : WEFT_BUSY;
	if (status) {
		transfer->completion->status = WEFT_NO_KEY;
	} else {
		transfer->completion->count++;
		*transfer->posted += wr.length;
	}
	return WEFT_DONE;
}

enum weft_progress weft_session_transfer(struct weft_session *session,
					 const struct weft_transfer *transfer)
{
	enum weft_progress progress = WEFT_DONE;

	/* The peer may have closed the lane by now, and a write to that would be in doubt. */
	if (weft_session_peer_parks(session) && transfer->type == WEFT_WR_WRITE &&
	    *transfer->posted < transfer->rdma.length)
		return WEFT_WAIT;
	while (progress == WEFT_DONE && *transfer->posted < transfer->rdma.length &&
	       !transfer->completion->status.error)
		progress = post_piece(session, transfer);
	return progress;
}

int weft_session_touch(struct weft_session *session, bool keeps_order,
		       struct weft_completion *completion)
{
	struct weft_wr wr = {.type = WEFT_WR_READ,
			     .keeps_order = keeps_order,
			     .is_to_key_table = true,
			     .length = 1,
			     .remote_address = session->flush_address.address,
			     .remote_keys = session->flush_address.keys,
			     .completion = completion};

	return weft_lane_post(session->link.lane, &wr);
}
