/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of the verbs transport share. */
#pragma once

#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>

#include "cm/cm.h"
#include "device/drivers.h"
#include "device/queues.h"
#include "flow/flow.h"
#include "ud/cm.h"
#include "weft/base/log.h"
#include "weft/transport/verbs.h"

#define WEFT_VERBS_BATCH 16
#define WEFT_RECENT_QPS 512

/* The buffers that an SRQ always has, and how many are posted again together. */
#define WEFT_SRQ_BASE 256
#define WEFT_SRQ_REFILL 16

#define WEFT_RESOLVE_TIMEOUT_MS 2000
#define WEFT_VERBS_RETRIES 6 /* Soft-RoCE takes 7 to mean for ever. */
#define WEFT_VERBS_MAX_READS 32
#define WEFT_VERBS_RNR_RETRY_FOR_EVER 7
#define WEFT_VERBS_RNR_WAIT_1_MS 14 /* librdmacm's default stalls the sender for 655 ms. */

/* The signalled requests that a lane may have even when others have used up the send budget. */
#define WEFT_VERBS_RESERVED_SENDS 4

/* A failed completion has no valid opcode, so the id says which pool its handle belongs to. */
#define WEFT_WR_RECEIVE ((uint64_t)1 << 31)

/* A receive queue, shared or one queue pair's own, with the buffers that circulate through it. */
struct weft_rq {
	struct ibv_srq *srq;
	struct weft_qp *qp; /* NULL for the shared one. */
	struct weft_list buffers; /* Oldest first. Valid while there are any. */
	size_t size;

	struct ibv_recv_wr *spent; /* A chain, ready to be posted again. */
	size_t spent_count, refill_at;
	struct weft_list due_node;
};

struct weft_rq_buffer {
	struct ibv_recv_wr request;
	struct ibv_sge piece;
	struct weft_rq *rq;
	char bytes[WEFT_SEND_SIZE];

	struct weft_list node;
	bool retiring; /* It is not to be posted again. */

	/* While a stalled lane holds it. */
	struct weft_list held_node;
	uint32_t held_from, held_to;
};

/* The copy of a send that went inline. Other requests leave their entry as it was. */
struct weft_logged {
	uint32_t length;
	_Alignas(WEFT_PACKET_ALIGNMENT) char bytes[];
};

/* What tells a queue pair's packet sequence numbers from its counts of requests. */
struct weft_psns {
	uint32_t mtu; /* UINT32_MAX while the numbers are not known. */
	uint32_t first_sent, first_expected;
	uint32_t extra_sent; /* The packets of each request after its first. */
	uint32_t extra_taken; /* The same for the sends that we have taken, and credit messages. */
	uint32_t accesses; /* The peer's other packets, when we last asked. */
};

/* A queue pair and its accounts. */
struct weft_qp {
	struct ibv_qp *ibv;
	struct ibv_qp_ex *extended; /* Or NULL. */
	struct weft_verbs_lane *lane;
	uint32_t number;

	/* Devices free a send slot only when a later completion is polled, so we count likewise. */
	uint32_t posted, reaped, last_signalled, depth;
	uint32_t max_inline;
	uint32_t staged; /* Staging buffers in flight. */
	uint32_t signal_count;
	struct weft_list send_contexts;

	struct weft_list writes; /* Their records, until a later read completes. */
	uint32_t reads; /* In flight. */
	bool unconfirmed; /* No read follows the latest write yet. */
	uint32_t device_key; /* Unless it is 0, that write went to a GPU... */
	uint64_t device_address; /* ...and ended here. */
	bool has_timed_out, was_refused;
	uint32_t refused_at;
	struct weft_echo echo; /* The peer's. */
	uint32_t heard_at_beat, silent_beats; /* On iWARP, which has no timeout of its own. */

	uint32_t sent; /* But for credit messages. */
	struct weft_psns psns;
	uint64_t last_use;
	uint32_t log_mask, log_stride;
	char *log; /* An entry for each slot, or NULL if the lane is not to be salvaged. */

