/* SPDX-License-Identifier: BSD-2-Clause */
#include "node.h"

#include <rdma/fi_cm.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "../common/gpu.h"

enum {
	COMPLETION_BATCH = 64,
	POLLS_BETWEEN_CHECKS = 1 << 14
};

static char *copy_of(const char *text)
{
	return text ? strdup(text) : NULL;
}

struct fi_info *node_choose_provider(const struct options *options, uint64_t caps,
				     enum fi_threading threading)
{
	const uint32_t version = FI_VERSION(1, 17);
	struct fi_info *hints = fi_allocinfo(), *info;
	int status;

	if (!hints)
		fail("no memory for hints");
	hints->caps = caps;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = threading;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->domain_attr->mr_mode |= caps & FI_HMEM ? FI_MR_HMEM : 0;
	hints->domain_attr->name = copy_of(options->domain);
	hints->fabric_attr->prov_name = copy_of(options->provider);
	status = fi_getinfo(version, NULL, NULL, 0, hints, &info);
	if (status == -FI_ENODATA) {
		/* Only a provider that cannot do without descriptors gets them. */
		hints->domain_attr->mr_mode |= FI_MR_LOCAL | FI_MR_ENDPOINT;
		status = fi_getinfo(version, NULL, NULL, 0, hints, &info);
	}
	fi_freeinfo(hints);
	if (status == -FI_ENODATA)
		return NULL;
	check(status, "fi_getinfo");
	return info;
}

