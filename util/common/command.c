/* SPDX-License-Identifier: BSD-2-Clause */
#include "command.h"

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "config.h"
#include "weft/base/compiler.h"

void command_exit_after_printing(void)
{
	if (fflush(stdout) || ferror(stdout))
		errx(EXIT_FAILURE, "cannot write to standard output");
	exit(EXIT_SUCCESS);
}

void command_print_version(const char *name)
{
	printf("%s (weft) %s\n", name, PACKAGE_VERSION);
	command_exit_after_printing();
}

/*
 * libinfinipath, which Debian's libfabric links, catches these and calls exit().
 * That hangs if the signal has interrupted libfabric with a lock held.
 */
void command_restore_signals(void)
{
	static const int signals[] = {SIGINT, SIGTERM};

	for (size_t i = 0; i < WEFT_COUNT(signals); i++)
		if (signal(signals[i], SIG_DFL) == SIG_IGN)
			signal(signals[i], SIG_IGN);
}
