/*
 * Interrupt coalescing for virtio-scsi: a coalescer and a timer per queue
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "qemu/aio-wait.h"
#include "qemu/main-loop.h"
#include "qemu/timer.h"
#include "scsi/constants.h"
#include "system/runstate.h"
#include "vic/coalescer.h"
#include "vic/qemu/device.h"
#include "vic/qemu/trace.h"

struct VicQueue {
    VirtIOSCSI *dev;
    VirtQueue *vq;
    AioContext *ctx;
    QEMUBH *flush_bh;

    /*
     * Atomic.  Also maintained while coalescing is off, so that it can be
     * enabled at any time.  VirtQueue.inuse counts descriptors for a packed
     * ring.
     */
    uint32_t in_flight;

    /* Atomic.  Written in @ctx, while the property setter waits. */
    bool enabled;

    /* Only used in @ctx */
    VicCoalescer coalescer;
    uint32_t unsignalled_count; /* ring entries used since the last delivery */

    /*
     * The main AioContext needs two.  The main loop rounds an AioContext timer
     * up to a millisecond, and a main loop timer does not fire in a nested
     * aio_poll().
     */
    QEMUTimer timers[2];
    int timer_count;
};

static int64_t get_time_ns(void)
{
    return qemu_clock_get_ns(QEMU_CLOCK_REALTIME);
}

static uint32_t get_queue_count(VirtIOSCSI *s)
{
    return s->parent_obj.conf.num_queues;
}

/* NULL for the control and event queues, and for one that does not exist */
static VicQueue *find_queue(VirtIOSCSI *s, uint32_t vq_index)
{
    uint32_t index = vq_index - VIRTIO_SCSI_VQ_NUM_FIXED;

    return index < get_queue_count(s) ? &s->vic.queues[index] : NULL;
}

/*
 * Requests run outside the queue's AioContext while the dataplane is down, and
 * after they have migrated.  Those bypass the coalescer.
 */
static bool uses_coalescer(VicQueue *q)
{
    return q && qatomic_read(&q->enabled) &&
           q->ctx == qemu_get_current_aio_context();
}

/*
 * Code that makes this true then flushes in the queue's AioContext, so a
 * completion either sees the change or is delivered by the flush.
 */
static bool is_quiescing(VirtIOSCSI *s)
{
    return !runstate_is_running() || qatomic_read(&s->dataplane_stopping) ||
           qatomic_read(&s->bus.drain_count) || qatomic_read(&s->resetting);
}

/* Call after each change to the coalescer. */
static void update_timers(VicQueue *q)
{
    for (int i = 0; i < q->timer_count; i++) {
        if (q->coalescer.pending_count) {
            timer_mod_anticipate_ns(&q->timers[i], q->coalescer.deadline_ns);
        } else if (timer_pending(&q->timers[i])) {
            timer_del(&q->timers[i]);
        }
    }
}

/*
 * EVENT_IDX compares ring positions.  If the ring has wrapped around since the
 * last notification, it would see no progress and suppress the next one.
 */
static void count_used_entries(VicQueue *q, const VirtQueueElement *elem)
{
    VirtIODevice *vdev = &q->dev->parent_obj.parent_obj;
    int index = virtio_get_queue_index(q->vq);

    if (!q->coalescer.pending_count) {
        q->unsignalled_count = 0;
    }
    q->unsignalled_count +=
        virtio_vdev_has_feature(vdev, VIRTIO_F_RING_PACKED) ? elem->ndescs : 1;
    if (q->unsignalled_count >= virtio_queue_get_num(vdev, index)) {
        trace_halite_vic_invalidate_signalled_used(q->dev, index,
                                                   q->unsignalled_count);
        virtio_queue_invalidate_signalled_used(vdev, index);
    }
}

static void update_timers_and_notify(VicQueue *q, bool deliver)
{
    update_timers(q);
    if (deliver) {
        virtio_notify(VIRTIO_DEVICE(q->dev), q->vq);
    }
}

static void expire_queue(void *opaque)
{
    VicQueue *q = opaque;
    uint32_t cif = qatomic_read(&q->in_flight);
    int64_t time_ns = get_time_ns();

    if (time_ns >= q->coalescer.deadline_ns) {
        trace_halite_vic_deadline_expired(
            q->dev, virtio_get_queue_index(q->vq), q->coalescer.pending_count,
            cif, time_ns - q->coalescer.first_pending_ns,
            q->coalescer.adaptive.estimated_depth);
    }
    update_timers_and_notify(q,
                             vic_coalescer_expire(&q->coalescer, time_ns, cif));
}

static void flush_queue(void *opaque)
{
    VicQueue *q = opaque;

    if (q->coalescer.pending_count) {
        trace_halite_vic_flush(q->dev, virtio_get_queue_index(q->vq),
                               q->coalescer.pending_count);
    }
    update_timers_and_notify(q,
                             vic_coalescer_flush(&q->coalescer, get_time_ns()));
}

static void configure_queue(VicQueue *q)
{
    const VicDevice *vic = &q->dev->vic;

    trace_halite_vic_configure(
        q->dev, virtio_get_queue_index(q->vq), vic->enabled,
        VicPolicy_str(vic->policy), vic->config.deadline_us,
        vic->config.cif_threshold, vic->config.iops_threshold);
    vic_coalescer_configure(&q->coalescer, &vic->config, get_time_ns());
    qatomic_set(&q->enabled, vic->enabled);
}

static void restart_queue(void *opaque)
{
    VicQueue *q = opaque;

    flush_queue(q);
    configure_queue(q);
}

