/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs a short job again and again, and has another of weft's allocations fail each time. */
#include <rdma/fi_rma.h>

#include "../support/ledger.h"

SUITE(allocation);

#define LENGTH (100 * KIB)
#define KEY 1

/* Ends the job at its first error. The harness's own functions would end the test. */
#define TRY(call)                          \
	do {                               \
		int status_ = (int)(call); \
		if (status_ < 0)           \
			return status_;    \
	} while (0)

#define OPEN(job, object, call)                                      \
	do {                                                         \
		TRY(call);                                           \
		(job)->opened[(job)->open_count++] = &(object)->fid; \
	} while (0)

/* Two endpoints in one domain: the first sends, and the second receives. */
struct job {
	struct fi_info *info;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *eps[2];
	fi_addr_t addresses[2];
	struct fid *opened[8];
	size_t open_count;
};

static char out[LENGTH], in[LENGTH];

static int add_endpoint(struct job *job, size_t index)
{
	struct fid_ep **ep = &job->eps[index];

	OPEN(job, *ep, fi_endpoint(job->domain, job->info, ep, NULL));
	TRY(fi_ep_bind(*ep, &job->av->fid, 0));
	TRY(fi_ep_bind(*ep, &job->cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(*ep));
	return fi_av_insert(job->av, name_of(&(*ep)->fid).bytes, 1, &job->addresses[index], 0,
			    NULL) == 1
		       ? 0
		       : -FI_ENOMEM;
}

static int set_up(struct job *job, const struct fi_info *hints)
{
	struct fi_cq_attr cq = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_FD};
	struct fid_fabric *fabric;
	struct fid_mr *mr;

	TRY(fi_getinfo(api_version(), NULL, NULL, 0, hints, &job->info));
	OPEN(job, fabric, fi_fabric(job->info->fabric_attr, &fabric, NULL));
	OPEN(job, job->domain, fi_domain(fabric, job->info, &job->domain, NULL));
	OPEN(job, job->av, fi_av_open(job->domain, &(struct fi_av_attr){0}, &job->av, NULL));
	OPEN(job, job->cq, fi_cq_open(job->domain, &cq, &job->cq, NULL));
	OPEN(job, mr, fi_mr_reg(job->domain, out, LENGTH, FI_REMOTE_READ, 0, KEY, 0, &mr, NULL));
	TRY(add_endpoint(job, 0));
	return add_endpoint(job, 1);
}

static int complete(struct job *job, size_t count)
{
	struct fi_cq_entry entry;
	ssize_t status = 0;

	while (count-- && status >= 0)
		AWAIT((status = fi_cq_read(job->cq, &entry, 1)) != -FI_EAGAIN);
	return (int)status;
}

/* A short one arrives before its receive is posted, and only its sender hears if it is not kept. */
static int pass_message(struct job *job, size_t length)
{
	struct fi_msg_tagged message = {
		.msg_iov = &(struct iovec){out, length}, .iov_count = 1, .addr = job->addresses[1]};
	bool is_short = length < LENGTH;

	memset(in, 0, length);
	TRY(fi_tsendmsg(job->eps[0], &message, FI_DELIVERY_COMPLETE));
	TRY(complete(job, is_short));
	TRY(fi_trecv(job->eps[1], in, length, NULL, job->addresses[0], 0, 0, NULL));
	TRY(complete(job, 2 - is_short));
	expect_pattern(in, length, 1);
	return 0;
}

static int work(struct job *job)
{
	TRY(pass_message(job, 8));
	TRY(pass_message(job, LENGTH));
	memset(in, 0, LENGTH);
	TRY(fi_read(job->eps[0], in, LENGTH, NULL, job->addresses[1], 0, KEY, NULL));
	TRY(complete(job, 1));
	expect_pattern(in, LENGTH, 1);
	return 0;
}

static void end_job(struct job *job)
{
	while (job->open_count)
		OK(fi_close(job->opened[--job->open_count]));
	fi_freeinfo(job->info);
}

static int run_job(const struct fi_info *hints)
{
	struct job job = {0};
	int status = set_up(&job, hints);

	if (!status)
		status = work(&job);
	end_job(&job);
	return status;
}

static void run_undisturbed(const struct fi_info *hints)
{
	struct job job = {0};

	OK(set_up(&job, hints));
	OK(work(&job));
	for (size_t i = 0; i < COUNT(job.eps); i++)
		expect_connections(job.eps[i], 1);
	end_job(&job);
}

Test(allocation, any_one_that_fails_gives_an_error_or_does_no_harm_and_leaks_nothing)
{
	struct fi_info *hints =
		hints_for((struct options){.caps = FI_TAGGED | FI_RMA | FI_DIRECTED_RECV});
	unsigned nth = 0, errors = 0;
	size_t descriptors;

	fill(out, LENGTH, 1);
	/* The libraries keep some descriptors from their first use on. */
	run_undisturbed(hints);
	descriptors = open_descriptors();
	open_ledger();
	while (!allocations_to_failure()) {
		fail_allocation(++nth);
		errors += run_job(hints) != 0;
		cr_assert(
			!ledger_bytes() && open_descriptors() == descriptors && !bug_reported(),
			"the failure of allocation %u leaves %zu bytes, and %zu descriptors of %zu",
			nth, ledger_bytes(), open_descriptors(), descriptors);
	}
	fail_allocation(0);
	cr_assert_gt(errors, 10, "only %u of %u failures were felt", errors, nth);
	fi_freeinfo(hints);
}
