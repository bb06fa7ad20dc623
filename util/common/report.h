/* SPDX-License-Identifier: BSD-2-Clause */
/* Prints one tree of named values, as indented text or as JSON. */
#ifndef COMMON_REPORT_H
#define COMMON_REPORT_H

#include "weft/base/compiler.h"

/* The bridge is as for json_start, or NULL for text. */
void report_start(const char *bridge);
void report_finish(void);

/* The key is NULL for the items of a list. Each group and list ends with report_close. */
void report_group(const char *key);
void report_list(const char *key);
void report_close(void);

/* NULL stands for no value. */
void report_text(const char *key, const char *text);
void report_flag(const char *key, bool value);
void report_number(const char *key, size_t value);

/* SIZE_MAX stands for no limit. */
void report_bytes(const char *key, size_t bytes);

#endif
