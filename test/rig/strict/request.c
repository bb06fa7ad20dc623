/* SPDX-License-Identifier: BSD-2-Clause */
/* The layer's records of work requests. */
#include <stdlib.h>

#include "strict.h"

struct strict_request *strict_request_add(struct weft_list *requests, uint64_t wr_id,
					  const struct ibv_sge *pieces, int piece_count)
{
	static uint64_t last_serial;
	struct strict_request *request =
		strict_allocate(sizeof(*request) + (size_t)piece_count * sizeof(*pieces));

	request->serial = ++last_serial;
	request->wr_id = wr_id;
	request->piece_count = piece_count;
	for (int i = 0; i < piece_count; i++) {
		request->pieces[i] = pieces[i];
		request->length += pieces[i].length;
	}
	weft_list_init(&request->read_node);
	weft_list_append(requests, &request->node);
	return request;
}

struct strict_request *strict_request_find(struct weft_list *requests, uint64_t serial)
{
	WEFT_LIST_FOREACH(node, requests) {
		struct strict_request *request = WEFT_CONTAINER(node, struct strict_request, node);

		if (request->serial >= serial)
			return request->serial == serial ? request : NULL;
	}
	return NULL;
}

void strict_request_free(struct strict_request *request)
{
	weft_list_remove(&request->node);
	weft_list_remove(&request->read_node);
	free(request);
}

void strict_request_free_all(struct weft_list *requests)
{
	WEFT_LIST_FOREACH(node, requests)
		strict_request_free(WEFT_CONTAINER(node, struct strict_request, node));
}
