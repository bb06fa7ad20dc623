/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The extended verbs and thread domains, as far as weft uses them. They are built on the layer's
 * plain calls, so all of those rules hold for them too.
 */
#include <errno.h>
#include <string.h>

#include "strict.h"

#define GARBAGE 0xa5a5a5a5

struct thread_domain {
	struct strict_object object;
	struct ibv_td td;
	size_t parents;
};

struct parent_domain {
	struct strict_object object;
	struct ibv_pd pd, *plain;
	struct thread_domain *thread_domain;
};

static _Atomic unsigned long sends, polls;

unsigned long weft_strict_extended_sends(void)
{
	return sends;
}

unsigned long weft_strict_extended_polls(void)
{
	return polls;
}

static struct strict_qp *qp_of(struct ibv_qp_ex *qp)
{
	return WEFT_CONTAINER(qp, struct strict_qp, extended.calls);
}

static void wr_start(struct ibv_qp_ex *qp)
{
	struct strict_builder *builder = &qp_of(qp)->extended;

	STRICT_REQUIRE(!builder->is_open, "the driver would wait for its own lock",
		       "ibv_wr_start comes twice");
	builder->is_open = true;
	builder->wr = (struct ibv_send_wr){0};
}

static void wr_send(struct ibv_qp_ex *qp)
{
	struct strict_builder *builder = &qp_of(qp)->extended;

	STRICT_REQUIRE(builder->is_open && !builder->wr.sg_list,
		       "the layer takes one request after each ibv_wr_start", "a send is built");
	builder->wr = (struct ibv_send_wr){.wr_id = qp->wr_id,
					   .sg_list = &builder->piece,
					   .opcode = IBV_WR_SEND,
					   .send_flags = qp->wr_flags};
}

/* A driver copies the bytes at once. */
static void wr_set_inline_data(struct ibv_qp_ex *qp, void *bytes, size_t length)
{
	struct strict_builder *builder = &qp_of(qp)->extended;

	STRICT_REQUIRE(builder->wr.sg_list && length <= sizeof(builder->bytes),
		       "there is no request for them", "%zu bytes are set inline", length);
	builder->piece = (struct ibv_sge){(uintptr_t)memcpy(builder->bytes, bytes, length),
					  (uint32_t)length, 0};
	builder->wr.num_sge = 1;
	builder->wr.send_flags |= IBV_SEND_INLINE;
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	struct strict_builder *builder = &qp_of(qp)->extended;
	struct ibv_send_wr *refused;

	STRICT_REQUIRE(builder->is_open && builder->wr.num_sge, "its request is not whole",
		       "ibv_wr_complete is called");
	builder->is_open = false;
	sends++;
	return strict_post_send(qp_of(qp)->qp, &builder->wr, &refused);
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *qp;

	(void)context;
	if (!strict_profile()->extended_verbs) {
		errno = EOPNOTSUPP;
		return NULL;
	}
	qp = ibv_create_qp(attr->pd, (struct ibv_qp_init_attr *)attr);
	if (!qp)
		return NULL;
	((struct strict_qp *)strict_get(STRICT_QP, qp->qp_num))->extended =
		(struct strict_builder){.calls = {.wr_start = wr_start,
						  .wr_send = wr_send,
						  .wr_set_inline_data = wr_set_inline_data,
						  .wr_complete = wr_complete},
					.operations = attr->send_ops_flags};
	return qp;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	struct strict_qp *record = strict_get(STRICT_QP, qp->qp_num);

	return record->extended.operations ? &record->extended.calls : NULL;
}

void strict_check_plain_post(const struct strict_qp *qp, const struct ibv_send_wr *wr)
{
	uint64_t operations = qp->extended.operations;

	STRICT_REQUIRE(!qp->extended.is_open, "ibv_wr_complete must come first",
		       "ibv_post_send follows ibv_wr_start");
	/* The flags have the opcodes' order. */
	STRICT_REQUIRE(!operations || operations & 1U << wr->opcode,
		       "mlx5 has left no room for it, since send_ops_flags does not name it",
		       "opcode %d is posted", wr->opcode);
}

static struct strict_cq *polled(struct ibv_cq_ex *cq, const char *call)
{
	struct strict_cq *record = strict_get(STRICT_CQ, (uintptr_t)cq);

	STRICT_REQUIRE(record->is_being_polled, "no ibv_start_poll has succeeded", "%s is called",
		       call);
	return record;
}

