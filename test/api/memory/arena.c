/* SPDX-License-Identifier: BSD-2-Clause */
/* How much memory local peers share, and what becomes of the payloads in a sender's arena. */
#include <sys/resource.h>

#include "../support/remote.h"

SUITE(arena);

#define EAGER_LENGTH (16 * KIB)

#if !SANITIZED

#define RANKS 64
#define PAIRS ((size_t)RANKS * (RANKS - 1))
#define SLOTS_PER_RING 512

/* Each has a domain of its own, and so costs what a process would. */
static struct node ranks[RANKS];

static void open_ranks(void)
{
	struct rlimit descriptors;

	OK(getrlimit(RLIMIT_NOFILE, &descriptors));
	descriptors.rlim_cur = descriptors.rlim_max;
	OK(setrlimit(RLIMIT_NOFILE, &descriptors));
	for (size_t i = 0; i < RANKS; i++)
		open_node(&ranks[i], (struct options){0});
	for (size_t i = 0; i < (size_t)RANKS * RANKS; i++)
		EXPECT_RESULT(introduce(&ranks[i / RANKS], &ranks[i % RANKS]), i % RANKS);
}

/* All that a rank receives is alike, so one buffer will do. */
static void all_to_all(size_t length, size_t copies)
{
	char *out = malloc(RANKS * length + 1), *in = calloc(RANKS * length + 1, 1);

	for (unsigned i = 0; i < RANKS; i++)
		fill(out + i * length, length, i);
	for (size_t i = 0; i < (size_t)RANKS * RANKS * copies; i++) {
		size_t from = i / copies / RANKS, to = i / copies % RANKS;

		if (from == to)
			continue;
		OK(fi_recv(ranks[to].ep, in + to * length, length, NULL, FI_ADDR_UNSPEC, NULL));
		OK(fi_send(ranks[from].ep, out + to * length, length, NULL, to, NULL));
	}
	for (size_t i = 0; i < RANKS; i++) {
		expect_entries(ranks[i].rx, (RANKS - 1) * copies);
		expect_entries(ranks[i].tx, (RANKS - 1) * copies);
	}
	cr_assert(!memcmp(in, out, RANKS * length));
	free(in);
	free(out);
}

Test(arena, over_shm_64_ranks_share_at_most_64_kib_for_each_peer_and_give_some_back)
{
	setenv("FI_WEFT_SHM_DIRECT_COPY", "no", 1);
	open_ranks();
	/* This touches every slot. */
	for (int round = 0; round < 8; round++)
		all_to_all(0, SLOTS_PER_RING / 8);
	size_t rings_alone = shared_memory();
	for (int round = 0; round < 3; round++) {
		all_to_all(8 * KIB, 4);
		all_to_all(64 * KIB, 1);
		cr_assert_leq(shared_memory() / PAIRS, 64 * KIB);
	}
	cr_assert_gt(shared_memory() / PAIRS, rings_alone / PAIRS + 16 * KIB);
	AWAIT(shared_memory() <= rings_alone + (size_t)RANKS * 132 * KIB);
	all_to_all(8 * KIB, 1);
	expect_connections(ranks[0].ep, RANKS - 1);
}
#endif

/* The reader has asked for a stream, which fills all that its lane may hold. */
static void stop_in_mid_stream(struct node *reader, const char *out, char *in, size_t length)
{
	open_node(reader, (struct options){0});
	a.peer = introduce(&a, reader);
	await_arrival(&a, reader);
	OK(fi_recv(reader->ep, in, length, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_send(a.ep, out, length, NULL, a.peer, NULL));
	EXPECT_RESULT(fi_cq_read(reader->rx, NULL, 0), -FI_EAGAIN);
	reader->paused = true;
	drive_all();
}

Test(arena, over_shm_stopped_readers_starve_nobody)
{
	static struct node stopped[8];
	char *out = patterned(MIB, 1), *in = blank(COUNT(stopped) * MIB);

	as_if_stopped();
	setenv("FI_WEFT_SHM_DIRECT_COPY", "no", 1);
	open_pair((struct options){0});
	fi_addr_t healthy = a.peer;
	for (size_t i = 0; i < COUNT(stopped); i++)
		stop_in_mid_stream(&stopped[i], out, in + i * MIB, MIB);
	a.peer = healthy;
	for (size_t length = 100; length < 4 * MIB; length *= 3)
		exchange_with_b(length);
	for (size_t i = 0; i < COUNT(stopped); i++) {
		stopped[i].paused = false;
		expect_entry(stopped[i].rx);
		expect_pattern(in + i * MIB, MIB, 1);
	}
}

static void send_from_an_endpoint_that_closes(struct node *reader, unsigned count)
{
	struct fid_ep *own = a.ep;
	fi_addr_t healthy = a.peer;

	open_node(reader, (struct options){0});
	open_endpoint(&a, NULL);
	a.peer = introduce(&a, reader);
	await_arrival(&a, reader);
	reader->paused = true;
	for (unsigned i = 0; i < count; i++)
		OK(fi_send(a.ep, patterned(EAGER_LENGTH, i), EAGER_LENGTH, NULL, a.peer, NULL));
	expect_entries(a.tx, count);
	OK(fi_close(&a.ep->fid));
	a.ep = own;
	a.peer = healthy;
}

Test(arena, over_shm_unread_payloads_outlive_their_endpoint_while_others_use_the_arena)
{
	static struct node reader;
	const unsigned count = 2;

	setenv("FI_WEFT_SHM_DIRECT_COPY", "no", 1);
	open_pair((struct options){0});
	size_t mappings = ring_mappings();
	send_from_an_endpoint_that_closes(&reader, count);
	exchange_with_b(4 * MIB);
	reader.paused = false;
	for (unsigned i = 0; i < count; i++) {
		char *in = blank(EAGER_LENGTH);

		OK(fi_recv(reader.ep, in, EAGER_LENGTH, NULL, FI_ADDR_UNSPEC, NULL));
		expect_entry(reader.rx);
		expect_pattern(in, EAGER_LENGTH, i);
	}
	AWAIT(ring_mappings() == mappings);
}
