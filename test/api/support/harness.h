/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the API tests share. They use only libfabric's public calls, on the plug-in that
 * FI_PROVIDER_PATH names, and over the transport that FI_WEFT_TRANSPORTS names.
 * A test whose name starts with over_shm_, over_verbs_ or over_tcp_ is for that transport alone,
 * and test/run leaves it out on the others.
 *
 * A node is an endpoint with a domain of its own. Waiting for anything drives all open nodes.
 */
#ifndef WEFT_TEST_API_HARNESS_H
#define WEFT_TEST_API_HARNESS_H

#include <criterion/criterion.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_weft.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Bounds every wait, so that a hang is a failure. No test asserts that anything is fast. */
#define PATIENCE_MS 60000

/* A sanitizer's allocator makes the process's size meaningless, so tests of it are not built. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

#define SUITE(name) TestSuite(name, .init = harness_start, .fini = harness_finish)

#define EXPECT_RESULT(call, expected)                                                      \
	do {                                                                               \
		long result_ = (long)(call);                                               \
		cr_assert_eq(result_, (long)(expected), "%s gave %ld (%s), not %s", #call, \
			     result_, fi_strerror((int)-result_), #expected);              \
	} while (0)

#define OK(call) EXPECT_RESULT(call, 0)

/* Repeats a call for as long as it asks for that. */
#define POST(call)                                                                     \
	do {                                                                           \
		ssize_t posted_;                                                       \
		AWAIT((posted_ = (call)) != -FI_EAGAIN);                               \
		cr_assert_eq(posted_, 0, "%s: %s", #call, fi_strerror((int)-posted_)); \
	} while (0)

#define AWAIT(condition)                                                             \
	for (uint64_t deadline_ = now_ms() + PATIENCE_MS; !(condition); drive_all()) \
	cr_assert(now_ms() < deadline_, "waited in vain for %s", #condition)

/* Runs the body with a fresh pair of each type that delivers reliably. */
#define FOR_RELIABLE_PAIRS(...)                                          \
	for (struct options options_ = {.type = FI_EP_RDM, __VA_ARGS__}; \
	     options_.type && (open_pair(options_), true);               \
	     close_all(), options_.type = options_.type == FI_EP_RDM ? FI_EP_MSG : FI_EP_UNSPEC)

/* From here on, a node that is not driven answers no call, as if its process were stopped. */
static inline void as_if_stopped(void)
{
	setenv("FI_WEFT_AGENT", "no", 1);
}

#define MAX_REGIONS 16

/* FI_MR_BASIC and FI_MR_SCALABLE, at whose names the headers of libfabric 2 warn. */
enum {
	LEGACY_MR_BASIC = 1,
	LEGACY_MR_SCALABLE = 2
};

struct node;

/* The headers of libfabric 1.17 lack these. */
#define MR_DMABUF (1ULL << 40)

struct mr_dmabuf {
	int fd;
	uint64_t offset;
	size_t length;
	void *base;
};

struct options {
	enum fi_ep_type type; /* RDM by default. */
	uint64_t caps; /* By default, messages, and tagged ones if the type has them. */
	enum fi_threading threading; /* FI_THREAD_DOMAIN by default. */
	enum fi_cq_format format; /* Tagged by default. */
	enum fi_wait_obj wait;
	enum fi_av_type av_type;
	enum fi_progress progress; /* Manual by default. */
	int mr_mode;
	uint64_t order;
	bool selective;
	bool as_mpi; /* It asks as a rank of an MPI job does. */
	bool counters; /* Of the node's own operations. */
	bool remote_counters; /* Of what peers do to its memory. */
	const char *port;
	const char *auth_key;
	void (*before_enabling)(struct node *node);
	const struct fi_info *info; /* To open from, in place of the first that weft offers. */
};

struct node {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_wait *wait_set;
	struct fid_av *av;
	struct fid_eq *eq;
	struct fid_cq *tx, *rx;
	struct fid_cntr *sent, *received, *reads, *writes, *remote_reads, *remote_writes;
	struct fid_mr *regions[MAX_REGIONS];
	struct fid_pep *pep;
	struct fid_ep *ep;
	struct options options;
	fi_addr_t peer; /* In a pair, the other node. */
	bool paused; /* drive_all leaves it alone. */
};

struct name {
	char bytes[FI_NAME_MAX];
	size_t length;
};

/* The usual pair. */
extern struct node a, b;

void harness_start(void);

/* Closes what is still open, and fails the test if weft has logged a bug, such as a leak. */
void harness_finish(void);

uint32_t api_version(void);
bool over_shm(void);
bool over_verbs(void);
bool over_tcp(void);
bool over_iwarp(void);
bool on_strict_profile(const char *name); /* Real, or the strict device's. */
bool on_soft_iwarp(void);
const char *first_device(void);
uint64_t now_ms(void);

struct fi_info *hints_for(struct options options);

/* Opens everything but the endpoint. */
void open_domain(struct node *node, struct options options);

/* Opens, binds and enables the endpoint, from the node's own info if `info` is NULL. */
void open_endpoint(struct node *node, struct fi_info *info);
void open_node(struct node *node, struct options options);
void close_node(struct node *node);
void close_all(void);

/* Opens a and b, and leaves them to meet with their first message. */
void open_strangers(struct options options);

/* Opens and connects a and b, and proves that a message between them takes the right transport. */
void open_pair(struct options options);

/* Opens only a, as its own peer. */
void open_loop(struct options options);

struct name name_of(struct fid *endpoint);

/* Where a name has its secret. Of a short one's spare bytes, the first three are always random. */
#define LONG_SECRET_AT 32
uint8_t *short_secret_of(struct name *name);

/* A UD address stays, for anyone can find one. */
struct name without_secret(struct name name);
void port_of(struct name name, char port[8]);
fi_addr_t insert_name(struct node *node, struct name name);
fi_addr_t introduce(struct node *node, struct node *other);

void start_listening(struct node *node);

/* Has a call an address at which b listens, and b accept. */
void connect_pair_at(const void *address);

/* The caller frees the info of a request. Returns the length of the connection data. */
size_t expect_event(struct node *node, uint32_t type, struct fi_info **info, void *data);

void drive_all(void);
void drive_for_ms(uint64_t duration);

struct fi_cq_tagged_entry expect_entry(struct fid_cq *cq);
struct fi_cq_tagged_entry expect_entry_from(struct fid_cq *cq, fi_addr_t *source);
struct fi_cq_err_entry expect_error(struct fid_cq *cq, int error);
void expect_entries(struct fid_cq *cq, size_t count);

/* Looks once. By itself, it suits only a test that has waited out one of weft's timeouts. */
void expect_no_entry(struct fid_cq *cq);

/*
 * These show that nothing completes: a later tagged message, the marker, must give the queue's next
 * and only entry. Counters count it as MARKER. The marker of the first two is never received, and
 * `level` says when it completes; FI_TRANSMIT_COMPLETE needs nothing of a peer that is paused.
 */
#define MARKER 1
void expect_marker_next(struct fid_ep *ep, fi_addr_t peer, struct fid_cq *cq, uint64_t level);
void expect_tx_silence(struct node *node);
void expect_rx_silence(struct node *from, struct node *to);

/* Waits until all that `from` has sent to its peer has arrived there. It needs tagged messages. */
void await_arrival(struct node *from, struct node *to);

/*
 * Buffers are freed when the test ends. Each seed gives other bytes, at every position. The first
 * is a destination and the second a source, which may be on a GPU. Nodes then ask for FI_HMEM.
 */
void *blank(size_t length);
void *patterned(size_t length, unsigned seed);
void *host_blank(size_t length);

enum placement {
	SOURCES_ON_GPU = 1,
	DESTINATIONS_ON_GPU = 2
};

void place_payloads(enum placement chosen);
void place_payloads_as_told(void); /* By WEFT_TEST_ON_GPU. */
bool uses_gpu(void);

/* These take buffers in either place. The first gives the bytes where the processor can read them.
 */
const void *contents(const void *buffer, size_t length);
void copy_bytes(void *to, const void *from, size_t length);
void wipe(void *buffer, size_t length);
void fill(void *buffer, size_t length, unsigned seed);
void expect_same(const void *buffer, const void *expected, size_t length);
void expect_pattern(const void *buffer, size_t length, unsigned seed);
void expect_blank(const void *buffer, size_t length);

struct fi_weft_stats stats_of(struct fid_ep *ep);

enum transport {
	SHM = FI_WEFT_SHM,
	VERBS = FI_WEFT_VERBS,
	TCP
};

struct carried {
	struct fi_weft_traffic sent[FI_WEFT_PROTOCOL_COUNT], received[FI_WEFT_PROTOCOL_COUNT];
	uint64_t connections;
};

enum transport tested_transport(void);
struct carried traffic_over(const struct fi_weft_stats *stats, enum transport transport);

/* That over the transport under test. */
struct carried traffic_of(struct fid_ep *ep);

/* Fails unless weft has moved data for the endpoint, and only over the transport under test. */
void expect_transport(struct fid_ep *ep);

/* The endpoint has made exactly so many connections, and none has failed. */
void expect_connections_by_transport(struct fid_ep *ep, uint64_t shm, uint64_t network);

/* The same, if all take the transport under test. */
void expect_connections(struct fid_ep *ep, uint64_t count);

/* For nodes that have each sent to all, themselves included. */
void expect_one_lane_for_each_pair(struct node *nodes, size_t count);

/*
 * How many of weft's log messages so far contain all the tokens. It is only for tests of a
 * diagnosis. What happened is told by error codes and by the statistics.
 */
#define LOGGED(...) messages_with((const char *const[]){__VA_ARGS__, NULL})
size_t messages_with(const char *const tokens[]);

/* From now on weft logs only what it would without FI_LOG_LEVEL. */
void use_default_log_level(void);

/* Whether weft has logged a bug of its own, such as a leak. */
bool bug_reported(void);

/* From now on the call fails with EPERM, as under a container's seccomp profile. */
void deny_system_call(unsigned call);

/* A number from /proc/self/status, such as "VmRSS:", in bytes. */
size_t process_memory(const char *field);
size_t open_descriptors(void);
size_t huge_pages_in_reserve(void);

/* Counts the mappings that have this among their VmFlags. Unless it is NULL, they hold the address.
 */
size_t mappings_with_flag(const char *flag, const void *address);

/* Counts the threads with this name, and gives the id of one if `id` is not NULL. */
size_t threads_named(const char *name, pid_t *id);

/* Whether a thread is asleep, and is not woken once in a while of watching. */
bool stays_asleep(pid_t thread);

/* Pages that this process maps several times count once. */
size_t shared_memory(void);
size_t ring_mappings(void);
uint64_t bytes_received_on(const char *interface);
uint64_t tcp_segments(void);
uint64_t device_counter(const char *name);
uint64_t device_packets(void);

/* A process that runs `body` with a socket to this one. Start it before opening anything. */
struct child {
	pid_t pid;
	int socket;
};

/* A failed assertion may also end the process with status 0, so success has its own. */
#define CHILD_SUCCESS 42

struct child start_child(void (*body)(int socket));
void exit_at_once(int socket);
void kill_child(struct child child);
void await_child(struct child child);

/* These drive all nodes while they wait. */
void tell(int socket, const void *bytes, size_t length);
void hear(int socket, void *bytes, size_t length);

/* Swaps names over a socket, and makes the other side the node's peer. */
void meet_over(struct node *node, int socket);

#endif
