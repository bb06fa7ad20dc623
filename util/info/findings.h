/* SPDX-License-Identifier: BSD-2-Clause */
/* Collects what is wrong, so that the report can end with it. */
#ifndef INFO_FINDINGS_H
#define INFO_FINDINGS_H

#include "weft/base/compiler.h"

enum severity {
	WARNING, /* weft works, with less speed or reach than it could have. */
	ERROR,
};

/* Scripts may rely on the id. Each call is followed by one to advise. */
void diagnose(enum severity severity, const char *id, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
void advise(const char *format, ...) __attribute__((format(printf, 1, 2)));

bool found_error(void);
void report_findings(void);

#endif
