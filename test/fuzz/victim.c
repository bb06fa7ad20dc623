/* SPDX-License-Identifier: BSD-2-Clause */
#include "victim.h"

#include <stdlib.h>

#include "engine/receive.h"
#include "weft/core/atomic.h"

#define LONG_LENGTH (40 * WEFT_KIB)

/* Each is an allocation of its own, so that the sanitizer sees an overrun. */
static struct iovec new_buffer(struct victim *victim, size_t length)
{
	char *buffer = calloc(1, length);

	REQUIRE(buffer && victim->buffer_count < WEFT_COUNT(victim->buffers));
	victim->buffers[victim->buffer_count++] = buffer;
	return (struct iovec){buffer, length};
}

struct weft_endpoint *victim_add_endpoint(struct victim *victim)
{
	struct weft_endpoint_attr attr = {.service = WEFT_RELIABLE,
					  .max_message = SIZE_MAX,
					  .send_depth = 64,
					  .directed = true,
					  .reports_source = true,
					  .remote_access = FI_REMOTE_READ | FI_REMOTE_WRITE};
	struct weft_reporter reporter = {.queue = &victim->queue};
	struct weft_endpoint *endpoint;

	REQUIRE(!weft_endpoint_open(victim->worker, &attr, &endpoint));
	REQUIRE(!weft_endpoint_set_address(endpoint, &victim->directory.home));
	REQUIRE(!weft_endpoint_enable(
		endpoint, &(struct weft_endpoint_bindings){.directory = &victim->directory}));
	weft_endpoint_bind(
		endpoint,
		&(struct weft_endpoint_reporters){
			.send = reporter, .receive = reporter, .read = reporter, .write = reporter},
		FI_SEND | FI_RECV);
	return endpoint;
}

void victim_open(struct victim *victim)
{
	/*
	 * No direct copies: the addresses in a forged packet would be those of this very process.
	 */
	struct weft_settings settings = {.transports = WEFT_SHM,
					 .unexpected_limit = 256 * WEFT_KIB};
	struct weft_port port = {.address = weft_address_loopback(AF_INET)};
	struct iovec window;

	*victim = (struct victim){0};
	weft_lock_init(&victim->lock, false);
	REQUIRE(!weft_worker_open(&(struct weft_worker_attr){.port = &port,
							     .settings = &settings,
							     .lock = &victim->lock},
				  &victim->worker));
	/* The worker takes this for a courier, and starts none that would race with the input. */
	victim->worker->thread.running = true;
	weft_av_init(&victim->directory, &port.address, 0);
	weft_cq_init(&victim->queue, sizeof(struct fi_cq_tagged_entry),
		     weft_worker_waiters(victim->worker));
	victim->endpoint = victim_add_endpoint(victim);
	window = new_buffer(victim, LONG_LENGTH);
	REQUIRE(!weft_exposure_open(victim->worker, &window, FI_REMOTE_READ | FI_REMOTE_WRITE,
				    &(uint64_t){1}, &victim->exposure));
}

static void post(struct victim *victim, uint64_t flags, size_t length)
{
	struct iovec buffer = new_buffer(victim, length);
	struct weft_rma_operation access = {
		.local = {&buffer,
			  NULL,
			  1,
			  0,
			  victim->accepted,
			  {0},
			  (flags & ~(FI_SEND | FI_RECV)) | FI_COMPLETION,
			  victim},
		.targets = {{0, length, 1}},
		.target_count = 1,
		.datatype = FI_UINT64,
		.op = FI_ATOMIC_READ,
	};

	if (flags & FI_RECV)
		REQUIRE(!weft_receive(victim->endpoint, &access.local));
	else if (flags & FI_SEND)
		REQUIRE(!weft_send(victim->endpoint, &access.local));
	else
		REQUIRE(!weft_rma(victim->endpoint, &access));
	victim->accepted++;
}

struct weft_peer *victim_start_work(struct victim *victim, const struct weft_address *address)
{
	static const uint64_t kinds[] = {FI_RECV | FI_TAGGED,
					 FI_SEND | FI_TAGGED | FI_DELIVERY_COMPLETE,
					 FI_RMA | FI_READ, FI_RMA | FI_WRITE};
	fi_addr_t index;

	REQUIRE(!weft_av_insert(&victim->directory, address, &index));
	for (size_t i = 0; i < WEFT_COUNT(kinds); i++) {
		post(victim, kinds[i], 16);
		post(victim, kinds[i], LONG_LENGTH);
	}
	post(victim, FI_RECV | FI_MSG | FI_MULTI_RECV, 200);
	post(victim, FI_ATOMIC | FI_READ, 16);
	return weft_peer_named(victim->endpoint, index);
}

/* Messages in the multi-receive buffer, and the peer's writes, are no operations of ours. */
static bool ends_an_operation(const struct fi_cq_tagged_entry *entry)
{
	return entry->op_context && !entry->buf;
}

static size_t count_endings(struct weft_cq *queue)
{
	size_t endings = 0;

	while (queue->count) {
		struct weft_cq_entry completion;

		if (!weft_cq_pop_error(queue, &completion))
			weft_cq_pop(queue,
				    &(struct weft_cq_sink){(char *)&completion.entry, NULL, 1, 0});
		endings += ends_an_operation(&completion.entry);
	}
	return endings;
}

static void end_all_work(struct victim *victim)
{
	/* Whatever is still unmatched must be safe to receive. */
	post(victim, FI_RECV | FI_MSG, 8);
	weft_endpoint_take_leave(victim->endpoint);
	weft_receive_fail_posted(victim->endpoint, NULL,
				 (struct weft_failure){FI_ECANCELED, WEFT_CAUSE_CANCELED});
	REQUIRE(count_endings(&victim->queue) == victim->accepted);
	REQUIRE(victim->queue.unreserved == victim->queue.capacity);
}

void victim_close(struct victim *victim)
{
	struct fi_weft_stats stats;

	end_all_work(victim);
	weft_exposure_close(victim->exposure);
	weft_message_discard_all(victim->endpoint);
	weft_peer_forget_names(victim->endpoint);
	weft_endpoint_stats(victim->endpoint, &stats);
	REQUIRE(!stats.pool_bytes_in_use && !stats.unexpected_bytes &&
		!weft_gauge_read(&victim->worker->obligations));
	weft_endpoint_close(victim->endpoint);
	weft_av_destroy(&victim->directory);
	weft_cq_destroy(&victim->queue);
	victim->worker->thread.running = false;
	weft_worker_close(victim->worker);
	for (size_t i = 0; i < victim->buffer_count; i++)
		free(victim->buffers[i]);
}
