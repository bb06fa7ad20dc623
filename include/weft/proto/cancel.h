/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes requests back: one at the application's wish, or all because their context closes. */
#pragma once

#include "weft/proto/receive.h"
#include "weft/proto/request.h"

/* Acts on the oldest request with this context that is not past cancelling, if there is any. */
bool weft_request_cancel(struct weft_base_ep *ep, const void *context);

/*
 * Stops reporting the endpoint's requests, and using the application's buffers for them. Injects
 * still arrive. Only a NIC cannot be stopped, so the caller must wait for it, or cut its lanes.
 */
void weft_requests_discard(struct weft_base_ep *ep);
bool weft_requests_are_with_nic(const struct weft_base_ep *ep);
void weft_requests_cut(const struct weft_base_ep *ep);

bool weft_on_cancel(struct weft_session *session, const struct weft_header *header);
