/* SPDX-License-Identifier: BSD-2-Clause */
/* Holds an application's hints against the provider's attributes. Mode bits never matter. */
#include <inttypes.h>

#include "../objects.h"

static bool within(const char *field, size_t wanted, size_t limit)
{
	if (wanted > limit)
		weft_info(FI_LOG_CORE, "the hints ask for a %s of %zu, but the limit is %zu", field,
			  wanted, limit);
	return wanted <= limit;
}

static bool among(const char *field, uint64_t wanted, uint64_t offered, enum fi_type type)
{
	uint64_t missing = wanted & ~offered;
	char names[256] = "";

	if (missing)
		weft_info(FI_LOG_CORE,
			  "the hints ask for %s 0x%" PRIx64 " that this endpoint type lacks: %s",
			  field, missing, fi_tostr_r(names, sizeof(names), &missing, type));
	return !missing;
}

static bool holds(bool condition, const char *otherwise)
{
	if (!condition)
		weft_info(FI_LOG_CORE, "the hints ask for %s", otherwise);
	return condition;
}

#define WITHIN(field) within(#field, hints->field, prov->field)
#define AMONG(field, type) among(#field, hints->field, prov->field, type)

static bool is_known_class(uint32_t tclass)
{
	bool is_code_point = tclass & FI_TC_DSCP && (tclass & ~FI_TC_DSCP) < 64;

	return holds(tclass == FI_TC_UNSPEC || is_code_point ||
			     (tclass >= FI_TC_BEST_EFFORT && tclass <= FI_TC_NETWORK_CTRL),
		     "an unknown traffic class");
}

static bool allows_contexts(const char *field, size_t wanted, size_t limit)
{
	return wanted == FI_SHARED_CONTEXT || within(field, wanted, limit);
}

static bool allows_tx(const struct fi_tx_attr *hints, const struct fi_tx_attr *prov, uint64_t caps)
{
	return among("caps", hints->caps, caps, FI_TYPE_CAPS) &&
	       AMONG(op_flags, FI_TYPE_OP_FLAGS) && AMONG(msg_order, FI_TYPE_MSG_ORDER) &&
	       AMONG(comp_order, FI_TYPE_MSG_ORDER) && WITHIN(inject_size) && WITHIN(size) &&
	       WITHIN(iov_limit) && WITHIN(rma_iov_limit) && is_known_class(hints->tclass);
}

static bool allows_rx(const struct fi_rx_attr *hints, const struct fi_rx_attr *prov, uint64_t caps)
{
	return among("caps", hints->caps, caps, FI_TYPE_CAPS) &&
	       AMONG(op_flags, FI_TYPE_OP_FLAGS) && AMONG(msg_order, FI_TYPE_MSG_ORDER) &&
	       AMONG(comp_order, FI_TYPE_MSG_ORDER) && WITHIN(size) && WITHIN(iov_limit);
}

static bool allows_ep(const struct fi_ep_attr *hints, const struct fi_ep_attr *prov,
		      size_t contexts)
{
	return holds(!hints->protocol || hints->protocol == prov->protocol, "another protocol") &&
	       WITHIN(protocol_version) && WITHIN(max_msg_size) && WITHIN(max_order_raw_size) &&
	       WITHIN(max_order_war_size) && WITHIN(max_order_waw_size) &&
	       allows_contexts("tx_ctx_cnt", hints->tx_ctx_cnt, contexts) &&
	       allows_contexts("rx_ctx_cnt", hints->rx_ctx_cnt, contexts);
}

static bool allows_domain_limits(const struct fi_domain_attr *hints,
				 const struct fi_domain_attr *prov)
{
	return WITHIN(mr_key_size) && WITHIN(cq_data_size) && WITHIN(cq_cnt) && WITHIN(ep_cnt) &&
	       WITHIN(tx_ctx_cnt) && WITHIN(rx_ctx_cnt) && WITHIN(max_ep_tx_ctx) &&
	       WITHIN(max_ep_rx_ctx) && WITHIN(max_ep_stx_ctx) && WITHIN(max_ep_srx_ctx) &&
	       WITHIN(cntr_cnt) && WITHIN(mr_iov_limit) && WITHIN(mr_cnt);
}

static bool allows_domain(const struct fi_domain_attr *hints, const struct fi_domain_attr *prov,
			  const struct weft_port *port)
{
	struct fid *open = hints->domain ? &hints->domain->fid : NULL;

	return holds(!open || (weft_fid_is(open, &weft_domain_ops) &&
			       !strcmp(weft_domain_of(open)->port.name, port->name)),
		     "another open domain") &&
	       holds(hints->threading <= FI_THREAD_ENDPOINT, "an unknown threading model") &&
	       holds(hints->av_type <= FI_AV_TABLE, "an unknown type of address vector") &&
	       holds(hints->auth_key_size != SIZE_MAX, "a key for each address") &&
	       AMONG(caps, FI_TYPE_CAPS) && is_known_class(hints->tclass) &&
	       allows_domain_limits(hints, prov);
}

bool weft_hints_allow(const struct fi_info *hints, enum fi_ep_type type,
		      const struct weft_port *port, const struct weft_alias *alias)
{
	struct fid_fabric *open = hints->fabric_attr ? hints->fabric_attr->fabric : NULL;
	struct weft_provider_attr prov;

	if (hints->ep_attr && hints->ep_attr->type && hints->ep_attr->type != type)
		return false;
	weft_attributes_limits(type, port, &prov);
	prov.caps |= FI_HMEM; /* Whether it can be had is for the answer, or the domain, to say. */
	if (alias)
		prov.ep.protocol = alias->protocols[type];
	return among("caps", hints->caps, prov.caps, FI_TYPE_CAPS) &&
	       holds(!(hints->caps & FI_SOURCE_ERR) || hints->caps & FI_SOURCE,
		     "FI_SOURCE_ERR without FI_SOURCE") &&
	       holds(!open || weft_fid_is(&open->fid, &weft_fabric_ops),
		     "another provider's fabric") &&
	       (!hints->tx_attr || allows_tx(hints->tx_attr, &prov.tx, prov.caps)) &&
	       (!hints->rx_attr || allows_rx(hints->rx_attr, &prov.rx, prov.caps)) &&
	       (!hints->ep_attr ||
		allows_ep(hints->ep_attr, &prov.ep, prov.domain.max_ep_tx_ctx)) &&
	       (!hints->domain_attr || allows_domain(hints->domain_attr, &prov.domain, port));
}

int weft_hints_check(const struct fi_info *attributes, enum fi_ep_type type,
		     const struct weft_port *port)
{
	if (weft_attributes_exist(type, port) &&
	    weft_hints_allow(attributes, type, port, weft_alias_of(attributes)))
		return 0;
	return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
			   "the attributes exceed weft's; FI_LOG_LEVEL=info says which");
}
