/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/core/host.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weft/base/hash.h"
#include "weft/base/log.h"

#define UNKNOWN_HOST 1

/* Reading takes a descriptor. Without one, the last reading stands. 0 if there has been none. */
static uint64_t boot_digest(void)
{
	static _Atomic uint64_t last;
	char boot_id[40];
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return errno == EMFILE || errno == ENFILE ? last : 0;
	ssize_t length = read(fd, boot_id, sizeof(boot_id));
	close(fd);
	uint64_t digest = length > 0 ? weft_hash_bytes(boot_id, (size_t)length) : 0;
	last = digest;
	return digest;
}

uint32_t weft_host_digest(void)
{
	uint64_t host[2] = {boot_digest()};
	struct stat network;

	if (!host[0] || stat("/proc/thread-self/ns/net", &network))
		return UNKNOWN_HOST;
	host[1] = network.st_ino;
	return (uint32_t)weft_max(weft_hash_bytes(host, sizeof(host)) & WEFT_HOST_MASK,
				  UNKNOWN_HOST + 1);
}

bool weft_hosts_differ(uint32_t one, uint32_t other)
{
	return one > UNKNOWN_HOST && other > UNKNOWN_HOST && one != other;
}

bool weft_host_ips_contain(struct weft_host_ips *ips, const struct weft_address *address)
{
	if (!ips->list)
		ips->status = getifaddrs(&ips->list) ? weft_failed(FI_LOG_CORE, "getifaddrs") : 0;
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
