/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copies straight out of another process's buffers. Nothing ever writes into another process.
 *
 * Whether the kernel allows that depends on Yama, seccomp and namespaces, so each link finds out by
 * trying. Every copy also reads the peer's token, because a process id can come to mean another
 * process.
 */
#include <errno.h>
#include <sys/uio.h>

#include "internal.h"
#include "weft/log.h"

/* One system call moves just under 2 GiB. */
#define MAX_COPY (1024 * WEFT_MIB)

static void copy_within_process(const struct weft_vector *to, const struct weft_vector *from)
{
	size_t offset = 0;

	for (size_t i = 0; i < from->count; offset += from->iov[i++].iov_len)
		weft_vector_write(to, offset, from->iov[i].iov_base, from->iov[i].iov_len);
}

static bool read_with_token(const struct weft_shm_link *link, const struct weft_vector *here,
			    const struct weft_vector *there)
{
	uint64_t token = ~link->peer_token;
	struct iovec local[WEFT_IOV_LIMIT + 1], remote[WEFT_IOV_LIMIT + 1];

	local[0] = (struct iovec){&token, sizeof(token)};
	remote[0] = (struct iovec){(void *)(uintptr_t)link->peer_token_address, sizeof(token)};
	memcpy(local + 1, here->iov, here->count * sizeof(*local));
	memcpy(remote + 1, there->iov, there->count * sizeof(*remote));
	return process_vm_readv(link->peer_pid, local, here->count + 1, remote, there->count + 1,
				0) == (ssize_t)(sizeof(token) + here->length) &&
	       token == link->peer_token;
}

static bool copy_across(struct weft_shm_link *link, const struct weft_vector *here,
			const struct weft_vector *there)
{
	for (size_t done = 0; done < here->length; done += MAX_COPY) {
		struct weft_vector local, remote;

		weft_vector_slice(here, done, MAX_COPY, &local);
		weft_vector_slice(there, done, MAX_COPY, &remote);
		errno = ESRCH;
		if (!read_with_token(link, &local, &remote)) {
			weft_info(FI_LOG_EP_DATA,
				  "no direct copies with process %d (%s); using the ring",
				  link->peer_pid, strerror(errno));
			link->direct_copy = false;
			return false;
		}
	}
	return true;
}

bool weft_shm_read(struct weft_shm_link *link, const struct weft_vector *here,
		   const struct weft_vector *there)
{
	if (weft_shm_is_loop(link)) {
		copy_within_process(here, there);
		return true;
	}
	if (!copy_across(link, here, there))
		return false;
	/*
	 * Pairs with the exchange in weft_shm_hang_up: if we copied reused memory, we see `closed`.
	 */
	atomic_thread_fence(memory_order_acquire);
	return !atomic_load_explicit(&link->in.ring->closed, memory_order_relaxed);
}
