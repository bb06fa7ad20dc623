/* SPDX-License-Identifier: BSD-2-Clause */
#include "timing.h"

/* A duration is cut into about so many batches. The warm-up lasts half a batch. */
enum {
	BATCHES = 8
};

static void signal_others(struct bench *bench)
{
	for (size_t rank = 1; rank < bench->plan->ranks; rank++)
		signal_send(bench, rank, SIGNAL_BATCH);
}

/* Returns the time at which all ranks were ready, and none had begun. */
static uint64_t start_together(struct bench *bench)
{
	uint64_t started;

	if (bench->team.rank) {
		signal_send(bench, 0, SIGNAL_BATCH);
		signal_await(&bench->node, SIGNAL_BATCH);
		return now_ns();
	}
	for (size_t rank = 1; rank < bench->plan->ranks; rank++)
		signal_await(&bench->node, SIGNAL_BATCH);
	started = now_ns();
	signal_others(bench);
	return started;
}

/* The target of RMA spends the whole batch in here, making progress. */
static void finish_together(struct bench *bench, const struct traffic *traffic)
{
	size_t rank = bench->team.rank;

	if (rank)
		signal_await(&bench->node, SIGNAL_BATCH);
	else
		signal_others(bench);
	if (!traffic->receives)
		return;
	if (rank)
		payload_verify(&bench->payload, INCOMING, 0);
	for (size_t sender = 1; !rank && sender < bench->plan->ranks; sender++)
		payload_verify(&bench->payload, INCOMING + sender - 1, sender);
}

static uint64_t run_batch(struct bench *bench, const struct traffic *traffic, uint64_t steps,
			  size_t slots)
{
	uint64_t started, elapsed;

	payload_renew(&bench->payload, bench->team.rank, traffic->size, slots);
	started = start_together(bench);
	for (uint64_t i = 0; traffic->step && i < steps; i++)
		traffic->step(bench, traffic->messages);
	node_wait(&bench->node);
	elapsed = now_ns() - started;
	finish_together(bench, traffic);
	return elapsed;
}

/* Tells the others how long the batch is. A length of zero releases them. */
static uint64_t lead_batch(struct bench *bench, const struct traffic *traffic, uint64_t steps,
			   struct timing *timing)
{
	team_broadcast(&bench->team, &steps, sizeof(steps));
	timing->all_steps += steps;
	return steps ? run_batch(bench, traffic, steps, 1) : 0;
}

static void follow_batches(struct bench *bench, const struct traffic *traffic)
{
	for (;;) {
		uint64_t steps;

		team_broadcast(&bench->team, &steps, sizeof(steps));
		if (!steps)
			return;
		run_batch(bench, traffic, steps, 1);
	}
}

/* The steps that should fill the time. Growth is bounded, since short batches mislead. */
static uint64_t steps_to_fill(uint64_t wanted_ns, uint64_t steps, uint64_t elapsed_ns)
{
	double estimate = (double)steps * (double)wanted_ns / (double)(elapsed_ns + 1);

	return clamp((uint64_t)estimate, 1, 16 * steps);
}

static void lead_batches(struct bench *bench, const struct traffic *traffic, struct timing *timing)
{
	uint64_t duration = bench->plan->duration_ns, batch_ns = duration / BATCHES;
	uint64_t steps = 1, elapsed, warm_up_ns = 0, timed_ns = 0, timed_steps = 0;

	while (warm_up_ns < batch_ns / 2) {
		elapsed = lead_batch(bench, traffic, steps, timing);
		warm_up_ns += elapsed;
		steps = steps_to_fill(batch_ns / 2, steps, elapsed);
	}
	while (timed_ns < duration) {
		progress_show("size", traffic->size, (double)timed_ns / (double)duration);
		elapsed = lead_batch(bench, traffic, steps, timing);
		timed_ns += elapsed;
		timed_steps += steps;
		steps = steps_to_fill(batch_ns, steps, elapsed);
	}
	lead_batch(bench, traffic, 0, timing);
	timing->step_ns = (double)timed_ns / (double)timed_steps;
}

struct timing time_steps(struct bench *bench, const struct traffic *traffic)
{
	struct timing timing = {.all_steps = 1};

	/*
	 * First each message gets a buffer and data of its own, which proves the matching. The
	 * timed batches use one buffer, as the OSU benchmarks do, and what they leave in it is
	 * checked.
	 */
	run_batch(bench, traffic, 1, traffic->messages);
	if (bench->team.rank)
		follow_batches(bench, traffic);
	else
		lead_batches(bench, traffic, &timing);
	return timing;
}

void sample_steps(struct bench *bench, const struct traffic *traffic, uint64_t steps,
		  double *samples_ns)
{
	uint64_t before;

	team_broadcast(&bench->team, &steps, sizeof(steps));
	if (!samples_ns) {
		run_batch(bench, traffic, steps, 1);
		return;
	}
	payload_renew(&bench->payload, bench->team.rank, traffic->size, 1);
	before = start_together(bench);
	for (uint64_t i = 0; i < steps; i++) {
		uint64_t after;

		traffic->step(bench, traffic->messages);
		after = now_ns();
		samples_ns[i] = (double)(after - before);
		before = after;
	}
	finish_together(bench, traffic);
}
