/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/memfd.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

int weft_memfd_create(const char *name, size_t size, int seals)
{
	struct rlimit limit;

	/* Past this limit, ftruncate would end the process with SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size) {
		errno = EFBIG;
		return -1;
	}
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0 || (!ftruncate(fd, (off_t)size) && !fcntl(fd, F_ADD_SEALS, seals | F_SEAL_SEAL)))
		return fd;
	int error = errno;
	close(fd);
	errno = error;
	return -1;
}
