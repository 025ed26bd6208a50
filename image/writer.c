/*
 * The save pipeline: deduplicate, compress and write pages as an image
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/writer.h"

#include <semaphore.h>
#include <string.h>
#include <unistd.h>

#include "image/batch.h"
#include "image/dictionary.h"
#include "image/index-builder.h"
#include "image/layout.h"
#include "image/trace-hooks.h"
#include "util/bitmap.h"
#include "util/buffer.h"
#include "util/cpu-count.h"
#include "util/queue.h"
#include "util/thread.h"

static constexpr unsigned BATCHES_PER_THREAD = 2;
static constexpr unsigned SPARE_BATCHES_MIN = 2;
static constexpr unsigned SPARE_BATCHES_MAX = 12; /* for a preempted thread */
/* The output's capacity is in units of its minimum, one for so many pages. */
static constexpr unsigned PAGES_PER_OUTPUT_UNIT = 4096;
static constexpr unsigned OUTPUT_UNITS_MAX = 16; /* or one for each thread */

typedef struct Job {
    HaliteBatch batch;
    bool ends_block; /* the locality block ends after this batch */
    sem_t is_encoded;
} Job;

struct HaliteWriter {
    HaliteMachineState *machine;
    const GuestmemRamMap *ram_map;
    HaliteSink sink;
    HaliteProgress *progress;
    HaliteFirstError first_error;
    HaliteThreads compress_threads, pack_thread;
    HaliteReservation optional_reservation; /* released by the drain */
    HaliteReservation output_reservation;
    HaliteDedup *dedup;
    HaliteOutput *output;

    /* A fixed pool of jobs circulates; the pack thread gets them in order. */
    unsigned job_count;
    HaliteQueue *idle_queue, *compress_queue, *pack_queue;

    /* Owned by the caller's thread */
    Job *open_job;
    uint64_t next_sequence;
    uint64_t *pending;

    /* Owned by the pack thread, until the drain */
    HaliteIndexBuilder *index_builder;
    HaliteRecordWriter *record_writer;
    HaliteBlock block;
    size_t staged_size;
    alignas(GUESTMEM_PAGE_SIZE) uint8_t staging[HALITE_RECORD_SIZE_MAX];
};

static void *run_compress_thread(void *opaque)
{
    HaliteWriter *writer = opaque;
    g_autoptr(HaliteBatchEncoder) encoder = halite_batch_encoder_new(
        writer->machine, &writer->sink, writer->dedup, writer->output);
    Job *job;

    while ((job = halite_queue_pop_blocking(writer->compress_queue))) {
        halite_batch_encode_blocking(encoder, &job->batch);
        sem_post(&job->is_encoded);
    }
    return nullptr;
}

static void flush_block(HaliteWriter *writer)
{
    GError *error = nullptr;

    if (writer->block.memory_block_count && !writer->first_error.error) {
        halite_index_builder_add_block(writer->index_builder, &writer->block);
        if (!halite_record_writer_write_block(writer->record_writer,
                                              &writer->block, &error)) {
            halite_writer_fail(writer, error);
        }
        writer->progress->image_bytes =
            halite_output_get_offset(writer->output);
    }
    halite_block_init(&writer->block, writer->block.tier);
    writer->staged_size = 0;
}

/* Copy the data, because a locality block outlives its source batches. */
static bool stage_memory_block(HaliteWriter *writer,
                               const HaliteMemoryBlock *memory_block)
{
    HaliteMemoryBlock copy = *memory_block;

    copy.compressed = writer->staging + writer->staged_size;
    if (!halite_block_add(&writer->block, &copy)) {
        return false;
    }
    memcpy(writer->staging + writer->staged_size, memory_block->compressed,
           memory_block->compressed_size);
    writer->staged_size += memory_block->compressed_size;
    return true;
}

