/* SPDX-License-Identifier: BSD-2-Clause */
/* The libfabric objects that more than one file looks into. */
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdlib.h>

#include "fid.h"
#include "info.h"
#include "wait.h"

struct weft_fabric {
	struct fid_fabric fid;
	atomic_size_t users;
};

/* An endpoint, active or passive, that a read of the event queue must move forward. */
struct weft_eq_source {
	struct weft_wait_source wait;
	void (*progress)(struct weft_eq_source *source); /* Only for one without a domain. */

	/* One round serves all the endpoints of a domain, so the queue lists only one of them. */
	struct weft_list node, siblings;
};

/* The sending or the receiving half of an endpoint. */
struct weft_ep_side {
	uint64_t op_flags;
	uint64_t implied_flags; /* Among them FI_COMPLETION, unless completion is selective. */
	struct weft_cq *cq;
	size_t size, context_count;
};

/* The flags that bind an endpoint's counters are six neighbouring bits. */
#define WEFT_COUNTED (FI_READ | FI_WRITE | FI_RECV | FI_SEND | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define WEFT_COUNTED_KINDS 6
#define weft_ep_counter(ep, flag) ((ep)->counters[weft_lowest_bit((flag) / FI_READ)])

struct weft_stx {
	struct fid_stx fid;
	struct weft_domain *domain;
	atomic_size_t users;
};

/* A scalable endpoint's two contexts with one index. */
struct weft_context_slot {
	struct weft_endpoint *endpoint;
	uint64_t open; /* FI_SEND and FI_RECV. */
};

/* An endpoint, or by its class a scalable one, a context of one, or a shared receive context. */
struct weft_ep {
	struct fid_ep fid;
	struct weft_domain *domain;
	struct weft_endpoint *endpoint;
	struct weft_ep_side tx, rx;
	uint64_t caps;
	uint64_t barred_caps; /* What it cannot be asked for: all, until it is enabled. */
	enum fi_ep_type type;
	enum weft_scope wanted_scope; /* These three are from the info. */
	struct weft_name wanted_name;
	struct weft_address wanted_peer;
	struct weft_counter *counters[WEFT_COUNTED_KINDS];
	struct weft_av *av;
	struct weft_eq *eq;
	struct weft_eq_source source;
	struct weft_connreq_handle *request; /* What fi_accept answers. */
	struct weft_stx *stx;
	struct weft_ep *srx;

	struct weft_ep *parent; /* Of an alias or a context. */
	struct weft_list aliases, alias_node;
	struct weft_context_slot *slots; /* Of a scalable endpoint. */
	struct weft_context_slot *slot; /* Of a context. */
	atomic_size_t users;
};

/* They tell the kinds of object apart, too. */
extern struct fi_ops weft_fabric_ops, weft_domain_ops, weft_av_ops, weft_cq_ops, weft_counter_ops,
	weft_eq_ops, weft_ep_ops, weft_stx_ops;

extern struct fi_ops_mr weft_mr_calls;
extern struct fi_ops_cm weft_cm_calls;
extern struct fi_ops_ep weft_ep_calls;
extern struct fi_ops_msg weft_msg_calls;
extern struct fi_ops_tagged weft_tagged_calls;
extern struct fi_ops_rma weft_rma_calls;
extern struct fi_ops_atomic weft_atomic_calls;
extern struct fi_ops_collective weft_collective_calls;

int weft_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context);
int weft_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
		     void *context, const void *caller);
int weft_pep_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
		  void *context);
int weft_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
		 void *context);
int weft_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av,
		 void *context);
int weft_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
		 void *context);
int weft_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		      struct fid_cntr **counter, void *context);
int weft_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **set);
int weft_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
		 void *context);

int weft_sep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **sep,
		  void *context);
int weft_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **stx,
		  void *context);
int weft_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **srx,
		  void *context);
int weft_tx_context_open(struct fid_ep *sep, int index, struct fi_tx_attr *attr, struct fid_ep **ep,
			 void *context);
int weft_rx_context_open(struct fid_ep *sep, int index, struct fi_rx_attr *attr, struct fid_ep **ep,
			 void *context);
int weft_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		      struct fi_atomic_attr *attr, uint64_t flags);

int weft_ep_create(struct fid_domain *domain, const struct fi_info *info, size_t class,
		   void *context, struct fid_ep **ep);

