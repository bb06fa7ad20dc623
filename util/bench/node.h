/* SPDX-License-Identifier: BSD-2-Clause */
/* One RDM endpoint with all that it needs, set up the way an MPI library does it. */
#ifndef BENCH_NODE_H
#define BENCH_NODE_H

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "support.h"
#include "team.h"

struct name {
	char bytes[256];
};

/* How a peer reaches a node's memory. */
struct remote {
	uint64_t address, key;
};

struct node {
	struct fid_ep *ep;
	struct fid_cq *cq;
	size_t inject_size;
	void *descriptor;
	/* Each operation takes the next context. All are free again when none is pending. */
	struct fi_context2 *contexts, *next_context;
	size_t pending;

	bool yields;
	uint64_t empty_polls, stalled_since;
	struct team *team;
	/* Another node of this process, which must make progress while this one waits. */
	struct node *companion;

	struct fi_info *info;
	struct fid_fabric *fabric; /* NULL if the domain is another node's. */
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_mr *mr;
};

/* Returns NULL if nothing fits. */
struct fi_info *node_choose_provider(const struct options *options, uint64_t caps,
				     enum fi_threading threading);
void node_open(struct node *node, struct fi_info *info, struct team *team, size_t operations);
/* In the domain of another node, which must outlive it. */
void node_open_beside(struct node *node, struct node *owner, size_t operations);
void node_close(struct node *node);
/* Registers the memory only if RMA or the provider needs that. */
struct remote node_offer_memory(struct node *node, void *memory, size_t size);
/* Lets peers read a buffer until the caller closes the region. */
struct remote node_lend(struct node *node, void *buffer, size_t size, struct fid_mr **region);
struct name node_name(struct node *node);
fi_addr_t node_insert(struct node *node, const struct name *name);

/* Reads the CQ once, and returns how many operations ended. */
size_t node_poll(struct node *node);

/* The same for a caller that has read the CQ itself, and got this result. */
size_t node_account(struct node *node, ssize_t count);
/* Polls once on behalf of a caller that cannot go on, and fails if that has lasted too long. */
void node_advance(struct node *node, const char *awaited);

static inline void node_wait(struct node *node)
{
	while (node->pending)
		node_advance(node, "a completion");
	node->next_context = node->contexts;
	node->stalled_since = 0;
}

/* Returns whether the call must be repeated. */
static inline bool node_refused(struct node *node, ssize_t status, const char *call)
{
	if (!status)
		return false;
	if (status != -FI_EAGAIN)
		check(status, call);
	node_advance(node, call);
	return true;
}

static inline void *node_begin(struct node *node)
{
	node->pending++;
	return node->next_context++;
}

static inline void node_receive(struct node *node, void *buffer, size_t size, uint64_t tag,
				uint64_t ignore)
{
	void *context = node_begin(node);

	while (node_refused(node,
			    fi_trecv(node->ep, buffer, size, node->descriptor, FI_ADDR_UNSPEC, tag,
				     ignore, context),
			    "fi_trecv"))
		continue;
}

static inline void node_send(struct node *node, fi_addr_t peer, void *buffer, size_t size,
			     uint64_t tag)
{
	void *context;

	if (size <= node->inject_size) {
		while (node_refused(node, fi_tinject(node->ep, buffer, size, peer, tag),
				    "fi_tinject"))
			continue;
		return;
	}
	context = node_begin(node);
	while (node_refused(node,
			    fi_tsend(node->ep, buffer, size, node->descriptor, peer, tag, context),
			    "fi_tsend"))
		continue;
}

void node_send_more(struct node *node, fi_addr_t peer, void *buffer, size_t size, uint64_t tag);
/* The direction is FI_READ or FI_WRITE. A write ends when its data is visible at the target. */
void node_access(struct node *node, uint64_t direction, fi_addr_t peer, void *buffer, size_t size,
		 struct remote remote);

#endif
