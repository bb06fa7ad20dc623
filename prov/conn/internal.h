/* SPDX-License-Identifier: BSD-2-Clause */
/* The steps of the state machine that several of its files take. */
#pragma once

#include "weft/base/log.h"
#include "weft/conn/txq.h"

/* conn.c */
void weft_conn_activate(struct weft_conn *conn);
void weft_conn_back_off(struct weft_conn *conn);
unsigned weft_conn_go_up(struct weft_conn *conn);

/* The new lane takes the place of any other. */
unsigned weft_conn_use_lane(struct weft_conn *conn, struct weft_lane *lane,
			    enum weft_conn_state state);
void weft_conn_drop_lane(struct weft_conn *conn);
void weft_conn_drop_probes(struct weft_conn *conn);

struct weft_connect_params weft_conn_params(struct weft_conn *conn,
					    const struct weft_private_data *private_data);

static inline void weft_lane_close(struct weft_lane **lane)
{
	if (*lane)
		weft_lane_ops(*lane)->close(*lane);
	*lane = NULL;
}

/* keepalive.c */
void weft_cm_hear(struct weft_cm *cm, const struct weft_address *sender);
void weft_conn_on_probe(struct weft_conn *conn, const struct weft_lane_event *event);
