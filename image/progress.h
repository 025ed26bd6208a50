/*
 * Counters of a save or a load, which any thread may read
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_PROGRESS_H
#define IMAGE_PROGRESS_H

#include <stdint.h>

typedef struct HaliteProgress {
    _Atomic uint64_t total_bytes;     /* bytes of RAM to save or load */
    _Atomic uint64_t remaining_bytes; /* bytes not yet saved or loaded */
    _Atomic uint64_t image_bytes;     /* written or read */
    _Atomic uint64_t stored_pages;
    _Atomic uint64_t duplicate_pages;
    _Atomic uint64_t free_pages;
    _Atomic uint64_t faults;
    _Atomic uint64_t disk_faults; /* faults that waited for a read */
    _Atomic uint64_t traced_faults;
    _Atomic uint64_t vcpu_faults;       /* traced faults with a known vCPU */
    _Atomic uint64_t prefetched_pages;  /* read along with a disk fault */
    _Atomic uint64_t prefetch_hits;     /* faults on pages already read */
    _Atomic uint64_t buffer_peak_bytes; /* peak bytes of copied pages */
    _Atomic uint64_t missing_pages;     /* in blocks whose last read failed */
} HaliteProgress;

#endif
