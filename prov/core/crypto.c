/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/crypto.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include "weft/base/fork.h"
#include "weft/base/log.h"

/*
 * A child must not inherit one of libcrypto's locks from the agent. Nor may libcrypto take itself
 * apart at exit, when the agent still runs and a program's own handlers still close endpoints.
 */
bool weft_hmac(const void *key, size_t key_length, const void *text, size_t length, void *mac)
{
	weft_fork_block();
	bool is_done = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL) &&
		       HMAC(EVP_sha256(), key, (int)key_length, text, length, mac, NULL);
	weft_fork_unblock();
	if (!is_done)
		weft_alert(FI_LOG_CORE,
			   "libcrypto cannot compute an HMAC; check ulimit -v and OPENSSL_CONF");
	return is_done;
}

bool weft_macs_equal(const void *one, const void *other, size_t length)
{
	return !CRYPTO_memcmp(one, other, length);
}
