/* SPDX-License-Identifier: BSD-2-Clause */
/* Sets a test's process up, listens to weft's log, and looks at the process from outside. */
#include "harness.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <rdma/fi_ext.h>
#include <stdio.h>
#include <sys/prctl.h>

#define WATCH_US 200000
#define BUG_MARK "bug:"

/* A string or buffer that lives until the test ends. */
struct kept {
	struct kept *next;
	void *bytes;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct kept *messages, *buffers;
static bool verbs, tcp, default_log_level;
static _Atomic bool has_bug; /* Apart from the messages, which take memory. */

static void *keep(struct kept **list, void *bytes)
{
	struct kept *kept = malloc(sizeof(*kept));

	if (!kept || !bytes) {
		/* weft may log while a test denies the process all memory. */
		if (list != &messages)
			abort();
		free(kept);
		free(bytes);
		return NULL;
	}
	pthread_mutex_lock(&mutex);
	*kept = (struct kept){*list, bytes};
	*list = kept;
	pthread_mutex_unlock(&mutex);
	return bytes;
}

static void discard(struct kept **list)
{
	while (*list) {
		struct kept *kept = *list;

		*list = kept->next;
		free(kept->bytes);
		free(kept);
	}
}

void *host_blank(size_t length)
{
	return keep(&buffers, calloc(1, length ? length : 1));
}

static int log_enabled(const struct fi_provider *provider, enum fi_log_level level,
		       enum fi_log_subsys subsystem, uint64_t flags)
{
	(void)level;
	(void)subsystem;
	(void)flags;
	return !default_log_level && !strcmp(provider->name, "weft");
}

void use_default_log_level(void)
{
	default_log_level = true;
}

static int log_ready(const struct fi_provider *provider, enum fi_log_level level,
		     enum fi_log_subsys subsystem, uint64_t flags, uint64_t *time)
{
	(void)time;
	return log_enabled(provider, level, subsystem, flags);
}

static void log_message(const struct fi_provider *provider, enum fi_log_level level,
			enum fi_log_subsys subsystem, const char *function, int line,
			const char *text)
{
	(void)level;
	(void)subsystem;
	if (strcmp(provider->name, "weft") != 0)
		return;
	if (strstr(text, BUG_MARK))
		has_bug = true;
	keep(&messages, strdup(text));
	if (getenv("WEFT_TEST_VERBOSE") || strstr(text, BUG_MARK))
		fprintf(stderr, "%d %s:%d: %s", getpid(), function, line, text);
}

static bool has_all(const char *text, const char *const tokens[])
{
	while (*tokens && strstr(text, *tokens))
		tokens++;
	return !*tokens;
}

size_t messages_with(const char *const tokens[])
{
	size_t count = 0;

	pthread_mutex_lock(&mutex);
	for (const struct kept *message = messages; message; message = message->next)
		count += has_all(message->bytes, tokens);
	pthread_mutex_unlock(&mutex);
	return count;
}

bool bug_reported(void)
{
	return has_bug;
}

bool over_shm(void)
{
	return !verbs && !tcp;
}

bool over_verbs(void)
{
	return verbs;
}

bool over_tcp(void)
{
	return tcp;
}

bool on_soft_iwarp(void)
{
	return !access("/sys/class/infiniband/siw0", F_OK);
}

const char *first_device(void)
{
	return on_soft_iwarp() ? "siw0" : "rxe0";
}

bool on_strict_profile(const char *name)
{
	const char *profile = getenv("WEFT_STRICT_PROFILE");

	return profile && !strcmp(profile, name);
}

bool over_iwarp(void)
{
	return on_soft_iwarp() || on_strict_profile("iwarp");
}

/* The runner says which libfabric it means to test, so that a wrong library path cannot pass. */
static void check_library(void)
{
	const char *expected = getenv("WEFT_TEST_LIBFABRIC");
	uint32_t version = fi_version();
	char actual[32];

	snprintf(actual, sizeof(actual), "%u.%u", FI_MAJOR(version), FI_MINOR(version));
	if (expected)
		cr_assert_str_eq(actual, expected);
}

void harness_start(void)
{
	static struct fi_ops_log calls = {sizeof(calls), log_enabled, log_ready, log_message};
	static struct fid_logging logging = {.ops = &calls};
	const char *transport = getenv("FI_WEFT_TRANSPORTS");

	verbs = transport && !strcmp(transport, "verbs");
	tcp = transport && !strcmp(transport, "tcp");
	setenv("FI_WEFT_TRANSPORTS", verbs ? "verbs" : tcp ? "tcp" : "shm", 1);
	setenv("FI_PROVIDER", "weft", 1);
	check_library();
	place_payloads_as_told();
	OK(fi_import_log(api_version(), 0, &logging));
}

void harness_finish(void)
{
	close_all();
	/* Criterion takes no notice of an assertion at this stage. */
	if (has_bug)
		abort();
	discard(&messages);
	discard(&buffers);
}

/* Counts the lines of a file that contain the text, and reads the number after the last. */
static size_t scan(const char *path, const char *text, size_t *number)
{
	FILE *file = fopen(path, "r");
	char line[512];
	size_t count = 0;

	cr_assert(file, "cannot read %s", path);
	while (fgets(line, sizeof(line), file)) {
		const char *found = strstr(line, text);

		if (found && number)
			*number = strtoull(found + strlen(text), NULL, 10);
		count += found != NULL;
	}
	fclose(file);
	return count;
}

size_t process_memory(const char *field)
{
	size_t kib = 0;

	cr_assert_eq(scan("/proc/self/status", field, &kib), 1);
	return kib * KIB;
}

size_t shared_memory(void)
{
	size_t kib = 0;

	cr_assert_eq(scan("/proc/self/smaps_rollup", "Pss_Shmem:", &kib), 1);
	return kib * KIB;
}

size_t huge_pages_in_reserve(void)
{
	size_t count = 0;

	scan("/proc/meminfo", "HugePages_Total:", &count);
	return count;
}

size_t ring_mappings(void)
{
	return scan("/proc/self/maps", "memfd:weft-rings", NULL);
}

size_t open_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	size_t count = 0;

