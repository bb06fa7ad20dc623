/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What real adapters do and Soft-RoCE does not: fail, charge for their queues, and reorder. This
 * needs a strict device with a shared receive queue, so the runner leaves the suite out elsewhere.
 */
#include <linux/capability.h>
#include <poll.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "../support/remote.h"
#include "../support/strict.h"

SUITE(adapter);

#define LAST_WQE_PATIENCE_MS 1000
#define PEERS 150

static const struct options directed = {.caps = REMOTE_CAPS, .wait = FI_WAIT_FD};

static void expect_cause(struct fid_cq *cq, const char *cause)
{
	struct fi_cq_err_entry error = {0};
	struct fi_cq_tagged_entry entry;

	AWAIT(fi_cq_read(cq, &entry, 1) != -FI_EAGAIN);
	EXPECT_RESULT(fi_cq_readerr(cq, &error, 0), 1);
	const char *text = fi_cq_strerror(cq, error.prov_errno, error.err_data, NULL, 0);
	cr_assert(strstr(text, cause), "the cause is \"%s\"", text);
}

static bool can_sleep(struct node *node)
{
	struct pollfd wait = {.events = POLLIN};

	OK(fi_control(&node->rx->fid, FI_GETWAIT, &wait.fd));
	return !fi_trywait(node->fabric, &(struct fid *){&node->rx->fid}, 1) && !poll(&wait, 1, 50);
}

/* b has accepted, so its queues are the latest. a does not poll, and can tell b nothing. */
static void suffer(enum weft_strict_fault fault, const char *cause)
{
	setenv("FI_WEFT_TIMEOUT", "0", 1);
	as_if_stopped();
	open_pair(directed);
	a.paused = true;
	OK(fi_recv(b.ep, NULL, 0, NULL, b.peer, NULL));
	OK(fi_tsend(b.ep, blank(MIB), MIB, NULL, b.peer, 7, NULL));
	use_default_log_level();
	STRICT(raise)(fault);
	expect_cause(b.tx, cause);
	expect_cause(b.rx, cause);
	AWAIT(can_sleep(&b));
	a.paused = false;
}

static void suffer_and_recover(enum weft_strict_fault fault, const char *cause)
{
	setenv("FI_WEFT_RECONNECT", "no", 1);
	STRICT(fail)(NULL, 0);
	suffer(fault, cause);
	unsigned long destroyed = STRICT(uses)("ibv_destroy_qp");
	AWAIT(stats_of(a.ep).connection_errors && STRICT(uses)("ibv_destroy_qp") > destroyed);
	exchange_with_b(MIB);
}

Test(adapter, a_fatal_error_fails_what_is_pending_and_all_that_follows)
{
	suffer(WEFT_STRICT_DEVICE_FATAL, "own RDMA device");
	cr_assert(LOGGED("rxe0 has failed", "dmesg"));
	OK(fi_send(b.ep, NULL, 0, NULL, b.peer, NULL));
	expect_cause(b.tx, "own RDMA device");
}

Test(adapter, without_healing_a_broken_completion_queue_fails_its_lanes_and_is_replaced)
{
	suffer_and_recover(WEFT_STRICT_CQ_ERROR, "queue");
}

Test(adapter, polls_that_fail_are_an_error_and_not_work)
{
	suffer_and_recover(WEFT_STRICT_POLL_ERROR, "queue");
}

Test(adapter, without_healing_a_broken_shared_receive_queue_fails_its_lanes_and_is_replaced)
{
	suffer_and_recover(WEFT_STRICT_SRQ_ERROR, "queue");
}

Test(adapter, a_broken_queue_that_has_lost_nothing_fails_nothing)
{
	static const enum weft_strict_fault faults[] = {
		WEFT_STRICT_CQ_ERROR, WEFT_STRICT_POLL_ERROR, WEFT_STRICT_SRQ_ERROR};

	for (size_t i = 0; i < COUNT(faults); i++, close_all()) {
		char *in = blank(MIB);

		open_pair(directed);
		OK(fi_tsend(b.ep, patterned(MIB, 1), MIB, NULL, b.peer, 7, NULL));
		await_arrival(&b, &a);
		drive_for_ms(100);
		STRICT(raise)(faults[i]);
		AWAIT(stats_of(b.ep).reconnections);
		OK(fi_trecv(a.ep, in, MIB, NULL, a.peer, 7, 0, NULL));
		expect_entry(a.rx);
		expect_entry(b.tx);
		expect_pattern(in, MIB, 1);
		expect_connections(b.ep, 1);
	}
}

