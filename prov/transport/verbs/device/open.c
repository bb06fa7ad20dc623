/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens a memory domain: a context of the device, a protection domain, and what the two can do. */
#include <sys/mman.h>

#include "../internal.h"
#include "weft/base/fork.h"
#include "weft/mem/pages.h"

/* Only completions show that an iWARP lane lives, so even a slow one must have some each second. */
#define LONGEST_ON_IWARP WEFT_MIB

/*
 * Before Linux 5.12, a parent that writes to a pinned page after a fork leaves it to the child.
 * libibverbs then keeps the adapter's queues from children, but also every buffer that we register,
 * for as long as we do. mem/fork.c looks after the application's buffers instead.
 */
static int prepare_for_fork(struct weft_verbs_md *md, struct weft_memory *memory)
{
	md->kernel_copies_on_fork = ibv_is_fork_initialized() == IBV_FORK_UNNEEDED;
	if (md->kernel_copies_on_fork)
		return 0;
	weft_memory_guard_against_fork(memory);
	int error = ibv_fork_init();
	if (error == EINVAL)
		weft_alert(
			FI_LOG_DOMAIN,
			"another library has used verbs first, so on this kernel a fork may stop "
			"the adapter's queues; set RDMAV_FORK_SAFE=1");
	else if (error)
		return weft_refuse(error, FI_LOG_DOMAIN, "ibv_fork_init: %s", strerror(error));
	return 0;
}

/*
 * librdmacm's context is shared with other libraries and with forked children. An event that the
 * wrong one of them read would never be acknowledged, so each domain opens its own.
 */
static struct ibv_context *open_context(struct ibv_device *device)
{
	weft_fork_block();
	struct ibv_context *context = ibv_open_device(device);
	if (context && weft_fork_withhold(context->async_fd)) {
		ibv_close_device(context);
		context = NULL;
	}
	weft_fork_unblock();
	return context;
}

static void close_context(struct ibv_context *context)
{
	weft_fork_block();
	weft_fork_forget(context->async_fd);
	ibv_close_device(context);
	weft_fork_unblock();
}

static int open_device(struct weft_verbs_md *md)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	if (!devices)
		return weft_failed(FI_LOG_DOMAIN, "ibv_get_device_list");
	errno = ENODEV;
	for (struct ibv_device **device = devices; *device; device++)
		if (!strcmp(ibv_get_device_name(*device), md->port.device))
			md->context = open_context(*device);
	int status = md->context ? weft_fd_set_nonblocking(md->context->async_fd)
				 : weft_failed(FI_LOG_DOMAIN, "ibv_open_device");
	ibv_free_device_list(devices);
	return status;
}

bool weft_verbs_takes_dmabuf(const struct weft_port *port)
{
	struct weft_verbs_md md = {.port = *port};
	struct ibv_pd *pd = !*port->device || open_device(&md) ? NULL : ibv_alloc_pd(md.context);
	bool takes = pd && weft_verbs_pd_takes_dmabuf(pd);

	if (pd)
		ibv_dealloc_pd(pd);
	if (md.context)
		close_context(md.context);
	return takes;
}

static int read_limits(struct weft_verbs_md *md, const struct weft_settings *settings)
{
	struct ibv_port_attr port;

	if (ibv_query_device(md->context, &md->device) ||
	    ibv_query_port(md->context, md->port.number, &port))
		return weft_refuse(FI_EIO, FI_LOG_DOMAIN, "cannot query %s", md->port.name);
	md->is_iwarp = md->context->device->transport_type == IBV_TRANSPORT_IWARP;
	md->max_transfer = weft_min(weft_min(port.max_msg_sz, settings->verbs_max_transfer),
				    md->is_iwarp ? LONGEST_ON_IWARP : SIZE_MAX);
	md->width = (uint8_t)weft_port_width(&md->port, settings);
	md->driver = weft_driver_of(md->device.vendor_id);
	/* A shared queue can run dry, and on iWARP that ends the connection. */
	md->wants_srq = settings->verbs_shared_queue && md->device.max_srq &&
			md->device.max_srq_wr >= WEFT_SRQ_BASE && !md->is_iwarp &&
			!md->driver->fails_empty_srq;
	return 0;
}

static void release_echo(struct ibv_mr *echo)
{
	struct iovec page = {echo->addr, echo->length};

	ibv_dereg_mr(echo);
	munmap(page.iov_base, page.iov_len);
}

void weft_verbs_close_md(struct weft_backend *backend)
{
	struct weft_verbs_md *md = WEFT_CONTAINER(backend, struct weft_verbs_md, backend);

	weft_verbs_close_loopback(md);
	if (md->ud_cm)
		weft_ud_cm_close(md->ud_cm);
	if (md->echo)
		release_echo(md->echo);
	if (md->pd)
		ibv_dealloc_pd(md->pd);
	if (md->context)
		close_context(md->context);
	pthread_mutex_destroy(&md->event_mutex);
	free(md);
}

static int explain_route(const struct weft_verbs_md *md, enum weft_route_fault fault)
{
	const struct weft_port *port = &md->port;

	if (fault == WEFT_ROUTE_UNKNOWN)
		return weft_refuse(FI_EIO, FI_LOG_DOMAIN, "cannot query %s", port->name);
	if (fault == WEFT_ROUTE_LACKS_PARTITION)
		weft_tell(FI_LOG_WARN, FI_LOG_DOMAIN,
			  "%s is not in the partition; check FI_WEFT_VERBS_PARTITION", port->name);
	else if (fault == WEFT_ROUTE_LACKS_GID)
		weft_tell(FI_LOG_WARN, FI_LOG_DOMAIN,
			  "%s has no such GID for %s; check FI_WEFT_VERBS_GID_INDEX", port->name,
			  weft_address_ip_text(&port->address).text);
	else if (md->route.lid && md->route.is_global && !port->is_named_by_gid)
		weft_tell(
			FI_LOG_WARN, FI_LOG_DOMAIN,
			"%s needs GIDs, which IPoIB's addresses lack; unset FI_WEFT_VERBS_UD_SETUP",
			port->name);
	else
		return 0;
	return -FI_EADDRNOTAVAIL;
}

