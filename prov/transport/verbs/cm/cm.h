/* SPDX-License-Identifier: BSD-2-Clause */
/* Connection management through librdmacm: calling, listening, and watching a lane's peer. */
#pragma once

#include <pthread.h>
#include <rdma/rdma_cma.h>

#include "../ud/cm.h"
#include "weft/base/hash.h"
#include "weft/transport/verbs.h"

struct weft_verbs_lane;

/* Where an iWARP lane is in a handshake. */
struct weft_dial {
	enum {
		WEFT_DIAL_IDLE,
		WEFT_DIAL_CALLING, /* The thread is in rdma_connect, or has been. */
		WEFT_DIAL_WAITING, /* For the peer, and without a thread. */
		WEFT_DIAL_HANGING_UP, /* The thread is in rdma_destroy_id, or has been. */
	} step;
	struct weft_list node; /* While it is calling. */
	pthread_t thread;
	struct rdma_conn_param param;
	atomic_int error;
};

struct weft_verbs_connreq {
	struct weft_connreq connreq;
	struct rdma_cm_id *id;
	struct rdma_conn_param peer;
	struct weft_verbs_listener *listener; /* NULL if it came over UD. */
	const struct weft_ud_channel *ud_channel;
	struct weft_ud_id *ud_id;
	struct weft_ud_offer ud_offer;
};

/* On InfiniBand: the paths to hosts, and whether the subnet manager answers. */
struct weft_paths {
	struct weft_hash known;
	struct rdma_cm_id *check; /* Or NULL. */
	uint64_t checked_at_ms,
		asked_at_ms; /* The second is 0 unless the check awaits the manager. */
	uint64_t silent_since_ms, silent_at_ms;
};

/* paths.c. These do little or nothing on Ethernet. */
void weft_paths_init(struct weft_paths *paths);
void weft_paths_destroy(struct weft_paths *paths);
int weft_paths_resolve(struct weft_verbs_lane *lane);
void weft_paths_learn(struct weft_verbs *verbs, const struct rdma_cm_id *id, uint8_t traffic_class);
void weft_paths_check(struct weft_verbs *verbs);
void weft_paths_on_check(struct weft_verbs *verbs, enum rdma_cm_event_type type, int status);
void weft_paths_note_silence(struct weft_verbs *verbs);
bool weft_paths_miss_manager(struct weft_verbs *verbs);
bool weft_verbs_awaits_manager(struct weft_iface *iface);

/* For a call that has failed. True if its path may be outdated, which the next call then renews. */
bool weft_paths_doubt(struct weft_verbs_lane *lane);

/* keepalive.c. Nudging returns when it is next due. */
void weft_verbs_keepalive(struct weft_lane *lane, bool is_awaited);
void weft_verbs_start_nudging(struct weft_verbs_lane *lane);
uint64_t weft_verbs_nudge(struct weft_verbs *verbs, uint64_t now_ms);

/* probe.c */
int weft_probe_start(struct weft_verbs_lane *lane, const struct weft_connect_params *params);
void weft_probe_stop(struct weft_verbs_lane *lane);

/* dial.c. Ending waits for the thread, if there is one. */
int weft_dialler_open(struct weft_verbs *verbs, struct weft_poller *poller);
void weft_dialler_close(struct weft_verbs *verbs);
int weft_dial_start(struct weft_verbs_lane *lane, const struct rdma_conn_param *param);
void weft_dial_end(struct weft_verbs_lane *lane);

/* For a lane that closes: gets the thread out of rdma_connect. */
void weft_dial_withdraw(struct weft_verbs_lane *lane);

/* True if a thread has taken the lane's id, to destroy it. The lane must stay until that is over.
 */
bool weft_dial_hang_up(struct weft_verbs_lane *lane);
bool weft_dial_is_over(struct weft_verbs_lane *lane);

/* listener.c */
enum rdma_port_space weft_verbs_port_space(enum weft_service service);
void weft_verbs_copy_private_data(const struct rdma_cm_event *event,
				  struct weft_private_data *data);
int weft_verbs_bind(const struct weft_claim *claim, struct weft_address *address,
		    struct weft_listener **listener);
int weft_verbs_listen(struct weft_listener *listener, struct weft_poller *poller);
void weft_verbs_unbind(struct weft_listener *listener);
void weft_verbs_connreq_free(struct weft_verbs_connreq *connreq);
bool weft_verbs_is_called(const struct weft_iface *iface, const struct weft_connreq *connreq);
void weft_verbs_reject(struct weft_connreq *connreq, const struct weft_private_data *reply);
void weft_verbs_accept_ud(struct weft_connreq *connreq, struct weft_lane *ud_lane,
			  const struct weft_private_data *reply);

/* connect.c */
int weft_verbs_connect(struct weft_iface *iface, const struct weft_connect_params *params,
		       struct weft_lane **lane);
int weft_verbs_accept(struct weft_iface *iface, struct weft_connreq *connreq,
		      const struct weft_private_data *reply, void *owner, struct weft_lane **lane);
bool weft_verbs_serve_connections(struct weft_watch *watch, void *event);
