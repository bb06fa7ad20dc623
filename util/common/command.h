/* SPDX-License-Identifier: BSD-2-Clause */
/* What the commands have in common. */
#ifndef COMMON_COMMAND_H
#define COMMON_COMMAND_H

enum {
	EXIT_USAGE = 2
};

/* For --help and the like: exits with success, unless what was printed has been lost. */
_Noreturn void command_exit_after_printing(void);
_Noreturn void command_print_version(const char *name);

/* Undoes the handlers that libraries install as they are loaded. */
void command_restore_signals(void);

#endif