/* Context: BQL held, which is also what serializes the main AioContext */
static void run_in_queue_context(VicQueue *q, QEMUBHFunc *fn, void *opaque)
{
    if (q->ctx == qemu_get_aio_context()) {
        fn(opaque);
    } else {
        aio_wait_bh_oneshot(q->ctx, fn, opaque);
    }
}

void vic_request_new(VirtIOSCSI *s, VirtQueue *vq)
{
    VicQueue *q = find_queue(s, virtio_get_queue_index(vq));
    uint32_t cif = q ? qatomic_inc_fetch(&q->in_flight) : 0;

    if (uses_coalescer(q)) {
        update_timers_and_notify(
            q, vic_coalescer_submit(&q->coalescer, get_time_ns(), cif));
    }
}

void vic_request_free(VirtIOSCSI *s, VirtQueue *vq)
{
    VicQueue *q = find_queue(s, virtio_get_queue_index(vq));

    if (q) {
        qatomic_dec(&q->in_flight);
    }
}

bool vic_defer_notification(VirtIOSCSI *s, VirtQueue *vq,
                            const VirtQueueElement *elem,
                            const VirtIOSCSICmdResp *resp)
{
    VicQueue *q = find_queue(s, virtio_get_queue_index(vq));
    bool failed, deliver;

    if (!uses_coalescer(q)) {
        return false;
    }
    count_used_entries(q, elem);
    failed = resp->response != VIRTIO_SCSI_S_OK || resp->status != GOOD;
    deliver = vic_coalescer_complete(&q->coalescer, get_time_ns(),
                                     qatomic_read(&q->in_flight),
                                     failed || is_quiescing(s));
    update_timers(q);
    return !deliver;
}

void vic_flush_async(VirtIOSCSI *s)
{
    for (uint32_t i = 0; s->vic.queues && i < get_queue_count(s); i++) {
        if (qatomic_read(&s->vic.queues[i].enabled)) {
            qemu_bh_schedule(s->vic.queues[i].flush_bh);
        }
    }
}

void vic_restart(VirtIOSCSI *s)
{
    for (uint32_t i = 0; s->vic.queues && i < get_queue_count(s); i++) {
        VicQueue *q = &s->vic.queues[i];

        if (s->vic.enabled || qatomic_read(&q->enabled)) {
            run_in_queue_context(q, restart_queue, q);
        }
    }
}

void vic_queue_reset(VirtIODevice *vdev, uint32_t index)
{
    VicQueue *q = find_queue(VIRTIO_SCSI(vdev), index);

    if (q && qatomic_read(&q->enabled)) {
        run_in_queue_context(q, restart_queue, q);
    }
}

/* Without ioeventfd there is no dataplane whose stop would flush. */
static void handle_vm_state_change(void *opaque, bool running, RunState state)
{
    if (!running) {
        vic_restart(opaque);
    }
}

void vic_realize(VirtIOSCSI *s)
{
    s->vic.queues = g_new0(VicQueue, get_queue_count(s));
    for (uint32_t i = 0; i < get_queue_count(s); i++) {
        VicQueue *q = &s->vic.queues[i];

        q->dev = s;
        q->vq = s->parent_obj.cmd_vqs[i];
        q->ctx = s->vq_aio_context[VIRTIO_SCSI_VQ_NUM_FIXED + i];
        q->flush_bh = aio_bh_new(q->ctx, flush_queue, q);
        aio_timer_init(q->ctx, &q->timers[q->timer_count++],
                       QEMU_CLOCK_REALTIME, SCALE_NS, expire_queue, q);
        if (q->ctx == qemu_get_aio_context()) {
            timer_init_ns(&q->timers[q->timer_count++], QEMU_CLOCK_REALTIME,
                          expire_queue, q);
        }
        configure_queue(q);
    }
    s->vic.vm_state_entry =
        qemu_add_vm_change_state_handler(handle_vm_state_change, s);
}

static void destroy_queue(void *opaque)
{
    VicQueue *q = opaque;

    for (int i = 0; i < q->timer_count; i++) {
        timer_del(&q->timers[i]);
    }
    qemu_bh_delete(q->flush_bh);
}

void vic_unrealize(VirtIOSCSI *s)
{
    qemu_del_vm_change_state_handler(s->vic.vm_state_entry);
    for (uint32_t i = 0; i < get_queue_count(s); i++) {
        run_in_queue_context(&s->vic.queues[i], destroy_queue,
                             &s->vic.queues[i]);
    }
    g_clear_pointer(&s->vic.queues, g_free);
}

typedef struct InfoRequest {
    VicQueue *queue;
    VicQueueInfo *info;
} InfoRequest;

static void fill_queue_info(void *opaque)
{
    InfoRequest *request = opaque;
    VicQueue *q = request->queue;
    const VicCoalescer *coalescer = &q->coalescer;
    bool idle = vic_coalescer_is_idle(coalescer, get_time_ns());

    *request->info = (VicQueueInfo){
        .queue = virtio_get_queue_index(q->vq),
        .in_flight = qatomic_read(&q->in_flight),
        .held = coalescer->pending_count,
        .iops = idle ? 0 : coalescer->iops,
        .ratio = idle ? 1 : coalescer->ratio,
        .completions = coalescer->counters.completions,
        .delayed = coalescer->counters.delayed,
        .deliveries = coalescer->counters.deliveries,
        .timeouts = coalescer->counters.timeouts,
        .flushes = coalescer->counters.flushes,
        .hold_ns = coalescer->counters.hold_ns,
    };
}

VicQueueInfo *vic_get_queue_info(VirtIOSCSI *s, uint32_t index)
{
    InfoRequest request = { &s->vic.queues[index], g_new(VicQueueInfo, 1) };

    run_in_queue_context(request.queue, fill_queue_info, &request);
    return request.info;
}