	int64_t credits; /* Sends that the peer has room for. */
	struct weft_window window;
	bool may_overdraw; /* The peer has an SRQ, so its NIC has us repeat what finds no buffer. */
	bool release_due, receipt_due, wake_due;
	enum weft_question question;
	uint32_t question_at; /* The count of requests after it. */
	uint64_t asked_at_ns, receipt_due_ns; /* The second is 0 until it is delivered. */
	bool solicits; /* Its sends wake the peer's agent. */
	bool must_not_start; /* On iWARP, the passive side may not be the first to send. */
	size_t fillers_due; /* Credit messages that only use up a buffer. */
	bool failed, is_roomy, is_datagram;

	struct weft_rq rq; /* Empty if the shared one serves. */
	struct weft_list held; /* What has come while the lane is stalled, oldest first. */
	bool stalled_again; /* In this poll. */
	struct weft_list hash_node, due_node, failed_node, stalled_node;

	/* Whichever worker reads an event sets these. */
	_Atomic uint64_t last_wqe_at_ms;
	const char *noted_fault;
	struct weft_list event_node;
};

/* The record of a work request that asked for a completion, or of a write. */
struct weft_send_context {
	struct weft_list node;
	struct weft_qp *qp;
	uint32_t posted; /* The queue pair's count after this request. */
	void *staging;
	struct weft_completion *completion; /* NULL if there is none, or its lane has closed. */
	const struct weft_verbs_lane *lane;
	struct weft_wr request; /* A send has no bytes here if it went inline. */
};

struct weft_verbs_lane {
	struct weft_lane lane;
	struct weft_verbs *verbs;
	struct weft_qp *qp; /* own_qp, or the UD lane's. */
	size_t max_send;
	/* Kept ready for the next packet. A datagram's has the destination. */
	struct ibv_send_wr send;
	struct ibv_sge piece;

	struct weft_qp own_qp;
	struct rdma_cm_id *id; /* It has this or the next, but for a loopback. */
	struct weft_ud_id *ud_id;
	struct weft_watch probe; /* A socket, in place of either. */
	struct weft_dial dial;
	struct {
		struct weft_list node;
		uint64_t due_ms, interval_ms;
	} nudge;
	uint32_t first_psn;
	struct weft_private_data private_data; /* Kept until the route is known. */
	bool is_active, is_patient, has_kept_path;
	bool is_unanswered; /* Its call by rdma_cm has had no reply, so no packet can have come. */
	uint8_t traffic_class;

	struct weft_list closed_node;
	uint64_t uses_when_due; /* The iface's, when it could first have been freed. */
	uint64_t closed_at_ms; /* Until then, when it was stopped, or 0. */
};

/* A domain's hold on its device. */
struct weft_verbs_md {
	struct weft_backend backend;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *echo; /* Or NULL. */
	struct ibv_device_attr device;
	struct weft_port port;
	struct weft_ud_cm *ud_cm; /* Or NULL. */
	struct weft_ud_route route; /* For that, and to the port itself. */
	const struct weft_driver *driver;
	struct weft_findings findings;
	size_t max_transfer;
	uint8_t width;
	uint64_t timeout_ms;
	size_t relaxed_ordering;
	bool has_route, reconnects, is_iwarp, wants_srq, wakes_when_asked, kernel_copies_on_fork;

	/* Under the memory's mutex. */
	bool has_reached_device;
	unsigned device_skips;
	struct weft_pair *loopback; /* Or NULL. */

	/* Guards what events leave for the ifaces, and keeps a queue alive while one is read. */
	pthread_mutex_t event_mutex;
	struct weft_list ifaces;
	atomic_bool tells_psn; /* A stopped queue pair has been seen to. */
	const char *_Atomic fault; /* Once the device has failed, which is for good. */
};

/* The iface: the queues and pools that all of a worker's lanes share. */
struct weft_verbs {
	struct weft_iface iface;
	struct weft_queue_domain domain;
	struct ibv_cq *cq; /* NULL until the first lane. */
	bool has_cq; /* And it may be polled. Otherwise `polled` is 0. */

	/* The next send is built here. A short one goes inline, and leaves it for the next. */
	char *staging;
	size_t staged;
	void *sink; /* A staging buffer for the reads whose data nobody wants. */
	struct weft_verbs_lane *corked; /* The lane that the staged bytes are for. */

	/* Any request can produce a completion if its lane fails, so all count against the CQ. */
	size_t sends_unreaped, send_budget, most_unsignalled, receives_posted, cq_size;

