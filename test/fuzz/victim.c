/* SPDX-License-Identifier: BSD-2-Clause */
#include "victim.h"

#include <stdlib.h>

#include "weft/core/atomic.h"

#define LONG_LENGTH (40 * WEFT_KIB)
#define MR_KEY 1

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
	struct weft_reporter reporter = {.cq = &victim->cq};
	struct weft_endpoint *endpoint;

	REQUIRE(!weft_endpoint_open(&victim->domain, &attr, &endpoint));
	REQUIRE(!weft_endpoint_set_address(endpoint, &victim->av.home));
	REQUIRE(!weft_endpoint_enable(endpoint,
				      &(struct weft_endpoint_bindings){.av = &victim->av}));
	weft_endpoint_bind(
		endpoint,
		&(struct weft_reporters){
			.send = reporter, .receive = reporter, .read = reporter, .write = reporter},
		FI_SEND | FI_RECV);
	return endpoint;
}

static void start_domain(struct weft_domain *domain)
{
	domain->port.address = weft_address_loopback(AF_INET);
	/* No direct copies: the addresses in a forged packet would be this very process's. */
	domain->settings =
		(struct weft_settings){.transports = WEFT_SHM, .unexpected_limit = 256 * WEFT_KIB};
	REQUIRE(!weft_domain_start(domain, 0));
	/* The loop takes this for a progress thread, and starts none to race with the input. */
	domain->workers[0]->loop.async.running = true;
}

void victim_open(struct victim *victim)
{
	struct iovec window;

	*victim = (struct victim){.cq.entry_size = sizeof(struct fi_cq_tagged_entry),
				  .mr.fid.key = MR_KEY};
	start_domain(&victim->domain);
	victim->worker = victim->domain.workers[0];
	weft_av_init(&victim->av, 0);
	weft_home_init(&victim->cq.home, &victim->domain);
	victim->endpoint = victim_add_endpoint(victim);
	window = new_buffer(victim, LONG_LENGTH);
	REQUIRE(!weft_keys_insert(&victim->domain.keys, &victim->mr, &window,
				  FI_REMOTE_READ | FI_REMOTE_WRITE));
}

static void post(struct victim *victim, uint64_t flags, size_t length)
{
	struct iovec buffer = new_buffer(victim, length);
	struct weft_rma_operation rma = {
		.local = {&buffer,
			  NULL,
			  1,
			  0,
			  victim->accepted,
			  {0},
			  (flags & ~(FI_SEND | FI_RECV)) | FI_COMPLETION,
			  victim},
		.targets = {{0, length, MR_KEY}},
		.target_count = 1,
		.datatype = FI_UINT64,
		.op = FI_ATOMIC_READ,
	};

	if (flags & FI_RECV)
		REQUIRE(!weft_receive(victim->endpoint, &rma.local));
	else if (flags & FI_SEND)
		REQUIRE(!weft_send(victim->endpoint, &rma.local));
	else
		REQUIRE(!weft_rma(victim->endpoint, &rma));
	victim->accepted++;
}

struct weft_peer *victim_start_work(struct victim *victim, const struct weft_address *address)
{
	static const uint64_t kinds[] = {FI_RECV | FI_TAGGED,
					 FI_SEND | FI_TAGGED | FI_DELIVERY_COMPLETE,
					 FI_RMA | FI_READ, FI_RMA | FI_WRITE};
	fi_addr_t index;

	REQUIRE(!weft_av_insert(&victim->av, address, address, &index));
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

static size_t count_endings(struct weft_cq *cq)
{
	size_t endings = 0;

	while (cq->count) {
		struct weft_cq_entry completion;

		if (!weft_cq_pop_error(cq, &completion))
			weft_cq_pop(cq,
				    &(struct weft_cq_sink){(char *)&completion.entry, NULL, 1, 0});
		endings += ends_an_operation(&completion.entry);
	}
	return endings;
}

static void end_all_work(struct victim *victim)
{
	/* Whatever is still unmatched must be safe to receive. */
	post(victim, FI_RECV | FI_MSG, 8);
	weft_endpoint_disconnect(victim->endpoint);
	weft_receive_fail_posted(&victim->endpoint->base, NULL, WEFT_CANCELED);
	REQUIRE(count_endings(&victim->cq) == victim->accepted);
	REQUIRE(victim->cq.unreserved == victim->cq.capacity);
}

void victim_close(struct victim *victim)
{
	struct fi_weft_stats stats;

	end_all_work(victim);
	REQUIRE(!victim->mr.transfers);
	weft_domain_withdraw(&victim->domain, &victim->mr);
	weft_message_discard_all(&victim->endpoint->base);
	weft_peer_forget_names(victim->endpoint);
	weft_endpoint_stats(victim->endpoint, &stats);
	REQUIRE(!stats.pool_bytes_in_use && !stats.unexpected_bytes &&
		!weft_gauge_read(&victim->worker->loop.unflushed));
	REQUIRE(!victim->endpoint->base.budget.promised && !victim->worker->pools.open_buffers);
	weft_endpoint_close(victim->endpoint);
	weft_av_destroy(&victim->av);
	free(victim->cq.ring);
	victim->worker->loop.async.running = false;
	weft_domain_stop(&victim->domain);
	for (size_t i = 0; i < victim->buffer_count; i++)
		free(victim->buffers[i]);
}
