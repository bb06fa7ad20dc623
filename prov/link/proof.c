/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/link/proof.h"

#include "weft/core/crypto.h"

enum purpose {
	FOR_A_REQUEST,
	FOR_THE_CALLERS_SEAL,
	FOR_THE_ACCEPTORS_SEAL,
};

/* All that a digest covers. It has no padding. */
struct text {
	uint32_t purpose, answers;
	struct weft_nonces nonces;
	struct weft_hello hello;
};

union digest {
	struct {
		uint8_t proof[WEFT_MAC_SIZE - sizeof(struct weft_session_key)];
		struct weft_session_key key;
	};
	uint64_t head;
};

static bool digest_text(const void *key, size_t length, struct text *text, union digest *digest)
{
	text->hello.magic = WEFT_WIRE_MAGIC;
	text->hello.version = WEFT_WIRE_VERSION;
	return weft_hmac(key, length, text, sizeof(*text), digest);
}

/* A connected endpoint's data leaves room only for the first part. */
static void place_proof(struct weft_hello *request, const uint8_t *proof)
{
	memcpy(request->proof, proof, sizeof(request->proof));
	if (request->service != WEFT_CONNECTED)
		memcpy(request->more_proof, proof + sizeof(request->proof),
		       sizeof(request->more_proof));
}

bool weft_prove(struct weft_hello *request, const struct weft_keying *keying,
		struct weft_nonces nonces, struct weft_session_key *key)
{
	struct text text = {.purpose = FOR_A_REQUEST, .nonces = nonces, .hello = *request};
	union digest digest = {0};

	place_proof(&text.hello, digest.proof);
	if (!digest_text(keying, sizeof(*keying), &text, &digest))
		return false;
	place_proof(request, digest.proof);
	*key = digest.key;
	return true;
}

uint64_t weft_ticket(const struct weft_secret *own, const struct weft_secret *callees)
{
	union digest digest;

	return own->kind && weft_hmac(own, sizeof(*own), callees, sizeof(*callees), &digest)
		       ? digest.head | 1
		       : 0;
}

/* The lowest bit says whether a reply starts a session, and is sealed like the rest. */
void weft_seal_hello(struct weft_hello *hello, struct weft_seal seal)
{
	struct text text = {.purpose = seal.is_by_acceptor ? FOR_THE_ACCEPTORS_SEAL
							   : FOR_THE_CALLERS_SEAL,
			    .answers = seal.answers,
			    .hello = *hello};
	union digest digest;

	text.hello.seal &= 1;
	/* Then nobody takes it for sound. */
	if (!digest_text(seal.key, sizeof(*seal.key), &text, &digest))
		digest.head = weft_unique_number();
	hello->seal = (digest.head & ~UINT64_C(1)) | text.hello.seal;
}

bool weft_hello_is_sealed(const struct weft_hello *hello, struct weft_seal seal)
{
	struct weft_hello sound = *hello;

	weft_seal_hello(&sound, seal);
	return weft_macs_equal(&sound.seal, &hello->seal, sizeof(sound.seal));
}
