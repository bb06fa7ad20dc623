/* SPDX-License-Identifier: BSD-2-Clause */
/* What Open MPI's accelerator links to, and can do without. */
#include "double.h"

#define ABSENT(name)                                                                        \
	__attribute__((visibility("default"))) int absent_##name(void) __asm__("cu" #name); \
	int absent_##name(void)                                                             \
	{                                                                                   \
		return DOUBLE_NOT_SUPPORTED;                                                \
	}

ABSENT(DeviceCanAccessPeer)
ABSENT(DeviceGetPCIBusId)
ABSENT(MemGetAccess)
ABSENT(MemGetAllocationPropertiesFromHandle)
ABSENT(MemPoolGetAccess)
ABSENT(MemRelease)
ABSENT(MemRetainAllocationHandle)
