/* SPDX-License-Identifier: BSD-2-Clause */
/* Every operation is a pure function of values, inside one compare-and-swap loop. */
#include "weft/core/atomic.h"

#include <complex.h>
#include <pthread.h>
#include <string.h>

/* The widest elements go to libatomic on purpose: that is where the application's own go. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Watomic-alignment"
#endif

typedef unsigned __int128 uint128;

struct uint256 {
	uint128 halves[2];
};

/* An integer of any width is its low bytes, with the rest zero. */
union value {
	uint8_t u8;
	uint16_t u16;
	uint32_t u32;
	uint64_t u64;
	uint128 u128;
	struct uint256 u256;
	float f;
	double d;
	long double ld;
	float complex fc;
	double complex dc;
	long double complex ldc;
};

enum kind {
	UNSIGNED,
	SIGNED,
	REAL,
	COMPLEX
};

static const struct type {
	enum kind kind;
	size_t size;
} types[] = {
	[FI_INT8] = {SIGNED, 1},
	[FI_UINT8] = {UNSIGNED, 1},
	[FI_INT16] = {SIGNED, 2},
	[FI_UINT16] = {UNSIGNED, 2},
	[FI_INT32] = {SIGNED, 4},
	[FI_UINT32] = {UNSIGNED, 4},
	[FI_INT64] = {SIGNED, 8},
	[FI_UINT64] = {UNSIGNED, 8},
	[FI_INT128] = {SIGNED, 16},
	[FI_UINT128] = {UNSIGNED, 16},
	[FI_FLOAT] = {REAL, sizeof(float)},
	[FI_DOUBLE] = {REAL, sizeof(double)},
	[FI_LONG_DOUBLE] = {REAL, sizeof(long double)},
	[FI_FLOAT_COMPLEX] = {COMPLEX, sizeof(float complex)},
	[FI_DOUBLE_COMPLEX] = {COMPLEX, sizeof(double complex)},
	[FI_LONG_DOUBLE_COMPLEX] = {COMPLEX, sizeof(long double complex)},
};

size_t weft_atomic_size(unsigned datatype, unsigned op)
{
	bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
	bool orders = op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);

	if (datatype >= WEFT_COUNT(types) || op > WEFT_ATOMIC_DIFF)
		return 0;
	if ((bitwise && types[datatype].kind >= REAL) ||
	    (orders && types[datatype].kind == COMPLEX))
		return 0;
	return types[datatype].size;
}

/* Exact for every floating type. */
static long double complex widen(enum fi_datatype datatype, const union value *value)
{
	switch (datatype) {
	case FI_FLOAT:
		return value->f;
	case FI_DOUBLE:
		return value->d;
	case FI_LONG_DOUBLE:
		return value->ld;
	case FI_FLOAT_COMPLEX:
		return value->fc;
	case FI_DOUBLE_COMPLEX:
		return value->dc;
	default:
		return value->ldc;
	}
}

static bool equal(enum fi_datatype datatype, const union value *a, const union value *b)
{
	return types[datatype].kind < REAL ? a->u128 == b->u128
					   : widen(datatype, a) == widen(datatype, b);
}

static bool less(enum fi_datatype datatype, const union value *a, const union value *b)
{
	const struct type *type = &types[datatype];
	/* Flipping the sign bit makes signed numbers sort as unsigned ones. */
	uint128 sign = type->kind == SIGNED ? (uint128)1 << (8 * type->size - 1) : 0;

	if (type->kind < REAL)
		return (a->u128 ^ sign) < (b->u128 ^ sign);
	return creall(widen(datatype, a)) < creall(widen(datatype, b));
}

/* For the operations that either store the operand or leave the target as it is. */
static bool operand_wins(const struct weft_atomic *atomic, const union value *target,
			 const union value *operand, const union value *comparand)
{
	enum fi_datatype type = atomic->datatype;

	switch (atomic->op) {
	case FI_MIN:
		return less(type, operand, target);
	case FI_MAX:
		return less(type, target, operand);
	case FI_CSWAP:
		return equal(type, comparand, target);
	case FI_CSWAP_NE:
		return !equal(type, comparand, target);
	case FI_CSWAP_LE:
		return less(type, comparand, target) || equal(type, comparand, target);
	case FI_CSWAP_LT:
		return less(type, comparand, target);
	case FI_CSWAP_GE:
		return less(type, target, comparand) || equal(type, comparand, target);
	case FI_CSWAP_GT:
		return less(type, target, comparand);
	default:
		return atomic->op == FI_ATOMIC_WRITE;
	}
}

static bool calculates(enum fi_op op)
{
	return (op >= FI_SUM && op <= FI_BXOR) || op == FI_MSWAP || op == WEFT_ATOMIC_DIFF;
}

