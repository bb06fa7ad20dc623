/* SPDX-License-Identifier: BSD-2-Clause */
/* Reaches the controls of the strict device, which is preloaded. */
#ifndef WEFT_TEST_API_STRICT_H
#define WEFT_TEST_API_STRICT_H

#include <dlfcn.h>

#include "../../rig/strict/control.h"
#include "harness.h"

#define STRICT(name) ((__typeof__(&weft_strict_##name))find_control("weft_strict_" #name))

static inline void *find_control(const char *name)
{
	void *function = dlsym(RTLD_DEFAULT, name);

	cr_assert(function, "this test needs the strict device; see docs/strict-device.md");
	return function;
}

#endif
