/* SPDX-License-Identifier: BSD-2-Clause */
/* The thread that moves handshakes. It does not hold the mutex while it sends, which may block. */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "internal.h"
#include "weft/base/thread.h"

#define LONGEST_INTERVAL_MS 2000

/* Between two sends. A flood of requests must not hold up the answers to others. */
#define RECEIVES_PER_TURN 2

static void answer_some(struct weft_ud_cm *cm)
{
	struct weft_ud_message message, answer;

	for (int i = 0; i < RECEIVES_PER_TURN && weft_ud_socket_receive(&cm->socket, &message);
	     i++) {
		pthread_mutex_lock(&cm->mutex);
		bool must_answer = weft_ud_on_message(cm, &message, &answer);
		pthread_mutex_unlock(&cm->mutex);
		if (must_answer)
			weft_ud_socket_send(&cm->socket, &message.offer.from, &answer);
		if (i + 1 == RECEIVES_PER_TURN)
			eventfd_write(cm->wake_fd, 1);
	}
}

/* The token spreads the repetitions of ranks that have all started at once. */
static void note_sent(struct weft_ud_id *id, uint64_t now_ms)
{
	if (!id->channel) {
		weft_ud_id_free(id);
	} else if (id->own.type == WEFT_UD_CONFIRM) {
		weft_list_remove(&id->due_node);
	} else {
		id->due_ms = now_ms + id->interval_ms + id->own.token % id->interval_ms / 2;
		id->interval_ms = weft_min(2 * id->interval_ms, LONGEST_INTERVAL_MS);
		weft_list_move(&id->cm->due, &id->due_node);
	}
}

/* New messages come before repetitions. Returns NULL if none is due, and then when one will be. */
static struct weft_ud_id *most_urgent(struct weft_ud_cm *cm, uint64_t now_ms, int *wait_ms)
{
	struct weft_ud_id *first = NULL;

	WEFT_FOREACH(struct weft_ud_id, id, &cm->due, due_node)
		if (!first || id->due_ms < first->due_ms)
			first = id;
	*wait_ms = !first ? -1 : first->due_ms > now_ms ? (int)(first->due_ms - now_ms) : 0;
	return *wait_ms ? NULL : first;
}

/* One at a time, so that a host which cannot be found holds up no answer for long. */
static int send_next(struct weft_ud_cm *cm, bool *is_over)
{
	uint64_t now_ms = weft_clock_ms();
	struct weft_ud_message message;
	struct weft_ud_place to;
	int wait_ms;

	pthread_mutex_lock(&cm->mutex);
	struct weft_ud_id *id = most_urgent(cm, now_ms, &wait_ms);
	bool closing = cm->closing, is_due = id;
	if (is_due) {
		message = id->own;
		to = id->peer.from;
		note_sent(id, now_ms);
	}
	pthread_mutex_unlock(&cm->mutex);
	bool has_sent = is_due && weft_ud_socket_send(&cm->socket, &to, &message);
	*is_over = closing && !has_sent;
	return wait_ms;
}

static void *run(void *argument)
{
	struct weft_ud_cm *cm = argument;
	struct pollfd fds[] = {{.fd = cm->wake_fd, .events = POLLIN},
			       {.fd = cm->socket.channel->fd, .events = POLLIN}};

	for (bool is_over = false; !is_over;) {
		eventfd_read(cm->wake_fd, &(eventfd_t){0});
		weft_ud_socket_follow_route(&cm->socket);
		answer_some(cm);
		int wait_ms = send_next(cm, &is_over);
		if (!is_over)
			poll(fds, WEFT_COUNT(fds), wait_ms);
		/* A removed device's descriptor is ready for good. */
		if (fds[1].revents & ~POLLIN)
			fds[1].fd = -1;
	}
	return NULL;
}

int weft_ud_cm_open(struct ibv_pd *pd, struct weft_ud_route *route, struct weft_ud_cm **result)
{
	struct weft_ud_cm *cm = calloc(1, sizeof(*cm));

	if (!cm)
		return -FI_ENOMEM;
	pthread_mutex_init(&cm->mutex, NULL);
	weft_hash_init(&cm->ids, weft_ud_id_hash);
	weft_list_init(&cm->due);
	weft_list_init(&cm->listeners);
	cm->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	int status = cm->wake_fd < 0 ? weft_failed(FI_LOG_DOMAIN, "eventfd")
				     : weft_ud_socket_open(&cm->socket, pd, route);
	if (!status) {
		route->queue_pair = cm->socket.qp->qp_num;
		status = weft_thread_start(&cm->thread, "weft-handshakes", run, cm);
	}
	if (status) {
		weft_ud_cm_close(cm);
		return status;
	}
	cm->pid = getpid();
	*result = cm;
	return 0;
}

void weft_ud_cm_wake(struct weft_ud_cm *cm)
{
	eventfd_write(cm->wake_fd, 1);
}

/* Every id has been released, and the thread ends once it has said their goodbyes. */
void weft_ud_cm_close(struct weft_ud_cm *cm)
{
	if (cm->pid == getpid()) {
		pthread_mutex_lock(&cm->mutex);
		cm->closing = true;
		pthread_mutex_unlock(&cm->mutex);
		eventfd_write(cm->wake_fd, 1);
		pthread_join(cm->thread, NULL);
	}
	WEFT_FOREACH(struct weft_ud_id, id, &cm->due, due_node)
		weft_ud_id_free(id);
	weft_ud_socket_close(&cm->socket);
	weft_hash_destroy(&cm->ids);
	weft_fd_close(cm->wake_fd);
	pthread_mutex_destroy(&cm->mutex);
	free(cm);
}
