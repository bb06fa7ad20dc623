/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/alarm.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "weft/log.h"

void weft_alarm_init(struct weft_alarm *alarm)
{
	pthread_mutex_init(&alarm->mutex, NULL);
	weft_list_init(&alarm->set);
	weft_list_init(&alarm->spare);
}

void weft_alarm_destroy(struct weft_alarm *alarm)
{
	WEFT_LIST_FOREACH(node, &alarm->spare) {
		struct weft_sleeper *sleeper = WEFT_CONTAINER(node, struct weft_sleeper, node);

		close(sleeper->fd);
		free(sleeper);
	}
	pthread_mutex_destroy(&alarm->mutex);
}

static int create_sleeper(struct weft_sleeper **result)
{
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	if (fd < 0)
		return weft_failed(FI_LOG_CORE, "eventfd");
	*result = malloc(sizeof(**result));
	if (!*result) {
		close(fd);
		return -FI_ENOMEM;
	}
	**result = (struct weft_sleeper){.fd = fd};
	weft_list_init(&(*result)->node);
	return 0;
}

int weft_alarm_borrow(struct weft_alarm *alarm, struct weft_sleeper **sleeper)
{
	pthread_mutex_lock(&alarm->mutex);
	*sleeper = WEFT_LIST_FIRST(&alarm->spare, struct weft_sleeper, node);
	if (*sleeper)
		weft_list_remove(&(*sleeper)->node);
	pthread_mutex_unlock(&alarm->mutex);
	return *sleeper ? 0 : create_sleeper(sleeper);
}

/* Quietens the sleeper's descriptor and moves it to the list, or out of any if that is NULL. */
static void move_sleeper(struct weft_alarm *alarm, struct weft_sleeper *sleeper,
			 struct weft_list *list)
{
	eventfd_t rings;

	pthread_mutex_lock(&alarm->mutex);
	if (sleeper->rung)
		eventfd_read(sleeper->fd, &rings);
	sleeper->rung = false;
	weft_list_remove(&sleeper->node);
	if (list)
		weft_list_append(list, &sleeper->node);
	pthread_mutex_unlock(&alarm->mutex);
}

void weft_alarm_give_back(struct weft_alarm *alarm, struct weft_sleeper *sleeper)
{
	move_sleeper(alarm, sleeper, &alarm->spare);
}

void weft_alarm_set(struct weft_alarm *alarm, struct weft_sleeper *sleeper)
{
	move_sleeper(alarm, sleeper, &alarm->set);
}

void weft_alarm_unset(struct weft_alarm *alarm, struct weft_sleeper *sleeper)
{
	move_sleeper(alarm, sleeper, NULL);
}

bool weft_alarm_is_set(struct weft_alarm *alarm, const struct weft_sleeper *sleeper)
{
	bool set;

	pthread_mutex_lock(&alarm->mutex);
	set = weft_list_linked(&sleeper->node);
	pthread_mutex_unlock(&alarm->mutex);
	return set;
}

void weft_alarm_ring(struct weft_alarm *alarm)
{
	pthread_mutex_lock(&alarm->mutex);
	WEFT_LIST_FOREACH(node, &alarm->set) {
		struct weft_sleeper *sleeper = WEFT_CONTAINER(node, struct weft_sleeper, node);

		weft_list_remove(node);
		sleeper->rung = true;
		eventfd_write(sleeper->fd, 1);
	}
	pthread_mutex_unlock(&alarm->mutex);
}

WEFT_NOINLINE void weft_subscriptions_ring(struct weft_list *subscriptions)
{
	WEFT_LIST_FOREACH(node, subscriptions) {
		weft_list_remove(node);
		weft_alarm_ring(WEFT_CONTAINER(node, struct weft_subscription, node)->alarm);
	}
}
