/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * For LD_PRELOAD: the least that any provider can cost an MPI. While mpi_bench.c has it switched
 * on, the first endpoint's tagged calls and its queue only move one cache line for each message.
 * They match nothing, so they suit only one short message at a time between two ranks.
 */
#include <dlfcn.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_tagged.h>
#include <stdatomic.h>
#include <string.h>

#include "floor.h"

static struct fid_ep *endpoint;
static struct fid_cq *queue;
static struct fi_ops_tagged *real_tagged, tagged;
static struct fi_ops_cq *real_reads, reads;
static struct fi_ops_fabric *real_fabric, fabric_calls;
static struct fi_ops_domain *real_domain, domain_calls;

static struct floor_line *out, *in;
static uint64_t sent, received;
static void *buffer, *context;

static ssize_t inject(struct fid_ep *ep, const void *bytes, size_t length, uint64_t data,
		      fi_addr_t peer, uint64_t tag)
{
	struct floor_line *line = &out[sent % FLOOR_LINES];

	(void)ep, (void)peer;
	if (length != sizeof(line->payload))
		return -FI_EMSGSIZE;
	memcpy(&line->payload, bytes, sizeof(line->payload));
	line->tag = tag;
	line->data = data;
	/* Pairs with the load in read_queue. */
	atomic_store_explicit(&line->sequence, ++sent, memory_order_release);
	return 0;
}

static ssize_t receive(struct fid_ep *ep, void *bytes, size_t length, void *descriptor,
		       fi_addr_t peer, uint64_t tag, uint64_t ignore, void *its_context)
{
	(void)ep, (void)length, (void)descriptor, (void)peer, (void)tag, (void)ignore;
	buffer = bytes;
	context = its_context;
	return 0;
}

static ssize_t read_queue(struct fid_cq *cq, void *entries, size_t count)
{
	struct floor_line *line = &in[received % FLOOR_LINES];

	(void)cq, (void)count;
	/* Pairs with the store in inject. */
	if (!context || atomic_load_explicit(&line->sequence, memory_order_acquire) != received + 1)
		return -FI_EAGAIN;
	received++;
	memcpy(buffer, &line->payload, sizeof(line->payload));
	*(struct fi_cq_tagged_entry *)entries =
		(struct fi_cq_tagged_entry){.op_context = context,
					    .flags = FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA,
					    .len = sizeof(line->payload),
					    .data = line->data,
					    .tag = line->tag};
	context = NULL;
	return 1;
}

void floor_switch(struct floor_mailbox *mailbox, int rank)
{
	if (!real_tagged) {
		tagged = *(real_tagged = endpoint->tagged);
		tagged.injectdata = inject;
		tagged.recv = receive;
		reads = *(real_reads = queue->ops);
		reads.read = read_queue;
	}
	endpoint->tagged = mailbox ? &tagged : real_tagged;
	queue->ops = mailbox ? &reads : real_reads;
	out = mailbox ? mailbox->lines[rank] : NULL;
	in = mailbox ? mailbox->lines[!rank] : NULL;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
			 void *its_context)
{
	int status = real_domain->endpoint(domain, info, ep, its_context);

	endpoint = endpoint || status ? endpoint : *ep;
	return status;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
		      void *its_context)
{
	int status = real_domain->cq_open(domain, attr, cq, its_context);

	queue = queue || status ? queue : *cq;
	return status;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
		       void *its_context)
{
	int status = real_fabric->domain(fabric, info, domain, its_context);

	if (status || real_domain)
		return status;
	domain_calls = *(real_domain = (*domain)->ops);
	domain_calls.endpoint = open_endpoint;
	domain_calls.cq_open = open_queue;
	(*domain)->ops = &domain_calls;
	return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *its_context)
{
	__typeof__(fi_fabric) *real = dlsym(dlopen("libfabric.so.1", RTLD_NOW), "fi_fabric");
	int status = real(attr, fabric, its_context);

	if (status || real_fabric)
		return status;
	fabric_calls = *(real_fabric = (*fabric)->ops);
	fabric_calls.domain = open_domain;
	(*fabric)->ops = &fabric_calls;
	return 0;
}
