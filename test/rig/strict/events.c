/* SPDX-License-Identifier: BSD-2-Clause */
/* Event channels. Each event is on record until it is acknowledged, and rdma_cm's can be late. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>

#include "strict.h"
#include "weft/base/clock.h"

struct channel {
	struct strict_object object;
	uint64_t due_ms; /* When the next event may be read, or 0 if none has been noticed. */
};

void strict_hand_out(const void *subject)
{
	strict_track(STRICT_EVENT, (uintptr_t)subject, sizeof(struct strict_object));
}

void strict_take_back(const void *subject)
{
	STRICT_LOCKED;

	strict_forget(strict_get(STRICT_EVENT, (uintptr_t)subject));
}

void strict_require_acknowledged(const void *object, const char *call)
{
	STRICT_REQUIRE(!strict_find(STRICT_EVENT, (uintptr_t)object),
		       "it blocks until that is done", "%s comes before an event is acknowledged",
		       call);
}

/* A read that finds nothing is not counted as a use. */
bool strict_has_event(int fd)
{
	int ready = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1,
			 fcntl(fd, F_GETFL) & O_NONBLOCK ? 0 : -1);

	if (!ready)
		errno = EAGAIN;
	return ready > 0;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	return strict_fails(__func__)
		       ? NULL
		       : strict_created(STRICT_REAL(ibv_create_comp_channel, context));
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	if (strict_fails(__func__))
		return errno;
	return strict_destroyed(STRICT_REAL(ibv_destroy_comp_channel, channel), (uintptr_t)channel);
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context)
{
	if (!strict_has_event(channel->fd) || strict_fails(__func__) ||
	    STRICT_REAL(ibv_get_cq_event, channel, cq, context))
		return -1;
	strict_hand_out(*cq);
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		strict_take_back(cq);
	STRICT_REAL(ibv_ack_cq_events, cq, count);
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct rdma_event_channel *channel =
		strict_fails(__func__) ? NULL : STRICT_REAL(rdma_create_event_channel, );

	if (channel)
		strict_track(STRICT_CHANNEL, (uintptr_t)channel, sizeof(struct channel));
	return channel;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	strict_forget(strict_get(STRICT_CHANNEL, (uintptr_t)channel));
	STRICT_REAL(rdma_destroy_event_channel, channel);
}

/* A late event stays in the kernel, so its descriptor stays ready and no waiter can miss it. */
static bool is_due(const struct rdma_event_channel *channel)
{
	STRICT_LOCKED;
	struct channel *record = strict_get(STRICT_CHANNEL, (uintptr_t)channel);
	uint64_t now_ms = weft_clock_ms();

	if (!record->due_ms)
		record->due_ms = now_ms + strict_delay_ms();
	if (now_ms < record->due_ms)
		return false;
	record->due_ms = 0;
	return true;
}

static bool sit_out_delay(const struct rdma_event_channel *channel)
{
	while (!is_due(channel)) {
		if (fcntl(channel->fd, F_GETFL) & O_NONBLOCK) {
			errno = EAGAIN;
			return false;
		}
		poll(NULL, 0, 1);
	}
	return true;
}

/* A request counts against its listener. */
static const void *subject_of(const struct rdma_cm_event *event)
{
	return event->event == RDMA_CM_EVENT_CONNECT_REQUEST ? event->listen_id : event->id;
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	if (!strict_has_event(channel->fd) || !sit_out_delay(channel) || strict_fails(__func__) ||
	    STRICT_REAL(rdma_get_cm_event, channel, event))
		return -1;
	if ((*event)->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		strict_track_request(*event);
	/* An iWARP adapter says no more than that TCP was reset. */
	if ((*event)->event == RDMA_CM_EVENT_REJECTED && strict_profile()->iwarp)
		(*event)->status = -ECONNRESET;
	strict_describe_route(*event);
	strict_hand_out(subject_of(*event));
	return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	strict_take_back(subject_of(event));
	return STRICT_REAL(rdma_ack_cm_event, event);
}
