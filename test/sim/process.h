/* SPDX-License-Identifier: BSD-2-Clause */
/* A process: one domain of the real weft, the program that uses it, and its agent. */
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "network.h"

enum activity {
	POLLING, /* It sleeps in between, so a lost wake-up is a hang. */
	COMPUTING, /* Only its agent runs. */
	STOPPED,
	INSIDE_WEFT, /* In a call that waits. */
	ENDED,
};

struct process {
	struct host *host;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;

	enum activity activity;
	uint64_t turn_at_ns;
	struct weft_loop *loop;
	struct weft_waitq waitq;
	struct weft_subscription subscription;

	/* The program's, for each entry that it reads. */
	void (*on_entry)(struct process *process, const struct fi_cq_err_entry *entry);
};

struct process_options {
	unsigned host, rail_count;
	uint64_t order;
	bool has_provider_keys, tells_psn;
};

/* Has weft's settings read from the environment. */
void processes_prepare(void);

void process_start(struct process *process, struct process_options options);

/* With a port of 0, it gets a free one. */
struct fid_ep *process_open_endpoint(struct process *process, uint16_t port);

/* The program calls the first before it calls weft, and the second afterwards. */
void process_enter(struct process *process);
void process_leave(struct process *process);

void process_set_activity(struct process *process, enum activity activity);
void process_kill(struct process *process);

/* Closes the domain, in which all else must be closed already. */
void process_end(struct process *process);

struct sockaddr_in address_of(unsigned host, uint16_t port);