/* The sender's NIC has been told that they have arrived, so it has kept no copies. */
Test(adapter, a_broken_queue_that_has_lost_messages_has_both_ends_told_before_later_ones)
{
	unsigned number = 0;

	as_if_stopped();
	open_pair(directed);
	b.paused = true;
	OK(fi_inject(a.ep, &number, sizeof(number), a.peer));
	expect_marker_next(a.ep, a.peer, a.tx, FI_TRANSMIT_COMPLETE);
	STRICT(raise)(WEFT_STRICT_CQ_ERROR);
	b.paused = false;
	expect_cause(a.tx, "may be lost");
	OK(fi_recv(b.ep, &number, sizeof(number), NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_inject(a.ep, &(unsigned){1}, sizeof(number), a.peer));
	expect_cause(b.rx, "may be lost");
	expect_entry(b.rx);
	EXPECT_RESULT(number, 1);
}

Test(adapter, a_broken_queue_pair_is_replaced)
{
	open_pair(directed);
	STRICT(raise)(WEFT_STRICT_QP_FATAL);
	AWAIT(stats_of(b.ep).reconnections);
	exchange_with_b(MIB);
	expect_connections(b.ep, 1);
}

Test(adapter, a_broken_queue_pair_fails_its_lane_without_reconnection)
{
	suffer_and_recover(WEFT_STRICT_QP_FATAL, "was lost");
}

/* Returns how long a's queue pair outlived b's endpoint, at most. */
static uint64_t close_b_and_await_destruction(void)
{
	/* The knock has had a queue pair too. */
	drive_for_ms(200);
	uint64_t start_ms = now_ms();
	a.paused = true;
	close_node(&b);
	STRICT(fail)(NULL, 0);
	a.paused = false;
	AWAIT(STRICT(uses)("ibv_destroy_qp"));
	return now_ms() - start_ms;
}

Test(adapter, a_queue_pair_is_destroyed_after_its_last_wqe_event_or_a_bounded_wait)
{
	as_if_stopped();
	open_pair((struct options){0});
	close_b_and_await_destruction();
	cr_assert(STRICT(uses)("ibv_get_async_event"));
	close_all();
	STRICT(hide_last_wqe)();
	open_pair((struct options){0});
	cr_assert_geq(close_b_and_await_destruction(), LAST_WQE_PATIENCE_MS);
}

static void offer_many_endpoints(int socket)
{
	struct fid_ep *eps[PEERS];

	open_domain(&b, (struct options){0});
	for (size_t i = 0; i < PEERS; i++) {
		open_endpoint(&b, NULL);
		struct name name = name_of(&b.ep->fid);
		eps[i] = b.ep;
		tell(socket, &name, sizeof(name));
	}
	hear(socket, &(char){0}, 1);
	for (size_t i = 0; i + 1 < PEERS; i++)
		OK(fi_close(&eps[i]->fid));
}

static void limit_locked_memory(size_t limit)
{
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit, limit}));
}

/* As in a container: the user is root, which does not lift the limit. */
static void confine(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

	OK(syscall(SYS_capget, &header, sets));
	sets->effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
	OK(syscall(SYS_capset, &header, sets));
	limit_locked_memory(8 * MIB);
}

static void greet(struct name name)
{
	OK(fi_send(a.ep, NULL, 0, NULL, insert_name(&a, name), NULL));
}

Test(adapter, queues_fit_the_locked_memory_limit_which_an_error_names)
{
	struct child child = start_child(offer_many_endpoints);
	struct name names[PEERS];

	confine();
	open_node(&a, (struct options){0});
	for (size_t i = 0; i < PEERS; i++)
		hear(child.socket, &names[i], sizeof(*names));
	for (size_t i = 0; i + 1 < PEERS; i++) {
		greet(names[i]);
		expect_entry(a.tx);
	}
	expect_connections(a.ep, PEERS - 1);
	cr_assert_lt(process_memory("VmPin:"), 5 * MIB);
	limit_locked_memory(process_memory("VmPin:"));
	use_default_log_level();
	greet(names[PEERS - 1]);
	expect_error(a.tx, FI_ENOMEM);
	cr_assert(LOGGED("a queue pair", "locked-memory limit of", "raise ulimit -l"));
	close_all();
	tell(child.socket, &(char){0}, 1);
	await_child(child);
}

Test(adapter, the_cache_gives_way_to_a_queue_pair)
{
	struct remote first = fork_remote(NULL), second = fork_remote(NULL);

	confine();
	open_node(&a, (struct options){.caps = REMOTE_CAPS});
	open_remote(&first, NULL);
	open_remote(&second, NULL);
	exchange_with(&first, MIB);
	size_t pinned = process_memory("VmPin:");
	limit_locked_memory(pinned);
	exchange_with(&second, 8);
	cr_assert_lt(process_memory("VmPin:"), pinned);
}

Test(adapter, changed_credentials_are_named_and_not_taken_for_another_job)
{
	open_strangers((struct options){0});
	confine();
	use_default_log_level();
	OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
	expect_error(a.tx, FI_EPERM);
	cr_assert(LOGGED("changed its user or capabilities") && !LOGGED("another job"));
}