	cr_assert(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

size_t mappings_with_flag(const char *flag, const void *address)
{
	FILE *file = fopen("/proc/self/smaps", "r");
	bool counts = true;
	size_t count = 0;

	cr_assert(file);
	for (char line[PATH_MAX], *rest; fgets(line, sizeof(line), file);) {
		uintptr_t start = strtoull(line, &rest, 16);

		if (*rest == '-')
			counts = !address || (start <= (uintptr_t)address &&
					      (uintptr_t)address < strtoull(rest + 1, NULL, 16));
		count += counts && !strncmp(line, "VmFlags:", strlen("VmFlags:")) &&
			 strstr(line, flag);
	}
	fclose(file);
	return count;
}

size_t threads_named(const char *name, pid_t *id)
{
	DIR *folder = opendir("/proc/self/task");
	size_t count = 0;

	cr_assert(folder);
	for (const struct dirent *task; (task = readdir(folder));) {
		char path[PATH_MAX], found[32] = "";
		int file;

		snprintf(path, sizeof(path), "/proc/self/task/%s/comm", task->d_name);
		file = open(path, O_RDONLY);
		if (file < 0)
			continue;
		if (read(file, found, sizeof(found) - 1) > 0 &&
		    !strncmp(found, name, strlen(name))) {
			count++;
			if (id)
				*id = (pid_t)strtol(task->d_name, NULL, 10);
		}
		close(file);
	}
	closedir(folder);
	return count;
}

static size_t switches(const char *status_path)
{
	FILE *file = fopen(status_path, "r");
	char line[512];
	size_t total = 0;

	cr_assert(file, "cannot read %s", status_path);
	while (fgets(line, sizeof(line), file))
		if (strstr(line, "ctxt_switches:"))
			total += strtoull(strchr(line, ':') + 1, NULL, 10);
	fclose(file);
	return total;
}

bool stays_asleep(pid_t thread)
{
	char path[64];
	size_t before;
	bool asleep;

	snprintf(path, sizeof(path), "/proc/self/task/%d/status", thread);
	asleep = scan(path, "S (sleeping)", NULL);
	before = switches(path);
	usleep(WATCH_US);
	return asleep && switches(path) == before && scan(path, "S (sleeping)", NULL);
}

/* The number in this column after the label, on the last line that has it. */
static uint64_t network_counter(const char *path, const char *label, int column)
{
	FILE *file = fopen(path, "r");
	uint64_t number = 0;

	cr_assert(file);
	for (char line[1024], *rest; fgets(line, sizeof(line), file);) {
		if (!(rest = strstr(line, label)))
			continue;
		rest = strchr(rest, ':') + 1;
		for (int i = 0; i <= column; i++)
			number = strtoull(rest, &rest, 10);
	}
	fclose(file);
	return number;
}

/* sysfs would show the network in which it was mounted. */
uint64_t bytes_received_on(const char *interface)
{
	return network_counter("/proc/net/dev", interface, 0);
}

uint64_t tcp_segments(void)
{
	return network_counter("/proc/net/snmp", "Tcp:", 9);
}

uint64_t device_counter(const char *name)
{
	char path[PATH_MAX];
	size_t count = 0;

	snprintf(path, sizeof(path), "/sys/class/infiniband/rxe0/ports/1/hw_counters/%s", name);
	scan(path, "", &count);
	return count;
}

/* Soft-iWARP counts nothing, and its packets are the kernel's. */
uint64_t device_packets(void)
{
	return on_soft_iwarp() ? tcp_segments() : device_counter("rcvd_pkts");
}

void deny_system_call(unsigned call)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(steps), steps}));
}
