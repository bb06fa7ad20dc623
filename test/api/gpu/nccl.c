/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The two protocols of NCCL's plug-in, and the memory that only a NIC may move. Once its buffers
 * are registered, a call of weft's to the double ends the test.
 */
#include <unistd.h>

#include "gpu.h"

SUITE(gpu_nccl);

#define PLUG_IN_MODES (PROVIDER_KEYS | FI_MR_LOCAL | FI_MR_HMEM | FI_MR_ENDPOINT)
#define ALL_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | READ_WRITE)
#define ROOM (640 * KIB)

static const size_t lengths[] = {1, 100, 4 * KIB, 4 * KIB + 1, 40 * KIB, GPU_LENGTH};

/* A registered buffer. `bytes` is what the test reaches it by, and `named` what weft is given. */
struct buffer {
	char *bytes, *named;
	void *desc;
	uint64_t key;
};

static struct fid_mr **free_slot(struct node *node)
{
	struct fid_mr **mr = node->regions;

	while (*mr)
		mr++;
	return mr;
}

static struct buffer enroll(struct node *node, char *bytes, uint64_t access)
{
	struct fi_mr_attr attr = {.mr_iov = &(struct iovec){bytes, ROOM},
				  .iov_count = 1,
				  .access = access,
				  .iface = gpu_holds(bytes) ? FI_HMEM_CUDA : FI_HMEM_SYSTEM};
	struct fid_mr **mr = free_slot(node);

	OK(fi_mr_regattr(node->domain, &attr, 0, mr));
	return (struct buffer){bytes, bytes, fi_mr_desc(*mr), fi_mr_key(*mr)};
}

static int register_dmabuf(struct node *node, struct mr_dmabuf dmabuf, enum fi_hmem_iface iface,
			   struct fid_mr **mr)
{
	struct fi_mr_attr attr = {
		.mr_iov = (void *)&dmabuf, .iov_count = 1, .access = ALL_ACCESS, .iface = iface};

	return fi_mr_regattr(node->domain, &attr, MR_DMABUF, mr);
}

/* It starts inside the dma-buf, whose descriptor is closed at once. */
static struct buffer enroll_dmabuf(struct node *node, enum fi_hmem_iface iface, bool has_base)
{
	const size_t offset = 4 * KIB + 24, size = ROOM + 64 * KIB;
	char *whole = blank(size), *base = has_base ? whole : NULL;
	struct fid_mr **mr = free_slot(node);
	int fd;

