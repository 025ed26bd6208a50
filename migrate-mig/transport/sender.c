/*
 * The source's end: encode pages, compress batches, and output fragments
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migrate-mig/transport/sender.h"

#include <inttypes.h>

#include "migrate-mig/codec/history.h"
#include "migrate-mig/trace-hooks.h"
#include "migrate-mig/transport/ack-tracker.h"
#include "migrate-mig/transport/compression-pool.h"
#include "migrate-mig/transport/frame-pool.h"
#include "migrate-mig/transport/level-control.h"
#include "util/thread.h"

/* The bytes per second of LZMA data that the destination can decode */
static constexpr double LZMA_RATE_MAX = 20e6;

/* The cost of a dirty page is averaged over about this many pages. */
static constexpr double COST_WINDOW_PAGES = 4096;

struct HmigSender {
    HmigSenderConfig config;
    HmigCompressionPool *compression_pool;
    HmigFramePool *frame_pool;

    /* Only for the migration thread */
    HmigEncoder *encoder;
    HmigFrameJob *open_job; /* its batch is being filled */
    HmigBuffer *output_frame;
    size_t output_offset;

    /* Protects the fields below.  Take it before the frame pool's mutex. */
    pthread_mutex_t mutex;
    pthread_cond_t event_cond;
    bool has_event;
    GQueue free_batches;
    GQueue jobs; /* submitted and not yet output, in stream order */
    HmigFlowControl flow;
    HmigAckTracker acks;
    HmigLevelControl level_control;
    /* Decaying sums, for the compression ratio and the cost of a dirty page */
    double uncompressed_bytes, compressed_bytes;
    double dirty_page_count, dirty_bytes, dirty_encode_s;
    HmigStatus status;
};

static double get_time_s(void)
{
    return g_get_monotonic_time() / 1e6;
}

static void signal_event_locked(HmigSender *sender)
{
    sender->has_event = true;
    pthread_cond_signal(&sender->event_cond);
}

/* Return the bytes that the link has to transmit before @job's frame. */
static double get_bytes_ahead_locked(const HmigSender *sender,
                                     const HmigFrameJob *job)
{
    double size = sender->flow.queued_bytes +
                  hmig_flow_control_get_buffered_bytes(&sender->flow);

    for (GList *link = sender->jobs.tail; link; link = link->prev) {
        const HmigFrameJob *queued_job = link->data;

        size -= queued_job->estimated_size;
        if (queued_job == job) {
            break;
        }
    }
    return size;
}

/* Runs in a compression thread. */
static int choose_level(void *opaque, const HmigFrameJob *job)
{
    HmigSender *sender = opaque;
    HALITE_LOCK_GUARD(&sender->mutex);
    const HmigFlowControl *flow = &sender->flow;
    double duration_s;
    int level;

    if (sender->config.level) {
        return sender->config.level;
    }
    if (hmig_flow_control_get_link_class(flow) == HMIG_LINK_CLASS_FABRIC) {
        return 0;
    }
    duration_s = hmig_flow_control_get_compression_time_s(
        flow, job->estimated_size, get_bytes_ahead_locked(sender, job),
        sender->config.limits.worker_count);
    level = hmig_level_control_choose(&sender->level_control, job->batch->size,
                                      duration_s);
    if (hmig_flow_control_get_capacity(flow) > LZMA_RATE_MAX) {
        return MIN(level, HMIG_LEVEL_ZSTD_MAX);
    }
    return level;
}

static void update_statistics_locked(HmigSender *sender,
                                     const HmigFrameJob *job)
{
    const HmigBatch *batch = job->batch;
    uint32_t page_count = 0;

    for (int kind = 0; kind < HMIG_PAGE_KIND_COUNT; kind++) {
        sender->status.page_counts[kind] += batch->page_counts[kind];
        sender->status.compressed_sizes[kind] += batch->compressed_sizes[kind];
        page_count += batch->page_counts[kind];
    }
    sender->uncompressed_bytes = sender->uncompressed_bytes / 2 + batch->size;
    sender->compressed_bytes = sender->compressed_bytes / 2 + job->frame->len;
    if (job->has_dirty_pages) {
        double decay = COST_WINDOW_PAGES / (COST_WINDOW_PAGES + page_count);

        sender->dirty_page_count =
            sender->dirty_page_count * decay + page_count;
        /* The final phase will send these references as ordinary pages. */
        sender->dirty_bytes =
            sender->dirty_bytes * decay + job->frame->len +
            (double)batch->references->len * HMIG_ESTIMATED_PAGE_BYTES;
        sender->dirty_encode_s = sender->dirty_encode_s * decay + job->encode_s;
    }
}

