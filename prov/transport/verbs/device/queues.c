/* SPDX-License-Identifier: BSD-2-Clause */
#include "queues.h"

void weft_queue_domain_open(struct weft_queue_domain *domain, struct ibv_pd *pd, bool extends_sends,
			    bool extends_polls)
{
	struct ibv_td *td =
		extends_sends ? ibv_alloc_td(pd->context, &(struct ibv_td_init_attr){0}) : NULL;
	struct ibv_parent_domain_init_attr attr = {.pd = pd, .td = td};
	struct ibv_pd *parent = td ? ibv_alloc_parent_domain(pd->context, &attr) : NULL;

	if (td && !parent)
		ibv_dealloc_td(td);
	*domain = (struct weft_queue_domain){parent ? parent : pd, parent ? td : NULL,
					     extends_sends, extends_polls};
}

void weft_queue_domain_close(struct weft_queue_domain *domain)
{
	if (domain->td) {
		ibv_dealloc_pd(domain->pd);
		ibv_dealloc_td(domain->td);
	}
	*domain = (struct weft_queue_domain){0};
}

struct ibv_cq *weft_verbs_create_cq(const struct weft_queue_domain *domain, size_t size,
				    void *context, struct ibv_comp_channel *channel)
{
	struct ibv_cq_init_attr_ex attr = {.cqe = (uint32_t)size,
					   .cq_context = context,
					   .channel = channel,
					   .wc_flags =
						   IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM};

	if (!domain->extends_polls)
		return ibv_create_cq(domain->pd->context, (int)size, context, channel, 0);
	/* mlx5 drops its lock for the flag, and hns for the domain. */
	if (domain->td) {
		attr.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD;
		attr.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
		attr.parent_domain = domain->pd;
	}
	return ibv_cq_ex_to_cq(ibv_create_cq_ex(domain->pd->context, &attr));
}

/* librdmacm insists that the identifier has the PD's context, and needs its own back afterwards. */
static struct ibv_qp *create_for(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_context *shared = id->verbs;

	id->verbs = attr->pd->context;
	int failed = rdma_create_qp_ex(id, attr);
	id->verbs = shared;
	return failed ? NULL : id->qp;
}

/* mlx5 sizes its requests by the operations that are named, so those of ibv_post_send are too. */
struct ibv_qp *weft_verbs_create_qp(const struct weft_queue_domain *domain, struct rdma_cm_id *id,
				    struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex extended = {.qp_context = attr->qp_context,
					       .send_cq = attr->send_cq,
					       .recv_cq = attr->recv_cq,
					       .srq = attr->srq,
					       .cap = attr->cap,
					       .qp_type = attr->qp_type,
					       .comp_mask = IBV_QP_INIT_ATTR_PD,
					       .pd = domain->pd};

	if (domain->extends_sends && attr->qp_type == IBV_QPT_RC) {
		extended.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		extended.send_ops_flags =
			IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE;
	}
	struct ibv_qp *qp =
		id ? create_for(id, &extended) : ibv_create_qp_ex(domain->pd->context, &extended);
	attr->cap = extended.cap;
	return qp;
}
