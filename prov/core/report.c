/* SPDX-License-Identifier: BSD-2-Clause */
/* Tells the user why a job fails. An MPI passes on an error's number at best. */
#include "weft/core/report.h"

#include "weft/base/log.h"

/* The causes that are missing here are outcomes that correct programs expect. */
static const char *const advice[] = {
	[WEFT_CAUSE_NO_ANSWER] = "check that it runs, or raise FI_WEFT_TIMEOUT for a slow start",
	[WEFT_CAUSE_NO_ROUTE] = "run weft_info with the peer's host",
	[WEFT_CAUSE_REJECTED] = "check that it is the same type of endpoint, and is not closing",
	[WEFT_CAUSE_VERSION] = "install and select the same weft on every host",
	[WEFT_CAUSE_JOB_KEY] = "give every process the same FI_WEFT_JOB_KEY or auth_key",
	[WEFT_CAUSE_STRANGER] = "pass on all that its fi_getname gives",
	[WEFT_CAUSE_IMPOSTOR] = "see whether the peer has ended, and another process has its port",
	[WEFT_CAUSE_PEER_CLOSED] = "see why that process ended early",
	[WEFT_CAUSE_PEER_LOST] = "see whether that process or its host has failed",
	[WEFT_CAUSE_MALFORMED] = "check that its program does not overwrite weft's memory",
	[WEFT_CAUSE_RESOURCES] = "check ulimit -l, -n and -v on both hosts",
	[WEFT_CAUSE_WRONG_KEY] = "check the key, and that its region is still open",
	[WEFT_CAUSE_NOT_PERMITTED] = "check the region's access flags and key",
	[WEFT_CAUSE_OUT_OF_RANGE] = "check the remote address and length",
	[WEFT_CAUSE_REGION_CLOSED] = "close a region only after the operations on it",
	[WEFT_CAUSE_NOT_STARTED] = "check the operation's arguments",
	[WEFT_CAUSE_PORT_DOWN] = "check its cable and switch; weft_info shows its state",
	[WEFT_CAUSE_NO_MANAGER] = "check it with sminfo",
	[WEFT_CAUSE_DEVICE_FAILED] = "see the driver's messages in dmesg",
	[WEFT_CAUSE_QUEUE_FAILED] = "see the driver's messages in dmesg",
	[WEFT_CAUSE_GAP] = "see whether the network has failed for long, or an adapter",
	[WEFT_CAUSE_IN_DOUBT] = "set FI_WEFT_REPEAT_WRITES if a write may safely land twice",
	[WEFT_CAUSE_NO_UD_ADDRESS] =
		"pass on what fi_getname gives, and set FI_WEFT_VERBS_UD_SETUP on all hosts",
	[WEFT_CAUSE_GPU] =
		"see the driver's error in that process's log, and check the buffer's length",
};

/* A connected endpoint's posted receives end with its connection, however orderly that is. */
static bool is_expected(struct weft_failure failure)
{
	return (size_t)failure.cause >= WEFT_COUNT(advice) || !advice[failure.cause] ||
	       (failure.error == FI_ECANCELED && failure.cause == WEFT_CAUSE_PEER_CLOSED);
}

void weft_report_to_user(struct weft_failure failure, const struct weft_address *peer)
{
	static struct weft_throttle throttles[WEFT_COUNT(advice)];

	if (is_expected(failure) || !weft_throttle_passes(&throttles[failure.cause]))
		return;
	struct weft_address_text name =
		peer->family ? weft_address_text(peer) : (struct weft_address_text){"a peer"};
	weft_log_history(name.text);
	weft_tell(FI_LOG_WARN, FI_LOG_EP_DATA, "communication with %s failed: %s; %s", name.text,
		  weft_cause_text(failure.cause), advice[failure.cause]);
}
