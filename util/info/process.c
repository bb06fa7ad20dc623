/* SPDX-License-Identifier: BSD-2-Clause */
/* Tries what the kernel may deny a process: pinned memory, direct copies and userfaultfd. */
#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/report.h"
#include "findings.h"
#include "survey.h"
#include "weft/base/memlock.h"
#include "weft/mem/monitor.h"
#include "weft/transport/shm.h"

#define ENOUGH_LOCKED_MEMORY (8 * WEFT_MIB)

static void survey_locked_memory(bool needed)
{
	struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};

	getrlimit(RLIMIT_MEMLOCK, &limit);
	report_bytes("locked_memory", limit.rlim_cur);
	if (!needed || weft_memlock_limit() >= ENOUGH_LOCKED_MEMORY)
		return;
	diagnose(WARNING, "low-locked-memory", "ulimit -l is %zu KiB, and verbs needs %zu or more",
		 (size_t)limit.rlim_cur / WEFT_KIB, ENOUGH_LOCKED_MEMORY / WEFT_KIB);
	advise("Raise it, best to unlimited: memlock in /etc/security/limits.conf, "
	       "or LimitMEMLOCK in the unit of the service that starts jobs.");
}

static int copy_with_parent(void)
{
	static char byte;
	struct iovec place = {&byte, sizeof(byte)};

	return process_vm_readv(getppid(), &place, 1, &place, 1, 0) < 0 ? errno : 0;
}

/* Returns an errno. The child does the copying: Yama treats it as it does the ranks of a job. */
static int try_direct_copy(void)
{
	pid_t child;
	int status;

	/* If our parent left this ignored, the child's status would be thrown away. */
	signal(SIGCHLD, SIG_DFL);
	child = fork();
	if (!child)
		_exit(copy_with_parent());
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return errno;
	return WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
}

static void survey_direct_copy(const struct weft_settings *settings)
{
	bool needed = settings->transports & WEFT_SHM && settings->shm_direct_copy;

	if (needed && settings->shm_allow_attach)
		weft_shm_allow_attach(getpid());
	int error = try_direct_copy();

	report_flag("direct_copy", !error);
	if (!needed || !error)
		return;
	diagnose(
		WARNING, "no-direct-copy",
		"copies between processes are denied (%s), so a long message moves only while its sender polls",
		strerror(error));
	advise("Run sysctl kernel.yama.ptrace_scope=0, or with 1 leave FI_WEFT_SHM_ALLOW_ATTACH on. "
	       "In a container, let the seccomp profile allow process_vm_readv.");
}

static void explain_no_monitor(enum weft_monitor_obstacle obstacle, int error)
{
	static const char effect[] = "long messages are copied or registered anew, and reads and "
				     "writes need their target's processor";

	if (obstacle == WEFT_MONITOR_BESIDE_HMM) {
		diagnose(
			WARNING, "no-monitor-beside-hmm",
			"NVIDIA's driver refuses GPU faults on memory that userfaultfd watches, so %s",
			effect);
		advise("If no kernel touches memory from malloc or mmap, set FI_WEFT_MONITOR=yes, "
		       "or load nvidia_uvm with uvm_disable_hmm=1.");
	} else if (obstacle == WEFT_MONITOR_DENIED) {
		diagnose(WARNING, "no-userfaultfd", "userfaultfd is denied (%s), so %s",
			 strerror(error), effect);
		advise("In a container, let the seccomp profile allow userfaultfd. "
		       "Before Linux 5.11, run sysctl vm.unprivileged_userfaultfd=1.");
	}
}

static void survey_monitor(const struct weft_settings *settings, bool needed)
{
	struct weft_monitor_client client;

	weft_monitor_join(&client, settings->monitor, NULL);
	enum weft_monitor_obstacle obstacle = weft_monitor_start(&client);
	int error = errno;
	weft_monitor_leave(&client);
	report_flag("userfaultfd", !obstacle);
	if (needed && (settings->cache_entries || settings->follow_regions))
		explain_no_monitor(obstacle, error);
}

void survey_process(const struct weft_settings *settings, bool uses_verbs)
{
	report_group("process");
	survey_locked_memory(uses_verbs);
	report_bytes("cache_size",
		     settings->cache_entries ? weft_settings_cache_size(settings) : 0);
	survey_direct_copy(settings);
	survey_monitor(settings, uses_verbs);
	report_close();
}