	struct weft_hash qps; /* By number. */
	struct weft_qp *recent_qps[WEFT_RECENT_QPS]; /* By the low bits of that. */
	uint64_t uses; /* Of all of them. */
	struct weft_list due_rqs, due_qps, failed_qps, stalled_qps, closed_lanes;
	struct weft_list dialling_lanes, nudged_lanes;
	bool has_due; /* One of the first two may have members. */
	/* Of the last batch of completions. */
	int polled, taken;
	struct ibv_wc batch[WEFT_VERBS_BATCH];

	struct weft_rq srq;
	struct weft_demand demand;
	struct weft_pool rq_buffers, staging_buffers, send_contexts;

	struct weft_verbs_md *md;
	struct rdma_event_channel *connection_channel;
	struct ibv_comp_channel *completion_channel;
	struct weft_ud_channel ud_channel;
	struct weft_paths paths;
	struct weft_watch connection_watch, completion_watch, ud_watch, dial_watch;
	uint32_t max_inline;

	const char *fault; /* Why the shared queues can no longer be used, or NULL. */
	struct weft_watch event_watch, notice_watch;
	/* Under the md's event mutex. */
	struct weft_list md_node, noted_qps;
	const char *noted_fault;
	bool noted_cq_error;
	bool wants_poll;
};

#define weft_verbs_lane(pointer) WEFT_CONTAINER(pointer, struct weft_verbs_lane, lane)
#define weft_verbs_of(pointer) WEFT_CONTAINER(pointer, struct weft_verbs, iface)

/* The key of a buffer from one of the transport's registered pools. */
static inline uint32_t weft_buffer_key(const void *entry)
{
	return ((struct ibv_mr *)weft_pool_region(entry)->context)->lkey;
}

static inline size_t weft_verbs_most_completions(const struct weft_verbs *verbs)
{
	return weft_max(verbs->send_budget, verbs->sends_unreaped) + verbs->receives_posted;
}

WEFT_INLINE struct weft_logged *weft_qp_logged(const struct weft_qp *qp, uint32_t posted)
{
	return (void *)(qp->log + (size_t)(posted & qp->log_mask) * qp->log_stride);
}

static inline const struct weft_address *weft_verbs_source(const struct weft_connect_params *params)
{
	return params->from_rail ? params->from_rail : params->from;
}

/* An iWARP adapter takes each connection's from one pool. */
static inline uint8_t weft_verbs_reads(const struct weft_verbs_md *md, int most_by_device)
{
	return (uint8_t)weft_min(WEFT_VERBS_MAX_READS / (md->is_iwarp ? 2 : 1),
				 (size_t)most_by_device);
}

/* It needs no key, but some drivers take one of 0 for a mistake. */
static inline struct ibv_send_wr weft_empty_write(void)
{
	return (struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE, .wr.rdma.rkey = 1};
}

static inline struct ibv_send_wr weft_echo_read(const struct weft_qp *qp, struct ibv_sge *piece)
{
	void *sink = qp->lane->verbs->sink;

	*piece = (struct ibv_sge){(uintptr_t)sink, 1, weft_buffer_key(sink)};
	return (struct ibv_send_wr){.sg_list = piece,
				    .num_sge = 1,
				    .opcode = IBV_WR_RDMA_READ,
				    .send_flags = IBV_SEND_SIGNALED,
				    .wr.rdma = {qp->echo.address, qp->echo.key}};
}

static inline struct weft_echo weft_verbs_own_echo(const struct weft_verbs_md *md)
{
	return md->echo ? (struct weft_echo){(uintptr_t)md->echo->addr, md->echo->rkey}
			: (struct weft_echo){0};
}

static inline uint32_t weft_verbs_flush_key(const struct weft_lane *lane)
{
	return lane->flush_address->keys[lane->remote_rail];
}

static inline int weft_verbs_set_class(struct rdma_cm_id *id, uint8_t traffic_class)
{
	return traffic_class ? rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS,
					       &traffic_class, sizeof(traffic_class))
			     : 0;
}

/* For a request of this length. */
static inline uint32_t weft_extra_packets(const struct weft_psns *psns, size_t length)
{
	return weft_likely(length <= psns->mtu) ? 0 : (uint32_t)(length - 1) / psns->mtu;
}

