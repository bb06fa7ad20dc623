/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tests of buffers that weft registers by itself share. Only verbs pins and caches. */
#ifndef WEFT_TEST_API_BUFFERS_H
#define WEFT_TEST_API_BUFFERS_H

#include <sys/mman.h>

#include "window.h"

#define BUFFER_SIZE (128 * KIB)

/* Opens a and b, and has them pin all that they will need besides the test's own buffers. */
void open_warm_pair(struct options options);

/* What has been pinned since then. */
size_t pinned(void);
void await_pinned(size_t bytes);

/* Private, anonymous and writable. An address that is not NULL is replaced. */
char *map_pages(void *address, size_t length);

void transfer(const void *from, void *to, size_t length);

/* Both move BUFFER_SIZE bytes between a and b, and check them. */
void send_from(const char *buffer);
void receive_into(char *buffer);

/* Sends new bytes from the buffer, and receives others into it. */
void use_both_ways(char *buffer);

/* Has userfaultfd lack that, as on arm64 before Linux 6.10. */
void hide_write_protection(void);

#endif
