/* SPDX-License-Identifier: BSD-2-Clause */
/* What holds only on iWARP. The runner leaves this suite out elsewhere. */
#include "../support/harness.h"

SUITE(iwarp);

Test(iwarp, no_datagram_endpoint_is_offered)
{
	struct fi_info *hints = hints_for((struct options){.type = FI_EP_DGRAM}), *info;

	EXPECT_RESULT(fi_getinfo(api_version(), NULL, NULL, 0, hints, &info), -FI_ENODATA);
	hints->ep_attr->type = FI_EP_MSG;
	OK(fi_getinfo(api_version(), NULL, NULL, 0, hints, &info));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}
