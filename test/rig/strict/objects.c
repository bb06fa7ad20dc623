/* SPDX-License-Identifier: BSD-2-Clause */
/* The layer's records of the objects that exist. */
#include <stdlib.h>

#include "strict.h"

#define BUCKETS 1021

static struct weft_list buckets[BUCKETS];
static size_t object_count;

static struct weft_list *bucket_of(uintptr_t key)
{
	struct weft_list *bucket = &buckets[key % BUCKETS];

	if (!bucket->next)
		weft_list_init(bucket);
	return bucket;
}

void strict_adopt(void *record, enum strict_kind kind, uintptr_t key)
{
	STRICT_LOCKED;
	struct strict_object *object = record;

	object->kind = kind;
	object->key = key;
	weft_list_append(bucket_of(key), &object->node);
	object_count++;
}

void *strict_track(enum strict_kind kind, uintptr_t key, size_t size)
{
	void *object = strict_allocate(size);

	strict_adopt(object, kind, key);
	return object;
}

void *strict_find(enum strict_kind kind, uintptr_t key)
{
	STRICT_LOCKED;

	WEFT_LIST_FOREACH(node, bucket_of(key)) {
		struct strict_object *object = WEFT_CONTAINER(node, struct strict_object, node);

		if (object->kind == kind && object->key == key)
			return object;
	}
	return NULL;
}

void *strict_get(enum strict_kind kind, uintptr_t key)
{
	void *object = strict_find(kind, key);

	STRICT_REQUIRE(object, "it was released already, or never existed",
		       "a call names the unknown object or key %#zx", (size_t)key);
	return object;
}

void strict_forget(void *object)
{
	STRICT_LOCKED;

	weft_list_remove(&((struct strict_object *)object)->node);
	object_count--;
	free(object);
}

/* What librdmacm makes for itself is not counted: it keeps some of that for good. */
void *strict_created(void *handle)
{
	if (handle && !strict_nesting)
		strict_track(STRICT_PLAIN, (uintptr_t)handle, sizeof(struct strict_object));
	return handle;
}

int strict_destroyed(int status, uintptr_t handle)
{
	STRICT_LOCKED;

	if (!status && !strict_nesting)
		strict_forget(strict_get(STRICT_PLAIN, handle));
	return status;
}

size_t weft_strict_objects(void)
{
	STRICT_LOCKED;

	return object_count;
}
