/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoint options, aliases, and the modes of registration. */
#include <rdma/fi_rma.h>

#include "../support/harness.h"

SUITE(options);

/* Numbers that libfabric 1.17's headers lack. */
enum {
	SHARED_MEMORY_PERMITTED = 11,
	MAX_MSG_SIZE = 12,
	INJECT_MSG_SIZE = 16
};

static int set_size(int name, size_t size)
{
	return fi_setopt(&a.ep->fid, FI_OPT_ENDPOINT, name, &size, sizeof(size));
}

static size_t get_size(int name)
{
	size_t size = 0;

	OK(fi_getopt(&a.ep->fid, FI_OPT_ENDPOINT, name, &size, &(size_t){sizeof(size)}));
	return size;
}

Test(options, limits_are_reported_and_cannot_be_raised)
{
	open_node(&a, (struct options){0});
	cr_assert_eq(get_size(MAX_MSG_SIZE), a.info->ep_attr->max_msg_size);
	cr_assert_eq(get_size(INJECT_MSG_SIZE), a.info->tx_attr->inject_size);
	cr_assert_eq(get_size(FI_OPT_TX_SIZE), a.info->tx_attr->size);
	OK(set_size(INJECT_MSG_SIZE, 64));
	EXPECT_RESULT(set_size(INJECT_MSG_SIZE, a.info->tx_attr->inject_size + 1), -FI_EINVAL);
	EXPECT_RESULT(set_size(FI_OPT_BUFFERED_MIN, 1), -FI_ENOPROTOOPT);
	EXPECT_RESULT(fi_setopt(&a.ep->fid, FI_OPT_ENDPOINT, MAX_MSG_SIZE, &(int){1}, sizeof(int)),
		      -FI_EINVAL);
}

Test(options, shared_memory_can_be_forbidden_where_there_is_a_network)
{
	struct fid_ep *ep;
	int status;

	setenv("FI_WEFT_TRANSPORTS",
	       over_verbs() ? "shm,verbs"
	       : over_tcp() ? "shm,tcp"
			    : "shm",
	       1);
	open_node(&b, (struct options){0});
	open_domain(&a, (struct options){0});
	OK(fi_endpoint(a.domain, a.info, &ep, NULL));
	a.ep = ep;
	status = fi_setopt(&ep->fid, FI_OPT_ENDPOINT, SHARED_MEMORY_PERMITTED, &(bool){false},
			   sizeof(bool));
	EXPECT_RESULT(status, over_shm() ? -FI_EOPNOTSUPP : 0);
	OK(fi_ep_bind(ep, &a.av->fid, 0));
	OK(fi_ep_bind(ep, &a.tx->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(ep));
	OK(fi_recv(b.ep, NULL, 0, NULL, 0, NULL));
	OK(fi_inject(ep, NULL, 0, introduce(&a, &b)));
	expect_entry(b.rx);
	cr_assert_eq(ring_mappings(), over_shm() ? 2 : 0);
}

Test(options, an_alias_has_its_own_default_flags)
{
	struct fid_ep *alias = NULL;

	open_pair((struct options){.selective = true});
	EXPECT_RESULT(fi_ep_alias(a.ep, &alias, FI_COMPLETION), -FI_EINVAL);
	OK(fi_ep_alias(a.ep, &alias, FI_TRANSMIT | FI_COMPLETION));
	OK(fi_send(a.ep, NULL, 0, NULL, a.peer, &a));
	OK(fi_send(alias, NULL, 0, NULL, a.peer, &b));
	cr_assert_eq(expect_entry(a.tx).op_context, &b);
	expect_tx_silence(&a);
	OK(fi_close(&alias->fid));
}

static int mode_for(uint32_t version, uint64_t caps, int offered)
{
	struct fi_info *hints = hints_for((struct options){.caps = caps}), *info;
	int mode;

	hints->domain_attr->mr_mode = offered;
	OK(fi_getinfo(version, NULL, NULL, 0, hints, &info));
	mode = info->domain_attr->mr_mode;
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return mode;
}

/* fabtests offers provider keys with FI_RMA_EVENT, and then goes by its own. */
Test(options, provider_keys_are_taken_only_where_they_spare_the_target)
{
	const int basic = FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED;

	cr_assert_eq(mode_for(api_version(), FI_RMA, basic | FI_MR_LOCAL), basic);
	cr_assert_eq(mode_for(api_version(), FI_RMA | FI_RMA_EVENT, basic), FI_MR_ALLOCATED);
	cr_assert_eq(mode_for(api_version(), FI_RMA, FI_MR_PROV_KEY), 0);
	cr_assert_eq(mode_for(FI_VERSION(1, 4), FI_RMA, LEGACY_MR_BASIC), LEGACY_MR_BASIC);
	cr_assert_eq(mode_for(FI_VERSION(1, 4), FI_RMA, 0), LEGACY_MR_SCALABLE);
}

Test(options, the_legacy_modes_address_by_pointer_and_by_offset)
{
	static const int modes[] = {LEGACY_MR_BASIC, LEGACY_MR_SCALABLE};

	for (size_t i = 0; i < COUNT(modes); i++) {
		char window[8] = "";
		struct iovec whole = {window, sizeof(window)};
		struct fid_mr *mr;

		open_pair((struct options){.caps = FI_MSG | FI_RMA, .mr_mode = modes[i]});
		EXPECT_RESULT(fi_mr_regv(b.domain, (struct iovec[]){whole, whole}, 2,
					 FI_REMOTE_WRITE, 0, 5, 0, &mr, NULL),
			      -FI_EINVAL);
		OK(fi_mr_regattr(b.domain,
				 &(struct fi_mr_attr){.mr_iov = &whole,
						      .iov_count = 1,
						      .access = FI_REMOTE_WRITE,
						      .requested_key = 5},
				 0, &mr));
		cr_assert_eq(fi_mr_key(mr) == 5, modes[i] == LEGACY_MR_SCALABLE);
		OK(fi_write(a.ep, "old", 4, NULL, a.peer,
			    modes[i] == LEGACY_MR_BASIC ? (uintptr_t)window : 0, fi_mr_key(mr),
			    NULL));
		expect_entry(a.tx);
		cr_assert_str_eq(window, "old");
		OK(fi_close(&mr->fid));
		close_all();
	}
}
