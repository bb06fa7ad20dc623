/*
 * A producer sleeps on a full ring while its consumer gives space back (weft_ring_await_room and
 * weft_ring_report). Each stores and then loads what the other stores, so each store must be drained
 * first. With -DRELAXED it is not, and the search must find the deadlock.
 */
bool wants_room, buffered_wants_room;
bool consumed, buffered_consumed;
bool woken;

active proctype store_buffers()
{
end:	do
	:: atomic { buffered_wants_room -> wants_room = true; buffered_wants_room = false }
	:: atomic { buffered_consumed -> consumed = true; buffered_consumed = false }
	od
}

inline fence(buffered)
{
#ifdef RELAXED
	skip
#else
	!buffered
#endif
}

active proctype producer()
{
	buffered_wants_room = true;
	fence(buffered_wants_room);
	if
	:: consumed
	:: else -> woken
	fi
}

active proctype consumer()
{
	buffered_consumed = true;
	fence(buffered_consumed);
	if
	:: wants_room -> woken = true
	:: else
	fi
}