static int take_next(struct ibv_cq_ex *cq, struct strict_cq *record)
{
	int count = strict_poll_cq(record->cq, 1, &record->current);

	cq->wr_id = count > 0 ? record->current.wr_id : GARBAGE;
	cq->status = count > 0 ? record->current.status : GARBAGE;
	return count > 0 ? 0 : count ? EIO : ENOENT;
}

static int start_poll(struct ibv_cq_ex *cq, WEFT_UNUSED struct ibv_poll_cq_attr *attr)
{
	struct strict_cq *record = strict_get(STRICT_CQ, (uintptr_t)cq);

	STRICT_REQUIRE(!record->is_being_polled, "ibv_end_poll must come first",
		       "ibv_start_poll comes twice");
	int error = take_next(cq, record);
	record->is_being_polled = !error;
	polls += !error;
	return error;
}

static int next_poll(struct ibv_cq_ex *cq)
{
	return take_next(cq, polled(cq, "ibv_next_poll"));
}

static void end_poll(struct ibv_cq_ex *cq)
{
	polled(cq, "ibv_end_poll")->is_being_polled = false;
}

static uint32_t read_byte_len(struct ibv_cq_ex *cq)
{
	return polled(cq, "ibv_wc_read_byte_len")->current.byte_len;
}

static uint32_t read_qp_num(struct ibv_cq_ex *cq)
{
	return polled(cq, "ibv_wc_read_qp_num")->current.qp_num;
}

/* Soft-RoCE's plain queue has room for the extended one's members. */
static struct ibv_cq_ex *create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *cq;

	if (!strict_profile()->extended_verbs) {
		errno = EOPNOTSUPP;
		return NULL;
	}
	cq = (struct ibv_cq_ex *)ibv_create_cq(context, (int)attr->cqe, attr->cq_context,
					       attr->channel, (int)attr->comp_vector);
	if (!cq)
		return NULL;
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll;
	cq->read_byte_len = attr->wc_flags & IBV_WC_EX_WITH_BYTE_LEN ? read_byte_len : NULL;
	cq->read_qp_num = attr->wc_flags & IBV_WC_EX_WITH_QP_NUM ? read_qp_num : NULL;
	return cq;
}

/* The record of either domain is found by the address that the program has. */
static void *track_at(enum strict_kind kind, size_t size, size_t offset)
{
	char *record = strict_allocate(size);

	strict_adopt(record, kind, (uintptr_t)(record + offset));
	return record;
}

static struct ibv_td *alloc_td(struct ibv_context *context,
			       WEFT_UNUSED struct ibv_td_init_attr *attr)
{
	errno = EOPNOTSUPP;
	if (!strict_profile()->extended_verbs || strict_fails("ibv_alloc_td"))
		return NULL;
	struct thread_domain *domain =
		track_at(STRICT_TD, sizeof(*domain), offsetof(struct thread_domain, td));
	domain->td.context = context;
	return &domain->td;
}

static int dealloc_td(struct ibv_td *td)
{
	struct thread_domain *domain = strict_get(STRICT_TD, (uintptr_t)td);

	STRICT_REQUIRE(!domain->parents, "its parent domain must go first",
		       "a thread domain is freed");
	strict_forget(domain);
	return 0;
}

static struct ibv_pd *alloc_parent_domain(WEFT_UNUSED struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	if (strict_fails("ibv_alloc_parent_domain"))
		return NULL;
	struct parent_domain *domain =
		track_at(STRICT_PARENT_DOMAIN, sizeof(*domain), offsetof(struct parent_domain, pd));
	domain->pd = *attr->pd;
	domain->plain = attr->pd;
	domain->thread_domain = strict_get(STRICT_TD, (uintptr_t)attr->td);
	domain->thread_domain->parents++;
	return &domain->pd;
}

struct ibv_pd *strict_plain_pd(struct ibv_pd *pd)
{
	const struct parent_domain *domain = strict_find(STRICT_PARENT_DOMAIN, (uintptr_t)pd);

	return domain ? domain->plain : pd;
}

bool strict_free_parent_domain(struct ibv_pd *pd)
{
	struct parent_domain *domain = strict_find(STRICT_PARENT_DOMAIN, (uintptr_t)pd);

	if (!domain)
		return false;
	domain->thread_domain->parents--;
	strict_forget(domain);
	return true;
}

void strict_divert_extended(struct verbs_context *context)
{
	context->create_qp_ex = create_qp;
	context->create_cq_ex = create_cq;
	context->alloc_td = alloc_td;
	context->dealloc_td = dealloc_td;
	context->alloc_parent_domain = alloc_parent_domain;
}
