/* SPDX-License-Identifier: BSD-2-Clause */
/* Set scenes in which little happens but that timers run out. Host 0 sends, and the others receive.
 */
#include <rdma/fi_ext_weft.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>

#include "ledger.h"

#define TIMEOUT (10 * SECOND)
#define RETENTION (30 * TIMEOUT)

static struct actor {
	struct process process;
	struct fid_ep *ep;
	unsigned sent, received, failed;
	int error;
} actors[3], *const sender = actors, *const receiver = actors + 1, *const other = actors + 2;

static void on_entry(struct process *process, const struct fi_cq_err_entry *entry)
{
	struct actor *actor = WEFT_CONTAINER(process, struct actor, process);

	actor->failed += entry->err != 0;
	actor->error = entry->err ? entry->err : actor->error;
	actor->sent += !entry->err && entry->flags & FI_SEND;
	actor->received += !entry->err && entry->flags & FI_RECV;
}

static void receive(struct actor *actor, fi_addr_t source)
{
	process_enter(&actor->process);
	MUST(fi_trecv(actor->ep, NULL, 0, NULL, source, 0, 0, actor));
	process_leave(&actor->process);
}

static void start_with_rails(unsigned count)
{
	setenv("FI_WEFT_RAILS", count == 1 ? "1" : "2", 1);
	for (unsigned host = 0; host < WEFT_COUNT(actors); host++) {
		struct actor *actor = &actors[host];

		actor->process.on_entry = on_entry;
		process_start(&actor->process,
			      (struct process_options){.host = host, .rail_count = count});
		actor->ep = process_open_endpoint(&actor->process, PORT);
		for (unsigned peer = 0; peer < WEFT_COUNT(actors); peer++) {
			struct sockaddr_in address = address_of(peer, PORT);

			MUST(fi_av_insert(actor->process.av, &address, 1, NULL, 0, NULL) != 1);
		}
	}
	receive(receiver, FI_ADDR_UNSPEC);
}

static void start(void)
{
	start_with_rails(1);
}

static void send_to(const struct actor *to, bool injects)
{
	process_enter(&sender->process);
	MUST(injects ? fi_tinject(sender->ep, NULL, 0, (fi_addr_t)(to - actors), 0)
		     : fi_tsend(sender->ep, NULL, 0, NULL, (fi_addr_t)(to - actors), 0, sender));
	process_leave(&sender->process);
}

static void send_to_stopped_receiver(uint64_t (*delay_ns)(void))
{
	start();
	probe_delay_ns = delay_ns;
	process_set_activity(&receiver->process, STOPPED);
	send_to(receiver, false);
}

static void expect_late_delivery(void)
{
	REQUIRE(!sender->sent && !sender->failed, "the send has not waited");
	process_set_activity(&receiver->process, POLLING);
	run_for(SECOND);
	REQUIRE(sender->sent == 1 && receiver->received == 1, "the message has not arrived");
}

static uint64_t lose_all(void)
{
	return 1000 * TIMEOUT;
}

static uint64_t lose_every_other(void)
{
	static unsigned probes;

	return probes++ % 2 ? MS : lose_all();
}

static uint64_t take_longer_than_a_beat(void)
{
	return TIMEOUT * 3 / 8;
}

static void a_host_that_answers_no_probe_is_given_up(void)
{
	send_to_stopped_receiver(lose_all);
	run_for(TIMEOUT * 3 / 2 + SECOND);
	REQUIRE(sender->error == FI_EHOSTUNREACH, "the send has not failed");
}

static void a_host_lives_though_probes_are_lost(void)
{
	send_to_stopped_receiver(lose_every_other);
	run_for(10 * TIMEOUT);
	expect_late_delivery();
}

static void a_host_that_is_slow_to_refuse_probes_lives(void)
{
	send_to_stopped_receiver(take_longer_than_a_beat);
	run_for(10 * TIMEOUT);
	expect_late_delivery();
}

