/* SPDX-License-Identifier: BSD-2-Clause */
#include "window.h"

struct node *target;

static bool forbids_direct;

static void open_without_direct(struct options options)
{
	bool is_set = getenv("FI_WEFT_VERBS_DIRECT_RMA");

	setenv("FI_WEFT_VERBS_DIRECT_RMA", "no", 0);
	open_pair(options);
	if (!is_set)
		unsetenv("FI_WEFT_VERBS_DIRECT_RMA");
}

void open_route(enum route route, struct options options)
{
	bool to_self = route >= SELF_CALLER_KEYS;

	options.type =
		route == MSG_CALLER_KEYS || route == MSG_PROVIDER_KEYS ? FI_EP_MSG : FI_EP_RDM;
	options.caps = options.caps ? options.caps : ONE_SIDED_CAPS;
	/* An application that counts remote accesses gets provider keys only if it insists. */
	if (route % 2)
		options.mr_mode = options.caps & FI_RMA_EVENT ? LEGACY_MR_BASIC : PROVIDER_KEYS;
	forbids_direct = route == RDM_CALLER_KEYS;
	(to_self ? open_loop : forbids_direct ? open_without_direct : open_pair)(options);
	target = to_self ? &a : &b;
	cr_assert_eq(a.info->domain_attr->mr_mode, options.mr_mode);
	cr_assert_eq(a.info->tx_attr->msg_order & options.order, options.order);
}

static bool has_provider_keys(const struct node *node)
{
	return node->options.mr_mode & (FI_MR_PROV_KEY | LEGACY_MR_BASIC);
}

bool route_bypasses_target(void)
{
	return over_verbs() && target != &a && !forbids_direct;
}

static struct fid_mr **slot_of(struct node *node, const struct fid_mr *mr)
{
	size_t slot = 0;

	while (node->regions[slot] != mr)
		cr_assert_lt(++slot, MAX_REGIONS);
	return &node->regions[slot];
}

struct fid_mr *register_memory(struct node *node, void *bytes, size_t length, uint64_t access)
{
	static uint64_t next_key = 0xfeed00000000;
	struct fid_mr **mr = slot_of(node, NULL);

	OK(fi_mr_reg(node->domain, bytes, length, access, 0, ++next_key, 0, mr, NULL));
	if (!has_provider_keys(node))
		cr_assert_eq(fi_mr_key(*mr), next_key);
	return *mr;
}

struct window open_window(void *bytes, size_t length, uint64_t access)
{
	struct fid_mr *mr = register_memory(target, bytes, length, access);

	return (struct window){mr, bytes, has_provider_keys(target) ? (uintptr_t)bytes : 0,
			       fi_mr_key(mr)};
}

void close_window(struct window window)
{
	*slot_of(target, window.mr) = NULL;
	OK(fi_close(&window.mr->fid));
}

void post_rma(void *buffer, size_t length, struct window window, size_t offset, uint64_t flags)
{
	struct fi_msg_rma msg = {
		.msg_iov = &(struct iovec){buffer, length},
		.iov_count = 1,
		.addr = a.peer,
		.rma_iov = &(struct fi_rma_iov){window.address + offset, length, window.key},
		.rma_iov_count = 1,
		.context = buffer};

	POST((flags & FI_READ ? fi_readmsg : fi_writemsg)(a.ep, &msg,
							  flags & ~(FI_READ | FI_WRITE)));
}

void expect_round_trip(struct window window, size_t length, unsigned seed)
{
	void *in = blank(length);

	post_rma(patterned(length, seed), length, window, 0, FI_WRITE | FI_COMPLETION);
	expect_entry(a.tx);
	expect_pattern(window.bytes, length, seed);
	post_rma(in, length, window, 0, FI_READ | FI_COMPLETION);
	expect_entry(a.tx);
	expect_pattern(in, length, seed);
}

void expect_each_kind_of_access(struct window window, size_t length)
{
	uint64_t one = 1, before = 0;

	expect_round_trip(window, 8, 1);
	expect_round_trip(window, length, 2);
	OK(fi_fetch_atomic(a.ep, &one, 1, NULL, &before, NULL, a.peer, window.address, window.key,
			   FI_UINT64, FI_SUM, NULL));
	expect_entry(a.tx);
	expect_pattern(&before, sizeof(before), 2);
}
