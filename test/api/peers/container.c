/* SPDX-License-Identifier: BSD-2-Clause */
/* What containers deny, hide and ration, and what a killed job leaves in them. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "../support/ledger.h"
#include "../support/namespace.h"
#include "../support/remote.h"

SUITE(container);

static unsigned kernel_copies;

static ssize_t counted_kernel_copy(pid_t process, const struct iovec *here,
				   unsigned long here_count, const struct iovec *there,
				   unsigned long there_count, unsigned long flags)
{
	kernel_copies++;
	return process_vm_readv(process, here, here_count, there, there_count, flags);
}

Test(container, over_shm_long_messages_arrive_where_process_vm_readv_is_denied)
{
	struct remote free_one = fork_remote(NULL);

	/* A sender that streams fast enough would spare us the attempt. */
	setenv("FI_WEFT_SHM_STREAM", "no", 1);
	deny_system_call(SYS_process_vm_readv);
	redirect("process_vm_readv", counted_kernel_copy);
	open_node(&a, (struct options){.caps = REMOTE_CAPS});
	open_remote(&free_one, NULL);
	exchange_with(&free_one, MIB);
	exchange_with(&free_one, MIB);
	EXPECT_RESULT(kernel_copies, 1);
	EXPECT_RESULT(LOGGED(strerror(EPERM)), 1);
	close_remote(&free_one);
}

/* Only children are in a new namespace of process ids, so this process just relays the status. */
static void become_process_1(void)
{
	int status = 0;
	pid_t inner;

	enter_namespaces(CLONE_NEWPID);
	inner = fork();
	if (!inner) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		return;
	}
	waitpid(inner, &status, 0);
	_exit(WEXITSTATUS(status));
}

Test(container, long_messages_arrive_where_process_ids_differ_or_collide)
{
	struct remote twins[] = {fork_remote(become_process_1), fork_remote(become_process_1)};

	open_node(&a, (struct options){.caps = REMOTE_CAPS});
	for (size_t i = 0; i < 2; i++) {
		open_remote(&twins[i], NULL);
		cr_assert_eq(twins[i].own_pid, 1);
		exchange_with(&twins[i], MIB);
	}
	for (unsigned i = 0; i < 2; i++) {
		remote_send(&twins[i], twins[!i].name, MIB, i);
		remote_receive(&twins[!i], MIB, i);
	}
	close_remote(&twins[0]);
	close_remote(&twins[1]);
}

/* Where programs leave their files. */
static const char *const scratch_folders[] = {"/dev/shm", "/tmp", "/var/tmp", "/run"};

static void mount_empty(const char *folder)
{
	OK(mount("none", folder, "tmpfs", 0, "size=1m"));
}

static void keep_mounts_private(void)
{
	enter_namespaces(CLONE_NEWNS);
	/* This fails only in a chroot to a folder that is no mount, as nothing is shared there. */
	cr_assert(!mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) || errno == EINVAL);
}

static void fill_dev_shm(void)
{
	int file;

	keep_mounts_private();
	mount_empty("/dev/shm");
	file = open("/dev/shm/ballast", O_CREAT | O_WRONLY, 0600);
	OK(posix_fallocate(file, 0, MIB));
	EXPECT_RESULT(posix_fallocate(file, MIB, 1), ENOSPC);
	close(file);
}

Test(container, a_full_dev_shm_is_no_obstacle)
{
	struct remote cramped[] = {fork_remote(fill_dev_shm), fork_remote(fill_dev_shm)};

	open_node(&a, (struct options){.caps = REMOTE_CAPS});
	open_remote(&cramped[0], NULL);
	open_remote(&cramped[1], NULL);
	exchange_with(&cramped[0], 60 * KIB);
	remote_send(&cramped[0], cramped[1].name, 2 * MIB, 1);
	remote_receive(&cramped[1], 2 * MIB, 1);
	close_remote(&cramped[0]);
	close_remote(&cramped[1]);
}

static void expect_empty(const char *path)
{
	DIR *folder = opendir(path);

	cr_assert(folder);
	for (const struct dirent *entry; (entry = readdir(folder));)
		cr_assert(!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."),
			  "%s/%s was left behind", path, entry->d_name);
	closedir(folder);
}

static void kill_a_job_and_look_around(int socket)
{
	struct remote starting, working, rerun;
	char port[8];

	(void)socket;
	enter_plug_in_folder();
	keep_mounts_private();
	for (size_t i = 0; i < COUNT(scratch_folders); i++)
		mount_empty(scratch_folders[i]);
	starting = fork_remote(NULL);
	working = fork_remote(NULL);
	rerun = fork_remote(NULL);
	open_node(&a, (struct options){.caps = REMOTE_CAPS});
	open_remote(&working, NULL);
	exchange_with(&working, 100 * KIB);
	stop_remote(&working);
	open_remote(&starting, NULL);
	remote_send(&starting, working.name, 8, 1);
	kill_child(starting.child);
	kill_child(working.child);
	for (size_t i = 0; i < COUNT(scratch_folders); i++)
		expect_empty(scratch_folders[i]);

	AWAIT(stats_of(a.ep).connection_errors);
	port_of(working.name, port);
	open_remote(&rerun, port);
	exchange_with(&rerun, 8);
	close_remote(&rerun);
}

Test(container, sigkill_leaves_no_file_and_a_rerun_works)
{
	await_child(start_child(kill_a_job_and_look_around));
}

#define OTHER_USER "user 65534"

static void become_nobody(void)
{
	become_unprivileged(8 * MIB);
}

static struct remote open_another_users_remote(void)
{
	struct remote stranger;

	if (geteuid())
		cr_skip_test("only root can become another user");
	stranger = fork_remote(become_nobody);
	open_node(&a, (struct options){.caps = REMOTE_CAPS});
	open_remote(&stranger, NULL);
	return stranger;
}

Test(container, over_shm_another_user_is_refused_both_ways)
{
	struct remote stranger = open_another_users_remote();

	OK(fi_send(a.ep, NULL, 0, NULL, stranger.address, NULL));
	expect_error(a.tx, FI_EACCES);
	cr_assert_eq(LOGGED(OTHER_USER), 1);
	remote_send(&stranger, name_of(&a.ep->fid), 8, 1);
	AWAIT(LOGGED(OTHER_USER) == 2);
	EXPECT_RESULT(ring_mappings(), 0);
	close_remote(&stranger);
}

Test(container, over_verbs_another_user_is_reached_without_shared_memory)
{
	struct remote stranger;

	setenv("FI_WEFT_TRANSPORTS", "shm,verbs", 1);
	stranger = open_another_users_remote();
	exchange_with(&stranger, 8);
	cr_assert(LOGGED(OTHER_USER) && !ring_mappings());
	close_remote(&stranger);
}
