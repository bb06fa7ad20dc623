/* SPDX-License-Identifier: BSD-2-Clause */
/* How work ends: with a status, told to an owner that whoever does the work need not know. */
#pragma once

#include <rdma/fi_errno.h>

/* Why an operation failed. Applications see it as prov_errno. */
enum weft_cause {
	WEFT_CAUSE_NONE,
	WEFT_CAUSE_TRUNCATED,
	WEFT_CAUSE_CANCELED,
	WEFT_CAUSE_NO_MESSAGE,
	WEFT_CAUSE_NO_ANSWER,
	WEFT_CAUSE_NO_ROUTE,
	WEFT_CAUSE_REJECTED,
	WEFT_CAUSE_VERSION,
	WEFT_CAUSE_JOB_KEY,
	WEFT_CAUSE_PEER_CLOSED,
	WEFT_CAUSE_PEER_LOST,
	WEFT_CAUSE_MALFORMED,
	WEFT_CAUSE_RESOURCES,
	WEFT_CAUSE_WRONG_KEY,
	WEFT_CAUSE_NOT_PERMITTED,
	WEFT_CAUSE_OUT_OF_RANGE,
	WEFT_CAUSE_REGION_CLOSED,
	WEFT_CAUSE_UNKNOWN_SOURCE,
	WEFT_CAUSE_NOT_STARTED,
	WEFT_CAUSE_PORT_DOWN,
	WEFT_CAUSE_DEVICE_FAILED,
	WEFT_CAUSE_IN_DOUBT,
	WEFT_CAUSE_NO_UD_ADDRESS,
	WEFT_CAUSE_GPU,
	WEFT_CAUSE_GAP,
	WEFT_CAUSE_BEHIND_FAILURE,
	WEFT_CAUSE_QUEUE_FAILED,
	WEFT_CAUSE_STRANGER,
	WEFT_CAUSE_IMPOSTOR,
	WEFT_CAUSE_NO_MANAGER,
};

/* Takes any number, since it comes back from the application. */
const char *weft_cause_text(int cause);

struct weft_failure {
	int error; /* Positive, or 0 for success. */
	enum weft_cause cause;
};

#define WEFT_SUCCESS ((struct weft_failure){0})
#define WEFT_CANCELED ((struct weft_failure){FI_ECANCELED, WEFT_CAUSE_CANCELED})
#define WEFT_PEER_CLOSED ((struct weft_failure){FI_ECONNRESET, WEFT_CAUSE_PEER_CLOSED})
#define WEFT_PEER_SILENT ((struct weft_failure){FI_EHOSTUNREACH, WEFT_CAUSE_PEER_LOST})
#define WEFT_GPU_FAILED ((struct weft_failure){FI_EIO, WEFT_CAUSE_GPU})
#define WEFT_NO_RESOURCES ((struct weft_failure){FI_ENOMEM, WEFT_CAUSE_RESOURCES})

/* The count joins the parts of one piece of work, and the status is the first failure of any. */
struct weft_completion {
	unsigned count;
	struct weft_failure status;
	void (*done)(struct weft_completion *completion);
};

/* The last part calls `done`, which may free the completion. */
static inline void weft_complete(struct weft_completion *completion, struct weft_failure status)
{
	if (!completion->status.error)
		completion->status = status;
	if (!--completion->count)
		completion->done(completion);
}
