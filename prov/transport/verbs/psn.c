/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Packet sequence numbers: the one trace that a peer's reads and writes leave at their target. A
 * responder counts a packet once it has carried that out, and a read as its answer's packets.
 */
#include "internal.h"

#define HALF_OF_PSNS (WEFT_PSN_MASK / 2)

static bool query(struct weft_qp *qp, struct ibv_qp_attr *attr)
{
	return !ibv_query_qp(qp->ibv, attr, IBV_QP_PATH_MTU | IBV_QP_SQ_PSN | IBV_QP_RQ_PSN,
			     &(struct ibv_qp_init_attr){0});
}

static bool are_known(const struct weft_psns *psns)
{
	return psns->mtu != UINT32_MAX;
}

/* The short path takes an inline send for one packet. iWARP has no such numbers. */
void weft_qp_learn_psns(struct weft_qp *qp)
{
	const struct weft_verbs_md *md = qp->lane->verbs->md;
	struct ibv_qp_attr attr = {0};

	if (!md->reconnects || md->is_iwarp || !md->driver->counts_packets || qp->posted ||
	    !query(qp, &attr) || attr.path_mtu < IBV_MTU_256 || attr.path_mtu > IBV_MTU_4096)
		return;
	uint32_t mtu = 256U << (attr.path_mtu - IBV_MTU_256);
	if (mtu >= qp->max_inline)
		qp->psns = (struct weft_psns){
			.mtu = mtu, .first_sent = attr.sq_psn, .first_expected = attr.rq_psn};
}

static uint64_t extra_after(const struct weft_qp *qp, const struct weft_list *contexts,
			    uint32_t last_done)
{
	uint64_t extra = 0;

	WEFT_FOREACH(struct weft_send_context, context, contexts, node)
		if ((int32_t)(context->posted - last_done) > 0)
			extra += weft_extra_packets(&qp->psns, context->request.length);
	return extra;
}

struct weft_psn_window weft_qp_psn_window(const struct weft_qp *qp, uint32_t last_done)
{
	uint64_t size = qp->posted - last_done + extra_after(qp, &qp->send_contexts, last_done) +
			extra_after(qp, &qp->writes, last_done);

	if (!are_known(&qp->psns) || size > HALF_OF_PSNS)
		return (struct weft_psn_window){0};
	return (struct weft_psn_window){weft_qp_next_psn(qp) - (uint32_t)size, (uint32_t)size,
					qp->psns.mtu};
}

bool weft_verbs_was_accessed(struct weft_lane *lane)
{
	struct weft_qp *qp = weft_verbs_lane(lane)->qp;
	struct weft_psns *psns = &qp->psns;
	struct ibv_qp_attr attr;

	if (!are_known(psns) || !query(qp, &attr))
		return false;
	uint32_t accesses =
		attr.rq_psn - psns->first_expected - (uint32_t)qp->window.taken - psns->extra_taken;
	uint32_t growth = weft_psn_distance(psns->accesses, accesses);
	psns->accesses = accesses;
	if (!growth || growth > HALF_OF_PSNS)
		return false;
	qp->last_use = ++qp->lane->verbs->uses;
	return true;
}

/* Some drivers report the number that they were given at the start, whatever has come since. */
uint32_t weft_verbs_expected_psn(struct weft_lane *lane)
{
	struct weft_qp *qp = weft_verbs_lane(lane)->qp;
	struct weft_verbs_md *md = qp->lane->verbs->md;
	struct ibv_qp_attr attr;

	if (!are_known(&qp->psns) || !query(qp, &attr))
		return WEFT_UNKNOWN_PSN;
	if (attr.rq_psn != qp->psns.first_expected)
		md->tells_psn = true;
	return md->tells_psn ? attr.rq_psn & WEFT_PSN_MASK : WEFT_UNKNOWN_PSN;
}