/* Runs in a compression thread. */
static void complete_job(void *opaque, HmigFrameJob *job, int level,
                         double duration_s)
{
    HmigSender *sender = opaque;
    HALITE_LOCK_GUARD(&sender->mutex);
    const HmigBatch *batch = job->batch;

    update_statistics_locked(sender, job);
    sender->status.level = level;
    /* In a small batch, the digests of references would dominate the time. */
    if (!batch->references->len || batch->size > HMIG_SMALL_BATCH_SIZE) {
        hmig_level_control_record(&sender->level_control, level, batch->size,
                                  duration_s);
    }
    sender->flow.queued_bytes += job->frame->len - job->estimated_size;
    job->estimated_size = job->frame->len;
    g_queue_push_head(&sender->free_batches, g_steal_pointer(&job->batch));
    signal_event_locked(sender);
}

static const HmigCompressionOps compression_ops = {
    .choose_level = choose_level,
    .complete_job = complete_job,
};

static void enqueue_job_locked(HmigSender *sender, HmigFrameJob *job)
{
    job->frame_number = hmig_ack_tracker_add_frame(&sender->acks, job->batch);
    sender->flow.queued_bytes += job->estimated_size;
    g_queue_push_tail(&sender->jobs, job);
}

static void enqueue_control_frame(HmigSender *sender, const void *payload,
                                  size_t size)
{
    HALITE_LOCK_GUARD(&sender->mutex);
    HmigFrameJob *job = g_new0(HmigFrameJob, 1);

    job->frame =
        hmig_frame_pool_get(sender->frame_pool, sizeof(HmigFrame) + size);
    hmig_buffer_extend(job->frame, sizeof(HmigFrame));
    hmig_put_bytes(job->frame, payload, size);
    job->estimated_size = job->frame->len;
    enqueue_job_locked(sender, job);
    hmig_frame_finalize(job->frame->data, job->frame->len, job->frame_number);
}

HmigSender *hmig_sender_new(const HmigSenderConfig *config, GError **error)
{
    const HmigLimits *limits = &config->limits;
    uint32_t batch_slots = hmig_limits_get_batch_slots(limits);
    HmigHello hello = {
        .type = HMIG_FRAME_HELLO,
        .page_count = config->guest.page_count,
        .slot_count = hmig_history_count_slots(limits->history_size),
        .seed = config->catalog->seed,
    };
    HmigEncoder *encoder = hmig_encoder_new(&config->guest, config->catalog,
                                            hello.slot_count, error);
    HmigSender *sender;

    if (!encoder) {
        return nullptr;
    }
    trace_halite_mig_sender_new(hello.page_count, hello.slot_count,
                                config->techniques, config->level);
    sender = g_new(HmigSender, 1);
    *sender = (HmigSender){
        .config = *config,
        .frame_pool =
            hmig_frame_pool_new(hmig_limits_get_queue_size(limits),
                                hmig_batch_get_max_frame_size(batch_slots)),
        .encoder = encoder,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .event_cond = PTHREAD_COND_INITIALIZER,
        .flow.is_level_fixed = config->level != 0,
        .uncompressed_bytes = 4,
        .compressed_bytes = 1,
        .dirty_page_count = 1,
        .dirty_bytes = GUESTMEM_PAGE_SIZE,
    };
    hmig_link_estimator_init(&sender->flow.link, config->rtt_s);
    hmig_ack_tracker_init(&sender->acks, hello.page_count);
    for (unsigned i = 0; i < limits->worker_count + HMIG_EXTRA_BATCH_COUNT;
         i++) {
        g_queue_push_head(&sender->free_batches, hmig_batch_new(batch_slots));
    }
    enqueue_control_frame(sender, &hello, sizeof(hello));
    sender->compression_pool =
        hmig_compression_pool_new(limits, &compression_ops, sender);
    return sender;
}

