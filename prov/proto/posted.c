/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finds posted receives by their context or their source. Most programs never ask, so a receive
 * enters the indexes only when a search finds it posted. Those that have are always the oldest.
 */
#include "weft/proto/receive.h"

#define receive_at(node) WEFT_CONTAINER(node, struct weft_receive, posted.in_order)

static void index_queue(struct weft_base_ep *ep, struct weft_list *queue)
{
	struct weft_list *node = queue;

	while (node->prev != queue && !(receive_at(node->prev)->flags & WEFT_INDEXED_RECEIVE))
		node = node->prev;
	for (; node != queue; node = node->next) {
		struct weft_receive *receive = receive_at(node);
		const struct weft_source *source = receive->posted.selector.source;

		receive->flags |= WEFT_INDEXED_RECEIVE;
		weft_index_add(&ep->receives_by_context, &receive->by_context,
			       (uintptr_t)receive->context);
		weft_list_init(&receive->by_source.link);
		if (source)
			weft_index_add(&ep->receives_by_source, &receive->by_source,
				       (uintptr_t)source);
	}
}

static struct weft_index_node *find(struct weft_base_ep *ep, struct weft_index *index,
				    const void *key)
{
	for (size_t i = 0; i < WEFT_COUNT(ep->matchers); i++)
		index_queue(ep, &ep->matchers[i].posted);
	return weft_index_find(index, (uintptr_t)key, NULL);
}

struct weft_receive *weft_posted_with_context(struct weft_base_ep *ep, const void *context)
{
	struct weft_index_node *node = find(ep, &ep->receives_by_context, context);

	return node ? WEFT_CONTAINER(node, struct weft_receive, by_context) : NULL;
}

struct weft_receive *weft_posted_for_source(const struct weft_source *source)
{
	struct weft_base_ep *ep = weft_session_ep(&source->session);
	struct weft_index_node *node = find(ep, &ep->receives_by_source, source);

	return node ? WEFT_CONTAINER(node, struct weft_receive, by_source) : NULL;
}

void weft_receive_unpost(struct weft_receive *receive, struct weft_matcher *matcher)
{
	if (receive->flags & WEFT_INDEXED_RECEIVE) {
		weft_index_remove(&receive->by_context);
		weft_index_remove(&receive->by_source);
	}
	weft_receive_unlink(matcher, receive);
}