/* Beside rdma_cm, the route only leads to the port itself, which a domain can do without. */
static int find_route(struct weft_verbs_md *md, const struct weft_settings *settings)
{
	bool uses_ud = weft_port_uses_ud(&md->port, settings);
	struct weft_route_choice choice = {.gid_index = WEFT_ANY_INDEX};

	if (uses_ud)
		choice = (struct weft_route_choice){settings->verbs_gid_index,
						    (uint16_t)settings->verbs_partition,
						    (uint8_t)settings->verbs_service_level};
	struct weft_route_choice preferred = choice;
	if (choice.gid_index == WEFT_ANY_INDEX)
		preferred.gid_index = settings->preferred_gid_index;
	enum weft_route_fault fault =
		weft_ud_route_find(md->context, &md->port, &preferred, &md->route);
	if (fault == WEFT_ROUTE_LACKS_GID && preferred.gid_index != choice.gid_index)
		fault = weft_ud_route_find(md->context, &md->port, &choice, &md->route);
	md->has_route = fault == WEFT_ROUTE_FOUND;
	return uses_ud ? explain_route(md, fault) : 0;
}

/* A trial takes some commands to the firmware, so its findings serve for all of a model. */
static struct weft_findings try_once(struct weft_verbs_md *md)
{
	static _Atomic struct record {
		_Alignas(16) uint32_t vendor;
		uint32_t part;
		struct weft_findings findings;
	} latest;
	struct record record = latest;

	if (record.findings.of[WEFT_CAN_ALIAS] == WEFT_UNTRIED ||
	    record.vendor != md->device.vendor_id || record.part != md->device.vendor_part_id)
		latest = record = (struct record){md->device.vendor_id, md->device.vendor_part_id,
						  weft_verbs_try(&md->backend)};
	return record.findings;
}

/*
 * A port may reach others although it cannot reach itself. What could not be tried is then taken
 * from InfiniBand's specification, and on iWARP, whose own leaves it open, for missing.
 */
static bool is_able(const struct weft_verbs_md *md, enum weft_ability ability)
{
	enum weft_finding finding = md->findings.of[ability];

	return finding == WEFT_WORKS || (finding == WEFT_UNTRIED && !md->is_iwarp);
}

static int learn_abilities(struct weft_verbs_md *md)
{
	md->findings = try_once(md);
	md->backend.ignores_aliases = !is_able(md, WEFT_CAN_ALIAS);
	md->wakes_when_asked = is_able(md, WEFT_CAN_WAKE);
	if (md->findings.of[WEFT_CAN_SEND] != WEFT_WORKS)
		weft_info(FI_LOG_DOMAIN, "%s could not be tried on itself", md->port.name);
	if (md->findings.of[WEFT_CAN_READ] != WEFT_FAILS &&
	    md->findings.of[WEFT_CAN_WRITE] != WEFT_FAILS)
		return 0;
	weft_alert(FI_LOG_DOMAIN, "reads or writes fail on %s, so %s; run weft_info", md->port.name,
		   md->is_iwarp ? "it cannot be used" : "all data is copied");
	return md->is_iwarp ? -FI_EOPNOTSUPP : 0;
}

static int register_echo(struct weft_verbs_md *md)
{
	size_t size = 1;
	void *page = weft_pages_map(&size);

	if (!page)
		return -FI_ENOMEM;
	md->echo = ibv_reg_mr(md->pd, page, size, IBV_ACCESS_REMOTE_READ);
	int status = md->echo ? 0 : weft_verbs_cannot_create("a registration");
	if (status)
		munmap(page, size);
	return status;
}

int weft_verbs_open_md(const struct weft_port *port, const struct weft_settings *settings,
		       struct weft_memory *memory, struct weft_backend **backend)
{
	struct weft_verbs_md *md = malloc(sizeof(*md));

	if (!md)
		return -FI_ENOMEM;
	*md = (struct weft_verbs_md){.backend = {.attach = weft_verbs_attach,
						 .detach = weft_verbs_detach,
						 .ways_to_devices = weft_verbs_ways_to_devices,
						 .copy = weft_verbs_copy},
				     .port = *port,
				     .timeout_ms = settings->timeout_ms,
				     .reconnects = settings->reconnect,
				     .relaxed_ordering = settings->verbs_relaxed_ordering};
	pthread_mutex_init(&md->event_mutex, NULL);
	weft_list_init(&md->ifaces);
	int status = prepare_for_fork(md, memory);
	if (!status)
		status = open_device(md);
	if (!status)
		status = read_limits(md, settings);
	md->pd = status ? NULL : ibv_alloc_pd(md->context);
	if (!status && !md->pd)
		status = weft_failed(FI_LOG_DOMAIN, "ibv_alloc_pd");
	if (!status)
		status = md->is_iwarp ? register_echo(md) : find_route(md, settings);
	if (!status)
		status = learn_abilities(md);
	if (!status && weft_port_uses_ud(port, settings))
		status = weft_ud_cm_open(md->pd, &md->route, &md->ud_cm);
	if (!status)
		status = weft_memory_add_backend(memory, &md->backend);
	if (status)
		weft_verbs_close_md(&md->backend);
	else
		*backend = &md->backend;
	return status;
}
