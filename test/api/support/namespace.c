/* SPDX-License-Identifier: BSD-2-Clause */
#include "namespace.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>

static void write_file(const char *path, const char *text)
{
	int file = open(path, O_WRONLY);

	EXPECT_RESULT(write(file, text, strlen(text)), strlen(text));
	close(file);
}

/* Without the privilege, a user namespace in which we keep our ids gives it. */
void enter_namespaces(int namespaces)
{
	char user[32], group[32];

	if (!unshare(namespaces))
		return;
	snprintf(user, sizeof(user), "%u %u 1", geteuid(), geteuid());
	snprintf(group, sizeof(group), "%u %u 1", getegid(), getegid());
	cr_assert(!unshare(CLONE_NEWUSER | namespaces), "this test needs root or user namespaces");
	write_file("/proc/self/uid_map", user);
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/gid_map", group);
}

static void configure(const char *label, unsigned long command, struct ifreq request)
{
	int control = socket(AF_INET, SOCK_DGRAM, 0);

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", label);
	OK(ioctl(control, command, &request));
	close(control);
}

static struct ifreq request_with(const char *ip)
{
	struct sockaddr_in address = {.sin_family = AF_INET};
	struct ifreq request = {0};

	EXPECT_RESULT(inet_pton(AF_INET, ip, &address.sin_addr), 1);
	memcpy(&request.ifr_addr, &address, sizeof(address));
	return request;
}

/* Repeating it changes nothing, so tests that share a guest may all do it. */
static void add_alias(const char *label, const char *ip)
{
	configure(label, SIOCSIFADDR, request_with(ip));
	configure(label, SIOCSIFNETMASK, request_with("255.255.255.255"));
}

void become_another_host(void)
{
	enter_namespaces(CLONE_NEWNET);
	configure("lo", SIOCSIFFLAGS, (struct ifreq){.ifr_flags = IFF_UP});
	setenv("FI_WEFT_TRANSPORTS", "shm", 1);
}

static bool is_offered(const char *ip)
{
	struct fi_info *hints = hints_for((struct options){0}), *info = NULL;
	int status = fi_getinfo(api_version(), ip, NULL, FI_SOURCE, hints, &info);

	fi_freeinfo(hints);
	fi_freeinfo(info);
	return !status;
}

void take_two_ips(void)
{
	if (!over_shm()) {
		cr_assert(getenv("JOB"),
			  "this test changes the network, so it needs a host of test/rig's");
		add_alias("eth0:second", SECOND_IP);
	} else {
		become_another_host();
		add_alias("lo:first", FIRST_IP);
		add_alias("lo:second", SECOND_IP);
	}
	/* A device learns of a new address a little later. */
	AWAIT(is_offered(SECOND_IP));
}
