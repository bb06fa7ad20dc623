/*
 * Sessions lapse and meet again (include/weft/conn/session.h), on top of the gapless streams that
 * resume.pml shows. Either side may lapse at any time, and a reply may be lost. A packet bears the
 * era of its sender's protocols, and must reach the receiver's exactly if theirs is the same. The
 * search must find the fault in each of these:
 *
 * -DNO_CATCH_UP  A side that has not lapsed keeps its era.
 * -DANY_RESET    A reset from an earlier era also ends the stale packets.
 */
#define OTHER (1 - me)
#define NONE 255

mtype = { work, reset };

chan stream[2] = [5] of { mtype, byte }; /* Indexed by the sender. */
byte era[2], rx_era[2];
bool lapsed[2], reset_due[2];
bool up[2] = true;
byte reply = NONE; /* Side 0 calls, and side 1 answers. */
byte lapses = 3, works = 3;

inline meet(peer_era)
{
#ifndef NO_CATCH_UP
	if
	:: peer_era > era[me] -> era[me] = peer_era; lapsed[me] = true
	:: else
	fi;
#endif
	reset_due[me] = reset_due[me] || lapsed[me];
	lapsed[me] = false
}

active [2] proctype endpoint()
{
	byte me = _pid, bears;

end:	do
	:: atomic { lapses -> lapses--; up[0] = false; up[1] = false; reply = NONE;
		era[me] = era[me] + !lapsed[me]; lapsed[me] = true; reset_due[me] = false }
	:: atomic { me == 1 && !up[1] && reply == NONE -> meet(era[0]); reply = era[1] }
	:: atomic { me == 0 && reply != NONE -> meet(reply); reply = NONE; up[0] = true; up[1] = true }
	:: atomic { up[me] && reset_due[me] && nfull(stream[me]) -> stream[me]!reset, era[me]; reset_due[me] = false }
	:: atomic { up[me] && !reset_due[me] && works && nfull(stream[me]) -> works--; stream[me]!work, era[me] }
	:: atomic { up[me] && stream[OTHER]?[work, bears] -> stream[OTHER]?work, bears;
		assert((rx_era[me] == era[me]) == (bears == era[me] && bears == era[OTHER])); bears = 0 }
	:: atomic { up[me] && stream[OTHER]?[reset, bears] -> stream[OTHER]?reset, bears;
#ifdef ANY_RESET
		rx_era[me] = era[me];
#else
		rx_era[me] = bears;
#endif
		bears = 0 }
	od
}
