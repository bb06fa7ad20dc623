/* SPDX-License-Identifier: BSD-2-Clause */
/* What every wrapper needs: the function that it wraps, the lock, and a way to end the test. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "strict.h"

_Thread_local unsigned strict_nesting __attribute__((tls_model("initial-exec")));

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static void *libraries;

/* Before glibc 2.36, RTLD_NEXT finds a symbol's oldest version; a handle finds the current one. */
static void open_libraries(void)
{
	libraries = dlopen("librdmacm.so.1", RTLD_NOW);
}

void *strict_find_real(const char *name)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	void *function;

	pthread_once(&once, open_libraries);
	function = libraries ? dlsym(libraries, name) : NULL;
	STRICT_REQUIRE(function, "the layer needs librdmacm and libibverbs", "%s is missing", name);
	return function;
}

int strict_lock(void)
{
	return pthread_mutex_lock(&mutex);
}

void strict_unlock(const int *guard)
{
	(void)guard;
	pthread_mutex_unlock(&mutex);
}

void strict_unnest(const unsigned *guard)
{
	strict_nesting = *guard - 1;
}

void *strict_allocate(size_t size)
{
	void *memory = calloc(1, size);

	STRICT_REQUIRE(memory, "the layer cannot keep its records", "out of memory");
	return memory;
}

void strict_abort(const char *why, const char *what, ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, what);
	vsnprintf(text, sizeof(text), what, arguments);
	va_end(arguments);
	fprintf(stderr, "strict device: %s: %s\n", text, why);
	abort();
}
