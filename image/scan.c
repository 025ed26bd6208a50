/*
 * Sequential scan: read, validate and decompress a whole image
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/scan.h"

#include <inttypes.h>
#include <string.h>

#include "image/trace-hooks.h"
#include "util/buffer.h"
#include "util/cpu-count.h"
#include "util/queue.h"
#include "util/thread.h"

constexpr unsigned JOBS_PER_THREAD = 8;

typedef struct ScanJob {
    HaliteBlock block;
    uint32_t first_slot;
    uint8_t record[HALITE_RECORD_SIZE_MAX];
    uint8_t content[HALITE_MEMORY_BLOCK_SIZE]; /* decompressed */
} ScanJob;

typedef struct Scan {
    HaliteReader *reader;
    HaliteScanFn *page_cb;
    void *opaque;
    HaliteProgress *progress;
    HaliteQueue *idle_jobs, *jobs;
    HaliteFirstError first_error;
    HaliteIndex *observed_index; /* built from the blocks as they are read */
} Scan;

static bool decompress_block(Scan *scan, ScanJob *job,
                             HaliteCompressor *compressor, GError **error)
{
    uint32_t slot = job->first_slot;
    uint8_t *content = job->content;

    for (unsigned i = 0; i < job->block.memory_block_count; i++) {
        const HaliteMemoryBlock *memory_block = &job->block.memory_blocks[i];

        if (!halite_memory_block_decompress(memory_block, compressor, content,
                                            error)) {
            return halite_reader_annotate_error(scan->reader, error);
        }
        for (unsigned j = 0; scan->page_cb && j < memory_block->page_count;
             j++) {
            if (!scan->page_cb(scan->opaque, slot++,
                               memory_block->first_page + j,
                               content + j * GUESTMEM_PAGE_SIZE, error)) {
                return false;
            }
        }
    }
    scan->progress->stored_pages += job->block.page_count;
    scan->progress->remaining_bytes -=
        job->block.page_count * GUESTMEM_PAGE_SIZE;
    return true;
}

static void *decompress_thread(void *opaque)
{
    Scan *scan = opaque;
    g_autoptr(HaliteCompressor) compressor = halite_compressor_new(
        scan->reader->header.codec, 0, scan->reader->machine.dictionary);
    ScanJob *job;

    while ((job = halite_queue_pop_blocking(scan->jobs))) {
        GError *error = nullptr;

        if (!scan->first_error.error &&
            !decompress_block(scan, job, compressor, &error)) {
            halite_first_error_set(&scan->first_error, error);
        }
        halite_queue_push_blocking(scan->idle_jobs, job);
    }
    return nullptr;
}

static bool add_block_to_index(Scan *scan, ScanJob *job, GError **error)
{
    HaliteReader *reader = scan->reader;
    HaliteIndex *observed_index = scan->observed_index;

    if (!halite_block_decode(&job->block, (HaliteRecord *)job->record,
                             reader->machine.ram_map, error)) {
        return halite_reader_annotate_error(reader, error);
    }
    if (job->block.page_count * GUESTMEM_PAGE_SIZE >
        scan->progress->total_bytes -
            observed_index->slots->len * GUESTMEM_PAGE_SIZE) {
        (void)halite_fail_damaged(
            error,
            "the blocks up to byte %" PRIu64
            " hold %u pages, but the guest has %" PRIu64,
            reader->offset, observed_index->slots->len + job->block.page_count,
            guestmem_ram_map_count_pages(reader->machine.ram_map));
        return halite_reader_annotate_error(reader, error);
    }
    job->first_slot = observed_index->slots->len;
    halite_index_add_block(
        observed_index, reader->offset - job->block.record_size,
        job->block.record_size, job->block.page_count, job->block.tier);
    for (unsigned i = 0; i < job->block.memory_block_count; i++) {
        const HaliteMemoryBlock *memory_block = &job->block.memory_blocks[i];
        uint32_t pages[] = { memory_block->first_page,
                             memory_block->first_page + 1 };

        g_array_append_vals(observed_index->slots, pages,
                            memory_block->page_count);
    }
    return true;
}

/* Returns NULL without setting @error if a decompression thread has failed. */
static HaliteIndex *read_blocks(Scan *scan, GError **error)
{
    HaliteIndex *index = nullptr;

    while (!scan->first_error.error) {
        ScanJob *job = halite_queue_pop_blocking(scan->idle_jobs);
        HaliteRecord *record = (HaliteRecord *)job->record;
        bool ok = halite_reader_read_record(scan->reader, record, error);

        if (ok && record->type != HALITE_RECORD_BLOCK) {
            index = halite_reader_read_tail(scan->reader, record, error);
        } else if (ok && add_block_to_index(scan, job, error)) {
            scan->progress->image_bytes = scan->reader->offset;
            halite_queue_push_blocking(scan->jobs, job);
            continue;
        }
        halite_queue_push_blocking(scan->idle_jobs, job);
        break;
    }
    return index;
}

