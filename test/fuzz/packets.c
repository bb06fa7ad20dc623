/* SPDX-License-Identifier: BSD-2-Clause */
/* The input is what a connected peer sends: packets, framed as they are over verbs. */
#include "engine/arrival.h"
#include "victim.h"

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length);

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length)
{
	struct weft_endpoint *stand_in;
	struct victim victim;
	struct weft_peer *peer;

	victim_open(&victim);
	stand_in = victim_add_endpoint(&victim);
	peer = victim_start_work(&victim, weft_endpoint_address(stand_in));
	/* Control alone connects the two, and polls no ring, so the stand-in never answers. */
	while (peer->state != WEFT_PEER_CONNECTED)
		weft_worker_control(victim.worker);
	weft_arrival_unpack(peer, (const char *)input, length);
	weft_worker_flush(victim.worker);

	WEFT_LIST_FOREACH(node, &stand_in->peers)
		WEFT_CONTAINER(node, struct weft_peer, endpoint_node)->deaf = true;
	weft_endpoint_close(stand_in);
	victim_close(&victim);
	return 0;
}
