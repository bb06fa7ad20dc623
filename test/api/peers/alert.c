/* SPDX-License-Identifier: BSD-2-Clause */
/* Faults that end a job: what its user reads in the log, and what an MPI is given. */
#include "../support/harness.h"

SUITE(alert);

static void open_as_mpi(struct node *node, const char *job_key)
{
	setenv("FI_WEFT_JOB_KEY", job_key, 1);
	open_domain(node, (struct options){.selective = true, .as_mpi = true});
	node->info->rx_attr->op_flags = FI_COMPLETION;
	open_endpoint(node, NULL);
}

Test(alert, a_healthy_job_is_silent)
{
	use_default_log_level();
	setenv("FI_WEFT_JOB_KEY", "our job", 1);
	FOR_RELIABLE_PAIRS() {
		await_arrival(&a, &b);
		OK(fi_recv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &a));
		OK(fi_cancel(&a.ep->fid, &a));
		expect_error(a.rx, FI_ECANCELED);
	}
	EXPECT_RESULT(LOGGED(""), 0);
}

Test(alert, both_sides_name_a_wrong_key_once)
{
	use_default_log_level();
	open_node(&a, (struct options){.auth_key = "our job"});
	open_node(&b, (struct options){0});
	a.peer = introduce(&a, &b);
	for (int i = 0; i < 3; i++) {
		OK(fi_send(a.ep, NULL, 0, NULL, a.peer, &a));
		expect_error(a.tx, FI_EACCES);
	}
	EXPECT_RESULT(LOGGED("refusing a request", "FI_WEFT_JOB_KEY"), 1);
	EXPECT_RESULT(LOGGED("communication with", "FI_WEFT_JOB_KEY"), 1);
}

Test(alert, an_mpi_gets_no_error_entry_without_a_context)
{
	struct fi_cq_tagged_entry entry;
	ssize_t result;

	use_default_log_level();
	setenv("FI_WEFT_TIMEOUT", "200ms", 1);
	open_as_mpi(&a, "");
	open_as_mpi(&b, "");
	a.peer = introduce(&a, &b);
	close_node(&b);
	OK(fi_tinject(a.ep, "lost", 5, a.peer, 1));
	OK(fi_tsend(a.ep, "lost", 5, NULL, a.peer, 1, &a));
	AWAIT((result = fi_cq_read(a.tx, &entry, 1)) != -FI_EAGAIN);
	EXPECT_RESULT(result, -FI_ECONNREFUSED);
	cr_assert_eq(expect_error(a.tx, FI_ECONNREFUSED).op_context, &a);
	EXPECT_RESULT(LOGGED("nobody answered", "FI_WEFT_TIMEOUT"), 1);
}

Test(alert, an_mpi_cannot_insert_a_name_of_another_job)
{
	static struct node strangers[2];
	fi_addr_t index;

	use_default_log_level();
	open_as_mpi(&a, "our job");
	open_as_mpi(&b, "our job");
	open_as_mpi(&strangers[0], "another job");
	open_as_mpi(&strangers[1], "");
	struct name name = name_of(&a.ep->fid);
	for (size_t i = 0; i < COUNT(strangers); i++)
		EXPECT_RESULT(fi_av_insert(strangers[i].av, name.bytes, 1, &index, 0, NULL),
			      -FI_EACCES);
	EXPECT_RESULT(LOGGED("refusing the address", "FI_WEFT_JOB_KEY"), 1);
	b.peer = insert_name(&b, name);
	await_arrival(&b, &a);
	expect_transport(a.ep);
}
