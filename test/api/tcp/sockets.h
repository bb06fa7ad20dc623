/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tests of TCP share: weft's sockets, as the kernel shows them. */
#ifndef WEFT_TEST_API_SOCKETS_H
#define WEFT_TEST_API_SOCKETS_H

#include "../support/harness.h"

#define MOST_SOCKETS 4096

/* Counts this process's established TCP sockets, and gives them unless `sockets` is NULL. */
size_t list_sockets(int sockets[MOST_SOCKETS]);

/* Resets one, as ss -K would. */
void reset_socket(int socket);

/* A connection of the test's own to the IP and port of a name. */
int dial(struct name name);

/* From now on, counts the system calls with which this thread's weft moves or looks for data. */
struct system_calls {
	unsigned sends, receives, polls;
};

extern _Thread_local struct system_calls system_calls;
void count_system_calls(void);

#endif
