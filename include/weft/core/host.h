/* SPDX-License-Identifier: BSD-2-Clause */
/* This host, as far as addresses go: one network namespace of one running kernel. */
#pragma once

#include "weft/core/address.h"

/* Never 0. A process may change its namespace, so nothing keeps this for longer than a domain. */
uint32_t weft_host_digest(void);

/* False if either digest is missing, or is from a process that could not tell where it is. */
bool weft_hosts_differ(uint32_t one, uint32_t other);

/* The host's IPs, which are listed at the first question. It starts zeroed. */
struct weft_host_ips {
	struct ifaddrs *list;
	int status; /* Of the listing. While it fails, the host seems to have no IP. */
};

bool weft_host_ips_contain(struct weft_host_ips *ips, const struct weft_address *address);
void weft_host_ips_release(struct weft_host_ips *ips);
