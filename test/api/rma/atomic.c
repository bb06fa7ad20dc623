/* SPDX-License-Identifier: BSD-2-Clause */
/* Atomics: their results, what is said to be valid, and their atomicity. */
#include <pthread.h>
#include <stdatomic.h>

#include "../support/window.h"
#include "reference.h"

/* Every sample as the target, with every one as the operand and as the comparand. */
#define ELEMENTS ((size_t)SAMPLE_COUNT * SAMPLE_COUNT * SAMPLE_COUNT)
#define ARRAY_SIZE (ELEMENTS * 32)

static const uint64_t families[] = {0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC};

struct call {
	uint64_t family;
	enum fi_datatype datatype;
	enum fi_op op;
};

static char *operands, *comparands, *results;

static void start(void)
{
	harness_start();
	operands = patterned(ARRAY_SIZE, 1);
	comparands = patterned(ARRAY_SIZE, 2);
	results = blank(ARRAY_SIZE);
}

TestSuite(atomic, .init = start, .fini = harness_finish);

static bool exists(struct call call)
{
	char scratch[32] = {0};
	bool compares = call.op >= FI_CSWAP && call.op <= FI_MSWAP;

	return call.datatype < DATATYPE_COUNT && compares == (call.family == FI_COMPARE_ATOMIC) &&
	       (call.family || call.op != FI_ATOMIC_READ) &&
	       references[call.datatype]->apply(call.op, scratch, scratch, scratch);
}

static int ask_endpoint(struct call call, size_t *count)
{
	return (call.family == FI_COMPARE_ATOMIC ? fi_compare_atomicvalid
		: call.family			 ? fi_fetch_atomicvalid
			      : fi_atomicvalid)(a.ep, call.datatype, call.op, count);
}

/* The offset is the same in the window and in the three arrays. */
static ssize_t post(struct call call, struct window window, size_t offset, size_t count)
{
	uint64_t address = window.address + offset;

	if (call.family == FI_COMPARE_ATOMIC)
		return fi_compare_atomic(a.ep, operands + offset, count, NULL, comparands + offset,
					 NULL, results + offset, NULL, a.peer, address, window.key,
					 call.datatype, call.op, NULL);
	if (call.family)
		return fi_fetch_atomic(a.ep, operands + offset, count, NULL, results + offset, NULL,
				       a.peer, address, window.key, call.datatype, call.op, NULL);
	return fi_atomic(a.ep, operands + offset, count, NULL, a.peer, address, window.key,
			 call.datatype, call.op, NULL);
}

static void for_each_call(void (*check)(struct call call, struct window window),
			  struct window window)
{
	/* One past the last datatype and the last operation too. */
	for (size_t family = 0; family < COUNT(families); family++)
		for (unsigned datatype = 0; datatype <= DATATYPE_COUNT; datatype++)
			for (unsigned op = 0; op <= OP_DIFF + 1; op++)
				check((struct call){families[family], datatype, op}, window);
}

static const void *sample(const struct reference *type, size_t number)
{
	return (const char *)type->samples + number % SAMPLE_COUNT * type->size;
}

static void apply_to_all(struct call call, struct window window)
{
	size_t size = references[call.datatype]->size, limit = 0, posted = 0;

	OK(ask_endpoint(call, &limit));
	for (size_t done = 0; done < ELEMENTS; done += limit, posted++)
		OK(post(call, window, done * size,
			ELEMENTS - done < limit ? ELEMENTS - done : limit));
	while (posted--)
		cr_assert_eq(expect_entry(a.tx).flags,
			     FI_ATOMIC | (call.family ? FI_READ : FI_WRITE));
}

/* An array in which each sample stands so many times in a row. */
static void spread_samples(void *array, const struct reference *type, size_t run)
{
	static char bytes[ARRAY_SIZE];

	memset(bytes, 0, sizeof(bytes));
	for (size_t i = 0; i < ELEMENTS; i++)
		memcpy(bytes + i * type->size, sample(type, i / run), type->size);
	copy_bytes(array, bytes, sizeof(bytes));
}

static void check_results(struct call call, struct window window)
{
	static char changed[ARRAY_SIZE + 1], fetched[ARRAY_SIZE];
	const struct reference *type;

	if (!exists(call))
		return;
	type = references[call.datatype];
	copy_bytes(results, memset(fetched, 0x55, ARRAY_SIZE), ARRAY_SIZE);
	spread_samples(window.bytes, type, 1);
	spread_samples(operands, type, SAMPLE_COUNT);
	spread_samples(comparands, type, SAMPLE_COUNT * SAMPLE_COUNT);
	apply_to_all(call, window);
	copy_bytes(changed, window.bytes, sizeof(changed));
	copy_bytes(fetched, results, sizeof(fetched));
	for (size_t i = 0, at = 0; i < ELEMENTS; i++, at += type->size) {
		char expected[32];

		memcpy(expected, sample(type, i), type->size);
		type->apply(call.op, expected, sample(type, i / SAMPLE_COUNT),
			    sample(type, i / SAMPLE_COUNT / SAMPLE_COUNT));
		if (!type->same(changed + at, expected) ||
		    (call.family && !type->same(fetched + at, sample(type, i))))
			cr_assert_fail("operation %d on %s is wrong at element %zu", call.op,
				       type->name, i);
	}
	expect_blank(changed + ELEMENTS * type->size, 1);
}

