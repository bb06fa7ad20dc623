/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/resident.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

static int advise_last_page(struct weft_range pages, int advice)
{
	size_t page = (size_t)getpagesize();

	return madvise((void *)(pages.end - page), page, advice);
}

/*
 * mremap would grow a registered mapping in place, by missing pages and with no event. Harmless
 * advice splits the last page off, so that mremap refuses, and realloc copies.
 */
bool weft_resident_add(struct weft_resident *set, int events_fd, struct weft_range pages)
{
	struct uffdio_register request = {.range = {pages.start, pages.end - pages.start},
					  .mode = UFFDIO_REGISTER_MODE_MISSING};

	set->ranges[set->count++] = pages;
	return !advise_last_page(pages, MADV_RANDOM) &&
	       !ioctl(events_fd, UFFDIO_REGISTER, &request);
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
		advise_last_page(pages, MADV_NORMAL);
	}
}
