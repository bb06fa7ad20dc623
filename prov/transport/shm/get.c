/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copies straight out of another process's buffers. Nothing ever writes into another process.
 *
 * Whether the kernel allows that depends on Yama, seccomp and namespaces, so each lane finds out by
 * trying. Every copy also reads the peer's token, because a process id can come to mean another
 * process.
 */
#include <sys/uio.h>
#include <unistd.h>

#include "internal.h"

/* One system call moves just under 2 GiB. */
#define MAX_COPY (1024 * WEFT_MIB)

static void copy_within_process(const struct weft_iov *to, const struct weft_iov *from)
{
	size_t offset = 0;

	for (size_t i = 0; i < from->count; offset += from->iov[i++].iov_len)
		weft_iov_write(to, offset, from->iov[i].iov_base, from->iov[i].iov_len);
}

static bool read_with_token(const struct weft_shm_lane *lane, const struct weft_iov *here,
			    const struct weft_iov *there)
{
	uint64_t token = ~lane->peer_token;
	struct iovec local[WEFT_IOV_LIMIT + 1], remote[WEFT_IOV_LIMIT + 1];

	local[0] = (struct iovec){&token, sizeof(token)};
	remote[0] = (struct iovec){(void *)(uintptr_t)lane->peer_token_address, sizeof(token)};
	memcpy(local + 1, here->iov, here->count * sizeof(*local));
	memcpy(remote + 1, there->iov, there->count * sizeof(*remote));
	return process_vm_readv(lane->peer_pid, local, here->count + 1, remote, there->count + 1,
				0) == (ssize_t)(sizeof(token) + here->length) &&
	       token == lane->peer_token;
}

static bool copy_across(const struct weft_shm_lane *lane, const struct weft_iov *here,
			const struct weft_iov *there)
{
	for (size_t done = 0; done < here->length; done += MAX_COPY) {
		struct weft_iov local, remote;

		weft_iov_slice(here, done, MAX_COPY, &local);
		weft_iov_slice(there, done, MAX_COPY, &remote);
		errno = ESRCH;
		if (!read_with_token(lane, &local, &remote))
			return false;
	}
	return true;
}

void weft_shm_revoke(struct weft_lane *lane)
{
	/* Pairs with the fence in buffers_are_in_doubt: it is visible before the buffer is reused.
	 */
	atomic_fetch_add(&weft_shm_lane(lane)->out.ring->revocations, 1);
}

void weft_shm_note_revocation(struct weft_lane *lane)
{
	weft_shm_lane(lane)->revocations_noted++;
}

static bool buffers_are_in_doubt(const struct weft_shm_lane *lane)
{
	const struct weft_ring *ring = lane->in.ring;

	/* Pairs with weft_shm_close and weft_shm_revoke: if we copied reused memory, we see why. */
	atomic_thread_fence(memory_order_acquire);
	return weft_ring_is_closed(ring) ||
	       atomic_load_explicit(&ring->revocations, memory_order_relaxed) !=
		       lane->revocations_noted;
}

/* A process cannot open its own handles, and has no need to. */
static int start_from_device(struct weft_shm_lane *lane, const struct weft_rdma *rdma,
			     size_t offset)
{
	const struct iovec *piece = rdma->remote->pieces.iov;
	struct weft_iov here;

	weft_iov_slice(rdma->local, offset, rdma->length - offset, &here);
	if (!here.on_device || buffers_are_in_doubt(lane))
		return -FI_EOPNOTSUPP;
	const char *there = lane->lane.is_loop || lane->peer_pid == getpid()
				    ? piece->iov_base
				    : weft_ipc_reach(rdma->copy, &lane->ipc, rdma->hmem, &here,
						     &rdma->remote->ipc, piece);
	return there ? weft_dma_start_fill(rdma->hmem, &rdma->copy->dma, &here, there + offset)
		     : -FI_EOPNOTSUPP;
}

static int get_from_device(struct weft_shm_lane *lane, const struct weft_rdma *rdma, size_t offset)
{
	int status = rdma->copy->dma.event ? 0 : start_from_device(lane, rdma, offset);
	int ending = weft_ipc_end(rdma->copy, rdma->hmem, false);

	if (status || ending)
		return status ? status : ending;
	return buffers_are_in_doubt(lane) ? -FI_ESHUTDOWN : 0;
}

static void show_copying(const struct weft_shm_lane *lane, bool is_copying)
{
	atomic_store_explicit(&lane->shm->segment->is_copying, is_copying, memory_order_relaxed);
}

int weft_shm_get(struct weft_lane *generic, const struct weft_rdma *rdma, size_t offset)
{
	struct weft_shm_lane *lane = weft_shm_lane(generic);
	struct weft_iov here, there;

	if (rdma->remote->is_ipc)
		return get_from_device(lane, rdma, offset);
	if (!lane->direct_copy || buffers_are_in_doubt(lane))
		return -FI_EOPNOTSUPP;
	weft_iov_slice(rdma->local, offset, rdma->length - offset, &here);
	weft_iov_slice(&rdma->remote->pieces, offset, rdma->length - offset, &there);
	if (generic->is_loop) {
		copy_within_process(&here, &there);
		return 0;
	}
	show_copying(lane, true);
	bool copied = copy_across(lane, &here, &there);
	show_copying(lane, false);
	if (buffers_are_in_doubt(lane))
		return -FI_ESHUTDOWN;
	if (copied)
		return 0;
	weft_info(FI_LOG_EP_DATA, "no direct copies with process %d (%s); using the ring",
		  lane->peer_pid, strerror(errno));
	lane->direct_copy = false;
	return -FI_EOPNOTSUPP;
}
