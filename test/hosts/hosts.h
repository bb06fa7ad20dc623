/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests that need two hosts, or that change a host's network. Both hosts of a pair run each test,
 * at the same time and with the API tests' harness: guests over verbs, and namespaces over TCP.
 */
#ifndef WEFT_TEST_HOSTS_H
#define WEFT_TEST_HOSTS_H

#include "../api/support/window.h"

#define HOSTS_SUITE(name) TestSuite(name, .init = hosts_start, .fini = harness_finish)

void hosts_start(void);

/* 0 or 1. */
int this_host(void);

/* Drives all nodes until the other host has come to the point with this name. */
void meet(const char *point);

/* Runs a shell command, which must succeed. */
void shell(const char *command);

/* Starts one, which then runs beside the test. */
void shell_aside(const char *command);

/*
 * Commands that have a rail lose all that this host sends, or nothing. One must come before any
 * traffic: Soft-RoCE fails a queue pair, even the kernel's own, that sends while netem is put in.
 * The kernel under test/rig/network may lack netem, so TCP's packets go to a wrong MAC address.
 */
#define CUT(rail)                                                  \
	(over_tcp() ? "ip neighbour replace " OTHER_HOST_ON_##rail \
		 " lladdr 2:0:0:0:0:1 dev eth" #rail               \
		    : "tc qdisc replace dev eth" #rail " root netem loss 100%")
#define MEND(rail)                                                        \
	(over_tcp() ? "ip neighbour flush dev eth" #rail " nud permanent" \
		    : "tc qdisc replace dev eth" #rail " root netem loss 0%")
#define OTHER_HOST_ON_0 "198.51.100.$((2 - NODE))"
#define OTHER_HOST_ON_1 "203.0.113.$((2 - NODE))"

/* Both hosts call the first. Were an interface set down, QEMU would only hold packets. */
void cut_network(void);
void mend_network(void);

/* The address of a port on the other host, in the node's address vector. */
fi_addr_t other_host_at(struct node *node, const char *port);

/* The name of the node that the other host has opened likewise, in this one's address vector. */
fi_addr_t swap_names(struct node *node);

/* Sends a message to the node's peer, and checks the one that the peer sends in the same way. */
void swap_messages(struct node *node, size_t length);

/*
 * Opens a region, and writes to the one that the peer opens in the same way. The window has our
 * bytes, and the peer's address and key. `point` names the swap.
 */
struct window swap_windows(struct node *node, size_t length, const char *point);

#endif