static void open_endpoint(struct node *node, size_t operations)
{
	struct fi_info *info = node->info;
	struct fi_cq_attr cq = {.format = FI_CQ_FORMAT_TAGGED, .size = operations + 1024};
	struct fi_av_attr av = {.type = info->domain_attr->av_type};

	/* An inject has no descriptor to say that its buffer is on a GPU. */
	node->inject_size =
		info->domain_attr->mr_mode & FI_MR_HMEM ? 0 : info->tx_attr->inject_size;
	node->yields = node->team->local_ranks > node->team->cpus;
	node->next_context = node->contexts = allocate(operations, sizeof(*node->contexts));
	check(fi_cq_open(node->domain, &cq, &node->cq, NULL), "fi_cq_open");
	check(fi_av_open(node->domain, &av, &node->av, NULL), "fi_av_open");
	check(fi_endpoint(node->domain, info, &node->ep, NULL), "fi_endpoint");
	check(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind of the CQ");
	check(fi_ep_bind(node->ep, &node->av->fid, 0), "fi_ep_bind of the address vector");
	check(fi_enable(node->ep), "fi_enable");
}

void node_open(struct node *node, struct fi_info *info, struct team *team, size_t operations)
{
	*node = (struct node){.info = info, .team = team};
	check(fi_fabric(info->fabric_attr, &node->fabric, NULL), "fi_fabric");
	check(fi_domain(node->fabric, info, &node->domain, NULL), "fi_domain");
	open_endpoint(node, operations);
}

void node_open_beside(struct node *node, struct node *owner, size_t operations)
{
	*node = (struct node){.info = owner->info, .team = owner->team, .domain = owner->domain};
	open_endpoint(node, operations);
}

void node_close(struct node *node)
{
	check(fi_close(&node->ep->fid), "fi_close of the endpoint");
	if (node->mr)
		check(fi_close(&node->mr->fid), "fi_close of the memory region");
	check(fi_close(&node->av->fid), "fi_close of the address vector");
	check(fi_close(&node->cq->fid), "fi_close of the CQ");
	free(node->contexts);
	if (!node->fabric)
		return;
	check(fi_close(&node->domain->fid), "fi_close of the domain");
	check(fi_close(&node->fabric->fid), "fi_close of the fabric");
}

static uint64_t keys;

struct remote node_lend(struct node *node, void *buffer, size_t size, struct fid_mr **region)
{
	int mode = node->info->domain_attr->mr_mode;

	if (mode & (FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_HMEM))
		fail("this test is for host memory, and for providers that need no descriptors");
	check(fi_mr_reg(node->domain, buffer, size, FI_REMOTE_READ, 0, ++keys, 0, region, NULL),
	      "fi_mr_reg");
	return (struct remote){mode & FI_MR_VIRT_ADDR ? (uintptr_t)buffer : 0, fi_mr_key(*region)};
}

struct remote node_offer_memory(struct node *node, void *memory, size_t size)
{
	int mode = node->info->domain_attr->mr_mode;
	struct fi_mr_attr attr = {.mr_iov = &(struct iovec){memory, size},
				  .iov_count = 1,
				  .access = FI_SEND | FI_RECV,
				  .requested_key = ++keys};

	if (gpu_holds(memory)) {
		attr.iface = FI_HMEM_CUDA;
		attr.device.cuda = gpu_chosen();
	}
	if (node->info->caps & FI_RMA)
		attr.access |= FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	else if (!(mode & (FI_MR_LOCAL | FI_MR_HMEM)))
		return (struct remote){0};
	check(fi_mr_regattr(node->domain, &attr, 0, &node->mr), "fi_mr_regattr");
	if (mode & FI_MR_ENDPOINT) {
		check(fi_mr_bind(node->mr, &node->ep->fid, 0), "fi_mr_bind");
		check(fi_mr_enable(node->mr), "fi_mr_enable");
	}
	if (mode & (FI_MR_LOCAL | FI_MR_HMEM))
		node->descriptor = fi_mr_desc(node->mr);
	return (struct remote){.address = mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0,
			       .key = fi_mr_key(node->mr)};
}

struct name node_name(struct node *node)
{
	struct name name = {0};
	size_t length = sizeof(name.bytes);

	check(fi_getname(&node->ep->fid, name.bytes, &length), "fi_getname");
	return name;
}

fi_addr_t node_insert(struct node *node, const struct name *name)
{
	fi_addr_t address;
	int inserted = fi_av_insert(node->av, name->bytes, 1, &address, 0, NULL);

	check(inserted, "fi_av_insert");
	if (inserted != 1)
		fail("fi_av_insert refused an address: the provider may hold no more of them");
	return address;
}

static void fail_polling(struct node *node, ssize_t status)
{
	struct fi_cq_err_entry error = {0};

	if (status == -FI_EAVAIL && fi_cq_readerr(node->cq, &error, 0) == 1)
		fail("an operation of rank %zu failed: %s", node->team->rank,
		     fi_strerror(abs(error.err)));
	check(status, "fi_cq_read");
}

size_t node_account(struct node *node, ssize_t count)
{
	if (count < 0) {
		if (count != -FI_EAGAIN)
			fail_polling(node, count);
		return 0;
	}
	if ((size_t)count > node->pending)
		fail("rank %zu got more completions than it posted operations", node->team->rank);
	node->pending -= (size_t)count;
	return (size_t)count;
}

size_t node_poll(struct node *node)
{
	struct fi_cq_tagged_entry entries[COMPLETION_BATCH];

	return node_account(node, fi_cq_read(node->cq, entries, COMPLETION_BATCH));
}

static void check_stall(struct node *node, const char *awaited)
{
	uint64_t now = now_ns();

	team_check(node->team);
	if (!node->stalled_since)
		node->stalled_since = now;
	if (now - node->stalled_since > node->team->timeout_ns)
		fail("rank %zu timed out waiting for %s, with %zu operations pending",
		     node->team->rank, awaited, node->pending);
}

void node_advance(struct node *node, const char *awaited)
{
	if (node_poll(node)) {
		node->stalled_since = 0;
		return;
	}
	if (node->companion)
		node_poll(node->companion);
	if (node->yields)
		sched_yield();
	if (++node->empty_polls % POLLS_BETWEEN_CHECKS == 0)
		check_stall(node, awaited);
}

void node_send_more(struct node *node, fi_addr_t peer, void *buffer, size_t size, uint64_t tag)
{
	uint64_t flags = FI_MORE | (size <= node->inject_size ? FI_INJECT : 0);
	struct fi_msg_tagged message = {.msg_iov = &(struct iovec){buffer, size},
					.desc = &node->descriptor,
					.iov_count = 1,
					.addr = peer,
					.tag = tag,
					.context = node_begin(node)};

	while (node_refused(node, fi_tsendmsg(node->ep, &message, flags), "fi_tsendmsg"))
		continue;
}

void node_access(struct node *node, uint64_t direction, fi_addr_t peer, void *buffer, size_t size,
		 struct remote remote)
{
	struct fi_msg_rma message = {.msg_iov = &(struct iovec){buffer, size},
				     .desc = &node->descriptor,
				     .iov_count = 1,
				     .addr = peer,
				     .rma_iov =
					     &(struct fi_rma_iov){remote.address, size, remote.key},
				     .rma_iov_count = 1,
				     .context = node_begin(node)};

	if (direction == FI_READ)
		while (node_refused(node, fi_readmsg(node->ep, &message, 0), "fi_readmsg"))
			continue;
	else
		while (node_refused(node, fi_writemsg(node->ep, &message, FI_DELIVERY_COMPLETE),
				    "fi_writemsg"))
			continue;
}
