/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests with many operations in flight: streams to rank 0, matching at depth, and RMA. */
#include "timing.h"

static void receive_windows(struct bench *bench, size_t window)
{
	struct payload *payload = &bench->payload;

	for (size_t sender = 1; sender < bench->plan->ranks; sender++)
		for (size_t i = 0; i < window; i++)
			node_receive(&bench->node, payload_at(payload, INCOMING + sender - 1, i),
				     payload->size, sender, 0);
	node_wait(&bench->node);
	for (size_t sender = 1; sender < bench->plan->ranks; sender++)
		signal_send(bench, sender, SIGNAL_STEP);
}

static void send_window(struct bench *bench, size_t window)
{
	struct payload *payload = &bench->payload;
	size_t hinted = bench->plan->more ? window - 1 : 0;

	for (size_t i = 0; i < hinted; i++)
		node_send_more(&bench->node, bench->peers[0], payload_at(payload, OUTGOING, i),
			       payload->size, bench->team.rank);
	for (size_t i = hinted; i < window; i++)
		node_send(&bench->node, bench->peers[0], payload_at(payload, OUTGOING, i),
			  payload->size, bench->team.rank);
	signal_await(&bench->node, SIGNAL_STEP);
}

void measure_windows(struct bench *bench, void (*step)(struct bench *, size_t), bool receives)
{
	const struct plan *plan = bench->plan;
	double messages = (double)(plan->window * (plan->ranks - 1));

	for (size_t i = 0; i < plan->sizes.length; i++) {
		struct traffic traffic = {step, plan->window, plan->sizes.items[i], receives};
		struct timing timing = time_steps(bench, &traffic);

		if (bench->team.rank)
			continue;

		double each_us = timing.step_ns / messages / 1000;
		struct figure row[] = {
			{"bytes", 0, (double)traffic.size},
			{"mean_us", 3, each_us},
			{"per_second", 0, 1e6 / each_us},
			{"mb_per_second", 1, (double)traffic.size / each_us},
			{"messages", 0, messages * (double)timing.all_steps},
		};

		report_row(&bench->report, row, COUNT(row));
	}
}

void test_stream(struct bench *bench)
{
	measure_windows(bench, bench->team.rank ? send_window : receive_windows, !bench->team.rank);
}

static void access_window(struct bench *bench, size_t window, uint64_t direction)
{
	struct payload *payload = &bench->payload;
	size_t here = direction == FI_READ ? INCOMING : OUTGOING;
	size_t there = direction == FI_READ ? OUTGOING : INCOMING;

	for (size_t i = 0; i < window; i++) {
		struct remote remote = bench->remotes[1];

		remote.address += payload_offset(payload, there, i);
		node_access(&bench->node, direction, bench->peers[1], payload_at(payload, here, i),
			    payload->size, remote);
	}
	node_wait(&bench->node);
}

static void write_window(struct bench *bench, size_t window)
{
	access_window(bench, window, FI_WRITE);
}

static void read_window(struct bench *bench, size_t window)
{
	access_window(bench, window, FI_READ);
}

void test_write(struct bench *bench)
{
	measure_windows(bench, bench->team.rank ? NULL : write_window, bench->team.rank);
}

void test_read(struct bench *bench)
{
	measure_windows(bench, bench->team.rank ? NULL : read_window, !bench->team.rank);
}

static void receive_tag(struct bench *bench, size_t tag)
{
	node_receive(&bench->node, payload_at(&bench->payload, INCOMING, tag), bench->payload.size,
		     tag, bench->plan->masked ? TAG_SPARE_BIT : 0);
}

static void send_tag(struct bench *bench, size_t tag)
{
	node_send(&bench->node, bench->peers[0], payload_at(&bench->payload, OUTGOING, tag),
		  bench->payload.size, tag);
}

static void receive_posted(struct bench *bench, size_t depth)
{
	for (size_t tag = 0; tag < depth; tag++)
		receive_tag(bench, tag);
	signal_send(bench, 1, SIGNAL_STEP);
	node_wait(&bench->node);
}

static void send_to_posted(struct bench *bench, size_t depth)
{
	signal_await(&bench->node, SIGNAL_STEP);
	for (size_t tag = depth; tag--;)
		send_tag(bench, tag);
}

/* Sends are ordered, so all the messages are waiting once the signal behind them is here. */
static void receive_unexpected(struct bench *bench, size_t depth)
{
	signal_await(&bench->node, SIGNAL_STEP);
	for (size_t tag = depth; tag--;)
		receive_tag(bench, tag);
	node_wait(&bench->node);
	signal_send(bench, 1, SIGNAL_STEP);
}

static void send_unexpected(struct bench *bench, size_t depth)
{
	for (size_t tag = 0; tag < depth; tag++)
		send_tag(bench, tag);
	signal_send(bench, 0, SIGNAL_STEP);
	signal_await(&bench->node, SIGNAL_STEP);
}

static void measure_matching(struct bench *bench, size_t size, size_t depth)
{
	struct traffic traffic = {.messages = depth, .size = size, .receives = !bench->team.rank};

	if (bench->plan->unexpected)
		traffic.step = traffic.receives ? receive_unexpected : send_unexpected;
	else
		traffic.step = traffic.receives ? receive_posted : send_to_posted;

	struct timing timing = time_steps(bench, &traffic);
	struct figure row[] = {
		{"bytes", 0, (double)size},
		{"depth", 0, (double)depth},
		{"mean_ns", 1, timing.step_ns / (double)depth},
		{"messages", 0, (double)(depth * timing.all_steps)},
	};

	if (!bench->team.rank)
		report_row(&bench->report, row, COUNT(row));
}

void test_match(struct bench *bench)
{
	const struct plan *plan = bench->plan;

	for (size_t i = 0; i < plan->sizes.length; i++)
		for (size_t j = 0; j < plan->depths.length; j++)
			measure_matching(bench, plan->sizes.items[i], plan->depths.items[j]);
}
