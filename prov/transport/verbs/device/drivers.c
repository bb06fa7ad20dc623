/* SPDX-License-Identifier: BSD-2-Clause */
/* docs/hardware.md has the evidence. Drivers report a PCI vendor, or their maker's OUI. */
#include "drivers.h"

#include "weft/base/compiler.h"

static const struct weft_driver drivers[] = {
	{0x0002c9, .names_refusals = true, .counts_packets = true}, /* mlx5 */
	{0x0019e5, .names_refusals = true, .counts_packets = true}, /* hns */
	{0xffffff, .names_refusals = true, .counts_packets = true}, /* rxe */
	{0x0014e4, .cannot_resize_cq = true}, /* bnxt_re */
	{0x001077, .names_refusals = true, .fails_empty_srq = true, .lacks_ud = true}, /* qedr */
};

const struct weft_driver *weft_driver_of(uint32_t vendor)
{
	static const struct weft_driver unknown;

	for (size_t i = 0; i < WEFT_COUNT(drivers); i++)
		if (drivers[i].vendor == vendor)
			return &drivers[i];
	return &unknown;
}
