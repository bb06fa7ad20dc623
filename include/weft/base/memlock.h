/* SPDX-License-Identifier: BSD-2-Clause */
/* How much memory this process may pin. */
#pragma once

#include "weft/base/compiler.h"

/* ulimit -l in bytes, or SIZE_MAX if there is no limit or the process is exempt from it. */
size_t weft_memlock_limit(void);
