/* SPDX-License-Identifier: BSD-2-Clause */
/* All the cryptography that weft uses: libcrypto's HMAC-SHA-256. */
#pragma once

#include "weft/base/compiler.h"

#define WEFT_MAC_SIZE 32

/* False, with an alert, if libcrypto fails, which it does for lack of memory. */
bool weft_hmac(const void *key, size_t key_length, const void *text, size_t length, void *mac);

/* Its time does not tell where they differ. */
bool weft_macs_equal(const void *one, const void *other, size_t length);
