/*
 * Sessions expire and meet again (include/weft/session/state.h), on top of the gapless streams that
 * resume.pml shows. Either side may expire at any time, and a reply may be lost. A packet bears the
 * generation of its sender's protocols, and must reach the receiver's exactly if theirs is the same. The
 * search must find the fault in each of these:
 *
 * -DNO_CATCH_UP  A side that has not expired keeps its generation.
 * -DANY_RESET    A reset from an earlier generation also ends the stale packets.
 */
#define OTHER (1 - me)
#define NONE 255

mtype = { work, reset };

chan stream[2] = [5] of { mtype, byte }; /* Indexed by the sender. */
byte generation[2], rx_generation[2];
bool expired[2], reset_due[2];
bool up[2] = true;
byte reply = NONE; /* Side 0 calls, and side 1 answers. */
byte expiries = 3, works = 3;

inline meet(peer_generation)
{
#ifndef NO_CATCH_UP
	if
	:: peer_generation > generation[me] -> generation[me] = peer_generation; expired[me] = true
	:: else
	fi;
#endif
	reset_due[me] = reset_due[me] || expired[me];
	expired[me] = false
}

active [2] proctype endpoint()
{
	byte me = _pid, bears;

end:	do
	:: atomic { expiries -> expiries--; up[0] = false; up[1] = false; reply = NONE;
		generation[me] = generation[me] + !expired[me]; expired[me] = true; reset_due[me] = false }
	:: atomic { me == 1 && !up[1] && reply == NONE -> meet(generation[0]); reply = generation[1] }
	:: atomic { me == 0 && reply != NONE -> meet(reply); reply = NONE; up[0] = true; up[1] = true }
	:: atomic { up[me] && reset_due[me] && nfull(stream[me]) -> stream[me]!reset, generation[me]; reset_due[me] = false }
	:: atomic { up[me] && !reset_due[me] && works && nfull(stream[me]) -> works--; stream[me]!work, generation[me] }
	:: atomic { up[me] && stream[OTHER]?[work, bears] -> stream[OTHER]?work, bears;
		assert((rx_generation[me] == generation[me]) == (bears == generation[me] && bears == generation[OTHER])); bears = 0 }
	:: atomic { up[me] && stream[OTHER]?[reset, bears] -> stream[OTHER]?reset, bears;
#ifdef ANY_RESET
		rx_generation[me] = generation[me];
#else
		rx_generation[me] = bears;
#endif
		bears = 0 }
	od
}
