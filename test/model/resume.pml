/*
 * A session heals (prov/session/stream.c). Side 0 sends numbered messages to side 1, over lanes that
 * break at any time, also in mid-handshake. Both sides ask to resume, and requests may be stale or
 * cross; side 1 prevails. Each message must be taken once and in order, and no count may ask for
 * one that is no longer kept. The search must find the fault in each of these:
 *
 * -DNO_DRAIN     A side tells its count while arrivals on the old lane are yet to be polled.
 * -DNO_STOP      It drains without having stopped the old queue pair.
 * -DNO_COUNT     It repeats all that it has kept, whatever the peer has taken.
 */
#define MESSAGES 2
#define ATTEMPTS 2
#define LANES (1 + 2 * ATTEMPTS)
#define LANE(side, attempt) (1 + (side) * ATTEMPTS + (attempt))
#define OTHER (1 - me)
#define HAS_TRAFFIC(side) (state[side] == connected || state[side] == accepting)

mtype = { connected, failed, backoff, connecting, accepting };
mtype = { unused, requested, accepted, retry, established };

mtype state[2] = connected;
byte lane[2], attempts[2], remote_attempts[2];
byte breaks = 2;

mtype step[LANES] = unused;
bool closed[LANES], stopped[LANES]; /* The second is about side 1's queue pair. */
byte told[LANES], first[LANES], posted[LANES], arrived[LANES], polled[LANES];

byte released; /* Side 0 no longer keeps these. */
byte taken;

inline fail()
{
	state[me] = failed;
#ifndef NO_STOP
	stopped[lane[me]] = stopped[lane[me]] || me == 1
#endif
}

inline trim()
{
	if
	:: me == 0 ->
#ifndef NO_COUNT
		assert(told[lane[0]] >= released);
		released = told[lane[0]];
#endif
		first[lane[0]] = released
	:: else
	fi
}

inline on_request(attempt)
{
	if
	:: state[me] == failed || attempt + 1 <= remote_attempts[me] || (state[me] == connecting && me == 1) ->
		step[LANE(OTHER, attempt)] = retry
	:: else ->
		if
		:: HAS_TRAFFIC(me) -> fail(); step[LANE(OTHER, attempt)] = retry
		:: else ->
			closed[lane[me]] = true;
			lane[me] = LANE(OTHER, attempt);
			remote_attempts[me] = attempt + 1;
			told[lane[me]] = (me == 1 -> taken : told[lane[me]]);
			step[lane[me]] = accepted;
			state[me] = accepting
		fi
	fi
}

active [2] proctype endpoint()
{
	byte me = _pid;

end:	do
	:: atomic { HAS_TRAFFIC(me) && breaks -> breaks--; fail() }
	:: atomic { HAS_TRAFFIC(me) && closed[lane[me]] -> fail() }
#ifdef NO_DRAIN
	:: atomic { state[me] == failed -> closed[lane[me]] = true; state[me] = backoff }
#else
	:: atomic { state[me] == failed && (me == 0 || polled[lane[1]] == arrived[lane[1]]) ->
		closed[lane[me]] = true; state[me] = backoff }
#endif
	:: atomic { state[me] == backoff && attempts[me] < ATTEMPTS ->
		lane[me] = LANE(me, attempts[me]); attempts[me]++;
		told[lane[me]] = (me == 1 -> taken : 0); step[lane[me]] = requested; state[me] = connecting }
	:: atomic { step[LANE(OTHER, 0)] == requested -> on_request(0) }
	:: atomic { step[LANE(OTHER, 1)] == requested -> on_request(1) }
	:: atomic { state[me] == connecting && (step[lane[me]] == retry || breaks) ->
		breaks = breaks - (step[lane[me]] != retry); closed[lane[me]] = true; state[me] = backoff }
	:: atomic { state[me] == connecting && step[lane[me]] == accepted ->
		trim(); step[lane[me]] = established; state[me] = connected }
	:: atomic { state[me] == accepting && step[lane[me]] == established -> trim(); state[me] = connected }

	:: atomic { me == 0 && state[0] == connected && first[lane[0]] + posted[lane[0]] < MESSAGES -> posted[lane[0]]++ }
	:: atomic { me == 0 && state[0] == connected && released < first[lane[0]] + arrived[lane[0]] -> released++ }
	:: atomic { me == 1 && (HAS_TRAFFIC(1) || state[1] == failed) && polled[lane[1]] < arrived[lane[1]] ->
		assert(first[lane[1]] + polled[lane[1]] == taken); polled[lane[1]]++; taken++ }
	od
}

/* A packet may still arrive after its sender has closed the lane. */
active [LANES] proctype wire()
{
	byte own = _pid - 2;

end:	do
	:: atomic { arrived[own] < posted[own] && !stopped[own] -> arrived[own]++ }
	od
}

/* When nothing more can happen, all has arrived, unless the model's few attempts ran out. */
active proctype judge()
{
	timeout;
	assert(taken == MESSAGES || (attempts[0] == ATTEMPTS && attempts[1] == ATTEMPTS))
}
