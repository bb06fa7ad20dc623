/* SPDX-License-Identifier: BSD-2-Clause */
/* Regions and their back ends. */
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include "weft/mem/memory.h"

struct fake {
	struct weft_backend backend;
	int attached, attachments, status;
};

static struct weft_memory memory;
static struct fake fakes[3];
static char buffer[256];

static int attach(struct weft_backend *backend, const struct weft_region *region,
		  struct weft_registration *slot)
{
	struct fake *fake = WEFT_CONTAINER(backend, struct fake, backend);

	if (fake->status)
		return fake->status;
	*slot = (struct weft_registration){.object = region->base};
	fake->attached++;
	fake->attachments++;
	return 0;
}

static void detach(struct weft_backend *backend, struct weft_registration *slot)
{
	cr_assert(slot->object);
	WEFT_CONTAINER(backend, struct fake, backend)->attached--;
}

static void set_up(void)
{
	weft_memory_init(&memory, &(struct weft_settings){0});
	for (size_t i = 0; i < WEFT_COUNT(fakes); i++) {
		fakes[i].backend = (struct weft_backend){.attach = attach, .detach = detach};
		cr_assert_eq(weft_memory_add_backend(&memory, &fakes[i].backend), 0);
	}
}

static void tear_down(void)
{
	weft_memory_destroy(&memory);
}

TestSuite(region, .init = set_up, .fini = tear_down);

Test(region, slots_fill_once_and_empty_with_the_last_reference)
{
	struct weft_region *region = weft_region_create(&memory, buffer, sizeof(buffer), 0);

	cr_assert_eq(fakes[1].attached, 0);
	cr_assert(!weft_region_attach(region, 2) && !weft_region_attach(region, 2));
	weft_region_release(weft_region_hold(region));
	cr_assert(fakes[1].attached == 1 && !fakes[0].attached);
	weft_region_release(region);
	cr_assert_eq(fakes[1].attached, 0);
}

Test(region, attaching_several_back_ends_is_all_or_nothing)
{
	struct weft_region *region = weft_region_create(&memory, buffer, sizeof(buffer), 0);

	cr_assert_eq(weft_region_attach(region, 1), 0);
	fakes[2].status = -FI_ENOMEM;
	cr_assert_eq(weft_region_attach(region, 7), -FI_ENOMEM);
	cr_assert(fakes[0].attached == 1 && !fakes[1].attached && region->attached == 1);
	weft_region_release(region);
}

static bool is_reused(struct weft_region *offered, weft_handle handle, size_t offset, size_t length,
		      unsigned access)
{
	struct weft_region *region = weft_region_acquire(
		&memory, &fakes[0].backend, buffer + offset, length, access, handle, WEFT_REGISTER);
	bool reused = region == offered;

	cr_assert(weft_region_covers(region, buffer + offset, length, access) &&
		  region->attached == 1);
	weft_region_release(region);
	return reused;
}

Test(region, an_offered_region_serves_only_where_it_will_do)
{
	struct weft_region *offered = weft_region_open(&memory, &(struct iovec){buffer + 10, 100},
						       WEFT_ACCESS_REMOTE_READ,
						       &(struct weft_allocation){.gpu = WEFT_HOST});
	weft_handle handle = weft_pool_handle(offered);

	cr_assert(is_reused(offered, handle, 10, 100, WEFT_ACCESS_REMOTE_READ));
	cr_assert(is_reused(offered, handle, 50, 1, 0));
	cr_assert_eq(fakes[0].attachments, 1);
	cr_assert_not(is_reused(offered, handle, 9, 10, 0));
	cr_assert_not(is_reused(offered, handle, 11, 100, 0));
	cr_assert_not(is_reused(offered, handle, 10, 10, WEFT_ACCESS_LOCAL_WRITE));
	cr_assert_not(is_reused(offered, (uintptr_t)buffer, 10, 10, 0));
	weft_region_close(offered);
	fakes[0].status = -FI_ENOMEM;
	cr_assert_null(weft_region_acquire(&memory, &fakes[0].backend, buffer, 1, 0, handle,
					   WEFT_REGISTER));
	cr_assert_eq(weft_pool_in_use(&memory.regions), 0);
}
