/* SPDX-License-Identifier: BSD-2-Clause */
/* Connection requests, on their way from a passive endpoint to the endpoint that accepts them. */
#include "../objects.h"

/*
 * The handle in an FI_CONNREQ's info. It lives while it is unanswered or an endpoint was made from
 * it. Closing that endpoint leaves it to fi_reject; closing the passive endpoint rejects it.
 */
struct weft_connreq_handle {
	struct fid fid;
	struct weft_tree_node node; /* Until it is answered. Its start is the handle. */
	const struct fid *pep;
	struct weft_connreq *connreq; /* NULL once answered. */
	size_t endpoints;
};

/* Requests pass between passive endpoints and domains, which share no other lock. */
static pthread_mutex_t requests_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct weft_tree requests;

#define request_at(pointer) WEFT_CONTAINER(pointer, struct weft_connreq_handle, node)

/* The application's pointer is only compared until it has been found in the tree. */
static struct weft_connreq_handle *find_request(const struct fid *handle)
{
	struct weft_tree_node *node = weft_tree_last_match(
		&requests, &(struct weft_tree_query){(uintptr_t)handle, (uintptr_t)handle, 0, 0});

	if (node)
		return request_at(node);
	weft_warn(FI_LOG_EP_CTRL, "the handle is not that of an unanswered connection request");
	return NULL;
}

/* NULL if the request has been answered. */
static struct weft_connreq *take(struct weft_connreq_handle *request)
{
	struct weft_connreq *connreq = request->connreq;

	if (connreq)
		weft_tree_remove(&requests, &request->node);
	request->connreq = NULL;
	return connreq;
}

static void free_if_unneeded(struct weft_connreq_handle *request)
{
	if (request->endpoints || (request->connreq && request->pep))
		return;
	if (request->connreq)
		weft_connreq_refuse(take(request), WEFT_REJECT_REFUSED, NULL, 0);
	weft_object_free(request);
}

int weft_connreq_hold(struct fid *handle, struct weft_connreq_handle **request,
		      struct weft_address *called)
{
	pthread_mutex_lock(&requests_mutex);
	*request = find_request(handle);
	if (*request) {
		(*request)->endpoints++;
		*called = (*request)->connreq->to;
	}
	pthread_mutex_unlock(&requests_mutex);
	return *request ? 0 : -FI_EINVAL;
}

void weft_connreq_drop(struct weft_connreq_handle *request)
{
	pthread_mutex_lock(&requests_mutex);
	request->endpoints--;
	free_if_unneeded(request);
	pthread_mutex_unlock(&requests_mutex);
}

struct weft_connreq *weft_connreq_take(struct weft_connreq_handle *request)
{
	pthread_mutex_lock(&requests_mutex);
	struct weft_connreq *connreq = take(request);
	pthread_mutex_unlock(&requests_mutex);
	return connreq;
}

int weft_handle_reject(struct fid *handle, const void *data, size_t length)
{
	int status = -FI_EINVAL;

	pthread_mutex_lock(&requests_mutex);
	struct weft_connreq_handle *request = find_request(handle);
	if (request) {
		weft_connreq_refuse(take(request), WEFT_REJECT_REFUSED, data, length);
		free_if_unneeded(request);
		status = 0;
	}
	pthread_mutex_unlock(&requests_mutex);
	return status;
}

static int request_close(struct fid *handle)
{
	return weft_handle_reject(handle, NULL, 0);
}

static struct fi_ops request_ops = WEFT_FID_OPS(request_close, WEFT_NO_BIND, WEFT_NO_CONTROL);

struct fid *weft_connreq_file(const struct fid *pep, struct weft_connreq *connreq)
{
	struct weft_connreq_handle *request = weft_object_alloc(sizeof(*request));

	if (!request) {
		weft_connreq_refuse(connreq, WEFT_REJECT_REFUSED, NULL, 0);
		return NULL;
	}
	*request = (struct weft_connreq_handle){.fid = {FI_CLASS_CONNREQ, NULL, &request_ops},
						.node.start = (uintptr_t)&request->fid,
						.pep = pep,
						.connreq = connreq};
	pthread_mutex_lock(&requests_mutex);
	weft_tree_insert(&requests, &request->node);
	pthread_mutex_unlock(&requests_mutex);
	return &request->fid;
}

void weft_connreq_abandon_all(const struct fid *pep)
{
	const struct weft_tree_query all = {0, UINT64_MAX, 0, 0};

	pthread_mutex_lock(&requests_mutex);
	WEFT_TREE_FOREACH(node, &requests, &all) {
		struct weft_connreq_handle *request = request_at(node);

		if (request->pep == pep) {
			request->pep = NULL;
			free_if_unneeded(request);
		}
	}
	pthread_mutex_unlock(&requests_mutex);
}
