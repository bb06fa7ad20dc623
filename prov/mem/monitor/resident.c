/* SPDX-License-Identifier: BSD-2-Clause */
#include <sys/mman.h>
#include <unistd.h>

#include "internal.h"

/* Each splits a mapping into up to four, and a process may have 65,530. */
#define MOST_RANGES 2048

static struct weft_range ranges[MOST_RANGES];
static size_t count;

static int advise_page(uintptr_t page, int advice)
{
	return madvise((void *)page, (size_t)getpagesize(), advice);
}

static uintptr_t last_page(struct weft_range pages)
{
	return pages.end - (size_t)getpagesize();
}

/*
 * mremap would grow an armed mapping in place, by missing pages and with no event. Harmless advice
 * that differs between its ends splits it, so that mremap refuses, and realloc copies.
 */
static bool split(struct weft_range pages)
{
	return pages.start != last_page(pages) && !advise_page(pages.start, MADV_NORMAL) &&
	       !advise_page(last_page(pages), MADV_RANDOM);
}

bool weft_resident_is_full(void)
{
	return count == MOST_RANGES;
}

/* Pages that are another userfaultfd's must stay out: older kernels would let us disarm them. */
bool weft_resident_add(struct weft_range pages)
{
	if (!split(pages))
		return false;
	if (!weft_uffd_arm(pages)) {
		advise_page(last_page(pages), MADV_NORMAL);
		return false;
	}
	ranges[count++] = pages;
	return true;
}

/* The last page is usually a mapping of its own. */
enum weft_pages_verdict weft_resident_probe(struct weft_range pages)
{
	enum weft_pages_verdict verdict =
		weft_uffd_probe((struct weft_range){pages.start, last_page(pages)});

	return verdict ? verdict
		       : weft_uffd_probe((struct weft_range){last_page(pages), pages.end});
}

void weft_resident_prune(bool (*is_needed)(struct weft_range pages))
{
	for (size_t i = count; i--;) {
		if (is_needed(ranges[i]))
			continue;
		weft_uffd_disarm(ranges[i]);
		advise_page(last_page(ranges[i]), MADV_NORMAL);
		ranges[i] = ranges[--count];
	}
}

void weft_resident_forget(void)
{
	while (count)
		advise_page(last_page(ranges[--count]), MADV_NORMAL);
}
