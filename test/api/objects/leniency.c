/* SPDX-License-Identifier: BSD-2-Clause */
/* Calls that the manual does not allow, but that do no harm, and that libfabric's tcp accepts. */
#include "../support/window.h"

SUITE(leniency);

static void try_region_bits(void)
{
	static char bytes[8];
	struct fid_mr *mr;

	OK(fi_mr_reg(a.domain, bytes, sizeof(bytes), FI_RMA | FI_MSG | FI_COLLECTIVE | READ_WRITE,
		     0, 1, 0, &mr, NULL));
	OK(fi_close(&mr->fid));
	OK(fi_mr_reg(a.domain, bytes, sizeof(bytes), FI_SEND, 0, 1, FI_HMEM_HOST_ALLOC | FI_RMA,
		     &mr, NULL));
	OK(fi_close(&mr->fid));
}

static void try_event_queue(void)
{
	struct fi_eq_entry entry = {.data = 7};
	uint32_t type;

	EXPECT_RESULT(fi_eq_write(a.eq, FI_NOTIFY, &entry, sizeof(entry), FI_MORE), sizeof(entry));
	entry.data = 0;
	EXPECT_RESULT(fi_eq_read(a.eq, &type, &entry, sizeof(entry), 0), sizeof(entry));
	cr_assert(type == FI_NOTIFY && entry.data == 7);
}

static void try_poll_set(void)
{
	struct fid_poll *set;

	OK(fi_poll_open(a.domain, &(struct fi_poll_attr){0}, &set));
	OK(fi_poll_add(set, &a.tx->fid, FI_SEND));
	OK(fi_poll_del(set, &a.tx->fid, FI_SEND));
	OK(fi_close(&set->fid));
}

static void try_all(const char *provider)
{
	struct fi_info *hints = hints_for(
			       (struct options){.type = FI_EP_MSG, .caps = FI_MSG | FI_RMA}),
		       *info;

	free(hints->fabric_attr->prov_name);
	hints->fabric_attr->prov_name = strdup(provider);
	OK(fi_getinfo(api_version(), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
	open_domain(&a, (struct options){.type = FI_EP_MSG, .info = info});
	try_region_bits();
	try_event_queue();
	try_poll_set();
	close_all();
	fi_freeinfo(hints);
	fi_freeinfo(info);
}

Test(leniency, over_shm_what_tcp_ignores_is_ignored)
{
	setenv("FI_PROVIDER", "weft,tcp", 1);
	try_all("tcp");
	try_all("weft");
}

Test(leniency, a_bit_that_is_no_kind_of_access_grants_none)
{
	FOR_BOTH_KEYS() {
		struct window window = open_window(blank(8), 8, FI_RMA | FI_REMOTE_READ);

		post_rma(blank(8), 8, window, 0, FI_READ);
		expect_entry(a.tx);
		post_rma(patterned(8, 1), 8, window, 0, FI_WRITE);
		expect_error(a.tx, FI_EACCES);
	}
}

Test(leniency, a_domain_takes_an_event_queue_and_a_shutdown_any_flags)
{
	open_pair((struct options){.type = FI_EP_MSG});
	OK(fi_domain_bind(a.domain, &a.eq->fid, 0));
	EXPECT_RESULT(fi_domain_bind(a.domain, &a.eq->fid, FI_REG_MR), -FI_ENOSYS);
	OK(fi_shutdown(a.ep, FI_SEND));
	expect_event(&b, FI_SHUTDOWN, NULL, NULL);
}
