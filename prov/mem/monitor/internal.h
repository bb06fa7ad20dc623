/* SPDX-License-Identifier: BSD-2-Clause */
/* What the monitor's files share. */
#pragma once

#include <linux/userfaultfd.h>
#include <pthread.h>

#include "weft/mem/monitor.h"

/*
 * uffd.c: the kernel's calls. Mappings are armed for write protection, which is never switched on.
 * That brings the events and no page faults, and an unprivileged process may do it.
 */
struct weft_uffd {
	int fd;
	bool has_write_protection; /* resident.c serves kernels without it. */
	bool has_continue;
};

extern struct weft_uffd weft_uffd;

/* Returns false, with errno set, if the kernel denies it. */
bool weft_uffd_open(void);
void weft_uffd_close(void);

/* These take whole pages. Arming fails if they are another userfaultfd's. */
bool weft_uffd_arm(struct weft_range pages);
void weft_uffd_disarm(struct weft_range pages);

/* The pages are pinned. Any that are not armed count as changed. */
enum weft_pages_verdict weft_uffd_probe(struct weft_range pages);

/*
 * resident.c: watching without write protection, which arm64 has only from Linux 6.10.
 *
 * The other mode traps faults on missing pages, and a system call that meets one fails. So only
 * pages that are pinned, and thus resident, are armed. A thread that is about to discard some waits
 * until its event has been read, and nobody can tell which before that. So at any event all are
 * given up first. The caller holds the mutex of the entries.
 */
bool weft_resident_is_full(void);
bool weft_resident_add(struct weft_range pages);
enum weft_pages_verdict weft_resident_probe(struct weft_range pages);

/* Disarms the ranges that are not needed. */
void weft_resident_prune(bool (*is_needed)(struct weft_range pages));
void weft_resident_forget(void);

/*
 * witness.c. A witness shows whether shared pages are still their file's. It is a second mapping of
 * them that nobody can touch. When the file loses a page the kernel clears it in every mapping, and
 * only in this one does no fault bring in a new one.
 */

/* The buffer lies within one shared mapping. Returns NULL if the kernel cannot do it. */
void *weft_witness_create(struct weft_range buffer);
void weft_witness_destroy(void *witness, struct weft_range buffer);

/* Whether a part of the buffer has the pages that it had when the witness was made. */
bool weft_witness_vouches(const void *witness, struct weft_range buffer, struct weft_range part);

/*
 * entries.c: what is watched, and what events do to it. A thread that unmaps armed pages waits in
 * the kernel until its event has been read, and may hold the allocator's lock meanwhile. So nothing
 * allocates or frees under this mutex, which the reader of the events needs.
 */
#define WEFT_MEMOS 16
#define WEFT_SPENT_RANGES 32

/* What a look at the mappings has shown. It spares most new buffers another. */
struct weft_memo {
	struct weft_mappings mappings;
	bool is_armed;
	unsigned uses; /* Nothing tells when a mapping that is not armed goes, so this wears out. */
};

/* Where mappings may be armed although they hold no entry any more. */
struct weft_spent_ranges {
	size_t count;
	struct weft_range ranges[WEFT_SPENT_RANGES];
};

struct weft_entries {
	pthread_mutex_t mutex;
	struct weft_tree watched;
	size_t for_peers; /* So many of those. */
	struct weft_list shown; /* The entries that have a standing, watched or not. */
	struct weft_memo memos[WEFT_MEMOS];
	size_t next_memo;
	struct weft_spent_ranges spent;
	size_t seams; /* See arming.c. */
	size_t gate_closings; /* Those that the collector has yet to undo. */
	int collector_fd; /* An eventfd that wakes it. */
};

extern struct weft_entries weft_entries;

/* The caller holds the mutex for these. Losing spares one entry, which may be NULL. */
void weft_entries_insert(struct weft_monitor_entry *entry);
void weft_entries_unlink(struct weft_monitor_entry *entry);
bool weft_entries_overlap(struct weft_range range);
void weft_entries_lose(struct weft_range range, const struct weft_monitor_entry *spared);
void weft_entries_lose_unarmed(struct weft_range pages);
void weft_entries_give_up_resident_pages(void);
void weft_entries_mark_spent(struct weft_range range);

/* This takes it. */
void weft_entries_take_event(void);

/* For when no thread runs and no mapping is armed. */
void weft_entries_reset(void);

/* arming.c */
bool weft_arming_admits(struct weft_range buffer, enum weft_watch_purpose purpose);
void weft_arming_sweep(void);
void weft_arming_reset(void);

static inline struct weft_range weft_entry_buffer(const struct weft_monitor_entry *entry)
{
	return (struct weft_range){entry->buffer.start, entry->buffer.end};
}

/* standing.c. The caller holds the mutex of the entries. */
void weft_standings_unsettle(struct weft_list *shown);
void weft_standings_lose(struct weft_list *shown, struct weft_range range,
			 const struct weft_monitor_entry *spared);
void weft_standings_settle(struct weft_list *shown);

static inline bool weft_is_for_peers(enum weft_watch_purpose purpose)
{
	return purpose >= WEFT_WATCH_FOR_PEERS;
}
