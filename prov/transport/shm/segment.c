/* SPDX-License-Identifier: BSD-2-Clause */
/* Sealed memfd segments. They have no name in any file system, so nothing is ever left behind. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "internal.h"
#include "weft/base/memfd.h"

int weft_segment_map(int fd, size_t size, void **mapping)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat file;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) ||
	    (size_t)file.st_size != size)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "a peer's memfd is absent, unsealed or of the wrong size");
	void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (address == MAP_FAILED)
		return weft_failed(FI_LOG_EP_CTRL, "mmap of shared memory");
	*mapping = address;
	return 0;
}

int weft_segment_create(const char *name, size_t size, int *fd, void **mapping)
{
	*fd = weft_memfd_create(name, size, F_SEAL_SHRINK | F_SEAL_GROW);
	if (*fd < 0)
		return weft_failed(FI_LOG_EP_CTRL, "making shared memory");
	int status = weft_segment_map(*fd, size, mapping);
	if (status) {
		close(*fd);
		*fd = -1;
	}
	return status;
}

void weft_segment_unmap(void *mapping, size_t size)
{
	if (mapping)
		munmap(mapping, size);
}

void weft_segment_release(void *start, size_t size)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	size_t before = weft_align_up((uintptr_t)start, page) - (uintptr_t)start;

	if (size >= before + page)
		madvise((char *)start + before, (size - before) / page * page, MADV_REMOVE);
}
