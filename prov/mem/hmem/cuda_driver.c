/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/cuda_driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define LIBRARY "libcuda.so.1"

#define SYMBOL(name, version, parameters) \
	{"cu" #name #version, offsetof(struct weft_cuda_driver, name)},

static const struct symbol {
	const char *name;
	size_t member;
} symbols[] = {WEFT_CUDA_FUNCTIONS(SYMBOL)};

static struct weft_cuda_driver driver;

static void resolve(void *library)
{
	for (const struct symbol *symbol = symbols; symbol < symbols + WEFT_COUNT(symbols);
	     symbol++) {
		void *function = dlsym(library, symbol->name);

		if (!function) {
			snprintf(driver.fault, sizeof(driver.fault),
				 LIBRARY " lacks %s; it takes the driver of CUDA 12.1 or later",
				 symbol->name);
			return;
		}
		memcpy((char *)&driver + symbol->member, &function, sizeof(function));
	}
}

static void load(void)
{
	void *library = dlopen(LIBRARY, RTLD_NOW);

	if (!library)
		snprintf(driver.fault, sizeof(driver.fault), "%s", dlerror());
	else
		resolve(library);
}

const struct weft_cuda_driver *weft_cuda_driver(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return &driver;
}

const char *weft_cuda_error_name(CUresult result)
{
	const char *name = NULL;

	return driver.GetErrorName(result, &name) || !name ? "an unknown error" : name;
}
