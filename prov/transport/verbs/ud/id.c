/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The handshake: a request, an acceptance and a confirmation. The first two are repeated until they
 * are answered. Any message may come twice or late, so each event is raised at most once.
 */
#include <stdlib.h>
#include <sys/eventfd.h>

#include "internal.h"

#define BACKLOG 1024
#define FIRST_INTERVAL_MS 50

#define EVENT(type) (1U << (type))
#define ENDED (EVENT(WEFT_UD_REJECTED) | EVENT(WEFT_UD_NO_LISTENER) | EVENT(WEFT_UD_DISCONNECTED))

uint64_t weft_ud_id_hash(WEFT_UNUSED const struct weft_hash *table, const struct weft_list *node)
{
	return weft_hash_mix(WEFT_CONTAINER(node, struct weft_ud_id, hash_node)->own.token);
}

/* Both sides of a connection may be in one domain. */
static struct weft_ud_id *find(struct weft_ud_cm *cm, const struct weft_ud_message *message)
{
	WEFT_FOREACH(struct weft_ud_id, id,
		     weft_hash_bucket(&cm->ids, weft_hash_mix(message->token)), hash_node)
		if (id->own.token == message->token && id->own.from_caller == !message->from_caller)
			return id;
	return NULL;
}

static struct weft_ud_id *create(struct weft_ud_channel *channel, uint64_t token, bool is_caller)
{
	struct weft_ud_id *id = malloc(sizeof(*id));

	if (!id)
		return NULL;
	*id = (struct weft_ud_id){.cm = channel->cm,
				  .channel = channel,
				  .own = {.from_caller = is_caller, .token = token}};
	weft_list_init(&id->due_node);
	weft_list_init(&id->event_node);
	weft_hash_insert(&id->cm->ids, &id->hash_node, weft_hash_mix(token));
	return id;
}

void weft_ud_id_free(struct weft_ud_id *id)
{
	id->cm->unanswered -= id->is_unanswered;
	weft_hash_remove(&id->cm->ids, &id->hash_node);
	weft_list_remove(&id->due_node);
	free(id);
}

static void say(struct weft_ud_id *id, enum weft_ud_type type)
{
	id->own.type = (uint16_t)type;
	id->due_ms = 0;
	id->interval_ms = FIRST_INTERVAL_MS;
	weft_list_include(&id->cm->due, &id->due_node);
	eventfd_write(id->cm->wake_fd, 1);
}

static void raise_event(struct weft_ud_id *id, enum weft_ud_event_type type)
{
	if (id->seen & (EVENT(type) | ENDED))
		return;
	id->seen |= EVENT(type);
	id->events |= EVENT(type);
	weft_list_remove(&id->due_node);
	weft_list_include(&id->channel->ids, &id->event_node);
	eventfd_write(id->channel->fd, 1);
}

static struct weft_ud_listener *find_listener(struct weft_ud_cm *cm, const struct weft_address *to)
{
	WEFT_FOREACH(struct weft_ud_listener, listener, &cm->listeners, node)
		if (listener->address.port == to->port &&
		    (listener->address.host || weft_address_same_ip(&listener->address, to)))
			return listener;
	return NULL;
}

/* Returns false if nobody listens. What cannot be kept now comes again. */
static bool on_request(struct weft_ud_cm *cm, const struct weft_ud_message *request)
{
	struct weft_ud_listener *listener = find_listener(cm, &request->offer.to);
	struct weft_ud_id *id = listener && cm->unanswered < BACKLOG
					? create(listener->channel, request->token, false)
					: NULL;

	if (id) {
		id->owner = listener;
		id->peer = request->offer;
		id->own.offer.from.address = request->offer.to;
		id->is_unanswered = true;
		cm->unanswered++;
		raise_event(id, WEFT_UD_REQUESTED);
	}
	return listener;
}

static void on_known(struct weft_ud_id *id, const struct weft_ud_message *message)
{
	enum weft_ud_type type = message->type, own = id->own.type;

	if (own == WEFT_UD_REQUEST && !id->seen &&
	    (type == WEFT_UD_ACCEPT || type == WEFT_UD_REJECT))
		id->peer = message->offer;
	if ((type == WEFT_UD_REQUEST && own == WEFT_UD_ACCEPT &&
	     !(id->seen & ~EVENT(WEFT_UD_REQUESTED))) ||
	    (type == WEFT_UD_ACCEPT && own == WEFT_UD_CONFIRM))
		say(id, own);
	else if (type == WEFT_UD_ACCEPT && own == WEFT_UD_REQUEST)
		raise_event(id, WEFT_UD_ACCEPTED);
	else if (type == WEFT_UD_CONFIRM && own == WEFT_UD_ACCEPT)
		raise_event(id, WEFT_UD_ESTABLISHED);
	else if (type == WEFT_UD_NOBODY && own == WEFT_UD_REQUEST && !id->seen)
		raise_event(id, WEFT_UD_NO_LISTENER);
	else if (type == WEFT_UD_REJECT)
		raise_event(id, WEFT_UD_REJECTED);
	else if (type == WEFT_UD_GOODBYE)
		raise_event(id, WEFT_UD_DISCONNECTED);
}

