/* SPDX-License-Identifier: BSD-2-Clause */
/* Processes that the job starts itself, which need weft and its settings as much as the first. */
#include <stdlib.h>

#include "check.h"

/* ./program must start this program again, with the same --quick, as in test/mpi/recipes. */
void check_spawn(void)
{
	MPI_Comm children;

	MPI_Comm_spawn("./program", MPI_ARGV_NULL, size, MPI_INFO_NULL, 0, MPI_COMM_WORLD,
		       &children, MPI_ERRCODES_IGNORE);
	greet(children);
}

void greet(MPI_Comm others)
{
	char *out = patterned(LONG_LENGTH, rank), *in = allocate(LONG_LENGTH);

	MPI_Sendrecv(out, LONG_LENGTH, MPI_BYTE, next, 0, in, LONG_LENGTH, MPI_BYTE, previous, 0,
		     others, MPI_STATUS_IGNORE);
	CHECK(has_pattern(in, LONG_LENGTH, previous));
	MPI_Comm_disconnect(&others);
	free(out);
	free(in);
}
