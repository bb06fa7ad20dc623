/* SPDX-License-Identifier: BSD-2-Clause */
/* Proofs and seals. We call, and they have the secret. */
#include "session_pair.h"

TestSuite(trust, .init = open_pair, .fini = close_pair);

static void guard(struct weft_local *local, bool is_long)
{
	struct weft_name name = {.address = {.family = AF_INET, .ip = {198, 51, 100, 7}}};

	local->gate.secret_bits = (uint8_t)weft_name_draw_secret(&name, is_long);
	local->gate.secret = name.secret;
}

static void give_us_their_name(bool is_long)
{
	guard(&them, is_long);
	weft_session_take_secret(&ours, &them.gate.secret);
}

static void give_key(struct weft_local *local, const char *text)
{
	cr_assert(!weft_job_key_derive(&local->gate.job_key, text, strlen(text)));
}

static struct weft_private_data call(struct weft_session *session)
{
	/* The mock keeps its closed lanes, and these tests make many calls. */
	if (!mock_open_lanes(&worker.shm))
		worker.shm.lane_count = 0;
	weft_session_call(session);
	return mock_lane_of(session->link.lane)->private_data;
}

/* WEFT_REJECT_NONE if the gate has admitted it, which then goes no further. */
static enum weft_reject_reason try_gate(struct weft_local *local, struct weft_private_data bytes,
					const struct weft_secret *callers)
{
	struct weft_connreq *connreq = mock_connreq(&bytes);
	struct weft_hello hello;

	if (weft_local_screen(local, connreq, &hello) &&
	    weft_gate_admits(&local->gate, connreq, &hello, callers))
		weft_connreq_refuse(connreq, WEFT_REJECT_NONE, NULL, 0);
	return rejection();
}

static void pass_refusal_to(struct weft_session *session, struct weft_private_data refusal)
{
	cr_assert(!lane_event(session->link.lane, FI_ECONNREFUSED, refusal));
}

/* Returns the request that follows the knock. */
static struct weft_private_data knock(struct weft_session *session, struct weft_local *callee)
{
	struct weft_private_data bytes = call(session);
	struct weft_connreq *connreq = mock_connreq(&bytes);
	struct weft_hello hello;

	cr_assert(weft_local_screen(callee, connreq, &hello));
	cr_assert(!weft_local_admit(callee, connreq, &hello, NULL));
	struct weft_private_data refusal = mock_rejection();
	cr_assert_eq(decode(refusal).reason, WEFT_REJECT_CHALLENGE);
	pass_refusal_to(session, refusal);
	cr_assert_eq(weft_session_advance(session, dependence), WEFT_SESSION_WANTED);
	return call(session);
}

static struct weft_private_data reply_to(struct weft_private_data bytes)
{
	cr_assert_eq(request(&theirs, bytes), FRESH_AND_UP);
	return mock_lane_of(theirs.link.lane)->private_data;
}

static void meet(void)
{
	struct weft_private_data reply = reply_to(knock(&ours, &them));

	cr_assert_eq(lane_event(ours.link.lane, 0, reply), WEFT_SESSION_UP);
}

static void expect_no_trace(struct weft_private_data bytes, const void *secret)
{
	cr_assert_null(memmem(bytes.bytes, bytes.length, secret, sizeof(uint32_t)));
}

Test(trust, two_calls_give_both_ends_one_key_and_no_secret_travels)
{
	give_us_their_name(true);
	give_key(&us, "sesame");
	give_key(&them, "sesame");
	meet();
	cr_assert_eq(worker.shm.connects, 2);
	cr_assert_arr_eq(&ours.trust.key, &theirs.trust.key, sizeof(ours.trust.key));
	cr_assert_arr_neq(&ours.trust.key, &(struct weft_session_key){0}, sizeof(ours.trust.key));
	for (size_t i = 0; i < worker.shm.lane_count; i++) {
		expect_no_trace(worker.shm.lanes[i].private_data, them.gate.secret.bytes);
		expect_no_trace(worker.shm.lanes[i].private_data, &them.gate.job_key);
		expect_no_trace(worker.shm.lanes[i].private_data, &ours.trust.key);
	}
}

static void expect_only_the_request_itself_once(void)
{
	struct weft_private_data sound = knock(&ours, &them);

	for (size_t bit = 0; bit < 8 * sound.length; bit++) {
		struct weft_private_data forged = sound;

		forged.bytes[bit / 8] ^= (uint8_t)(1U << bit % 8);
		cr_assert(try_gate(&them, forged, NULL), "bit %zu is not covered", bit);
	}
	cr_assert(!try_gate(&them, sound, NULL));
	cr_assert_eq(try_gate(&them, sound, NULL), WEFT_REJECT_RETRY);
}

