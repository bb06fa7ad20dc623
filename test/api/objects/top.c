/* SPDX-License-Identifier: BSD-2-Clause */
/* weft_top, on this process and on others. test/mpi/stuck has its JSON, its metrics and its users.
 */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "weft/base/board.h"
#include "weft/base/snapshot.h"

#include "../support/remote.h"
#include "../support/tap.h"

SUITE(top);

static char output[MIB];

/* Returns its exit status. This process makes no call to weft meanwhile. */
static int run_top(pid_t pid)
{
	char command[64];

	snprintf(command, sizeof(command), "\"$FI_PROVIDER_PATH\"/../weft_top %d 2>&1", pid);
	/* NOLINTNEXTLINE(cert-env33-c): The command is the test's own. */
	FILE *top = popen(command, "re");
	cr_assert(top);
	output[fread(output, 1, sizeof(output) - 1, top)] = '\0';
	int status = pclose(top);
	cr_assert(WIFEXITED(status), "%s", output);
	return WEXITSTATUS(status);
}

/* Whether one line of the output has all the tokens, in their order. */
static bool has_line(const char *const tokens[])
{
	for (const char *line = output, *end; (end = strchr(line, '\n')); line = end + 1) {
		const char *const *token = tokens;

		for (const char *at = line;
		     *token && (at = memmem(at, (size_t)(end - at), *token, strlen(*token)));
		     token++)
			at += strlen(*token);
		if (!*token)
			return true;
	}
	return false;
}

#define SHOWS(...) has_line((const char *const[]){__VA_ARGS__, NULL})
#define EXPECT_LINE(...) cr_assert(SHOWS(__VA_ARGS__), "no %s in:\n%s", #__VA_ARGS__, output)

static const char *transport_name(void)
{
	return over_shm() ? "shm" : over_tcp() ? "tcp" : "verbs";
}

static int own_board(void)
{
	DIR *descriptors = opendir("/proc/self/fd");
	int found = -1;

	for (const struct dirent *entry; (entry = readdir(descriptors));) {
		char link[64] = "";

		if (readlinkat(dirfd(descriptors), entry->d_name, link, sizeof(link) - 1) > 0 &&
		    strstr(link, WEFT_BOARD_NAME))
			found = (int)strtol(entry->d_name, NULL, 10);
	}
	closedir(descriptors);
	return found;
}

static bool board_holds(const void *bytes, size_t length)
{
	static char board[MIB];
	ssize_t size = pread(own_board(), board, sizeof(board), 0);

	cr_assert_gt(size, (ssize_t)sizeof(struct weft_board));
	return memmem(board, (size_t)size, bytes, length);
}

Test(top, names_what_waits_and_shows_no_payload_or_secret)
{
	static const char payload[] = "attack at dawn", key[] = "open sesame";

	setenv("FI_WEFT_JOB_KEY", key, 1);
	open_pair((struct options){.caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV, .as_mpi = true});
	OK(fi_trecv(b.ep, blank(64), 64, NULL, b.peer, 0xabc00000002a, 0xf00, NULL));
	OK(fi_tinject(a.ep, payload, sizeof(payload), a.peer, 0xabc00000012b));
	OK(fi_tsend(a.ep, blank(MIB), MIB, NULL, a.peer, 0x77, NULL));
	await_arrival(&a, &b);

	OK(run_top(getpid()));
	EXPECT_LINE("(fi_addr 0)", "open", transport_name());
	EXPECT_LINE("tagged", "0xabc00000002a", "0xf00", " 64 ", "message");
	EXPECT_LINE("tagged", "0xabc00000012b", " 15 ", "receive");
	EXPECT_LINE("waits for the tag 0xabc00000002a", "15 bytes", "0xabc00000012b", "bits 0x1.");
	EXPECT_LINE("A send of 1048576 bytes with the tag 0x77");
	EXPECT_LINE("reaches", "over", transport_name());
	struct name name = name_of(&b.ep->fid);
	cr_assert(board_holds("open", 4));
	cr_assert_not(board_holds(payload, strlen(payload)) || board_holds(key, strlen(key)));
	cr_assert(name.length > LONG_SECRET_AT && !board_holds(name.bytes + LONG_SECRET_AT, 8));
}

Test(top, finds_nothing_in_a_healthy_process_and_tells_a_wrong_peer)
{
	open_pair((struct options){.caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV});
	OK(run_top(getpid()));
	EXPECT_LINE("Findings: none");
	OK(fi_trecv(b.ep, NULL, 0, NULL, introduce(&b, &b), 5, 0, NULL));
	OK(fi_tinject(a.ep, NULL, 0, a.peer, 5));
	await_arrival(&a, &b);
	OK(run_top(getpid()));
	EXPECT_LINE("A receive waits for", "(fi_addr 1)", "(fi_addr 0)", "only in their peer");
}