static void index_batch(HaliteWriter *writer, const HaliteBatch *batch)
{
    unsigned stored_count = 0, duplicate_count = 0;

    for (unsigned i = 0; i < batch->page_count; i++) {
        const HaliteDedupQuery *query = &batch->pages[i];

        if (query->original != HALITE_DEDUP_ZERO) {
            halite_index_builder_add_page(writer->index_builder, query->page,
                                          query->original);
            stored_count += query->original == query->page;
            duplicate_count += query->original != query->page;
        }
    }
    writer->progress->stored_pages += stored_count;
    writer->progress->duplicate_pages += duplicate_count;
    writer->progress->remaining_bytes -= batch->page_count * GUESTMEM_PAGE_SIZE;
}

static void *run_pack_thread(void *opaque)
{
    HaliteWriter *writer = opaque;
    Job *job;

    halite_block_init(&writer->block, 0);
    while ((job = halite_queue_pop_blocking(writer->pack_queue))) {
        const HaliteBatch *batch = &job->batch;

        TEMP_FAILURE_RETRY(sem_wait(&job->is_encoded));
        index_batch(writer, batch);
        writer->block.tier = batch->tier;
        for (unsigned i = 0; i < batch->memory_block_count; i++) {
            while (!stage_memory_block(writer, &batch->memory_blocks[i])) {
                flush_block(writer);
            }
        }
        if (job->ends_block) {
            flush_block(writer);
        }
        halite_queue_push_blocking(writer->idle_queue, job);
    }
    return nullptr;
}

static uint64_t get_compressor_size(int level)
{
    return HALITE_THREAD_STACK_SIZE + halite_compressor_get_memory_size(level) +
           BATCHES_PER_THREAD * sizeof(Job);
}

bool halite_writer_reserve(HaliteReservation *reservation, int level,
                           uint64_t total_count, uint64_t pending_count,
                           GError **error)
{
    /* The pack thread has a compressor too; two batches cover the ring. */
    uint64_t pipeline_size =
        2 * get_compressor_size(level) + SPARE_BATCHES_MIN * sizeof(Job);
    /* Per pending page, a slot and a share of a block entry; four bitmaps */
    uint64_t table_size = pending_count * 6 + total_count / 2;
    uint64_t size = MAX(pipeline_size, HALITE_DICTIONARY_TRAINING_SIZE) +
                    4 * HALITE_PART_BASE_SIZE + table_size;

    if (size <= reservation->size) {
        return true;
    }
    return halite_budget_reserve(reservation, size - reservation->size,
                                 "the save", error);
}

static bool write_head(HaliteRecordWriter *record_writer,
                       const HaliteMachineState *machine, GError **error)
{
    g_autoptr(GString) encoded = halite_layout_encode(machine->ram_map);

    return halite_record_writer_write_bytes(record_writer, HALITE_RECORD_LAYOUT,
                                            encoded->str, encoded->len,
                                            error) &&
           halite_record_writer_write_part(record_writer, HALITE_RECORD_SETUP,
                                           machine->setup, error) &&
           halite_record_writer_write_bytes(
               record_writer, HALITE_RECORD_DICTIONARY,
               machine->dictionary->data, machine->dictionary->size, error);
}

static void create_output(HaliteWriter *writer, unsigned thread_count,
                          uint64_t pending_count)
{
    size_t unit_count =
        1 + halite_budget_reserve_optional(
                &writer->output_reservation, HALITE_OUTPUT_CAPACITY_MIN,
                MIN(MAX(OUTPUT_UNITS_MAX, thread_count) - 1,
                    pending_count / PAGES_PER_OUTPUT_UNIT));

    writer->output = halite_output_new(&writer->sink,
                                       unit_count * HALITE_OUTPUT_CAPACITY_MIN);
}

static void create_jobs(HaliteWriter *writer, unsigned thread_count)
{
    writer->job_count = BATCHES_PER_THREAD * thread_count + SPARE_BATCHES_MIN +
                        halite_budget_reserve_optional(
                            &writer->optional_reservation, sizeof(Job),
                            SPARE_BATCHES_MAX - SPARE_BATCHES_MIN);
    writer->idle_queue = halite_queue_new(writer->job_count);
    writer->compress_queue = halite_queue_new(writer->job_count);
    writer->pack_queue = halite_queue_new(writer->job_count);
    for (unsigned i = 0; i < writer->job_count; i++) {
        Job *job = halite_buffer_new(sizeof(*job));

        sem_init(&job->is_encoded, 0, 0);
        halite_queue_push_blocking(writer->idle_queue, job);
    }
}

