/* SPDX-License-Identifier: BSD-2-Clause */
#include "json.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <string.h>
#include <unistd.h>

#include "utf8.h"

#define ENDING(name) [name] = "\"error\": \"ended by " #name "\"}\n"

/* Of the signals by which people, batch systems and crashes end a command. */
static const char *const endings[] = {
	ENDING(SIGHUP),	 ENDING(SIGINT),  ENDING(SIGQUIT), ENDING(SIGTERM), ENDING(SIGUSR1),
	ENDING(SIGUSR2), ENDING(SIGALRM), ENDING(SIGXCPU), ENDING(SIGABRT), ENDING(SIGSEGV),
	ENDING(SIGBUS),	 ENDING(SIGILL),  ENDING(SIGFPE)};

static const char *_Atomic current_bridge;
static pid_t printer;

/* Whoever gets the bridge ends the object. */
static const char *take_bridge(void)
{
	return getpid() == printer ? atomic_exchange(&current_bridge, NULL) : NULL;
}

static bool write_text(const char *text)
{
	return write(STDOUT_FILENO, text, strlen(text)) >= 0;
}

static void end_by_signal(int number)
{
	const char *bridge = take_bridge();

	if (bridge && write_text(bridge))
		write_text(endings[number]);
	raise(number);
}

static void catch_signal(int number)
{
	struct sigaction action;

	if (sigaction(number, NULL, &action) || action.sa_handler == SIG_IGN)
		return;
	action = (struct sigaction){.sa_handler = end_by_signal, .sa_flags = (int)SA_RESETHAND};
	sigfillset(&action.sa_mask);
	sigaction(number, &action, NULL);
}

void json_start(const char *bridge)
{
	static char buffer[WEFT_MIB];

	setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
	printer = getpid();
	current_bridge = bridge;
	for (size_t number = 0; number < WEFT_COUNT(endings); number++)
		if (endings[number])
			catch_signal((int)number);
}

void json_commit(const char *bridge)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	fflush(stdout);
	current_bridge = bridge;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void json_fail(const char *message)
{
	const char *bridge = current_bridge;

	if (!bridge || getpid() != printer)
		return;
	__fpurge(stdout);
	printf("%s\"error\": ", bridge);
	json_print_string(message);
	puts("}");
	json_commit(NULL);
}

void json_print_string(const char *text)
{
	putchar('"');
	for (const unsigned char *next = (const unsigned char *)text; *next;) {
		size_t length = utf8_length(next);

		if (length)
			fwrite(next, 1, length, stdout);
		else if (*next < ' ' || *next > '~')
			printf("\\u%04x", *next);
		else
			printf(*next == '"' || *next == '\\' ? "\\%c" : "%c", *next);
		next += weft_max(length, 1);
	}
	putchar('"');
}
