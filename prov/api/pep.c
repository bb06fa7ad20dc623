/* SPDX-License-Identifier: BSD-2-Clause */
/* Passive endpoints. */
#include <stdlib.h>

#include "info.h"
#include "objects.h"
#include "weft/listener.h"

#define REQUESTS_PER_READ 16

struct weft_pep {
	struct fid_pep fid;
	struct weft_fabric *fabric;
	struct fi_info *info;
	struct weft_port port;
	unsigned transports;
	uint64_t job_key;

	struct weft_eq *eq;
	struct weft_eq_source source;
	struct weft_list node;

	pthread_mutex_t mutex; /* Guards the rest against a thread that reads the event queue. */
	struct weft_poller poller;
	struct weft_listener listener;
	struct weft_address address;
	bool bound, listening;
};

/* Lets an info's handle be recognised as a passive endpoint without being followed. */
static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct weft_list passive_endpoints = {&passive_endpoints, &passive_endpoints};

static struct weft_pep *pep_of(struct fid *fid)
{
	return WEFT_CONTAINER(fid, struct weft_pep, fid.fid);
}

static void announce(struct weft_pep *pep, const struct weft_connection_request *incoming)
{
	struct weft_event event = {
		.type = FI_CONNREQ, .fid = &pep->fid.fid, .length = incoming->length};
	struct weft_address caller = incoming->call->from;
	struct fid *handle = weft_connreq_file(&pep->fid.fid, incoming->call);
	struct fi_info *info = handle ? fi_dupinfo(pep->info) : NULL;

	/* A client that connects twice expects its first connection to be reported first. */
	weft_eq_catch_up(pep->eq);
	if (info)
		info->handle = handle;
	event.info = info;
	if (info && !weft_info_set_address(&pep->address, &info->src_addr, &info->src_addrlen) &&
	    !weft_info_set_address(&caller, &info->dest_addr, &info->dest_addrlen) &&
	    !weft_events_push(&pep->eq->events, &event, incoming->data))
		return;
	fi_freeinfo(info);
	if (handle)
		weft_connreq_reject(handle, NULL, 0);
}

static void progress_for_eq(struct weft_eq_source *source)
{
	struct weft_pep *pep = WEFT_CONTAINER(source, struct weft_pep, source);
	struct weft_connection_request incoming;

	pthread_mutex_lock(&pep->mutex);
	for (int i = 0; i < REQUESTS_PER_READ &&
			weft_listener_next_request(&pep->poller, pep->job_key, &incoming);
	     i++)
		announce(pep, &incoming);
	pthread_mutex_unlock(&pep->mutex);
}

/* The caller holds the mutex. */
static int claim(struct weft_pep *pep, struct weft_address address)
{
	struct weft_listener listener = {0};
	int status;

	if (pep->bound && weft_address_equal(&address, &pep->address))
		return 0;
	status = weft_listener_bind(&listener, pep->transports, WEFT_CONNECTED, &address);
	if (status)
		return status;
	weft_listener_close(&pep->listener);
	pep->listener = listener;
	pep->address = address;
	pep->bound = true;
	return 0;
}

bool weft_pep_lend_address(const struct fid *handle, struct weft_address *address)
{
	bool found = false;

	pthread_mutex_lock(&list_mutex);
	WEFT_LIST_FOREACH(node, &passive_endpoints) {
		const struct weft_pep *pep = WEFT_CONTAINER(node, struct weft_pep, node);

		if (&pep->fid.fid != handle)
			continue;
		*address = pep->address;
		found = true;
	}
	pthread_mutex_unlock(&list_mutex);
	return found;
}

static int pep_setname(struct fid *fid, void *sockaddr, size_t length)
{
	struct weft_pep *pep = pep_of(fid);
	struct weft_address address;
	int status = weft_name_in(&pep->port, sockaddr, length, &address);

	if (status)
		return status;
	pthread_mutex_lock(&pep->mutex);
	status = pep->listening ? weft_refuse(FI_EOPBADSTATE, FI_LOG_EP_CTRL,
					      "cannot rename an endpoint that listens")
				: claim(pep, address);
	pthread_mutex_unlock(&pep->mutex);
	return status;
}

static int pep_getname(struct fid *fid, void *buffer, size_t *length)
{
	struct weft_pep *pep = pep_of(fid);
	int status;

	pthread_mutex_lock(&pep->mutex);
	status = claim(pep, pep->address);
	if (!status)
		status = weft_name_out(&pep->address, buffer, length);
	pthread_mutex_unlock(&pep->mutex);
	return status;
}