void hmig_sender_free(HmigSender *sender)
{
    HmigFrameJob *job;

    hmig_compression_pool_free(sender->compression_pool);
    if (sender->open_job) {
        hmig_batch_free(sender->open_job->batch);
        g_free(sender->open_job);
    }
    while ((job = g_queue_pop_head(&sender->jobs))) {
        hmig_frame_pool_put(sender->frame_pool, job->frame);
        g_free(job);
    }
    g_queue_clear_full(&sender->free_batches, (GDestroyNotify)hmig_batch_free);
    hmig_frame_pool_put(sender->frame_pool, sender->output_frame);
    hmig_frame_pool_free(sender->frame_pool);
    hmig_ack_tracker_clear(&sender->acks);
    hmig_link_estimator_clear(&sender->flow.link);
    hmig_encoder_free(sender->encoder);
    g_free(sender);
}

void hmig_sender_set_phase(HmigSender *sender, HmigPhase phase)
{
    hmig_sender_flush(sender);
    HALITE_LOCK_GUARD(&sender->mutex);
    trace_halite_mig_sender_set_phase(phase, sender->acks.frame_count);
    sender->flow.phase = phase;
    /*
     * Otherwise a destination could keep rejecting while the guest is stopped.
     */
    hmig_ack_tracker_reset_taint(&sender->acks);
}

void hmig_sender_set_rate_limit(HmigSender *sender, double rate)
{
    HALITE_LOCK_GUARD(&sender->mutex);
    sender->flow.rate_limit = rate;
}

/* A batch's slots must stay intact until a worker has hashed its references. */
static bool would_overwrite_slots_locked(const HmigSender *sender)
{
    for (GList *link = sender->jobs.head; link; link = link->next) {
        const HmigFrameJob *job = link->data;

        if (job->batch) {
            return !hmig_encoder_preserves_slots(sender->encoder, job->batch);
        }
    }
    return false;
}

bool hmig_sender_has_capacity(HmigSender *sender)
{
    HALITE_LOCK_GUARD(&sender->mutex);
    return sender->open_job ||
           (sender->free_batches.length &&
            !hmig_flow_control_is_backlog_full(&sender->flow) &&
            hmig_frame_pool_has_capacity(sender->frame_pool) &&
            !would_overwrite_slots_locked(sender));
}

static void open_job_locked(HmigSender *sender)
{
    HmigFrameJob *job = g_new0(HmigFrameJob, 1);
    bool is_fast_link =
        hmig_flow_control_get_link_class(&sender->flow) != HMIG_LINK_CLASS_WAN;

    job->batch = g_queue_pop_head(&sender->free_batches);
    job->has_dirty_pages = sender->flow.phase != HMIG_PHASE_BULK;
    hmig_encoder_begin_batch(sender->encoder, job->batch,
                             is_fast_link && !job->has_dirty_pages);
    sender->open_job = job;
}

static unsigned get_techniques_locked(const HmigSender *sender)
{
    HmigLinkClass link_class = hmig_flow_control_get_link_class(&sender->flow);
    unsigned techniques = sender->config.techniques;

    if (link_class != HMIG_LINK_CLASS_WAN) {
        techniques &= ~(HMIG_USE_MATCHES | HMIG_USE_PREFILL | HMIG_USE_STRIDES);
    }
    if (sender->flow.phase == HMIG_PHASE_FINAL ||
        link_class == HMIG_LINK_CLASS_FABRIC) {
        techniques &= ~(HMIG_USE_REFERENCES | HMIG_USE_PREFILL);
    }
    return techniques;
}

