/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tells when pinned pages leave this process, through userfaultfd. There is one monitor for the
 * process, since a mapping can belong to only one userfaultfd. It starts when a client first needs
 * it, and ends with the last client. A mapping is *armed* only while it holds a watched buffer.
 *
 * A client serialises the calls on itself and its entries.
 */
#pragma once

#include <stdatomic.h>

#include "weft/base/list.h"
#include "weft/base/tree.h"
#include "weft/mem/mappings.h"
#include "weft/mem/standing.h"

/* So many buffers in a mapping that cannot be watched are refused without a new look at it. */
#define WEFT_MONITOR_MEMO_USES 100

enum weft_watch_purpose {
	WEFT_WATCH_FOR_CACHE,
	WEFT_WATCH_FOR_DESCRIPTOR, /* A region that the application keeps open. */
	WEFT_WATCH_FOR_PEERS, /* The same, if peers' NICs use it, so that no use can be checked. */
	WEFT_WATCH_FOR_MOVES, /* The same, if the application may replace the pages. */
};

enum weft_watch_state {
	WEFT_UNWATCHED,
	WEFT_WATCHED,
	WEFT_PAGES_LOST,
};

/* Why there is no monitor. */
enum weft_monitor_obstacle {
	WEFT_MONITOR_RUNS,
	WEFT_MONITOR_DISABLED,
	WEFT_MONITOR_DENIED, /* errno says why. */
	WEFT_MONITOR_UNDER_VALGRIND,
	WEFT_MONITOR_BESIDE_HMM,
};

struct weft_monitor_client {
	/* A thread of the monitor calls this after losses. It removes the entries concerned. */
	void (*collect)(struct weft_monitor_client *client);
	enum weft_monitor_obstacle obstacle; /* One that was known when it joined. */
	bool is_user; /* It keeps the monitor running. */
	struct weft_list lost, node;
	atomic_bool has_losses; /* Apart from the above, which a compiler may load in one word. */
};

/* A watched buffer. It starts zeroed. */
struct weft_monitor_entry {
	_Atomic enum weft_watch_state state;
	enum weft_watch_purpose purpose;
	struct weft_monitor_client *client;
	struct weft_tree_node buffer;
	struct weft_list lost_node;
	struct weft_range armed; /* The mappings that held it when it was added. */
	void *witness; /* For shared memory. */
	weft_shown_standing *standing; /* Or NULL. */
	struct weft_list shown_node;
};

/* The setting is 0, 1 or WEFT_AUTO. Leave with no entries, and holding no lock that collect takes.
 */
void weft_monitor_join(struct weft_monitor_client *client, size_t setting,
		       void (*collect)(struct weft_monitor_client *client));
void weft_monitor_leave(struct weft_monitor_client *client);

/* Starts the monitor for a client, unless that has been done. */
enum weft_monitor_obstacle weft_monitor_start(struct weft_monitor_client *client);

/* Whether a buffer can be watched, as far as that can be told before it is pinned. */
bool weft_monitor_admits(struct weft_monitor_client *client, struct weft_range buffer,
			 enum weft_watch_purpose purpose);

/* For a buffer that was admitted, and has then been pinned. The entry is not watched. */
bool weft_monitor_add(struct weft_monitor_client *client, struct weft_monitor_entry *entry,
		      struct weft_range buffer, enum weft_watch_purpose purpose);

/* Keeps a standing true until the entry is removed. False if that has lost its pages already. */
bool weft_monitor_show(struct weft_monitor_entry *entry, weft_shown_standing *standing);

/* For one that could not be pinned, so that the next try does not look it up again. */
void weft_monitor_refuse(struct weft_range buffer);

/* Does nothing to an entry that is not watched. */
void weft_monitor_remove(struct weft_monitor_entry *entry);

enum weft_pages_verdict {
	WEFT_PAGES_SAME,
	WEFT_PAGES_UNSETTLED, /* Some thread is changing a mapping, and nobody can tell yet which.
			       */
	WEFT_PAGES_CHANGED,
};

/* Whether a part of an entry's buffer still has the pages that were pinned. It costs an ioctl. */
enum weft_pages_verdict weft_monitor_check(struct weft_monitor_entry *entry,
					   struct weft_range part);

/* An entry whose pages have gone, or NULL. It is given again until it is removed. */
struct weft_monitor_entry *weft_monitor_next_lost(struct weft_monitor_client *client);
