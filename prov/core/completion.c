/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/completion.h"

#include "weft/base/compiler.h"

const char *weft_cause_text(int cause)
{
	static const char *const texts[] = {
		[WEFT_CAUSE_NONE] = "no further detail",
		[WEFT_CAUSE_TRUNCATED] = "the message was longer than the receive buffer",
		[WEFT_CAUSE_CANCELED] = "the operation was canceled",
		[WEFT_CAUSE_NO_MESSAGE] = "no matching message has arrived",
		[WEFT_CAUSE_NO_ANSWER] = "nobody answered at the peer's address",
		[WEFT_CAUSE_NO_ROUTE] =
			"the peer is on another host, and it or this endpoint uses no RDMA device",
		[WEFT_CAUSE_REJECTED] = "the peer rejected the connection",
		[WEFT_CAUSE_VERSION] =
			"the peer speaks another protocol, or another version of weft's",
		[WEFT_CAUSE_JOB_KEY] = "the peer belongs to another job or user",
		[WEFT_CAUSE_STRANGER] =
			"the peer takes only callers that have its whole name, unless it has FI_WEFT_ADMIT_ALL",
		[WEFT_CAUSE_IMPOSTOR] =
			"what answers at the peer's address cannot prove that it is the peer",
		[WEFT_CAUSE_PEER_CLOSED] = "the peer closed its endpoint",
		[WEFT_CAUSE_PEER_LOST] = "the connection to the peer was lost",
		[WEFT_CAUSE_MALFORMED] = "the peer sent a malformed packet",
		[WEFT_CAUSE_RESOURCES] =
			"memory, locked memory or descriptors ran out; FI_LOG_LEVEL=warn says which",
		[WEFT_CAUSE_WRONG_KEY] = "the peer has no region with that key",
		[WEFT_CAUSE_NOT_PERMITTED] =
			"the peer's region or endpoint does not permit that access",
		[WEFT_CAUSE_OUT_OF_RANGE] = "the range does not lie within the peer's region",
		[WEFT_CAUSE_REGION_CLOSED] =
			"the region was closed while the operation was using it",
		[WEFT_CAUSE_UNKNOWN_SOURCE] = "the sender is not in the address vector",
		[WEFT_CAUSE_NOT_STARTED] =
			"the triggered operation could not start; FI_LOG_LEVEL=warn says why",
		[WEFT_CAUSE_PORT_DOWN] = "this host's own RDMA port is down",
		[WEFT_CAUSE_NO_MANAGER] = "the subnet manager does not answer",
		[WEFT_CAUSE_DEVICE_FAILED] =
			"this host's own RDMA device has failed or was removed",
		[WEFT_CAUSE_IN_DOUBT] =
			"the connection broke under the write, which may or may not have landed",
		[WEFT_CAUSE_NO_UD_ADDRESS] =
			"without rdma_cm, only a name from a peer that also connects over UD will do",
		[WEFT_CAUSE_GPU] = "device memory could not be copied, here or at the peer",
		[WEFT_CAUSE_GAP] =
			"what was reported as sent between the two endpoints may be lost",
		[WEFT_CAUSE_BEHIND_FAILURE] =
			"the operation was ordered behind one that has failed",
		[WEFT_CAUSE_QUEUE_FAILED] = "a queue of this host's own RDMA device has failed",
	};

	return cause >= 0 && (size_t)cause < WEFT_COUNT(texts) ? texts[cause]
							       : "not one of weft's error numbers";
}