Test(top, over_shm_of_a_million_receives_it_shows_the_oldest)
{
	open_pair((struct options){0});
	for (uint64_t tag = 0x1000000; tag < 0x1000000 + 1000000; tag++)
		if (fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, tag, 0, NULL))
			cr_assert_fail("a receive was refused");
	OK(run_top(getpid()));
	EXPECT_LINE("Posted receives: 10000 or more");
	EXPECT_LINE("any peer", "0x1000000 ");
	EXPECT_LINE("any peer", "0x100001f ");
	cr_assert_not(SHOWS("0x1000020"));
}

Test(top, a_stopped_process_shows_its_events_and_its_last_snapshot)
{
	struct remote remote = fork_remote(NULL);

	open_node(&a, (struct options){.caps = REMOTE_CAPS});
	open_remote(&remote, NULL);
	exchange_with(&remote, 8);
	stop_remote(&remote);
	OK(run_top(remote.child.pid));
	EXPECT_LINE("The process is stopped", "Only its events");
	EXPECT_LINE("reaches", "over", transport_name());

	resume_remote(&remote);
	AWAIT(!run_top(remote.child.pid) && SHOWS("running"));
	stop_remote(&remote);
	OK(run_top(remote.child.pid));
	EXPECT_LINE("The process is stopped", "as they were");
	EXPECT_LINE("open", transport_name());

	for (int i = 0; i < 100; i++)
		OK(fi_tsend(a.ep, blank(4 * KIB), 4 * KIB, NULL, remote.address, 1, NULL));
	AWAIT(stats_of(a.ep).credit_stalls);
	OK(run_top(getpid()));
	EXPECT_LINE("Sends to", "wait for credit");
	kill_child(remote.child);
}

static int open_own_pipe(void)
{
	struct weft_board_head head;
	char path[64];

	EXPECT_RESULT(pread(own_board(), &head, sizeof(head), 0), sizeof(head));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", head.pipe);
	return open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
}

Test(top, over_shm_readers_that_never_collect_hold_nothing_up)
{
	open_pair((struct options){.threading = FI_THREAD_SAFE});
	int pipe = open_own_pipe();
	for (int i = 0; i < 200; i++) {
		cr_assert(write(pipe, output, 64 * KIB) > 0 || errno == EAGAIN);
		exchange_with_b(100);
	}
	OK(run_top(getpid()));
	EXPECT_LINE("running");
	close(pipe);
}

Test(top, over_shm_sees_no_forked_child_and_nothing_after_the_last_domain)
{
	open_pair((struct options){0});
	pid_t child = fork();
	if (!child) {
		raise(SIGSTOP);
		_exit(0);
	}
	waitpid(child, NULL, WUNTRACED);
	int status = run_top(child);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	EXPECT_RESULT(status, 1);
	close_all();
	EXPECT_RESULT(run_top(getpid()), 1);
	EXPECT_LINE("has no weft domain open");
}

Test(top, a_job_that_fails_logs_what_led_to_it)
{
	struct remote remote = fork_remote(NULL);

	use_default_log_level();
	open_node(&a, (struct options){.caps = REMOTE_CAPS});
	open_remote(&remote, NULL);
	exchange_with(&remote, 8);
	cr_assert_not(LOGGED("reaches"));
	OK(fi_trecv(a.ep, NULL, 0, NULL, remote.address, 9, 0, NULL));
	kill_child(remote.child);
	expect_error(a.rx, FI_ECONNRESET);
	EXPECT_RESULT(LOGGED("s ago: ", "reaches", transport_name()), 1);
	EXPECT_RESULT(LOGGED("s ago: no connection to"), 1);
	OK(run_top(getpid()));
	EXPECT_LINE("The connection to", "(fi_addr 0) is idle: ");
}

Test(top, tells_of_a_peer_for_as_long_as_it_has_not_answered)
{
	struct remote remote = fork_remote(NULL);

	open_node(&a, (struct options){.caps = REMOTE_CAPS});
	open_remote(&remote, NULL);
	stop_remote(&remote);
	OK(fi_send(a.ep, NULL, 0, NULL, remote.address, NULL));
	OK(run_top(getpid()));
	EXPECT_LINE("The connection to", "(fi_addr 0) is opening: it has not answered yet.");
	resume_remote(&remote);
	expect_entry(a.tx);
	OK(run_top(getpid()));
	EXPECT_LINE("Findings: none");
	kill_child(remote.child);
}

static void raise_version(struct hello *hello)
{
	hello->version++;
}

Test(top, tells_of_a_peer_that_has_another_wire_version)
{
	tap_hellos(raise_version);
	open_strangers((struct options){0});
	OK(fi_send(a.ep, NULL, 0, NULL, a.peer, NULL));
	expect_error(a.tx, FI_ENOPROTOOPT);
	OK(run_top(getpid()));
	EXPECT_LINE("The connection to", "(fi_addr 0) is idle: ", "another version of weft's.");
}

