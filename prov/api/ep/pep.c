/* SPDX-License-Identifier: BSD-2-Clause */
/* Passive endpoints. */
#include "../objects.h"

#define REQUESTS_PER_READ 16

struct weft_pep {
	struct fid_pep fid;
	struct weft_fabric *fabric;
	struct fi_info *info;
	struct weft_port port;
	struct weft_claim claim;

	struct weft_eq *eq;
	struct weft_eq_source source;
	struct weft_list node;

	pthread_mutex_t mutex; /* Guards the rest against a thread that reads the event queue. */
	struct weft_poller poller;
	struct weft_gate gate;
	struct weft_listeners listeners;
	struct weft_address address;
	bool listening;
};

/* Lets an info's handle be recognised as a passive endpoint without being followed. */
static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct weft_list passive_endpoints = {&passive_endpoints, &passive_endpoints};

#define pep_of(fid) WEFT_OBJECT(struct weft_pep, fid)

/* A client on this host may have called at an IP that no domain has, and then ours serves. */
static int set_source(const struct weft_pep *pep, struct fi_info *info,
		      const struct weft_address *called)
{
	struct weft_address own = weft_address_identity(&pep->address);
	int status =
		weft_address_same_ip(called, &own) ? -FI_ENODATA : weft_info_move(info, called);

	return status == -FI_ENODATA
		       ? weft_info_set_source(info, &(struct weft_name){.address = own})
		       : status;
}

static void report(struct weft_pep *pep, struct weft_connreq *connreq,
		   const struct weft_hello *hello)
{
	struct weft_event event = {
		.type = FI_CONNREQ, .fid = &pep->fid.fid, .length = hello->data_length};
	struct weft_address client = connreq->from, called = connreq->to;
	struct fid *handle = weft_connreq_file(&pep->fid.fid, connreq);
	struct fi_info *info = handle ? fi_dupinfo(pep->info) : NULL;

	/* A client that connects twice expects its first connection to be reported first. */
	weft_eq_catch_up(pep->eq);
	if (info)
		info->handle = handle;
	event.info = info;
	if (info && !set_source(pep, info, &called) &&
	    !weft_info_set_destination(info, &(struct weft_name){.address = client}) &&
	    !weft_eq_push(pep->eq, &event, hello->data))
		return;
	fi_freeinfo(info);
	if (handle)
		weft_handle_reject(handle, NULL, 0);
}

static void progress_for_eq(struct weft_eq_source *source)
{
	struct weft_pep *pep = WEFT_CONTAINER(source, struct weft_pep, source);
	struct weft_connreq *connreq;
	struct weft_hello hello;

	pthread_mutex_lock(&pep->mutex);
	for (int i = 0;
	     i < REQUESTS_PER_READ && (connreq = weft_gate_next(&pep->gate, &pep->poller, &hello));
	     i++)
		report(pep, connreq, &hello);
	pthread_mutex_unlock(&pep->mutex);
}

/* The caller holds the mutex. */
static int claim(struct weft_pep *pep, struct weft_address address)
{
	int status = weft_listeners_bind(&pep->listeners, pep->claim, &address);

	if (!status)
		pep->address = pep->listeners.address;
	return status;
}

bool weft_pep_lend_address(const struct fid *handle, struct weft_address *address)
{
	bool found = false;

	pthread_mutex_lock(&list_mutex);
	WEFT_FOREACH(struct weft_pep, pep, &passive_endpoints, node) {
		if (&pep->fid.fid == handle)
			*address = pep->address;
		found |= &pep->fid.fid == handle;
	}
	pthread_mutex_unlock(&list_mutex);
	return found;
}

static int pep_setname(struct fid *fid, void *sockaddr, size_t length)
{
	struct weft_pep *pep = pep_of(fid);
	struct weft_name name;
	int status = weft_own_name_in(&pep->port, FI_EP_MSG, sockaddr, length, false, &name);

	if (status)
		return status;
	pthread_mutex_lock(&pep->mutex);
	pep->claim.scope = weft_scope_of(sockaddr, length);
	status = pep->listening ? weft_refuse(FI_EOPBADSTATE, FI_LOG_EP_CTRL,
					      "cannot rename an endpoint that listens")
				: claim(pep, name.address);
	pthread_mutex_unlock(&pep->mutex);
	return status;
}

static int pep_getname(struct fid *fid, void *buffer, size_t *length)
{
	struct weft_pep *pep = pep_of(fid);

	pthread_mutex_lock(&pep->mutex);
	int status = claim(pep, pep->address);
	struct weft_address name = weft_address_identity(&pep->address);
	pthread_mutex_unlock(&pep->mutex);
	return status ? status : weft_name_out(&name, buffer, length);
}

static int pep_listen(struct fid_pep *fid)
{
	struct weft_pep *pep = pep_of(&fid->fid);

	if (!pep->eq)
		return weft_refuse(FI_ENOEQ, FI_LOG_EP_CTRL,
				   "a passive endpoint needs an event queue");
	pthread_mutex_lock(&pep->mutex);
	int status = claim(pep, pep->address);
	if (!status && !pep->listening)
		status = weft_listeners_start(&pep->listeners, &pep->poller, pep);
	pep->listening = !status;
	pthread_mutex_unlock(&pep->mutex);
	return status;
}

