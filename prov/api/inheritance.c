/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Objects stay with the process that opened them. A forked child's copies share the parent's rings,
 * queue pairs and epoll sets, so any call on one could take or stop the parent's traffic. The child
 * therefore finds other operations in them: closing succeeds and does nothing, and all else fails.
 */
#include <stdalign.h>

#include "objects.h"

struct header {
	alignas(max_align_t) struct weft_list node;
};

/* All of libfabric's tables of operations have this shape, and none is as long. */
struct table {
	size_t size;
	ssize_t (*calls[31])(void);
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct weft_list objects = {&objects, &objects};

static ssize_t refuse(void)
{
	weft_alert(FI_LOG_CORE,
		   "objects that were opened before fork stay with the parent; open new ones");
	return -FI_EOPBADSTATE;
}

static int close_nothing(WEFT_UNUSED struct fid *fid)
{
	return 0;
}

/* These calls have no way to return an error. */
static uint64_t count_nothing(WEFT_UNUSED struct fid_cntr *counter)
{
	refuse();
	return 0;
}

static const char *describe(WEFT_UNUSED void *queue, int prov_errno, WEFT_UNUSED const void *data,
			    char *buffer, size_t length)
{
	return weft_describe_error(prov_errno, NULL, buffer, length);
}

static const char *name_nothing(WEFT_UNUSED struct fid_av *av, WEFT_UNUSED const void *address,
				char *buffer, size_t *length)
{
	refuse();
	if (*length)
		*buffer = '\0';
	*length = 1;
	return "";
}

static union {
	struct table any;
	struct fi_ops fid;
	struct fi_ops_av av;
	struct fi_ops_cq cq;
	struct fi_ops_eq eq;
	struct fi_ops_cntr counter;
} refusals, for_fid, for_av, for_cq, for_eq, for_counter;

static void fill_tables(void)
{
	refusals.any.size = sizeof(refusals);
	for (size_t i = 0; i < WEFT_COUNT(refusals.any.calls); i++)
		refusals.any.calls[i] = refuse;
	for_fid = for_av = for_cq = for_eq = for_counter = refusals;
	for_fid.fid.close = close_nothing;
	for_fid.fid.tostr = NULL;
	for_av.av.straddr = name_nothing;
	for_cq.cq.strerror = (__typeof__(for_cq.cq.strerror))describe;
	for_eq.eq.strerror = (__typeof__(for_eq.eq.strerror))describe;
	for_counter.counter.read = for_counter.counter.readerr = count_nothing;
}

/* How many pointers to tables follow the fid. A fabric holds nothing, so a child may open on it. */
static size_t tables_of(size_t class)
{
	switch (class) {
	case FI_CLASS_UNSPEC:
	case FI_CLASS_FABRIC:
	case FI_CLASS_MR:
	case FI_CLASS_CONNREQ:
		return 0;
	case FI_CLASS_DOMAIN:
	case FI_CLASS_PEP:
		return 2;
	case FI_CLASS_EP:
	case FI_CLASS_SEP:
	case FI_CLASS_TX_CTX:
	case FI_CLASS_RX_CTX:
	case FI_CLASS_SRX_CTX:
		return (sizeof(struct fid_ep) - sizeof(struct fid)) / sizeof(void *);
	default:
		return 1;
	}
}

static void disown(struct fid *fid)
{
	void **tables = (void **)(fid + 1);

	fid->ops = &for_fid.fid;
	for (size_t i = 0; i < tables_of(fid->fclass); i++)
		tables[i] = fid->fclass == FI_CLASS_AV	   ? &for_av
			    : fid->fclass == FI_CLASS_CQ   ? &for_cq
			    : fid->fclass == FI_CLASS_EQ   ? &for_eq
			    : fid->fclass == FI_CLASS_CNTR ? &for_counter
							   : &refusals;
}

static void lock(void)
{
	pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
	pthread_mutex_unlock(&mutex);
}

static void after_fork_in_child(void)
{
	fill_tables();
	WEFT_FOREACH(struct header, header, &objects, node)
		disown((struct fid *)(header + 1));
	unlock();
}

__attribute__((constructor)) static void install_handlers(void)
{
	pthread_atfork(lock, unlock, after_fork_in_child);
}

void *weft_object_alloc(size_t size)
{
	/* A server opens a region for each request, and glibc's calloc passes its thread cache by.
	 */
	struct header *header = malloc(sizeof(*header) + size);

	if (!header)
		return NULL;
	memset(header + 1, 0, size);
	lock();
	weft_list_append(&objects, &header->node);
	unlock();
	return header + 1;
}

void weft_object_free(void *object)
{
	struct header *header = (struct header *)object - 1;

	lock();
	weft_list_remove(&header->node);
	unlock();
	free(header);
}
