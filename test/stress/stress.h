/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A seeded stress test. Ranks are processes that mix every operation and size. They cancel, close,
 * reopen, fork and stop polling as they go, while their parent stops, kills and restarts them.
 * Every result is held against the ledger.
 */
#ifndef WEFT_TEST_STRESS_STRESS_H
#define WEFT_TEST_STRESS_STRESS_H

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <sys/socket.h>

#include "ledger.h"

#define KIB ((size_t)1 << 10)
#define MAX_LENGTH (260 * KIB)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define NOBODY (-1)

enum shape {
	PLAIN, /* Each rank has one RDM endpoint, */
	SHARED, /* two on shared contexts, */
	SCALABLE, /* a scalable one with two contexts of each kind, */
	CONNECTED, /* or a MSG endpoint for each other rank, */
	CONNECTED_SHARED, /* perhaps on shared contexts. */
	SHAPES
};

/* What the seed decides for all ranks. */
struct plan {
	unsigned seed, steps;
	enum shape shape;
	bool is_networked, is_emulated, provider_keys, closes;
	const char *second_host; /* The network namespace of the odd ranks, or NULL. */
	unsigned timeout_ms, first_port;
	size_t min_multi_recv;
	/* The ranks that have a part in an episode, or NOBODY. */
	int sleeper, quitter, flooder, starved;
	bool sleeper_is_greeted;
	unsigned episode_step;
};

/* An endpoint, or the pair of contexts with one index. */
struct slot {
	struct fid_ep *ep; /* The endpoint, from its opening on. */
	struct fid_ep *tx, *rx; /* Each is set while operations may be posted to it. */
	/* For each place, the epoch of the endpoint there that this one has caught up with. */
	unsigned met[RANKS][SLOTS];
};

struct rank {
	int id;
	int pulse; /* A descriptor that its workers close. */
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_cq *cq;
	struct fid_av *av;
	struct fid_stx *stx;
	struct fid_ep *srx;
	struct slot slots[SLOTS];
	bool sleeps; /* In fi_cq_sread. */
	bool ordered; /* Otherwise one-sided operations need fences. */
	size_t transmits; /* Operations of the transmit side that have not ended. */
};

struct operation;
typedef void end_function(struct operation *operation, const struct fi_cq_err_entry *outcome);

/* An operation's context. None is used twice, so an entry for one that has ended is noticed. */
struct operation {
	const char *name;
	end_function *end; /* Checks an entry. NULL once the operation has ended. */
	struct fid_ep *ep;
	enum part side;
	bool cancel_asked;
	size_t length;
	char *bytes;
	struct link link;
	struct operation *previous, *next;

	struct message *message; /* That it sends, or has claimed. */
	struct standing *standing; /* Of a receive. */
	struct slice *slice; /* Of a one-sided operation, as are the next three. */
	char *expected;
	unsigned region;
	uint64_t amount;
};

extern struct plan plan;
extern struct rank self;

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))

/* Each wait fails once all ranks have got nowhere for long, so a slow machine is no failure. */
#define AWAIT_BY(meanwhile, condition)    \
	for (; !(condition); (meanwhile)) \
	is_stuck() ? fail("waited in vain for " #condition, __FILE__, __LINE__) : (void)0

#define AWAIT(condition) AWAIT_BY(serve(), condition)

/* A rank that only waits for others never gives up, or its exit would hide why they are stuck. */
#define STAND_BY(meanwhile, condition) \
	while (!(condition))           \
	meanwhile

/* Repeats a call for as long as it asks for that, and accounts for a refusal. */
#define POST(operation, call)                                            \
	do {                                                             \
		ssize_t status_;                                         \
		AWAIT_BY(poll_once(), (status_ = (call)) != -FI_EAGAIN); \
		on_posted(operation, status_);                           \
	} while (0)

/* main.c */
_Noreturn void fail(const char *condition, const char *file, int line);
uint64_t now_us(void);
bool is_stuck(void);

/* In a rank, this returns when the seed is over. */
void await_end_of_seed(void);

/* choice.c */
void seed_choices(uint64_t seed);
uint64_t below(uint64_t limit);
int some_rank(void);
size_t some_length(void);
unsigned some_pause_us(void);

/* Cuts a buffer into one to four pieces, and returns their number. */
size_t scatter(char *bytes, size_t length, struct iovec pieces[4]);
void fill(char *bytes, size_t length, uint64_t seed);
void poison(char *bytes, size_t length);
bool is_poison(const char *bytes, size_t length);

/* operation.c */
void *reallocate(void *old, size_t size);
struct operation *new_operation(const char *name, end_function *end, struct fid_ep *ep,
				enum part side, size_t length);
struct operation *new_transmit(const char *name, end_function *end, struct link link,
			       size_t length);
void on_posted(struct operation *operation, ssize_t status);
void end_operation(struct operation *operation);
bool was_canceled(const struct operation *operation, const struct fi_cq_err_entry *outcome);
void cancel(struct operation *operation);
void cancel_something(void);
bool has_transmits(const struct fid_ep *ep);

/* Closes an endpoint or a context, and ends the operations that it leaves unreported. */
void close_with_operations(struct fid_ep *ep);

/* Reads at most one entry, and posts the receives that are missing. */
void poll_once(void);
void list_operations(void);

/* Fails if a buffer was touched after its endpoint's close, and frees all. */
void free_operations(void);

/* slots.c */
bool is_connected_shape(void);
int slot_count(void);
void open_slots(void);
void open_endpoint(int slot, struct fi_info *info);
void enable_receive_contexts(void);
void close_endpoint(int slot);
void close_slots(void);

/* Closes an endpoint or a context, and a little later opens its successor. */
void reopen_something(void);
struct sockaddr_storage name_of(struct place place);
fi_addr_t address_of(struct place place);

/* Some link to that rank. False if there can be none. */
bool choose_link(int rank, struct link *link);

/* connections.c */
void start_listening(void);
void stop_listening(void);
void tend_connections(void);
void end_connection(int slot, bool shut_down);

/* send.c */
struct operation *send_message(struct link link, enum route route, size_t length, uint64_t flags);
void send_something(struct link link);

/* receive.c */
void start_receiving(void);
void post_missing_receives(void);
void forget_receive(struct standing *standing);
void on_remote_data(const struct fi_cq_err_entry *outcome);

/* Whether a receive that names each rank that is gone for good has failed. */
bool has_missed_the_gone(void);
void stop_receiving(void);

/* one_sided.c */
void open_regions(void);
void replace_region(void);
void check_total(void);
void close_regions(void);
void access_region(struct link link);
void access_slice(struct link link);

/* episodes.c */
void play_opening(void);
void flood(void);
void play_famine(void);
void fork_worker(void);

/* rank.c */
void serve(void);
void serve_briefly(void);
void run_rank(int id, unsigned life);

#endif