/* A view of the parent, with its defaults and none of its bindings, or NULL without memory. */
struct weft_ep *weft_ep_derive(struct weft_ep *parent, size_t class, void *context);
int weft_ep_bind(struct fid *fid, struct fid *other, uint64_t flags);
int weft_ep_open_ops(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);
void weft_ep_unbind_all(struct weft_ep *ep);

/* The caller holds the whole domain for these. Claiming or enabling twice does no harm. */
int weft_ep_claim_address(struct weft_ep *ep);
int weft_ep_enable(struct weft_ep *ep);

/* What scalable endpoints and their contexts do at those steps. */
int weft_sep_open_contexts(struct weft_ep *sep, const struct weft_endpoint_attr *first);
int weft_sep_set_address(struct weft_ep *sep, const struct weft_address *wanted);
int weft_sep_enable(struct weft_ep *sep);
void weft_sep_close_contexts(struct weft_ep *sep);
void weft_context_close(struct weft_ep *context);

#define WEFT_ALL_CAPS UINT64_MAX

static inline bool weft_ep_is_enabled(const struct weft_ep *ep)
{
	return ep->barred_caps != WEFT_ALL_CAPS;
}

static inline bool weft_ep_is_alias(const struct weft_ep *ep)
{
	return ep->parent && ep->fid.fid.fclass == FI_CLASS_EP;
}

/* The worker endpoints that the object stands for: one, or one for each index if it is scalable. */
static inline size_t weft_ep_endpoint_count(const struct weft_ep *ep)
{
	return ep->fid.fid.fclass == FI_CLASS_SEP
		       ? weft_max(ep->tx.context_count, ep->rx.context_count)
		       : 1;
}

static inline struct weft_endpoint *weft_ep_endpoint_at(const struct weft_ep *ep, size_t index)
{
	return index ? ep->slots[index].endpoint : ep->endpoint;
}

/* The halves of its worker endpoint that the object stands for. */
static inline uint64_t weft_ep_directions(const struct weft_ep *ep)
{
	size_t class = ep->fid.fid.fclass;

	return (class == FI_CLASS_RX_CTX ? 0 : FI_SEND) | (class == FI_CLASS_TX_CTX ? 0 : FI_RECV);
}

/* Neither may be called with a worker's lock held. */
int weft_eq_add_source(struct weft_eq *eq, struct weft_eq_source *source);
void weft_eq_remove_source(struct weft_eq *eq, struct weft_eq_source *source);

/* For a source's progress: queues the events that the active endpoints have not noticed yet. */
void weft_eq_catch_up(struct weft_eq *eq);

/* If an info's handle is a passive endpoint, gives its address and returns true. */
bool weft_pep_lend_address(const struct fid *handle, struct weft_address *address);
int weft_check_connection_data(size_t length);

/* Makes the handle for a request, or rejects the request and returns NULL without memory. */
struct fid *weft_connreq_file(const struct fid *pep, struct weft_connreq *connreq);
int weft_handle_reject(struct fid *handle, const void *data, size_t length);
void weft_connreq_abandon_all(const struct fid *pep);

/* An endpoint's hold on the request that its info's handle stands for, and the address called. */
int weft_connreq_hold(struct fid *handle, struct weft_connreq_handle **request,
		      struct weft_address *called);
void weft_connreq_drop(struct weft_connreq_handle *request);

/* NULL if the request has been answered. */
struct weft_connreq *weft_connreq_take(struct weft_connreq_handle *request);

/* Stores a size_t option's value, for fi_getopt. */
int weft_option_out(size_t value, void *optval, size_t *optlen);

#define weft_fabric_of(fid) WEFT_OBJECT(struct weft_fabric, fid)
#define weft_domain_of(fid) WEFT_OBJECT(struct weft_domain, fid)
#define weft_av_of(fid) WEFT_OBJECT(struct weft_av, fid)
#define weft_cq_of(fid) WEFT_OBJECT(struct weft_cq, fid)
#define weft_counter_of(fid) WEFT_OBJECT(struct weft_counter, fid)
#define weft_eq_of(fid) WEFT_OBJECT(struct weft_eq, fid)
#define weft_ep_of(fid) WEFT_OBJECT(struct weft_ep, fid)
#define weft_stx_of(fid) WEFT_OBJECT(struct weft_stx, fid)
