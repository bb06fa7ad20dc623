/*
 * Two endpoints call each other at any time (prov/engine/answer.c). Each call is a link of its own,
 * and its steps may be seen in any order against another's. No link that is up may be torn down,
 * and both sides must end on the same one. Side 1 has the higher incarnation.
 * With -DNO_DIAL_COUNT a late call is taken for a restart, and the search must find that.
 */
#define DIALS 3
#define NONE 255
#define LINK(side, dial) ((side) * DIALS + (dial))
#define OTHER (1 - me)

mtype = { idle, waiting, dialling, accepting, connected };
mtype = { unused, calling, accepted, deferred, established, answered };

mtype state[2] = idle;
byte link[2] = NONE;
byte dials[2], peer_dials[2];
mtype step[2 * DIALS] = unused;
byte answer_dials[2 * DIALS];
bool hung_up[2 * DIALS];

inline answer(dial)
{
	if
	:: state[me] == accepting || state[me] == connected ->
#ifdef NO_DIAL_COUNT
		assert(state[me] != connected);
#else
		assert(dial + 1 <= peer_dials[me] || hung_up[link[me]]);
#endif
		step[LINK(OTHER, dial)] = deferred
	:: state[me] == dialling && me == 1 -> step[LINK(OTHER, dial)] = deferred
	:: else ->
		if
		:: link[me] != NONE -> hung_up[link[me]] = true
		:: else
		fi;
		link[me] = LINK(OTHER, dial);
		peer_dials[me] = dial + 1;
		answer_dials[link[me]] = dials[me];
		step[link[me]] = accepted;
		state[me] = accepting
	fi
}

active [2] proctype endpoint()
{
	byte me = _pid;

end:	do
	:: atomic { (state[me] == idle || state[me] == waiting) && dials[me] < DIALS ->
		link[me] = LINK(me, dials[me]); dials[me]++; step[link[me]] = calling; state[me] = dialling }
	:: atomic { step[LINK(OTHER, 0)] == calling -> answer(0) }
	:: atomic { step[LINK(OTHER, 1)] == calling -> answer(1) }
	:: atomic { step[LINK(OTHER, 2)] == calling -> answer(2) }
	:: atomic { state[me] == dialling && step[link[me]] == deferred -> link[me] = NONE; state[me] = waiting }
	:: atomic { state[me] == dialling && step[link[me]] == accepted ->
		peer_dials[me] = answer_dials[link[me]]; step[link[me]] = established; state[me] = connected }
	:: atomic { state[me] == accepting && step[link[me]] == established -> state[me] = connected }
	:: atomic { state[me] == accepting && hung_up[link[me]] -> link[me] = NONE; state[me] = waiting }
	od
}

/* When nothing more can happen, the two are connected, unless the model's few dials ran out. */
active proctype judge()
{
	timeout;
	if
	:: state[0] == connected || state[1] == connected ->
		assert(state[0] == state[1] && link[0] == link[1] && !hung_up[link[0]])
	:: else -> assert(dials[0] == DIALS && dials[1] == DIALS)
	fi
}
