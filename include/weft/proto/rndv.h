/* SPDX-License-Identifier: BSD-2-Clause */
/* Rendezvous: an RTS is matched in the message's place, and a bulk transfer follows. */
#pragma once

#include "weft/proto/receive.h"
#include "weft/proto/request.h"

/* The caller has seen to it that there is credit for the RTS. */
enum weft_progress weft_rndv_send(struct weft_send *send);

bool weft_rndv_on_rts(struct weft_source *source, const struct weft_header *header,
		      const void *payload);
bool weft_rndv_on_eager_rts(struct weft_source *source, const struct weft_header *header,
			    const void *payload);
