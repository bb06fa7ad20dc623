/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/proto/rdma.h"

#define STALE_NS 1000000
#define MOST_REREADS 3

/* It stands for the request from its start. */
struct transfer {
	struct weft_key_entry entries[WEFT_IOV_LIMIT]; /* The NIC reads into these. */
	struct weft_pending pending;
	struct weft_completion completion;
	struct weft_rma *rma;
	const struct weft_key_table *table;
	void (*fall_back)(struct weft_rma *rma);
	struct weft_mrs mrs;
	size_t entries_posted, bytes_posted;
	uint64_t round; /* In which the entries were asked for. */
	unsigned rereads;
};

static int register_pool_region(void *nic, struct weft_pool_region *region)
{
	struct weft_memory *memory = ((struct weft_backend *)nic)->memory;

	pthread_mutex_lock(&memory->mutex);
	region->context = weft_region_register(memory, nic, region->base, region->size,
					       WEFT_ACCESS_LOCAL_WRITE | WEFT_ACCESS_OWN_PAGES);
	pthread_mutex_unlock(&memory->mutex);
	return region->context ? 0 : -FI_ENOMEM;
}

static void deregister_pool_region(WEFT_UNUSED void *nic, struct weft_pool_region *region)
{
	weft_mrs_release(&(struct weft_mrs){1, {region->context}});
}

void weft_rdma_init_pool(struct weft_pool *pool, struct weft_backend *nic,
			 struct weft_trimmer *trimmer)
{
	weft_pool_init(pool, &(struct weft_pool_attr){.name = "RDMA transfers",
						      .entry_size = sizeof(struct transfer),
						      .region_entries = 64,
						      .region_added = register_pool_region,
						      .region_released = deregister_pool_region,
						      .context = nic,
						      .trimmer = trimmer});
}

/* An endpoint that counts what peers do, or forbids some of it, must see every operation. */
void weft_rdma_on_up(struct weft_conn *conn)
{
	const struct weft_base_ep *ep = weft_conn_ep(conn);
	struct weft_header header = {.type = WEFT_KEY_TABLE, .second = ep->attr.remote_access};

	if (!weft_lane_ops(conn->lane)->put || !ep->attr.remote_access || ep->report.remote_reads ||
	    ep->report.remote_writes ||
	    (ep->keys->auth_key && ep->keys->auth_key != ep->attr.job_key))
		return;
	const struct weft_region *table = weft_keys_table(ep->keys);
	if (!table)
		return;
	header.word = weft_region_remote_key(table, weft_conn_caps(conn)->backend);
	header.first = (uintptr_t)table->base;
	weft_conn_control(conn, &header, NULL);
}

bool weft_rdma_on_key_table(struct weft_conn *conn, struct weft_key_table *table,
			    const struct weft_header *header)
{
	if (!weft_lane_ops(conn->lane)->put)
		return false;
	*table = (struct weft_key_table){header->first, header->word, header->second};
	return true;
}

static uint64_t access_for(const struct weft_rma *rma)
{
	return rma->request.flags & FI_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE;
}

/* Only the target's processor can write a completion entry, or vouch for what precedes a fence. */
bool weft_rdma_is_possible(const struct weft_rma *rma, const struct weft_key_table *table)
{
	return rma->request.buffer.length > WEFT_SHORT_RMA && table->access & access_for(rma) &&
	       !(rma->request.flags & (FI_REMOTE_CQ_DATA | FI_FENCE));
}

/* Gives the request back. */
static struct weft_rma *dispose(struct transfer *transfer)
{
	struct weft_rma *rma = transfer->rma;

	weft_mrs_release(&transfer->mrs);
	weft_list_remove(&transfer->pending.node);
	weft_pool_put(transfer);
	return rma;
}

static void cancel(WEFT_UNUSED struct weft_conn *conn, struct weft_pending *pending,
		   struct weft_failure failure)
{
	weft_complete(
		&dispose(WEFT_CONTAINER(pending, struct transfer, pending))->request.completion,
		failure);
}

static void on_moved(struct weft_completion *completion)
{
	cancel(NULL, &WEFT_CONTAINER(completion, struct transfer, completion)->pending,
	       completion->status);
}

/* Returns false if the lane ran out of room. */
static bool read_entry(struct transfer *transfer, size_t piece)
{
	struct weft_lane *lane = transfer->rma->request.conn->lane;
	size_t size = sizeof(*transfer->entries), offset = 0;
	size_t index = weft_wire_key_index(transfer->rma->targets[piece].key);
	struct weft_remote_buffer remote = {.keys = {transfer->table->key}};
	struct weft_mrs mrs = {1, {weft_pool_region(transfer)->context}};
	struct weft_iov local;

	weft_iov_single(&local, &transfer->entries[piece], size);
	weft_iov_single(&remote.pieces,
			(void *)(uintptr_t)(transfer->table->address + index * size), size);
	return weft_lane_ops(lane)->get(lane, &(struct weft_rdma){&local, &mrs, &remote, size},
					&offset, &transfer->completion) != -FI_EAGAIN;
}

static struct weft_remote_buffer target_buffer(const struct weft_rma *rma)
{
	struct weft_remote_buffer remote = {
		.pieces = {.length = rma->request.buffer.length, .count = rma->header.iov_count}};

