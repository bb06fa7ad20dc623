/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The strict device's own test.
 * Each case has a process of its own, and two ends of a connection.
 */
#ifndef WEFT_TEST_STRICT_CHECK_H
#define WEFT_TEST_STRICT_CHECK_H

#include <rdma/rdma_cma.h>
#include <stdbool.h>

#define DEPTH 4
#define CQ_SIZE 6
#define INLINE_SIZE 48
#define BUFFER_SIZE (1 << 20)

#define MUST(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))

/* Only an abort in this call counts, so all that a case does before must be allowed. */
#define VIOLATE(call) (announce_violation(), (void)(call), give_up("a report", __FILE__, __LINE__))

struct check {
	const char *name;
	void (*run)(void);
	const char *profile;
	const char *report; /* Part of the layer's message, or NULL if the case breaks no rule. */
};

#define CASE(function, profile, report)              \
	{                                            \
#function, function, profile, report \
	}

/* Both end with an empty entry. */
extern const struct check violations[], behaviours[];

struct end {
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	struct ibv_comp_channel *wake_ups;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	char *buffer;
};

extern struct end connector, acceptor;
extern struct sockaddr_in host;

_Noreturn void give_up(const char *expected, const char *file, int line);
void announce_violation(void);

/* The steps of a connection, in order. Each of the last three takes all before it. */
void listen_on_host(void);
void find_route(void);
void take_call(void);
void prepare_connector(void);
void place_call(void);
void connect_ends(void);

struct rdma_cm_event *next_event(struct end *end, enum rdma_cm_event_type type);
struct ibv_qp_init_attr usual_queue_pair(const struct end *end);
struct rdma_conn_param usual_terms(void);

/* A signalled request for the start of both ends' buffers. The next one reuses its pieces. */
struct ibv_send_wr request(const struct end *end, enum ibv_wr_opcode opcode, uint32_t length);
void post(const struct end *end, struct ibv_send_wr wr);
void post_receive(const struct end *end, int pieces);
struct ibv_wc next_completion(const struct end *end);

/* Posts a write, and returns when it and all before it are complete, without polling. */
void write_and_wait(const struct end *end);

#endif