HaliteWriter *halite_writer_new(HaliteMachineState *machine, uint64_t *pending,
                                const HaliteSink *sink,
                                HaliteReservation *reservation,
                                HaliteProgress *progress, GError **error)
{
    const GuestmemRamMap *ram_map = machine->ram_map;
    uint64_t pending_count = halite_bitmap_count(pending, ram_map->end_page);
    unsigned thread_count;
    HaliteReservation *optional;
    HaliteWriter *writer;
    GError *cause = nullptr;

    if (!halite_writer_reserve(reservation, sink->level, ram_map->end_page,
                               pending_count, error)) {
        return nullptr;
    }
    halite_buffer_free(machine->dictionary);
    machine->dictionary =
        halite_dictionary_train(sink->codec, ram_map, pending);

    writer = halite_buffer_new(sizeof(*writer));
    writer->machine = machine;
    writer->ram_map = ram_map;
    writer->sink = *sink;
    writer->progress = progress;
    writer->pending = pending;
    writer->index_builder = halite_index_builder_new(ram_map, pending);
    progress->remaining_bytes = pending_count * GUESTMEM_PAGE_SIZE;

    optional = &writer->optional_reservation;
    optional->guest_stopped = writer->output_reservation.guest_stopped =
        reservation->guest_stopped;
    thread_count = 1 + halite_budget_reserve_optional(
                           optional, get_compressor_size(sink->level),
                           MIN(halite_get_cpu_count() - 1,
                               pending_count / HALITE_BATCH_PAGES));
    writer->dedup = halite_dedup_new(
        ram_map, halite_budget_reserve_optional(
                     optional, HALITE_DEDUP_ENTRY_SIZE, pending_count));
    create_output(writer, thread_count, pending_count);
    writer->record_writer =
        halite_record_writer_new(writer->output, sink->codec, sink->level);
    if (!write_head(writer->record_writer, machine, &cause)) {
        halite_writer_fail(writer, cause);
    }
    create_jobs(writer, thread_count);
    trace_halite_image_writer_start(pending_count, thread_count,
                                    writer->job_count,
                                    machine->dictionary->size);
    halite_threads_start(&writer->compress_threads, thread_count,
                         "halite/compress", run_compress_thread, writer);
    halite_threads_start(&writer->pack_thread, 1, "halite/pack",
                         run_pack_thread, writer);
    return writer;
}

static void submit_job(HaliteWriter *writer, bool ends_block)
{
    Job *job = g_steal_pointer(&writer->open_job);

    job->ends_block = ends_block;
    halite_queue_push_blocking(writer->pack_queue, job);
    halite_queue_push_blocking(writer->compress_queue, job);
}

static void end_block(HaliteWriter *writer)
{
    if (writer->open_job) {
        submit_job(writer, true);
    }
}

/*
 * Return a batch of @tier with space for a memory block.  A full batch is
 * submitted only now, as @tier determines whether it ends a locality block.
 */
static HaliteBatch *get_open_batch(HaliteWriter *writer, HaliteTier tier)
{
    HaliteBatch *batch = writer->open_job ? &writer->open_job->batch : nullptr;

    if (batch &&
        (batch->tier != tier ||
         batch->page_count + HALITE_MEMORY_BLOCK_PAGES > HALITE_BATCH_PAGES)) {
        submit_job(writer, batch->tier != tier);
    }
    if (!writer->open_job) {
        writer->open_job = halite_queue_pop_blocking(writer->idle_queue);
        batch = &writer->open_job->batch;
        batch->sequence = writer->next_sequence++;
        batch->tier = tier;
        batch->page_count = 0;
    }
    return batch;
}