/* C defines these for every arithmetic type, and each type must round as itself. */
#define ARITHMETIC(op, a, b)              \
	((op) == FI_SUM	   ? (a) + (b)    \
	 : (op) == FI_PROD ? (a) * (b)    \
	 : (op) == FI_LOR  ? (a) || (b)   \
	 : (op) == FI_LAND ? (a) && (b)   \
	 : (op) == FI_LXOR ? !(a) != !(b) \
			   : (a) - (b))

/* In two's complement, the low bytes of a result are the same for both signs and any width. */
static uint128 calculate_integer(enum fi_op op, uint128 target, uint128 operand, uint128 mask)
{
	switch (op) {
	case FI_BOR:
		return target | operand;
	case FI_BAND:
		return target & operand;
	case FI_BXOR:
		return target ^ operand;
	case FI_MSWAP:
		return (operand & mask) | (target & ~mask);
	default:
		return ARITHMETIC(op, target, operand);
	}
}

static void calculate(const struct weft_atomic *atomic, union value *target,
		      const union value *operand, const union value *mask)
{
	enum fi_op op = atomic->op;

	switch (atomic->datatype) {
	case FI_FLOAT:
		target->f = ARITHMETIC(op, target->f, operand->f);
		break;
	case FI_DOUBLE:
		target->d = ARITHMETIC(op, target->d, operand->d);
		break;
	case FI_LONG_DOUBLE:
		target->ld = ARITHMETIC(op, target->ld, operand->ld);
		break;
	case FI_FLOAT_COMPLEX:
		target->fc = ARITHMETIC(op, target->fc, operand->fc);
		break;
	case FI_DOUBLE_COMPLEX:
		target->dc = ARITHMETIC(op, target->dc, operand->dc);
		break;
	case FI_LONG_DOUBLE_COMPLEX:
		target->ldc = ARITHMETIC(op, target->ldc, operand->ldc);
		break;
	default:
		target->u128 = calculate_integer(op, target->u128, operand->u128, mask->u128);
	}
}

/* Calls the macro with the member of a value that has this size. */
#define WITH_MEMBER(size, call)      \
	((size) == 8	? call(u64)  \
	 : (size) == 4	? call(u32)  \
	 : (size) == 2	? call(u16)  \
	 : (size) == 1	? call(u8)   \
	 : (size) == 16 ? call(u128) \
			: call(u256))

/* An element is aligned only for its own size, so it cannot be reached through the union. */
#define ELEMENT(member) ((__typeof__((union value){0}.member) *)element)

/* Both are sequentially consistent, and pair with the application's own atomics on the element. */
static void load(void *element, size_t size, union value *value)
{
#define LOAD(member) __atomic_load(ELEMENT(member), &value->member, __ATOMIC_SEQ_CST)
	WITH_MEMBER(size, LOAD);
}

static bool swap(void *element, size_t size, union value *expected, union value *desired)
{
#define SWAP(member)                                                                           \
	__atomic_compare_exchange(ELEMENT(member), &expected->member, &desired->member, false, \
				  __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)
	return WITH_MEMBER(size, SWAP);
}

static union value take(const char **array, size_t size)
{
	union value value = {.u256 = {{0}}};

	if (*array) {
		memcpy(&value, *array, size);
		*array += size;
	}
	return value;
}

static void apply_aligned(struct weft_atomic *atomic, void *element, size_t size)
{
	union value operand = take(&atomic->operands, size),
		    comparand = take(&atomic->comparands, size);
	union value before = {.u256 = {{0}}}, after;

	load(element, size, &before);
	do {
		after = before;
		if (calculates(atomic->op))
			calculate(atomic, &after, &operand, &comparand);
		else if (operand_wins(atomic, &before, &operand, &comparand))
			after = operand;
		else
			break;
	} while (!swap(element, size, &before, &after));
	if (atomic->results)
		atomic->results = mempcpy(atomic->results, &before, size);
}

/* No C11 atomic can lie at such an address, so only weft's callers need to be kept apart. */
static void apply_unaligned(struct weft_atomic *atomic, void *element, size_t size)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	union value copy;

	pthread_mutex_lock(&mutex);
	memcpy(&copy, element, size);
	apply_aligned(atomic, &copy, size);
	if (atomic->op != FI_ATOMIC_READ)
		memcpy(element, &copy, size);
	pthread_mutex_unlock(&mutex);
}

void weft_atomic_apply(struct weft_atomic *atomic, void *target, size_t length)
{
	size_t size = types[atomic->datatype].size;
	bool aligned = !((uintptr_t)target % weft_min(size, sizeof(uint128)));

	for (size_t offset = 0; offset < length; offset += size)
		(aligned ? apply_aligned : apply_unaligned)(atomic, (char *)target + offset, size);
}