/* Return the number of threads that the budget allows; 0 with @error set. */
static unsigned reserve_threads(HaliteReservation *reservation, GError **error)
{
    uint64_t thread_size = HALITE_THREAD_STACK_SIZE +
                           halite_compressor_get_memory_size(0) +
                           JOBS_PER_THREAD * sizeof(ScanJob);

    if (!halite_budget_reserve(reservation,
                               thread_size + 4 * HALITE_PART_BASE_SIZE,
                               "reading the image", error)) {
        return 0;
    }
    return 1 + halite_budget_reserve_optional(reservation, thread_size,
                                              halite_get_cpu_count() - 1);
}

static bool check_index(const HaliteIndex *index,
                        const HaliteIndex *observed_index, GError **error)
{
    if (index->blocks->len != observed_index->blocks->len ||
        index->slots->len != observed_index->slots->len) {
        return halite_fail_damaged(
            error,
            "the locality blocks differ from the index: "
            "%u blocks with %u pages, expected %u with %u",
            observed_index->blocks->len, observed_index->slots->len,
            index->blocks->len, index->slots->len);
    }
    for (uint32_t i = 0; i < index->blocks->len; i++) {
        const HaliteIndexBlock *expected = halite_index_get_block(index, i);
        const HaliteIndexBlock *observed =
            halite_index_get_block(observed_index, i);

        if (observed->record_size != expected->record_size ||
            observed->page_count != expected->page_count ||
            observed->tier != expected->tier ||
            memcmp(&halite_index_get_page(index, expected->first_slot),
                   &halite_index_get_page(observed_index, expected->first_slot),
                   expected->page_count * sizeof(uint32_t)) != 0) {
            return halite_fail_damaged(error,
                                       "locality block %u at byte %" PRIu64
                                       " differs from the index",
                                       i, observed->offset);
        }
    }
    return true;
}

HaliteIndex *halite_scan_blocking(HaliteReader *reader, HaliteScanFn *page_cb,
                                  void *opaque, HaliteProgress *progress,
                                  GError **error)
{
    g_auto(HaliteReservation) reservation = { 0 };
    unsigned thread_count = reserve_threads(&reservation, error);
    unsigned job_count = JOBS_PER_THREAD * thread_count;
    g_autoptr(HaliteIndex) observed_index = halite_index_new();
    g_autoptr(HaliteIndex) index = nullptr;
    Scan scan = { reader, page_cb, opaque, progress,
                  .observed_index = observed_index };
    HaliteThreads workers;
    GError *read_error = nullptr;

    if (!thread_count) {
        return nullptr;
    }
    progress->total_bytes = progress->remaining_bytes =
        guestmem_ram_map_count_pages(reader->machine.ram_map) *
        GUESTMEM_PAGE_SIZE;
    scan.jobs = halite_queue_new(job_count);
    scan.idle_jobs = halite_queue_new(job_count);
    for (unsigned i = 0; i < job_count; i++) {
        halite_queue_push_blocking(scan.idle_jobs,
                                   halite_buffer_new(sizeof(ScanJob)));
    }
    trace_halite_image_scan_start(thread_count);
    halite_threads_start(&workers, thread_count, "halite/unpack",
                         decompress_thread, &scan);
    index = read_blocks(&scan, &read_error);
    if (read_error) {
        halite_first_error_set(&scan.first_error, read_error);
    }
    for (unsigned i = 0; i < thread_count; i++) {
        halite_queue_push_blocking(scan.jobs, nullptr);
    }
    halite_threads_join(&workers);
    for (unsigned i = 0; i < job_count; i++) {
        halite_buffer_free(halite_queue_pop_blocking(scan.idle_jobs));
    }
    halite_queue_free(scan.idle_jobs);
    halite_queue_free(scan.jobs);

    trace_halite_image_scan_end(
        reader->offset,
        scan.first_error.error ? scan.first_error.error->message : "");
    if (scan.first_error.error) {
        g_propagate_error(error, scan.first_error.error);
        return nullptr;
    }
    if (!check_index(index, observed_index, error)) {
        halite_reader_annotate_error(reader, error);
        return nullptr;
    }
    progress->image_bytes = reader->offset;
    progress->duplicate_pages = index->duplicates->len;
    progress->free_pages = index->free_page_count;
    return g_steal_pointer(&index);
}
