/* SPDX-License-Identifier: BSD-2-Clause */
#include "fid.h"

#include <inttypes.h>
#include <stdio.h>

#include "weft/core/cq.h"

ssize_t weft_unsupported(void)
{
	return -FI_ENOSYS;
}

int weft_check_unused(const atomic_size_t *users, enum fi_log_subsys subsystem, const char *object)
{
	size_t count = *users;

	return count ? weft_refuse(FI_EBUSY, subsystem,
				   "cannot close the %s: %zu other objects use it", object, count)
		     : 0;
}

int weft_check_flags(uint64_t flags, uint64_t known, enum fi_log_subsys subsystem, const char *call)
{
	if (!(flags & ~known))
		return 0;
	return weft_refuse(FI_EBADFLAGS, subsystem, "%s does not take the flags 0x%" PRIx64, call,
			   flags & ~known);
}

const char *weft_describe_error(int prov_errno, const struct weft_address *peer, char *buffer,
				size_t length)
{
	static _Thread_local char own_buffer[192];

	if (!buffer || !length) {
		buffer = own_buffer;
		length = sizeof(own_buffer);
	}
	if (peer)
		snprintf(buffer, length, "%s: %s", weft_address_text(peer).text,
			 weft_cause_text(prov_errno));
	else
		snprintf(buffer, length, "%s", weft_cause_text(prov_errno));
	return buffer;
}