void hmig_sender_add_pages(HmigSender *sender, const uint32_t *pages,
                           size_t page_count)
{
    HmigBatch *batch;
    unsigned techniques;
    size_t batch_size;
    double start_s;

    pthread_mutex_lock(&sender->mutex);
    if (!sender->open_job) {
        open_job_locked(sender);
    }
    techniques = get_techniques_locked(sender);
    batch_size = hmig_flow_control_get_batch_size(&sender->flow);
    pthread_mutex_unlock(&sender->mutex);

    batch = sender->open_job->batch;
    start_s = get_time_s();
    hmig_encoder_encode_chunk(sender->encoder, batch, pages, page_count,
                              techniques);
    sender->open_job->encode_s += get_time_s() - start_s;
    if (batch->size >= batch_size ||
        !hmig_encoder_chunk_fits(sender->encoder, batch)) {
        hmig_sender_flush(sender);
    }
}

bool hmig_sender_retry_rejected(HmigSender *sender)
{
    uint32_t pages[HMIG_CHUNK_PAGES];
    size_t page_count;
    bool has_rejections;

    pthread_mutex_lock(&sender->mutex);
    has_rejections = sender->acks.rejections->len;
    page_count =
        hmig_ack_tracker_get_retry_pages(&sender->acks, sender->encoder, pages);
    sender->status.rejected_page_count += page_count;
    pthread_mutex_unlock(&sender->mutex);

    if (page_count) {
        trace_halite_mig_sender_retry(pages[0], page_count);
        hmig_sender_add_pages(sender, pages, page_count);
    }
    return has_rejections;
}

void hmig_sender_flush(HmigSender *sender)
{
    HmigFrameJob *job = g_steal_pointer(&sender->open_job);
    const HmigFlowControl *flow = &sender->flow;

    if (!job) {
        return;
    }
    job->frame = hmig_frame_pool_get(sender->frame_pool,
                                     hmig_batch_get_frame_size(job->batch));
    pthread_mutex_lock(&sender->mutex);
    job->estimated_size = job->batch->size * sender->compressed_bytes /
                          sender->uncompressed_bytes;
    enqueue_job_locked(sender, job);
    trace_halite_mig_sender_submit(
        job->frame_number, job->batch->references->len, job->encode_s * 1e6,
        hmig_flow_control_get_link_class(flow),
        hmig_flow_control_get_rate(flow), flow->link.rtt_s * 1e6,
        flow->queued_bytes);
    pthread_mutex_unlock(&sender->mutex);
    hmig_compression_pool_submit(sender->compression_pool, job);
}

bool hmig_sender_is_acknowledged(HmigSender *sender)
{
    HALITE_LOCK_GUARD(&sender->mutex);
    return !sender->open_job && hmig_ack_tracker_is_acknowledged(&sender->acks);
}

void hmig_sender_end(HmigSender *sender)
{
    trace_halite_mig_sender_end();
    enqueue_control_frame(sender, &(uint8_t){ HMIG_FRAME_END }, 1);
}

/* Return the bytes of the output frame that have not been output yet. */
static size_t get_remaining_output_size(const HmigSender *sender)
{
    return sender->output_frame
               ? sender->output_frame->len - sender->output_offset
               : 0;
}

size_t hmig_sender_get_fragment(HmigSender *sender, const uint8_t **fragment)
{
    HALITE_LOCK_GUARD(&sender->mutex);
    const HmigFrameJob *next_job = g_queue_peek_head(&sender->jobs);
    size_t size;

    if (sender->output_frame && !get_remaining_output_size(sender)) {
        hmig_frame_pool_put(sender->frame_pool,
                            g_steal_pointer(&sender->output_frame));
    }
    if (!sender->output_frame && next_job && !next_job->batch) {
        sender->output_frame = next_job->frame;
        sender->output_offset = 0;
        g_free(g_queue_pop_head(&sender->jobs));
    }
    size = hmig_flow_control_get_fragment_size(&sender->flow);
    size = MIN(size, get_remaining_output_size(sender));
    if (!size) {
        return 0;
    }
    *fragment = sender->output_frame->data + sender->output_offset;
    sender->output_offset += size;
    sender->flow.queued_bytes -= size;
    hmig_link_estimator_record_send(&sender->flow.link, size, get_time_s());
    return size;
}

