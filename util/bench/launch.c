/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Starts the ranks. On one host, rank 0 forks the others. Between two, the host that connects is
 * rank 0, and the one that listens runs all the others.
 */
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"
#include "team.h"

/* Differs between hosts that would read a plan differently. */
static const uint64_t greeting = 0x7765667401000000 + sizeof(struct plan);

static struct addrinfo *resolve(const struct place *place)
{
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
	int status = getaddrinfo(place->host, place->service, &hints, &found);

	if (status)
		fail("cannot resolve %s: %s", place->text, gai_strerror(status));
	return found;
}

static bool start_listening(int fd, const struct addrinfo *address)
{
	return !setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) &&
	       !bind(fd, address->ai_addr, address->ai_addrlen) && !listen(fd, SOMAXCONN);
}

/* Returns -1 with errno set if none of the place's addresses works. */
static int open_socket(const struct place *place, bool listening)
{
	struct addrinfo *found = resolve(place);
	int fd = -1;

	for (const struct addrinfo *address = found; address; address = address->ai_next) {
		fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
		if (fd < 0)
			continue;
		/* Accepted sockets inherit this. */
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
		if (listening ? start_listening(fd, address)
			      : !connect(fd, address->ai_addr, address->ai_addrlen))
			break;
		close(fd);
		fd = -1;
	}
	freeaddrinfo(found);
	return fd;
}

/* Keeps trying, so that the two hosts can be started in either order. */
static int call(const struct place *place, uint64_t timeout_ns)
{
	uint64_t deadline = now_ns() + timeout_ns;
	int fd;

	while ((fd = open_socket(place, false)) < 0) {
		if (errno != ECONNREFUSED || now_ns() > deadline)
			fail("cannot connect to %s: %s", place->text, strerror(errno));
		usleep(50000);
	}
	return fd;
}

static int answer(int listener)
{
	int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

	if (fd < 0)
		fail("cannot accept a connection: %s", strerror(errno));
	return fd;
}

static void add_link(struct team *team, int fd)
{
	team->links[team->link_count++] = (struct pollfd){.fd = fd, .events = POLLRDHUP};
}

static void size_team(struct team *team, const struct plan *plan)
{
	/* One more process holds all the idle endpoints. */
	team->size = plan->ranks + (plan->idle > 0);
	team->links = allocate(team->size, sizeof(*team->links));
	team->children = allocate(team->size, sizeof(*team->children));
}

/* Hands the socket to a new process, and returns true in that one. */
static bool fork_rank(struct team *team, size_t rank, int fd)
{
	pid_t child = fork();

	if (child < 0)
		fail("cannot start rank %zu: %s", rank, strerror(errno));
	if (child) {
		team->children[team->child_count++] = child;
		close(fd);
		return false;
	}
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	while (team->link_count)
		close(team->links[--team->link_count].fd);
	team->child_count = 0;
	team->rank = rank;
	add_link(team, fd);
	return true;
}

static void form_here(struct team *team, const struct options *options)
{
	size_team(team, &options->plan);
	team->local_ranks = team->size;
	for (size_t rank = 1; rank < team->size; rank++) {
		int pair[2];

		if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
			fail("cannot make a socket for rank %zu: %s", rank, strerror(errno));
		add_link(team, pair[0]);
		if (fork_rank(team, rank, pair[1]))
			return;
	}
}

static void form_as_client(struct team *team, const struct options *options)
{
	size_team(team, &options->plan);
	team->local_ranks = 1;
	add_link(team, call(&options->connect, options->timeout_ns));
	team_broadcast(team, &(uint64_t){greeting}, sizeof(greeting));
	team_send(team->links[0].fd, &options->plan, sizeof(options->plan));
	for (size_t rank = 2; rank < team->size; rank++)
		add_link(team, call(&options->connect, options->timeout_ns));
}

static void form_as_server(struct team *team, struct options *options)
{
	int listener = open_socket(&options->listen, true), first;
	uint64_t heard;

	if (listener < 0)
		fail("cannot listen on %s: %s", options->listen.text, strerror(errno));
	first = answer(listener);
	team_receive(team, first, &heard, sizeof(heard));
	if (heard != greeting)
		fail("the caller is not this version of weft_bench, or has another byte order");
	team_receive(team, first, &options->plan, sizeof(options->plan));
	plan_validate(&options->plan);
	size_team(team, &options->plan);
	team->rank = 1;
	team->local_ranks = team->size - 1;
	add_link(team, first);
	for (size_t rank = 2; rank < team->size; rank++)
		if (fork_rank(team, rank, answer(listener)))
			break;
	close(listener);
}

static void choose_cpus(struct cpus *cpus)
{
	bool given = cpus->length;
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		fail("cannot list the CPUs: %s", strerror(errno));
	for (size_t i = 0; i < cpus->length; i++)
		if (!CPU_ISSET(cpus->items[i], &allowed))
			fail_usage("this process may not run on CPU %zu", (size_t)cpus->items[i]);
	for (size_t cpu = 0; !given && cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			cpus->items[cpus->length++] = cpu;
}

static size_t count_distinct(const struct cpus *cpus)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	for (size_t i = 0; i < cpus->length; i++)
		CPU_SET(cpus->items[i], &set);
	return (size_t)CPU_COUNT(&set);
}

void team_pin(const struct team *team, size_t turn)
{
	const struct cpus *cpus = team->cpu_list;
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpus->items[turn % clamp(cpus->length, 1, CPU_SETSIZE)], &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		fail("cannot pin rank %zu: %s", team->rank, strerror(errno));
}

/* Hundreds of peers need more than the customary soft limit. */
static void allow_many_files(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files))
		return;
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
}

void team_form(struct team *team, struct options *options)
{
	*team = (struct team){.timeout_ns = options->timeout_ns};
	allow_many_files();
	choose_cpus(&options->cpus);
	if (options->listen.text)
		form_as_server(team, options);
	else if (options->connect.text)
		form_as_client(team, options);
	else
		form_here(team, options);
	team->cpu_list = &options->cpus;
	team->cpus = count_distinct(&options->cpus);
	team_pin(team, team->rank);
}

bool team_disband(struct team *team)
{
	bool succeeded = true;

	for (size_t i = 0; i < team->child_count; i++) {
		int status;

		if (waitpid(team->children[i], &status, 0) < 0 || status)
			succeeded = false;
	}
	for (size_t i = 0; i < team->link_count; i++)
		close(team->links[i].fd);
	free(team->links);
	free(team->children);
	return succeeded;
}