Test(top, over_verbs_tells_of_a_cache_that_keeps_missing)
{
	enum {
		MESSAGES = 1000,
		LENGTH = 40 * KIB
	};
	char *out = blank(LENGTH + MESSAGES), *in = blank(LENGTH);

	setenv("FI_WEFT_CACHE_ENTRIES", "2", 1);
	open_pair((struct options){0});
	for (size_t i = 0; i < MESSAGES; i++) {
		OK(fi_trecv(b.ep, in, 1, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
		OK(fi_tsend(a.ep, out + i, LENGTH, NULL, a.peer, 0, NULL));
		expect_error(b.rx, FI_ETRUNC);
		expect_entry(a.tx);
	}
	OK(run_top(getpid()));
	EXPECT_LINE("The registration cache of", "keeps missing");
}

/* A board of our own making, which names a file as its pipe. */
static void forge_board(int file, const void *snapshot, size_t size)
{
	struct weft_board_head head = {WEFT_BOARD_VERSION, file, UINT64_MAX, 2, size, 1};
	int board = own_board() < 0 ? memfd_create(WEFT_BOARD_NAME, MFD_CLOEXEC) : own_board();

	EXPECT_RESULT(pwrite(board, &head, sizeof(head), 0), sizeof(head));
	EXPECT_RESULT(pwrite(board, snapshot, size, sizeof(struct weft_board)), size);
}

static void stop_with_forged_board(WEFT_UNUSED int socket)
{
	struct {
		uint64_t type;
		struct weft_shown_endpoint endpoint;
		uint64_t next_type;
		struct weft_shown_operation operation;
	} snapshot;

	memset(&snapshot, '\033', sizeof(snapshot));
	snapshot.type = WEFT_SHOWN_ENDPOINT;
	snapshot.next_type = WEFT_SHOWN_OPERATION;
	forge_board(-1, &snapshot, sizeof(snapshot));
	raise(SIGSTOP);
}

Test(top, over_shm_trusts_nothing_in_a_board)
{
	struct child child = start_child(stop_with_forged_board);
	int file = memfd_create("not a pipe", MFD_CLOEXEC);

	waitpid(child.pid, NULL, WUNTRACED);
	OK(run_top(child.pid));
	EXPECT_LINE("Endpoint ????");
	cr_assert_not(strchr(output, '\033'));
	kill_child(child);

	forge_board(file, "", 1);
	EXPECT_RESULT(run_top(getpid()), 1);
	EXPECT_RESULT(lseek(file, 0, SEEK_END), 0);
}

/* The board names a pipe that nobody reads, so its snapshot stays as it is. */
static void forge_silent_endpoint(const struct fi_weft_stats *stats)
{
	struct {
		uint64_t type;
		struct weft_shown_endpoint endpoint;
	} snapshot = {WEFT_SHOWN_ENDPOINT, {.stats = *stats}};
	int ends[2];

	OK(pipe2(ends, O_CLOEXEC));
	forge_board(ends[0], &snapshot, sizeof(snapshot));
}

Test(top, over_shm_tells_of_a_process_that_does_not_answer)
{
	forge_silent_endpoint(&(struct fi_weft_stats){0});
	OK(run_top(getpid()));
	EXPECT_LINE("The process does not answer", "as they were");
	cr_assert_not(SHOWS("is stopped"), "%s", output);
}

Test(top, over_shm_names_only_the_rail_whose_queue_pairs_have_timed_out)
{
	forge_silent_endpoint(&(struct fi_weft_stats){
		.rail_count = 2,
		.rails = {{.name = "sound", .queue_pairs = 5},
			  {.name = "faulty", .queue_pairs = 7, .failures = 3}}});
	OK(run_top(getpid()));
	EXPECT_LINE("On faulty, 3 of 7 queue pairs have timed out");
	cr_assert_not(SHOWS("On sound"), "%s", output);
}

Test(top, over_shm_shows_nothing_from_the_board_of_another_version)
{
	uint32_t version = WEFT_BOARD_VERSION + 1;

	forge_silent_endpoint(&(struct fi_weft_stats){0});
	EXPECT_RESULT(pwrite(own_board(), &version, sizeof(version),
			     offsetof(struct weft_board_head, version)),
		      sizeof(version));
	OK(run_top(getpid()));
	EXPECT_LINE("The process uses another version of weft");
	cr_assert_not(SHOWS("Endpoint"), "%s", output);
}

/* The kernel answers a memfd that passes this limit with SIGXFSZ. */
Test(top, over_shm_a_small_limit_on_files_is_an_error_and_no_signal)
{
	struct fi_info *hints = hints_for((struct options){0}), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct rlimit limit;

	OK(fi_getinfo(api_version(), NULL, NULL, 0, hints, &info));
	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	OK(getrlimit(RLIMIT_FSIZE, &limit));
	OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, limit.rlim_max}));
	int status = fi_domain(fabric, info, &domain, NULL);
	OK(setrlimit(RLIMIT_FSIZE, &limit));
	cr_assert(status == -EFBIG && LOGGED("raise ulimit -f"));
	OK(fi_close(&fabric->fid));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}
