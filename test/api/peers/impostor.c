/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Peers that break the protocol. The impostor is a real node, b, whose private data or ring the
 * test alters on its way out. Node a must end that connection, say why, and go on serving others.
 */
#include <sys/mman.h>
#include <sys/syscall.h>

#include "../support/ledger.h"
#include "../support/remote.h"
#include "../support/tap.h"

SUITE(impostor);

static size_t altered_byte;
static bool altering;

static void alter(struct hello *hello)
{
	((uint8_t *)hello)[altered_byte] += altering;
	altering = false;
}

static struct node honest;

static void open_cast(void)
{
	open_strangers((struct options){.caps = REMOTE_CAPS});
	open_node(&honest, (struct options){0});
	honest.peer = introduce(&honest, &a);
	await_arrival(&honest, &a);
}

static void expect_refusal(size_t byte, const char *message)
{
	tap_hellos(alter);
	open_cast();
	altered_byte = byte;
	altering = true;
	OK(fi_send(b.ep, NULL, 0, NULL, b.peer, NULL));
	expect_error(b.tx, FI_ENOPROTOOPT);
	cr_assert(LOGGED(message));
	await_arrival(&honest, &a);
	EXPECT_RESULT(stats_of(b.ep).connection_errors, 1);
	expect_connections(a.ep, 1);
	expect_connections(honest.ep, 1);
	exchange_with_b(8);
}

Test(impostor, with_another_wire_version_is_refused_with_a_message)
{
	expect_refusal(2, "it speaks wire version 15, and we speak 14");
}

Test(impostor, with_another_protocol_is_refused_with_a_message)
{
	expect_refusal(0, "does not speak weft's protocol");
}

/* A packet's type lies 8 bytes before its tag, which is odd enough to be found by. */
#define ODD_TAG 0x7a67a67a67a67a67
#define TYPE_BEFORE_TAG 8
#define NO_SUCH_TYPE 99

/* Packets wait in rings and in pools, which are all that weft maps writable. */
static struct iovec mappings[64];
static size_t mapping_count;

static void *remembered_mmap(void *address, size_t size, int access, int flags, int fd,
			     off_t offset)
{
	void *pages = mmap(address, size, access, flags, fd, offset);

	if (pages != MAP_FAILED && mapping_count < COUNT(mappings))
		mappings[mapping_count++] = (struct iovec){pages, size};
	return pages;
}

static int remembered_munmap(void *address, size_t size)
{
	for (size_t i = 0; i < mapping_count; i++)
		if (mappings[i].iov_base == address)
			mappings[i] = mappings[--mapping_count];
	return munmap(address, size);
}

/* The search passes over free entries, which are poisoned for AddressSanitizer. */
__attribute__((no_sanitize_address)) static size_t spoil_packets(void)
{
	size_t spoiled = 0;

	for (size_t i = 0; i < mapping_count; i++) {
		uint64_t *words = mappings[i].iov_base;

		for (size_t word = 1; word < mappings[i].iov_len / sizeof(*words); word++) {
			if (words[word] == ODD_TAG) {
				((char *)&words[word])[-TYPE_BEFORE_TAG] = NO_SUCH_TYPE;
				spoiled++;
			}
		}
	}
	return spoiled;
}

/* A socket's packets wait in the kernel, so they are spoiled on their way there. */
static long spoiling_syscall(long number, long fd, long bytes, long length, long flags, long fifth,
			     long sixth)
{
	char *copy = number == SYS_sendto
			     ? memcpy(host_blank((size_t)length), (void *)bytes, (size_t)length)
			     : NULL;
	char *tag =
		copy ? memmem(copy, (size_t)length, &(uint64_t){ODD_TAG}, sizeof(uint64_t)) : NULL;

	if (tag)
		tag[-TYPE_BEFORE_TAG] = NO_SUCH_TYPE;
	return syscall(number, fd, tag ? (long)copy : bytes, length, flags, fifth, sixth);
}

static void expect_word_of_gap(struct fid_cq *senders, struct fid_cq *receivers)
{
	cr_assert_null(expect_error(senders, FI_ECONNABORTED).op_context);
	cr_assert_null(expect_error(receivers, FI_ECONNABORTED).op_context);
}

Test(impostor, with_a_malformed_packet_loses_only_its_own_connection)
{
	as_if_stopped();
	redirect("mmap", remembered_mmap);
	redirect("munmap", remembered_munmap);
	open_cast();
	exchange_with_b(8);
	OK(fi_trecv(a.ep, NULL, 0, NULL, a.peer, 1, 0, &b));
	/* Nothing matches this, so it ends when b learns that the connection has. */
	OK(fi_sendmsg(b.ep, &(struct fi_msg){.addr = b.peer, .context = &a}, FI_MATCH_COMPLETE));
	await_arrival(&b, &a);
	a.paused = true;
	if (over_tcp())
		redirect("syscall", spoiling_syscall);
	OK(fi_tinject(b.ep, NULL, 0, b.peer, ODD_TAG));
	drive_for_ms(100);
	AWAIT(over_tcp() || spoil_packets());
	a.paused = false;
	cr_assert_eq(expect_error(a.rx, FI_EIO).op_context, &b);
	EXPECT_RESULT(LOGGED("malformed", "type 99"), 1);
	/* Over a network, b also learns that a lives, and so may have matched it. */
	cr_assert_eq(expect_error(b.tx, over_shm() ? FI_ECONNRESET : FI_ECONNABORTED).op_context,
		     &a);
	EXPECT_RESULT(stats_of(a.ep).connection_errors, 1);
	if (!over_shm())
		expect_word_of_gap(b.tx, a.rx);
	/* Nor does a know whether its own last messages have arrived, unless a read has shown it.
	 */
	if (on_soft_iwarp() ? fi_cq_read(a.tx, NULL, 0) == -FI_EAVAIL : over_verbs())
		expect_word_of_gap(a.tx, b.rx);
	await_arrival(&honest, &a);
	expect_connections(honest.ep, 1);
	exchange_with_b(8);
}