static inline uint32_t weft_qp_next_psn(const struct weft_qp *qp)
{
	return qp->psns.first_sent + qp->posted + qp->psns.extra_sent;
}

/* Has a buffer posted again after this poll. */
WEFT_INLINE void weft_rq_spend(struct weft_verbs *verbs, struct weft_rq_buffer *buffer)
{
	struct weft_rq *rq = buffer->rq;

	buffer->request.next = rq->spent;
	rq->spent = &buffer->request;
	if (++rq->spent_count >= rq->refill_at) {
		weft_list_include(&verbs->due_rqs, &rq->due_node);
		verbs->has_due = true;
	}
}

/* Has the queue pair's credit messages sent after this poll. */
static inline void weft_qp_schedule_credit_messages(struct weft_qp *qp)
{
	weft_list_include(&qp->lane->verbs->due_qps, &qp->due_node);
	qp->lane->verbs->has_due = true;
}

/* Has its next request ask for a completion. */
static inline void weft_qp_signal_next(struct weft_qp *qp)
{
	qp->last_signalled = qp->posted - qp->depth;
}

/* Each file below calls only those before it. */

/* device/steps.c */
struct rdma_event_channel *weft_verbs_open_channel(void);
void weft_verbs_close_channel(struct rdma_event_channel *channel);

/* These do what rdma_cm would: take an RC queue pair to INIT, and to RTS. The second gives an
 * errno. */
int weft_qp_initialize(struct ibv_qp *qp, const struct weft_ud_route *route, unsigned access);
int weft_qp_start(struct ibv_qp *qp, struct ibv_qp_attr *attr);

/* md.c. The hooks of the pools that packets pass through, whose context is the md. */
int weft_verbs_register_staging_region(void *md, struct weft_pool_region *region);
int weft_verbs_register_receive_region(void *md, struct weft_pool_region *region);
void weft_verbs_deregister_pool_region(void *md, struct weft_pool_region *region);

unsigned weft_verbs_ways_to_devices(struct weft_backend *backend);
int weft_verbs_copy(struct weft_backend *backend, const struct weft_region *destination, void *to,
		    const struct weft_region *source, const void *from, size_t length);
bool weft_verbs_pd_takes_dmabuf(struct ibv_pd *pd);
void weft_verbs_close_loopback(struct weft_verbs_md *md);
int weft_verbs_attach(struct weft_backend *backend, const struct weft_region *region,
		      struct weft_registration *slot);
void weft_verbs_detach(struct weft_backend *backend, struct weft_registration *slot);

/* For a queue that could not be created. The first says whether to try again, the second why not.
 */
bool weft_verbs_make_room(struct weft_verbs_md *md);
int weft_verbs_cannot_create(const char *queue);

/* Refuses a connection that rdma_cm has put on another device. */
int weft_verbs_check_device(const struct weft_verbs_md *md, const struct rdma_cm_id *id);

/* create.c. The queue pair has its lane, and gets its depth and its inline limit. */
uint32_t weft_verbs_find_inline_limit(const struct weft_verbs *verbs);
int weft_qp_create(struct weft_qp *qp, enum ibv_qp_type type, uint32_t rq_size);
void weft_qp_destroy(struct weft_qp *qp);

/* rq.c. Starting creates the queues that all lanes share, unless they exist and are well. */
int weft_verbs_start(struct weft_verbs *verbs);
void weft_verbs_stop(struct weft_verbs *verbs);
int weft_verbs_arm_for_agent(struct weft_verbs *verbs);
void weft_verbs_reserve_sends(struct weft_verbs *verbs);
int weft_rq_fill(struct weft_verbs *verbs, struct weft_rq *rq, size_t size, size_t refill_at);
bool weft_rq_post_spent(struct weft_verbs *verbs, struct weft_rq *rq);
void weft_rq_empty(struct weft_verbs *verbs, struct weft_rq *rq);
void weft_srq_retire(struct weft_verbs *verbs, size_t size);

