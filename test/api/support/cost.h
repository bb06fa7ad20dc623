/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of cost count instructions, so that a busy machine cannot fail them. */
#ifndef WEFT_TEST_API_COST_H
#define WEFT_TEST_API_COST_H

#include "harness.h"

/*
 * Runs the body in a child with `size`, and in another with ten times that. What it does inside
 * COUNTED may then take half as many instructions again. Open nothing before this.
 */
void expect_flat_cost(void (*body)(size_t size), size_t size);

/* Each instruction takes microseconds to count, so a block should have only a few calls. */
#define COUNTED for (bool counting_ = toggle_counting(); counting_; counting_ = !toggle_counting())

bool toggle_counting(void);

#endif
