/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory that peers may reach with one-sided operations. The domain's lock guards it. */
#ifndef WEFT_EXPOSURE_H
#define WEFT_EXPOSURE_H

#include "weft/completion.h"
#include "weft/engine.h"

struct weft_exposure;

/*
 * `access` has FI_REMOTE_READ, FI_REMOTE_WRITE or both. The key is the caller's, or is filled in if
 * the domain has FI_MR_PROV_KEY. Returns -FI_ENOKEY if it is taken.
 */
int weft_exposure_open(struct weft_engine *engine, const struct iovec *buffer, uint64_t access,
		       uint64_t *key, struct weft_exposure **exposure);

/*
 * Waits, in bounded time, for the long transfers that use the memory.
 * Nothing touches it afterwards.
 */
void weft_exposure_close(struct weft_exposure *exposure);

/* From now on, each operation that writes to the memory adds one to the counter. */
void weft_exposure_count_writes(struct weft_exposure *exposure, struct weft_counter *counter);

#endif
