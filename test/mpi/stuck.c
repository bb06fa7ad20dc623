/* SPDX-License-Identifier: BSD-2-Clause */
/* Rank 1 hangs on a wrong tag, until the file "go" appears in $STUCK_FOLDER. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "check.h"

#define AWAITED_TAG 0x5a42
#define WRONG_TAG 0x5a43
#define LENGTH 123

static void write_pid(void)
{
	char name[32];

	snprintf(name, sizeof(name), "pid%d", rank);
	FILE *file = fopen(name, "we");
	CHECK(file && fprintf(file, "%d\n", getpid()) > 0 && !fclose(file));
}

void check_stuck(void)
{
	const char *folder = getenv("STUCK_FOLDER");
	char *buffer = patterned(LENGTH, rank);

	CHECK(folder && !chdir(folder));
	/* It has all that JSON, a label or a terminal could take for something else than text. */
	CHECK(!prctl(PR_SET_NAME, "a\"\\\n\033[2J\xe9\xc3\xa9"));
	write_pid();
	if (rank == 0) {
		MPI_Send(buffer, LENGTH, MPI_CHAR, 1, WRONG_TAG, MPI_COMM_WORLD);
		while (access("go", F_OK))
			usleep(20000);
		MPI_Send(buffer, LENGTH, MPI_CHAR, 1, AWAITED_TAG, MPI_COMM_WORLD);
	} else if (rank == 1) {
		MPI_Recv(buffer, LENGTH, MPI_CHAR, 0, AWAITED_TAG, MPI_COMM_WORLD,
			 MPI_STATUS_IGNORE);
		MPI_Recv(buffer, LENGTH, MPI_CHAR, 0, WRONG_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		CHECK(has_pattern(buffer, LENGTH, 0));
	}
	free(buffer);
}
