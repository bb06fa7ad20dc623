/* SPDX-License-Identifier: BSD-2-Clause */
/* Datagram endpoints. */
#include "../support/harness.h"

SUITE(datagram);

Test(datagram, every_length_up_to_the_limit_arrives)
{
	size_t limit;

	open_pair((struct options){.type = FI_EP_DGRAM});
	limit = a.info->ep_attr->max_msg_size;
	for (size_t length = 0; length <= limit; length = length < limit / 3 ? 3 * length + 1
							  : length < limit   ? limit
									     : limit + 1) {
		char *in = blank(limit);
		struct fi_cq_tagged_entry entry;

		OK(fi_recv(b.ep, in, limit, NULL, FI_ADDR_UNSPEC, NULL));
		OK(fi_senddata(a.ep, patterned(length, 1), length, NULL, length, a.peer, NULL));
		expect_entry(a.tx);
		entry = expect_entry(b.rx);
		cr_assert(entry.len == length && entry.data == length);
		expect_pattern(in, length, 1);
	}
	EXPECT_RESULT(fi_send(a.ep, blank(limit + 1), limit + 1, NULL, a.peer, NULL), -FI_EMSGSIZE);
	EXPECT_RESULT(fi_sendmsg(a.ep, &(struct fi_msg){.addr = a.peer}, FI_DELIVERY_COMPLETE),
		      -FI_EBADFLAGS);
	OK(fi_recv(b.ep, blank(2), 2, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_sendmsg(a.ep,
		      &(struct fi_msg){.msg_iov = &(struct iovec){"four", 4},
				       .iov_count = 1,
				       .addr = a.peer},
		      FI_TRANSMIT_COMPLETE));
	expect_entry(a.tx);
	cr_assert_eq(expect_error(b.rx, FI_ETRUNC).olen, 2);
}

Test(datagram, what_exceeds_the_budget_is_dropped_and_the_sender_goes_on)
{
	enum {
		SENT = 100,
		SIZE = 800
	};
	char *in = blank(SIZE), *out = patterned(SIZE, 1);
	struct fi_cq_tagged_entry entry;
	size_t kept = 0;

	setenv("FI_WEFT_UNEXPECTED_LIMIT", "16K", 1);
	open_pair((struct options){.type = FI_EP_DGRAM});
	for (int i = 0; i < SENT; i++) {
		OK(fi_send(a.ep, out, SIZE, NULL, a.peer, NULL));
		expect_entry(a.tx);
		drive_for_ms(1);
	}
	drive_for_ms(200);
	do
		OK(fi_recv(b.ep, in, SIZE, NULL, FI_ADDR_UNSPEC, NULL));
	while (fi_cq_read(b.rx, &entry, 1) == 1 && ++kept);
	cr_assert(kept > 0 && kept <= 16 * KIB / SIZE, "%zu were kept", kept);
	expect_pattern(in, SIZE, 1);
}

Test(datagram, an_endpoint_sends_to_itself)
{
	char in[8];

	open_node(&a, (struct options){.type = FI_EP_DGRAM});
	OK(fi_recv(a.ep, in, sizeof(in), NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_inject(a.ep, "self", 5, introduce(&a, &a)));
	expect_entry(a.rx);
	cr_assert_str_eq(in, "self");
}
