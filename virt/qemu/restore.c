/*
 * Restore libvirt's save files, and synchronize libvirt with a lazy load
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "halite/qemu/hooks.h"
#include "image/reader.h"
#include "migration/migration.h"
#include "monitor/monitor-internal.h"
#include "qapi/error.h"
#include "qapi/qapi-commands-halite.h"
#include "qapi/qapi-commands-misc.h"
#include "qemu/coroutine.h"
#include "qemu/cutils.h"
#include "qemu/error-report.h"
#include "system/runstate.h"
#include "virt/qemu/image-request.h"
#include "virt/qemu/internal.h"
#include "virt/qemu/trace.h"

#define IMAGE_POLL_MS 50

/* The fdset of an incoming image, until QEMU has opened the image; or -1 */
static int64_t image_fdset = -1;

/* A duplicate of the image's descriptor while the load needs it, or -1 */
static int image_fd = -1;

static bool bypass_cache, first_cont_done;

static void coroutine_fn close_image_when_read(void *opaque)
{
    while (runstate_check(RUN_STATE_INMIGRATE) || halite_load_needs_file()) {
        qemu_co_sleep_ns(QEMU_CLOCK_REALTIME, IMAGE_POLL_MS * SCALE_MS);
    }
    trace_halite_virt_image_closed(image_fd);
    if (bypass_cache) {
        posix_fadvise(image_fd, 0, 0, POSIX_FADV_DONTNEED);
    }
    close(image_fd);
    image_fd = -1;
}

/* Set image_fd to a duplicate of @fd, which has an image at @offset. */
static void track_image(int fd, uint64_t offset)
{
    trace_halite_virt_image_detected(fd, offset);
    if (image_fd < 0 && (image_fd = qemu_dup(fd)) >= 0) {
        aio_co_schedule(qemu_get_aio_context(),
                        qemu_coroutine_create(close_image_when_read, NULL));
    }
}

void coroutine_fn virt_track_incoming_uri(const char *uri)
{
    const char *suffix;
    off_t offset;
    int fd;

    if (!uri || !strstart(uri, "fd:", &suffix) ||
        (fd = qemu_parse_fd(suffix)) < 0) {
        return;
    }
    if (virt_replace_pipe_by_image(virt_domain.directory, fd, &bypass_cache)) {
        track_image(fd, 0);
    } else if ((offset = lseek(fd, 0, SEEK_CUR)) >= 0 &&
               halite_file_has_magic(fd, offset)) {
        track_image(fd, offset);
    }
}

void virt_detect_save_format(const FileMigrationArgs *file)
{
    const char *suffix;
    int fd;

    if (!virt_domain.managed ||
        !strstart(file->filename, "/dev/fdset/", &suffix)) {
        return;
    }
    fd = qemu_open(file->filename, O_RDONLY, NULL);
    if (fd < 0) {
        return;
    }
    if (halite_file_has_magic(fd, file->offset)) {
        track_image(fd, file->offset);
        virt_clear_sparse(migrate_get_current()->capabilities);
        image_fdset = qemu_parse_fd(suffix);
    }
    qemu_close(fd);
}

void virt_remove_image_fdset(void)
{
    if (image_fdset >= 0) {
        trace_halite_virt_remove_fdset(image_fdset);
        qmp_remove_fd(image_fdset, false, 0, NULL);
        image_fdset = -1;
    }
}

static bool check_image_intact(Error **errp)
{
    g_autoptr(HaliteInfo) info = qmp_query_halite(NULL);

    if (info->status == HALITE_STATUS_DAMAGED) {
        error_setg(errp, "halite: guest RAM cannot be restored: %s",
                   info->error);
        return false;
    }
    return true;
}

static bool must_wait_for_load(void)
{
    return !halite_load_wait_timeout(0) && halite_load_needs_file() &&
           check_image_intact(NULL) && !qmp_dispatcher_co_shutdown;
}

void coroutine_fn virt_wait_until_image_read(void)
{
    if (!must_wait_for_load()) {
        return;
    }
    trace_halite_virt_wait_for_load_begin();
    do {
        qemu_co_sleep_ns(QEMU_CLOCK_REALTIME, SCALE_MS);
    } while (must_wait_for_load());
    trace_halite_virt_wait_for_load_end();
}

/* libvirt runs the hook that takes the lease before it sends "cont". */
void coroutine_fn virt_prepare_cont(void)
{
    if (image_fd >= 0 && !runstate_check(RUN_STATE_INMIGRATE) &&
        halite_load_needs_file() && fcntl(image_fd, F_GETLEASE) != F_RDLCK) {
        info_report("halite: no lease protects the image, so it is read "
                    "before the guest runs");
        virt_wait_until_image_read();
    }
}

bool virt_check_cont(Error **errp)
{
    if (!virt_domain.managed || first_cont_done ||
        runstate_check(RUN_STATE_INMIGRATE)) {
        return true;
    }
    /* Once only: a paused guest may be resumed in order to shut it down. */
    first_cont_done = true;
    return check_image_intact(errp);
}
