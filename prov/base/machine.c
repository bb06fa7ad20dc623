/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/machine.h"

#include <string.h>

#include "weft/base/log.h"

void weft_machine_step(const char *machine, const void *object, const struct weft_state *from,
		       const struct weft_state *to)
{
	if (from == to)
		return;
	if (strstr(from->successors, to->name))
		weft_log(FI_LOG_DEBUG, FI_LOG_EP_CTRL, "%s %p: %s -> %s", machine, object,
			 from->name, to->name);
	else
		weft_tell(FI_LOG_WARN, FI_LOG_EP_CTRL, "bug: a %s has gone from %s to %s", machine,
			  from->name, to->name);
}
