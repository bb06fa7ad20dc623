/* SPDX-License-Identifier: BSD-2-Clause */
/* What happens to each packet that arrives. The common case is inlined into both polling loops. */
#ifndef WEFT_ENGINE_ARRIVAL_H
#define WEFT_ENGINE_ARRIVAL_H

#include "receive.h"

/* Any packet, checked in full. A malformed one ends the link. */
void weft_arrival_dispatch(struct weft_peer *peer, const struct weft_header *header,
			   const void *payload);

void weft_arrival_malformed(struct weft_peer *peer, unsigned type);

/* Ends an eager message that was still coming in when its link ended. */
void weft_arrival_abandon(struct weft_peer *peer, struct weft_failure failure);

WEFT_INLINE struct weft_envelope weft_envelope_of(const struct weft_header *header, size_t length)
{
	bool tagged = header->flags & WEFT_TAGGED, has_data = header->flags & WEFT_HAS_DATA;

	return (struct weft_envelope){.tag = tagged ? header->first : 0,
				      .data = has_data ? header->second : 0,
				      .length = length,
				      .flags = (tagged ? FI_TAGGED : FI_MSG) |
					       (has_data ? FI_REMOTE_CQ_DATA : 0)};
}

WEFT_INLINE bool weft_assembly_active(const struct weft_assembly *assembly)
{
	return assembly->received;
}

/* A whole message that fits the first buffer of a plain receive. Returns false for all else. */
WEFT_INLINE bool weft_arrival_short(struct weft_peer *peer, const struct weft_header *header,
				    const void *payload)
{
	struct weft_endpoint *endpoint = peer->endpoint;
	struct weft_envelope envelope = weft_envelope_of(header, header->length);
	struct weft_matcher *matcher = weft_matcher_for(endpoint, envelope.flags);
	int64_t granted = peer->granted - weft_wire_cost(envelope.length);
	struct fi_cq_tagged_entry entry;
	struct weft_receive *receive;
	struct weft_posted *posted;

	if (header->type != WEFT_EAGER || header->word != header->length ||
	    header->flags & WEFT_WANTS_ACK || granted <= peer->refill_at ||
	    weft_assembly_active(&peer->assembly))
		return false;
	posted = weft_match_find_posted(matcher, envelope.tag, peer);
	if (!posted)
		return false;
	receive = WEFT_CONTAINER(posted, struct weft_receive, posted);
	if (weft_unlikely(envelope.length > receive->buffer.iov[0].iov_len ||
			  receive->flags & (FI_MULTI_RECV | FI_SOURCE_ERR | WEFT_SHARED_RECEIVE)))
		return false;

	peer->granted = granted;
	weft_copy(receive->buffer.iov[0].iov_base, payload, envelope.length);
	entry = weft_receive_entry(receive->context, &envelope);
	weft_report_success(&endpoint->report.receive, receive->flags, &entry,
			    weft_peer_source(peer));
	weft_receive_unpost(matcher, receive);
	weft_pool_push(&endpoint->engine->receives, receive);
	return true;
}

WEFT_INLINE void weft_arrival(struct weft_peer *peer, enum weft_transport transport,
			      const struct weft_header *header, const void *payload)
{
	if (weft_unlikely(peer->deaf))
		return;
	if (weft_arrival_short(peer, header, payload))
		weft_traffic_add(peer->endpoint->stats.received, transport, FI_WEFT_EAGER,
				 header->length);
	else /* A copy, so that the original can stay in registers. */
		weft_arrival_dispatch(peer, (struct weft_header[]){*header}, payload);
}

/* The packets that came in one verbs send. */
WEFT_INLINE void weft_arrival_unpack(struct weft_peer *peer, const char *bytes, size_t length)
{
	for (size_t offset = 0; offset < length;
	     offset = weft_align_up(offset, WEFT_VERBS_PACKET_ALIGNMENT)) {
		const struct weft_header *header = (const void *)(bytes + offset);

		offset += sizeof(*header);
		if (weft_unlikely(offset > length || header->length > length - offset)) {
			weft_arrival_malformed(peer, 0);
			return;
		}
		weft_arrival(peer, WEFT_VERBS, header, header + 1);
		offset += header->length;
	}
}

#endif
