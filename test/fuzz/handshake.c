/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The input's first byte chooses the side and the descriptors. The rest says which bits to flip in
 * a local process's handshake, so one corpus suits every type of endpoint and wire version. The
 * hello in it is the same as the one that comes over verbs.
 */
#include <sys/socket.h>

#include "transport/shm/internal.h"
#include "victim.h"

enum choice {
	REPLY = 1 << 0, /* To the victim's request, rather than a request to the victim. */
	WITH_SEGMENT = 1 << 1,
	WITH_RINGS = 1 << 2,
	SHORT_RINGS = 1 << 3,
	RESIZED = 1 << 4, /* It is as long as the input's rest. */
	GUARDED = 1 << 5, /* The victim has a job key and a secret. The forgery is a knock, or a
			     challenge. */
	PROVEN = 1 << 6, /* Or it is a request whose knock and proof were sound. */
};

#define SOUND_REQUEST (WITH_SEGMENT | WITH_RINGS)
#define SOUND_REPLY (REPLY | WITH_SEGMENT)

union forgery {
	struct weft_handshake handshake;
	uint8_t bytes[2 * sizeof(struct weft_handshake)];
};

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length);

static int new_segment(size_t size)
{
	void *mapping;
	int fd;

	REQUIRE(!weft_segment_create("fuzz", size, &fd, &mapping));
	weft_segment_unmap(mapping, size);
	return fd;
}

static void send_handshake(int socket, unsigned choices, const uint8_t *bytes, size_t length)
{
	int fds[] = {new_segment(sizeof(struct weft_shm_segment)),
		     new_segment(sizeof(struct weft_ring_pair) / (choices & SHORT_RINGS ? 2 : 1))};
	size_t size = choices & WITH_SEGMENT ? (choices & WITH_RINGS ? 2 : 1) * sizeof(int) : 0;
	union {
		struct cmsghdr rights;
		char bytes[CMSG_SPACE(sizeof(fds))];
	} space = {.bytes = {0}};
	struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes, length},
				 .msg_iovlen = 1,
				 .msg_control = &space,
				 .msg_controllen = size ? CMSG_SPACE(size) : 0};

	space.rights = (struct cmsghdr){CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
	memcpy(CMSG_DATA(&space.rights), fds, size);
	REQUIRE(sendmsg(socket, &message, MSG_NOSIGNAL) == (ssize_t)length);
	weft_fd_close(fds[0]);
	weft_fd_close(fds[1]);
}

static int listen_somewhere(enum weft_service service, struct weft_address *address)
{
	int listener;

	do
		address->port++;
	while ((listener = weft_socket_open(service, address, true)) == -FI_EADDRINUSE);
	REQUIRE(!listen(listener, 8));
	return listener;
}

/* With the highest incarnation, its request wins over the victim's own. */
static void make_sound(struct weft_handshake *handshake, enum weft_service service,
		       const struct weft_address *from)
{
	struct weft_hello hello = {
		.service = service, .port = from->port, .incarnation = UINT64_MAX, .attempts = 1};
	struct weft_private_data encoded;

	weft_wire_encode_hello(&hello, &encoded);
	handshake->magic = WEFT_HANDSHAKE_MAGIC;
	handshake->accepted = true;
	handshake->from = handshake->to = *from;
	handshake->private_data_length = (uint8_t)encoded.length;
	memcpy(handshake->private_data, encoded.bytes, encoded.length);
}

static const struct weft_keying keying = {.job_key.id = 1, .callees = {{2}, WEFT_LONG_SECRET}};

static void guard(struct victim *victim)
{
	struct weft_gate gate = {keying.job_key, keying.callees, 128, NULL};

	victim->gate = victim->endpoint->base.local.gate = gate;
}

static void replace_hello(struct weft_handshake *handshake, const struct weft_hello *hello)
{
	struct weft_private_data encoded;

	weft_wire_encode_hello(hello, &encoded);
	memcpy(handshake->private_data, encoded.bytes, encoded.length);
}

