/* SPDX-License-Identifier: BSD-2-Clause */
/* When FI_HMEM is offered, and the options, flags and overrides that go with it. */
#include "gpu.h"

SUITE(gpu_offer);

static bool driver_is_loaded(void)
{
	return dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
}

static int ask_for_hmem(struct fi_info **info)
{
	struct fi_info *hints = hints_for(
		(struct options){.caps = FI_TAGGED | FI_HMEM, .mr_mode = FI_MR_HMEM | FI_MR_LOCAL});
	int status = fi_getinfo(api_version(), NULL, NULL, 0, hints, info);

	fi_freeinfo(hints);
	return status;
}

Test(gpu_offer, on_the_double_the_driver_is_loaded_only_for_a_program_that_asks)
{
	struct fi_info *info;

	open_pair((struct options){0});
	carry_long();
	cr_assert(!(a.info->caps & FI_HMEM) && !driver_is_loaded());
	OK(ask_for_hmem(&info));
	cr_assert(driver_is_loaded() &&
		  info->caps & info->tx_attr->caps & info->rx_attr->caps & FI_HMEM);
	cr_assert_eq(info->domain_attr->mr_mode, FI_MR_HMEM);
	EXPECT_RESULT(fi_endpoint(a.domain, info, &(struct fid_ep *){0}, NULL), -FI_EINVAL);
	fi_freeinfo(info);
}

Test(gpu_offer, on_the_double_the_driver_is_started_only_by_the_program)
{
	open_pair((struct options){.caps = FI_MSG | FI_RMA | FI_HMEM});
	carry_long();
	register_memory(&b, blank(GPU_LENGTH), GPU_LENGTH, READ_WRITE);
	cr_assert_eq(DOUBLE(uses)("Init") + (unsigned long)DOUBLE(objects)(), 0);
	place_payloads(ALL_ON_GPU);
	carry_long();
	expect_path(tested_path());
}

static int try_to_register(void *bytes, enum fi_hmem_iface iface, uint64_t flags)
{
	struct fi_mr_attr attr = {.mr_iov = &(struct iovec){bytes, 8},
				  .iov_count = 1,
				  .access = FI_SEND,
				  .iface = iface};
	struct fid_mr *mr;
	int status = fi_mr_regattr(a.domain, &attr, flags, &mr);

	return status ? status : fi_close(&mr->fid);
}

Test(gpu_offer, only_cuda_memory_is_registered_as_a_device_s)
{
	open_gpu_pair((struct options){0});
	OK(try_to_register(blank(8), FI_HMEM_CUDA, FI_HMEM_DEVICE_ONLY));
	OK(try_to_register(host_blank(8), FI_HMEM_CUDA, FI_HMEM_HOST_ALLOC));
	EXPECT_RESULT(try_to_register(host_blank(8), FI_HMEM_CUDA, FI_HMEM_DEVICE_ONLY),
		      -FI_EINVAL);
	EXPECT_RESULT(try_to_register(blank(8), FI_HMEM_ROCR, 0), -FI_ENOSYS);
	EXPECT_RESULT(try_to_register(blank(8), FI_HMEM_ZE, 0), -FI_ENOSYS);
	cr_assert(LOGGED("FI_HMEM_ROCR", "not supported"));
}

Test(gpu_offer, cuda_may_be_forbidden_only_where_it_is_not_needed)
{
	open_node(&a, (struct options){0});
	open_node(&b, (struct options){.caps = FI_MSG | FI_HMEM});
	OK(permit_cuda(&a, false));
	OK(permit_cuda(&b, true));
	EXPECT_RESULT(permit_cuda(&b, false), -FI_EOPNOTSUPP);
}

static int p2p_of(struct node *node)
{
	size_t length = sizeof(int);
	int mode = -1;

	OK(fi_getopt(&node->ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, &length));
	return mode;
}

Test(gpu_offer, a_mode_of_peer_to_peer_that_cannot_be_kept_is_refused)
{
	open_gpu_pair((struct options){0});
	cr_assert_eq(p2p_of(&a),
		     getenv("FI_HMEM_DISABLE_P2P") ? FI_HMEM_P2P_DISABLED : FI_HMEM_P2P_ENABLED);
	OK(set_p2p(&a, FI_HMEM_P2P_PREFERRED));
	EXPECT_RESULT(set_p2p(&a, FI_HMEM_P2P_REQUIRED), -FI_EOPNOTSUPP);
	EXPECT_RESULT(set_p2p(&a, FI_HMEM_P2P_DISABLED), -FI_EOPBADSTATE);
	EXPECT_RESULT(set_p2p(&a, 77), -FI_EINVAL);
}

static void forbid_p2p_at_b(struct node *node)
{
	if (node == &b)
		OK(set_p2p(node, FI_HMEM_P2P_DISABLED));
}

Test(gpu_offer, no_one_reaches_the_memory_of_an_endpoint_without_peer_to_peer)
{
	place_payloads(ALL_ON_GPU);
	FOR_BOTH_KEYS(.before_enabling = forbid_p2p_at_b) {
		cr_assert_eq(p2p_of(&b), FI_HMEM_P2P_DISABLED);
		carry_long();
		expect_round_trip(open_window(blank(GPU_LENGTH), GPU_LENGTH, READ_WRITE),
				  GPU_LENGTH, 1);
		await_arrival(&a, &b);
		cr_assert_eq(stats_of(b.ep).device[FI_WEFT_DEVICE_STAGED].bytes, 3 * GPU_LENGTH);
	}
}

Test(gpu_offer, libfabric_s_variable_turns_peer_to_peer_off)
{
	setenv("FI_HMEM_DISABLE_P2P", " Yes", 1);
	open_gpu_pair((struct options){0});
	carry_long();
	expect_path(FI_WEFT_DEVICE_STAGED);
}

static size_t bytes_out, bytes_in;

static ssize_t copy_out(void *to, size_t size, enum fi_hmem_iface iface, uint64_t device,
			const struct iovec *pieces, size_t count, uint64_t offset)
{
	cr_assert(iface == FI_HMEM_CUDA && !device && count == 1 && !gpu_holds(to));
	copy_bytes(to, (char *)pieces->iov_base + offset, size);
	bytes_out += size;
	return (ssize_t)size;
}

static ssize_t copy_in(enum fi_hmem_iface iface, uint64_t device, const struct iovec *pieces,
		       size_t count, uint64_t offset, const void *from, size_t size)
{
	cr_assert(iface == FI_HMEM_CUDA && !device && count == 1 && !gpu_holds(from));
	copy_bytes((char *)pieces->iov_base + offset, from, size);
	bytes_in += size;
	return (ssize_t)size;
}

Test(gpu_offer, the_application_s_overrides_do_all_copies)
{
	struct fi_hmem_override_ops calls = {sizeof(calls), copy_out, copy_in};

	open_gpu_pair((struct options){0});
	OK(fi_set_ops(&a.domain->fid, FI_SET_OPS_HMEM_OVERRIDE, 0, &calls, NULL));
	OK(fi_set_ops(&b.domain->fid, FI_SET_OPS_HMEM_OVERRIDE, 0, &calls, NULL));
	carry(patterned(100, 0), blank(100), 100);
	carry_long();
	size_t copied = 100 + (tested_path() == FI_WEFT_DEVICE_NIC ? 0 : GPU_LENGTH);
	cr_assert(bytes_out == copied && bytes_in == copied);
	calls.copy_to_hmem_iov = NULL;
	EXPECT_RESULT(fi_set_ops(&a.domain->fid, FI_SET_OPS_HMEM_OVERRIDE, 0, &calls, NULL),
		      -FI_EINVAL);
}
