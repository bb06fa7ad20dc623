/* SPDX-License-Identifier: BSD-2-Clause */
/* Situations that random steps would never reach. The seed decides which of them occur. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "stress.h"

#define LONG_MESSAGE (64 * KIB)
#define FAMINE_MESSAGES 1000

/* A send to a peer that has never polled cannot have left. */
static void greet_sleeper(void)
{
	struct link link = link_to(0, (struct place){plan.sleeper, 0});
	struct operation *first_send = send_message(link, BY_WILDCARD, some_length(), 0);

	serve_briefly();
	cancel(first_send);
	AWAIT(!first_send->end);
	CHECK(first_send->message->sent == CANCELED);
}

/* The sleeper makes no call until its parent wakes it, or kills it before any contact. */
void play_opening(void)
{
	if (plan.sleeper_is_greeted && self.id != plan.sleeper)
		greet_sleeper();
	ledger->cards[self.id].started = true;
	if (self.id == plan.sleeper)
		STAND_BY(usleep(200), ledger->sleeper_may_wake);
}

static int some_other_rank(void)
{
	return (self.id + 1 + (int)below(RANKS - 1)) % RANKS;
}

static enum outcome send_and_wait(struct link link)
{
	struct operation *later_send = send_message(link, BY_WILDCARD, 0, FI_DELIVERY_COMPLETE);

	AWAIT(!later_send->end);
	return later_send->message->sent;
}

/* More long sends than a queue holds, and their receiver waits for a later message. */
void flood(void)
{
	struct link link;

	if (choose_link(some_other_rank(), &link)) {
		for (int i = 0; i < FLOOD_LENGTH; i++)
			send_message(link, BY_GATE, LONG_MESSAGE, 0);
		send_and_wait(link);
	}
	ledger->gate_open = true;
}

static size_t address_space(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	char line[128];

	CHECK(file && fgets(line, sizeof(line), file));
	fclose(file);
	return strtoul(line, NULL, 10) * (size_t)getpagesize();
}

static void starve(void)
{
	struct rlimit usual;

	STAND_BY(serve(), ledger->famine == FAMINE_WANTED);
	CHECK(!getrlimit(RLIMIT_AS, &usual));
	CHECK(!setrlimit(RLIMIT_AS,
			 &(struct rlimit){address_space() + below(1024) * KIB, usual.rlim_max}));
	ledger->famine = IN_FAMINE;
	STAND_BY(serve(), ledger->famine == AFTER_FAMINE);
	CHECK(!setrlimit(RLIMIT_AS, &usual));
	ledger->gate_open = true;
}

static void feed(void)
{
	struct link link;
	size_t before;

	AWAIT(choose_link(plan.starved, &link) && send_and_wait(link) == SUCCEEDED &&
	      is_intact(&link));
	ledger->famine = FAMINE_WANTED;
	STAND_BY(serve(), ledger->famine == IN_FAMINE);
	for (int i = 0; i < FAMINE_MESSAGES; i++)
		send_message(link, BY_GATE, 4 * KIB, FI_TRANSMIT_COMPLETE);
	do {
		before = self.transmits;
		for (int i = 0; i < 4; i++)
			serve_briefly();
	} while (self.transmits < before);
	ledger->famine = AFTER_FAMINE;
	AWAIT(!self.transmits);
}

/*
 * One rank can map no more memory while another sends it messages that nothing matches. The rest
 * are idle, since other work may rightly fail for want of memory.
 */
void play_famine(void)
{
	if (self.id == plan.starved)
		starve();
	else if (self.id == (plan.starved + 1) % RANKS)
		feed();
}

/* Like a data loader, it never calls libfabric, and it outlives its rank. */
void fork_worker(void)
{
	atomic_uint *workers = &ledger->cards[self.id].workers;
	unsigned before = *workers;
	pid_t pid = fork();

	CHECK(pid >= 0);
	if (!pid) {
		close(self.pulse);
		++*workers;
		await_end_of_seed();
		_exit(0);
	}
	ledger->tally.forks++;
	AWAIT(*workers != before);
}
