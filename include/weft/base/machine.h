/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * State machines. Each has one table, which names its states for the log and says which may follow.
 * test/structure holds the diagrams in docs/architecture.md to those tables.
 */
#pragma once

struct weft_state {
	const char *name;
	const char *successors; /* Their names, with spaces between. */
};

/* Logs a change of state, and reports one that the table forbids as a bug. */
void weft_machine_step(const char *machine, const void *object, const struct weft_state *from,
		       const struct weft_state *to);
