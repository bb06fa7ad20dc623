/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/base/index.h"

#define node_at(pointer) WEFT_CONTAINER(pointer, struct weft_index_node, link)

static uint64_t hash_of(WEFT_UNUSED const struct weft_hash *table, const struct weft_list *link)
{
	return weft_hash_mix(node_at(link)->key);
}

void weft_index_init(struct weft_index *index)
{
	weft_list_init(&index->recent);
	weft_hash_init(&index->hashed, hash_of);
}

void weft_index_destroy(struct weft_index *index)
{
	weft_hash_destroy(&index->hashed);
}

/* A table that seems full grows only if it is half full in truth, which pays for the counting. */
static void recount(struct weft_hash *table)
{
	size_t count = 0;

	for (size_t i = 0; i <= table->mask; i++)
		WEFT_LIST_FOREACH(link, &table->buckets[i])
			count++;
	if (count <= table->mask / 2)
		table->count = count;
}

static void hash_recent(struct weft_index *index)
{
	struct weft_hash *table = &index->hashed;

	WEFT_LIST_FOREACH(link, &index->recent) {
		if (table->count > table->mask)
			recount(table);
		weft_list_remove(link);
		weft_hash_insert(table, link, hash_of(table, link));
	}
}

struct weft_index_node *weft_index_find(struct weft_index *index, uint64_t key,
					const struct weft_index_node *after)
{
	hash_recent(index);
	struct weft_list *bucket = weft_hash_bucket(&index->hashed, weft_hash_mix(key));
	for (struct weft_list *link = after ? after->link.next : bucket->next; link != bucket;
	     link = link->next)
		if (node_at(link)->key == key)
			return node_at(link);
	return NULL;
}

void weft_index_visit(struct weft_index *index,
		      void (*visit)(struct weft_index_node *node, void *argument), void *argument)
{
	for (size_t i = 0; i <= index->hashed.mask; i++)
		WEFT_LIST_FOREACH(link, &index->hashed.buckets[i])
			visit(node_at(link), argument);
	WEFT_LIST_FOREACH(link, &index->recent)
		visit(node_at(link), argument);
}

static size_t take_from(const struct weft_list *list, struct weft_index_node **nodes, size_t most)
{
	size_t count = 0;

	for (struct weft_list *link = list->next; link != list && count < most; link = link->next)
		nodes[count++] = node_at(link);
	return count;
}

/* The hashed entries are older than the others, but have lost their order. */
size_t weft_index_oldest(const struct weft_index *index, struct weft_index_node **nodes,
			 size_t most)
{
	size_t count = 0;

	for (size_t i = 0; i <= index->hashed.mask && count < most; i++)
		count += take_from(&index->hashed.buckets[i], nodes + count, most - count);
	return count + take_from(&index->recent, nodes + count, most - count);
}
