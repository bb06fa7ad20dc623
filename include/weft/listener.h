/* SPDX-License-Identifier: BSD-2-Clause */
/* One address, claimed on each transport in use, and the calls that come to it. */
#ifndef WEFT_LISTENER_H
#define WEFT_LISTENER_H

#include "weft/endpoint.h"
#include "weft/poller.h"

struct weft_listener {
	struct weft_shm_listener *shm;
	struct weft_verbs_listener *verbs;
};

/* The transports that a port and the settings allow between endpoints. */
unsigned weft_transports_for(const struct weft_port *port, const struct weft_settings *settings);

/* Fills in the port if it is 0. */
int weft_listener_bind(struct weft_listener *listener, unsigned transports,
		       enum weft_service service, struct weft_address *address);
int weft_listener_start(struct weft_listener *listener, struct weft_poller *poller, void *owner);

/* Does nothing to a zeroed or closed listener. */
void weft_listener_close(struct weft_listener *listener);

/* A request to a passive endpoint. The call's address has the caller's port. */
struct weft_connection_request {
	struct weft_call *call;
	size_t length;
	uint8_t data[WEFT_CONNECTION_DATA_SIZE];
};

/* Serves a poller that has only listeners. Calls from other versions or jobs are refused here. */
bool weft_listener_next_request(struct weft_poller *poller, uint64_t job_key,
				struct weft_connection_request *request);

void weft_reject(struct weft_call *call, const void *data, size_t length);

#endif