	for (size_t i = 0; i < remote.pieces.count; i++) {
		remote.pieces.iov[i] = (struct iovec){(void *)(uintptr_t)rma->targets[i].address,
						      rma->targets[i].length};
		remote.keys[i] = weft_wire_device_key(rma->targets[i].key);
	}
	return remote;
}

/* A write completes when the target's NIC has the data; a read behind it, when the memory has. */
static enum weft_progress move_data(struct weft_conn *conn, struct weft_pending *pending)
{
	struct transfer *transfer = WEFT_CONTAINER(pending, struct transfer, pending);
	const struct weft_request *request = &transfer->rma->request;
	const struct weft_transport *ops = weft_lane_ops(conn->lane);
	struct weft_remote_buffer remote = target_buffer(transfer->rma);
	struct weft_rdma rdma = {&request->buffer, &transfer->mrs, &remote, request->buffer.length};
	size_t *offset = &transfer->bytes_posted;

	/* The peer may have closed the lane by now, and a write to that would be in doubt. */
	if (conn->parking.peer_parks && !(request->flags & FI_READ))
		return WEFT_WAIT;
	if (request->flags & FI_READ
		    ? ops->get(conn->lane, &rdma, offset, &transfer->completion) == -FI_EAGAIN
		    : ops->put(conn->lane, &rdma, offset, &transfer->completion) == -FI_EAGAIN ||
			      !read_entry(transfer, 0))
		return WEFT_NO_ROOM;
	weft_conn_enqueue(conn, WEFT_Q_OUTSTANDING, pending);
	weft_complete(&transfer->completion, WEFT_SUCCESS);
	return WEFT_DONE;
}

static bool is_allowed(const struct transfer *transfer)
{
	const struct weft_rma *rma = transfer->rma;

	for (size_t i = 0; i < rma->header.iov_count; i++) {
		const struct weft_key_entry *entry = &transfer->entries[i];
		const struct weft_rma_iov *piece = &rma->targets[i];

		if (piece->length && (entry->key_digest != weft_wire_key_digest(piece->key) ||
				      !(entry->access & access_for(rma)) ||
				      !weft_rma_iov_within(piece, entry->address, entry->length)))
			return false;
	}
	return true;
}

/* While we did not poll, the region may have closed. A caller that polls rarely must get further in
 * the end. */
static bool may_be_stale(const struct transfer *transfer)
{
	const struct weft_loop *loop = transfer->rma->request.conn->local->cm->loop;

	return transfer->rereads < MOST_REREADS &&
	       ((!transfer->rereads && weft_gauge_read(&loop->rounds) == transfer->round) ||
		weft_clock_ticks() - loop->last_clock > STALE_NS);
}

static void on_entries(struct weft_completion *completion)
{
	struct transfer *transfer = WEFT_CONTAINER(completion, struct transfer, completion);
	void (*fall_back)(struct weft_rma * rma) = transfer->fall_back;
	struct weft_conn *conn = transfer->rma->request.conn;

	if (completion->status.error || !is_allowed(transfer)) {
		fall_back(dispose(transfer));
		return;
	}
	transfer->completion.count = 1;
	if (may_be_stale(transfer)) {
		transfer->rereads++;
		transfer->entries_posted = 0;
	} else {
		transfer->completion.done = on_moved;
		transfer->pending.progress = move_data;
	}
	weft_conn_enqueue(conn, WEFT_Q_RDMA, &transfer->pending);
	weft_conn_schedule(conn);
}

static enum weft_progress read_entries(struct weft_conn *conn, struct weft_pending *pending)
{
	struct transfer *transfer = WEFT_CONTAINER(pending, struct transfer, pending);
	size_t count = transfer->rma->header.iov_count;

	for (size_t *next = &transfer->entries_posted; *next < count; ++*next)
		if (!read_entry(transfer, *next))
			return WEFT_NO_ROOM;
	transfer->round = weft_gauge_read(&conn->local->cm->loop->rounds);
	weft_conn_enqueue(conn, WEFT_Q_OUTSTANDING, pending);
	weft_complete(&transfer->completion, WEFT_SUCCESS);
	return WEFT_DONE;
}

bool weft_rdma_start(struct weft_rma *rma, const struct weft_key_table *table,
		     void (*fall_back)(struct weft_rma *rma))
{
	struct weft_request *request = &rma->request;
	struct weft_conn *conn = request->conn;
	struct transfer *transfer = weft_pool_get(weft_conn_pool(conn, WEFT_POOL_RDMAS));

	if (!transfer)
		return false;
	*transfer = (struct transfer){.pending = {.progress = read_entries, .cancel = cancel},
				      .completion = {.count = 1, .done = on_entries},
				      .rma = rma,
				      .table = table,
				      .fall_back = fall_back};
	weft_list_append(&conn->queues[WEFT_Q_RDMA], &transfer->pending.node);
	if (!weft_mrs_acquire(&transfer->mrs, weft_conn_caps(conn)->backend, &request->buffer,
			      request->buffer.length, &request->descs,
			      request->flags & FI_READ ? WEFT_ACCESS_LOCAL_WRITE : 0,
			      WEFT_REGISTER)) {
		dispose(transfer);
		return false;
	}
	weft_list_remove(&request->pending.node);
	return true;
}
