/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues. Every read drives progress; the size asked for is no limit. */
#include <errno.h>

#include "quirks.h"

/* Set in a prov_errno whose error data was written, so that fi_cq_strerror reads no other. */
#define NAMES_PEER 0x100

/*
 * An MPI takes an error entry's context for a request, and crashes on NULL. It does cope with a
 * read that fails, so that is how it gets an anonymous error. MPICH words its message from errno.
 */
static WEFT_NOINLINE ssize_t announce_error(struct weft_cq *cq, size_t count)
{
	struct weft_cq_entry error = cq->ring[cq->head];

	if (!cq->reader_ignores_errors && (!error.anonymous || !cq->reader_needs_contexts))
		return -FI_EAVAIL;
	if (count)
		weft_cq_pop_error(cq, &error);
	/* These would pass for a read that found nothing. */
	int code = error.failure.error;
	errno = code == FI_EAGAIN || code == FI_EINTR || code == FI_ETIMEDOUT ? FI_EIO : code;
	return -errno;
}

WEFT_INLINE ssize_t read_entries(struct weft_cq *cq, void *entries, size_t count,
				 fi_addr_t *sources)
{
	struct weft_worker *worker = weft_home_enter(&cq->home, true);

	/* With nothing queued, what completes now goes straight into the caller's array. */
	cq->direct = (struct weft_cq_sink){entries, sources, count, 0};
	if (cq->count)
		weft_cq_pop(cq, &cq->direct);
	weft_worker_progress_for(worker, cq);
	cq->direct.room = 0;
	ssize_t result = (ssize_t)cq->direct.filled;
	if (!result && !cq->count)
		result = -FI_EAGAIN;
	else if (!result && weft_cq_error_is_next(cq))
		result = announce_error(cq, count);
	weft_worker_leave(worker);
	return result;
}

static ssize_t cq_read(struct fid_cq *cq, void *entries, size_t count)
{
	return read_entries(weft_cq_of(&cq->fid), entries, count, NULL);
}

static ssize_t cq_readfrom(struct fid_cq *cq, void *entries, size_t count, fi_addr_t *sources)
{
	return read_entries(weft_cq_of(&cq->fid), entries, count, sources);
}

/*
 * An error's data is the peer's name, without a secret. A buffer that is too small for it gets
 * nothing. A cancellation has none: programs read those into entries that they have not
 * initialised.
 */
static void write_error_data(struct weft_cq *cq, const struct weft_cq_entry *error,
			     struct fi_cq_err_entry *entry)
{
	bool has_size = FI_VERSION_GE(cq->domain->fabric->fid.api_version, FI_VERSION(1, 5));
	size_t length = 0;

	if (error->peer.family && (error->failure.error != FI_ECANCELED ||
				   error->failure.cause == WEFT_CAUSE_BEHIND_FAILURE)) {
		length = sizeof(cq->last_error_data);
		weft_name_export(&(struct weft_name){.address = error->peer},
				 cq->domain->has_long_names, &cq->last_error_data, &length);
	}
	if (!has_size || !entry->err_data_size || !entry->err_data)
		entry->err_data = length ? &cq->last_error_data : NULL;
	else if (length > entry->err_data_size)
		length = 0;
	else if (length)
		memcpy(entry->err_data, &cq->last_error_data, length);
	if (has_size)
		entry->err_data_size = length;
	if (length)
		entry->prov_errno |= NAMES_PEER;
}

/* libfabric 1.20 appended the source to an error entry; older callers have no room for it. */
static void write_error(struct weft_cq *cq, const struct weft_cq_entry *error,
			struct fi_cq_err_entry *entry)
{
	const size_t source_offset =
		offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(size_t);
	uint32_t version = cq->domain->fabric->fid.api_version;

	entry->op_context = error->entry.op_context;
	entry->flags = error->entry.flags;
	entry->len = error->entry.len;
	entry->buf = error->entry.buf;
	entry->data = error->entry.data;
	entry->tag = error->entry.tag;
	entry->olen = error->overflow;
	entry->err = error->failure.error;
	entry->prov_errno = (int)error->failure.cause;
	write_error_data(cq, error, entry);
	if (FI_VERSION_GE(version, FI_VERSION(1, 20)))
		memcpy((char *)entry + source_offset, &error->source, sizeof(error->source));
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry,
			  WEFT_UNUSED uint64_t flags)
{
	struct weft_cq *cq = weft_cq_of(&fid->fid);
	struct weft_worker *worker = weft_home_enter(&cq->home, false);
	struct weft_cq_entry error;

	bool found = weft_cq_pop_error(cq, &error);
	if (found)
		write_error(cq, &error, entry);
	weft_worker_leave(worker);
	return found ? 1 : -FI_EAGAIN;
}

struct blocking_read {
	struct weft_cq *cq;
	void *entries;
	size_t count;
	fi_addr_t *sources;
	unsigned signals_before;
};

