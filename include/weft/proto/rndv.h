/* SPDX-License-Identifier: BSD-2-Clause */
/* Rendezvous: an RTS is matched in the message's place, and a bulk transfer follows. */
#pragma once

#include "weft/proto/receive.h"
#include "weft/proto/request.h"

enum weft_progress weft_rndv_send(struct weft_send *send, struct weft_bulk *bulk);

bool weft_rndv_on_rts(struct weft_conn *conn, struct weft_bulk *bulk, struct weft_credit *credit,
		      const struct weft_header *header, const void *payload);