static void serve(struct victim *victim)
{
	if (victim_accept(victim, victim->endpoint))
		victim_start_work(victim);
	weft_worker_control(victim->worker);
	weft_worker_progress(victim->worker);
}

static int call_victim(const struct victim *victim)
{
	return weft_socket_open(victim->service, victim_address(victim, victim->endpoint), false);
}

static struct weft_hello fetch_challenge(struct victim *victim, const struct weft_handshake *knock)
{
	int socket = call_victim(victim), fds[WEFT_FD_COUNT];
	struct weft_handshake refusal;
	struct weft_private_data data;
	struct weft_hello challenge;

	send_handshake(socket, SOUND_REQUEST, (const uint8_t *)knock, sizeof(*knock));
	serve(victim);
	REQUIRE(!weft_handshake_receive(socket, &refusal, &data, fds));
	REQUIRE(weft_wire_decode_hello(&data, &challenge) &&
		challenge.reason == WEFT_REJECT_CHALLENGE);
	weft_socket_close(socket);
	return challenge;
}

static void suit_guard(struct victim *victim, struct weft_handshake *handshake, unsigned choices)
{
	struct weft_hello request,
		knock = {.service = WEFT_KNOCK, .knock = {victim->service, WEFT_LONG_SECRET, true}};

	memcpy(&request, handshake->private_data, sizeof(request));
	handshake->accepted = !(choices & REPLY);
	replace_hello(handshake, choices & REPLY
					 ? &(struct weft_hello){.reason = WEFT_REJECT_CHALLENGE}
					 : &knock);
	if (choices & REPLY || !(choices & PROVEN))
		return;
	struct weft_hello challenge = fetch_challenge(victim, handshake);
	request.has_proof = true;
	request.serial = challenge.challenge.serial;
	REQUIRE(weft_prove(&request, &keying, (struct weft_nonces){0, challenge.nonce},
			   &(struct weft_session_key){0}));
	replace_hello(handshake, &request);
}

static size_t flip_bits(union forgery *forgery, unsigned choices, const uint8_t *flips,
			size_t count)
{
	count = weft_min(count, sizeof(forgery->bytes));
	for (size_t i = 0; i < count; i++)
		forgery->bytes[i] ^= flips[i];
	return choices & RESIZED ? count : sizeof(forgery->handshake);
}

static bool is_connected(const struct victim *victim)
{
	const struct weft_peer *peer = weft_peer_named(victim->endpoint, 0);

	return peer && weft_session_may_send(&peer->source.session);
}

static void feed(struct victim *victim, const uint8_t *input, size_t length)
{
	struct weft_address address = victim->domain.port.address;
	int listener = listen_somewhere(victim->service, &address);
	union forgery forgery = {.bytes = {0}};
	unsigned choices = *input;

	if (choices & GUARDED)
		guard(victim);
	/* A connected endpoint either calls or is called. The others' requests cross. */
	if (choices & REPLY || victim->service != WEFT_CONNECTED)
		victim_call(victim, &address);
	make_sound(&forgery.handshake, victim->service, &address);
	if (choices & GUARDED)
		suit_guard(victim, &forgery.handshake, choices);
	struct weft_handshake sound = forgery.handshake;
	int socket = choices & REPLY ? accept(listener, NULL, NULL) : call_victim(victim);
	send_handshake(socket, choices, forgery.bytes,
		       flip_bits(&forgery, choices, input + 1, length - 1));
	serve(victim);
	/* Otherwise all inputs would stop at the first check, and nothing would show it. */
	if (length == 1 && (choices == SOUND_REQUEST || choices == SOUND_REPLY ||
			    choices == (SOUND_REQUEST | GUARDED | PROVEN)))
		REQUIRE(is_connected(victim));
	if (choices & GUARDED && is_connected(victim))
		REQUIRE((choices & (PROVEN | REPLY)) == PROVEN &&
			!memcmp(sound.private_data, forgery.handshake.private_data,
				sizeof(sound.private_data)));
	weft_socket_close(socket);
	weft_socket_close(listener);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length)
{
	if (length)
		for_each_service(feed, input, length);
	return 0;
}
