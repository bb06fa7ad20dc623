/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of the strict device share. docs/strict-device.md says what it does. */
#ifndef WEFT_TEST_STRICT_H
#define WEFT_TEST_STRICT_H

/* The layer exports exactly the library functions that it redefines. */
#pragma GCC visibility push(default)
#include <rdma/rdma_cma.h>
#pragma GCC visibility pop

#include "control.h"
#include "weft/base/list.h"

struct strict_profile {
	const char *name;
	uint32_t vendor, max_inline, max_message;
	int max_send_sge, max_receive_sge, max_read_sge;
	int max_reads;
	bool shared_receive_queues, immediate_data;
	bool erases_completions;
	bool blames_oldest; /* An error goes to the oldest request that has no completion yet. */
	bool hides_mtu, loses_cq_in_resizing;
	bool extended_verbs; /* And thread domains. */
	bool iwarp, infiniband;
};

enum strict_kind {
	STRICT_PLAIN, /* Only counted. */
	STRICT_MR, /* Found by its local key. */
	STRICT_QP, /* Found by its number. */
	STRICT_CQ,
	STRICT_SRQ,
	STRICT_ID,
	STRICT_CHANNEL,
	STRICT_CONTEXT,
	STRICT_STALE_AH,
	STRICT_TD,
	STRICT_PARENT_DOMAIN,
	STRICT_EVENT, /* Found by the object that it is about. */
};

/* The start of the layer's record of anything. */
struct strict_object {
	struct weft_list node;
	enum strict_kind kind;
	uintptr_t key;
};

struct strict_id {
	struct strict_object object;
	uint8_t offered_read_depth; /* By the request that made it. */
	uint16_t supplied_lid; /* 0 unless the program has given it a path. */
	bool is_unanswered; /* By the subnet manager. */
};

struct strict_mr {
	struct strict_object object;
	unsigned access;
	bool is_on_gpu;
};

struct strict_cq {
	struct strict_object object;
	struct ibv_cq *cq;
	struct weft_list waiting; /* Taken from the device, and not yet polled by the program. */
	int waiting_count;
	bool is_silent, fails; /* From a made-up fault on. */
	bool is_being_polled; /* Since ibv_start_poll. */
	struct ibv_wc current;
	struct ibv_mr *charge;
};

struct strict_receive_queue {
	struct weft_list requests;
	uint64_t posted, reaped;
	uint32_t depth, max_sge;
};

struct strict_srq {
	struct strict_object object;
	struct strict_receive_queue receives;
	struct ibv_mr *charge;
};

/* What the ibv_wr_* calls of a queue pair work on. */
struct strict_builder {
	struct ibv_qp_ex calls;
	uint64_t operations; /* 0 unless it is extended. */
	bool is_open;
	struct ibv_send_wr wr;
	struct ibv_sge piece;
	char bytes[1024];
};

struct strict_qp {
	struct strict_object object;
	struct ibv_qp *qp;
	struct ibv_qp_cap cap;
	struct strict_builder extended;
	struct weft_list connected_node;
	struct ibv_mr *charge;
	struct strict_receive_queue own_receives, *receives;

	struct weft_list sends; /* Each holds a slot. */
	struct weft_list reads; /* Those of them that are reads or atomics. */
	uint64_t posted, completed, reaped;
	uint64_t last_fence; /* The position of the latest fenced request. */
	uint64_t end_of_write; /* At the peer, if the latest request was a write. */
	uint64_t messages; /* Sends that take a receive at the peer. */

	uint32_t peer_number;
	union ibv_gid peer_gid;
	uint8_t read_depth;
	int pkey_index; /* Negative if librdmacm has chosen it. */
	bool has_written_gpu; /* Since its last read of one. */
	bool leads_nowhere;
	bool must_hear_first;
	uint64_t late_until_ms;
	bool hides_receives; /* For the whole of one poll, so that they keep their order. */
};

/* The device sees a serial number as the id, so that even a failed completion can be placed. */
struct strict_request {
	struct weft_list node, read_node;
	uint64_t serial, wr_id;
	uint64_t position; /* The queue's count of posts after this one. */
	uint64_t remote_address, length;
	int piece_count;
	struct ibv_sge pieces[];
};

/* layer.c */
/* Under any other model, AddressSanitizer maps a page at a thread's first use, into any hole. */
extern _Thread_local unsigned strict_nesting __attribute__((tls_model("initial-exec")));
void *strict_find_real(const char *name);
int strict_lock(void);
void strict_unlock(const int *guard);
void strict_unnest(const unsigned *guard);
void *strict_allocate(size_t size);
_Noreturn void strict_abort(const char *why, const char *what, ...)
	__attribute__((format(printf, 2, 3)));

/* Holds the layer's lock to the end of the block. librdmacm must not be called under it. */
#define STRICT_LOCKED \
	const int locked_ __attribute__((cleanup(strict_unlock), unused)) = strict_lock()

