/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Descriptors that a forked child does not inherit. Peers learn of a death when the last copy of a
 * socket closes, and an address is free again only then, so no worker may hold one.
 */
#pragma once

/* Other threads cannot fork between these two, which enclose each of the calls below. */
void weft_fork_block(void);
void weft_fork_unblock(void);

/* Takes a descriptor that was opened since weft_fork_block. Returns 0, or -1 and sets errno. */
int weft_fork_withhold(int fd);

/* For one that will be closed before weft_fork_unblock. It need not have been withheld. */
void weft_fork_forget(int fd);

/* These make sockets that do not block, and are withheld. They fail as the system calls do. */
int weft_withheld_socket(int family, int type);
int weft_withheld_accept(int listener);

/* Ignores a negative descriptor. */
void weft_withheld_close(int fd);