bool hmig_sender_is_drained(HmigSender *sender)
{
    HALITE_LOCK_GUARD(&sender->mutex);
    return !sender->open_job && !sender->jobs.length &&
           !get_remaining_output_size(sender);
}

void hmig_sender_wait(HmigSender *sender, int timeout_ms)
{
    HALITE_LOCK_GUARD(&sender->mutex);
    int64_t deadline_us = g_get_monotonic_time() + timeout_ms * 1000;
    struct timespec deadline = { deadline_us / 1000000,
                                 deadline_us % 1000000 * 1000 };

    if (!sender->has_event) {
        pthread_cond_clockwait(&sender->event_cond, &sender->mutex,
                               CLOCK_MONOTONIC, &deadline);
    }
    sender->has_event = false;
}

static bool check_count_reply_size(const HmigReply *reply, size_t size,
                                   GError **error)
{
    return size == HMIG_REPLY_SIZE(count) ||
           hmig_fail_damaged_reply(error, "type %u has %zu bytes, expected %zu",
                                   reply->type, size, HMIG_REPLY_SIZE(count));
}

static bool handle_received_locked(HmigSender *sender, uint64_t total_bytes,
                                   GError **error)
{
    HmigLinkEstimator *link = &sender->flow.link;

    return hmig_link_estimator_record_ack(link, total_bytes, get_time_s()) ||
           hmig_fail_damaged_reply(
               error,
               "RECEIVED counts %" PRIu64
               " bytes, expected the end of the fragment at offset %" PRIu64
               " of the %" PRIu64 " bytes sent",
               total_bytes, link->acked_bytes, link->sent_bytes);
}

bool hmig_sender_handle_reply(HmigSender *sender, const HmigReply *reply,
                              size_t size, GError **error)
{
    HALITE_LOCK_GUARD(&sender->mutex);

    sender->status.reply_count++;
    signal_event_locked(sender);
    if (!size) {
        return hmig_fail_damaged_reply(error, "it is empty");
    }
    switch (reply->type) {
    case HMIG_REPLY_RECEIVED:
        return check_count_reply_size(reply, size, error) &&
               handle_received_locked(sender, reply->count, error);
    case HMIG_REPLY_DECODED:
        return check_count_reply_size(reply, size, error) &&
               hmig_ack_tracker_handle_decoded(&sender->acks, reply->count,
                                               error);
    case HMIG_REPLY_REJECTED:
        return hmig_ack_tracker_handle_rejected(&sender->acks, reply, size,
                                                error);
    case HMIG_REPLY_FAILED: {
        g_autofree char *message = hmig_reply_get_message(reply, size);

        return halite_fail(error, HALITE_ERROR_SYSTEM,
                           "the destination reports: %s", message);
    }
    default:
        return hmig_fail_damaged_reply(
            error, "it has type %u, expected %d to %d", reply->type,
            HMIG_REPLY_RECEIVED, HMIG_REPLY_FAILED);
    }
}

HmigStatus hmig_sender_get_status(HmigSender *sender)
{
    HALITE_LOCK_GUARD(&sender->mutex);
    const HmigFlowControl *flow = &sender->flow;
    const HmigAckTracker *acks = &sender->acks;
    HmigStatus status = sender->status;

    status.rate = hmig_flow_control_get_rate(flow);
    status.link_class = hmig_flow_control_get_link_class(flow);
    status.is_link_measured = hmig_link_estimator_is_measured(&flow->link);
    status.sent_bytes = flow->link.sent_bytes;
    status.received_bytes = flow->link.acked_bytes;
    status.rtt_s = flow->link.rtt_s;
    status.backlog_bytes =
        MAX(flow->queued_bytes, 0) +
        hmig_flow_control_get_buffered_bytes(flow) +
        (acks->rejections->len - acks->retried_count) * GUESTMEM_PAGE_SIZE;
    status.pending_frame_count = acks->frame_count - acks->decoded_frame_count;
    status.dirty_page_bytes = sender->dirty_bytes / sender->dirty_page_count;
    status.dirty_page_encode_s =
        sender->dirty_encode_s / sender->dirty_page_count;
    return status;
}
