/* SPDX-License-Identifier: BSD-2-Clause */
/* weft_bench: sets each rank up, runs one test, and takes the ranks down together. */
#include <sched.h>
#include <stdlib.h>

#include "../common/gpu.h"
#include "tests.h"

#define TIMED (TAKES_SIZES | TAKES_DURATION)
#define STREAMED (TIMED | TAKES_WINDOW | TAKES_MORE)
#define ONE_SIDED (TIMED | TAKES_WINDOW | NEEDS_RMA)

const struct test tests[] = {
	{"latency", "half a round trip: mean, median and 99th percentile (the default)",
	 test_latency, TIMED | TAKES_IDLE | TAKES_FRESH, "8..1M", 2, 0},
	{"exchange", "both ranks send at once, and then wait", test_exchange, TIMED | TAKES_FRESH,
	 "8..1M", 2, 0},
	{"rate", "windows of short messages", test_stream, STREAMED, "8", 2, 0},
	{"bandwidth", "windows of long messages", test_stream, STREAMED, "1K..1M", 2, 0},
	{"many-to-one", "all other ranks send windows to rank 0", test_stream,
	 STREAMED | TAKES_RANKS, "8,64K", 4, 0},
	{"threads", "threads in one domain, each with two endpoints of its own", test_threads,
	 TIMED | TAKES_WINDOW | TAKES_COUNT | NEEDS_THREADS, "8", 1, 2},
	{"match", "many distinct tags, matched last first", test_match, TIMED | TAKES_DEPTHS, "8",
	 2, 0},
	{"write", "windows of RMA writes", test_write, ONE_SIDED, "8..1M", 2, 0},
	{"read", "windows of RMA reads", test_read, ONE_SIDED, "8..1M", 2, 0},
	{"rpc", "windows of requests, each with a new region, a read and a reply", test_rpc,
	 ONE_SIDED, "4K,64K", 2, 0},
	{"first-message", "the time to open an endpoint, and to reach a new peer",
	 test_first_message, TAKES_RANKS, "8", 2, 0},
	{"memory", "resident, pinned and shared memory of a rank after all-to-alls", test_memory,
	 TAKES_SIZES | TAKES_RANKS | TAKES_COUNT, "8", 8, 0},
	{"addresses", "the memory and time that an inserted address takes", test_addresses,
	 TAKES_COUNT, "8", 1, 100000},
	{"endpoints", "a message that goes round many endpoints of one domain", test_endpoints,
	 TAKES_DURATION | TAKES_COUNT, "8", 1, 300},
	{"step", "single messages without spinning, for counting instructions", test_step,
	 TAKES_SIZES | TAKES_COUNT | TAKES_PEERS, "8", 1, 200},
	{"step-read", "the same for RMA reads", test_step_read,
	 TAKES_SIZES | TAKES_COUNT | NEEDS_RMA, "8", 1, 200},
	{"step-rpc", "the same for requests", test_step_rpc, TAKES_SIZES | TAKES_COUNT | NEEDS_RMA,
	 "64K", 1, 50},
};
const size_t test_count = COUNT(tests);

/* Some providers crash if an endpoint closes while its last sends are still in the device. */
enum {
	SETTLE_NS = 50 * 1000 * 1000
};

/* Some keep a file for each endpoint, which a run that fails must not leave behind. */
static struct fid_ep *open_endpoint;

static void close_after_failure(void)
{
	if (open_endpoint)
		fi_close(&open_endpoint->fid);
}

/* A peer may need this rank's progress to finish, long after this rank's own operations ended. */
static void keep_progressing(void *node)
{
	node_poll(node);
	sched_yield();
}