static int pep_listen(struct fid_pep *fid)
{
	struct weft_pep *pep = pep_of(&fid->fid);
	int status;

	if (!pep->eq)
		return weft_refuse(FI_ENOEQ, FI_LOG_EP_CTRL,
				   "a passive endpoint needs an event queue");
	pthread_mutex_lock(&pep->mutex);
	status = claim(pep, pep->address);
	if (!status && !pep->listening)
		status = weft_listener_start(&pep->listener, &pep->poller, pep);
	pep->listening = !status;
	pthread_mutex_unlock(&pep->mutex);
	return status;
}

static int pep_reject(struct fid_pep *pep, struct fid *handle, const void *data, size_t length)
{
	int status = weft_check_connection_data(length);

	(void)pep;
	return status ? status : weft_connreq_reject(handle, data, length);
}

static int pep_getopt(struct fid *fid, int level, int name, void *value, size_t *length)
{
	(void)fid;
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE)
		return -FI_ENOPROTOOPT;
	return weft_option_out(WEFT_CONNECTION_DATA_SIZE, value, length);
}

static int pep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct weft_pep *pep = pep_of(fid);
	int status;

	(void)flags;
	if (!weft_fid_is(other, &weft_eq_ops) || pep->eq)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "a passive endpoint binds one event queue, and nothing else");
	pep->source =
		(struct weft_eq_source){.progress = progress_for_eq, .member.fd = pep->poller.fd};
	status = weft_eq_add_source(weft_eq_of(other), &pep->source);
	if (!status)
		pep->eq = weft_eq_of(other);
	return status;
}

/* The backlog is always as long as the system allows, which satisfies any request. */
static int pep_control(struct fid *fid, int command, void *argument)
{
	(void)fid;
	if (command != FI_BACKLOG)
		return -FI_ENOSYS;
	return argument && *(int *)argument >= 0 ? 0 : -FI_EINVAL;
}

static void destroy(struct weft_pep *pep)
{
	weft_listener_close(&pep->listener);
	weft_poller_close(&pep->poller);
	fi_freeinfo(pep->info);
	free(pep);
}

static int pep_close(struct fid *fid)
{
	struct weft_pep *pep = pep_of(fid);

	if (pep->eq) {
		weft_eq_remove_source(pep->eq, &pep->source);
		weft_events_forget(&pep->eq->events, fid);
	}
	weft_connreq_abandon_all(fid);
	pthread_mutex_lock(&list_mutex);
	weft_list_remove(&pep->node);
	pthread_mutex_unlock(&list_mutex);
	pep->fabric->users--;
	destroy(pep);
	return 0;
}

static struct fi_ops pep_ops = {
	WEFT_FID_OPS_COMMON,
	.close = pep_close,
	.bind = pep_bind,
	.control = pep_control,
};

static struct fi_ops_ep pep_calls = {
	.size = sizeof(struct fi_ops_ep),
	.getopt = pep_getopt,
	WEFT_UNSUPPORTED(fi_ops_ep, cancel),
	WEFT_UNSUPPORTED(fi_ops_ep, setopt),
	WEFT_UNSUPPORTED(fi_ops_ep, tx_ctx),
	WEFT_UNSUPPORTED(fi_ops_ep, rx_ctx),
	WEFT_UNSUPPORTED(fi_ops_ep, rx_size_left),
	WEFT_UNSUPPORTED(fi_ops_ep, tx_size_left),
};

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
	int status = weft_poller_open(&pep->poller);

	if (!status)
		status = weft_settings_load(&settings);
	if (!status)
		status = weft_info_port(info, &settings, &pep->port);
	if (!status)
		status = weft_info_source(info, &pep->port, &pep->address);
	if (status)
		return status;
	pep->transports = weft_transports_for(&pep->port, &settings);
	pep->job_key = weft_attributes_job_key(info, settings.job_key);
	pep->info = fi_dupinfo(info);
	return pep->info ? 0 : -FI_ENOMEM;
}

int weft_pep_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **result,
		  void *context)
{
	struct weft_pep *pep;
	int status;

	if (!info || !info->ep_attr || info->ep_attr->type != FI_EP_MSG)
		return weft_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "a passive endpoint needs an info for FI_EP_MSG");
	pep = malloc(sizeof(*pep));
	if (!pep)
		return -FI_ENOMEM;
	*pep = (struct weft_pep){
		.fid = {{FI_CLASS_PEP, context, &pep_ops}, &pep_calls, &pep_cm_calls},
		.fabric = weft_fabric_of(&fabric->fid),
		.mutex = PTHREAD_MUTEX_INITIALIZER};
	status = start(pep, info);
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
