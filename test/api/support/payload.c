/* SPDX-License-Identifier: BSD-2-Clause */
/* Makes and checks payloads, in host memory or on a GPU. */
#include <sys/syscall.h>

#include "../../../util/common/gpu.h"
#include "harness.h"

static enum placement placement;
static bool is_disguised;

/* Two nodes of one process would not open each other's IPC handles, were they to notice that. */
__attribute__((visibility("default"))) pid_t getpid(void)
{
	/* Beyond every real id, or a child could be taken for this process. */
	const pid_t disguise = 1 << 22;

	return (pid_t)syscall(SYS_getpid) + (is_disguised ? disguise : 0);
}

void place_payloads(enum placement chosen)
{
	const char *fault = chosen && !placement ? gpu_choose(0) : NULL;

	cr_assert(!fault, "there is no GPU: %s", fault);
	placement = chosen;
}

void place_payloads_as_told(void)
{
	const char *told = getenv("WEFT_TEST_ON_GPU");

	is_disguised = getenv("WEFT_TEST_OWN_HANDLES");
	if (told)
		place_payloads((strstr(told, "sources") ? SOURCES_ON_GPU : 0) |
			       (strstr(told, "destinations") ? DESTINATIONS_ON_GPU : 0));
}

bool uses_gpu(void)
{
	return placement;
}

void copy_bytes(void *to, const void *from, size_t length)
{
	if (gpu_holds(to) || gpu_holds(from))
		cr_assert(gpu_copy(to, from, length));
	else
		memcpy(to, from, length);
}

/* Device memory lasts as long as the test's process. */
static void *allocate(size_t length, enum placement role)
{
	if (!(placement & role))
		return host_blank(length);
	void *buffer = gpu_allocate(length + 1, false), *zeros = calloc(1, length + 1);

	cr_assert(buffer && zeros);
	copy_bytes(buffer, zeros, length);
	free(zeros);
	return buffer;
}

void *blank(size_t length)
{
	return allocate(length, DESTINATIONS_ON_GPU);
}

void *patterned(size_t length, unsigned seed)
{
	void *buffer = allocate(length, SOURCES_ON_GPU);

	fill(buffer, length, seed);
	return buffer;
}

const void *contents(const void *buffer, size_t length)
{
	if (!gpu_holds(buffer))
		return buffer;
	void *copy = host_blank(length);

	copy_bytes(copy, buffer, length);
	return copy;
}

void wipe(void *buffer, size_t length)
{
	copy_bytes(buffer, host_blank(length), length);
}

static uint64_t pattern_word(size_t index, unsigned seed)
{
	return ((index + 1) * 0x9e3779b97f4a7c15 + seed * 0x0303030303030303ULL) |
	       0x8080808080808080;
}

void fill(void *buffer, size_t length, unsigned seed)
{
	char *bytes = gpu_holds(buffer) ? host_blank(length) : buffer;
	size_t whole = length / 8;
	uint64_t word;

	for (size_t i = 0; i < whole; i++) {
		word = pattern_word(i, seed);
		memcpy(bytes + 8 * i, &word, 8);
	}
	word = pattern_word(whole, seed);
	memcpy(bytes + 8 * whole, &word, length % 8);
	if (bytes != buffer)
		copy_bytes(buffer, bytes, length);
}

void expect_pattern(const void *buffer, size_t length, unsigned seed)
{
	const char *bytes = contents(buffer, length);
	size_t whole = length / 8, good = 0;
	uint64_t word = 0;

	for (; good < whole; good++) {
		memcpy(&word, bytes + 8 * good, 8);
		if (word != pattern_word(good, seed))
			break;
	}
	word = pattern_word(good, seed);
	cr_assert(good == whole && !memcmp(bytes + 8 * good, &word, length % 8),
		  "payload %u of %zu bytes is wrong near byte %zu", seed, length, 8 * good);
}

void expect_blank(const void *buffer, size_t length)
{
	const char *bytes = contents(buffer, length);

	cr_assert(!length || (!*bytes && !memcmp(bytes, bytes + 1, length - 1)),
		  "memory that nothing should touch was written");
}

void expect_same(const void *buffer, const void *expected, size_t length)
{
	cr_assert(!memcmp(contents(buffer, length), contents(expected, length), length),
		  "%zu bytes are not as expected", length);
}
