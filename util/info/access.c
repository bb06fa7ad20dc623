/* SPDX-License-Identifier: BSD-2-Clause */
/* Checks what lies between a device that the kernel has and a process that wants to open it. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "findings.h"
#include "survey.h"

static bool can_open(const char *name, const char *module)
{
	char path[PATH_MAX];
	int fd, error;

	snprintf(path, sizeof(path), "/dev/infiniband/%s", name);
	fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd >= 0)
		return !close(fd);
	error = errno;
	diagnose(WARNING, "no-access", "cannot open %s: %s", path, strerror(error));
	if (error == ENOENT)
		advise("Run modprobe %s. A container must be given /dev/infiniband.", module);
	else
		advise("Run chmod a+rw %s, which the udev rules of rdma-core do at boot. "
		       "A container must be allowed the device.",
		       path);
	return false;
}

static bool can_open_devices(void)
{
	bool all = true;
	glob_t files;

	if (glob("/sys/class/infiniband_verbs/uverbs*", 0, NULL, &files))
		return can_open("uverbs0", "ib_uverbs");
	for (size_t i = 0; i < files.gl_pathc; i++)
		all &= can_open(basename(files.gl_pathv[i]), "ib_uverbs");
	globfree(&files);
	return all;
}

bool check_device_access(void)
{
	bool devices = can_open_devices();

	if (!can_open("rdma_cm", "rdma_ucm") || !devices)
		return false;
	if (weft_verbs_has_devices())
		return true;
	diagnose(WARNING, "no-driver", "libibverbs has no driver for this host's RDMA devices");
	advise("Install the package ibverbs-providers, or the vendor's driver.");
	return false;
}
