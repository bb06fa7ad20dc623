/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RMA by the NIC: long transfers under provider keys, which the target's processor never sees.
 *
 * A NIC that refuses a key breaks the whole lane, and with it messages that have been reported as
 * sent. So the initiator first reads each key's entry in the target's key table. What that does not
 * allow falls back to the target's processor, which refuses it harmlessly.
 */
#pragma once

#include "weft/proto/request.h"

/* A peer's key table. Zeroed, it allows nothing. */
struct weft_key_table {
	uint64_t address;
	uint32_t key;
	uint64_t access;
};

/* The pool registers its memory with the domain's NIC. */
void weft_rdma_init_pool(struct weft_pool *pool, struct weft_backend *nic,
			 struct weft_trimmer *trimmer);

/* Tells a new peer where our key table is, if it may use one. */
void weft_rdma_on_up(struct weft_conn *conn);
bool weft_rdma_on_key_table(struct weft_conn *conn, struct weft_key_table *table,
			    const struct weft_header *header);

bool weft_rdma_is_possible(const struct weft_rma *rma, const struct weft_key_table *table);

/* Returns false if the operation must go another way now. It may also fall back later. */
bool weft_rdma_start(struct weft_rma *rma, const struct weft_key_table *table,
		     void (*fall_back)(struct weft_rma *rma));
