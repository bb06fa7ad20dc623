/* SPDX-License-Identifier: BSD-2-Clause */
#include "hosts.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#define SWAP_TAG 77

static const char *job_folder;
static int host;

void hosts_start(void)
{
	const char *node = getenv("NODE");

	job_folder = getenv("JOB");
	cr_assert(node && job_folder,
		  "these tests run under test/rig/guest -2 or test/rig/network -2");
	host = *node == '1';
	setenv("FI_WEFT_TRANSPORTS", getenv("DRIVER") ? "verbs" : "tcp", 1);
	harness_start();
	shell(MEND(0));
}

int this_host(void)
{
	return host;
}

void meet(const char *point)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s.%s.%d", job_folder, criterion_current_test->name, point,
		 host);
	OK(close(creat(path, 0600)));
	path[strlen(path) - 1] = host ? '0' : '1';
	AWAIT(!access(path, F_OK));
}

void shell(const char *command)
{
	cr_assert(!system(command), "failed: %s", command);
}

void shell_aside(const char *command)
{
	char line[512];

	snprintf(line, sizeof(line), "(%s) &", command);
	shell(line);
}

void cut_network(void)
{
	shell(CUT(0));
	meet("cut");
}

void mend_network(void)
{
	shell(MEND(0));
}

fi_addr_t other_host_at(struct node *node, const char *port)
{
	fi_addr_t address;

	EXPECT_RESULT(fi_av_insertsvc(node->av, host ? "node0" : "node1", port, &address, 0, NULL),
		      1);
	return address;
}

static FILE *open_name_of(int owner, const char *mode)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s.name%d", job_folder, criterion_current_test->name,
		 owner);
	FILE *file = fopen(path, mode);
	cr_assert(file);
	return file;
}

fi_addr_t swap_names(struct node *node)
{
	struct name name = name_of(&node->ep->fid);
	FILE *file = open_name_of(host, "w");

	cr_assert(fwrite(&name, sizeof(name), 1, file) == 1 && !fclose(file));
	meet("named");
	file = open_name_of(!host, "r");
	cr_assert(fread(&name, sizeof(name), 1, file) == 1 && !fclose(file));
	return insert_name(node, name);
}

void swap_messages(struct node *node, size_t length)
{
	uint64_t packets = over_tcp() ? 0 : device_packets();
	char *in = blank(length);

	OK(fi_trecv(node->ep, in, length, NULL, FI_ADDR_UNSPEC, SWAP_TAG, 0, NULL));
	OK(fi_tsendmsg(
		node->ep,
		&(struct fi_msg_tagged){
			.msg_iov = &(struct iovec){patterned(length, (unsigned)host), length},
			.iov_count = 1,
			.addr = node->peer,
			.tag = SWAP_TAG},
		FI_TRANSMIT_COMPLETE));
	expect_entry(node->tx);
	expect_entry(node->rx);
	expect_pattern(in, length, !host);
	/* The kernel reads the counter anew only every 10 ms. */
	AWAIT(over_tcp() || device_packets() > packets);
	cr_assert_not(ring_mappings());
	expect_transport(node->ep);
}

struct window swap_windows(struct node *node, size_t length, const char *point)
{
	target = node;
	struct window own = open_window(blank(length), length, READ_WRITE), peers;

	OK(fi_trecv(node->ep, &peers, sizeof(peers), NULL, FI_ADDR_UNSPEC, SWAP_TAG, 0, NULL));
	OK(fi_tinject(node->ep, &own, sizeof(own), node->peer, SWAP_TAG));
	expect_entry(node->rx);
	OK(fi_write(node->ep, blank(8), 8, NULL, node->peer, peers.address, peers.key, NULL));
	expect_entry(node->tx);
	cr_assert(over_tcp() || on_soft_iwarp() || stats_of(node->ep).direct_operations);
	meet(point);
	return (struct window){own.mr, own.bytes, peers.address, peers.key};
}
