/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A scalable endpoint serves peers at every index, whether or not that receive context is enabled.
 * Until it is, the entries and counts of their one-sided operations wait here.
 */
#include "internal.h"

struct weft_standby {
	struct weft_cq cq;
	struct weft_counter reads, writes;
};

int weft_standby_open(struct weft_endpoint *endpoint)
{
	struct weft_standby *standby = calloc(1, sizeof(*standby));
	struct weft_loop *loop = &endpoint->worker->loop;

	if (!standby)
		return -FI_ENOMEM;
	standby->cq.home.loop = loop;
	standby->cq.entry_size = sizeof(struct fi_cq_tagged_entry);
	standby->cq.limit = 1 + (size_t)endpoint->base.budget->limit / sizeof(struct weft_cq_entry);
	standby->reads.home.loop = loop;
	standby->writes.home.loop = loop;
	endpoint->standby = standby;
	weft_standby_enter(endpoint);
	return 0;
}

void weft_standby_close(struct weft_endpoint *endpoint)
{
	if (endpoint->standby)
		weft_cq_free_ring(&endpoint->standby->cq);
	free(endpoint->standby);
}

void weft_standby_enter(struct weft_endpoint *endpoint)
{
	struct weft_reporters *report = &endpoint->base.report;
	struct weft_standby *standby = endpoint->standby;

	if (!standby)
		return;
	report->receive.cq = &standby->cq;
	/* A counter keeps peers from using their NICs, so there is none without need. */
	if (endpoint->base.attr.counts_remote) {
		report->remote_reads = &standby->reads;
		report->remote_writes = &standby->writes;
	}
}

static void move_count(struct weft_counter *from, struct weft_counter *to)
{
	if (to && from->successes) {
		to->successes += from->successes - 1;
		weft_counter_add(to);
	}
	from->successes = 0;
}

static void move_entries(struct weft_cq *from, struct weft_cq *to)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;

	while (from->count) {
		weft_cq_pop(from, &(struct weft_cq_sink){(char *)&entry, &source, 1, 0});
		if (to)
			weft_cq_push(to, &entry, source);
	}
}

int weft_standby_leave(struct weft_endpoint *endpoint, const struct weft_reporters *reporters)
{
	struct weft_standby *standby = endpoint->standby;
	struct weft_cq *cq = reporters->receive.cq;

	if (!standby)
		return 0;
	size_t needed = standby->cq.count + endpoint->base.remote_entries;
	while (cq && cq->unreserved < needed)
		if (!weft_cq_grow(cq))
			return -FI_ENOMEM;
	if (cq)
		cq->unreserved -= needed;
	standby->cq.unreserved += endpoint->base.remote_entries;
	move_entries(&standby->cq, cq);
	move_count(&standby->reads, reporters->remote_reads);
	move_count(&standby->writes, reporters->remote_writes);
	return 0;
}