static void so_does_one_whose_other_rail_is_dead(void)
{
	start_with_rails(2);
	send_to(receiver, false);
	run_for(SECOND);
	receive(receiver, FI_ADDR_UNSPEC);
	probe_delay_ns = take_longer_than_a_beat;
	process_set_activity(&receiver->process, STOPPED);
	cut_path(0, 1, 1, 1);
	WEFT_FOREACH(struct weft_verbs, verbs, &sender->process.host->ifaces, host_node)
		WEFT_FOREACH(struct queue_pair, qp, &verbs->lanes, node)
			queue_pair_stop(qp, true);
	run_for(MS);
	send_to(receiver, false);
	run_for(5 * TIMEOUT);
	process_set_activity(&receiver->process, POLLING);
	run_for(TIMEOUT);
	REQUIRE(!sender->failed && receiver->received == 2, "the message has not arrived");
}

static void set_outage(int change)
{
	cut_path(0, 1, 0, change);
	cut_path(1, 0, 0, change);
}

static void inject_into_an_outage(void)
{
	start();
	set_outage(1);
	send_to(receiver, true);
	send_to(receiver, false);
	run_for(3 * TIMEOUT);
	REQUIRE(sender->failed == 1, "%u operations have failed, not one", sender->failed);
}

static void an_inject_outlasts_an_outage_before_first_contact(void)
{
	inject_into_an_outage();
	process_set_activity(&sender->process, COMPUTING);
	receive(receiver, FI_ADDR_UNSPEC);
	set_outage(-1);
	run_for(TIMEOUT);
	REQUIRE(receiver->received == 1 && !receiver->failed, "the inject has not arrived alone");
}

static void it_fails_once_the_host_says_that_nobody_is_there(void)
{
	inject_into_an_outage();
	process_kill(&receiver->process);
	set_outage(-1);
	run_for(2 * TIMEOUT);
	REQUIRE(sender->failed == 2 && sender->error == FI_ECONNREFUSED, "it has not failed");
}

static void it_is_not_kept_for_ever(void)
{
	inject_into_an_outage();
	run_for(RETENTION);
	REQUIRE(sender->failed == 2, "it has not failed");
}

static void nor_while_the_program_keeps_trying(void)
{
	unsigned sends = 1;

	inject_into_an_outage();
	for (; sends < 20; sends++) {
		send_to(receiver, false);
		run_for(2 * TIMEOUT);
	}
	REQUIRE(sender->failed == sends + 1, "it has not failed");
}

static void start_and_park_receiver(void)
{
	setenv("FI_WEFT_MAX_CONNECTIONS", "1", 1);
	start();
	send_to(receiver, false);
	run_for(SECOND);
	send_to(other, false);
	run_for(SECOND);
}

static void the_death_of_a_parked_peer_fails_the_receives_that_name_it(void)
{
	start_and_park_receiver();
	process_kill(&receiver->process);
	receive(sender, (fi_addr_t)(receiver - actors));
	run_for(SECOND);
	REQUIRE(sender->sent == 2 && !sender->failed, "the peer was not parked");
	run_for(TIMEOUT);
	REQUIRE(sender->failed == 1, "the receive has not failed");
}

static uint64_t connection_errors(struct actor *actor)
{
	struct fi_weft_ops_stats *calls;
	struct fi_weft_stats stats;

	process_enter(&actor->process);
	MUST(fi_open_ops(&actor->ep->fid, FI_WEFT_OPS_STATS, 0, (void **)&calls, NULL));
	MUST(calls->read(actor->ep, &stats, sizeof(stats)));
	process_leave(&actor->process);
	return stats.connection_errors;
}

static void close_actor(void *subject)
{
	struct actor *actor = subject;

	process_set_activity(&actor->process, INSIDE_WEFT);
	process_enter(&actor->process);
	MUST(fi_close(&actor->ep->fid));
	process_end(&actor->process);
}

static void a_parked_peer_that_has_closed_is_no_error_if_nothing_needs_it(void)
{
	start_and_park_receiver();
	process_enter(&sender->process);
	MUST(fi_av_remove(sender->process.av, &(fi_addr_t){receiver - actors}, 1, 0));
	process_leave(&sender->process);
	close_actor(receiver);
	run_for(RETENTION + 2 * TIMEOUT);
	REQUIRE(!connection_errors(sender), "it counts as lost");
}

static void start_and_connect(void)
{
	start();
	send_to(receiver, false);
	run_for(SECOND);
}

