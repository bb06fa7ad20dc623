/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The input is a row of steps of four bytes: a message to the connection manager over UD, and then
 * what the worker does with the next event. No device and no thread take part.
 */
#include <stdlib.h>

#include "transport/verbs/ud/internal.h"
#include "victim.h"

#define PORT 1
#define MOST_IDS 8

struct step {
	uint8_t type, token, flags, reaction;
};

enum flags {
	FROM_CALLER = 1 << 0,
	TO_LISTENER = 1 << 1,
	TO_OWN_REQUEST = 1 << 2,
};

enum reaction {
	IGNORE,
	AGREE,
	RELEASE,
	CALL,
	REACTION_COUNT
};

static struct weft_ud_cm cm;
static struct weft_ud_channel channel;
static struct weft_ud_id *held[MOST_IDS]; /* A place in here is the owner of its id. */

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length);

static struct weft_ud_id **free_place(void)
{
	for (size_t i = 0; i < MOST_IDS; i++)
		if (!held[i])
			return &held[i];
	return NULL;
}

static void deliver(struct step step)
{
	const struct weft_ud_id *own = held[step.token % MOST_IDS];
	struct weft_ud_message answer,
		message = {.type = step.type,
			   .from_caller = step.flags & FROM_CALLER,
			   .token =
				   own && step.flags & TO_OWN_REQUEST ? own->own.token : step.token,
			   .offer.to.port = step.flags & TO_LISTENER ? PORT : 0};

	/* An answer to an answer could go on for ever. */
	if (weft_ud_on_message(&cm, &message, &answer))
		REQUIRE(!weft_ud_on_message(&cm, &answer, &message));
}

static void on_request(struct weft_ud_id *id, enum reaction reaction)
{
	struct weft_ud_id **place = reaction == AGREE ? free_place() : NULL;

	if (place) {
		*place = id;
		weft_ud_accept(id, &(struct weft_ud_offer){0}, place);
	} else {
		weft_ud_release(id, &(struct weft_private_data){.length = WEFT_PRIVATE_DATA_MAX});
	}
}

static void react(enum reaction reaction)
{
	struct weft_ud_id **place = free_place();
	struct weft_ud_event event;

	if (reaction == CALL && place)
		*place = weft_ud_request(&channel, &(struct weft_ud_place){0},
					 &(struct weft_ud_offer){0}, place);
	if (reaction == IGNORE || reaction == CALL || !weft_ud_next_event(&channel, &event))
		return;
	if (event.type == WEFT_UD_REQUESTED) {
		on_request(event.id, reaction);
		return;
	}
	place = event.owner;
	REQUIRE(*place == event.id);
	if (reaction == RELEASE || event.type > WEFT_UD_ESTABLISHED) {
		weft_ud_release(event.id, NULL);
		*place = NULL;
	} else if (event.type == WEFT_UD_ACCEPTED) {
		weft_ud_confirm(event.id);
	}
}

static void close_all(struct weft_ud_listener *listener)
{
	weft_ud_unlisten(listener);
	for (size_t i = 0; i < MOST_IDS; i++)
		if (held[i])
			weft_ud_release(held[i], NULL);
	memset(held, 0, sizeof(held));
	WEFT_FOREACH(struct weft_ud_id, id, &cm.due, due_node)
		weft_ud_id_free(id);
	REQUIRE(!cm.ids.count && !cm.unanswered && weft_list_empty(&channel.ids));
	weft_hash_destroy(&cm.ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length)
{
	struct weft_ud_listener listener = {.channel = &channel, .address.port = PORT};

	cm = (struct weft_ud_cm){.mutex = PTHREAD_MUTEX_INITIALIZER, .wake_fd = -1};
	channel = (struct weft_ud_channel){.cm = &cm, .fd = -1};
	weft_hash_init(&cm.ids, weft_ud_id_hash);
	weft_list_init(&cm.due);
	weft_list_init(&cm.listeners);
	weft_list_init(&channel.ids);
	weft_ud_listen(&listener);
	for (; length >= sizeof(struct step);
	     input += sizeof(struct step), length -= sizeof(struct step)) {
		struct step step = {input[0], input[1], input[2], input[3]};

		deliver(step);
		react(step.reaction % REACTION_COUNT);
	}
	close_all(&listener);
	return 0;
}
