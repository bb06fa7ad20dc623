/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of the connection manager over UD share. */
#pragma once

#include <pthread.h>

#include "cm.h"
#include "weft/base/log.h"

#define WEFT_UD_MAGIC 0x31647577 /* "wud1" */
#define WEFT_UD_RECEIVES 256
#define WEFT_UD_SENDS 32
#define WEFT_UD_ABSENT_HOSTS 64

enum weft_ud_type {
	WEFT_UD_REQUEST = 1,
	WEFT_UD_ACCEPT,
	WEFT_UD_CONFIRM,
	WEFT_UD_REJECT, /* From either side, if the connection was never used. */
	WEFT_UD_NOBODY,
	WEFT_UD_GOODBYE,
};

/* docs/protocol.md describes it. */
struct weft_ud_message {
	uint32_t magic;
	uint16_t type, from_caller;
	uint64_t token; /* The caller's choice, for one connection. */
	struct weft_ud_offer offer;
};

_Static_assert(sizeof(struct weft_ud_message) == 144, "a message has no padding");

/* The queue pair. Only the thread uses it. */
struct weft_ud_socket {
	const struct weft_ud_route *route;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *receive_cq, *send_cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct weft_ud_buffers *buffers;
	struct ibv_ah *handles[WEFT_UD_SENDS];
	uint32_t sent, completed;
	uint16_t pkey_index;
	struct weft_ud_absence {
		struct weft_address host;
		uint64_t until_ms;
	} absent[WEFT_UD_ABSENT_HOSTS]; /* By their hash. */
	uint64_t wary_until_ms; /* Of requests that name another sender than their packet does. */
};

/* socket.c. Close it after a failure too. Receiving is false once it is time to wait for `fd`. */
int weft_ud_socket_open(struct weft_ud_socket *socket, struct ibv_pd *pd,
			const struct weft_ud_route *route);
void weft_ud_socket_close(struct weft_ud_socket *socket);
void weft_ud_socket_follow_route(struct weft_ud_socket *socket);
bool weft_ud_socket_receive(struct weft_ud_socket *socket, struct weft_ud_message *message);

/* False if there is no way there. */
bool weft_ud_socket_send(struct weft_ud_socket *socket, const struct weft_ud_place *to,
			 const struct weft_ud_message *message);

struct weft_ud_id {
	struct weft_ud_cm *cm;
	struct weft_ud_channel *channel; /* NULL once it is released. */
	void *owner;
	struct weft_ud_message own; /* The latest. It has no type until we have one to send. */
	struct weft_ud_offer peer;
	unsigned events, seen; /* A bit for each type: those not yet taken, and all so far. */
	bool is_unanswered;
	uint64_t due_ms, interval_ms;
	struct weft_list hash_node, due_node, event_node;
};

struct weft_ud_cm {
	pthread_mutex_t mutex; /* For all below but the socket, and for ids and channels. */
	struct weft_hash ids;
	struct weft_list due; /* They have a message to send, or to repeat. */
	struct weft_list listeners;
	size_t unanswered; /* Requests that wait for a worker, or for their refusal to leave. */
	bool closing;

	struct weft_ud_socket socket;
	pthread_t thread;
	pid_t pid; /* Of the process that has the thread, or 0. */
	int wake_fd;
};

/* id.c, under the mutex. A message may need an answer from no id, which is then true. */
uint64_t weft_ud_id_hash(const struct weft_hash *table, const struct weft_list *node);
void weft_ud_id_free(struct weft_ud_id *id);
bool weft_ud_on_message(struct weft_ud_cm *cm, const struct weft_ud_message *message,
			struct weft_ud_message *answer);
