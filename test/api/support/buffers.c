/* SPDX-License-Identifier: BSD-2-Clause */
#include "buffers.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/shm.h>

#include "ledger.h"
#include "strict.h"

/* Node b's side of every transfer. It is registered for good, and so takes no place in a cache. */
static char *far_buffer;
static void *far_descriptor;
static size_t pinned_before;
static unsigned seed;

/* A break may grow a pool for a while, which must not count as what is always pinned. */
static void allow_breaks(bool are_allowed)
{
	const char *posts = getenv("WEFT_STRICT_BREAK");

	if (posts)
		STRICT(break_at_random)(are_allowed ? strtoul(posts, NULL, 10) : 0);
}

void open_warm_pair(struct options options)
{
	/* The cache keeps no System V segment. It stays, so that no other buffer gets its address.
	 */
	int segment = shmget(IPC_PRIVATE, BUFFER_SIZE, 0600);
	char *uncached = shmat(segment, NULL, 0);

	OK(shmctl(segment, IPC_RMID, NULL));
	options.mr_mode = FI_MR_ALLOCATED;
	setenv("FI_WEFT_FOLLOW_REGIONS", "no", 0);
	allow_breaks(false);
	open_route(RDM_CALLER_KEYS, options);
	far_buffer = blank(BUFFER_SIZE);
	far_descriptor =
		fi_mr_desc(register_memory(&b, far_buffer, BUFFER_SIZE, FI_SEND | FI_RECV));
	use_both_ways(uncached);
	pinned_before = process_memory("VmPin:");
	allow_breaks(true);
}

size_t pinned(void)
{
	return process_memory("VmPin:") - pinned_before;
}

void await_pinned(size_t bytes)
{
	for (uint64_t deadline = now_ms() + PATIENCE_MS; pinned() != bytes; drive_all())
		cr_assert(now_ms() < deadline, "%zd bytes stay pinned, not %zu", pinned(), bytes);
}

char *map_pages(void *address, size_t length)
{
	char *pages = mmap(address, length, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	cr_assert_neq(pages, MAP_FAILED);
	return pages;
}

static void finish_transfer(struct node *sender, struct node *receiver, const void *from,
			    const void *to, size_t length)
{
	cr_assert_eq(expect_entry(receiver->rx).len, length);
	expect_entry(sender->tx);
	cr_assert(!memcmp(from, to, length), "the receiver does not see what the sender does");
}

void transfer(const void *from, void *to, size_t length)
{
	OK(fi_recv(b.ep, to, length, to == far_buffer ? far_descriptor : NULL, FI_ADDR_UNSPEC,
		   NULL));
	OK(fi_send(a.ep, from, length, NULL, a.peer, NULL));
	finish_transfer(&a, &b, from, to, length);
}

void send_from(const char *buffer)
{
	fill(far_buffer, BUFFER_SIZE, ++seed);
	transfer(buffer, far_buffer, BUFFER_SIZE);
}

void receive_into(char *buffer)
{
	fill(far_buffer, BUFFER_SIZE, ++seed);
	OK(fi_recv(a.ep, buffer, BUFFER_SIZE, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_send(b.ep, far_buffer, BUFFER_SIZE, far_descriptor, b.peer, NULL));
	finish_transfer(&b, &a, far_buffer, buffer, BUFFER_SIZE);
}

void use_both_ways(char *buffer)
{
	fill(buffer, BUFFER_SIZE, ++seed);
	send_from(buffer);
	receive_into(buffer);
}

static int ioctl_without_write_protection(int fd, unsigned long request, void *argument)
{
	struct uffdio_api *api = argument;
	const struct uffdio_register *registration = argument;

	if (request == UFFDIO_REGISTER)
		cr_assert_eq(registration->mode, UFFDIO_REGISTER_MODE_MISSING);
	int status = ioctl(fd, request, argument);
	if (request == UFFDIO_API)
		api->features &= ~(uint64_t)UFFD_FEATURE_PAGEFAULT_FLAG_WP;
	return status;
}

void hide_write_protection(void)
{
	redirect("ioctl", ioctl_without_write_protection);
}
