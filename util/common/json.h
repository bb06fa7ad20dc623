/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Keeps standard output one whole JSON object, however the command ends.
 *
 * What is printed stays in a buffer until it is committed. If the command fails or a signal ends
 * it, the rest is dropped, and the object ends with the last commit's bridge and a member "error".
 */
#ifndef COMMON_JSON_H
#define COMMON_JSON_H

/* Comes before any output, so this bridge opens the object. Forked processes print nothing. */
void json_start(const char *bridge);

/* The bridge leads from what has been printed to a further member. It is NULL after the last. */
void json_commit(const char *bridge);

/* Does nothing unless the object is unfinished. */
void json_fail(const char *message);

/* Adds the quotes. A byte that is not part of UTF-8 is taken for Latin-1. */
void json_print_string(const char *text);

#endif
