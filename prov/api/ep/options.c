/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's options, and fi_cancel, which shares their table. */
#include "../objects.h"
#include "weft/mem/sealed.h"

/* The options that libfabric has gained since 1.17. */
enum {
	OPT_CUDA_API_PERMITTED = FI_OPT_XPU_TRIGGER + 1,
	OPT_SHARED_MEMORY_PERMITTED,
	OPT_MAX_MSG_SIZE,
	OPT_MAX_TAGGED_SIZE,
	OPT_MAX_RMA_SIZE,
	OPT_MAX_ATOMIC_SIZE,
	OPT_INJECT_MSG_SIZE,
	OPT_INJECT_TAGGED_SIZE,
	OPT_INJECT_RMA_SIZE,
	OPT_INJECT_ATOMIC_SIZE,
};

static int copy_out(const void *value, size_t size, void *optval, size_t *optlen)
{
	size_t room = optval ? *optlen : 0;

	*optlen = size;
	if (room < size)
		return -FI_ETOOSMALL;
	memcpy(optval, value, size);
	return 0;
}

int weft_option_out(size_t value, void *optval, size_t *optlen)
{
	return copy_out(&value, sizeof(value), optval, optlen);
}

/* The value of an option that is a fixed limit, or 0 for any other. */
static size_t limit_of(const struct weft_ep *ep, int name)
{
	size_t max_message = weft_attributes_max_message(ep->type, &ep->domain->port);

	switch (name) {
	case OPT_MAX_MSG_SIZE:
	case OPT_MAX_TAGGED_SIZE:
	case OPT_MAX_RMA_SIZE:
		return max_message;
	case OPT_MAX_ATOMIC_SIZE:
	case OPT_INJECT_ATOMIC_SIZE:
		return WEFT_SHORT_RMA;
	case OPT_INJECT_MSG_SIZE:
	case OPT_INJECT_TAGGED_SIZE:
	case OPT_INJECT_RMA_SIZE:
		return weft_min(WEFT_INJECT_SIZE, max_message);
	case FI_OPT_TX_SIZE:
		return ep->tx.size;
	case FI_OPT_RX_SIZE:
		return ep->rx.size;
	default:
		return 0;
	}
}

static int ep_getopt(struct fid *fid, int level, int name, void *value, size_t *length)
{
	struct weft_ep *ep = weft_ep_of(fid);

	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	if (name == FI_OPT_MIN_MULTI_RECV)
		return weft_option_out(ep->endpoint->base.queues->min_multi_recv, value, length);
	if (name == FI_OPT_CM_DATA_SIZE && ep->type == FI_EP_MSG)
		return weft_option_out(WEFT_CONNECTION_DATA_SIZE, value, length);
	if (name == FI_OPT_FI_HMEM_P2P && ep->domain->hmem)
		return copy_out(&(int){ep->domain->hmem->allows_p2p ? ep->endpoint->base.p2p
								    : FI_HMEM_P2P_DISABLED},
				sizeof(int), value, length);
	if (name == OPT_CUDA_API_PERMITTED && ep->domain->hmem)
		return copy_out(&(bool){!ep->domain->hmem->forbids_driver}, sizeof(bool), value,
				length);
	if (name == OPT_SHARED_MEMORY_PERMITTED)
		return copy_out(&(bool){ep->endpoint->base.local.transports & WEFT_SHM},
				sizeof(bool), value, length);
	return limit_of(ep, name) ? weft_option_out(limit_of(ep, name), value, length)
				  : -FI_ENOPROTOOPT;
}

/* A lower limit would save nothing, so weft grants it by keeping its own. */
static int set_size(struct weft_ep *ep, int name, const void *value, size_t length)
{
	size_t size;

	if (!value || length != sizeof(size))
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL, "option %d is a size_t", name);
	memcpy(&size, value, sizeof(size));
	for (size_t i = 0; name == FI_OPT_MIN_MULTI_RECV && i < weft_ep_endpoint_count(ep); i++)
		weft_ep_endpoint_at(ep, i)->base.queues->min_multi_recv = size;
	if (name != FI_OPT_MIN_MULTI_RECV && size > limit_of(ep, name))
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "option %d can be at most %zu, not %zu", name,
				   limit_of(ep, name), size);
	return 0;
}

static bool is_enabled(const struct weft_ep *ep)
{
	return weft_ep_is_enabled(ep) || (ep->parent && weft_ep_is_enabled(ep->parent));
}

static int set_transports(struct weft_ep *ep, unsigned transports)
{
	int status = 0;

	for (size_t i = 0; !status && i < weft_ep_endpoint_count(ep); i++)
		status = weft_endpoint_set_transports(weft_ep_endpoint_at(ep, i), transports);
	return status;
}

/* Regions are the domain's, so this holds for all of it. Over shared memory a NIC would copy twice.
 */
