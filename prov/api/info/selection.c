/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Who is offered what. Installing weft must not take a program from libfabric's tcp provider, so
 * the domains for TCP are for those who have chosen weft. The shared-memory domain reaches no other
 * host, but Open MPI asks for FI_REMOTE_COMM even for a job on one. So it is granted that, to those
 * who have chosen weft.
 */
#include <strings.h>

#include "../quirks.h"

#define NAME "weft"

static bool names_weft(const char *list, const char *separators)
{
	while (list && *list) {
		size_t length = strcspn(list, separators);

		if (length == strlen(NAME) && !strncasecmp(list, NAME, length))
			return true;
		list += length + (list[length] != '\0');
	}
	return false;
}

bool weft_list_names_weft(const char *list)
{
	return list && *list != '^' && names_weft(list, ",");
}

bool weft_selection_is_weft(const struct weft_settings *settings, const struct fi_info *hints)
{
	char *providers = NULL;

	fi_param_get_str(NULL, "provider", &providers);
	return names_weft(hints && hints->fabric_attr ? hints->fabric_attr->prov_name : NULL,
			  ";") ||
	       weft_list_names_weft(providers) || weft_quirk_chooses_weft(settings);
}

bool weft_selection_admits_local(const struct weft_settings *settings, const struct fi_info *hints)
{
	uint64_t caps =
		hints ? hints->caps | (hints->domain_attr ? hints->domain_attr->caps : 0) : 0;
	bool may_leave_host = caps & FI_REMOTE_COMM ||
			      (!(caps & FI_LOCAL_COMM) && weft_quirk_may_leave_host(settings));

	if (!may_leave_host || weft_selection_is_weft(settings, hints))
		return true;
	weft_info(
		FI_LOG_CORE,
		"without an RDMA port, weft reaches other hosts only for those who choose it; set FI_PROVIDER=weft");
	return false;
}
