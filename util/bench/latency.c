/* SPDX-License-Identifier: BSD-2-Clause */
/* Round trips and exchanges: in a steady state, and the first with each peer. */
#include <stdlib.h>

#include "timing.h"

enum {
	MOST_SAMPLES = 1 << 20
};

static void round_trip(struct bench *bench, size_t rank)
{
	struct payload *payload = &bench->payload;

	payload_produce(payload);
	node_send(&bench->node, bench->peers[rank], payload_at(payload, OUTGOING, 0), payload->size,
		  0);
	node_receive(&bench->node, payload_at(payload, INCOMING, 0), payload->size, 0, 0);
	node_wait(&bench->node);
	payload_consume(payload);
}

static void ping(struct bench *bench, size_t messages)
{
	while (messages--)
		round_trip(bench, 1);
}

static void pong(struct bench *bench, size_t messages)
{
	struct payload *payload = &bench->payload;

	while (messages--) {
		node_receive(&bench->node, payload_at(payload, INCOMING, 0), payload->size, 0, 0);
		node_wait(&bench->node);
		payload_consume(payload);
		payload_produce(payload);
		node_send(&bench->node, bench->peers[0], payload_at(payload, OUTGOING, 0),
			  payload->size, 0);
	}
}

/*
 * Reading the clock costs a good part of a fast round trip, so the mean comes from whole batches.
 */
static void report_latency(struct bench *bench, const struct traffic *traffic, struct timing timing)
{
	double fitting = (double)bench->plan->duration_ns / 8 / timing.step_ns;
	size_t count = clamp((uint64_t)fitting, 8, MOST_SAMPLES);
	double *samples = allocate(count, sizeof(*samples));

	sample_steps(bench, traffic, count, samples);

	struct figure row[] = {
		{"bytes", 0, (double)traffic->size},
		{"mean_us", 3, timing.step_ns / 2000},
		{"median_us", 3, quantile(samples, count, 0.5) / 2000},
		{"p99_us", 3, quantile(samples, count, 0.99) / 2000},
		{"messages", 0, 2 * (double)(timing.all_steps + count)},
		{"kib_per_idle_peer", 2, bench->kib_per_idle_peer},
	};

	report_row(&bench->report, row, COUNT(row) - !bench->plan->idle);
	free(samples);
}

static void measure_latency(struct bench *bench)
{
	for (size_t i = 0; i < bench->plan->sizes.length; i++) {
		struct traffic traffic = {.step = bench->team.rank ? pong : ping,
					  .messages = 1,
					  .size = bench->plan->sizes.items[i],
					  .receives = true};
		struct timing timing = time_steps(bench, &traffic);

		if (bench->team.rank)
			sample_steps(bench, &traffic, 0, NULL);
		else
			report_latency(bench, &traffic, timing);
	}
}

void test_latency(struct bench *bench)
{
	if (bench->plan->idle)
		with_idle_peers(bench, measure_latency);
	else
		measure_latency(bench);
}

static void exchange(struct bench *bench, size_t messages)
{
	while (messages--)
		round_trip(bench, !bench->team.rank);
}

void test_exchange(struct bench *bench)
{
	for (size_t i = 0; i < bench->plan->sizes.length; i++) {
		struct traffic traffic = {exchange, 1, bench->plan->sizes.items[i], true};
		struct timing timing = time_steps(bench, &traffic);
		struct figure row[] = {
			{"bytes", 0, (double)traffic.size},
			{"mean_us", 3, timing.step_ns / 1000},
			{"messages", 0, 2 * (double)timing.all_steps},
		};

		if (!bench->team.rank)
			report_row(&bench->report, row, COUNT(row));
	}
}

static void report_first_messages(struct bench *bench)
{
	size_t count = bench->team.size - 1;
	double *samples = allocate(count, sizeof(*samples));

	for (size_t rank = 1; rank <= count; rank++) {
		uint64_t started = now_ns();

		round_trip(bench, rank);
		samples[rank - 1] = (double)(now_ns() - started);
		payload_verify(&bench->payload, INCOMING, rank);
	}

	struct figure row[] = {
		{"open_us", 1, (double)bench->open_ns / 1000},
		{"median_round_trip_us", 1, quantile(samples, count, 0.5) / 1000},
		{"slowest_round_trip_us", 1, quantile(samples, count, 1) / 1000},
	};

	report_row(&bench->report, row, COUNT(row));
	free(samples);
}

void test_first_message(struct bench *bench)
{
	payload_renew(&bench->payload, bench->team.rank, bench->plan->sizes.items[0], 1);
	if (!bench->team.rank) {
		report_first_messages(bench);
		return;
	}
	pong(bench, 1);
	node_wait(&bench->node);
	payload_verify(&bench->payload, INCOMING, 0);
}
