/* SPDX-License-Identifier: BSD-2-Clause */
/* What weft offers, and how an answer follows the hints within that. */
#include <limits.h>
#include <sys/resource.h>

#include "../quirks.h"

#define DIRECTIONS (FI_SEND | FI_RECV)
#define MESSAGES (FI_MSG | FI_TAGGED)
#define ONE_SIDED (FI_RMA | FI_ATOMIC)
#define ACCESSES (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define REACH (FI_LOCAL_COMM | FI_REMOTE_COMM)

/* These cost nothing, so they are reported whether or not they were asked for. */
#define FREE_CAPS (FI_MULTI_RECV | REACH)
#define FREE_ORDERS                                                                               \
	(FI_ORDER_SAS | FI_ORDER_RAS | FI_ORDER_WAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | \
	 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

#define MAX_DEPTH (1 << 24)
#define MAX_OBJECTS 65536

/* Each takes two descriptors, and so many queues and counters fit the usual 1,024 together. */
#define MAX_WAITABLE_OBJECTS 200

/* An endpoint takes an ephemeral port, and descriptors to listen and to connect with. */
#define MAX_ENDPOINTS 16384
#define DESCRIPTORS_PER_ENDPOINT 8

#define ALL_TAG_BITS 0xaaaaaaaaaaaaaaaa
#define WEFT_PROTOCOL (1U << 31 | 0x77656674) /* The mark of a provider's own, and "weft". */

/* FI_MR_BASIC and FI_MR_SCALABLE, at whose names the headers of libfabric 2 warn. */
#define LEGACY_MR_BASIC (1 << 0)
#define LEGACY_MR_SCALABLE (1 << 1)

bool weft_attributes_exist(enum fi_ep_type type, const struct weft_port *port)
{
	if (port->lacks_rdma_cm)
		return type == FI_EP_RDM;
	if (type == FI_EP_DGRAM)
		return !*port->device || port->datagram_size;
	return type == FI_EP_RDM || type == FI_EP_MSG;
}

static uint64_t offered_caps(enum fi_ep_type type)
{
	if (type == FI_EP_DGRAM)
		return FI_MSG | DIRECTIONS | REACH;
	return MESSAGES | DIRECTIONS | ONE_SIDED | ACCESSES | FI_RMA_EVENT | FI_FENCE | FI_TRIGGER |
	       FREE_CAPS |
	       (type == FI_EP_RDM ? FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_NAMED_RX_CTX
				  : 0);
}

uint64_t weft_attributes_caps(enum fi_ep_type type, uint64_t wanted)
{
	uint64_t caps = wanted | FREE_CAPS;

	/* That one turns good completions into errors, so it is never given unasked. */
	if (!wanted)
		return offered_caps(type) & ~FI_SOURCE_ERR;
	if (!(caps & (MESSAGES | ONE_SIDED)))
		caps |= MESSAGES;
	if (!(caps & ONE_SIDED) && caps & (ACCESSES | FI_RMA_EVENT))
		caps |= ONE_SIDED;
	if (caps & MESSAGES && !(caps & DIRECTIONS))
		caps |= DIRECTIONS;
	if (caps & ONE_SIDED && !(caps & ACCESSES))
		caps |= ACCESSES;
	return caps & (offered_caps(type) | FI_HMEM);
}

size_t weft_attributes_max_message(enum fi_ep_type type, const struct weft_port *port)
{
	if (type != FI_EP_DGRAM)
		return SSIZE_MAX;
	return *port->device ? port->datagram_size - sizeof(struct weft_header) : WEFT_INJECT_SIZE;
}

int weft_attributes_job_key(const struct fi_info *info, struct weft_job_key *key)
{
	const struct fi_domain_attr *domain = info->domain_attr;
	const struct fi_ep_attr *ep = info->ep_attr;

	if (ep && ep->auth_key && ep->auth_key_size)
		return weft_job_key_derive(key, ep->auth_key, ep->auth_key_size);
	return domain ? weft_job_key_derive(key, domain->auth_key, domain->auth_key_size) : 0;
}

int weft_attributes_job_key_or_setting(const struct fi_info *info,
				       const struct weft_settings *settings,
				       struct weft_job_key *key)
{
	int status = weft_job_key_derive(key, settings->job_key, strlen(settings->job_key));

	return status ? status : weft_attributes_job_key(info, key);
}

uint8_t weft_attributes_traffic_class(const struct fi_info *info, uint8_t fallback)
{
	/* The code points that RFC 4594 gives to the nearest kinds of service. */
	static const uint8_t code_points[] = {[FI_TC_BEST_EFFORT - FI_TC_LABEL] = 0,
					      [FI_TC_LOW_LATENCY - FI_TC_LABEL] = 18,
					      [FI_TC_DEDICATED_ACCESS - FI_TC_LABEL] = 46,
					      [FI_TC_BULK_DATA - FI_TC_LABEL] = 10,
					      [FI_TC_SCAVENGER - FI_TC_LABEL] = 8,
					      [FI_TC_NETWORK_CTRL - FI_TC_LABEL] = 48};
	uint32_t tclass = info->tx_attr ? info->tx_attr->tclass : FI_TC_UNSPEC;

	if (tclass == FI_TC_UNSPEC && info->domain_attr)
		tclass = info->domain_attr->tclass;
	if (tclass & FI_TC_DSCP)
		return (uint8_t)(fi_tc_dscp_get(tclass) << 2);
	return tclass - FI_TC_LABEL < WEFT_COUNT(code_points)
		       ? (uint8_t)(code_points[tclass - FI_TC_LABEL] << 2)
		       : fallback;
}

void weft_attributes_limits(enum fi_ep_type type, const struct weft_port *port,
			    struct weft_provider_attr *prov)
{
	size_t max_message = weft_attributes_max_message(type, port);
	bool reliable = type != FI_EP_DGRAM;
	uint64_t order = reliable ? FREE_ORDERS | WEFT_COSTLY_ORDERS : 0;
	size_t ordered_size = reliable ? max_message : 0;

	prov->caps = offered_caps(type);
	prov->tx = (struct fi_tx_attr){
		.op_flags = WEFT_TX_OP_FLAGS &
			    ~(reliable ? 0 : FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE),
		.msg_order = order,
		.inject_size = weft_min(WEFT_INJECT_SIZE, max_message),
		.size = MAX_DEPTH,
		.iov_limit = WEFT_IOV_LIMIT,
		.rma_iov_limit = reliable ? WEFT_IOV_LIMIT : 0,
	};
	prov->rx = (struct fi_rx_attr){
		.op_flags = reliable ? WEFT_RX_OP_FLAGS : FI_COMPLETION,
		.msg_order = order,
		.size = MAX_DEPTH,
		.iov_limit = WEFT_IOV_LIMIT,
	};
	prov->ep = (struct fi_ep_attr){
		.type = type,
		.protocol = WEFT_PROTOCOL,
		.protocol_version = 1,
		.max_msg_size = max_message,
		.max_order_raw_size = ordered_size,
		.max_order_war_size = ordered_size,
		.max_order_waw_size = ordered_size,
		.mem_tag_format = reliable ? ALL_TAG_BITS : 0,
		.tx_ctx_cnt = 1,
		.rx_ctx_cnt = 1,
	};
	prov->domain = (struct fi_domain_attr){
		.threading = FI_THREAD_SAFE,
		.control_progress = FI_PROGRESS_MANUAL,
		.data_progress = FI_PROGRESS_MANUAL,
		.resource_mgmt = FI_RM_ENABLED,
		.av_type = FI_AV_UNSPEC, /* Which in an answer means that both types work. */
		.mr_key_size = sizeof(uint64_t),
		.cq_data_size = sizeof(uint64_t),
		.cq_cnt = MAX_WAITABLE_OBJECTS,
		.cntr_cnt = MAX_WAITABLE_OBJECTS,
		.ep_cnt = MAX_OBJECTS,
		.tx_ctx_cnt = MAX_OBJECTS,
		.rx_ctx_cnt = MAX_OBJECTS,
		.max_ep_tx_ctx = type == FI_EP_RDM ? WEFT_MAX_CONTEXTS : 1,
		.max_ep_rx_ctx = type == FI_EP_RDM ? WEFT_MAX_CONTEXTS : 1,
		.max_ep_stx_ctx = MAX_OBJECTS,
		.max_ep_srx_ctx = MAX_OBJECTS,
		.mr_iov_limit = 1,
		.mr_cnt = MAX_OBJECTS,
		.caps = REACH,
		.max_err_data = WEFT_CONNECTION_DATA_SIZE,
	};
}

static int copy_key(const uint8_t *key, size_t size, uint8_t **copy, size_t *copy_size)
{
	if (!key || !size)
		return 0;
	*copy = malloc(size);
	if (!*copy)
		return -FI_ENOMEM;
	memcpy(*copy, key, size);
	*copy_size = size;
	return 0;
}

static void follow_queue_hints(struct fi_info *info, const struct fi_info *hints, uint64_t granted)
{
	const struct fi_tx_attr *tx = hints->tx_attr ? hints->tx_attr : &(struct fi_tx_attr){0};
	const struct fi_rx_attr *rx = hints->rx_attr ? hints->rx_attr : &(struct fi_rx_attr){0};

	info->caps = weft_attributes_caps(info->ep_attr->type,
					  hints->caps ? hints->caps | tx->caps | rx->caps : 0);
	info->caps |= granted | ((tx->caps | rx->caps) & FI_HMEM);
	info->tx_attr->caps = info->caps & WEFT_TX_CAPS;
	info->rx_attr->caps = info->caps & WEFT_RX_CAPS;
	info->tx_attr->tclass = tx->tclass;
	if (hints->caps)
		info->tx_attr->msg_order &= FREE_ORDERS | tx->msg_order | rx->msg_order;
	info->rx_attr->msg_order = info->tx_attr->msg_order;
	info->tx_attr->op_flags = tx->op_flags;
	info->rx_attr->op_flags = rx->op_flags;
	info->tx_attr->size = weft_max(tx->size, WEFT_SEND_DEPTH);
	info->rx_attr->size = weft_max(rx->size, WEFT_RECEIVE_DEPTH);
}

static int follow_endpoint_hints(struct fi_ep_attr *attr, const struct fi_ep_attr *hints)
{
	attr->tx_ctx_cnt = weft_max(hints->tx_ctx_cnt, 1);
	attr->rx_ctx_cnt = weft_max(hints->rx_ctx_cnt, 1);
	/* All 64 bits are matched under any mask, so every division into fields works. */
	if (hints->mem_tag_format)
		attr->mem_tag_format = hints->mem_tag_format;
	return copy_key(hints->auth_key, hints->auth_key_size, &attr->auth_key,
			&attr->auth_key_size);
}

/*
 * Provider keys are found faster, and are harder to guess. They go only to those who offer all that
 * verbs demands: with them, Chapel cannot do without a fixed heap.
 */
static int choose_mr_mode(int offered, uint64_t caps)
{
	/* Descriptors spare each operation a question to the GPU's driver. */
	const int typed = caps & FI_HMEM ? FI_MR_HMEM : 0;

	if (offered == LEGACY_MR_BASIC || offered == LEGACY_MR_SCALABLE)
		return offered;
	if (caps & ONE_SIDED && !(caps & FI_RMA_EVENT) &&
	    (offered & WEFT_MR_MODES) == WEFT_MR_MODES)
		return offered & (WEFT_MR_MODES | typed);
	return offered & (FI_MR_ALLOCATED | typed);
}

int weft_attributes_mr_bits(int mr_mode)
{
	return mr_mode == LEGACY_MR_BASIC ? WEFT_MR_MODES : mr_mode & WEFT_MR_MODES;
}

/* Open MPI 5 uses the open domain that an answer names, and addresses memory as the answer says. */
static bool describes(const struct fi_domain_attr *attr, uint64_t caps,
		      const struct weft_domain *open)
{
	bool is_typed = attr->mr_mode & FI_MR_HMEM;

	return weft_attributes_mr_bits(attr->mr_mode) == open->keys.mr_mode &&
	       (!(caps & FI_HMEM) || (open->hmem && open->hmem->needs_descriptors == is_typed)) &&
	       (attr->threading == FI_THREAD_DOMAIN || open->threaded);
}

static int follow_domain_hints(struct fi_domain_attr *attr, const struct fi_domain_attr *hints,
			       uint64_t caps)
{
	attr->tclass = hints->tclass;
	if (hints->threading)
		attr->threading = hints->threading;
	if (hints->resource_mgmt)
		attr->resource_mgmt = hints->resource_mgmt;
	if (hints->av_type)
		attr->av_type = hints->av_type;
	if (hints->control_progress)
		attr->control_progress = hints->control_progress;
	if (hints->data_progress)
		attr->data_progress = hints->data_progress;
	if (hints->mr_mode)
		attr->mr_mode = choose_mr_mode(hints->mr_mode, caps);
	if (hints->domain && describes(attr, caps, weft_domain_of(&hints->domain->fid)))
		attr->domain = hints->domain;
	return copy_key(hints->auth_key, hints->auth_key_size, &attr->auth_key,
			&attr->auth_key_size);
}

/* A program that asks for more may be about to raise its own limit. */
static void fit_descriptors(struct fi_domain_attr *attr, const struct fi_domain_attr *hints)
{
	struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};

	getrlimit(RLIMIT_NOFILE, &limit);
	size_t endpoints = weft_min(limit.rlim_cur / DESCRIPTORS_PER_ENDPOINT, MAX_ENDPOINTS);
	attr->ep_cnt = weft_max(endpoints, hints->ep_cnt);
	attr->tx_ctx_cnt = weft_max(endpoints, hints->tx_ctx_cnt);
	attr->rx_ctx_cnt = weft_max(endpoints, hints->rx_ctx_cnt);
	attr->max_ep_stx_ctx = weft_max(endpoints, hints->max_ep_stx_ctx);
	attr->max_ep_srx_ctx = weft_max(endpoints, hints->max_ep_srx_ctx);
}

