/*
 * The save pipeline: deduplicate, compress and write pages as an image
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_WRITER_H
#define IMAGE_WRITER_H

#include "image/machine-state.h"
#include "image/page-order.h"
#include "image/progress.h"
#include "image/record-writer.h"

/*
 * The caller's thread collects page numbers in batches.  The "halite/compress"
 * threads omit zero and duplicate pages, and compress the rest.  The
 * "halite/pack" thread groups them into locality blocks, in the caller's order,
 * for the "halite/write" thread.  One thread calls all functions but
 * halite_writer_fail().
 */
typedef struct HaliteWriter HaliteWriter;

/*
 * Raise @reservation to what a writer requires at @level, to add @pending_count
 * pages of a RAM map that has @total_count.
 */
[[nodiscard]] bool halite_writer_reserve(HaliteReservation *reservation,
                                         int level, uint64_t total_count,
                                         uint64_t pending_count,
                                         GError **error);

/*
 * Write @machine's RAM map and setup part; its other parts are not needed yet.
 * The caller must add each page in the bitmap @pending, which clears its bit.
 * @reservation is raised as above, and must outlive the writer.
 */
HaliteWriter *halite_writer_new(HaliteMachineState *machine, uint64_t *pending,
                                const HaliteSink *sink,
                                HaliteReservation *reservation,
                                HaliteProgress *progress, GError **error);

/* The writer must have been drained. */
void halite_writer_free(HaliteWriter *writer);

/*
 * If @page is pending, add the pending pages of its memory block, from host
 * memory.  HALITE_ORDER_BLOCK_BOUNDARY ends the locality block, and so does a
 * change of @tier.  Return false if the save has failed;
 * halite_writer_drain_blocking() then returns the error.
 */
bool halite_writer_add_blocking(HaliteWriter *writer, HaliteTier tier,
                                uint32_t page);

/*
 * Wait until all added pages are compressed.  The writer then no longer reads
 * those in the 2 MiB chunk @chunk_index.
 */
void halite_writer_release_chunk_blocking(HaliteWriter *writer,
                                          uint32_t chunk_index);

/* Fail the save.  Takes ownership of @error.  Any thread. */
void halite_writer_fail(HaliteWriter *writer, GError *error);

/*
 * Wait until all added pages are in the output buffer.  No page can be added
 * afterwards.
 */
[[nodiscard]] bool halite_writer_drain_blocking(HaliteWriter *writer,
                                                GError **error);

/*
 * Once drained, fill the machine's late pages from host memory: those in
 * @written, which have changed since the writer started, and their duplicates.
 */
[[nodiscard]] bool halite_writer_capture_late_pages(HaliteWriter *writer,
                                                    uint64_t *written,
                                                    GError **error);

/* Once drained, complete the image with the machine's late pages and devices.
 */
[[nodiscard]] bool halite_writer_finish_blocking(HaliteWriter *writer,
                                                 GError **error);

#endif