static void meet_peers(struct bench *bench)
{
	struct payload *payload = &bench->payload;
	struct remote remote = node_offer_memory(&bench->node, payload->memory,
						 payload->lanes * payload->lane_size);
	struct name name = node_name(&bench->node);
	struct name *names = team_gather(&bench->team, &name, sizeof(name));

	bench->remotes = team_gather(&bench->team, &remote, sizeof(remote));
	bench->peers = allocate(bench->team.size, sizeof(*bench->peers));
	for (size_t rank = 0; rank < bench->team.size; rank++)
		bench->peers[rank] = node_insert(&bench->node, &names[rank]);
	free(names);
	team_barrier(&bench->team);
}

static void set_up(struct bench *bench, struct fi_info *info, bool on_gpu)
{
	const struct plan *plan = bench->plan;
	size_t largest = list_largest(&plan->sizes);
	size_t messages = plan->window * list_largest(&plan->depths);
	uint64_t started;

	if (largest > info->ep_attr->max_msg_size)
		fail("%s carries at most %zu bytes in a message", info->fabric_attr->prov_name,
		     info->ep_attr->max_msg_size);
	payload_open(&bench->payload, clamp(plan->ranks - 1, 1, SIZE_MAX), largest, messages,
		     on_gpu);
	bench->payload.is_fresh = plan->fresh;
	started = now_ns();
	/* At most, a send and a receive for each message and peer, and their signals. */
	node_open(&bench->node, info, &bench->team, 2 * (messages + 1) * plan->ranks);
	bench->open_ns = now_ns() - started;
	open_endpoint = bench->node.ep;
	atexit(close_after_failure);
	meet_peers(bench);
	bench->team.while_waiting = keep_progressing;
	bench->team.context = &bench->node;
}

static void tear_down(struct bench *bench)
{
	team_barrier(&bench->team);
	for (uint64_t started = now_ns(); now_ns() - started < SETTLE_NS;)
		keep_progressing(&bench->node);
	bench->team.while_waiting = NULL;
	team_barrier(&bench->team);
	open_endpoint = NULL;
	node_close(&bench->node);
	payload_close(&bench->payload);
	free(bench->peers);
	free(bench->remotes);
}

/* It comes after the ranks are forked, because no child of a process that uses CUDA can. */
static void choose_gpu(const struct options *options)
{
	if (options->gpu == NO_GPU)
		return;
	if (options->plan.fresh)
		fail_usage("--fresh has the processor touch the buffers, so it takes no --gpu");
	const char *fault = gpu_choose(options->gpu);
	if (fault)
		fail("cannot use GPU %d: %s", options->gpu, fault);
}

static struct fi_info *choose_provider(struct team *team, const struct options *options)
{
	unsigned features = tests[options->plan.test].features;
	struct fi_info *info =
		node_choose_provider(options,
				     FI_TAGGED | (features & NEEDS_RMA ? FI_RMA : 0) |
					     (options->gpu == NO_GPU ? 0 : FI_HMEM),
				     features & NEEDS_THREADS ? FI_THREAD_SAFE : FI_THREAD_DOMAIN);

	/* If rank 0 fails too, the others end in here, and a wrong name is reported only once. */
	if (info || team->rank)
		team_barrier(team);
	if (!info)
		fail("found no RDM endpoint for this test (provider: %s, domain: %s); see fi_info, "
		     "FI_PROVIDER and FI_PROVIDER_PATH",
		     options->provider ? options->provider : "any",
		     options->domain ? options->domain : "any");
	return info;
}

int main(int argc, char **argv)
{
	struct options options;
	struct bench bench = {.plan = &options.plan};
	struct fi_info *info;

	command_restore_signals();
	options_parse(&options, argc, argv);
	report_prepare(&options);
	team_form(&bench.team, &options);
	choose_gpu(&options);
	info = choose_provider(&bench.team, &options);
	set_up(&bench, info, options.gpu != NO_GPU);
	if (!bench.team.rank)
		report_begin(&bench.report, &options, info);
	tests[options.plan.test].run(&bench);
	tear_down(&bench);
	fi_freeinfo(info);
	if (!team_disband(&bench.team))
		fail("another rank failed while closing");
	if (!bench.team.rank)
		report_end(&bench.report);
	return EXIT_SUCCESS;
}