static int leave_devices_to_nics(struct weft_ep *ep)
{
	const char *fault = weft_sealed_forbid_driver(&ep->domain->memory);

	if (fault)
		return weft_refuse(FI_EOPNOTSUPP, FI_LOG_EP_CTRL,
				   "device memory needs calls to its driver: %s", fault);
	return is_enabled(ep) ? 0
			      : set_transports(ep, ep->endpoint->base.local.transports & ~WEFT_SHM);
}

static int set_p2p(struct weft_ep *ep, const void *value, size_t length)
{
	int mode;

	if (!value || length != sizeof(mode))
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL, "FI_OPT_FI_HMEM_P2P is an int");
	memcpy(&mode, value, sizeof(mode));
	if (mode != FI_HMEM_P2P_ENABLED && mode != FI_HMEM_P2P_PREFERRED &&
	    mode != FI_HMEM_P2P_REQUIRED && mode != FI_HMEM_P2P_DISABLED)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL, "FI_OPT_FI_HMEM_P2P has no mode %d",
				   mode);
	/* Peers are told at first contact whether their NICs may reach our regions. */
	if (is_enabled(ep) && mode == FI_HMEM_P2P_DISABLED && ep->endpoint->base.p2p != mode)
		return weft_refuse(
			FI_EOPBADSTATE, FI_LOG_EP_CTRL,
			"peer-to-peer transfers are turned off before an endpoint is enabled");
	int status = mode == FI_HMEM_P2P_REQUIRED ? leave_devices_to_nics(ep) : 0;
	for (size_t i = 0; !status && i < weft_ep_endpoint_count(ep); i++)
		weft_ep_endpoint_at(ep, i)->base.p2p = mode;
	return status;
}

/* Only a domain with FI_HMEM calls CUDA. */
static int set_permission(struct weft_ep *ep, int name, const void *value, size_t length)
{
	unsigned transports = weft_transports_for(&ep->domain->port, &ep->domain->settings);

	if (!value || length != sizeof(bool))
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL, "option %d is a bool", name);
	if (name == OPT_CUDA_API_PERMITTED && ep->domain->hmem && !*(const bool *)value)
		return leave_devices_to_nics(ep);
	if (name == OPT_CUDA_API_PERMITTED)
		return 0;
	if (is_enabled(ep))
		return weft_refuse(FI_EOPBADSTATE, FI_LOG_EP_CTRL,
				   "an endpoint's transports are fixed once it is enabled");
	if (!*(const bool *)value)
		transports &= ~WEFT_SHM;
	if (!transports)
		return weft_refuse(FI_EOPNOTSUPP, FI_LOG_EP_CTRL,
				   "shared memory is this domain's only transport");
	return set_transports(ep, transports);
}

static int ep_setopt(struct fid *fid, int level, int name, const void *value, size_t length)
{
	struct weft_ep *ep = weft_ep_of(fid);
	int status = -FI_ENOPROTOOPT;

	if (level != FI_OPT_ENDPOINT)
		return status;
	weft_domain_lock(ep->domain);
	if (name == FI_OPT_MIN_MULTI_RECV || limit_of(ep, name))
		status = set_size(ep, name, value, length);
	else if (name == OPT_CUDA_API_PERMITTED || name == OPT_SHARED_MEMORY_PERMITTED)
		status = set_permission(ep, name, value, length);
	else if (name == FI_OPT_FI_HMEM_P2P && ep->domain->hmem)
		status = set_p2p(ep, value, length);
	weft_domain_unlock(ep->domain);
	return status;
}

/* Mercury ignores any other error of an operation that it has canceled, and then waits for ever. */
static void cancel_failure(const struct weft_ep *ep, const void *context)
{
	if (context && ep->tx.cq)
		weft_cq_cancel_failure(ep->tx.cq, context);
	if (context && ep->rx.cq && ep->rx.cq != ep->tx.cq)
		weft_cq_cancel_failure(ep->rx.cq, context);
}

/* Success means only that the request was made: the operation may be past cancelling. */
static ssize_t ep_cancel(struct fid *fid, void *context)
{
	struct weft_ep *ep = weft_ep_of(fid);
	bool is_found = false;

	weft_domain_lock(ep->domain);
	for (size_t i = 0; !is_found && i < weft_ep_endpoint_count(ep); i++)
		is_found = weft_cancel(weft_ep_endpoint_at(ep, i), weft_ep_directions(ep), context);
	if (!is_found)
		cancel_failure(ep, context);
	weft_domain_unlock(ep->domain);
	return 0;
}

struct fi_ops_ep weft_ep_calls = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	.tx_ctx = weft_tx_context_open,
	.rx_ctx = weft_rx_context_open,
	WEFT_UNSUPPORTED(fi_ops_ep, rx_size_left),
	WEFT_UNSUPPORTED(fi_ops_ep, tx_size_left),
};
