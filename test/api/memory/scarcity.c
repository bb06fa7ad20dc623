/* SPDX-License-Identifier: BSD-2-Clause */
/* A process that runs out of descriptors, of memory, or of memory that it may pin. */
#include <fcntl.h>
#include <sys/resource.h>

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
