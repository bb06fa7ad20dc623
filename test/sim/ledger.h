/* SPDX-License-Identifier: BSD-2-Clause */
/* What the ranks of a job do, what becomes of it, and whether that keeps the sessions' promises. */
#pragma once

#include "process.h"

#define MOST_RANKS 64
#define PORT 7000

enum mix {
	EVERYTHING,
	ONLY_DIRECT, /* Reads and writes, which need no program at their target. */
	ONLY_SHORT_SENDS, /* Once accepted, they need none at their source. */
};

enum fitting {
	ALL_HAVE_RDMA,
	SOME_HAVE_RDMA,
	NONE_HAS_RDMA,
};

/* What a seed has chosen. */
struct plan {
	unsigned rank_count, rail_count, path_count, cap;
	enum mix mix;
	enum fitting fitting;
	bool is_ordered, has_provider_keys, has_direct_rma, tells_psn, repeats_writes,
		has_little_credit, has_fences, has_async_progress;
	bool has_long_outages, has_deaths, has_queue_errors, has_lasting_outage, has_stops;
};

extern struct plan plan;

struct window {
	struct fid_mr *mr;
	char *bytes;
	size_t used;
	uint64_t key;
};

/* One life of a rank. A successor is another of these. */
struct rank {
	struct process process;
	unsigned number;
	struct fid_ep *ep;
	struct window window, fleeting; /* The second is closed and opened again. */
	struct fid_cntr *counter; /* Once one is bound to the first. */
	bool was_killed, is_successor;
	size_t receives_posted, receives_pending, receives_wanted;
	struct fid_mr *mrs[512];
	size_t mr_count;
	/* By the peer's number. */
	uint64_t stale_keys[MOST_RANKS];
	unsigned operations_when_told[MOST_RANKS]; /* Of the latest loss. */
	bool was_told_of_loss[MOST_RANKS], was_told_of_gap[MOST_RANKS];
};

extern struct rank *ranks[MOST_RANKS];

enum kind {
	SEND,
	WRITE,
	ATOMIC,
	READ,
	STALE_READ, /* With a key that may be of a closed region. */
};

enum report {
	UNREPORTED,
	SUCCEEDED,
	FAILED,
	IN_DOUBT,
};

struct operation {
	bool is_receive; /* False. A context starts with this. */
	unsigned id;
	enum kind kind;
	uint64_t flags;
	struct rank *from, *to;
	char *buffer, *place; /* The second is in the target's window. */
	size_t length;
	uint64_t key;
	struct fid_mr *mr;

	enum report report;
	unsigned operations_when_reported;
	bool was_always_cut_off; /* From then until it was reported. */
	unsigned effects;
	bool was_gap_told; /* Before it was received. */
	size_t received_as; /* The number of the receive that took it. */
};

/* ledger.c */
struct operation *ledger_add(struct rank *from, struct rank *to, enum kind kind);
void ledger_on_report(struct operation *operation, int error, int cause);
void ledger_on_message(struct rank *receiver, size_t receive, const struct fi_cq_err_entry *entry,
		       const char *bytes);
void ledger_on_anonymous_error(struct rank *rank, const struct fi_cq_err_entry *entry);

/* Looks at the windows, and at the paths. */
void ledger_observe(void);

/* For when the network has long been well: while some programs compute, and when none does. */
void ledger_check_help(void);
void ledger_check_end(void);

static inline char pattern_of(const struct operation *operation)
{
	return (char)(1 + operation->id % 100);
}

/* rank.c */
void rank_start(unsigned number);
void rank_post_operation(struct rank *rank);
void rank_post_receives(struct rank *rank, size_t count);
void rank_replace_region(struct rank *rank);
void rank_bind_counter(struct rank *rank);
void rank_close(struct rank *rank);

/* faults.c */
extern uint64_t faults_end_ns;

void strike(void);

/* job.c, crowd.c and scenes.c. Each is one run, and returns only if that has passed. */
void run_job(void);
void run_crowd(unsigned callers);
void run_scene(unsigned number);

extern const unsigned scene_count;
