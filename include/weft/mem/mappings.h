/* SPDX-License-Identifier: BSD-2-Clause */
/* What lies behind a range of addresses, which decides how its pages can be taken away. */
#pragma once

#include "weft/base/compiler.h"

struct weft_range {
	uintptr_t start, end;
};

static inline bool weft_ranges_overlap(struct weft_range a, struct weft_range b)
{
	return a.start < b.end && b.start < a.end;
}

static inline bool weft_range_contains(struct weft_range outer, struct weft_range inner)
{
	return outer.start <= inner.start && inner.end <= outer.end;
}

static inline struct weft_range weft_range_of(const void *base, size_t length)
{
	return (struct weft_range){(uintptr_t)base, (uintptr_t)base + length};
}

static inline struct weft_range weft_range_hull(struct weft_range a, struct weft_range b)
{
	return (struct weft_range){weft_min(a.start, b.start), weft_max(a.end, b.end)};
}

/* Each is harder to watch than the one before. */
enum weft_backing {
	WEFT_ANONYMOUS,
	/* Only this process can take the pages: its stack, and its own program. */
	WEFT_PRIVATE,
	/* The same, but they are huge pages from the host's reserve, which may have no others. */
	WEFT_RESERVED,
	/* Whoever has the file can, by truncating it or punching a hole, and nobody is told. */
	WEFT_SHARED,
	/* The same, where no witness can tell: private copies of other files, and hugetlbfs. */
	WEFT_UNVOUCHED,
	/* Devices, System V segments and gaps. */
	WEFT_UNWATCHABLE,
};

struct weft_mappings {
	struct weft_range range;
	enum weft_backing backing;
};

/* Visits each mapping that overlaps a range. False if the visitor says so, or they cannot be read.
 */
bool weft_visit_mappings(struct weft_range range,
			 bool (*visit)(struct weft_mappings mapping, void *argument),
			 void *argument);

/* The mappings that hold a range, and the hardest backing among them. A shared one stands alone. */
struct weft_mappings weft_find_mappings(struct weft_range range);

/* The pages that a range touches. */
struct weft_range weft_range_pages(struct weft_range range);
