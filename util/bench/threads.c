/* SPDX-License-Identifier: BSD-2-Clause */
/* Threads in one domain. Each streams windows between two endpoints that no other thread uses. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tests.h"

enum {
	WINDOWS_PER_CLOCK = 64,
	APART = 128 /* What threads write must not share a pair of cache lines. */
};

struct stream {
	_Alignas(APART) struct node sender;
	struct node receiver;
	fi_addr_t destination;
	struct payload payload;
	const struct bench *bench;
	pthread_barrier_t *start;
	pthread_t thread;
	size_t index, size;
	uint64_t messages, elapsed_ns;
};

static void open_stream(struct stream *stream, struct bench *bench)
{
	const struct plan *plan = bench->plan;
	struct payload *payload = &stream->payload;

	*stream = (struct stream){.bench = bench};
	payload_open(payload, 1, list_largest(&plan->sizes), plan->window,
		     payload_is_on_gpu(&bench->payload));
	node_open_beside(&stream->sender, &bench->node, plan->window);
	node_open_beside(&stream->receiver, &bench->node, plan->window);
	node_offer_memory(&stream->sender, payload->memory, payload->lanes * payload->lane_size);
	node_offer_memory(&stream->receiver, payload->memory, payload->lanes * payload->lane_size);
	stream->sender.companion = &stream->receiver;
	stream->receiver.companion = &stream->sender;

	struct name name = node_name(&stream->sender);
	node_insert(&stream->receiver, &name);
	name = node_name(&stream->receiver);
	stream->destination = node_insert(&stream->sender, &name);
}

static void close_stream(struct stream *stream)
{
	node_close(&stream->sender);
	node_close(&stream->receiver);
	payload_close(&stream->payload);
}

static void pass_window(struct stream *stream)
{
	struct payload *payload = &stream->payload;
	size_t window = stream->bench->plan->window;

	for (size_t i = 0; i < window; i++)
		node_receive(&stream->receiver, payload_at(payload, INCOMING, i), payload->size, 0,
			     0);
	for (size_t i = 0; i < window; i++)
		node_send(&stream->sender, stream->destination, payload_at(payload, OUTGOING, i),
			  payload->size, 0);
	node_wait(&stream->receiver);
	node_wait(&stream->sender);
}

static void pass_windows(struct stream *stream, uint64_t duration_ns)
{
	uint64_t started = now_ns();

	payload_renew(&stream->payload, stream->index, stream->size, 1);
	stream->messages = 0;
	do {
		for (size_t i = 0; i < WINDOWS_PER_CLOCK; i++)
			pass_window(stream);
		stream->messages += WINDOWS_PER_CLOCK * stream->bench->plan->window;
		stream->elapsed_ns = now_ns() - started;
	} while (stream->elapsed_ns < duration_ns);
	payload_verify(&stream->payload, INCOMING, stream->index);
}

static void *run_stream(void *argument)
{
	struct stream *stream = argument;
	uint64_t duration_ns = stream->bench->plan->duration_ns;

	team_pin(&stream->bench->team, stream->index);
	pass_windows(stream, duration_ns / 8);
	pthread_barrier_wait(stream->start);
	pass_windows(stream, duration_ns);
	return NULL;
}

static void measure(struct bench *bench, struct stream *streams, size_t size)
{
	size_t count = bench->plan->count;
	double per_second = 0, messages = 0;
	pthread_barrier_t start;

	pthread_barrier_init(&start, NULL, (unsigned)count);
	for (size_t i = 0; i < count; i++) {
		streams[i].index = i;
		streams[i].size = size;
		streams[i].start = &start;
		int error = pthread_create(&streams[i].thread, NULL, run_stream, &streams[i]);
		if (error)
			fail("cannot start thread %zu: %s", i, strerror(error));
	}
	for (size_t i = 0; i < count; i++) {
		pthread_join(streams[i].thread, NULL);
		per_second += 1e9 * (double)streams[i].messages / (double)streams[i].elapsed_ns;
		messages += (double)streams[i].messages;
	}
	pthread_barrier_destroy(&start);

	struct figure row[] = {
		{"bytes", 0, (double)size},
		{"threads", 0, (double)count},
		{"per_second", 0, per_second},
		{"messages", 0, messages},
	};

	report_row(&bench->report, row, COUNT(row));
}

void test_threads(struct bench *bench)
{
	size_t count = bench->plan->count;
	struct stream *streams = aligned_alloc(APART, count * sizeof(*streams));

	if (!streams)
		fail("no memory for %zu threads", count);
	for (size_t i = 0; i < count; i++)
		open_stream(&streams[i], bench);
	for (size_t i = 0; i < bench->plan->sizes.length; i++)
		measure(bench, streams, bench->plan->sizes.items[i]);
	for (size_t i = 0; i < count; i++)
		close_stream(&streams[i]);
	free(streams);
}
