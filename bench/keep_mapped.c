/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Preloaded where callgrind is to count a message from a cached buffer. weft keeps no registration
 * cache under Valgrind, where unmapping watched memory would hang. This lets nothing be unmapped,
 * and then hides Valgrind.
 */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

int munmap(void *address, size_t length)
{
	(void)address;
	(void)length;
	return 0;
}

static __attribute__((constructor)) void keep_mapped(void)
{
	const char *preloaded = getenv("LD_PRELOAD");

	/* Valgrind's launcher has to pass the variable on. */
	if (!preloaded || !strstr(preloaded, "vgpreload"))
		return;
	mallopt(M_MMAP_MAX, 0);
	mallopt(M_TRIM_THRESHOLD, -1);
	unsetenv("LD_PRELOAD");
}
