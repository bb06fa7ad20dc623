/* SPDX-License-Identifier: BSD-2-Clause */
/* What peers and addresses cost in memory, as the kernel accounts for it. */
#include <dirent.h>
#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests.h"

struct footprint {
	double resident_kib, pinned_kib, files;
	double shared_kib; /* The whole host's: a page that nobody has mapped in counts too. */
};

static double read_kib(const char *path, const char *key)
{
	FILE *file = fopen(path, "re");
	char line[256];
	double value = -1;

	if (!file)
		fail("cannot read %s: %s", path, strerror(errno));
	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, key, strlen(key)))
			value = strtod(line + strlen(key), NULL);
	fclose(file);
	if (value < 0)
		fail("%s has no line for %s", path, key);
	return value;
}

static double count_files(void)
{
	DIR *folder = opendir("/proc/self/fd");
	size_t count = 0;

	if (!folder)
		fail("cannot list /proc/self/fd: %s", strerror(errno));
	for (const struct dirent *entry; (entry = readdir(folder));)
		count += entry->d_name[0] != '.';
	closedir(folder);
	/* One of them was the listing itself. */
	return (double)count - 1;
}

/* The one in the status file is only an estimate. */
double resident_kib(void)
{
	return read_kib("/proc/self/smaps_rollup", "Rss:");
}

static struct footprint own_footprint(void)
{
	return (struct footprint){.resident_kib = resident_kib(),
				  .pinned_kib = read_kib("/proc/self/status", "VmPin:") +
						read_kib("/proc/self/status", "VmLck:"),
				  .files = count_files(),
				  .shared_kib = read_kib("/proc/meminfo", "Shmem:")};
}

/* Returns only when every rank has looked, so none sees the traffic of the next phase. */
static struct footprint mean_footprint(struct team *team)
{
	struct footprint own = own_footprint(), mean = {0};
	struct footprint *all = team_gather(team, &own, sizeof(own));

	for (size_t rank = 0; rank < team->size; rank++) {
		mean.resident_kib += all[rank].resident_kib / (double)team->size;
		mean.pinned_kib += all[rank].pinned_kib / (double)team->size;
		mean.files += all[rank].files / (double)team->size;
		mean.shared_kib += all[rank].shared_kib / (double)team->size;
	}
	free(all);
	return mean;
}

static void all_to_all(struct bench *bench, size_t size)
{
	struct payload *payload = &bench->payload;
	size_t rank = bench->team.rank, ranks = bench->team.size;

	payload_renew(payload, rank, size, 1);
	for (size_t hop = 1; hop < ranks; hop++)
		node_receive(&bench->node, payload_at(payload, INCOMING + hop - 1, 0), size, hop,
			     0);
	for (size_t hop = 1; hop < ranks; hop++) {
		if (!rank)
			progress_show("peer", hop, (double)hop / (double)ranks);
		node_send(&bench->node, bench->peers[(rank + hop) % ranks],
			  payload_at(payload, OUTGOING, 0), size, hop);
	}
	node_wait(&bench->node);
	for (size_t hop = 1; hop < ranks; hop++)
		payload_verify(payload, INCOMING + hop - 1, (rank + ranks - hop) % ranks);
	team_barrier(&bench->team);
}

void test_memory(struct bench *bench)
{
	struct footprint before = mean_footprint(&bench->team);
	double peers = (double)bench->team.size - 1;

	for (size_t i = 0; i < bench->plan->sizes.length; i++) {
		for (size_t round = 0; round < bench->plan->count; round++)
			all_to_all(bench, bench->plan->sizes.items[i]);

		struct footprint after = mean_footprint(&bench->team);
		struct figure row[] = {
			{"bytes", 0, (double)bench->plan->sizes.items[i]},
			{"resident_kib", 0, after.resident_kib},
			{"pinned_kib", 0, after.pinned_kib},
			{"resident_kib_per_peer", 1,
			 (after.resident_kib - before.resident_kib) / peers},
			{"pinned_kib_per_peer", 1, (after.pinned_kib - before.pinned_kib) / peers},
			{"files", 0, after.files},
			{"shared_kib_per_peer", 1,
			 (after.shared_kib - before.shared_kib) / (peers + 1) / peers},
		};

		if (!bench->team.rank)
			report_row(&bench->report, row, COUNT(row));
	}
}

#define RANKS_PER_HOST 64

/* A loopback address, so that a provider that connects at once disturbs no other host. */
static struct name invent_name(const struct name *own, uint32_t number)
{
	struct sockaddr_in address;
	struct name name = {0};

	memcpy(&address, own->bytes, sizeof(address));
	address.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1 + number / RANKS_PER_HOST);
	address.sin_port = htons((uint16_t)(1 + number % UINT16_MAX));
	memcpy(name.bytes, &address, sizeof(address));
	return name;
}

void test_addresses(struct bench *bench)
{
	struct node *node = &bench->node;
	struct name own = node_name(node);
	double count = (double)bench->plan->count;
	struct footprint before = own_footprint(), after;
	uint64_t started = now_ns(), elapsed;

	if (node->info->addr_format != FI_SOCKADDR_IN)
		fail("this test makes up IPv4 addresses, which %s does not use in this domain",
		     node->info->fabric_attr->prov_name);
	for (uint32_t i = 0; i < bench->plan->count; i++) {
		struct name name = invent_name(&own, i);

		node_insert(node, &name);
	}
	elapsed = now_ns() - started;
	/* A provider could leave its connecting to the next progress. */
	node_poll(node);
	after = own_footprint();

	struct figure row[] = {
		{"addresses", 0, count},
		{"mean_ns", 1, (double)elapsed / count},
		{"bytes_each", 1, 1024 * (after.resident_kib - before.resident_kib) / count},
		{"new_pinned_kib", 0, after.pinned_kib - before.pinned_kib},
		{"new_files", 0, after.files - before.files},
	};

	report_row(&bench->report, row, COUNT(row));
}
