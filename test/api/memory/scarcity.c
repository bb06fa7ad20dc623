/* SPDX-License-Identifier: BSD-2-Clause */
/* A process that runs out of descriptors, of memory, or of memory that it may pin. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>

#include "../support/buffers.h"
#include "../support/ledger.h"
#include "../support/remote.h"

SUITE(scarcity);

#define FEW_DESCRIPTORS 128

static int hoard[FEW_DESCRIPTORS];
static size_t hoarded;

static void take_all_descriptors(void)
{
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){FEW_DESCRIPTORS, FEW_DESCRIPTORS}));
	while ((hoard[hoarded] = open("/dev/null", O_RDONLY)) >= 0)
		hoarded++;
}

static void give_back(size_t count)
{
	while (count--)
		close(hoard[--hoarded]);
}

static int open_and_close_an_endpoint(void)
{
	struct fid_domain *domain;
	struct fid_ep *ep;
	int status = fi_domain(a.fabric, a.info, &domain, NULL);

	if (status)
		return status;
	status = fi_endpoint(domain, a.info, &ep, NULL);
	if (!status)
		OK(fi_close(&ep->fid));
	OK(fi_close(&domain->fid));
	return status;
}

Test(scarcity, opening_with_too_few_descriptors_fails_and_leaks_none)
{
	size_t before, spare = 0;
	int status;

	open_node(&a, (struct options){0});
	before = open_descriptors();
	take_all_descriptors();
	for (; (status = open_and_close_an_endpoint()); spare++) {
		EXPECT_RESULT(status, -FI_EMFILE);
		give_back(1);
	}
	give_back(hoarded);
	cr_assert(spare && open_descriptors() == before);
}

/* Waits for a's one send, and returns its error or 0. */
static int outcome_of_send(void)
{
	struct fi_cq_err_entry error = {0};
	struct fi_cq_tagged_entry entry;
	ssize_t count;

	AWAIT((count = fi_cq_read(a.tx, &entry, 1)) != -FI_EAGAIN);
	if (count != 1)
		EXPECT_RESULT(fi_cq_readerr(a.tx, &error, 0), 1);
	return error.err;
}

/* Starts with no descriptor to spare, and frees one after each send that fails. */
static size_t failures_until_a_send_works(void)
{
	size_t failures = 0;

	open_strangers((struct options){0});
	take_all_descriptors();
	for (;; failures++, give_back(1)) {
		OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
		if (!outcome_of_send())
			break;
	}
	give_back(hoarded);
	exchange_with_b(MIB);
	return failures;
}

Test(scarcity, over_shm_a_send_with_too_few_descriptors_fails_and_works_once_there_are_enough)
{
	setenv("FI_WEFT_TIMEOUT", "100ms", 1);
	cr_assert_gt(failures_until_a_send_works(), 0);
	cr_assert(LOGGED("ulimit -n"));
}

Test(scarcity, over_verbs_a_lane_takes_no_descriptor)
{
	setenv("FI_WEFT_TIMEOUT", "10s", 1);
	EXPECT_RESULT(failures_until_a_send_works(), 0);
}

Test(scarcity, a_connect_whose_first_attach_fails_is_made_again)
{
	unsigned left = 3;

	/* An agent's allocations would count too, and so would those for a knock. */
	as_if_stopped();
	setenv("FI_WEFT_ADMIT_ALL", "yes", 1);
	open_ledger();
	open_strangers((struct options){0});
	OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
	/* Past the connreq and the peer, b allocates for the lane. Only b's allocations count. */
	b.paused = true;
	AWAIT((fail_allocation(left), fi_cq_read(b.rx, NULL, 0), left = allocations_to_failure(),
	       fail_allocation(0), !left));
	b.paused = false;
	expect_entry(a.tx);
	exchange_with_b(MIB);
}

Test(scarcity, over_shm_64_kib_of_locked_memory_is_enough)
{
	become_unprivileged(64 * KIB);
	open_strangers((struct options){0});
	exchange_with_b(MIB);
}

Test(scarcity, over_verbs_64_kib_of_locked_memory_gives_an_error_that_names_the_limit_and_the_cure)
{
	become_unprivileged(64 * KIB);
	open_strangers((struct options){0});
	OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
	EXPECT_RESULT(outcome_of_send(), FI_ENOMEM);
	cr_assert(LOGGED("locked-memory limit of 64 KiB; raise ulimit -l"));
}

static void *send_soon(void *unused)
{
	usleep(100000);
	OK(fi_inject(a.ep, NULL, 0, a.peer));
	return unused;
}

