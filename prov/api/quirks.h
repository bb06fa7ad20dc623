/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * All that weft does for a particular client. Each quirk is logged at info level when it applies,
 * and FI_WEFT_QUIRKS=no turns them all off.
 */
#pragma once

#include "objects.h"

/* For fi_getinfo, whose hints may be NULL. */
bool weft_quirk_chooses_weft(const struct weft_settings *settings);
bool weft_quirk_may_leave_host(const struct weft_settings *settings);
bool weft_quirk_keeps_to_one_interface(const struct weft_settings *settings);
bool weft_quirk_hides_aliases(const struct weft_settings *settings, const struct fi_info *hints);
bool weft_quirk_lengthens_names(const struct weft_settings *settings, const struct fi_info *hints);
bool weft_quirk_grants_all_accesses(const struct weft_settings *settings, uint32_t version,
				    uint64_t caps);
bool weft_quirk_volunteers_hmem(const struct weft_settings *settings);
bool weft_quirk_locates_all_buffers(const struct weft_settings *settings,
				    const struct fi_info *hints);
bool weft_quirk_needs_gpu_driver(const struct weft_settings *settings, const struct fi_info *hints);
void weft_quirk_steer(const struct weft_settings *settings, const struct fi_info *hints,
		      struct weft_port *ports, size_t count);

/* For a domain that is about to start. `caller` is an address in the code that opens it. */
void weft_quirks_adapt_domain(struct weft_domain *domain, const struct fi_info *info,
			      const void *caller);

/* Whether reads of a queue that this code opens are to fail in place of an error entry. */
bool weft_quirk_fails_reads(const struct weft_domain *domain, const struct fi_cq_attr *attr,
			    const void *caller);

/* For a completion queue that is being bound with these flags. */
void weft_quirks_adapt_cq(const struct weft_ep *ep, struct weft_cq *cq, uint64_t flags);

/* Whether an endpoint that is enabled still takes this object: a counter or a shared context. */
bool weft_quirk_binds_late(const struct weft_ep *ep, const struct fid *other, uint64_t flags);

/* Whether the endpoint's name is to carry a mark of its job key. */
bool weft_quirk_marks_name(const struct weft_ep *ep);
