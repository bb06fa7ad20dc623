/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the processes that use weft, and what the kernel knows of them. */
#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "top.h"
#include "weft/base/clock.h"

/* For all processes together. */
#define PATIENCE_MS 3000

/* An MPI's own launcher knows better than the batch system that it runs under. */
static const char *const rank_variables[] = {
	"OMPI_COMM_WORLD_RANK=", "PMI_RANK=", "PMIX_RANK=", "SLURM_PROCID="};

static FILE *open_file(pid_t pid, const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	return fopen(path, "re");
}

/* What follows the prefix, or NULL. */
static const char *after(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

static long rank_of(pid_t pid)
{
	FILE *file = open_file(pid, "environ");
	size_t capacity = 0, best = WEFT_COUNT(rank_variables);
	char *variable = NULL;
	long rank = -1;

	while (file && getdelim(&variable, &capacity, '\0', file) > 0) {
		for (size_t i = 0; i < best; i++) {
			const char *value = after(variable, rank_variables[i]);

			if (value && *value && !value[strspn(value, "0123456789")]) {
				rank = strtol(value, NULL, 10);
				best = i;
			}
		}
	}
	free(variable);
	if (file)
		fclose(file);
	return rank;
}

static void read_command(struct process *process)
{
	FILE *file = open_file(process->pid, "comm");

	if (!file)
		return;
	size_t length = fread(process->command, 1, sizeof(process->command), file);
	process->command[length ? length - 1 : 0] = '\0';
	fclose(file);
}

/* A debugger's stop counts too. */
static void read_status(struct process *process)
{
	FILE *file = open_file(process->pid, "status");
	const char *value;
	char line[256];

	if (!file) {
		process->state = GONE;
		return;
	}
	while (fgets(line, sizeof(line), file)) {
		if ((value = after(line, "State:\t")) && strchr("Tt", *value) &&
		    process->state == SILENT)
			process->state = STOPPED;
		else if ((value = after(line, "VmPin:")))
			process->pinned_bytes = strtoull(value, NULL, 10) * WEFT_KIB;
	}
	fclose(file);
}

int processes_add(struct processes *processes, pid_t pid)
{
	struct process process = {.pid = pid, .board = -1};
	int error = board_attach(&process);

	if (error)
		return error;
	process.rank = rank_of(pid);
	read_command(&process);
	read_status(&process);
	*APPEND(processes) = process;
	return 0;
}

static int by_pid(const void *one, const void *other)
{
	return ((const struct process *)one)->pid - ((const struct process *)other)->pid;
}

void processes_find(struct processes *processes)
{
	DIR *all = opendir("/proc");

	if (!all)
		return;
	for (const struct dirent *entry; (entry = readdir(all));)
		if (*entry->d_name >= '1' && *entry->d_name <= '9')
			processes_add(processes, (pid_t)strtol(entry->d_name, NULL, 10));
	closedir(all);
	if (processes->count)
		qsort(processes->items, processes->count, sizeof(struct process), by_pid);
}

static bool have_all_answered(struct processes *processes)
{
	bool have_all = true;

	FOR_EACH(struct process, process, processes) {
		if (process->state == SILENT && board_take_snapshot(process, false))
			process->state = ANSWERED;
		have_all &= process->state != SILENT;
	}
	return have_all;
}

static void free_process(struct process *process)
{
	board_detach(process);
	snapshot_free(&process->snapshot);
	snapshot_free(&process->earlier);
	free(process->events.items);
	free(process->findings.items);
}

static void drop_the_gone(struct processes *processes)
{
	size_t kept = 0;

	FOR_EACH(struct process, process, processes) {
		if (process->state == GONE)
			free_process(process);
		else
			processes->items[kept++] = *process;
	}
	processes->count = kept;
}

void processes_sample(struct processes *processes)
{
	uint64_t deadline_ms = weft_clock_ms() + PATIENCE_MS;

	FOR_EACH(struct process, process, processes)
		if (process->state == SILENT)
			board_ask(process);
	while (!have_all_answered(processes) && weft_clock_ms() < deadline_ms)
		poll(NULL, 0, 1);
	FOR_EACH(struct process, process, processes) {
		if (process->state == SILENT)
			read_status(process);
		if (process->state == SILENT || process->state == STOPPED)
			board_take_snapshot(process, true);
	}
	drop_the_gone(processes);
}

void processes_inherit(struct processes *processes, struct processes *earlier)
{
	FOR_EACH(struct process, old, earlier) {
		struct process *same = processes->count
					       ? bsearch(old, processes->items, processes->count,
							 sizeof(*old), by_pid)
					       : NULL;

		if (same) {
			same->earlier = old->snapshot;
			old->snapshot = (struct snapshot){0};
		}
	}
}

void processes_free(struct processes *processes)
{
	FOR_EACH(struct process, process, processes)
		free_process(process);
	free(processes->items);
	*processes = (struct processes){0};
}