Test(atomic, every_operation_on_every_datatype_matches_the_manual_aligned_or_not)
{
	char *bytes = blank(ARRAY_SIZE + 2);

	open_route(RDM_CALLER_KEYS, (struct options){0});
	for_each_call(check_results, open_window(bytes, ARRAY_SIZE, READ_WRITE));
	close_all();
	open_route(SELF_PROVIDER_KEYS, (struct options){0});
	for_each_call(check_results, open_window(bytes + 1, ARRAY_SIZE, READ_WRITE));
}

static void check_validity(struct call call, struct window window)
{
	int expected = exists(call) ? 0 : -FI_EOPNOTSUPP;
	struct fi_atomic_attr attr = {0};
	size_t count = 0;

	EXPECT_RESULT(ask_endpoint(call, &count), expected);
	EXPECT_RESULT(fi_query_atomic(a.domain, call.datatype, call.op, &attr, call.family),
		      expected);
	EXPECT_RESULT(post(call, window, 0, count + 1), expected ? expected : -FI_EMSGSIZE);
	if (expected)
		return;
	cr_assert(count && attr.count == count && attr.size == references[call.datatype]->size);
	OK(post(call, window, 0, count));
	expect_entry(a.tx);
}

Test(atomic, exactly_what_is_called_valid_works_up_to_the_count_that_is_given)
{
	open_route(SELF_CALLER_KEYS, (struct options){0});
	for_each_call(check_validity, open_window(blank(ARRAY_SIZE), ARRAY_SIZE, READ_WRITE));
	EXPECT_RESULT(
		fi_query_atomic(a.domain, FI_INT32, FI_SUM, &(struct fi_atomic_attr){0}, FI_TAGGED),
		-FI_EOPNOTSUPP);
}

#define EXPECT_FOUR(array, ...) expect_same(array, (uint32_t[]){__VA_ARGS__}, 16)

static void use_local_vectors(struct window window)
{
	uint32_t *values = patterned(16, 0), *old = blank(16), guesses[] = {2, 0, 6, 0};
	struct fi_ioc from[] = {{values, 1}, {NULL, 0}, {values + 1, 3}};
	struct fi_ioc to[] = {{old + 2, 2}, {old, 2}}, tests[] = {{guesses, 3}, {guesses + 3, 1}};

	copy_bytes(values, (uint32_t[]){1, 2, 3, 4}, 16);
	OK(fi_atomicv(a.ep, from, NULL, 3, a.peer, window.address, window.key, FI_UINT32, FI_SUM,
		      NULL));
	OK(fi_fetch_atomicv(a.ep, from, NULL, 3, to, NULL, 2, a.peer, window.address, window.key,
			    FI_UINT32, FI_SUM, NULL));
	expect_entries(a.tx, 2);
	EXPECT_FOUR(old, 3, 4, 1, 2);
	OK(fi_compare_atomicv(a.ep, from, NULL, 3, tests, NULL, 2, to, NULL, 2, a.peer,
			      window.address, window.key, FI_UINT32, FI_CSWAP, NULL));
	expect_entry(a.tx);
	EXPECT_FOUR(old, 6, 8, 2, 4);
	EXPECT_FOUR(window.bytes, 1, 4, 3, 8);
}

static void use_remote_vectors(struct window window)
{
	uint32_t values[] = {10, 20, 30, 40}, old[4] = {0}, guesses[] = {0, 21, 34, 0};
	struct fi_rma_ioc remote[] = {{window.address + 12, 1, window.key},
				      {window.address, 3, window.key}};
	struct fi_msg_atomic msg = {&(struct fi_ioc){values, 4},
				    NULL,
				    1,
				    a.peer,
				    remote,
				    2,
				    FI_UINT32,
				    FI_SUM,
				    &msg,
				    77};
	struct fi_cq_tagged_entry entry;

	OK(fi_atomicmsg(a.ep, &msg, FI_REMOTE_CQ_DATA));
	entry = expect_entry(target->rx);
	cr_assert(entry.data == 77 &&
		  entry.flags == (FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA));
	EXPECT_FOUR(window.bytes, 21, 34, 43, 18);
	cr_assert_eq(expect_entry(a.tx).op_context, &msg);

	msg.op = FI_CSWAP;
	OK(fi_compare_atomicmsg(a.ep, &msg, &(struct fi_ioc){guesses, 4}, NULL, 1,
				&(struct fi_ioc){old, 4}, NULL, 1, FI_INJECT));
	memset(guesses, 0, sizeof(guesses));
	expect_entry(a.tx);
	EXPECT_FOUR(old, 18, 21, 34, 43);
	EXPECT_FOUR(window.bytes, 20, 30, 43, 18);
}

