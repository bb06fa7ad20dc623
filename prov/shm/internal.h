/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of the shared-memory transport share. */
#ifndef WEFT_SHM_INTERNAL_H
#define WEFT_SHM_INTERNAL_H

#include "weft/shm.h"

/* Shared memory that neither side can shrink, so that touching it never raises SIGBUS. */
int weft_segment_create(const char *name, size_t size, int *fd, void **mapping);
int weft_segment_map(int fd, size_t size, void **mapping);
void weft_segment_unmap(void *mapping, size_t size);

#define WEFT_INTRODUCTION_MAGIC 0x316d6877 /* "whm1": it changes with the layout of the rings. */

/* The one message that each side sends over the socket. All that follow only wake a sleeper. */
struct weft_introduction {
	uint32_t magic;
	uint8_t accepted; /* In an answer. */
	uint8_t bell_bit;
	uint8_t has_membarrier;
	uint8_t greeting_length;
	uint64_t token, token_address;
	struct weft_address from;
	uint8_t greeting[WEFT_GREETING_MAX];
};

/* A call carries both descriptors, an acceptance only the bell's, and a rejection neither. */
enum {
	WEFT_FD_BELL,
	WEFT_FD_RINGS,
	WEFT_FD_COUNT
};

struct weft_shm_call {
	struct weft_call call;
	struct weft_introduction introduction;
	int fds[WEFT_FD_COUNT];
	int socket;
	pid_t pid;

	/* Until the introduction has come. */
	struct weft_shm_listener *listener;
	struct weft_list node;
	struct weft_watch watch;
};

void weft_shm_call_free(struct weft_shm_call *call);

/* These return a descriptor, or a negative error. */
int weft_socket_bind(enum weft_service service, const struct weft_address *address);
int weft_socket_connect(enum weft_service service, const struct weft_address *address);

/* Returns -FI_EACCES if the other end belongs to another user. */
int weft_socket_check_peer(int socket, pid_t *pid);

/* Ends the connection even if a forked child holds a copy of the descriptor. */
void weft_socket_close(int socket);

/* Fills in the magic and the greeting, and sends. */
int weft_introduction_send(int socket, struct weft_introduction *introduction,
			   const struct weft_greeting *greeting, const int *fds, size_t fd_count);

/* Returns -FI_EAGAIN if none has come yet. Missing descriptors are -1. */
int weft_introduction_receive(int socket, struct weft_introduction *introduction,
			      struct weft_greeting *greeting, int fds[WEFT_FD_COUNT]);

/* Connects a link that has come up to its bit of the bell. */
void weft_shm_start_watching(struct weft_shm_link *link);

#endif