/* A signal ends every read that is under way, or else the next one. */
static bool take_signal(struct weft_cq *cq, unsigned signals_before)
{
	unsigned signals = cq->signals;

	if (signals != signals_before)
		cq->signals_seen = signals;
	return signals != signals_before;
}

static ssize_t attempt_read(void *argument)
{
	struct blocking_read *read = argument;
	ssize_t result = cq_readfrom(&read->cq->fid, read->entries, read->count, read->sources);

	return result == -FI_EAGAIN && take_signal(read->cq, read->signals_before) ? -FI_EINTR
										   : result;
}

/* The threshold is only a hint, and the first entry ends the wait. */
static ssize_t cq_sreadfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
			    WEFT_UNUSED const void *condition, int timeout)
{
	struct weft_cq *cq = weft_cq_of(&fid->fid);
	struct blocking_read read = {cq, entries, count, sources, cq->signals_seen};
	ssize_t result = weft_waitable_block(&cq->waitable, timeout, attempt_read, &read);

	return result == -FI_ETIMEDOUT || result == -FI_EINTR ? -FI_EAGAIN : result;
}

static ssize_t cq_sread(struct fid_cq *cq, void *entries, size_t count, const void *condition,
			int timeout)
{
	return cq_sreadfrom(cq, entries, count, NULL, condition, timeout);
}

/* Safe from any thread, under any threading model. */
static int cq_signal(struct fid_cq *fid)
{
	struct weft_cq *cq = weft_cq_of(&fid->fid);
	struct weft_waitq *waitq = weft_waitable_waitq(&cq->waitable);

	if (!waitq)
		return weft_refuse(FI_EINVAL, FI_LOG_CQ,
				   "fi_cq_signal needs a queue with a wait object");
	cq->signals++;
	weft_interest_mark(&cq->waitable.interest);
	weft_waitq_wake(waitq);
	return 0;
}

static const char *cq_strerror(WEFT_UNUSED struct fid_cq *cq, int prov_errno, const void *data,
			       char *buffer, size_t length)
{
	struct weft_address peer;
	bool named = prov_errno & NAMES_PEER &&
		     !weft_address_import(&peer, data, sizeof(union weft_sockaddr));

	return weft_describe_error(prov_errno & ~NAMES_PEER, named ? &peer : NULL, buffer, length);
}

static bool cq_has_news(struct weft_waitable *waitable)
{
	struct weft_cq *cq = WEFT_CONTAINER(waitable, struct weft_cq, waitable);

	return cq_readfrom(&cq->fid, NULL, 0, NULL) != -FI_EAGAIN ||
	       take_signal(cq, cq->signals_seen);
}

static int cq_close(struct fid *fid)
{
	struct weft_cq *cq = weft_cq_of(fid);
	int status = weft_check_unused(&cq->users, FI_LOG_CQ, "completion queue");

	if (status)
		return status;
	weft_waitable_close(&cq->waitable);
	weft_domain_lock(cq->domain);
	weft_cq_free_ring(cq);
	weft_domain_unlock(cq->domain);
	cq->domain->users--;
	weft_object_free(cq);
	return 0;
}

struct fi_ops weft_cq_ops = WEFT_FID_OPS(cq_close, WEFT_NO_BIND, weft_wait_control);

static struct fi_ops_cq cq_calls = {
	.size = sizeof(struct fi_ops_cq),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = cq_strerror,
};

static const size_t entry_sizes[] = {
	[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
	[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
	[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
	[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
};

static int check_attr(struct fi_cq_attr *attr)
{
	if (!attr)
		return weft_refuse(FI_EINVAL, FI_LOG_CQ, "fi_cq_open needs attributes");
	if ((size_t)attr->format >= WEFT_COUNT(entry_sizes))
		return weft_refuse(FI_ENOSYS, FI_LOG_CQ, "completion format %d is not supported",
				   attr->format);
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	return weft_check_flags(attr->flags, FI_AFFINITY, FI_LOG_CQ, "fi_cq_open");
}

int weft_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **result,
		 void *context)
{
	int status = check_attr(attr);
	struct weft_cq *cq = status ? NULL : weft_object_alloc(sizeof(*cq));

	if (!cq)
		return status ? status : -FI_ENOMEM;
	cq->fid = (struct fid_cq){{FI_CLASS_CQ, context, &weft_cq_ops}, &cq_calls};
	cq->domain = weft_domain_of(&domain->fid);
	cq->entry_size = entry_sizes[attr->format];
	cq->reader_ignores_errors =
		weft_quirk_fails_reads(cq->domain, attr, __builtin_return_address(0));
	weft_home_init(&cq->home, cq->domain);
	cq->waitable = (struct weft_waitable){
		.source.domain = cq->domain, .home = &cq->home, .has_news = cq_has_news};
	status = weft_waitable_open(&cq->waitable, attr->wait_obj, attr->wait_set);
	if (status) {
		weft_object_free(cq);
		return status;
	}
	cq->domain->users++;
	*result = &cq->fid;
	return 0;
}
