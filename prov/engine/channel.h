/* SPDX-License-Identifier: BSD-2-Clause */
/* One way to write to a link, whichever transport it is on: a branch, never an indirect call. */
#ifndef WEFT_ENGINE_CHANNEL_H
#define WEFT_ENGINE_CHANNEL_H

#include "state.h"

WEFT_INLINE bool weft_link_is_local(const struct weft_link *link)
{
	return link->transport == WEFT_SHM;
}

/* On success the caller must fill the packet and publish it. */
WEFT_INLINE bool weft_link_reserve(struct weft_link *link, size_t length,
				   struct weft_packet *packet)
{
	if (weft_link_is_local(link))
		return weft_ring_reserve(&weft_shm_link(link)->out, length, packet);
	return weft_verbs_reserve(link, length, packet);
}

/* Only verbs links heed `more` and the ticket: a packet in a ring has arrived. */
WEFT_INLINE void weft_link_publish(struct weft_link *link, size_t length, bool more,
				   const struct weft_ticket *ticket)
{
	if (weft_link_is_local(link))
		weft_shm_publish(weft_shm_link(link));
	else
		weft_verbs_publish(link, length, more, ticket);
}

WEFT_INLINE void weft_engine_uncork(struct weft_engine *engine)
{
	if (weft_likely(!engine->corked))
		return;
	engine->corked = false;
	weft_verbs_flush(engine->verbs);
}

static inline size_t weft_link_max_payload(const struct weft_link *link)
{
	return weft_link_is_local(link) ? WEFT_RING_MAX_PAYLOAD : WEFT_VERBS_MAX_PAYLOAD;
}

static inline void weft_link_hang_up(struct weft_link *link)
{
	if (weft_link_is_local(link))
		weft_shm_hang_up(weft_shm_link(link));
	else
		weft_verbs_hang_up(link);
}

#endif
