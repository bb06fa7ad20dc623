/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Two processes on weft. The parent sends the child a tagged message that says where to write, and
 * the child writes there.
 *
 *     eval "$(weft_info --env)"
 *     cc hello.c -o hello $(pkg-config --cflags --libs libfabric) && ./hello
 */
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	TAG = 42,
	KEY = 7
};

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *ep;
static fi_addr_t peer;

#define CHECK(call) check(call, #call)

static void check(ssize_t status, const char *call)
{
	if (status >= 0)
		return;
	fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-status));
	exit(EXIT_FAILURE);
}

/* weft needs no mode bits, so the hints say only what the program does. */
static void open_endpoint(void)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_UNSPEC};

	hints->fabric_attr->prov_name = strdup("weft");
	hints->ep_attr->type = FI_EP_RDM;
	hints->caps = FI_TAGGED | FI_RMA;
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
	CHECK(fi_cq_open(domain, &queue, &cq, NULL));
	CHECK(fi_endpoint(domain, info, &ep, NULL));
	CHECK(fi_ep_bind(ep, &av->fid, 0));
	CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(ep));
}

/* A name holds its endpoint's secret, so pass it on whole, over a channel that you trust. */
static void swap_names(int channel)
{
	char name[FI_NAME_MAX];
	size_t length = sizeof(name);

	CHECK(fi_getname(&ep->fid, name, &length));
	if (write(channel, name, length) < 0 || read(channel, name, sizeof(name)) <= 0 ||
	    fi_av_insert(av, name, 1, &peer, 0, NULL) != 1)
		check(-FI_EIO, "swapping names");
}

static void await_completion(void)
{
	struct fi_cq_entry entry;
	struct fi_cq_err_entry error = {0};

	if (fi_cq_sread(cq, &entry, 1, NULL, -1) == 1)
		return;
	CHECK(fi_cq_readerr(cq, &error, 0));
	check(-error.err, fi_cq_strerror(cq, error.prov_errno, error.err_data, NULL, 0));
}

static void run_parent(void)
{
	char greeting[32] = "";
	uint64_t key = KEY;
	struct fid_mr *region;

	CHECK(fi_mr_reg(domain, greeting, sizeof(greeting), FI_REMOTE_WRITE, 0, key, 0, &region,
			NULL));
	CHECK(fi_tinject(ep, &key, sizeof(key), peer, TAG));
	/* The write has CQ data, so its target gets a completion too. */
	await_completion();
	puts(greeting);
	CHECK(fi_close(&region->fid));
}

static void run_child(void)
{
	static const char greeting[] = "Hello from the other process";
	uint64_t key;

	CHECK(fi_trecv(ep, &key, sizeof(key), NULL, FI_ADDR_UNSPEC, TAG, 0, NULL));
	await_completion();
	/* The remote address is an offset into the region. */
	CHECK(fi_writedata(ep, greeting, sizeof(greeting), NULL, 0, peer, 0, key, NULL));
	await_completion();
}

int main(void)
{
	int channel[2], status = 0;
	pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) ? -1 : fork();

	check(child < 0 ? -FI_ENOMEM : 0, "starting the other process");
	close(channel[!child]);
	open_endpoint();
	swap_names(channel[!!child]);
	(child ? run_parent : run_child)();
	CHECK(fi_close(&ep->fid));
	CHECK(fi_close(&cq->fid));
	CHECK(fi_close(&av->fid));
	CHECK(fi_close(&domain->fid));
	CHECK(fi_close(&fabric->fid));
	fi_freeinfo(info);
	if (child)
		waitpid(child, &status, 0);
	return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
