/* SPDX-License-Identifier: BSD-2-Clause */
/* Decides which call fails, and how late connection events are. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "strict.h"

#define RELEASING_CALLS 8 /* They come last. */

static const char *const calls[] = {
	"ibv_alloc_parent_domain",
	"ibv_alloc_pd",
	"ibv_alloc_td",
	"ibv_create_ah",
	"ibv_create_comp_channel",
	"ibv_create_cq",
	"ibv_create_qp",
	"ibv_create_srq",
	"ibv_get_async_event",
	"ibv_get_cq_event",
	"ibv_get_device_list",
	"ibv_modify_qp",
	"ibv_open_device",
	"ibv_poll_cq",
	"ibv_post_recv",
	"ibv_post_send",
	"ibv_post_srq_recv",
	"ibv_query_device",
	"ibv_query_port",
	"ibv_query_qp",
	"ibv_reg_mr",
	"ibv_req_notify_cq",
	"ibv_resize_cq",
	"rdma_accept",
	"rdma_bind_addr",
	"rdma_connect",
	"rdma_create_event_channel",
	"rdma_create_id",
	"rdma_create_qp",
	"rdma_disconnect",
	"rdma_get_cm_event",
	"rdma_get_devices",
	"rdma_listen",
	"rdma_migrate_id",
	"rdma_notify",
	"rdma_reject",
	"rdma_resolve_addr",
	"rdma_resolve_route",
	"rdma_set_option",
	"ibv_dealloc_pd",
	"ibv_dereg_mr",
	"ibv_destroy_ah",
	"ibv_destroy_comp_channel",
	"ibv_destroy_cq",
	"ibv_destroy_qp",
	"ibv_destroy_srq",
	"rdma_destroy_id",
};

static struct {
	unsigned long uses[WEFT_COUNT(calls)];
	size_t call;
	unsigned long nth; /* 0 if nothing is to fail. */
	unsigned long delay_ms;
} plan;

static size_t index_of(const char *call)
{
	for (size_t i = 0; i < WEFT_COUNT(calls); i++)
		if (!strcmp(call, calls[i]))
			return i;
	strict_abort("the layer wraps no call of that name", "cannot make %s fail", call);
}

bool strict_lacks(const char *what)
{
	const char *lack = getenv("WEFT_STRICT_LACK");

	return lack && !strcmp(lack, what);
}

const char *weft_strict_fallible_call(size_t index)
{
	return index < WEFT_COUNT(calls) - RELEASING_CALLS ? calls[index] : NULL;
}

unsigned long weft_strict_uses(const char *call)
{
	STRICT_LOCKED;

	return plan.uses[index_of(call)];
}

void weft_strict_fail(const char *call, unsigned long nth)
{
	STRICT_LOCKED;

	STRICT_REQUIRE(!call || nth, "uses count from 1", "cannot make use 0 of %s fail", call);
	memset(plan.uses, 0, sizeof(plan.uses));
	plan.call = call ? index_of(call) : 0;
	plan.nth = call ? nth : 0;
}

bool weft_strict_has_failed(void)
{
	STRICT_LOCKED;

	return plan.nth && plan.uses[plan.call] >= plan.nth;
}

bool strict_fails(const char *call)
{
	STRICT_LOCKED;
	size_t index = index_of(call);

	if (strict_nesting || ++plan.uses[index] != plan.nth || index != plan.call)
		return false;
	errno = ENOMEM;
	return true;
}

void weft_strict_delay(unsigned long milliseconds)
{
	STRICT_LOCKED;

	plan.delay_ms = milliseconds;
}

unsigned long strict_delay_ms(void)
{
	STRICT_LOCKED;

	return plan.delay_ms;
}

static unsigned long number_in(const char *variable, const char *text)
{
	STRICT_REQUIRE(*text && !text[strspn(text, "0123456789")], "it must be a whole number",
		       "%s has \"%s\"", variable, text);
	return strtoul(text, NULL, 10);
}

static __attribute__((constructor)) void read_environment(void)
{
	const char *failure = getenv("WEFT_STRICT_FAIL"), *delay = getenv("WEFT_STRICT_DELAY");
	const char *breaks = getenv("WEFT_STRICT_BREAK");

	if (failure) {
		size_t length = strcspn(failure, ":");
		char *call = memcpy(strict_allocate(length + 1), failure, length);

		weft_strict_fail(call, failure[length]
					       ? number_in("WEFT_STRICT_FAIL", failure + length + 1)
					       : 1);
		free(call);
	}
	if (breaks)
		weft_strict_break_at_random(number_in("WEFT_STRICT_BREAK", breaks));
	if (delay)
		weft_strict_delay(number_in("WEFT_STRICT_DELAY", delay));
}