/* qp.c */
uint64_t weft_qp_hash(const struct weft_hash *table, const struct weft_list *node);
struct weft_qp *weft_qp_find(struct weft_verbs *verbs, uint32_t number);
int weft_qp_open_connected(struct weft_verbs_lane *lane);
int weft_qp_open_datagram(struct weft_verbs_lane *lane);
int weft_qp_open_loopback(struct weft_verbs_lane *lane);
uint8_t weft_verbs_ack_timeout(const struct weft_verbs_lane *lane);
void weft_qp_stop(struct weft_qp *qp);
void weft_qp_close(struct weft_verbs *verbs, struct weft_qp *qp);
void weft_qp_fail(struct weft_verbs *verbs, struct weft_qp *qp, const char *cause);
void weft_qp_on_refusal(struct weft_qp *qp, int error);
void weft_send_context_release(struct weft_send_context *context);

/* async.c */
int weft_verbs_watch_events(struct weft_verbs *verbs, struct weft_poller *poller);
void weft_verbs_ignore_events(struct weft_verbs *verbs);
void weft_verbs_lose_cq(struct weft_verbs *verbs, const char *fault);
void weft_verbs_ask_for_poll(struct weft_verbs *verbs);
void weft_verbs_lose_device(struct weft_verbs_md *md);
enum weft_cause weft_verbs_diagnose(struct weft_iface *iface);

/* send.c. A credit message may be sent only just after the first has said so. */
bool weft_qp_has_room_for_credit_message(struct weft_qp *qp);
void weft_qp_send_credit_message(struct weft_qp *qp, enum weft_credit_message_type type,
				 uint32_t amount);
void weft_qp_send_first_grant(struct weft_qp *qp, uint32_t amount);
void weft_verbs_flush(struct weft_iface *iface);
bool weft_verbs_send_control(struct weft_lane *lane, const struct weft_header *header,
			     const void *payload);
int weft_verbs_post(struct weft_lane *lane, const struct weft_wr *wr);
void weft_qp_post_empty(struct weft_qp *qp, struct ibv_send_wr *request);

/* rdma.c. No packet may be corked. Confirming is false without room. */
int weft_verbs_post_rdma(struct weft_verbs_lane *lane, const struct weft_wr *wr);
bool weft_qp_confirm_writes(struct weft_qp *qp);

/* Posts a request that has been counted, so that it completes once the peer's NIC has it. */
void weft_qp_ring_for_completion(struct weft_qp *qp, struct ibv_send_wr *request);

/* For a completion that is not a send's. */
struct weft_completion *weft_verbs_on_rdma(struct weft_verbs *verbs,
					   struct weft_send_context *context);

/* psn.c. The first is for a queue pair that has just become ready to send. */
void weft_qp_learn_psns(struct weft_qp *qp);
struct weft_psn_window weft_qp_psn_window(const struct weft_qp *qp, uint32_t last_done);
bool weft_verbs_was_accessed(struct weft_lane *lane);
uint32_t weft_verbs_expected_psn(struct weft_lane *lane);

/* salvage.c */
bool weft_verbs_stop_lane(struct weft_lane *lane);
struct weft_lane_counters weft_verbs_counters(const struct weft_lane *lane);
bool weft_verbs_salvage(const struct weft_lane *lane, struct weft_salvage_cursor *cursor,
			struct weft_wr *wr);

/* lane.c */
int weft_verbs_lane_create(struct weft_verbs *verbs, void *owner, struct weft_verbs_lane **lane);
int weft_verbs_open_ud(struct weft_iface *iface, void *owner, struct weft_lane **lane);
void weft_verbs_close(struct weft_lane *lane);
void weft_verbs_lane_free(struct weft_verbs_lane *lane);
uint64_t weft_verbs_tidy(struct weft_iface *iface, uint64_t now_ms);

/* trim.c */
void weft_verbs_start_trimming(struct weft_verbs *verbs, struct weft_trimmer *trimmer);
void weft_verbs_stop_trimming(struct weft_verbs *verbs);

/* ud/connect.c */
int weft_ud_open_channel(struct weft_verbs *verbs, struct weft_poller *poller);
void weft_ud_close_channel(struct weft_verbs *verbs);
int weft_ud_open_listener(struct weft_iface *iface, const struct weft_address *address, void *owner,
			  struct weft_listener **listener);
void weft_ud_close_listener(struct weft_listener *listener);
int weft_ud_connect(struct weft_verbs_lane *lane, const struct weft_connect_params *params);
int weft_ud_reply(struct weft_verbs_lane *lane, struct weft_verbs_connreq *connreq,
		  const struct weft_private_data *reply);
