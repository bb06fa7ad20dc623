/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/mem/pages.h"

#include <sys/mman.h>
#include <unistd.h>

/* Linux 5.14. Older kernels refuse it, and so get no reserved pages. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

static char *map(size_t size, int flags)
{
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags,
			   -1, 0);

	return pages == MAP_FAILED ? NULL : pages;
}

void *weft_pages_map(size_t *size)
{
	*size = weft_align_up(*size, (size_t)sysconf(_SC_PAGESIZE));
	return map(*size, 0);
}

/* Not every kernel aligns a large mapping, so this cuts one out of twice the size. */
static char *map_aligned(size_t size)
{
	char *pages = map(2 * size, 0);

	if (!pages)
		return NULL;
	size_t before = weft_align_up((uintptr_t)pages, size) - (uintptr_t)pages;
	if (before)
		munmap(pages, before);
	munmap(pages + before + size, size - before);
	return pages + before;
}

/* Beyond a cgroup's limit the mapping succeeds, and its first use would raise SIGBUS. */
static char *map_reserved(size_t size)
{
	char *page = map(size, MAP_HUGETLB | (int)weft_log2_ceil(size) << MAP_HUGE_SHIFT);

	if (!page || !madvise(page, size, MADV_POPULATE_WRITE))
		return page;
	munmap(page, size);
	return NULL;
}

void *weft_pages_map_huge(bool to_be_pinned)
{
	char *page = to_be_pinned ? NULL : map_reserved(WEFT_HUGE_PAGE_SIZE);

	if (page)
		return page;
	page = map_aligned(WEFT_HUGE_PAGE_SIZE);
	if (page)
		madvise(page, WEFT_HUGE_PAGE_SIZE, MADV_HUGEPAGE);
	return page;
}
