/* SPDX-License-Identifier: BSD-2-Clause */
#include "victim.h"

#include <stdlib.h>

#include "weft/core/atomic.h"
#include "weft/core/host.h"

#define LONG_LENGTH (72 * WEFT_KIB)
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
	bool connected = victim->service == WEFT_CONNECTED;
	bool datagram = victim->service == WEFT_DATAGRAM;
	struct weft_endpoint_attr attr = {.service = victim->service,
					  .max_message = datagram ? WEFT_INJECT_SIZE : SIZE_MAX,
					  .send_depth = 64,
					  .directed = victim->service == WEFT_RELIABLE,
					  .reports_source = !connected,
					  .remote_access =
						  datagram ? 0 : FI_REMOTE_READ | FI_REMOTE_WRITE};
	struct weft_endpoint_bindings bindings = {.av = connected ? NULL : &victim->av,
						  .eq = victim->eq,
						  .fid = victim->endpoint ? NULL : &victim->fid};
	struct weft_reporter reporter = {.cq = &victim->cq};
	struct weft_endpoint *endpoint;

	REQUIRE(!weft_endpoint_open(&victim->domain, &attr, &endpoint));
	REQUIRE(!weft_endpoint_set_address(endpoint, &victim->domain.port.address));
	REQUIRE(!weft_endpoint_enable(endpoint, &bindings));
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
	domain->port.address.host = domain->port.host = weft_host_digest();
	/* No direct copies: the addresses in a forged packet would be this very process's. */
	domain->settings =
		(struct weft_settings){.transports = WEFT_SHM, .unexpected_limit = 256 * WEFT_KIB};
	REQUIRE(!weft_domain_start(domain, 0));
	/* It would race with the input. */
	weft_agent_leave(&domain->workers[0]->loop);
}

static void start_listening(struct victim *victim)
{
	victim->eq = calloc(1, sizeof(*victim->eq));
	REQUIRE(victim->eq && !weft_poller_open(&victim->poller));
	weft_eq_init(victim->eq);
	REQUIRE(!weft_listeners_bind(
		&victim->listeners,
		(struct weft_claim){.transports = WEFT_SHM, .service = WEFT_CONNECTED},
		&victim->domain.port.address));
	REQUIRE(!weft_listeners_start(&victim->listeners, &victim->poller, victim));
}

const struct weft_address *victim_address(const struct victim *victim,
					  const struct weft_endpoint *endpoint)
{
	return victim->eq ? &victim->listeners.address : weft_endpoint_address(endpoint);
}

bool victim_accept(struct victim *victim, struct weft_endpoint *endpoint)
{
	struct weft_hello hello;
	struct weft_connreq *connreq =
		victim->eq ? weft_gate_next(&victim->gate, &victim->poller, &hello) : NULL;

	return connreq && !weft_accept(endpoint, connreq, hello.data, hello.data_length);
}

static void open_victim(struct victim *victim, enum weft_service service)
{

	*victim = (struct victim){.service = service,
				  .cq.entry_size = sizeof(struct fi_cq_tagged_entry),
				  .mr.fid.key = MR_KEY};
	start_domain(&victim->domain);
	victim->worker = victim->domain.workers[0];
	weft_av_init(&victim->av, 0);
	weft_home_init(&victim->cq.home, &victim->domain);
	if (service == WEFT_CONNECTED)
		start_listening(victim);
	victim->endpoint = victim_add_endpoint(victim);
	victim->mr.buffer = new_buffer(victim, LONG_LENGTH);
	REQUIRE(!weft_keys_insert(&victim->domain.keys, &victim->mr,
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
	ssize_t status;

	if (flags & FI_RECV)
		status = weft_receive(victim->endpoint, &rma.local);
	else if (flags & FI_SEND)
		status = weft_send(victim->endpoint, &rma.local);
	else
		status = weft_rma(victim->endpoint, &rma);
	REQUIRE(!status || (status == -FI_ENOTCONN && victim->service == WEFT_CONNECTED));
	victim->accepted += !status;
}

static void start_datagram_work(struct victim *victim)
{
	static const uint64_t kinds[] = {FI_RECV | FI_MSG, FI_SEND | FI_MSG};

	for (size_t i = 0; i < WEFT_COUNT(kinds); i++) {
		post(victim, kinds[i], 16);
		post(victim, kinds[i], WEFT_INJECT_SIZE);
	}
}

static void start_reliable_work(struct victim *victim)
{
	static const uint64_t kinds[] = {FI_RECV | FI_TAGGED,
					 FI_SEND | FI_TAGGED | FI_DELIVERY_COMPLETE,
					 FI_RMA | FI_READ, FI_RMA | FI_WRITE};

	for (size_t i = 0; i < WEFT_COUNT(kinds); i++) {
		post(victim, kinds[i], 16);
		post(victim, kinds[i], LONG_LENGTH);
	}
	post(victim, FI_RECV | FI_MSG | FI_MULTI_RECV, 200);
	post(victim, FI_ATOMIC | FI_READ, 16);
}

void victim_start_work(struct victim *victim)
{
	if (victim->service == WEFT_DATAGRAM)
		start_datagram_work(victim);
	else
		start_reliable_work(victim);
}

struct weft_peer *victim_call(struct victim *victim, const struct weft_address *address)
{
	fi_addr_t index = 0;

	if (victim->service == WEFT_CONNECTED)
		REQUIRE(!weft_connect(victim->endpoint, address, "hello", 5));
	else
		REQUIRE(!weft_av_insert(&victim->av, address,
					&(struct weft_name){.address = *address}, &index));
	victim_start_work(victim);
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
	weft_receive_fail_all(&victim->endpoint->base, WEFT_CANCELED);
	REQUIRE(count_endings(&victim->cq) == victim->accepted);
	REQUIRE(victim->cq.unreserved == victim->cq.capacity);
}

/* A connection is reported at most once, and then so is its end. */
static void check_events(struct victim *victim)
{
	unsigned beginnings = 0, ends = 0;

	WEFT_FOREACH(struct weft_event, event, &victim->eq->queue, node) {
		if (event->fid != &victim->fid)
			continue;
		REQUIRE(!ends && event->length <= WEFT_CONNECTION_DATA_SIZE);
		beginnings += event->type == FI_CONNECTED;
		ends += event->type == FI_SHUTDOWN;
	}
	REQUIRE(beginnings <= ends);
}

static void stop_listening(struct victim *victim)
{
	check_events(victim);
	weft_listeners_close(&victim->listeners);
	weft_fd_close(victim->poller.fd);
	weft_gate_destroy(&victim->gate);
	weft_eq_destroy(victim->eq);
	free(victim->eq);
}

static void close_victim(struct victim *victim)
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
	REQUIRE(!victim->endpoint->base.budget->records &&
		!victim->endpoint->base.budget->record_credits);
	REQUIRE(!victim->endpoint->base.budget->promised && !victim->worker->pools.open_buffers);
	weft_endpoint_close(victim->endpoint);
	if (victim->eq)
		stop_listening(victim);
	weft_av_destroy(&victim->av);
	free(victim->cq.ring);
	weft_domain_stop(&victim->domain);
	for (size_t i = 0; i < victim->buffer_count; i++)
		free(victim->buffers[i]);
}

void for_each_service(void (*feed)(struct victim *, const uint8_t *, size_t), const uint8_t *input,
		      size_t length)
{
	for (enum weft_service service = WEFT_RELIABLE; service <= WEFT_DATAGRAM; service++) {
		struct victim victim;

		open_victim(&victim, service);
		feed(&victim, input, length);
		close_victim(&victim);
	}
}
