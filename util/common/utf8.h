/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef COMMON_UTF8_H
#define COMMON_UTF8_H

#include "weft/base/compiler.h"

/* The length of the character beyond ASCII that starts here, or 0 if it is not valid UTF-8. */
size_t utf8_length(const unsigned char *bytes);

#endif
