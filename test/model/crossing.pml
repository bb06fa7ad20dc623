/*
 * Two endpoints connect to each other at any time (prov/session/accept.c). Each request is a lane of
 * its own, and its steps may be seen in any order against another's. No lane that is up may be torn
 * down, and both sides must end on the same one. Side 1 has the higher incarnation.
 * With -DNO_ATTEMPT_COUNT a late request is taken for a restart, and the search must find that.
 */
#define ATTEMPTS 3
#define NONE 255
#define LANE(side, attempt) ((side) * ATTEMPTS + (attempt))
#define OTHER (1 - me)

mtype = { idle, backoff, connecting, accepting, connected };
mtype = { unused, requested, accepted, retry, established };

mtype state[2] = idle;
byte lane[2] = NONE;
byte attempts[2], peer_attempts[2];
mtype step[2 * ATTEMPTS] = unused;
byte reply_attempts[2 * ATTEMPTS];
bool closed[2 * ATTEMPTS];

inline on_connreq(attempt)
{
	if
	:: state[me] == accepting || state[me] == connected ->
#ifdef NO_ATTEMPT_COUNT
		assert(state[me] != connected);
#else
		assert(attempt + 1 <= peer_attempts[me] || closed[lane[me]]);
#endif
		step[LANE(OTHER, attempt)] = retry
	:: state[me] == connecting && me == 1 -> step[LANE(OTHER, attempt)] = retry
	:: else ->
		if
		:: lane[me] != NONE -> closed[lane[me]] = true
		:: else
		fi;
		lane[me] = LANE(OTHER, attempt);
		peer_attempts[me] = attempt + 1;
		reply_attempts[lane[me]] = attempts[me];
		step[lane[me]] = accepted;
		state[me] = accepting
	fi
}

active [2] proctype endpoint()
{
	byte me = _pid;

end:	do
	:: atomic { (state[me] == idle || state[me] == backoff) && attempts[me] < ATTEMPTS ->
		lane[me] = LANE(me, attempts[me]); attempts[me]++; step[lane[me]] = requested; state[me] = connecting }
	:: atomic { step[LANE(OTHER, 0)] == requested -> on_connreq(0) }
	:: atomic { step[LANE(OTHER, 1)] == requested -> on_connreq(1) }
	:: atomic { step[LANE(OTHER, 2)] == requested -> on_connreq(2) }
	:: atomic { state[me] == connecting && step[lane[me]] == retry -> lane[me] = NONE; state[me] = backoff }
	:: atomic { state[me] == connecting && step[lane[me]] == accepted ->
		peer_attempts[me] = reply_attempts[lane[me]]; step[lane[me]] = established; state[me] = connected }
	:: atomic { state[me] == accepting && step[lane[me]] == established -> state[me] = connected }
	:: atomic { state[me] == accepting && closed[lane[me]] -> lane[me] = NONE; state[me] = backoff }
	od
}

/* When nothing more can happen, the two are connected, unless the model's few attempts ran out. */
active proctype judge()
{
	timeout;
	if
	:: state[0] == connected || state[1] == connected ->
		assert(state[0] == state[1] && lane[0] == lane[1] && !closed[lane[0]])
	:: else -> assert(attempts[0] == ATTEMPTS && attempts[1] == ATTEMPTS)
	fi
}