	OK(DRIVER(cuMemGetHandleForAddressRange)(&fd, (uintptr_t)whole, size,
						 WEFT_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
	OK(register_dmabuf(node, (struct mr_dmabuf){fd, offset, ROOM, base}, iface, mr));
	close(fd);
	return (struct buffer){whole + offset, (char *)((uintptr_t)base + offset), fi_mr_desc(*mr),
			       fi_mr_key(*mr)};
}

static void forbid_cuda(struct node *node)
{
	OK(permit_cuda(node, false));
}

static void require_p2p(struct node *node)
{
	OK(set_p2p(node, FI_HMEM_P2P_REQUIRED));
}

/* Both nodes are on one host, and weft may choose any transport. */
static void open_plug_ins(void (*before_enabling)(struct node *node))
{
	setenv("FI_WEFT_TRANSPORTS", before_enabling ? "shm,verbs" : "verbs", 1);
	open_gpu_pair((struct options){.caps = ONE_SIDED_CAPS,
				       .mr_mode = PLUG_IN_MODES,
				       .threading = FI_THREAD_SAFE,
				       .before_enabling = before_enabling});
	enter_context();
}

static void forbid_calls(void)
{
	setenv("WEFT_DOUBLE_FORBIDS", "yes", 1);
}

/* Timers must not call either. Closing a domain may. */
static void allow_calls(void)
{
	drive_for_ms(100);
	expect_transport(a.ep);
	unsetenv("WEFT_DOUBLE_FORBIDS");
}

static void send_each_length(struct buffer from, struct buffer to)
{
	static unsigned seed;

	for (size_t i = 0; i < 2 * COUNT(lengths); i++) {
		size_t length = lengths[i / 2];

		fill(from.bytes, length, ++seed);
		POST(fi_tsend(a.ep, from.named, length, from.desc, a.peer, 7, NULL));
		if (i % 2)
			await_arrival(&a, &b);
		OK(fi_trecv(b.ep, to.named, ROOM, to.desc, FI_ADDR_UNSPEC, 7, 0, NULL));
		cr_assert_eq(expect_entry(b.rx).len, length);
		expect_entry(a.tx);
		expect_pattern(to.bytes, length, seed);
	}
}

/* The plug-in flushes, and moves what came early, by reads from its own endpoint. */
static void read_from_self(struct buffer to, struct buffer from, size_t length)
{
	POST(fi_read(b.ep, to.named, length, to.desc, introduce(&b, &b), (uintptr_t)from.named,
		     from.key, NULL));
	expect_entry(b.tx);
	expect_same(to.bytes, from.bytes, length);
}

static void write_each_length(struct buffer from, struct buffer to)
{
	for (unsigned i = 0; i < COUNT(lengths); i++) {
		fill(from.bytes, lengths[i], 100 + i);
		POST(fi_writedata(a.ep, from.named, lengths[i], from.desc, i, a.peer,
				  (uintptr_t)to.named, to.key, NULL));
		cr_assert_eq(expect_entry(b.rx).data, i);
		expect_pattern(to.bytes, lengths[i], 100 + i);
		expect_entry(a.tx);
	}
}

Test(gpu_nccl, by_nic_the_protocol_of_sends_needs_no_call_to_the_driver)
{
	open_plug_ins(forbid_cuda);
	struct buffer from = enroll(&a, blank(ROOM), FI_SEND | FI_RECV | FI_REMOTE_READ),
		      to = enroll(&b, blank(ROOM), FI_SEND | FI_RECV | FI_REMOTE_READ),
		      host_from = enroll(&a, host_blank(ROOM), FI_SEND | FI_RECV | FI_READ),
		      host_to = enroll(&b, host_blank(ROOM), FI_SEND | FI_RECV | FI_READ);

	forbid_calls();
	send_each_length(from, to);
	expect_path(FI_WEFT_DEVICE_NIC);
	send_each_length(host_from, to);
	send_each_length(from, host_to);
	read_from_self(host_to, to, 4);
	allow_calls();
}

/* An early message has a header in host memory, and lands in the host's. */
static void send_early(struct buffer header, struct buffer from, struct buffer bounce,
		       size_t length)
{
	struct iovec pieces[] = {{header.named, 8}, {from.named, length}};

	fill(from.bytes, length, 9);
	OK(fi_recv(b.ep, bounce.named, ROOM, bounce.desc, FI_ADDR_UNSPEC, NULL));
	POST(fi_sendmsg(
		a.ep,
		&(struct fi_msg){pieces, (void *[]){header.desc, from.desc}, 2, a.peer, NULL, 3},
		FI_REMOTE_CQ_DATA));
	cr_assert_eq(expect_entry(b.rx).data, 3);
	expect_entry(a.tx);
	expect_pattern(bounce.bytes + 8, length, 9);
}

Test(gpu_nccl, by_dmabuf_the_protocol_of_writes_needs_none)
{
	open_plug_ins(forbid_cuda);
	forbid_calls();
	struct buffer from = enroll_dmabuf(&a, FI_HMEM_CUDA, true),
		      to = enroll_dmabuf(&b, FI_HMEM_CUDA, true),
		      header = enroll(&a, host_blank(ROOM), ALL_ACCESS),
		      bounce = enroll(&b, host_blank(ROOM), ALL_ACCESS);

	write_each_length(from, to);
	cr_assert_eq(stats_of(a.ep).direct_operations, COUNT(lengths));
	for (size_t length = 8; length <= 8 * KIB; length *= KIB) {
		send_early(header, from, bounce, length);
		read_from_self(to, bounce, length);
	}
	read_from_self(bounce, to, 64);
	allow_calls();
}

Test(gpu_nccl, by_nic_regions_from_before_the_option_and_atomics_need_none)
{
	open_plug_ins(NULL);
	struct buffer from = enroll(&a, blank(ROOM), ALL_ACCESS),
		      to = enroll(&b, blank(ROOM), ALL_ACCESS);
	const uint64_t start = 40, step = 2, sum = 42;

	require_p2p(&a);
	require_p2p(&b);
	forbid_calls();
	write_each_length(from, to);
	copy_bytes(to.bytes, &start, 8);
	copy_bytes(from.bytes, &step, 8);
	POST(fi_fetch_atomic(a.ep, from.named, 1, from.desc, from.named + 8, from.desc, a.peer,
			     (uintptr_t)to.named, to.key, FI_UINT64, FI_SUM, NULL));
	expect_entry(a.tx);
	expect_same(to.bytes, &sum, 8);
	expect_same(from.bytes + 8, &start, 8);
	allow_calls();
}

Test(gpu_nccl, by_dmabuf_other_vendors_memory_moves_with_or_without_an_address)
{
	open_plug_ins(NULL);
	forbid_calls();
	for (int has_base = 0; has_base < 2; has_base++) {
		struct buffer from = enroll_dmabuf(&a, FI_HMEM_ROCR, has_base),
			      to = enroll_dmabuf(&b, FI_HMEM_ZE, has_base);

		/* It has the same offsets as another, and must not be taken for that. */
		enroll_dmabuf(&b, FI_HMEM_ZE, has_base);
		send_each_length(from, to);
		write_each_length(from, to);
	}
	allow_calls();
}

Test(gpu_nccl, what_no_nic_reaches_is_refused)
{
	open_gpu_pair((struct options){.mr_mode = PLUG_IN_MODES});
	EXPECT_RESULT(register_dmabuf(&a, (struct mr_dmabuf){-1, 0, 8, blank(8)}, FI_HMEM_CUDA,
				      &(struct fid_mr *){0}),
		      -FI_EOPNOTSUPP);
	cr_assert(LOGGED("only a NIC may move this device memory"));
	EXPECT_RESULT(permit_cuda(&a, false),
		      tested_path() == FI_WEFT_DEVICE_NIC ? 0 : -FI_EOPNOTSUPP);
}

Test(gpu_nccl, by_nic_on_the_double_a_gpu_that_needs_flushes_keeps_its_driver)
{
	setenv("WEFT_DOUBLE_LACKS", "ordering", 1);
	open_gpu_pair((struct options){.mr_mode = PLUG_IN_MODES});
	EXPECT_RESULT(permit_cuda(&a, false), -FI_EOPNOTSUPP);
	cr_assert(LOGGED("only after its driver's flush"));
}