bool halite_writer_add_blocking(HaliteWriter *writer, HaliteTier tier,
                                uint32_t page)
{
    uint32_t first_page = page - page % HALITE_MEMORY_BLOCK_PAGES;
    HaliteBatch *batch;

    if (writer->first_error.error) {
        return false;
    }
    if (page == HALITE_ORDER_BLOCK_BOUNDARY) {
        end_block(writer);
        return true;
    }
    if (!halite_bitmap_test(writer->pending, page)) {
        return true;
    }
    batch = get_open_batch(writer, tier);
    HALITE_FOREACH_BIT(pending_page, writer->pending, first_page,
                       first_page + HALITE_MEMORY_BLOCK_PAGES) {
        halite_bitmap_clear(writer->pending, pending_page);
        batch->pages[batch->page_count++].page = pending_page;
    }
    return true;
}

void halite_writer_release_chunk_blocking(HaliteWriter *writer,
                                          uint32_t chunk_index)
{
    g_autofree Job **jobs = g_new(Job *, writer->job_count);

    trace_halite_image_writer_release_chunk(chunk_index);
    end_block(writer);
    for (unsigned i = 0; i < writer->job_count; i++) {
        jobs[i] = halite_queue_pop_blocking(writer->idle_queue);
    }
    for (unsigned i = 0; i < writer->job_count; i++) {
        halite_queue_push_blocking(writer->idle_queue, jobs[i]);
    }
    halite_dedup_release_chunk(writer->dedup, chunk_index);
}

void halite_writer_fail(HaliteWriter *writer, GError *error)
{
    trace_halite_image_writer_fail(error->message);
    halite_first_error_set(&writer->first_error, error);
}

bool halite_writer_drain_blocking(HaliteWriter *writer, GError **error)
{
    end_block(writer);
    for (unsigned i = 0; i < writer->compress_threads.count; i++) {
        halite_queue_push_blocking(writer->compress_queue, nullptr);
    }
    halite_queue_push_blocking(writer->pack_queue, nullptr);
    halite_threads_join(&writer->compress_threads);
    halite_threads_join(&writer->pack_thread);

    for (unsigned i = 0; i < writer->job_count; i++) {
        Job *job = halite_queue_pop_blocking(writer->idle_queue);

        sem_destroy(&job->is_encoded);
        halite_buffer_free(job);
    }
    halite_queue_free(writer->idle_queue);
    halite_queue_free(writer->compress_queue);
    halite_queue_free(writer->pack_queue);
    g_clear_pointer(&writer->dedup, halite_dedup_free);
    halite_budget_release(&writer->optional_reservation);

    if (writer->first_error.error) {
        g_propagate_error(error, writer->first_error.error);
        return false;
    }
    return true;
}

bool halite_writer_capture_late_pages(HaliteWriter *writer, uint64_t *written,
                                      GError **error)
{
    /* An original may change between its comparison and its compression. */
    halite_index_builder_mark_duplicates(writer->index_builder, written);
    return halite_machine_state_capture_late_pages(
        writer->machine, writer->ram_map, written, error);
}

bool halite_writer_finish_blocking(HaliteWriter *writer, GError **error)
{
    HaliteRecordWriter *record_writer = writer->record_writer;
    uint64_t tail_offset = halite_output_get_offset(writer->output);
    g_autoptr(HalitePart) index =
        halite_machine_state_new_part(HALITE_RECORD_INDEX, writer->ram_map);

    if (!halite_index_builder_encode(writer->index_builder,
                                     writer->progress->free_pages,
                                     writer->sink.codec, index, error) ||
        !halite_record_writer_write_part(record_writer, HALITE_RECORD_LATE,
                                         writer->machine->late_pages, error) ||
        !halite_record_writer_write_part(record_writer, HALITE_RECORD_DEVICES,
                                         writer->machine->devices, error) ||
        !halite_record_writer_write_part(record_writer, HALITE_RECORD_INDEX,
                                         index, error) ||
        !halite_record_writer_finish(record_writer, tail_offset, error)) {
        return false;
    }
    writer->progress->image_bytes = halite_output_get_offset(writer->output);
    trace_halite_image_writer_finish(tail_offset,
                                     writer->progress->image_bytes);
    return true;
}

void halite_writer_free(HaliteWriter *writer)
{
    g_assert(!writer->pack_thread.count);
    halite_index_builder_free(writer->index_builder);
    halite_record_writer_free(writer->record_writer);
    halite_output_free(writer->output);
    halite_budget_release(&writer->output_reservation);
    halite_buffer_free(writer);
}