static void mend_way_back(WEFT_UNUSED void *subject)
{
	cut_path(1, 0, 0, -1);
}

static void a_close_is_no_loss_though_the_acknowledgement_of_its_fin_is_lost(void)
{
	start_and_connect();
	cut_path(1, 0, 0, 1);
	after(50 * MS, close_actor, receiver);
	after(100 * MS, mend_way_back, NULL);
	close_actor(sender);
	REQUIRE(!warnings, "the peer counts as lost");
}

static void close_on_entry(struct process *process, const struct fi_cq_err_entry *entry)
{
	on_entry(process, entry);
	after(0, close_actor, WEFT_CONTAINER(process, struct actor, process));
}

static void nor_if_the_first_message_has_overtaken_the_end_of_the_handshake(void)
{
	start();
	receiver->process.on_entry = close_on_entry;
	send_to(receiver, true);
	run_for(2 * TIMEOUT);
	REQUIRE(receiver->received == 1 && !warnings, "the peer counts as lost");
}

static void nor_if_its_fin_crosses_the_peers_park(void)
{
	setenv("FI_WEFT_MAX_CONNECTIONS", "1", 1);
	start_and_connect();
	cut_path(0, 2, 0, 1);
	send_to(other, false);
	run_for(below(200 * US));
	after(below(200 * US), close_actor, sender);
	close_actor(receiver);
	REQUIRE(!warnings, "the peer counts as lost");
}

static void fall_silent(WEFT_UNUSED void *subject)
{
	cut_path(0, 1, 0, 1);
}

static void close_receiver_at_once(WEFT_UNUSED void *subject)
{
	uint64_t began_ns = sim_now_ns;

	close_actor(receiver);
	REQUIRE(sim_now_ns - began_ns < 100 * MS, "it has waited for the peer");
}

static void a_peer_that_falls_silent_after_its_fin_holds_up_no_close(void)
{
	start_and_connect();
	cut_path(1, 0, 0, 1);
	after(50 * MS, fall_silent, NULL);
	after(1100 * MS, close_receiver_at_once, NULL);
	close_actor(sender);
	REQUIRE(receiver->process.activity == ENDED, "the receiver has not closed");
}

/* They take many windows of credit, and each of those takes a poll of the sender's. */
static void the_injects_of_a_sender_that_computes_all_leave(void)
{
	const unsigned count = 4000;

	start();
	send_to(receiver, false);
	run_for(SECOND);
	for (unsigned i = 0; i < count; i++) {
		receive(receiver, FI_ADDR_UNSPEC);
		send_to(receiver, true);
	}
	process_set_activity(&sender->process, COMPUTING);
	run_for(TIMEOUT);
	REQUIRE(receiver->received == 1 + count, "only %u have arrived", receiver->received);
}

#define SCENE(name)         \
	{                   \
#name, name \
	}

static const struct {
	const char *name;
	void (*play)(void);
} scenes[] = {
	SCENE(a_host_that_answers_no_probe_is_given_up),
	SCENE(a_host_lives_though_probes_are_lost),
	SCENE(a_host_that_is_slow_to_refuse_probes_lives),
	SCENE(so_does_one_whose_other_rail_is_dead),
	SCENE(an_inject_outlasts_an_outage_before_first_contact),
	SCENE(it_fails_once_the_host_says_that_nobody_is_there),
	SCENE(it_is_not_kept_for_ever),
	SCENE(nor_while_the_program_keeps_trying),
	SCENE(the_death_of_a_parked_peer_fails_the_receives_that_name_it),
	SCENE(a_parked_peer_that_has_closed_is_no_error_if_nothing_needs_it),
	SCENE(a_close_is_no_loss_though_the_acknowledgement_of_its_fin_is_lost),
	SCENE(nor_if_the_first_message_has_overtaken_the_end_of_the_handshake),
	SCENE(nor_if_its_fin_crosses_the_peers_park),
	SCENE(a_peer_that_falls_silent_after_its_fin_holds_up_no_close),
	SCENE(the_injects_of_a_sender_that_computes_all_leave),
};

const unsigned scene_count = WEFT_COUNT(scenes);

void run_scene(unsigned number)
{
	trace("%s", scenes[number].name);
	scenes[number].play();
}