Test(trust, a_proof_covers_every_bit_and_is_good_once)
{
	give_us_their_name(true);
	expect_only_the_request_itself_once();
}

Test(trust, so_is_that_of_a_connected_endpoint_with_all_its_data)
{
	us.service = us.hello.service = WEFT_CONNECTED;
	give_key(&us, "sesame");
	give_key(&them, "sesame");
	weft_hello_set_data(&us.hello, "forty bytes of data leave no room at all", 40);
	struct weft_private_data bytes = call(&ours);
	struct weft_hello hello = decode(bytes);

	cr_assert(!weft_gate_admits(&them.gate, mock_connreq(&bytes), &hello, NULL));
	pass_refusal_to(&ours, mock_rejection());
	hello = decode(bytes = call(&ours));
	cr_assert_arr_eq(hello.data, us.hello.data, sizeof(hello.data));
	hello.data[39]++;
	cr_assert(!weft_gate_admits(&them.gate, mock_connreq(&bytes), &hello, NULL));
	hello.data[39]--;
	struct weft_connreq *connreq = mock_connreq(&bytes);
	cr_assert(weft_gate_admits(&them.gate, connreq, &hello, NULL));
	cr_assert(!weft_gate_admits(&them.gate, connreq, &hello, NULL));
}

Test(trust, a_recorded_reply_is_an_impostors)
{
	give_us_their_name(false);
	meet();
	struct weft_private_data recorded = mock_lane_of(theirs.link.lane)->private_data;

	mock_session_close(&ours);
	knock(&ours, &them);
	cr_assert(!lane_event(ours.link.lane, 0, recorded) && !ours.link.lane);
	expect_death(FI_EACCES, WEFT_CAUSE_IMPOSTOR);
}

Test(trust, so_is_a_reply_to_a_knock)
{
	give_key(&us, "sesame");
	call(&ours);
	cr_assert(!lane_event(ours.link.lane, 0, encode(them.hello)) && !ours.link.lane);
	expect_death(FI_EACCES, WEFT_CAUSE_IMPOSTOR);
}

Test(trust, a_server_that_has_taken_the_port_will_do_for_a_short_name_only)
{
	give_us_their_name(false);
	them.gate = (struct weft_gate){0};
	meet();
	mock_session_close(&ours);

	weft_session_take_secret(&ours, &(struct weft_secret){{1}, WEFT_LONG_SECRET});
	struct weft_private_data bytes = call(&ours);
	struct weft_hello hello = decode(bytes);
	cr_assert(!weft_gate_admits(&them.gate, mock_connreq(&bytes), &hello, NULL));
	pass_refusal_to(&ours, mock_rejection());
	expect_death(FI_EACCES, WEFT_CAUSE_IMPOSTOR);
}

Test(trust, a_job_key_that_only_one_side_has_is_named)
{
	give_key(&them, "sesame");
	cr_assert_eq(try_gate(&them, call(&ours), NULL), WEFT_REJECT_JOB_KEY);
	cr_assert_eq(try_gate(&us, call(&theirs), NULL), WEFT_REJECT_JOB_KEY);
}

static void flood(unsigned count)
{
	struct weft_hello hello = {.service = WEFT_KNOCK,
				   .knock = {WEFT_RELIABLE, WEFT_TICKET, false}};

	while (count--)
		cr_assert_eq(try_gate(&them, encode(hello), NULL), WEFT_REJECT_CHALLENGE);
}

Test(trust, knocks_of_strangers_do_not_take_a_challenge_that_is_answered_in_time)
{
	give_us_their_name(false);
	struct weft_private_data bytes = knock(&ours, &them);

	flood(4000);
	cr_assert(!try_gate(&them, bytes, NULL));
}

/* After 65,536 knocks, another challenge has even the same serial. */
Test(trust, one_that_they_have_taken_is_only_asked_for_again)
{
	give_us_their_name(false);
	struct weft_private_data bytes = knock(&ours, &them);
	struct weft_hello hello = decode(bytes);

	flood(4096);
	cr_assert_eq(try_gate(&them, bytes, NULL), WEFT_REJECT_RETRY);
	flood(65536 - 4096);
	cr_assert(!weft_gate_admits(&them.gate, mock_connreq(&bytes), &hello, NULL));
	pass_refusal_to(&ours, mock_rejection());
	expect_backoff();
	meet();
}