static int pep_reject(WEFT_UNUSED struct fid_pep *pep, struct fid *handle, const void *data,
		      size_t length)
{
	int status = weft_check_connection_data(length);

	return status ? status : weft_handle_reject(handle, data, length);
}

static int pep_getopt(WEFT_UNUSED struct fid *fid, int level, int name, void *value, size_t *length)
{
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE)
		return -FI_ENOPROTOOPT;
	return weft_option_out(WEFT_CONNECTION_DATA_SIZE, value, length);
}

static int pep_bind(struct fid *fid, struct fid *other, WEFT_UNUSED uint64_t flags)
{
	struct weft_pep *pep = pep_of(fid);

	if (!weft_fid_is(other, &weft_eq_ops) || pep->eq)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "a passive endpoint binds one event queue, and nothing else");
	pep->source =
		(struct weft_eq_source){.progress = progress_for_eq, .wait.fd = pep->poller.fd};
	int status = weft_eq_add_source(weft_eq_of(other), &pep->source);
	if (!status)
		pep->eq = weft_eq_of(other);
	return status;
}

/* The backlog is always as long as the system allows, which satisfies any request. */
static int pep_control(WEFT_UNUSED struct fid *fid, int command, void *argument)
{
	if (command != FI_BACKLOG)
		return -FI_ENOSYS;
	return argument && *(int *)argument >= 0 ? 0 : -FI_EINVAL;
}

static void destroy(struct weft_pep *pep)
{
	weft_listeners_close(&pep->listeners);
	weft_fd_close(pep->poller.fd);
	weft_gate_destroy(&pep->gate);
	fi_freeinfo(pep->info);
	weft_object_free(pep);
}

static int pep_close(struct fid *fid)
{
	struct weft_pep *pep = pep_of(fid);

	if (pep->eq) {
		weft_eq_remove_source(pep->eq, &pep->source);
		weft_eq_forget(pep->eq, fid);
	}
	weft_connreq_abandon_all(fid);
	pthread_mutex_lock(&list_mutex);
	weft_list_remove(&pep->node);
	pthread_mutex_unlock(&list_mutex);
	pep->fabric->users--;
	destroy(pep);
	return 0;
}

static struct fi_ops pep_ops = WEFT_FID_OPS(pep_close, pep_bind, pep_control);

static struct fi_ops_ep pep_calls = WEFT_PASSIVE_EP_OPS(pep_getopt);

static struct fi_ops_cm pep_cm_calls = {
	.size = sizeof(struct fi_ops_cm),
	.setname = pep_setname,
	.getname = pep_getname,
	.listen = pep_listen,
	.reject = pep_reject,
	WEFT_UNSUPPORTED(fi_ops_cm, getpeer),
	WEFT_UNSUPPORTED(fi_ops_cm, connect),
	WEFT_UNSUPPORTED(fi_ops_cm, accept),
	WEFT_UNSUPPORTED(fi_ops_cm, shutdown),
	WEFT_UNSUPPORTED(fi_ops_cm, join),
};

static int start(struct weft_pep *pep, const struct fi_info *info)
{
	struct weft_settings settings;
	struct weft_name name;
	int status = weft_poller_open(&pep->poller);

	if (!status)
		status = weft_settings_load(&settings);
	if (!status)
		status = weft_info_port(info, &settings, &pep->port);
	if (!status)
		status = weft_info_source(info, &pep->port, &name);
	if (!status)
		status = weft_attributes_job_key_or_setting(info, &settings, &pep->gate.job_key);
	if (status)
		return status;
	pep->address = name.address;
	pep->claim = (struct weft_claim){weft_transports_for(&pep->port, &settings), WEFT_CONNECTED,
					 weft_scope_of(info->src_addr, info->src_addrlen),
					 settings.tcp_ports};
	pep->info = fi_dupinfo(info);
	return pep->info ? 0 : -FI_ENOMEM;
}

int weft_pep_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **result,
		  void *context)
{
	if (!info || !info->ep_attr || info->ep_attr->type != FI_EP_MSG)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "a passive endpoint needs an info for FI_EP_MSG");
	struct weft_pep *pep = weft_object_alloc(sizeof(*pep));
	if (!pep)
		return -FI_ENOMEM;
	*pep = (struct weft_pep){
		.fid = {{FI_CLASS_PEP, context, &pep_ops}, &pep_calls, &pep_cm_calls},
		.fabric = weft_fabric_of(&fabric->fid),
		.mutex = PTHREAD_MUTEX_INITIALIZER};
	int status = start(pep, info);
	if (status) {
		destroy(pep);
		return status;
	}
	pthread_mutex_lock(&list_mutex);
	weft_list_append(&passive_endpoints, &pep->node);
	pthread_mutex_unlock(&list_mutex);
	pep->fabric->users++;
	*result = &pep->fid;
	return 0;
}
