/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * IPoIB, and a subnet manager that a test can silence. Soft-RoCE finds a route at once, so a query
 * that is to go unanswered reaches it only when its time is up, and the event is then rewritten.
 */
#include <errno.h>
#include <infiniband/sa.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "strict.h"

#define PATH_FLAGS (IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL)

#define NO_LISTENER 8

struct query {
	struct weft_list node;
	struct rdma_cm_id *id; /* NULL once that is destroyed. */
	int timeout_ms;
};

static pthread_mutex_t query_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct weft_list queries = {&queries, &queries};
static _Atomic bool has_ipoib, is_silent, reuses_lids;

void weft_strict_add_ipoib(void)
{
	has_ipoib = true;
}

bool strict_has_ip_addresses(void)
{
	return (!strict_profile()->infiniband || has_ipoib) && !strict_lacks("rc");
}

void weft_strict_silence_manager(bool silent)
{
	is_silent = silent;
}

static void *time_out(void *argument)
{
	struct query *query = argument;

	usleep((useconds_t)query->timeout_ms * 1000);
	pthread_mutex_lock(&query_mutex);
	if (query->id)
		STRICT_REAL(rdma_resolve_route, query->id, query->timeout_ms);
	weft_list_remove(&query->node);
	pthread_mutex_unlock(&query_mutex);
	free(query);
	return NULL;
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	pthread_t thread;

	if (strict_fails(__func__))
		return -1;
	if (!is_silent)
		return STRICT_REAL(rdma_resolve_route, id, timeout_ms);
	struct query *query = strict_allocate(sizeof(*query));
	*query = (struct query){.id = id, .timeout_ms = timeout_ms};
	((struct strict_id *)strict_get(STRICT_ID, (uintptr_t)id))->is_unanswered = true;
	pthread_mutex_lock(&query_mutex);
	weft_list_append(&queries, &query->node);
	pthread_mutex_unlock(&query_mutex);
	STRICT_REQUIRE(!pthread_create(&thread, NULL, time_out, query), "a query needs one",
		       "no thread can be started");
	return pthread_detach(thread);
}

void strict_withdraw_query(const struct rdma_cm_id *id)
{
	pthread_mutex_lock(&query_mutex);
	WEFT_FOREACH(struct query, query, &queries, node)
		if (query->id == id)
			query->id = NULL;
	pthread_mutex_unlock(&query_mutex);
}

int strict_supply_path(struct rdma_cm_id *id, const struct ibv_path_data *data, size_t length)
{
	struct strict_id *record = strict_get(STRICT_ID, (uintptr_t)id);
	const struct rdma_ib_addr *ends = &id->route.addr.addr.ibaddr;

	STRICT_REQUIRE(length == sizeof(*data) && data->flags == PATH_FLAGS,
		       "the kernel takes only a reversible primary one", "a path has the flags %#x",
		       data->flags);
	STRICT_REQUIRE(!memcmp(&data->path.dgid, &ends->dgid, sizeof(ends->dgid)) &&
			       !memcmp(&data->path.sgid, &ends->sgid, sizeof(ends->sgid)),
		       "the kernel does not notice", "a path is not that of its address");
	record->supplied_lid = ntohs(data->path.dlid);
	return STRICT_REAL(rdma_resolve_route, id, 1);
}

void weft_strict_reuse_lids(void)
{
	reuses_lids = true;
}

static bool has_old_lid(struct rdma_cm_id *id)
{
	const struct strict_id *record = strict_get(STRICT_ID, (uintptr_t)id);

	return record->supplied_lid &&
	       record->supplied_lid != strict_ib_lid_of(&id->route.addr.addr.ibaddr.dgid);
}

/* The request to a host that has the old LID goes to the real one, which only refuses it. */
int strict_connect(struct rdma_cm_id *id, struct rdma_conn_param *terms)
{
	if (!has_old_lid(id))
		return STRICT_REAL(rdma_connect, id, terms);
	struct rdma_conn_param foreign = *terms;
	foreign.private_data_len = 0;
	return reuses_lids ? STRICT_REAL(rdma_connect, id, &foreign) : 0;
}

void strict_describe_route(struct rdma_cm_event *event)
{
	struct rdma_route *route = &event->id->route;

	if (has_ipoib && event->event == RDMA_CM_EVENT_REJECTED && has_old_lid(event->id)) {
		event->status = NO_LISTENER;
		event->param.conn.private_data_len = 0;
	}
	if (!has_ipoib || !route->num_paths ||
	    (event->event != RDMA_CM_EVENT_ROUTE_RESOLVED &&
	     event->event != RDMA_CM_EVENT_CONNECT_REQUEST))
		return;
	const struct strict_id *record = strict_get(STRICT_ID, (uintptr_t)event->id);
	route->path_rec->dlid =
		htons(record->supplied_lid ? record->supplied_lid
					   : strict_ib_lid_of(&route->path_rec->dgid));
	if (record->is_unanswered && is_silent) {
		event->event = RDMA_CM_EVENT_ROUTE_ERROR;
		event->status = -ETIMEDOUT;
	}
}