static enum weft_reject_reason try_from(uint8_t host, struct weft_hello hello)
{
	struct weft_connreq *connreq = mock_connreq(&(struct weft_private_data){0});

	connreq->source = (struct weft_address){.family = AF_INET, .ip = {198, 51, 100, host}};
	if (weft_gate_admits(&them.gate, connreq, &hello, NULL))
		weft_connreq_refuse(connreq, WEFT_REJECT_NONE, NULL, 0);
	return rejection();
}

Test(trust, a_host_that_guesses_at_a_short_secret_is_no_longer_heard_but_others_are)
{
	give_us_their_name(false);
	them.gate.secret_bits = 24;
	struct weft_hello sound = decode(knock(&ours, &them)), guess = sound;
	uint8_t host = 2;

	for (int i = 0; i < 100; i++) {
		guess.proof[0] = (uint8_t)(sound.proof[0] + 1 + i);
		cr_assert_eq(try_from(1, guess), i < 8 ? WEFT_REJECT_STRANGER : WEFT_REJECT_RETRY);
	}
	cr_assert_eq(try_from(1, sound), WEFT_REJECT_RETRY, "a right guess would have shown");
	/* One host in 64 shares the guesser's fate. */
	while (try_from(host, sound))
		cr_assert_lt(++host, 10);
}

Test(trust, guesses_at_a_ticket_are_slowed_although_the_secret_is_long)
{
	struct weft_hello knock = {.service = WEFT_KNOCK,
				   .knock = {WEFT_RELIABLE, WEFT_TICKET, false}};
	unsigned heard = 0;

	give_us_their_name(true);
	cr_assert(!weft_gate_admits(&them.gate, mock_connreq(&(struct weft_private_data){0}),
				    &knock, NULL));
	struct weft_hello guess = {.service = WEFT_RELIABLE,
				   .has_proof = true,
				   .serial = decode(mock_rejection()).challenge.serial};
	while (try_from(1, guess) == WEFT_REJECT_STRANGER)
		cr_assert_lt(++heard, 10000);
	cr_assert_geq(heard, 8);
}

Test(trust, a_ticket_lets_the_callee_call_back_and_nobody_who_has_only_seen_it)
{
	guard(&us, true);
	give_us_their_name(true);
	meet();
	mock_session_close(&ours);
	mock_session_close(&theirs);
	cr_assert(!try_gate(&us, knock(&theirs, &us), &them.gate.secret));
	mock_session_close(&theirs);

	struct weft_secret real = them.gate.secret;
	them.gate.secret = (struct weft_secret){0};
	struct weft_private_data bytes = knock(&theirs, &us);
	cr_assert_eq(try_gate(&us, bytes, &real), WEFT_REJECT_STRANGER);
	cr_assert_eq(try_gate(&us, bytes, NULL), WEFT_REJECT_STRANGER);
}

static struct weft_hello sealed_by(const struct weft_session *session, enum weft_service service,
				   uint32_t number, uint32_t answers)
{
	struct weft_hello hello = {.service = service,
				   .resume = {.session = 1, .attempts = number}};

	weft_seal_hello(&hello, weft_trust_own_seal(session, answers));
	return hello;
}

static void expect_seals_for(enum weft_service service)
{
	struct weft_hello sound = sealed_by(&ours, service, 5, 0), forged = sound;
	struct weft_hello reflected = sealed_by(&theirs, service, 5, 0);
	struct weft_hello reply = sealed_by(&theirs, service, 9, 5);

	forged.resume.attempts++;
	cr_assert(!weft_trust_take_request(&theirs, &forged));
	cr_assert(!weft_trust_take_request(&theirs, &reflected));
	cr_assert(weft_trust_take_request(&theirs, &sound));
	cr_assert(!weft_trust_take_request(&theirs, &sound));
	cr_assert(weft_trust_is_peers(&ours, &reply, 5) && !weft_trust_is_peers(&ours, &reply, 6));
	cr_assert(!weft_trust_take_request(&ours, &reply));
}

Test(trust, hellos_that_resume_or_open_a_stripe_cannot_be_forged_reflected_or_repeated)
{
	give_us_their_name(false);
	meet();
	ours.stream.id = theirs.stream.id = 1;
	theirs.stream.prevails = true;
	expect_seals_for(WEFT_RESUMED);
	expect_seals_for(WEFT_STRIPE);
	ours.stream.id = theirs.stream.id = 0;
}
