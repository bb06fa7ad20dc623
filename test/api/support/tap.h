/* SPDX-License-Identifier: BSD-2-Clause */
/* Lets a test read and change the hellos that leave its process. docs/protocol.md describes them.
 */
#ifndef WEFT_TEST_API_TAP_H
#define WEFT_TEST_API_TAP_H

#include <stdint.h>

#define WIRE_VERSION 14

struct hello {
	uint8_t magic[2], version, reason;
	uint8_t service : 3, has_proof : 1, : 4;
	uint8_t data_length, port[2], token[8];
	uint8_t session[8], callee[2], stopped_lane[2], attempts[4], rest[24];
};

enum {
	SERVICE_KNOCK = 4,
	SERVICE_RESUMED
};

/* From now on it sees each request, by shared memory, rdma_cm or UD, and some of the answers. */
void tap_hellos(void (*see)(struct hello *hello));

#endif
