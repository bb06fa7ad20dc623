/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of MPIs that were built for CUDA. test/mpi/gpu runs the builds that can be had. */
#include "gpu.h"

SUITE(gpu_mpi);

Test(gpu_mpi, open_mpi_passes_a_claimed_message_s_descriptor_by_value)
{
	open_gpu_pair((struct options){.as_mpi = true, .mr_mode = FI_MR_HMEM | FI_MR_ALLOCATED});
	char *in = blank(100), *out = host_blank(100);
	struct fi_context2 context;
	struct fi_msg_tagged msg = {.addr = FI_ADDR_UNSPEC, .tag = 7, .context = &context};

	fill(out, 100, 1);
	OK(fi_tsend(a.ep, out, 100, NULL, a.peer, 7, NULL));
	await_arrival(&a, &b);
	OK(fi_trecvmsg(b.ep, &msg, FI_PEEK | FI_CLAIM));
	expect_entry(b.rx);
	msg.msg_iov = &(struct iovec){in, 100};
	msg.iov_count = 1;
	msg.desc = fi_mr_desc(register_memory(&b, in, 100, FI_SEND | FI_RECV));
	OK(fi_trecvmsg(b.ep, &msg, FI_CLAIM));
	cr_assert_eq(expect_entry(b.rx).len, 100);
	expect_pattern(in, 100, 1);
}

static uint64_t caps_without_hints(void)
{
	struct fi_info *all;
	uint64_t caps = 0;

	OK(fi_getinfo(api_version(), NULL, NULL, 0, NULL, &all));
	for (const struct fi_info *info = all; info; info = info->next)
		caps |= strcmp(info->fabric_attr->prov_name, "weft") ? 0 : info->caps;
	fi_freeinfo(all);
	return caps;
}

Test(gpu_mpi, mpich_finds_hmem_without_hints_once_it_is_told_to_use_it)
{
	setenv("FI_PROVIDER", "weft", 1);
	cr_assert_eq(caps_without_hints() & (FI_HMEM | FI_TAGGED), FI_TAGGED);
	setenv("MPIR_CVAR_CH4_OFI_ENABLE_HMEM", "1", 1);
	cr_assert(caps_without_hints() & FI_HMEM);
}

Test(gpu_mpi, mpich_injects_device_pointers_and_has_no_descriptors)
{
	setenv("MPIR_CVAR_CH4_OFI_ENABLE_HMEM", "1", 1);
	open_gpu_pair((struct options){.as_mpi = true, .mr_mode = FI_MR_HMEM | FI_MR_ENDPOINT});
	char *in = blank(8);

	cr_assert(!(a.info->domain_attr->mr_mode & FI_MR_HMEM));
	OK(fi_trecv(b.ep, in, 8, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	POST(fi_tinjectdata(a.ep, patterned(8, 1), 8, 5, a.peer, 0));
	expect_entry(b.rx);
	expect_pattern(in, 8, 1);
	carry_long();
	expect_path(tested_path());
}
