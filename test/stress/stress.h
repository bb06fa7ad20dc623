/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A seeded stress test. Ranks are processes that mix every operation and size, while their parent
 * stops them and kills one. A ledger in shared memory is the model that results are held against.
 */
#ifndef WEFT_TEST_STRESS_STRESS_H
#define WEFT_TEST_STRESS_STRESS_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define RANKS 4
#define VICTIM (RANKS - 1)
#define MAX_STEPS 1024
#define MAX_LENGTH ((size_t)300 << 10)

/* The ways in which a message can be received. Those of one route match in the order sent. */
enum route {
	BY_WILDCARD,
	BY_SOURCE,
	BY_CLAIM,
	BY_MULTI_RECEIVE,
	ROUTES
};

/* A rank's second life, after it was killed, counts as one more sender. */
#define SENDERS (RANKS + 1)

struct window {
	_Atomic uint64_t sums[SENDERS];
	/* Added to by all but the victim, and by its owner's processor too. */
	_Atomic uint64_t total;
	char slices[SENDERS][MAX_LENGTH];
};

struct ledger {
	struct card {
		char name[FI_NAME_MAX];
		uint64_t key, base;
		atomic_bool ready;
	} cards[RANKS];
	_Atomic uint64_t sent[SENDERS][RANKS][ROUTES];
	_Atomic uint64_t added[RANKS];
	atomic_uint steps[RANKS];
	atomic_bool done[RANKS], finished[RANKS];
	atomic_bool faults_over;
};

struct plan {
	unsigned seed, steps;
	bool kills;
};

/* An operation's context. `end` checks its outcome, and frees it. */
struct pending {
	void (*end)(struct pending *pending, const struct fi_cq_err_entry *outcome);
	bool awaited; /* The rank is not done before it has ended. */
	int peer;
	enum route route;
	uint64_t number;
	int expected_error;
	size_t length;
	char *bytes, *expected;
};

struct rank {
	int id, sender;
	struct plan plan;
	struct ledger *ledger;
	struct fid_ep *ep;
	struct window *window;
	bool ordered; /* Otherwise one-sided operations need fences. */
	size_t awaited;
};

extern struct rank self;

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))

#define POST(call)                                             \
	for (ssize_t status_; (status_ = (call)); poll_once()) \
	CHECK(status_ == -FI_EAGAIN)

_Noreturn void fail(const char *condition, const char *file, int line);

void seed_choices(uint64_t seed);
uint64_t below(uint64_t limit);
size_t some_length(void);

/* Cuts a buffer into one to four pieces, and returns their number. */
size_t scatter(char *bytes, size_t length, struct iovec pieces[4]);
void fill(char *bytes, size_t length, uint64_t seed);

struct pending *new_pending(void (*end)(struct pending *, const struct fi_cq_err_entry *), int peer,
			    size_t length, bool awaited);
void free_pending(struct pending *pending);

/* Operations between the victim and anyone may fail, or be lost with it. */
bool may_fail(int peer);
void poll_once(void);

void run_rank(int id, bool reborn, struct plan plan, struct ledger *ledger);

void start_receiving(void);
void send_message(int peer);
void claim_message(void);
void cancel_receive(void);
bool has_all_messages(void);

void write_slice(int peer);
void read_slice(int peer);
void add_atomically(int peer);
void use_wrong_key(int peer);

#endif
