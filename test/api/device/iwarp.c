/* SPDX-License-Identifier: BSD-2-Clause */
/* What holds only on iWARP. The runner leaves this suite out elsewhere. */
#include <infiniband/verbs.h>

#include "../support/ledger.h"
#include "../support/remote.h"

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

static struct ibv_mr *(*real_register)(struct ibv_pd *, void *, size_t, uint64_t, unsigned);
static size_t closed_to_peers;

static struct ibv_mr *count_registration(struct ibv_pd *pd, void *base, size_t length,
					 uint64_t address, unsigned flags)
{
	if (flags & IBV_ACCESS_LOCAL_WRITE && !(flags & IBV_ACCESS_REMOTE_WRITE))
		closed_to_peers += length;
	return real_register(pd, base, length, address, flags);
}

Test(iwarp, no_peer_may_write_to_the_receive_buffers)
{
	real_register = redirect("ibv_reg_mr_iova2", count_registration);
	open_pair((struct options){0});
	cr_assert_gt(closed_to_peers, 0);
}

/* Adapters report a port without a listener as they do any other reset. */
Test(iwarp, a_killed_peer_is_not_called_for_ever)
{
	struct remote victim = fork_remote(NULL);

	setenv("FI_WEFT_TIMEOUT", "5min", 1);
	open_node(&a, (struct options){.caps = REMOTE_CAPS});
	open_remote(&victim, NULL);
	exchange_with(&victim, 8);
	OK(fi_recv(a.ep, NULL, 0, NULL, victim.address, NULL));
	kill_child(victim.child);
	expect_error(a.rx, FI_ECONNRESET);
}
