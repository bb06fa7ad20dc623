/* SPDX-License-Identifier: BSD-2-Clause */
#include "reference.h"

#include <complex.h>
#include <math.h>
#include <string.h>

/* In all of these, t is the target, o the operand and c the comparand. */
#define CASE(op, value)      \
	case op:             \
		t = (value); \
		break;

#define OF_ANY_TYPE                           \
	CASE(FI_LOR, t || o)                  \
	CASE(FI_LAND, t &&o)                  \
	CASE(FI_LXOR, (t && !o) || (!t && o)) \
	CASE(FI_ATOMIC_WRITE, o)              \
	CASE(FI_CSWAP, c == t ? o : t)        \
	CASE(FI_CSWAP_NE, c != t ? o : t)     \
	case FI_ATOMIC_READ:                  \
		break;

#define OF_ORDERED_TYPES                  \
	CASE(FI_MIN, o < t ? o : t)       \
	CASE(FI_MAX, o > t ? o : t)       \
	CASE(FI_CSWAP_LE, c <= t ? o : t) \
	CASE(FI_CSWAP_LT, c < t ? o : t)  \
	CASE(FI_CSWAP_GE, c >= t ? o : t) \
	CASE(FI_CSWAP_GT, c > t ? o : t)

#define OF_FLOATING_TYPES   \
	CASE(FI_SUM, t + o) \
	CASE(FI_PROD, t *o) \
	CASE(OP_DIFF, t - o)

/* Integers wrap around, signed ones too. */
#define WRAPPING(op, builtin)      \
	case op:                   \
		builtin(t, o, &t); \
		break;

#define OF_INTEGERS                               \
	WRAPPING(FI_SUM, __builtin_add_overflow)  \
	WRAPPING(FI_PROD, __builtin_mul_overflow) \
	WRAPPING(OP_DIFF, __builtin_sub_overflow) \
	CASE(FI_BOR, t | o)                       \
	CASE(FI_BAND, t &o)                       \
	CASE(FI_BXOR, t ^ o)                      \
	CASE(FI_MSWAP, (o & c) | (t & ~c))

#define REFERENCE(name, type, cases, ...)                                                        \
	static bool apply_##name(enum fi_op op, void *target, const void *operand,               \
				 const void *comparand)                                          \
	{                                                                                        \
		type t, o, c;                                                                    \
                                                                                                 \
		memcpy(&t, target, sizeof(t));                                                   \
		memcpy(&o, operand, sizeof(o));                                                  \
		memcpy(&c, comparand, sizeof(c));                                                \
		switch ((int)op) {                                                               \
			OF_ANY_TYPE cases default : return false;                                \
		}                                                                                \
		memcpy(target, &t, sizeof(t));                                                   \
		return true;                                                                     \
	}                                                                                        \
                                                                                                 \
	static bool same_##name(const void *first, const void *second)                           \
	{                                                                                        \
		type x, y;                                                                       \
                                                                                                 \
		memcpy(&x, first, sizeof(x));                                                    \
		memcpy(&y, second, sizeof(y));                                                   \
		return x == y || (isnan(creall(x)) && isnan(creall(y)));                         \
	}                                                                                        \
                                                                                                 \
	static const type samples_##name[SAMPLE_COUNT] = {__VA_ARGS__};                          \
	static const struct reference name = {#type, sizeof(type), samples_##name, apply_##name, \
					      same_##name}

#define TOP_BIT(type) ((unsigned __int128)1 << (8 * sizeof(type) - 1))

#define INTEGER(name, type)                                                       \
	REFERENCE(name, type, OF_ORDERED_TYPES OF_INTEGERS, 0, 1, 0x5a, (type)-3, \
		  (type)TOP_BIT(type), (type)(TOP_BIT(type) - 1))

#define REAL(name, type)                                                               \
	REFERENCE(name, type, OF_ORDERED_TYPES OF_FLOATING_TYPES, 0, -0.0, (type)0.1L, \
		  (type)-7.3L, INFINITY, NAN)

#define COMPLEX(name, type) \
	REFERENCE(name, type, OF_FLOATING_TYPES, 0, 1, I, 1 + I, (type)0.1L - 2 * I, -4 + 0.5F * I)

INTEGER(int8, int8_t);
INTEGER(uint8, uint8_t);
INTEGER(int16, int16_t);
INTEGER(uint16, uint16_t);
INTEGER(int32, int32_t);
INTEGER(uint32, uint32_t);
INTEGER(int64, int64_t);
INTEGER(uint64, uint64_t);
INTEGER(int128, __int128);
INTEGER(uint128, unsigned __int128);
REAL(real_float, float);
REAL(real_double, double);
REAL(real_long, long double);
COMPLEX(complex_float, float complex);
COMPLEX(complex_double, double complex);
COMPLEX(complex_long, long double complex);

const struct reference *const references[DATATYPE_COUNT] = {
	[FI_INT8] = &int8,
	[FI_UINT8] = &uint8,
	[FI_INT16] = &int16,
	[FI_UINT16] = &uint16,
	[FI_INT32] = &int32,
	[FI_UINT32] = &uint32,
	[FI_INT64] = &int64,
	[FI_UINT64] = &uint64,
	[FI_INT128] = &int128,
	[FI_UINT128] = &uint128,
	[FI_FLOAT] = &real_float,
	[FI_DOUBLE] = &real_double,
	[FI_LONG_DOUBLE] = &real_long,
	[FI_FLOAT_COMPLEX] = &complex_float,
	[FI_DOUBLE_COMPLEX] = &complex_double,
	[FI_LONG_DOUBLE_COMPLEX] = &complex_long,
};
