/* SPDX-License-Identifier: BSD-2-Clause */
#include "ledger.h"

#include "worker/internal.h"

#define MOST_OPERATIONS 4096
#define CONSUMED ((char)0xee)

#define FOR_OPERATIONS(operation) \
	for (struct operation *operation = operations; operation < operations + count; operation++)

#define CHECK(condition, operation, complaint, ...)                                              \
	REQUIRE(condition, "operation %u, from rank %u to rank %u, " complaint, (operation)->id, \
		(operation)->from->number, (operation)->to->number, ##__VA_ARGS__)

static struct operation operations[MOST_OPERATIONS];
static unsigned count;

struct operation *ledger_add(struct rank *from, struct rank *to, enum kind kind)
{
	REQUIRE(count < MOST_OPERATIONS, "the ledger is full");
	operations[count] = (struct operation){.id = count,
					       .kind = kind,
					       .from = from,
					       .to = to,
					       .was_always_cut_off =
						       is_cut_off(from->process.host, to->number)};
	return &operations[count++];
}

static bool has_ended(const struct rank *rank)
{
	return rank->process.activity == ENDED || !rank->ep;
}

/* A successor's peers may still be working off what was meant for its predecessor. */
static bool is_touched_by_death(const struct operation *operation)
{
	return operation->from->was_killed || has_ended(operation->to) ||
	       operation->from->is_successor || operation->to->is_successor;
}

static bool is_filled_with(const char *bytes, size_t length, char byte)
{
	return bytes[0] == byte && !memcmp(bytes, bytes + 1, length - 1);
}

/* The target changes a write's bytes once it has seen them all, so that a repetition shows. */
static void observe_write(struct operation *write)
{
	if (!write->effects && is_filled_with(write->place, write->length, pattern_of(write))) {
		write->effects = 1;
		memset(write->place, CONSUMED, write->length);
	}
	CHECK(!write->effects || plan.repeats_writes ||
		      (write->place[0] == CONSUMED && write->place[write->length - 1] == CONSUMED),
	      write, "has been written twice");
}

void ledger_observe(void)
{
	FOR_OPERATIONS(operation) {
		if (operation->kind == WRITE)
			observe_write(operation);
		else if (operation->kind == ATOMIC)
			operation->effects = (unsigned)*(uint64_t *)(void *)operation->place;
		if (!operation->report)
			operation->was_always_cut_off &=
				is_cut_off(operation->from->process.host, operation->to->number);
		CHECK(operation->effects <= 1, operation, "has taken effect twice");
	}
}

static bool may_sessions_fail(void)
{
	return plan.has_long_outages || plan.has_queue_errors || plan.has_lasting_outage;
}

/* Only a NIC's own count removes the doubt, and a stripe's is lost with its session's lane. */
static bool may_writes_be_in_doubt(void)
{
	return plan.has_direct_rma && !plan.repeats_writes &&
	       (!plan.tells_psn || plan.rail_count > 1 || plan.path_count > 1);
}

static bool may_fail(const struct operation *operation, int error)
{
	if (is_touched_by_death(operation) || may_sessions_fail())
		return true;
	if (operation->kind == STALE_READ && error == FI_EACCES)
		return true;
	return may_writes_be_in_doubt() &&
	       (error == FI_ECANCELED || (error == FI_ECONNABORTED && operation->kind == WRITE));
}

void ledger_on_report(struct operation *operation, int error, int cause)
{
	trace("operation %u ends: %s", operation->id, error ? weft_cause_text(cause) : "success");
	CHECK(!operation->report, operation, "has ended twice");
	CHECK(!error || may_fail(operation, error), operation, "has failed without need");
	ledger_observe();
	operation->report = !error ? SUCCEEDED : error == FI_ECONNABORTED ? IN_DOUBT : FAILED;
	operation->operations_when_reported = count;
	if (error || operation->flags & FI_INJECT)
		return;
	CHECK(operation->kind != READ ||
		      is_filled_with(operation->buffer, operation->length, pattern_of(operation)),
	      operation, "has read wrong bytes");
	CHECK((operation->kind != WRITE && operation->kind != ATOMIC) || operation->effects ||
		      is_touched_by_death(operation),
	      operation, "is reported before it has taken effect");
}

static bool share_ends(const struct operation *one, const struct operation *other)
{
	return one->from == other->from && one->to == other->to;
}

/* A program that posts after it has seen an error knows what it does. */
static void check_order(const struct operation *later)
{
	bool is_behind_fence = plan.is_ordered;

	for (const struct operation *earlier = later; earlier >= operations; earlier--) {
		if (!share_ends(earlier, later))
			continue;
		bool was_known_to_fail = (earlier->report >= FAILED &&
					  earlier->operations_when_reported <= later->id) ||
					 (earlier->flags & FI_INJECT &&
					  earlier->from->was_told_of_loss[earlier->to->number]);
		CHECK(earlier == later || !is_behind_fence || earlier->effects ||
			      was_known_to_fail ||
			      (earlier->kind != WRITE && earlier->kind != ATOMIC),
		      later, "has overtaken write %u", earlier->id);
		is_behind_fence |= earlier->flags & FI_FENCE && earlier == later;
	}
}

void ledger_on_message(struct rank *receiver, size_t receive, const struct fi_cq_err_entry *entry,
		       const char *bytes)
{
	trace("rank %u receives %u: %s", receiver->number, (unsigned)entry->tag,
	      entry->err ? weft_cause_text(entry->prov_errno) : "success");
	REQUIRE(!entry->err || may_sessions_fail() || plan.has_deaths ||
			plan.mix == ONLY_SHORT_SENDS,
		"a receive of rank %u has failed without need", receiver->number);
	if (entry->err)
		return;
	struct operation *send = &operations[entry->tag];
	CHECK(send->to->number == receiver->number && entry->len == send->length &&
		      is_filled_with(bytes, send->length, pattern_of(send)),
	      send, "has arrived wrong");
	send->effects++;
	send->received_as = receive;
	send->was_gap_told = receiver->was_told_of_gap[send->from->number];
	ledger_observe();
	if (!is_touched_by_death(send))
		check_order(send);
}

void ledger_on_anonymous_error(struct rank *rank, const struct fi_cq_err_entry *entry)
{
	struct weft_address peer;

	MUST(weft_address_import(&peer, entry->err_data, entry->err_data_size));
	trace("rank %u hears of rank %u: %s", rank->number, host_number(&peer),
	      weft_cause_text(entry->prov_errno));
	REQUIRE(may_sessions_fail() || plan.has_deaths || may_writes_be_in_doubt() ||
			has_ended(ranks[host_number(&peer)]),
		"rank %u is told of a loss without need", rank->number);
	if (!(entry->flags & FI_RECV))
		rank->operations_when_told[host_number(&peer)] = count;
	(entry->flags & FI_RECV ? rank->was_told_of_gap
				: rank->was_told_of_loss)[host_number(&peer)] = true;
}

/* Unless the adapter or a lasting outage loses it, it must be stranded. */
static bool may_be_lost(const struct operation *operation)
{
	if (!operation->from->was_told_of_loss[operation->to->number] &&
	    operation->from->process.activity == POLLING)
		return false;
	return plan.has_queue_errors || plan.has_lasting_outage ||
	       (operation->flags & FI_INJECT && (operation->kind != SEND || plan.is_ordered ||
						 plan.has_little_credit || plan.has_fences));
}

/* While both ends of a transfer compute, nobody waits for it, and it keeps its receive. */
static size_t receives_taken_by_absent_senders(const struct rank *rank)
{
	const struct weft_worker *worker =
		WEFT_CONTAINER(rank->process.loop, struct weft_worker, loop);
	const struct weft_bulk_get *get;
	size_t taken = 0;

	for (size_t index = 0;
	     (get = weft_pool_next(&worker->pools.of[WEFT_POOL_BULK_GETS], &index));)
		taken += weft_receive_is_of(get->owner, weft_session_ep(get->session)) &&
			 ranks[host_number(weft_session_address(get->session))]->process.activity !=
				 POLLING;
	return taken;
}

/* A program that computes has yet to read what its agent has completed. */
static bool has_free_receive(const struct rank *rank)
{
	return rank->receives_pending >
	       WEFT_CONTAINER(rank->process.cq, struct weft_cq, fid)->count +
		       receives_taken_by_absent_senders(rank);
}

/* Only a message that lacks its receive, and what is held behind one, may wait for a program. */
static void check_async_progress(const struct operation *operation)
{
	bool may_wait =
		operation->kind == SEND ? !has_free_receive(operation->to) : plan.has_little_credit;

	if (operation->from->process.activity == POLLING && !may_wait && !plan.has_fences)
		CHECK(operation->report, operation,
		      "waits for the processor of a peer that computes");
}

/* Only its owner can call a caller's key wrong, and later operations may be held behind that. */
static bool awaits_word_on_key(const struct operation *operation)
{
	for (const struct operation *read = operations;
	     !plan.has_provider_keys && read <= operation; read++)
		if (read->kind == STALE_READ && read->key != read->to->fleeting.key &&
		    !read->report && read->from == operation->from && read->to == operation->to &&
		    (read == operation || plan.is_ordered))
			return true;
	return false;
}

void ledger_check_help(void)
{
	FOR_OPERATIONS(operation) {
		if (is_touched_by_death(operation))
			continue;
		if (plan.has_async_progress)
			check_async_progress(operation);
		/* Over a socket, reads and writes need the target's processor. */
		if (plan.mix == ONLY_DIRECT && !hosts_have_sockets &&
		    operation->from->process.activity == POLLING && !awaits_word_on_key(operation))
			CHECK(operation->report, operation, "waits for a target that computes");
		if (plan.mix == ONLY_SHORT_SENDS && operation->report == SUCCEEDED &&
		    operation->to->process.activity == POLLING)
			CHECK(operation->effects || may_be_lost(operation), operation,
			      "waits for a sender that computes");
	}
}

/* Receives are taken in the order of their posting, so their numbers show that of the messages. */
static void check_against_later_messages(const struct operation *send)
{
	bool is_lost = send->report == SUCCEEDED && !send->effects;

	/* After a long outage, the word of it may wait for the next message. */
	CHECK(!is_lost || plan.has_long_outages || has_ended(send->from) ||
		      send->to->was_told_of_gap[send->from->number],
	      send, "is lost, and its receiver was never told");
	for (const struct operation *later = send + 1; later < operations + count; later++) {
		if (later->kind != SEND || !later->effects || !share_ends(send, later))
			continue;
		CHECK(!send->effects || send->received_as < later->received_as, send,
		      "was overtaken");
		CHECK(!is_lost || later->was_gap_told || plan.has_little_credit ||
			      later->id < send->from->operations_when_told[send->to->number],
		      send, "has left a gap that its receiver was not told of");
	}
}

void ledger_check_end(void)
{
	ledger_observe();
	FOR_OPERATIONS(operation) {
		CHECK(operation->report || has_ended(operation->from), operation,
		      "has never ended");
		if (is_touched_by_death(operation) || operation->kind >= READ)
			continue;
		CHECK(operation->report != SUCCEEDED || operation->effects ||
			      may_be_lost(operation),
		      operation, "has succeeded, and taken no effect");
		CHECK(operation->report != FAILED || !operation->effects, operation,
		      "has failed, and taken effect");
		CHECK(operation->report != IN_DOUBT || !operation->was_always_cut_off ||
			      !operation->effects,
		      operation, "has taken effect after it failed");
		if (operation->effects)
			check_order(operation);
		if (operation->kind == SEND)
			check_against_later_messages(operation);
	}
}
