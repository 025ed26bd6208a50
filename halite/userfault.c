/*
 * Register guest RAM with userfaultfd, dispatch its faults and resolve them
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "halite/userfault.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/userfaultfd.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "halite/restore/trace-hooks.h"
#include "util/thread.h"

struct HaliteUserfault {
    const GuestmemRamMap *ram_map;
    HaliteUserfaultScope scope;
    int uffd, epoll_fd, stop_fd;
    HaliteThreads threads;
    _Atomic unsigned next_thread_index;
    HaliteFaultFn *fault_cb;
    void *opaque;
};

/* One-shot, so that a fault wakes one thread and not all of them. */
static int arm_fault_event(HaliteUserfault *userfault, int operation)
{
    struct epoll_event event = { EPOLLIN | EPOLLONESHOT,
                                 .data.fd = userfault->uffd };

    return epoll_ctl(userfault->epoll_fd, operation, userfault->uffd, &event);
}

static bool is_region_in_scope(const HaliteUserfault *userfault,
                               const GuestmemRegion *region)
{
    return region->is_main_ram || userfault->scope != HALITE_USERFAULT_MISSING;
}

static bool init_descriptors(HaliteUserfault *userfault, GError **error)
{
    uint64_t features = UFFD_FEATURE_THREAD_ID;
    struct epoll_event stop_event = { EPOLLIN };

    if (userfault->scope == HALITE_USERFAULT_WRITES) {
        features |=
            UFFD_FEATURE_PAGEFAULT_FLAG_WP | UFFD_FEATURE_WP_HUGETLBFS_SHMEM;
    }
    if (ioctl(userfault->uffd, UFFDIO_API,
              &(struct uffdio_api){ UFFD_API, features })) {
        return halite_fail(error, HALITE_ERROR_SYSTEM,
                           "cannot enable userfaultfd features 0x%" PRIx64
                           ": %s",
                           features, g_strerror(errno));
    }
    if ((userfault->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (stop_event.data.fd = userfault->stop_fd = eventfd(0, EFD_CLOEXEC)) <
            0 ||
        epoll_ctl(userfault->epoll_fd, EPOLL_CTL_ADD, userfault->stop_fd,
                  &stop_event) ||
        arm_fault_event(userfault, EPOLL_CTL_ADD)) {
        return halite_fail_errno(error, "cannot set up epoll for userfaultfd");
    }
    return true;
}

static bool register_regions(HaliteUserfault *userfault, GError **error)
{
    GUESTMEM_FOREACH_REGION(region, userfault->ram_map) {
        struct uffdio_register request = {
            .range = { (uintptr_t)region->host.base, region->host.size },
            .mode = UFFDIO_REGISTER_MODE_MISSING,
        };

        if (!is_region_in_scope(userfault, region)) {
            continue;
        }
        if (region->host.shared && userfault->scope == HALITE_USERFAULT_ALL) {
            request.mode |= UFFDIO_REGISTER_MODE_MINOR;
        } else if (userfault->scope == HALITE_USERFAULT_WRITES) {
            request.mode |= UFFDIO_REGISTER_MODE_WP;
        }
        if (ioctl(userfault->uffd, UFFDIO_REGISTER, &request)) {
            return halite_fail(error, HALITE_ERROR_SYSTEM,
                               "cannot register RAM block '%s' (%" PRIu64
                               " bytes) with userfaultfd in mode 0x%llx: %s",
                               region->name, region->host.size, request.mode,
                               g_strerror(errno));
        }
        /* Otherwise the kernel clears and frees a huge page for each fault. */
        madvise(region->host.base, region->host.size, MADV_NOHUGEPAGE);
    }
    return true;
}

HaliteUserfault *halite_userfault_new(int uffd, const GuestmemRamMap *ram_map,
                                      HaliteUserfaultScope scope,
                                      GError **error)
{
    HaliteUserfault *userfault = g_new(HaliteUserfault, 1);

    *userfault = (HaliteUserfault){ ram_map, scope, uffd, .epoll_fd = -1,
                                    .stop_fd = -1 };
    if (!init_descriptors(userfault, error) ||
        !register_regions(userfault, error)) {
        halite_userfault_free(userfault);
        return nullptr;
    }
    return userfault;
}

static void dispatch_fault(HaliteUserfault *userfault,
                           const struct uffd_msg *message,
                           unsigned thread_index)
{
    GUESTMEM_FOREACH_REGION(region, userfault->ram_map) {
        uint64_t offset =
            message->arg.pagefault.address - (uintptr_t)region->host.base;

        if (offset < region->host.size) {
            HaliteFault fault = {
                .region = region,
                .page = region->first_page + offset / GUESTMEM_PAGE_SIZE,
                .is_write =
                    message->arg.pagefault.flags & UFFD_PAGEFAULT_FLAG_WRITE,
                .is_write_protected =
                    message->arg.pagefault.flags & UFFD_PAGEFAULT_FLAG_WP,
                .tid = message->arg.pagefault.feat.ptid,
                .fault_thread_index = thread_index,
            };

            userfault->fault_cb(userfault->opaque, &fault);
            return;
        }
    }
    g_assert_not_reached();
}

static void *run_fault_thread(void *opaque)
{
    HaliteUserfault *userfault = opaque;
    unsigned thread_index = userfault->next_thread_index++;

    for (;;) {
        struct epoll_event event;
        struct uffd_msg message;
        ssize_t size;

        if (epoll_wait(userfault->epoll_fd, &event, 1, -1) != 1) {
            continue;
        }
        if (event.data.fd == userfault->stop_fd) {
            return nullptr;
        }
        /* Fails with EAGAIN if the page has been mapped since the event. */
        size = read(userfault->uffd, &message, sizeof(message));
        arm_fault_event(userfault, EPOLL_CTL_MOD);
        if (size == sizeof(message)) {
            dispatch_fault(userfault, &message, thread_index);
        }
    }
}

void halite_userfault_serve(HaliteUserfault *userfault, unsigned vcpu_count,
                            HaliteFaultFn *fault_cb, void *opaque)
{
    userfault->fault_cb = fault_cb;
    userfault->opaque = opaque;
    /* Devices fault too, and a KVM vCPU can have many outstanding faults. */
    halite_threads_start(&userfault->threads,
                         MIN(vcpu_count + 2, HALITE_FAULT_THREADS_MAX),
                         "halite/fault", run_fault_thread, userfault);
}

void halite_userfault_stop(HaliteUserfault *userfault)
{
    if (userfault->threads.count) {
        eventfd_write(userfault->stop_fd, 1);
        halite_threads_join(&userfault->threads);
    }
}

void halite_userfault_free(HaliteUserfault *userfault)
{
    halite_userfault_stop(userfault);
    /* close() is not enough: a child holds the fd between fork and exec. */
    GUESTMEM_FOREACH_REGION(region, userfault->ram_map) {
        struct uffdio_range range = { (uintptr_t)region->host.base,
                                      region->host.size };

        if (is_region_in_scope(userfault, region)) {
            ioctl(userfault->uffd, UFFDIO_UNREGISTER, &range);
            ioctl(userfault->uffd, UFFDIO_WAKE, &range);
            madvise(region->host.base, region->host.size, MADV_HUGEPAGE);
        }
    }
    close(userfault->uffd);
    close(userfault->epoll_fd);
    close(userfault->stop_fd);
    g_free(userfault);
}

/*
 * Return the number of bytes mapped, or -errno.  @content is NULL unless
 * @request is UFFDIO_COPY.
 */
static int64_t resolve_partial_range(HaliteUserfault *userfault,
                                     unsigned long request,
                                     struct uffdio_range range,
                                     const uint8_t *content)
{
    struct uffdio_copy copy_request = { range.start, (uintptr_t)content,
                                        range.len };
    struct uffdio_continue continue_request = { range };
    int ret = ioctl(userfault->uffd, request,
                    content ? (void *)&copy_request : &continue_request);
    int64_t result = content ? copy_request.copy : continue_request.mapped;

    static_assert(offsetof(struct uffdio_zeropage, zeropage) ==
                  offsetof(struct uffdio_continue, mapped));
    return ret && result <= 0 ? -errno : result;
}

/* Set @error for an @operation at @host that failed with @error_number. */
static bool fail_at_address(const HaliteUserfault *userfault,
                            const char *operation, const uint8_t *host,
                            int error_number, GError **error)
{
    uint32_t first_page, end_page;
    const GuestmemRegion *region = guestmem_ram_map_find_by_host(
        userfault->ram_map, host, GUESTMEM_PAGE_SIZE, &first_page, &end_page);

    if (!region) {
        return halite_fail(
            error, HALITE_ERROR_SYSTEM,
            "cannot %s address %p, which is outside guest RAM: %s", operation,
            host, g_strerror(error_number));
    }
    return halite_fail(error, HALITE_ERROR_SYSTEM,
                       "cannot %s RAM block '%s' at offset 0x%tx: %s",
                       operation, region->name, host - region->host.base,
                       g_strerror(error_number));
}

static bool resolve_range(HaliteUserfault *userfault, unsigned long request,
                          uint8_t *host, const uint8_t *content, size_t size,
                          GError **error)
{
    for (size_t offset = 0; offset < size;) {
        struct uffdio_range range = { (uintptr_t)host + offset, size - offset };
        int64_t result = resolve_partial_range(
            userfault, request, range, content ? content + offset : nullptr);

        range.len = GUESTMEM_PAGE_SIZE;
        if (result == -EFAULT && request == UFFDIO_CONTINUE) {
            result = resolve_partial_range(userfault, UFFDIO_ZEROPAGE, range,
                                           nullptr);
        }
        if (result == -EEXIST) {
            result = GUESTMEM_PAGE_SIZE;
            ioctl(userfault->uffd, UFFDIO_WAKE, &range);
        } else if (result == -EAGAIN || result == -EINTR) {
            result = 0;
        } else if (result == -ENOMEM) {
            /* An ordinary fault would wait for memory too. */
            trace_halite_userfault_out_of_memory();
            g_usleep(1000);
            result = 0;
        } else if (result < 0) {
            return fail_at_address(userfault, "fill", host + offset, -result,
                                   error);
        }
        offset += result;
    }
    return true;
}

bool halite_userfault_fill(HaliteUserfault *userfault, uint8_t *host,
                           const uint8_t *content, size_t page_count,
                           GError **error)
{
    return resolve_range(userfault, content ? UFFDIO_COPY : UFFDIO_ZEROPAGE,
                         host, content, page_count * GUESTMEM_PAGE_SIZE, error);
}

bool halite_userfault_continue(HaliteUserfault *userfault, uint8_t *host,
                               size_t page_count, GError **error)
{
    return resolve_range(userfault, UFFDIO_CONTINUE, host, nullptr,
                         page_count * GUESTMEM_PAGE_SIZE, error);
}

bool halite_userfault_write_protect(HaliteUserfault *userfault, uint8_t *host,
                                    size_t page_count, bool protect,
                                    GError **error)
{
    struct uffdio_writeprotect request = {
        .range = { (uintptr_t)host, page_count * GUESTMEM_PAGE_SIZE },
        .mode = protect ? UFFDIO_WRITEPROTECT_MODE_WP : 0,
    };

    return !ioctl(userfault->uffd, UFFDIO_WRITEPROTECT, &request) ||
           fail_at_address(userfault, protect ? "write-protect" : "unprotect",
                           host, errno, error);
}
