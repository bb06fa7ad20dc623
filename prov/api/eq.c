/* SPDX-License-Identifier: BSD-2-Clause */
/* Event queues. A read that finds nothing moves every bound endpoint forward. */
#include "objects.h"

static void list_source(struct weft_eq *eq, struct weft_eq_source *source)
{
	weft_list_init(&source->node);
	weft_list_init(&source->siblings);
	WEFT_FOREACH(struct weft_eq_source, listed, &eq->sources, node) {
		if (source->wait.domain && listed->wait.domain == source->wait.domain) {
			weft_list_append(&listed->siblings, &source->siblings);
			return;
		}
	}
	weft_list_append(&eq->sources, &source->node);
}

int weft_eq_add_source(struct weft_eq *eq, struct weft_eq_source *source)
{
	int status = weft_waitable_add(&eq->waitable, &source->wait);

	if (status)
		return status;
	pthread_mutex_lock(&eq->sources_mutex);
	list_source(eq, source);
	pthread_mutex_unlock(&eq->sources_mutex);
	weft_interest_mark(&eq->waitable.interest);
	eq->users++;
	return 0;
}

void weft_eq_remove_source(struct weft_eq *eq, struct weft_eq_source *source)
{
	pthread_mutex_lock(&eq->sources_mutex);
	if (weft_list_linked(&source->node) && weft_list_linked(&source->siblings))
		weft_list_append(&source->node, &WEFT_CONTAINER(source->siblings.next,
								struct weft_eq_source, siblings)
							 ->node);
	weft_list_remove(&source->node);
	weft_list_remove(&source->siblings);
	pthread_mutex_unlock(&eq->sources_mutex);
	weft_waitable_remove(&eq->waitable, &source->wait);
	eq->users--;
}

void weft_eq_catch_up(struct weft_eq *eq)
{
	WEFT_FOREACH(struct weft_eq_source, source, &eq->sources, node) {
		struct weft_domain *domain = source->wait.domain;

		if (!domain)
			continue;
		weft_domain_lock(domain);
		weft_domain_control(domain);
		weft_domain_unlock(domain);
	}
}

static void progress(struct weft_eq *eq)
{
	pthread_mutex_lock(&eq->sources_mutex);
	WEFT_FOREACH(struct weft_eq_source, source, &eq->sources, node) {
		if (source->wait.domain) {
			weft_domain_poll(source->wait.domain);
			continue;
		}
		source->progress(source);
		/* A wait set polls domains itself, but must keep asking us about a listener. */
		weft_interest_mark(&eq->waitable.interest);
	}
	pthread_mutex_unlock(&eq->sources_mutex);
}

static struct weft_event *oldest(struct weft_eq *eq)
{
	return WEFT_LIST_FIRST(&eq->queue, struct weft_event, node);
}

/* Connection data is cut to fit, as fi_eq(3) says. The entry itself must fit whole. */
static ssize_t copy_event(const struct weft_event *event, void *buffer, size_t room)
{
	struct fi_eq_cm_entry head = {.fid = event->fid, .info = event->info};
	size_t head_size = event->written ? 0 : sizeof(head);

	if (!buffer || room < (event->written ? event->length : head_size))
		return -FI_ETOOSMALL;
	size_t length = weft_min(event->length, room - head_size);
	memcpy(buffer, &head, head_size);
	memcpy((char *)buffer + head_size, event->data, length);
	return (ssize_t)(head_size + length);
}

static ssize_t take_event(struct weft_eq *eq, uint32_t *type, void *buffer, size_t room,
			  uint64_t flags)
{
	struct weft_event *event = oldest(eq);

	if (!event)
		return -FI_EAGAIN;
	if (event->failure.error)
		return -FI_EAVAIL;
	ssize_t result = copy_event(event, buffer, room);
	if (result < 0)
		return result;
	if (type)
		*type = event->type;
	if (!(flags & FI_PEEK)) {
		event->info = NULL; /* It is the application's now. */
		weft_eq_drop(eq, event);
	}
	return result;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buffer, size_t room,
		       uint64_t flags)
{
	struct weft_eq *eq = weft_eq_of(&fid->fid);

	progress(eq);
	pthread_mutex_lock(&eq->mutex);
	ssize_t result = take_event(eq, type, buffer, room, flags);
	pthread_mutex_unlock(&eq->mutex);
	return result;
}

static void copy_error(struct weft_eq *eq, const struct weft_event *event,
		       struct fi_eq_err_entry *entry)
{
	bool has_size = FI_VERSION_GE(eq->fabric->fid.api_version, FI_VERSION(1, 5));
	size_t length = event->length;

