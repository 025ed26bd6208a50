/*
 * Byte sources that an image is read from: files and sequential streams
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef IMAGE_SOURCE_H
#define IMAGE_SOURCE_H

#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "util/error.h"

typedef struct HaliteSource HaliteSource;

/* The halite_source_*() wrappers below document each operation. */
typedef struct HaliteSourceOps {
    ssize_t (*readv)(HaliteSource *source, const struct iovec *iov,
                     unsigned iov_count, uint64_t offset, GError **error);

    /* NULL if the source is sequential */
    bool (*get_size)(HaliteSource *source, uint64_t *size, GError **error);

    /* Optional */
    bool (*pin)(HaliteSource *source, uint64_t size, GError **error);
    void (*unpin)(HaliteSource *source);
    void (*drop_cache)(HaliteSource *source, uint64_t offset, uint64_t size);
    void (*finalize)(HaliteSource *source);
} HaliteSourceOps;

/* The first member of each driver's state.  Reference-counted. */
struct HaliteSource {
    const HaliteSourceOps *ops;
    char *name; /* for error messages, in UTF-8; NULL if unknown */
    int fd;     /* of a file source, for leases; otherwise -1 */
};

/*
 * Read @size bytes, fewer only at the end.  Return -1 and set @error on
 * failure.
 */
typedef ssize_t HaliteReadFn(void *opaque, void *data, size_t size,
                             GError **error);

/*
 * A file, read with positional reads from any number of threads.  @fd is
 * borrowed.  @name may be NULL.
 */
HaliteSource *halite_source_new_file(int fd, const char *name);

/* A file source that owns its descriptor.  Does not block on a FIFO. */
HaliteSource *halite_source_open_file(const char *path, GError **error);

/*
 * A pipe, socket or device, read by one thread at a time at offsets that never
 * decrease.  Offset 0 is the next byte that @read_cb returns.
 */
HaliteSource *halite_source_new_stream(HaliteReadFn *read_cb, void *opaque,
                                       const char *name);

HaliteSource *halite_source_ref(HaliteSource *source);
void halite_source_unref(HaliteSource *source);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HaliteSource, halite_source_unref)

bool halite_source_is_seekable(const HaliteSource *source);

/* Like preadv(): the result may be short, is 0 at the end and -1 on failure. */
[[nodiscard]] ssize_t halite_source_readv(HaliteSource *source,
                                          const struct iovec *iov,
                                          unsigned iov_count, uint64_t offset,
                                          GError **error);

/* Read @size bytes, fewer only at the end.  Return -1 on failure. */
[[nodiscard]] ssize_t halite_source_read(HaliteSource *source, void *data,
                                         size_t size, uint64_t offset,
                                         GError **error);

/* Fails on a sequential source. */
[[nodiscard]] bool halite_source_get_size(HaliteSource *source, uint64_t *size,
                                          GError **error);

/*
 * Prepare for random reads of the first @size bytes that must still succeed
 * after the caller's descriptor is closed or access to the file is revoked.  On
 * failure @source is unchanged.  No read may be in progress.
 */
[[nodiscard]] bool halite_source_pin(HaliteSource *source, uint64_t size,
                                     GError **error);

/* Close a pinned source: later reads fail.  No read may be in progress. */
void halite_source_unpin(HaliteSource *source);

/* Make the next read of this range fetch it from storage. */
void halite_source_drop_cache(HaliteSource *source, uint64_t offset,
                              uint64_t size);

#endif
