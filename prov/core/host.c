/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/host.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weft/base/hash.h"

#define UNKNOWN_HOST 1

uint32_t weft_host_digest(void)
{
	struct {
		char boot_id[40];
		uint64_t network;
	} host = {0};
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	struct stat network;

	if (fd < 0)
		return UNKNOWN_HOST;
	ssize_t length = read(fd, host.boot_id, sizeof(host.boot_id));
	close(fd);
	if (length <= 0 || stat("/proc/thread-self/ns/net", &network))
		return UNKNOWN_HOST;
	host.network = network.st_ino;
	return (uint32_t)weft_max((uint32_t)weft_hash_bytes(&host, sizeof(host)), UNKNOWN_HOST + 1);
}

bool weft_hosts_differ(uint32_t one, uint32_t other)
{
	return one > UNKNOWN_HOST && other > UNKNOWN_HOST && one != other;
}

bool weft_host_ips_contain(struct weft_host_ips *ips, const struct weft_address *address)
{
	if (!ips->list && getifaddrs(&ips->list))
		return false;
	for (const struct ifaddrs *entry = ips->list; entry; entry = entry->ifa_next) {
		struct weft_address own;

		if (!weft_address_import(&own, entry->ifa_addr, sizeof(union weft_sockaddr)) &&
		    weft_address_same_ip(&own, address))
			return true;
	}
	return false;
}

void weft_host_ips_release(struct weft_host_ips *ips)
{
	if (ips->list)
		freeifaddrs(ips->list);
	ips->list = NULL;
}