/* The largest packet that an atomic can make. */
static void use_all_limits(void)
{
	const size_t quarter = SHORT_LENGTH / 4;
	struct window window = open_window(blank(SHORT_LENGTH), SHORT_LENGTH, READ_WRITE);
	struct fi_rma_ioc remote[4];
	struct fi_msg_atomic msg = {&(struct fi_ioc){patterned(SHORT_LENGTH, 1), SHORT_LENGTH},
				    NULL,
				    1,
				    a.peer,
				    remote,
				    4,
				    FI_UINT8,
				    FI_BXOR,
				    NULL,
				    0};
	char *old = patterned(SHORT_LENGTH, 2);

	for (size_t i = 0; i < 4; i++)
		remote[i] = (struct fi_rma_ioc){window.address + i * quarter, quarter, window.key};
	OK(fi_fetch_atomicmsg(a.ep, &msg, &(struct fi_ioc){old, SHORT_LENGTH}, NULL, 1, 0));
	expect_entry(a.tx);
	expect_blank(old, SHORT_LENGTH);
	expect_pattern(window.bytes, SHORT_LENGTH, 1);
}

Test(atomic, operands_comparands_results_and_targets_may_be_vectors)
{
	FOR_ALL_ROUTES(0) {
		struct window window = open_window(blank(16), 16, READ_WRITE);

		use_local_vectors(window);
		use_remote_vectors(window);
		use_all_limits();
	}
}

Test(atomic, those_to_one_peer_take_effect_in_order)
{
	enum {
		STEPS = 300
	};

	FOR_ALL_ROUTES(0) {
		struct window window = open_window(blank(8), 8, READ_WRITE);
		uint64_t seen[STEPS];

		for (uint64_t i = 0; i < STEPS; i++) {
			OK(fi_inject_atomic(a.ep, &i, 1, a.peer, window.address, window.key,
					    FI_UINT64, FI_ATOMIC_WRITE));
			OK(fi_fetch_atomic(a.ep, NULL, 1, NULL, &seen[i], NULL, a.peer,
					   window.address, window.key, FI_UINT64, FI_ATOMIC_READ,
					   NULL));
		}
		expect_entries(a.tx, STEPS);
		for (uint64_t i = 0; i < STEPS; i++)
			cr_assert_eq(seen[i], i);
	}
}

struct sums {
	_Atomic unsigned __int128 wide;
	_Atomic uint64_t word;
	_Atomic double real;
	atomic_bool over;
	_Atomic uint64_t local_rounds;
};

static void *add_locally(void *argument)
{
	struct sums *sums = argument;

	for (; !sums->over; sums->local_rounds++) {
		sums->wide++;
		sums->word++;
		sums->real += 1;
	}
	return NULL;
}

static void add_remotely(struct window window, size_t offset, const void *one,
			 enum fi_datatype datatype)
{
	POST(fi_inject_atomic(a.ep, one, 1, a.peer, window.address + offset, window.key, datatype,
			      FI_SUM));
}

Test(atomic, no_update_is_lost_against_local_c11_atomics)
{
	const uint64_t rounds = over_verbs() ? 3000 : 100000;
	static struct sums sums;
	struct window window;
	pthread_t thread;
	uint64_t total;

	open_route(RDM_PROVIDER_KEYS, (struct options){.counters = true});
	window = open_window(&sums, sizeof(sums), READ_WRITE);
	OK(pthread_create(&thread, NULL, add_locally, &sums));
	AWAIT(sums.local_rounds);
	for (uint64_t i = 0; i < rounds; i++) {
		add_remotely(window, offsetof(struct sums, wide), &(unsigned __int128){1},
			     FI_UINT128);
		add_remotely(window, offsetof(struct sums, word), &(uint64_t){1}, FI_UINT64);
		add_remotely(window, offsetof(struct sums, real), &(double){1}, FI_DOUBLE);
	}
	AWAIT(fi_cntr_read(a.writes) == 3 * rounds);
	sums.over = true;
	OK(pthread_join(thread, NULL));
	total = rounds + sums.local_rounds;
	cr_assert(sums.wide == total && sums.word == total && sums.real == (double)total);
}
