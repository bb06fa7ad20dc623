/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Lets local peers copy from this process under Yama, which otherwise permits that only to its
 * ancestors. A process can name one other, and so admit that and all its descendants. We name the
 * nearest ancestor that we share with all our peers: in a job, the launcher's daemon.
 */
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "internal.h"
#include "weft/base/fork.h"

#define MOST_ANCESTORS 64

struct process {
	pid_t pid, parent;
	bool is_init;
};

/* Ourselves first. It ends before init, or where /proc hides a process. */
struct lineage {
	size_t count;
	pid_t pids[MOST_ANCESTORS];
};

/*
 * The file starts "pid (name) state parent", and a name may hold any character. A user's own
 * systemd is the ancestor of all that the user runs, and so counts as init.
 */
static struct process read_process(const char *folder)
{
	struct process process = {0};
	char path[32], text[128];

	snprintf(path, sizeof(path), "/proc/%s/stat", folder);
	FILE *stat = fopen(path, "re");
	if (!stat)
		return process;
	text[fread(text, 1, sizeof(text) - 1, stat)] = '\0';
	fclose(stat);
	const char *end_of_name = strrchr(text, ')');
	if (!end_of_name || strlen(end_of_name) < strlen(") S 1"))
		return process;
	process.pid = (pid_t)strtol(text, NULL, 10);
	process.parent = (pid_t)strtol(end_of_name + strlen(") S"), NULL, 10);
	process.is_init = strstr(text, " (systemd) ");
	return process;
}

static struct process process_with(pid_t pid)
{
	char folder[16];

	snprintf(folder, sizeof(folder), "%d", pid);
	return read_process(folder);
}

/* The /proc of another namespace would tell of other processes. */
static void trace_lineage(struct lineage *lineage)
{
	lineage->count = 0;
	if (read_process("self").pid != getpid())
		return;
	for (pid_t pid = getpid(); pid > 1 && lineage->count < MOST_ANCESTORS;) {
		struct process process = process_with(pid);

		if (process.is_init)
			return;
		lineage->pids[lineage->count++] = pid;
		pid = process.parent;
	}
}

/* The lineage's count if the process is not in it. */
static size_t place_in(const struct lineage *lineage, pid_t pid)
{
	size_t place = 0;

	while (place < lineage->count && lineage->pids[place] != pid)
		place++;
	return place;
}

static size_t nearest_common_ancestor(const struct lineage *lineage, pid_t pid)
{
	for (size_t steps = 0; pid > 1 && steps < MOST_ANCESTORS; steps++) {
		if (place_in(lineage, pid) < lineage->count)
			return place_in(lineage, pid);
		pid = process_with(pid).parent;
	}
	return lineage->count;
}

/* A forked child inherits no exception, so the record names the process that made it. */
static bool widens_exception(const struct lineage *lineage, size_t place)
{
	static pid_t grantor, admitted;
	size_t before = grantor == getpid() ? place_in(lineage, admitted) : lineage->count;

	if (before < lineage->count && before >= place)
		return false;
	grantor = getpid();
	admitted = lineage->pids[place];
	return true;
}

void weft_shm_allow_attach(pid_t peer)
{
	struct lineage lineage;

	if (access("/proc/sys/kernel/yama", F_OK))
		return;
	trace_lineage(&lineage);
	size_t place = nearest_common_ancestor(&lineage, peer);
	if (place == lineage.count) {
		weft_info(
			FI_LOG_EP_CTRL,
			"process %d shares no ancestor with us but init, so Yama may keep it from direct copies",
			peer);
		return;
	}
	/* Any worker may come here, and this mutex is never left locked in a forked child. */
	weft_fork_block();
	if (widens_exception(&lineage, place))
		prctl(PR_SET_PTRACER, lineage.pids[place]);
	weft_fork_unblock();
}
