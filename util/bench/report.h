/* SPDX-License-Identifier: BSD-2-Clause */
/* Prints results as they come, as a table or as one JSON object. Only rank 0 prints. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include <rdma/fabric.h>

#include "options.h"

/* The name is the JSON key and the column's heading. */
struct figure {
	const char *name;
	int decimals;
	double value;
};

struct report {
	bool json;
	size_t rows;
};

/* Before the ranks start. From here on, JSON is ended properly whatever happens. */
void report_prepare(const struct options *options);

void report_begin(struct report *report, const struct options *options, const struct fi_info *info);
void report_row(struct report *report, const struct figure *figures, size_t count);
void report_end(const struct report *report);

/* These do nothing unless standard error is a terminal. */
void progress_show(const char *activity, size_t item, double fraction);
void progress_clear(void);

#endif