/* Calls the library's own function. What that calls in turn is checked, but never made to fail. */
#define STRICT_REAL(name, ...)                                                           \
	({                                                                               \
		const unsigned nested_ __attribute__((cleanup(strict_unnest), unused)) = \
			++strict_nesting;                                                \
		((__typeof__(&(name)))strict_find_real(#name))(__VA_ARGS__);             \
	})

#define STRICT_REQUIRE(condition, why, ...) ((condition) ? (void)0 : strict_abort(why, __VA_ARGS__))

/* objects.c. strict_find may return NULL, where strict_get reports a violation. */
void *strict_track(enum strict_kind kind, uintptr_t key, size_t size);
void strict_adopt(void *object, enum strict_kind kind, uintptr_t key);
void *strict_find(enum strict_kind kind, uintptr_t key);
void *strict_get(enum strict_kind kind, uintptr_t key);
void strict_forget(void *object);

/* For plain objects. Each returns its first argument, which is what the library returned. */
void *strict_created(void *handle);
int strict_destroyed(int status, uintptr_t handle);

/* profile.c */
const struct strict_profile *strict_profile(void);

/* faults.c. If this use of the call is to fail, it sets errno and returns true. */
bool strict_fails(const char *call);
unsigned long strict_delay_ms(void);
bool strict_lacks(const char *what);

/* keys.c. The access is the region's. */
void strict_key_vacate(uint32_t key, unsigned access);
uint32_t strict_key_show(uint32_t key, unsigned access);
uint32_t strict_key_resolve(uint32_t key);

/* breaks.c. The second says what is to happen at this post. */
bool strict_port_is_down(void);
enum weft_strict_break strict_next_break(const struct strict_qp *qp);
void strict_break(struct strict_qp *qp, enum weft_strict_break how);
void strict_maybe_lose(const struct strict_qp *qp, struct ibv_send_wr *wr);
bool strict_is_late(const struct strict_qp *qp);

/* device.c. Soft-RoCE's own entry points for the data path. */
extern struct ibv_context_ops strict_device;

/* extended.c. Freeing is false for any other protection domain. */
void strict_divert_extended(struct verbs_context *context);
void strict_check_plain_post(const struct strict_qp *qp, const struct ibv_send_wr *wr);
struct ibv_pd *strict_plain_pd(struct ibv_pd *pd);
bool strict_free_parent_domain(struct ibv_pd *pd);

/* partitions.c */
#define STRICT_PKEYS 8
void strict_place_address(struct rdma_cm_id *id);
bool strict_is_in_partition(uint16_t index);

/* infiniband.c. Under other profiles these do nothing. */
void strict_ib_describe_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);
uint16_t strict_ib_lid_of(const union ibv_gid *gid);
void strict_ib_hide_path(struct ibv_ah_attr *path);

/* False if the path's LID is nobody's any more. */
bool strict_ib_translate_path(struct ibv_context *context, struct ibv_ah_attr *path);

/* manager.c */
bool strict_has_ip_addresses(void);
int strict_supply_path(struct rdma_cm_id *id, const struct ibv_path_data *data, size_t length);
void strict_describe_route(struct rdma_cm_event *event);
int strict_connect(struct rdma_cm_id *id, struct rdma_conn_param *terms);
void strict_withdraw_query(const struct rdma_cm_id *id);

/* queue.c. What any connection that exists now posts is lost. */
void strict_break_all(void);

/* connection.c */
void strict_track_request(const struct rdma_cm_event *request);

/* charge.c. A charge is NULL if there is no limit. The third sets errno if it fails. */
size_t strict_ring_size(size_t entries, size_t entry_size);
size_t strict_qp_size(const struct ibv_qp_init_attr *attr);
bool strict_charge(struct ibv_context *context, size_t size, struct ibv_mr **charge);
void strict_refund(struct ibv_mr *charge);

/* async.c. Made-up faults strike the queues that were created last. */
extern struct strict_latest {
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	uint8_t service_level;
} strict_latest;

void strict_raise_port_event(enum ibv_event_type type);
bool strict_events_open(struct ibv_context *context);
void strict_swap_event_fd(struct ibv_context *context);

/* For the calls that use the device's own descriptor for events, which the program does not see. */
#define STRICT_REAL_ON(context, ...)                            \
	({                                                      \
		STRICT_LOCKED;                                  \
		strict_swap_event_fd(context);                  \
		__auto_type result_ = STRICT_REAL(__VA_ARGS__); \
		strict_swap_event_fd(context);                  \
		result_;                                        \
	})

/* events.c. The first waits only if the descriptor blocks. */
bool strict_has_event(int fd);
void strict_hand_out(const void *subject);
void strict_take_back(const void *subject);
void strict_require_acknowledged(const void *object, const char *call);

/* completion.c. Settles the completions of a queue that the device has just destroyed. */
void strict_cq_orphan(struct ibv_cq *cq, const struct strict_qp *qp);
int strict_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *completions);
int strict_req_notify_cq(struct ibv_cq *cq, int solicited_only);

/* request.c */
struct strict_request *strict_request_add(struct weft_list *requests, uint64_t wr_id,
					  const struct ibv_sge *pieces, int piece_count);
struct strict_request *strict_request_find(struct weft_list *requests, uint64_t serial);
void strict_request_free(struct strict_request *request);
void strict_request_free_all(struct weft_list *requests);

/* receive.c */
void strict_receives_init(struct strict_receive_queue *queue, uint32_t depth, uint32_t max_sge);
int strict_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *chain, struct ibv_recv_wr **refused);
int strict_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *chain,
			 struct ibv_recv_wr **refused);

/* send.c */
int strict_post_send(struct ibv_qp *qp, struct ibv_send_wr *chain, struct ibv_send_wr **refused);
void strict_sends_reap(struct strict_qp *qp, uint64_t position);

#endif
