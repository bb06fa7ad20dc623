/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of weft_top share. */
#ifndef TOP_TOP_H
#define TOP_TOP_H

#include <sys/types.h>

#include "weft/base/board.h"
#include "weft/base/snapshot.h"

/* A growing array. */
#define ARRAY(type)           \
	struct {              \
		type *items;  \
		size_t count; \
	}

#define APPEND(array)                                                                         \
	((array)->items = make_room((array)->items, (array)->count, sizeof(*(array)->items)), \
	 &(array)->items[(array)->count++])

#define FOR_EACH(type, item, array) \
	for (type *item = (array)->items; item && item < (array)->items + (array)->count; item++)

struct endpoint {
	struct weft_shown_endpoint shown;
	ARRAY(struct weft_shown_peer) peers;
	ARRAY(struct weft_shown_operation) queues[WEFT_SHOWN_QUEUES];
};

struct snapshot {
	uint64_t time_ns; /* 0 if there is none. */
	ARRAY(struct weft_shown_domain) domains;
	ARRAY(struct fi_weft_stats) closed;
	ARRAY(struct endpoint) endpoints;
};

enum state {
	ANSWERED,
	STOPPED,
	SILENT,
	OTHER_VERSION,
	GONE,
};

struct finding {
	const char *id;
	char text[512];
};

struct process {
	pid_t pid;
	long rank; /* Negative if it has none. */
	char command[64];
	uint64_t pinned_bytes;
	enum state state;

	int board; /* Negative unless it is attached. */
	uint64_t awaited_sequence;

	struct snapshot snapshot, earlier;
	ARRAY(struct weft_event) events;
	ARRAY(struct finding) findings;
};

struct processes {
	struct process *items;
	size_t count;
};

/* snapshot.c. Growing an array returns it with a zeroed item after the last, or ends the command.
 */
void *make_room(void *items, size_t count, size_t size);

/* The bytes are another program's, and may be anything. What follows a fault in them is left out.
 */
void snapshot_parse(struct snapshot *snapshot, const char *bytes, size_t size);
void snapshot_free(struct snapshot *snapshot);

/* board.c. Attaching finds the board of the process. It returns 0, or an errno. */
int board_attach(struct process *process);
void board_detach(struct process *process);

/* Asks for a snapshot. Taking that is false until it has come, unless an older one will do. */
void board_ask(struct process *process);
bool board_take_snapshot(struct process *process, bool even_if_old);
void board_take_events(struct process *process);

/* process.c. The first adds the process with this id, or returns an errno. The second adds all. */
int processes_add(struct processes *processes, pid_t pid);
void processes_find(struct processes *processes);

/* Gets a snapshot from each, in bounded time, and leaves out those that have ended. */
void processes_sample(struct processes *processes);

/* Hands each process its snapshot from an earlier sample, for the rates. */
void processes_inherit(struct processes *processes, struct processes *earlier);
void processes_free(struct processes *processes);

/* figures.c. Counts that are kept for each transport, and the others. */
enum transport_figure {
	SENT_MESSAGES,
	SENT_BYTES,
	RECEIVED_MESSAGES,
	RECEIVED_BYTES,
	CONNECTIONS,
	CONNECTED_PEERS,
	TRANSPORT_FIGURES,
};

enum figure {
	ENDPOINTS,
	PEERS,
	UNMATCHED_BYTES,
	RECONNECTIONS,
	RESENT_PACKETS,
	CONNECTION_ERRORS,
	OPERATION_ERRORS,
	CREDIT_STALLS,
	PEER_WAKEUPS,
	TCP_FALLBACKS,
	TCP_FAILOVERS,
	CACHE_HITS,
	CACHE_MISSES,
	CACHE_BYTES,
	FIGURES,
};

struct figures {
	uint64_t over[WEFT_TRANSPORT_COUNT][TRANSPORT_FIGURES], of[FIGURES];
};

struct metric {
	const char *name, *help;
	enum {
		COUNTER,
		GAUGE
	} type;
};

extern const struct metric transport_metrics[TRANSPORT_FIGURES], metrics[FIGURES];
extern const char *const transport_names[WEFT_TRANSPORT_COUNT],
	*const state_names[], *const queue_names[WEFT_SHOWN_QUEUES],
				      *const kind_names[WEFT_SHOWN_KINDS],
					      *const awaited_names[WEFT_AWAITED_COUNT];

struct figures figures_of_endpoint(const struct endpoint *endpoint);
struct figures figures_of(const struct snapshot *snapshot);

/* Each count's rise in a second. False unless the process has given two snapshots. */
bool rates_of(const struct process *process, struct figures *rates);

/* findings.c */
void find_findings(struct process *process);

struct word {
	char text[96];
};

/* Such as "192.0.2.1:7471 (fi_addr 3)", or "any peer". */
struct word peer_text(const struct weft_shown_name *name);

/* text.c, json.c and prometheus.c. A table is cut to so many lines. */
void print_table(const struct processes *processes, size_t lines);
void print_details(const struct process *process);
void print_json(const struct processes *processes, bool with_details);
void print_prometheus(const struct processes *processes);

#endif
