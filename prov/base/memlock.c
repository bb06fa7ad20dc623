/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/memlock.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define INODE_OF_FIRST_USER_NAMESPACE 0xeffffffdU

/* Being root does not count, and nor does a capability that a container's own namespace gave. */
static bool is_exempt(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
	struct stat namespace;

	if (syscall(SYS_capget, &header, sets) || !(sets->effective & CAP_TO_MASK(CAP_IPC_LOCK)))
		return false;
	return stat("/proc/self/ns/user", &namespace) ||
	       namespace.st_ino == INODE_OF_FIRST_USER_NAMESPACE;
}

size_t weft_memlock_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY || is_exempt())
		return SIZE_MAX;
	return limit.rlim_cur;
}
