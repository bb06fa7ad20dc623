/* SPDX-License-Identifier: BSD-2-Clause */
/* The tests, and the state that each rank brings to them. */
#ifndef BENCH_TESTS_H
#define BENCH_TESTS_H

#include "node.h"
#include "payload.h"
#include "report.h"

struct bench {
	const struct plan *plan;
	struct team team;
	struct node node;
	struct payload payload;
	struct report report;
	/* Both by rank. */
	fi_addr_t *peers;
	struct remote *remotes;
	uint64_t open_ns;
	double kib_per_idle_peer;
};

enum feature {
	TAKES_SIZES = 1 << 0,
	TAKES_DURATION = 1 << 1,
	TAKES_WINDOW = 1 << 2,
	TAKES_RANKS = 1 << 3,
	TAKES_MORE = 1 << 4,
	TAKES_IDLE = 1 << 5,
	TAKES_DEPTHS = 1 << 6,
	TAKES_COUNT = 1 << 7,
	TAKES_FRESH = 1 << 8,
	NEEDS_RMA = 1 << 9,
	NEEDS_THREADS = 1 << 10,
	TAKES_PEERS = 1 << 11,
};

struct test {
	const char *name, *summary;
	void (*run)(struct bench *bench);
	unsigned features;
	/* The defaults. */
	const char *sizes;
	uint64_t ranks, count;
};

extern const struct test tests[];
extern const size_t test_count;

/* A data message's tag is a small number, so it is none of these. */
#define TAG_SPARE_BIT (1ULL << 32)
#define TAG_SIGNAL (1ULL << 33)

/* Signals are empty messages that keep ranks in step. The number tells their purposes apart. */
enum signal {
	SIGNAL_BATCH,
	SIGNAL_STEP,
	SIGNAL_GREETING
};

static inline void signal_send(struct bench *bench, size_t rank, enum signal signal)
{
	node_send(&bench->node, bench->peers[rank], NULL, 0, TAG_SIGNAL | signal);
}

/* Also waits for all else that is pending. */
static inline void signal_await(struct node *node, enum signal signal)
{
	node_receive(node, NULL, 0, TAG_SIGNAL | signal, 0);
	node_wait(node);
}

void test_latency(struct bench *bench);
void test_exchange(struct bench *bench);
void test_threads(struct bench *bench);
void test_stream(struct bench *bench);
void test_match(struct bench *bench);
void test_write(struct bench *bench);
void test_read(struct bench *bench);
void test_rpc(struct bench *bench);
void test_first_message(struct bench *bench);
void test_memory(struct bench *bench);
void test_addresses(struct bench *bench);
void test_endpoints(struct bench *bench);
void test_step(struct bench *bench);
void test_step_read(struct bench *bench);
void test_step_rpc(struct bench *bench);

/* Times a step that moves a window of messages, at each size. */
void measure_windows(struct bench *bench, void (*step)(struct bench *, size_t), bool receives);

double resident_kib(void);

/* Runs the measurement in ranks 0 and 1, while the plan's idle endpoints are connected to both. */
void with_idle_peers(struct bench *bench, void (*measure)(struct bench *bench));

#endif