	entry->fid = event->fid;
	entry->context = event->fid->context;
	entry->data = 0;
	entry->err = event->failure.error;
	entry->prov_errno = (int)event->failure.cause;
	if (has_size && entry->err_data_size && entry->err_data)
		length = weft_min(length, entry->err_data_size);
	else
		entry->err_data = length ? eq->last_error_data : NULL;
	if (length)
		memcpy(entry->err_data, event->data, length);
	if (has_size)
		entry->err_data_size = length;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	struct weft_eq *eq = weft_eq_of(&fid->fid);
	ssize_t result = -FI_EAGAIN;

	pthread_mutex_lock(&eq->mutex);
	struct weft_event *event = oldest(eq);
	if (event && event->failure.error) {
		copy_error(eq, event, entry);
		result = sizeof(*entry);
		if (!(flags & FI_PEEK))
			weft_eq_drop(eq, event);
	}
	pthread_mutex_unlock(&eq->mutex);
	return result;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buffer, size_t length,
			WEFT_UNUSED uint64_t flags)
{
	if (length > INT32_MAX || (length && !buffer))
		return weft_refuse(FI_EINVAL, FI_LOG_EQ,
				   "fi_eq_write cannot take an event of %zu bytes at %p", length,
				   buffer);
	int status = weft_eq_push(
		weft_eq_of(&fid->fid),
		&(struct weft_event){.type = type, .written = true, .length = length}, buffer);
	return status ? status : (ssize_t)length;
}

struct blocking_read {
	struct fid_eq *eq;
	uint32_t *type;
	void *buffer;
	size_t room;
	uint64_t flags;
};

static ssize_t attempt_read(void *argument)
{
	struct blocking_read *read = argument;

	return eq_read(read->eq, read->type, read->buffer, read->room, read->flags);
}

static ssize_t eq_sread(struct fid_eq *eq, uint32_t *type, void *buffer, size_t room, int timeout,
			uint64_t flags)
{
	struct blocking_read read = {eq, type, buffer, room, flags};
	ssize_t result =
		weft_waitable_block(&weft_eq_of(&eq->fid)->waitable, timeout, attempt_read, &read);

	return result == -FI_ETIMEDOUT || result == -FI_EINTR ? -FI_EAGAIN : result;
}

static const char *eq_strerror(WEFT_UNUSED struct fid_eq *eq, int prov_errno,
			       WEFT_UNUSED const void *data, char *buffer, size_t length)
{
	return weft_describe_error(prov_errno, NULL, buffer, length);
}

static bool eq_has_news(struct weft_waitable *waitable)
{
	return eq_read(&WEFT_CONTAINER(waitable, struct weft_eq, waitable)->fid, NULL, NULL, 0,
		       FI_PEEK) != -FI_EAGAIN;
}

static int eq_close(struct fid *fid)
{
	struct weft_eq *eq = weft_eq_of(fid);
	int status = weft_check_unused(&eq->users, FI_LOG_EQ, "event queue");

	if (status)
		return status;
	weft_waitable_close(&eq->waitable);
	eq->fabric->users--;
	weft_eq_destroy(eq);
	weft_object_free(eq);
	return 0;
}

struct fi_ops weft_eq_ops = WEFT_FID_OPS(eq_close, WEFT_NO_BIND, weft_wait_control);

static struct fi_ops_eq eq_calls = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int weft_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result,
		 void *context)
{
	int status = attr ? weft_check_flags(attr->flags, FI_WRITE | FI_AFFINITY, FI_LOG_EQ,
					     "fi_eq_open")
			  : -FI_EINVAL;
	struct weft_eq *eq = status ? NULL : weft_object_alloc(sizeof(*eq));

	if (!eq)
		return status ? status : -FI_ENOMEM;
	eq->fid = (struct fid_eq){{FI_CLASS_EQ, context, &weft_eq_ops}, &eq_calls};
	eq->fabric = weft_fabric_of(&fabric->fid);
	weft_eq_init(eq);
	eq->waitable = (struct weft_waitable){.source.fd = -1, .has_news = eq_has_news};
	status = weft_waitable_open(&eq->waitable, attr->wait_obj, attr->wait_set);
	if (status) {
		weft_eq_destroy(eq);
		weft_object_free(eq);
		return status;
	}
	eq->waitq = weft_waitable_waitq(&eq->waitable);
	eq->fabric->users++;
	*result = &eq->fid;
	return 0;
}
