/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Usage: raw-socket SECONDS
 *
 * The least that an 8 B message can cost over TCP: two processes, each on a CPU of its own, spin on
 * the two ends of a connection over loopback.
 */
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define BATCH 100

#define REQUIRE(condition) ((condition) ? (void)0 : err(1, "failed: %s", #condition))

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void settle(int socket, int rank)
{
	cpu_set_t allowed, own;
	size_t cpu = 0;

	REQUIRE(!sched_getaffinity(0, sizeof(allowed), &allowed) && CPU_COUNT(&allowed) > rank);
	while (!CPU_ISSET(cpu, &allowed) || rank--)
		cpu++;
	CPU_ZERO(&own);
	CPU_SET(cpu, &own);
	REQUIRE(!sched_setaffinity(0, sizeof(own), &own));
	REQUIRE(!setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
}

/* False at the end of the stream. */
static int await(int socket, uint64_t *message)
{
	ssize_t length;

	while ((length = recv(socket, message, sizeof(*message), MSG_DONTWAIT)) < 0)
		REQUIRE(errno == EAGAIN);
	return length == sizeof(*message);
}

static void echo(int socket)
{
	settle(socket, 1);
	for (uint64_t message; await(socket, &message);)
		REQUIRE(send(socket, &message, sizeof(message), 0) == sizeof(message));
}

static double time_round_trips(int socket, double seconds)
{
	double started = now();
	uint64_t count = 0, answer;

	do {
		for (int i = 0; i < BATCH; i++, count++)
			REQUIRE(send(socket, &count, sizeof(count), 0) == sizeof(count) &&
				await(socket, &answer) && answer == count);
	} while (now() < started + seconds);
	return (now() - started) / (double)count;
}

int main(int argc, char **argv)
{
	struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	REQUIRE(argc == 2);
	REQUIRE(!bind(listener, (void *)&name, sizeof(name)) && !listen(listener, 1) &&
		!getsockname(listener, (void *)&name, &(socklen_t){sizeof(name)}));
	if (!fork()) {
		echo(accept(listener, NULL, NULL));
		return 0;
	}
	double seconds = strtod(argv[1], NULL);
	int caller = socket(AF_INET, SOCK_STREAM, 0);
	REQUIRE(!connect(caller, (void *)&name, sizeof(name)));
	settle(caller, 0);
	time_round_trips(caller, seconds / 5);
	printf("{\"bytes\": 8, \"mean_us\": %.3f}\n", time_round_trips(caller, seconds) * 1e6 / 2);
	return 0;
}
