/* SPDX-License-Identifier: BSD-2-Clause */
#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "internal.h"

/* Linux 5.11 */
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

/* Linux 5.13 */
#ifndef UFFD_FEATURE_MINOR_HUGETLBFS
#define UFFD_FEATURE_MINOR_HUGETLBFS (1 << 9)
#define UFFDIO_CONTINUE _IOWR(UFFDIO, 0x07, struct uffdio_zeropage)
#endif

/* Linux 5.14 */
#ifndef UFFD_FEATURE_MINOR_SHMEM
#define UFFD_FEATURE_MINOR_SHMEM (1 << 10)
#endif

/* Linux 6.7. With it, any file's mappings can be armed. */
#ifndef UFFD_FEATURE_WP_ASYNC
#define UFFD_FEATURE_WP_ASYNC (1 << 15)
#endif

struct weft_uffd weft_uffd = {.fd = -1};

static bool agree_on_features(uint64_t extra)
{
	struct uffdio_api api = {.api = UFFD_API,
				 .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
					     UFFD_FEATURE_EVENT_REMAP | extra};

	if (ioctl(weft_uffd.fd, UFFDIO_API, &api))
		return false;
	weft_uffd.has_write_protection = api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP;
	weft_uffd.has_continue =
		api.features & (UFFD_FEATURE_MINOR_HUGETLBFS | UFFD_FEATURE_MINOR_SHMEM);
	return true;
}

bool weft_uffd_open(void)
{
	weft_uffd.fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
	/* Kernels before 5.11 lack the last flag. */
	if (weft_uffd.fd < 0 && errno == EINVAL)
		weft_uffd.fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
	if (weft_uffd.fd < 0)
		return false;
	if (agree_on_features(UFFD_FEATURE_WP_ASYNC) || agree_on_features(0))
		return true;
	weft_uffd_close();
	errno = ENOTSUP;
	return false;
}

void weft_uffd_close(void)
{
	if (weft_uffd.fd >= 0)
		close(weft_uffd.fd);
	weft_uffd.fd = -1;
}

static struct uffdio_range kernel_range(struct weft_range pages)
{
	return (struct uffdio_range){pages.start, pages.end - pages.start};
}

bool weft_uffd_arm(struct weft_range pages)
{
	struct uffdio_register request = {.range = kernel_range(pages),
					  .mode = weft_uffd.has_write_protection
							  ? UFFDIO_REGISTER_MODE_WP
							  : UFFDIO_REGISTER_MODE_MISSING};

	return !ioctl(weft_uffd.fd, UFFDIO_REGISTER, &request);
}

void weft_uffd_disarm(struct weft_range pages)
{
	struct uffdio_range range = kernel_range(pages);

	ioctl(weft_uffd.fd, UFFDIO_UNREGISTER, &range);
}

/*
 * Asks the kernel to fill pages that are there already, which it refuses in a telling way: with
 * ENOENT unless one armed mapping holds them all, and with EAGAIN from the time that an armed
 * mapping changes until its event has been read. The two requests have the same layout. The older
 * could put zeros over a file's page, but a kernel that lacks the newer arms no file.
 */
static enum weft_pages_verdict ask(struct weft_range pages)
{
	struct uffdio_zeropage request = {.range = kernel_range(pages)};

	if (!ioctl(weft_uffd.fd, weft_uffd.has_continue ? UFFDIO_CONTINUE : UFFDIO_ZEROPAGE,
		   &request))
		return WEFT_PAGES_SAME;
	if (errno == EAGAIN)
		return WEFT_PAGES_UNSETTLED;
	return errno == EEXIST || errno == EINVAL || errno == EFAULT ? WEFT_PAGES_SAME
								     : WEFT_PAGES_CHANGED;
}

/* A buffer may span several mappings, whose borders are found by halving. */
enum weft_pages_verdict weft_uffd_probe(struct weft_range pages)
{
	size_t page = (size_t)getpagesize(), length = pages.end - pages.start;

	while (pages.start < pages.end) {
		enum weft_pages_verdict verdict =
			ask((struct weft_range){pages.start, pages.start + length});

		if (verdict == WEFT_PAGES_SAME) {
			pages.start += length;
			length = pages.end - pages.start;
		} else if (verdict == WEFT_PAGES_CHANGED && length > page) {
			length = length / page / 2 * page;
		} else {
			return verdict;
		}
	}
	return WEFT_PAGES_SAME;
}
