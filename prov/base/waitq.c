/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/waitq.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "weft/base/log.h"

void weft_waitq_init(struct weft_waitq *waitq)
{
	pthread_mutex_init(&waitq->mutex, NULL);
	weft_list_init(&waitq->waiting);
	weft_list_init(&waitq->spare);
}

void weft_waitq_destroy(struct weft_waitq *waitq)
{
	WEFT_FOREACH(struct weft_waiter, waiter, &waitq->spare, node) {
		close(waiter->fd);
		free(waiter);
	}
	pthread_mutex_destroy(&waitq->mutex);
}

static int create_waiter(struct weft_waiter **result)
{
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	if (fd < 0)
		return weft_failed(FI_LOG_CORE, "eventfd");
	*result = malloc(sizeof(**result));
	if (!*result) {
		close(fd);
		return -FI_ENOMEM;
	}
	**result = (struct weft_waiter){.fd = fd};
	weft_list_init(&(*result)->node);
	return 0;
}

int weft_waitq_borrow(struct weft_waitq *waitq, struct weft_waiter **waiter)
{
	pthread_mutex_lock(&waitq->mutex);
	*waiter = WEFT_LIST_FIRST(&waitq->spare, struct weft_waiter, node);
	if (*waiter)
		weft_list_remove(&(*waiter)->node);
	pthread_mutex_unlock(&waitq->mutex);
	return *waiter ? 0 : create_waiter(waiter);
}

/* Quietens the waiter's descriptor and moves it to the list, or out of any if that is NULL. */
static void move_waiter(struct weft_waitq *waitq, struct weft_waiter *waiter,
			struct weft_list *list)
{
	eventfd_t wake_ups;

	pthread_mutex_lock(&waitq->mutex);
	if (waiter->woken)
		eventfd_read(waiter->fd, &wake_ups);
	waiter->woken = false;
	weft_list_remove(&waiter->node);
	if (list)
		weft_list_append(list, &waiter->node);
	pthread_mutex_unlock(&waitq->mutex);
}

void weft_waitq_give_back(struct weft_waitq *waitq, struct weft_waiter *waiter)
{
	move_waiter(waitq, waiter, &waitq->spare);
}

void weft_waitq_add(struct weft_waitq *waitq, struct weft_waiter *waiter)
{
	move_waiter(waitq, waiter, &waitq->waiting);
}

void weft_waitq_remove(struct weft_waitq *waitq, struct weft_waiter *waiter)
{
	move_waiter(waitq, waiter, NULL);
}

bool weft_waitq_has(struct weft_waitq *waitq, const struct weft_waiter *waiter)
{
	pthread_mutex_lock(&waitq->mutex);
	bool set = weft_list_linked(&waiter->node);
	pthread_mutex_unlock(&waitq->mutex);
	return set;
}

void weft_waitq_wake(struct weft_waitq *waitq)
{
	pthread_mutex_lock(&waitq->mutex);
	WEFT_FOREACH(struct weft_waiter, waiter, &waitq->waiting, node) {
		weft_list_remove(&waiter->node);
		waiter->woken = true;
		eventfd_write(waiter->fd, 1);
	}
	pthread_mutex_unlock(&waitq->mutex);
}

WEFT_NOINLINE void weft_subscriptions_wake(struct weft_list *subscriptions)
{
	WEFT_FOREACH(struct weft_subscription, subscription, subscriptions, node) {
		weft_list_remove(&subscription->node);
		weft_waitq_wake(subscription->waitq);
	}
}
