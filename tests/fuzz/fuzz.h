/*
 * The interface of a fuzz target
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <glib.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/*
 * Defined by each target: call fuzz_add_seed() for each input of the initial
 * corpus.
 */
void fuzz_generate_seeds(void);
void fuzz_add_seed(const void *data, size_t size);

#endif
