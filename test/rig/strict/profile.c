/* SPDX-License-Identifier: BSD-2-Clause */
/* The devices that the layer imitates. Message sizes are scaled down, so that tests reach them. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "strict.h"

static const struct strict_profile profiles[] = {
	{
		.name = "mlx5",
		.extended_verbs = true,
		.vendor = 0x02c9,
		.max_inline = 512,
		.max_message = 8 * WEFT_MIB,
		.max_send_sge = 30,
		.max_receive_sge = 30,
		.max_read_sge = 30,
		.max_reads = 16,
		.shared_receive_queues = true,
		.immediate_data = true,
		.erases_completions = true,
	},
	{
		.name = "infiniband",
		.extended_verbs = true,
		.vendor = 0x02c9,
		.max_inline = 220,
		.max_message = 2 * WEFT_MIB,
		.max_send_sge = 16,
		.max_receive_sge = 16,
		.max_read_sge = 16,
		.max_reads = 16,
		.shared_receive_queues = true,
		.immediate_data = true,
		.erases_completions = true,
		.infiniband = true,
	},
	{
		.name = "bnxt",
		.vendor = 0x14e4,
		.blames_oldest = true,
		.hides_mtu = true,
		.loses_cq_in_resizing = true,
		.max_inline = 96,
		.max_message = 4 * WEFT_MIB,
		.max_send_sge = 6,
		.max_receive_sge = 6,
		.max_read_sge = 6,
		.max_reads = 12,
		.shared_receive_queues = true,
		.immediate_data = true,
		.erases_completions = true,
	},
	{
		.name = "irdma",
		.vendor = 0x8086,
		.blames_oldest = true,
		.max_inline = 101,
		.max_message = WEFT_MIB - 1,
		.max_send_sge = 3,
		.max_receive_sge = 3,
		.max_read_sge = 1,
		.max_reads = 8,
		.erases_completions = true,
	},
	/* A destroyed queue's completions stay here, since a program must cope with that too. */
	{
		.name = "iwarp",
		.vendor = 0x8086,
		.max_inline = 48,
		.max_message = 256 * WEFT_KIB,
		.max_send_sge = 3,
		.max_receive_sge = 1,
		.max_read_sge = 1,
		.max_reads = 2,
		.iwarp = true,
	},
};

static const struct strict_profile *chosen;

static void choose(void)
{
	const char *name = getenv("WEFT_STRICT_PROFILE");

	for (size_t i = 0; name && i < WEFT_COUNT(profiles); i++)
		if (!strcmp(name, profiles[i].name))
			chosen = &profiles[i];
	STRICT_REQUIRE(chosen, "it must be mlx5, infiniband, bnxt, irdma or iwarp",
		       "WEFT_STRICT_PROFILE is %s", name ? name : "not set");
}

const struct strict_profile *strict_profile(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, choose);
	return chosen;
}