Test(adapter, all_that_the_device_takes_inline_is_used)
{
	open_pair((struct options){0});
	EXPECT_RESULT(STRICT(inline_limit)(), on_strict_profile("bnxt") ? 96 : 220);
}

static void expect_relaxed(const char *setting, bool for_pools, bool for_writes_of_peers)
{
	struct fid_mr *region;

	setenv("FI_WEFT_VERBS_RELAXED_ORDERING", setting, 1);
	open_pair((struct options){.caps = FI_MSG | FI_TAGGED | FI_RMA,
				   .mr_mode = FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED});
	size_t relaxed = STRICT(relaxed_regions)();
	cr_assert_eq(relaxed > 0, for_pools);
	OK(fi_mr_reg(a.domain, blank(MIB), MIB, FI_REMOTE_WRITE, 0, 0, 0, &region, NULL));
	cr_assert_eq(STRICT(relaxed_regions)() > relaxed, for_writes_of_peers);
	OK(fi_close(&region->fid));
	close_all();
}

Test(adapter, ordering_is_relaxed_except_where_peers_write_or_as_set)
{
	expect_relaxed("", true, false);
	expect_relaxed("Yes", true, true);
	expect_relaxed("off", false, false);
}

/* The size of the mappings that a child would not get. */
static size_t withheld_from_children(void)
{
	FILE *mappings = fopen("/proc/self/smaps", "re");
	size_t total = 0, kib = 0;
	char line[512];

	cr_assert(mappings);
	while (fgets(line, sizeof(line), mappings))
		if (!strncmp(line, "Size:", 5))
			kib = strtoul(line + 5, NULL, 10);
		else if (!strncmp(line, "VmFlags:", 8) && strstr(line, " dc"))
			total += kib * KIB;
	fclose(mappings);
	return total;
}

Test(adapter, pinned_pools_are_kept_from_a_fork_only_if_the_kernel_would_not_copy_them)
{
	const struct options by_nic = {.caps = FI_MSG | FI_TAGGED | FI_RMA,
				       .mr_mode =
					       FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED};

	open_pair(by_nic);
	size_t usual = withheld_from_children();
	close_all();
	STRICT(lack_copy_on_fork)();
	open_pair(by_nic);
	EXPECT_RESULT(withheld_from_children() - usual, process_memory("VmPin:"));
}

Test(adapter, datagrams_travel_in_the_partition_of_their_address)
{
	STRICT(use_second_partition)();
	open_pair((struct options){.type = FI_EP_DGRAM});
	expect_transport(a.ep);
}

static int ask_for_dmabufs(bool as_mpi, struct fi_info **info)
{
	struct fi_info *hints =
		hints_for((struct options){.caps = FI_MSG | FI_HMEM, .as_mpi = as_mpi});
	uint32_t version = fi_version() < FI_VERSION(1, 20) ? fi_version() : FI_VERSION(1, 20);
	int status = fi_getinfo(version, NULL, NULL, 0, hints, info);

	fi_freeinfo(hints);
	return status;
}

/* The strict device takes any file for a dma-buf. Before libfabric 1.20 there are none. */
Test(adapter, a_dmabuf_needs_no_vendor_s_library)
{
	bool is_possible = FI_VERSION_GE(fi_version(), FI_VERSION(1, 20));
	struct fi_info *info = NULL;

	EXPECT_RESULT(ask_for_dmabufs(false, &info), -FI_ENODATA);
	setenv("WEFT_STRICT_GPU", "dma-buf", 1);
	EXPECT_RESULT(ask_for_dmabufs(true, &info), -FI_ENODATA);
	EXPECT_RESULT(ask_for_dmabufs(false, &info), is_possible ? 0 : -FI_ENODATA);
	if (!is_possible)
		return;
	open_pair((struct options){.info = info});
	struct mr_dmabuf dmabuf = {memfd_create("dma-buf", 0), 0, 6, NULL};
	struct fi_mr_attr attr = {.mr_iov = (void *)&dmabuf,
				  .iov_count = 1,
				  .access = FI_SEND,
				  .iface = FI_HMEM_ROCR};
	char in[6];

	EXPECT_RESULT(pwrite(dmabuf.fd, "hello", 6, 0), 6);
	EXPECT_RESULT(fi_mr_reg(a.domain, in, 6, FI_SEND, 0, 0, MR_DMABUF, a.regions, NULL),
		      -FI_EBADFLAGS);
	OK(fi_mr_regattr(a.domain, &attr, MR_DMABUF, a.regions));
	OK(fi_recv(b.ep, in, 6, NULL, FI_ADDR_UNSPEC, NULL));
	POST(fi_send(a.ep, NULL, 6, fi_mr_desc(*a.regions), a.peer, NULL));
	expect_entry(b.rx);
	cr_assert_str_eq(in, "hello");
	expect_transport(a.ep);
	close(dmabuf.fd);
	fi_freeinfo(info);
}
