/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Who is offered the shared-memory domain. It reaches no other host, but Open MPI asks for
 * FI_REMOTE_COMM even for a job on one. So it is granted that, to those who have chosen weft.
 */
#include <strings.h>

#include "../objects.h"

#define NAME "weft"

/* A list that starts with ^ names what is not wanted. */
static bool names_weft(const char *list, const char *separators)
{
	if (!list || (*list == '^' && *separators == ','))
		return false;
	while (*list) {
		size_t length = strcspn(list, separators);

		if (length == strlen(NAME) && !strncasecmp(list, NAME, length))
			return true;
		list += length + (list[length] != '\0');
	}
	return false;
}

/* Open MPI filters the answers by its own lists, and puts no name in its hints. */
static bool is_chosen(const struct fi_info *hints)
{
	char *providers = NULL;

	fi_param_get_str(NULL, "provider", &providers);
	return names_weft(hints && hints->fabric_attr ? hints->fabric_attr->prov_name : NULL,
			  ";") ||
	       names_weft(providers, ",") ||
	       names_weft(getenv("OMPI_MCA_mtl_ofi_provider_include"), ",") ||
	       names_weft(getenv("OMPI_MCA_btl_ofi_provider_include"), ",") ||
	       names_weft(getenv("OMPI_MCA_opal_common_ofi_provider_include"), ",");
}

static bool is_rank_of_job(void)
{
	return getenv("PMIX_RANK") || getenv("PMI_RANK") || getenv("PMI_ID");
}

bool weft_selection_is_mpi(const struct fi_info *hints)
{
	return is_rank_of_job() && hints && hints->tx_attr &&
	       hints->tx_attr->op_flags & FI_COMPLETION;
}

bool weft_selection_admits_local(const struct fi_info *hints)
{
	uint64_t caps =
		hints ? hints->caps | (hints->domain_attr ? hints->domain_attr->caps : 0) : 0;
	/* MPIs also ask without saying how far they must reach, and take the answer to any host. */
	bool may_leave_host =
		caps & FI_REMOTE_COMM || (is_rank_of_job() && !(caps & FI_LOCAL_COMM));

	if (!may_leave_host || is_chosen(hints))
		return true;
	weft_info(
		FI_LOG_CORE,
		"without an RDMA port weft reaches no other host; to use it all the same, set FI_PROVIDER=weft");
	return false;
}
