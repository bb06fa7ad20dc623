/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of the shared-memory transport share. */
#pragma once

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "weft/base/log.h"
#include "weft/transport/shm.h"

/* Shared memory that neither side can shrink, so that touching it never raises SIGBUS. */
int weft_segment_create(const char *name, size_t size, int *fd, void **mapping);
int weft_segment_map(int fd, size_t size, void **mapping);
void weft_segment_unmap(void *mapping, size_t size);

/* Gives the whole pages in a range back to the kernel. They then read as zeros, for all. */
void weft_segment_release(void *start, size_t size);

#define WEFT_HANDSHAKE_MAGIC 0x346d6877 /* "whm4": it changes with the layout of the rings. */

/* The one message that each side sends over the socket. All that follow are single bytes. */
struct weft_handshake {
	uint32_t magic;
	uint8_t accepted; /* In a reply. */
	uint8_t doorbell_bit;
	uint8_t doorbell_key : 7, has_membarrier : 1;
	uint8_t private_data_length;
	uint64_t token, token_address;
	struct weft_address from, to;
	uint8_t private_data[WEFT_PRIVATE_DATA_MAX];
};

enum weft_wake_byte {
	WEFT_BYTE_FOR_SLEEPER,
	WEFT_BYTE_FOR_AGENT,
};

static inline void weft_shm_send_byte(const struct weft_shm_lane *lane, enum weft_wake_byte byte)
{
	send(lane->wake_socket, &(char){(char)byte}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* A request carries both descriptors, an acceptance only the worker's, and a rejection none. */
enum {
	WEFT_FD_SEGMENT,
	WEFT_FD_RINGS,
	WEFT_FD_COUNT
};

struct weft_shm_connreq {
	struct weft_connreq connreq;
	struct weft_handshake handshake;
	int fds[WEFT_FD_COUNT];
	int socket;
	pid_t pid;

	/* Until the handshake has come. */
	struct weft_shm_listener *listener;
	struct weft_list node;
	struct weft_watch watch;
};

void weft_shm_connreq_free(struct weft_shm_connreq *connreq);

/* Binds or connects. Returns a descriptor, or a negative error. */
int weft_socket_open(enum weft_service service, const struct weft_address *address, bool binding);

/* The same for the listener at the peer's address, or else for one on the wildcard address. */
int weft_socket_connect(const struct weft_connect_params *params);

/* Returns -FI_EACCES if the other end belongs to another user. */
int weft_socket_check_peer(int socket, pid_t *pid);

bool weft_socket_has_hung_up(int socket);

/* Ends the connection even if a child that is about to exec holds a copy of the descriptor. */
void weft_socket_close(int socket);

/* Fills in the magic and the private data, and sends. */
int weft_handshake_send(int socket, struct weft_handshake *handshake,
			const struct weft_private_data *private_data, const int *fds,
			size_t fd_count);

/* Returns -FI_EAGAIN if none has come yet. Missing descriptors are -1. */
int weft_handshake_receive(int socket, struct weft_handshake *handshake,
			   struct weft_private_data *private_data, int fds[WEFT_FD_COUNT]);

/* The operations of struct weft_transport. */
int weft_shm_bind(const struct weft_claim *claim, struct weft_address *address,
		  struct weft_listener **listener);
int weft_shm_listen(struct weft_listener *listener, struct weft_poller *poller);
void weft_shm_unbind(struct weft_listener *listener);
void weft_shm_reject(struct weft_connreq *connreq, const struct weft_private_data *reply);
int weft_shm_connect(struct weft_iface *iface, const struct weft_connect_params *params,
		     struct weft_lane **lane);
int weft_shm_accept(struct weft_iface *iface, struct weft_connreq *connreq,
		    const struct weft_private_data *reply, void *owner, struct weft_lane **lane);
void weft_shm_close(struct weft_lane *lane);
void weft_shm_lane_free(struct weft_shm_lane *lane);
int weft_shm_get(struct weft_lane *lane, const struct weft_rdma *rdma, size_t offset);
void weft_shm_revoke(struct weft_lane *lane);
void weft_shm_note_revocation(struct weft_lane *lane);
bool weft_shm_arm(struct weft_iface *iface);
uint32_t weft_shm_heard(const struct weft_lane *lane);
void weft_shm_ask(struct weft_lane *lane);
enum weft_receipt weft_shm_receipt(struct weft_lane *lane);
void weft_shm_wake(struct weft_lane *lane, uint16_t listening_port);

#define weft_shm_of(pointer) WEFT_CONTAINER(pointer, struct weft_shm, iface)

/* A lane gets its place at the doorbell when it is made, is attached when it is up, and leaves. */
void weft_shm_assign_doorbell(struct weft_shm_lane *lane);
void weft_shm_attach_doorbell(struct weft_shm_lane *lane);
void weft_shm_leave_doorbell(struct weft_shm_lane *lane);
