/*
 * Train a zstd dictionary on samples of RAM, to compress small blocks better
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_DICTIONARY_H
#define IMAGE_DICTIONARY_H

#include "guestmem/ram-map.h"
#include "image/codec.h"

#define HALITE_DICTIONARY_SIZE_MAX (1 << 20)

/* Bytes that training allocates, and frees before the compressors start */
#define HALITE_DICTIONARY_TRAINING_SIZE (4 << 20)

/* Return an empty dictionary.  Free it with halite_buffer_free(). */
HaliteDictionary *halite_dictionary_new(size_t capacity);

/*
 * Return a dictionary for the pages in @page_bitmap.  It is empty if @codec
 * cannot use one, or if there are too few samples.
 */
HaliteDictionary *halite_dictionary_train(HaliteCodecId codec,
                                          const GuestmemRamMap *ram_map,
                                          const uint64_t *page_bitmap);

#endif
