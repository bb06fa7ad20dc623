/* SPDX-License-Identifier: BSD-2-Clause */
/* Creates queue pairs as large as the device, and the limit on locked memory, allow. */
#include <limits.h>

#include "internal.h"
#include "weft/base/memlock.h"

struct send_queue {
	uint32_t depth, max_inline;
};

/* On mlx5 the driver pins 64 KiB for the first, and one page for the second. */
static const struct send_queue roomy = {128, 220}, frugal = {16, 60};

/* So roomy queues take an eighth of the limit at most. It is the process's, and so is the count. */
#define LIMIT_PER_ROOMY_QUEUE (512 * WEFT_KIB)
static atomic_size_t roomy_queues;

static bool takes_inline(const struct weft_verbs *verbs, uint32_t length)
{
	struct ibv_qp_init_attr attr = {.qp_type = IBV_QPT_RC,
					.send_cq = verbs->cq,
					.recv_cq = verbs->cq,
					.cap = {.max_send_wr = 1,
						.max_recv_wr = 1,
						.max_send_sge = 1,
						.max_recv_sge = 1,
						.max_inline_data = length}};

	errno = EINVAL; /* bnxt_re sets none. */
	struct ibv_qp *qp = ibv_create_qp(verbs->md->pd, &attr);
	if (qp)
		ibv_destroy_qp(qp);
	return qp;
}

/* A device does not say how much it takes inline, but refuses a queue pair that asks for more. */
static uint32_t search_inline_limit(const struct weft_verbs *verbs, bool *certain)
{
	uint32_t taken = 0, refused = roomy.max_inline + 1;

	for (uint32_t length = roomy.max_inline; length > taken; length = (taken + refused) / 2) {
		if (takes_inline(verbs, length)) {
			taken = length;
		} else {
			refused = length;
			*certain &= errno == EINVAL;
		}
	}
	return taken;
}

/* Each try is a command to the firmware, so the answer is kept for the next adapter of the model.
 */
uint32_t weft_verbs_find_inline_limit(const struct weft_verbs *verbs)
{
	static _Atomic uint64_t model_and_limit;
	const struct ibv_device_attr *device = &verbs->md->device;
	uint64_t model = (uint64_t)device->vendor_id << 32 | device->vendor_part_id;
	uint64_t known = model_and_limit;
	bool certain = true;

	if (known && known >> CHAR_BIT == model)
		return (uint8_t)known;
	uint32_t limit = search_inline_limit(verbs, &certain);
	if (certain)
		model_and_limit = model << CHAR_BIT | limit;
	return limit;
}

static bool try_size(struct weft_qp *qp, enum ibv_qp_type type, uint32_t rq_size,
		     struct send_queue size)
{
	struct weft_verbs *verbs = qp->lane->verbs;
	struct ibv_qp_init_attr attr = {
		.qp_context = qp,
		.qp_type = type,
		.send_cq = verbs->cq,
		.recv_cq = verbs->cq,
		.srq = rq_size ? NULL : verbs->srq.srq,
		.cap = {.max_recv_wr = rq_size, .max_send_sge = 1, .max_recv_sge = 1}};

	attr.cap.max_send_wr = (uint32_t)weft_min(size.depth, (size_t)verbs->md->device.max_qp_wr);
	/* On iWARP the last send may need a read behind it. */
	qp->depth = attr.cap.max_send_wr - verbs->md->is_iwarp;
	attr.cap.max_inline_data = (uint32_t)weft_min(size.max_inline, verbs->max_inline);
	qp->ibv = weft_verbs_create_qp(&verbs->domain, qp->lane->id, &attr);
	qp->extended = qp->ibv && verbs->domain.extends_sends ? ibv_qp_to_qp_ex(qp->ibv) : NULL;
	qp->max_inline = attr.cap.max_inline_data;
	return qp->ibv;
}

int weft_qp_create(struct weft_qp *qp, enum ibv_qp_type type, uint32_t rq_size)
{
	qp->is_roomy = roomy_queues < weft_memlock_limit() / LIMIT_PER_ROOMY_QUEUE &&
		       try_size(qp, type, rq_size, roomy);
	roomy_queues += qp->is_roomy;
	if (qp->is_roomy || try_size(qp, type, rq_size, frugal) ||
	    (weft_verbs_make_room(qp->lane->verbs->md) && try_size(qp, type, rq_size, frugal)))
		return 0;
	return weft_verbs_cannot_create("a queue pair");
}

void weft_qp_destroy(struct weft_qp *qp)
{
	struct weft_verbs_md *md = qp->lane->verbs->md;

	pthread_mutex_lock(&md->event_mutex);
	ibv_destroy_qp(qp->ibv);
	weft_list_remove(&qp->event_node);
	pthread_mutex_unlock(&md->event_mutex);
	roomy_queues -= qp->is_roomy;
}
