/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Puts and gets, under each kind of synchronisation. The windows are over our own memory: an MPI
 * shares what MPI_Win_allocate returns with the host's other ranks, and then bypasses the provider.
 */
#include <stdlib.h>
#include <unistd.h>

#include "check.h"

/* Transfers start here, so that the bytes on both sides can show an overrun. */
#define MARGIN 8
#define WINDOW_LENGTH (LONG_LENGTH + 2 * MARGIN)

struct window {
	MPI_Win handle;
	char *memory;
	/* Where the next rank's memory starts in the window. */
	MPI_Aint target;
};

/*
 * Every rank calls `open`, accesses the next rank, and calls `close`.
 * The accesses are then complete at both ends.
 */
struct epoch {
	void (*open)(MPI_Win window);
	void (*close)(MPI_Win window);
};

static void fence(MPI_Win window)
{
	MPI_Win_fence(0, window);
}

static MPI_Group group_of(int member)
{
	MPI_Group world, group;

	MPI_Comm_group(MPI_COMM_WORLD, &world);
	MPI_Group_incl(world, 1, &member, &group);
	MPI_Group_free(&world);
	return group;
}

static void post_and_start(MPI_Win window)
{
	MPI_Group origin = group_of(previous), target = group_of(next);

	MPI_Win_post(origin, 0, window);
	MPI_Win_start(target, 0, window);
	MPI_Group_free(&origin);
	MPI_Group_free(&target);
}

static void complete_and_wait(MPI_Win window)
{
	MPI_Win_complete(window);
	MPI_Win_wait(window);
}

static void lock(MPI_Win window)
{
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window);
}

static void unlock(MPI_Win window)
{
	MPI_Win_unlock(next, window);
	MPI_Barrier(MPI_COMM_WORLD);
}

/* This pair works inside MPI_Win_lock_all. */
static void synchronise(MPI_Win window)
{
	MPI_Win_sync(window);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_sync(window);
}

static void flush(MPI_Win window)
{
	MPI_Win_flush(next, window);
	synchronise(window);
}

static void put_and_get(const struct window *window, struct epoch epoch, int length)
{
	static int seed;
	char *buffer = patterned(length, ++seed + rank), *destination = window->memory + MARGIN;

	destination[-1] = destination[length] = '!';
	epoch.open(window->handle);
	MPI_Put(buffer, length, MPI_BYTE, next, window->target + MARGIN, length, MPI_BYTE,
		window->handle);
	epoch.close(window->handle);
	CHECK(has_pattern(destination, length, seed + previous));
	CHECK(destination[-1] == '!' && destination[length] == '!');

	write_pattern(destination, length, seed + size + rank);
	epoch.open(window->handle);
	MPI_Get(buffer, length, MPI_BYTE, next, window->target + MARGIN, length, MPI_BYTE,
		window->handle);
	epoch.close(window->handle);
	CHECK(has_pattern(buffer, length, seed + size + next) && !buffer[length]);
	free(buffer);
}

static void transfer_each_length(const struct window *window, struct epoch epoch)
{
	const int lengths[] = {8, LONG_LENGTH, 1, 300, 4 * KIB + 1, 40 * KIB};

	for (int i = 0; i < (quick ? 2 : COUNT(lengths)); i++)
		put_and_get(window, epoch, lengths[i]);
}

static struct window create_window(void)
{
	struct window window = {.memory = allocate(WINDOW_LENGTH)};

	MPI_Win_create(window.memory, WINDOW_LENGTH, 1, MPI_INFO_NULL, MPI_COMM_WORLD,
		       &window.handle);
	return window;
}

static void free_window(struct window *window)
{
	MPI_Win_free(&window->handle);
	free(window->memory);
}

void check_active(void)
{
	struct window window = create_window();

	transfer_each_length(&window, (struct epoch){post_and_start, complete_and_wait});
	transfer_each_length(&window, (struct epoch){fence, fence});
	free_window(&window);
}

void check_passive(void)
{
	struct window window = create_window();

	transfer_each_length(&window, (struct epoch){lock, unlock});
	MPI_Win_lock_all(0, window.handle);
	transfer_each_length(&window, (struct epoch){synchronise, flush});
	MPI_Win_unlock_all(window.handle);
	free_window(&window);
}

#define PLACES 199

/* Rank 1 loses its endpoints, but not its process, which the launcher would notice. */
void check_vanishing(void)
{
	struct window window = create_window();

	write_pattern(window.memory, PLACES, 0);
	MPI_Win_lock_all(0, window.handle);
	synchronise(window.handle);
	if (rank) {
		usleep(300000);
		execlp("sleep", "sleep", "30", NULL);
	}
	/* An MPI may get into a buffer of its own, so what was got last must not be right again. */
	for (int place = 0;; place = (place + 1) % PLACES) {
		char got = (char)~window.memory[place];

		MPI_Get(&got, 1, MPI_BYTE, 1, place, 1, MPI_BYTE, window.handle);
		MPI_Win_flush(1, window.handle);
		CHECK(got == window.memory[place]);
	}
}

void check_dynamic(void)
{
	struct window window;
	MPI_Aint address;

	MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window.handle);
	for (int attachment = 0; attachment < 2; attachment++) {
		window.memory = allocate(WINDOW_LENGTH);
		MPI_Win_attach(window.handle, window.memory, WINDOW_LENGTH);
		MPI_Get_address(window.memory, &address);
		MPI_Sendrecv(&address, 1, MPI_AINT, previous, 0, &window.target, 1, MPI_AINT, next,
			     0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		transfer_each_length(&window, (struct epoch){lock, unlock});
		MPI_Win_detach(window.handle, window.memory);
		free(window.memory);
	}
	MPI_Win_free(&window.handle);
}
