/* SPDX-License-Identifier: BSD-2-Clause */
/* Waits for completions. */
#include <time.h>

#include "harness.h"

#define MARKER_TAG 0xa77a1ed
#define UNRECEIVED_TAG 0x511e9ce

uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void drive_for_ms(uint64_t duration)
{
	for (uint64_t end = now_ms() + duration; now_ms() < end;)
		drive_all();
}

struct fi_cq_tagged_entry expect_entry_from(struct fid_cq *cq, fi_addr_t *source)
{
	struct fi_cq_tagged_entry entry = {0};
	struct fi_cq_err_entry error = {0};
	ssize_t count;

	AWAIT((count = fi_cq_readfrom(cq, &entry, 1, source)) != -FI_EAGAIN);
	if (count == -FI_EAVAIL)
		fi_cq_readerr(cq, &error, 0);
	cr_assert_eq(count, 1, "an operation failed: %s; %s", fi_strerror(error.err),
		     fi_cq_strerror(cq, error.prov_errno, NULL, NULL, 0));
	return entry;
}

struct fi_cq_tagged_entry expect_entry(struct fid_cq *cq)
{
	fi_addr_t source;

	return expect_entry_from(cq, &source);
}

void expect_entries(struct fid_cq *cq, size_t count)
{
	while (count--)
		expect_entry(cq);
}

struct fi_cq_err_entry expect_error(struct fid_cq *cq, int error)
{
	struct fi_cq_err_entry failure = {0};
	struct fi_cq_tagged_entry entry;
	ssize_t count;

	AWAIT((count = fi_cq_read(cq, &entry, 1)) != -FI_EAGAIN);
	EXPECT_RESULT(count, -FI_EAVAIL);
	EXPECT_RESULT(fi_cq_readerr(cq, &failure, 0), 1);
	cr_assert_eq(failure.err, error, "the error is \"%s\", not \"%s\"",
		     fi_strerror(failure.err), fi_strerror(error));
	return failure;
}

void expect_no_entry(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;

	EXPECT_RESULT(fi_cq_read(cq, &entry, 1), -FI_EAGAIN);
}

void expect_marker_next(struct fid_ep *ep, fi_addr_t peer, struct fid_cq *cq, uint64_t level)
{
	struct fi_msg_tagged marker = {.addr = peer, .tag = UNRECEIVED_TAG, .context = &marker};

	/* What is already due, such as a triggered operation, must start before the marker. */
	drive_all();
	POST(fi_tsendmsg(ep, &marker, level | FI_COMPLETION));
	cr_assert_eq(expect_entry(cq).op_context, &marker, "another operation completed first");
	expect_no_entry(cq);
}

void expect_tx_silence(struct node *node)
{
	expect_marker_next(node->ep, node->peer, node->tx, FI_DELIVERY_COMPLETE);
}

void expect_rx_silence(struct node *from, struct node *to)
{
	drive_all();
	await_arrival(from, to);
	expect_no_entry(to->rx);
}

/* Messages stay in order, so one more that is seen to arrive vouches for all before it. */
void await_arrival(struct node *from, struct node *to)
{
	char marker = 0;

	OK(fi_trecvmsg(to->ep,
		       &(struct fi_msg_tagged){.msg_iov = &(struct iovec){&marker, 1},
					       .iov_count = 1,
					       .addr = FI_ADDR_UNSPEC,
					       .tag = MARKER_TAG},
		       FI_COMPLETION));
	POST(fi_tinject(from->ep, "!", 1, from->peer, MARKER_TAG));
	cr_assert_eq(expect_entry(to->rx).tag, MARKER_TAG, "another receive completed first");
}
