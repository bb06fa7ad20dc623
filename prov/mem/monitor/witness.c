/* SPDX-License-Identifier: BSD-2-Clause */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "internal.h"

/* Linux 5.14 */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

#define PAGE_PRESENT ((uint64_t)1 << 63)
#define PAGES_AT_ONCE 512

static size_t size_of(struct weft_range buffer)
{
	struct weft_range pages = weft_range_pages(buffer);

	return pages.end - pages.start;
}

void *weft_witness_create(struct weft_range buffer)
{
	size_t size = size_of(buffer);
	/* With an old size of 0, this copies a shared mapping. */
	void *witness = mremap((void *)weft_range_pages(buffer).start, 0, size, MREMAP_MAYMOVE);

	if (witness == MAP_FAILED)
		return NULL;
	/* A forked child will unmap it too, so it must not find a hole there to fill. */
	if (!madvise(witness, size, MADV_DOFORK) && !madvise(witness, size, MADV_POPULATE_READ) &&
	    !mprotect(witness, size, PROT_NONE) && weft_witness_vouches(witness, buffer, buffer))
		return witness;
	munmap(witness, size);
	return NULL;
}

void weft_witness_destroy(void *witness, struct weft_range buffer)
{
	munmap(witness, size_of(buffer));
}

static bool are_present(int pagemap, size_t page, size_t end)
{
	uint64_t entries[PAGES_AT_ONCE], common = PAGE_PRESENT;

	for (; common && page < end; page += PAGES_AT_ONCE) {
		size_t count = weft_min(end - page, PAGES_AT_ONCE), size = count * sizeof(*entries);

		if (pread(pagemap, entries, size, (off_t)(page * sizeof(*entries))) !=
		    (ssize_t)size)
			return false;
		for (size_t i = 0; i < count; i++)
			common &= entries[i];
	}
	return common;
}

bool weft_witness_vouches(const void *witness, struct weft_range buffer, struct weft_range part)
{
	size_t page = (size_t)getpagesize();
	uintptr_t start =
		(uintptr_t)witness + weft_range_pages(part).start - weft_range_pages(buffer).start;
	int pagemap = open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);

	if (pagemap < 0)
		return false;
	bool present = are_present(pagemap, start / page, (start + size_of(part)) / page);
	close(pagemap);
	return present;
}
