/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The simulated hosts, and the transport that stands in for verbs on them. It keeps to the contract
 * in weft/transport, and behaves as reliable queue pairs and rdma_cm do.
 */
#pragma once

#include "weft/transport/ifaces.h"
#include "world.h"

#define MOST_HOSTS 128
#define MOST_RAILS 2
#define SOCKET_PATH MOST_RAILS /* To cut_path, the network of the sockets is one more rail. */
#define MTU 1024
#define LANES_BY_DEFAULT ((size_t)384)

/* A host runs one process at a time. A successor is another of these, with the same number. */
struct host {
	unsigned number, rail_count;
	bool is_dead;
	bool tells_psn;
	struct weft_list ifaces, listeners, registrations, sockets, watches;
	int epoll; /* That of its process's loop. */
	/* Told that a descriptor of its process may have become ready. */
	void (*wake)(struct host *host);
};

struct weft_verbs {
	struct weft_iface iface;
	struct host *host;
	struct weft_list host_node, lanes;
	struct weft_list busy_lanes; /* They have something for a poll. */
	struct weft_list events; /* Of connections. */
	struct weft_watch watch;
	bool is_armed, has_notice;
	uint64_t uses;

	/* The next send. */
	struct queue_pair *corked;
	size_t staged;
	_Alignas(
		WEFT_PACKET_ALIGNMENT) char staging[sizeof(struct weft_header) + WEFT_SEND_PAYLOAD];
};

/* A request that carries no packet. */
enum note {
	NO_NOTE,
	KEEPALIVE,
	QUESTION,
	RECEIPT,
};

struct request {
	struct request *next;
	struct weft_wr wr;
	char *copy; /* Of what it carries, either way. */
	uint32_t key, packets_done;
	enum note note;
	bool is_signalled, is_solicited;
};

enum queue_pair_state {
	QP_CALLING,
	QP_READY, /* It takes packets. */
	QP_STOPPED,
};

struct queue_pair {
	struct weft_lane lane;
	struct weft_verbs *verbs;
	struct queue_pair *peer;
	struct weft_list node, busy_node;
	enum queue_pair_state state;
	bool is_patient, is_established, is_stopping, solicits, is_moving, has_been_told_of_end;
	bool has_lost_queue, has_failure_to_tell, has_timed_out, has_delivered, was_accessed;

	/* Requests, oldest first. Each later pointer is to the first that is not so yet. */
	struct request *first, *unreaped, *unacked, *undelivered, **end;
	struct request *refused;
	size_t unsignalled;
	uint64_t waiting_since_ns, last_use;
	uint32_t sent, taken, next_psn, expected_psn;
	int credits, credits_owed;

	const struct request *question; /* Until its receipt has come. */
	uint32_t receipts;
	bool owes_receipt;

	struct weft_list arrivals;
};

/* host.c. New domains are opened on the current host. */
extern struct host *current_host;
extern bool hosts_have_sockets, nics_hide_refusals;

struct host *host_start(unsigned number, unsigned rail_count, void (*wake)(struct host *host));

/* The one that has the address now, or NULL. */
struct host *host_at(const struct weft_address *address, unsigned *rail);
unsigned host_number(const struct weft_address *address);

/* Cuts and mends nest. A rail joins only its like. */
void cut_path(unsigned from, unsigned to, unsigned rail, int change);
bool is_reachable(const struct weft_verbs *from, unsigned to);
bool is_socket_path_open(unsigned from, unsigned to);
bool is_cut_off(const struct host *from, unsigned to);

/* NULL unless a registration permits it. */
char *host_memory(struct host *host, uint32_t key, uint64_t address, size_t length,
		  unsigned access);

/* nic.c */
extern const struct weft_salvage_ops sim_salvage_ops;

uint32_t nic_heard(const struct weft_lane *lane);
void nic_ask(struct weft_lane *lane);
enum weft_receipt nic_receipt(struct weft_lane *lane);
void nic_wake(struct weft_lane *lane, uint16_t listening_port);
bool nic_lacks_credit(const struct weft_lane *lane);

/* If it is set, it is called once, when a lane has delivered a request and has more to deliver. */
extern void (*ambush)(unsigned from, unsigned to);

int nic_post(struct weft_lane *lane, const struct weft_wr *wr);
bool nic_was_accessed(struct weft_lane *lane);
uint32_t nic_expected_psn(struct weft_lane *lane);
bool nic_arm(struct weft_iface *iface);
void nic_flush(struct weft_iface *iface);
void nic_keepalive(struct weft_lane *lane, bool is_awaited);
void nic_hasten(struct weft_lane *lane, uint16_t listening_port);
void nic_notify(struct weft_verbs *verbs, bool is_urgent);

/* As after an error that the device reports, or with `tells` false, at the owner's wish. */
void queue_pair_stop(struct queue_pair *qp, bool tells);

/* What has arrived and has not been polled is lost. */
void nic_lose_queue(struct weft_verbs *verbs);

/* cm.c. If it is set, it says how long each probe takes to arrive. */
extern uint64_t (*probe_delay_ns)(void);

/* The kernel closes what a process that is killed has left open. */
void host_kill(struct host *host);

/* It also answers what still comes for that process. */
void host_bury_events(struct host *host);

/* A watch of the host's that is ready, or NULL. */
struct weft_watch *host_next_watch(struct host *host);

#define queue_pair_of(pointer) WEFT_CONTAINER(pointer, struct queue_pair, lane)
#define verbs_of(pointer) WEFT_CONTAINER(pointer, struct weft_verbs, iface)
