/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory that other processes can be shown. It has no name in any file system. */
#pragma once

#include <fcntl.h>
#include <stddef.h>

/* Returns a memfd of this size with these seals and no later ones, or -1 and sets errno. */
int weft_memfd_create(const char *name, size_t size, int seals);
