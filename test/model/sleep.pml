/*
 * A ring's consumer goes to sleep while its producer publishes (include/weft/transport/shm_ring.h,
 * prov/transport/shm/doorbell.c).
 *
 * Both sides' plain stores wait in store buffers, so a later load can pass them. A read-modify-write
 * drains its side's buffer, and membarrier drains everyone's. A lost wake-up is a deadlock.
 * With -DNO_MEMBARRIER the search must find one.
 */
#define PACKETS 3

byte sequence, buffered_sequence;
bool polled, buffered_polled;
bool rung, asleep; /* The doorbell's two bits. */
byte wake_ups; /* Bytes in the socket. */

inline drain_producer() { sequence = buffered_sequence }
inline drain_consumer() { polled = buffered_polled }

active proctype store_buffers()
{
end:	do
	:: atomic { sequence != buffered_sequence -> drain_producer() }
	:: atomic { polled != buffered_polled -> drain_consumer() }
	od
}

active proctype producer()
{
	bool must_wake;

	do
	:: buffered_sequence == PACKETS -> break
	:: else ->
		buffered_sequence++;
		if
		:: polled
		:: else ->
			atomic { drain_producer(); must_wake = asleep && !rung; rung = true };
			wake_ups = wake_ups + must_wake
		fi
	od
}

active proctype consumer()
{
	byte taken;
	bool is_active, owes_membarrier;

	do
	:: taken == PACKETS -> break
	:: else ->
		/* A round of progress. */
		if
		:: rung ->
			atomic { drain_consumer(); rung = false; asleep = false };
			is_active = is_active || sequence > taken
		:: else
		fi;
		if
		:: is_active && sequence > taken -> taken++
		:: else
		fi;

		/* The ring may prove busy, and a sweep may cool it in two steps. */
		if
		:: is_active -> buffered_polled = true
		:: is_active && buffered_polled -> buffered_polled = false; owes_membarrier = true
		:: is_active && !buffered_polled -> is_active = false; is_active = sequence > taken
		:: true
		fi;

		/* weft_shm_arm, then the wait. */
		if
		:: taken == PACKETS || (is_active && sequence > taken)
		:: else ->
			owes_membarrier = owes_membarrier || buffered_polled;
			buffered_polled = false;
			is_active = false;
			if
			:: owes_membarrier ->
#ifndef NO_MEMBARRIER
				atomic { drain_consumer(); drain_producer() };
#endif
				owes_membarrier = false;
				is_active = sequence > taken
			:: else
			fi;
			if
			:: atomic { !is_active && !rung -> drain_consumer(); asleep = true };
				wake_ups > 0 -> wake_ups--
			:: is_active || rung
			fi
		fi
	od
}