/* Without a device nothing is reached beyond this host. selection.c says who may ask even so. */
static void admit_reach(struct fi_info *info, const struct weft_port *port,
			const struct fi_info *hints)
{
	uint64_t asked = hints->caps | (hints->domain_attr ? hints->domain_attr->caps : 0);

	if (!weft_port_is_loopback(port) || asked & FI_REMOTE_COMM)
		return;
	info->caps &= ~FI_REMOTE_COMM;
	info->domain_attr->caps &= ~FI_REMOTE_COMM;
}

static uint64_t granted_unasked(const struct weft_settings *settings, uint32_t version,
				const struct fi_info *hints)
{
	const char *fault;

	if (hints)
		return weft_quirk_grants_all_accesses(settings, version, hints->caps) ? ACCESSES
										      : 0;
	return weft_quirk_volunteers_hmem(settings) && weft_hmem_discover(&fault) ? FI_HMEM : 0;
}

int weft_attributes_fill(struct fi_info *info, enum fi_ep_type type, const struct weft_port *port,
			 const struct weft_settings *settings, uint32_t version,
			 const struct fi_info *hints)
{
	static const struct fi_info no_hints;
	struct weft_provider_attr prov;
	int status = 0;
	uint64_t granted = granted_unasked(settings, version, hints);

	hints = hints ? hints : &no_hints;
	weft_attributes_limits(type, port, &prov);
	/* A newer libfabric's structures are longer than these; the rest of them stays zero. */
	*info->tx_attr = prov.tx;
	*info->rx_attr = prov.rx;
	*info->ep_attr = prov.ep;
	*info->domain_attr = prov.domain;
	fit_descriptors(info->domain_attr,
			hints->domain_attr ? hints->domain_attr : &(struct fi_domain_attr){0});
	info->rx_attr->total_buffered_recv = settings->unexpected_limit;
	if (FI_VERSION_LT(version, FI_VERSION(1, 5)))
		info->domain_attr->mr_mode = LEGACY_MR_SCALABLE;
	info->handle = hints->handle;
	follow_queue_hints(info, hints, granted);
	admit_reach(info, port, hints);
	if (hints->fabric_attr)
		info->fabric_attr->fabric = hints->fabric_attr->fabric;
	if (hints->ep_attr)
		status = follow_endpoint_hints(info->ep_attr, hints->ep_attr);
	if (status || !hints->domain_attr)
		return status;
	struct fi_domain_attr wanted = *hints->domain_attr;
	if (weft_quirk_locates_all_buffers(settings, hints))
		wanted.mr_mode &= ~FI_MR_HMEM;
	return follow_domain_hints(info->domain_attr, &wanted, info->caps);
}
