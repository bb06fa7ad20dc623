/* SPDX-License-Identifier: BSD-2-Clause */
/* What a receive asks for, and how the indexes of both queues hash it. */
#pragma once

#include "weft/base/hash.h"

struct weft_source;

/*
 * Receives name a source by its identity: the one that stands for all the contexts of a scalable
 * endpoint, towards all the members of shared queues. That is a source's first member, and usually
 * points to the source itself. Nothing else about a source matters here.
 */
WEFT_INLINE struct weft_source *weft_identity(const struct weft_source *source)
{
	return *(struct weft_source *const *)(const void *)source;
}

struct weft_selector {
	uint64_t tag, ignore;
	struct weft_source *source; /* NULL for any. */
};

WEFT_INLINE bool weft_selects(const struct weft_selector *selector, uint64_t tag,
			      const struct weft_source *source)
{
	return !((selector->tag ^ tag) & ~selector->ignore) &&
	       (!selector->source || selector->source == weft_identity(source));
}

/* The parts of a message that a selector looks at. */
struct weft_pattern {
	uint64_t ignore;
	bool directed;
};

static inline struct weft_pattern weft_pattern_of(const struct weft_selector *selector)
{
	return (struct weft_pattern){selector->ignore, selector->source != NULL};
}

static inline bool weft_pattern_equal(struct weft_pattern a, struct weft_pattern b)
{
	return a.ignore == b.ignore && a.directed == b.directed;
}

#define WEFT_TAG_RUN 256

/*
 * Equal for a receive of this pattern and for every message that it accepts. Programs mostly count
 * their tags up, so neighbouring tags get neighbouring buckets, which a deep queue then finds
 * cached.
 */
static inline uint64_t weft_pattern_hash(struct weft_pattern pattern, uint64_t tag,
					 const struct weft_source *source)
{
	tag |= pattern.ignore;
	return weft_hash_mix(weft_hash_mix(tag / WEFT_TAG_RUN) + pattern.ignore +
			     (pattern.directed ? (uintptr_t)weft_identity(source) : 0)) +
	       tag % WEFT_TAG_RUN;
}
