/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection from a port to itself, with queues of its own. */
#pragma once

#include "../internal.h"

struct weft_pair {
	const struct weft_verbs_md *md;
	struct weft_queue_domain domain;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *sender, *receiver; /* They are one, except on iWARP. */
	struct rdma_event_channel *events;
	struct rdma_cm_id *listener, *caller, *callee;
};

/* Close it after a failure too. It is extended only as far as the ability to be tried needs. */
bool weft_pair_open(struct weft_pair *pair, const struct weft_verbs_md *md,
		    enum weft_ability ability);
void weft_pair_close(struct weft_pair *pair);

/* What a pair takes inline, if its sends are extended. */
#define WEFT_TRIAL_INLINE 32

/* Each step of a trial takes microseconds, but the host may be very busy. */
#define WEFT_TRIAL_PATIENCE_MS 3000
