/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/resident.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

static int advise_page(uintptr_t page, int advice)
{
	return madvise((void *)page, (size_t)getpagesize(), advice);
}

static uintptr_t last_page(struct weft_range pages)
{
	return pages.end - (size_t)getpagesize();
}

/*
 * mremap would grow a registered mapping in place, by missing pages and with no event. Harmless
 * advice that differs between its ends splits it, so that mremap refuses, and realloc copies.
 */
static bool split(struct weft_range pages)
{
	return pages.start != last_page(pages) && !advise_page(pages.start, MADV_NORMAL) &&
	       !advise_page(last_page(pages), MADV_RANDOM);
}

/* Pages that are another userfaultfd's must stay out: older kernels would let us unregister them.
 */
bool weft_resident_add(struct weft_resident *set, int events_fd, struct weft_range pages)
{
	struct uffdio_register request = {.range = {pages.start, pages.end - pages.start},
					  .mode = UFFDIO_REGISTER_MODE_MISSING};

	if (!split(pages))
		return false;
	if (ioctl(events_fd, UFFDIO_REGISTER, &request)) {
		advise_page(last_page(pages), MADV_NORMAL);
		return false;
	}
	set->ranges[set->count++] = pages;
	return true;
}

void weft_resident_unregister(int events_fd, struct weft_range range)
{
	struct weft_range pages = weft_range_pages(range);

	ioctl(events_fd, UFFDIO_UNREGISTER,
	      &(struct uffdio_range){pages.start, pages.end - pages.start});
}

void weft_resident_clear(struct weft_resident *set, int events_fd)
{
	while (set->count) {
		struct weft_range pages = set->ranges[--set->count];

		weft_resident_unregister(events_fd, pages);
		advise_page(last_page(pages), MADV_NORMAL);
	}
}
