/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A remote is a node in a process of its own, which can be stopped, killed or confined. It makes
 * progress by itself, and sleeps between commands. Its peer in this process is always node a.
 */
#ifndef WEFT_TEST_API_REMOTE_H
#define WEFT_TEST_API_REMOTE_H

#include "window.h"

#define REMOTE_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV)

/* Each remote lets its peers read this much of the pattern 0. */
#define REMOTE_WINDOW_SIZE MIB

struct remote {
	struct child child;
	struct name name;
	fi_addr_t address; /* In a's address vector. */
	uint64_t key;
	pid_t own_pid; /* As it sees itself. */
};

/* Call it before opening anything. The new process first runs `confine`, unless that is NULL. */
struct remote fork_remote(void (*confine)(void));

/* Has it open its node, on any port if `port` is NULL. */
void open_remote(struct remote *remote, const char *port);
void close_remote(struct remote *remote);
void stop_remote(const struct remote *remote);
void resume_remote(const struct remote *remote);

/* These return once the first is posted. A message holds the pattern of its tag. */
void remote_send(const struct remote *remote, struct name to, size_t length, unsigned tag);
void remote_flood(const struct remote *remote, struct name to, unsigned tag);

/* Returns once the message has arrived and has been checked. */
void remote_receive(const struct remote *remote, size_t length, unsigned tag);

/* Moves a checked message each way, and proves that the transport under test carried them. */
void exchange_with(const struct remote *remote, size_t length);

/* The same for b, which a must know as its peer. */
void exchange_with_b(size_t length);

/* Keeps the plug-in within reach of a process that is about to lose the path to it. */
void enter_plug_in_folder(void);

/* Becomes the user nobody, if it is root, and may then pin only so much. */
void become_unprivileged(size_t lockable);

#endif
