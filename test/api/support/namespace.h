/* SPDX-License-Identifier: BSD-2-Clause */
/* Containers and hosts made of namespaces. Only a child of start_child can enter them. */
#ifndef WEFT_TEST_API_NAMESPACE_H
#define WEFT_TEST_API_NAMESPACE_H

#include "harness.h"

#define FIRST_IP "198.51.100.1"
#define SECOND_IP "192.0.2.1"

void enter_namespaces(int namespaces);

/* Moves to a network of its own, which has only loopback and no RDMA port. */
void become_another_host(void);

/* Gives the host both IPs: on the guest's RDMA port, or else in a network of its own. */
void take_two_ips(void);

#endif