bool weft_ud_on_message(struct weft_ud_cm *cm, const struct weft_ud_message *message,
			struct weft_ud_message *answer)
{
	struct weft_ud_id *id = message->type ? find(cm, message) : NULL;

	*answer = (struct weft_ud_message){.from_caller = !message->from_caller,
					   .token = message->token,
					   .offer.from.address = message->offer.to};
	if (id && id->channel)
		on_known(id, message);
	else if (!id && message->type == WEFT_UD_REQUEST && message->from_caller == 1 &&
		 !on_request(cm, message))
		answer->type = WEFT_UD_NOBODY;
	else if (!id && message->type == WEFT_UD_ACCEPT)
		answer->type = WEFT_UD_GOODBYE;
	return answer->type;
}

struct weft_ud_id *weft_ud_request(struct weft_ud_channel *channel, const struct weft_ud_place *to,
				   const struct weft_ud_offer *offer, void *owner)
{
	pthread_mutex_lock(&channel->cm->mutex);
	struct weft_ud_id *id = create(channel, weft_unique_number(), true);
	if (id) {
		id->owner = owner;
		id->own.offer = *offer;
		id->peer.from = *to;
		say(id, WEFT_UD_REQUEST);
	}
	pthread_mutex_unlock(&channel->cm->mutex);
	return id;
}

/* The caller may have given up already, which the next event then says. */
void weft_ud_accept(struct weft_ud_id *id, const struct weft_ud_offer *offer, void *owner)
{
	pthread_mutex_lock(&id->cm->mutex);
	id->is_unanswered = false;
	id->cm->unanswered--;
	id->owner = owner;
	id->own.offer = *offer;
	say(id, WEFT_UD_ACCEPT);
	pthread_mutex_unlock(&id->cm->mutex);
}

void weft_ud_confirm(struct weft_ud_id *id)
{
	pthread_mutex_lock(&id->cm->mutex);
	say(id, WEFT_UD_CONFIRM);
	pthread_mutex_unlock(&id->cm->mutex);
}

static void release(struct weft_ud_id *id, const struct weft_private_data *reply)
{
	bool may_be_used = id->own.type == WEFT_UD_ACCEPT || id->own.type == WEFT_UD_CONFIRM;

	id->channel = NULL;
	weft_list_remove(&id->event_node);
	id->own.offer.private_data_length = reply ? (uint32_t)reply->length : 0;
	if (reply)
		memcpy(id->own.offer.private_data, reply->bytes, reply->length);
	/* A probe, to port 0, has left nothing to withdraw. */
	if (id->seen & ENDED || (id->own.from_caller && !id->own.offer.to.port))
		weft_ud_id_free(id);
	else
		say(id, may_be_used ? WEFT_UD_GOODBYE : WEFT_UD_REJECT);
}

void weft_ud_release(struct weft_ud_id *id, const struct weft_private_data *reply)
{
	struct weft_ud_cm *cm = id->cm;

	pthread_mutex_lock(&cm->mutex);
	release(id, reply);
	pthread_mutex_unlock(&cm->mutex);
}

void weft_ud_listen(struct weft_ud_listener *listener)
{
	struct weft_ud_cm *cm = listener->channel->cm;

	pthread_mutex_lock(&cm->mutex);
	weft_list_append(&cm->listeners, &listener->node);
	pthread_mutex_unlock(&cm->mutex);
}

void weft_ud_unlisten(struct weft_ud_listener *listener)
{
	struct weft_ud_cm *cm = listener->channel->cm;

	pthread_mutex_lock(&cm->mutex);
	weft_list_remove(&listener->node);
	WEFT_FOREACH(struct weft_ud_id, id, &listener->channel->ids, event_node)
		if (id->owner == listener)
			release(id, NULL);
	pthread_mutex_unlock(&cm->mutex);
}

/* A request that its caller has withdrawn meanwhile is not worth a queue pair. */
static struct weft_ud_id *next_id(struct weft_ud_channel *channel)
{
	WEFT_FOREACH(struct weft_ud_id, id, &channel->ids, event_node) {
		if (id->own.type || !(id->seen & ENDED))
			return id;
		release(id, NULL);
	}
	return NULL;
}

bool weft_ud_next_event(struct weft_ud_channel *channel, struct weft_ud_event *event)
{
	pthread_mutex_lock(&channel->cm->mutex);
	struct weft_ud_id *id = next_id(channel);
	if (id) {
		*event = (struct weft_ud_event){weft_lowest_bit(id->events), id, id->owner,
						id->peer};
		id->events &= id->events - 1;
		if (!id->events)
			weft_list_remove(&id->event_node);
	}
	if (weft_list_empty(&channel->ids))
		eventfd_read(channel->fd, &(eventfd_t){0});
	pthread_mutex_unlock(&channel->cm->mutex);
	return id;
}