static void expect_to_sleep_without_descriptors(enum fi_wait_obj wait)
{
	struct fi_cq_tagged_entry entry;
	pthread_t sender;

	open_pair((struct options){.wait = wait, .counters = true});
	take_all_descriptors();
	EXPECT_RESULT(fi_cq_sread(b.rx, &entry, 1, NULL, 20), -FI_EAGAIN);
	EXPECT_RESULT(fi_cntr_wait(b.received, 1, 20), -FI_ETIMEDOUT);
	OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	OK(pthread_create(&sender, NULL, send_soon, NULL));
	EXPECT_RESULT(fi_cq_sread(b.rx, &entry, 1, NULL, PATIENCE_MS), 1);
	OK(pthread_join(sender, NULL));
	give_back(hoarded);
	close_all();
}

Test(scarcity, an_open_queue_needs_no_further_descriptor_to_sleep)
{
	expect_to_sleep_without_descriptors(FI_WAIT_UNSPEC);
	expect_to_sleep_without_descriptors(FI_WAIT_FD);
	expect_to_sleep_without_descriptors(FI_WAIT_SET);
}

/* Far more than a lane holds. Returns how many were accepted. */
static size_t inject_to_a_paused_peer(void)
{
	size_t accepted = 0;

	a.paused = b.paused = true;
	while (accepted < 100 && !fi_inject(a.ep, patterned(SHORT_LENGTH, 1), SHORT_LENGTH, a.peer))
		accepted++;
	b.paused = false;
	return accepted;
}

static void expect_injects(size_t count)
{
	void *in = blank(SHORT_LENGTH);

	while (count--) {
		OK(fi_recv(b.ep, in, SHORT_LENGTH, NULL, FI_ADDR_UNSPEC, NULL));
		expect_entry(b.rx);
		expect_pattern(in, SHORT_LENGTH, 1);
	}
}

Test(scarcity, nor_do_injects_that_must_leave_without_another_call)
{
	open_pair((struct options){0});
	drive_for_ms(50);
	take_all_descriptors();
	EXPECT_RESULT(inject_to_a_paused_peer(), 100);
	expect_injects(100);
	give_back(hoarded);
}

static int have_no_thread(void)
{
	return EAGAIN;
}

Test(scarcity, a_domain_that_cannot_start_the_agent_says_so_and_can_be_opened_later)
{
	struct fid_fabric *fabric;
	struct fid_domain *domain;

	open_node(&a, (struct options){0});
	struct fi_info *info = fi_dupinfo(a.info);
	close_all();
	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	void *real = redirect("pthread_create", have_no_thread);
	EXPECT_RESULT(fi_domain(fabric, info, &domain, NULL), -FI_EAGAIN);
	cr_assert(LOGGED("cannot start the thread"));
	redirect("pthread_create", real);
	OK(fi_close(&fabric->fid));
	fi_freeinfo(info);
	open_pair((struct options){0});
	EXPECT_RESULT(inject_to_a_paused_peer(), 100);
	expect_injects(100);
}

Test(scarcity, over_verbs_the_cache_starts_once_there_are_descriptors_again)
{
	char *out = patterned(MIB, 1), *in = blank(MIB);

	open_pair((struct options){0});
	take_all_descriptors();
	transfer(out, in, MIB);
	give_back(hoarded);
	transfer(out, in, MIB);
	transfer(out, in, MIB);
	cr_assert(stats_of(a.ep).cache_hits);
}

Test(scarcity, over_verbs_so_is_a_mapping_disarmed_that_lost_its_last_buffer_meanwhile)
{
	char *pages = map_pages(NULL, 3 * MIB) + MIB;

	OK(mprotect(pages - MIB, MIB, PROT_NONE) || mprotect(pages + MIB, MIB, PROT_NONE));
	open_warm_pair((struct options){0});
	use_both_ways(pages);
	cr_assert(mappings_with_flag(" uw", pages));
	take_all_descriptors();
	OK(madvise(pages, MIB, MADV_DONTNEED));
	drive_for_ms(500);
	give_back(hoarded);
	AWAIT(!mappings_with_flag(" uw", pages));
}

/* Only the list of the host's IPs can tell whether the peer is local, and that takes a socket. */
Test(scarcity, over_shm_an_insertion_that_cannot_place_its_address_fails)
{
	struct sockaddr_in address = {.sin_family = AF_INET,
				      .sin_port = htons(4000),
				      .sin_addr.s_addr = inet_addr("192.0.2.1")};
	int error = 0;

	open_node(&a, (struct options){0});
	take_all_descriptors();
	OK(fi_av_insert(a.av, &address, 1, &a.peer, FI_SYNC_ERR, &error));
	EXPECT_RESULT(error, FI_EMFILE);
	give_back(hoarded);
	EXPECT_RESULT(fi_av_insert(a.av, &address, 1, &a.peer, 0, NULL), 1);
}
