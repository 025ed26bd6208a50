/*
 * Byte sources that an image is read from: files and sequential streams
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "image/source.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "image/trace-hooks.h"

typedef struct FileSource {
    HaliteSource source;
    bool owns_fd;
    uint8_t *mapping; /* non-NULL while pinned */
    size_t mapping_size;
} FileSource;

typedef struct StreamSource {
    HaliteSource source;
    HaliteReadFn *read_cb;
    void *opaque;
    uint64_t position;
    bool eof;
} StreamSource;

static void *allocate_source(size_t size, const HaliteSourceOps *ops, int fd,
                             const char *name)
{
    HaliteSource *source = g_atomic_rc_box_alloc0(size);

    *source = (HaliteSource){
        .ops = ops,
        .name = name ? g_utf8_make_valid(name, -1) : nullptr,
        .fd = fd,
    };
    return source;
}

/*
 * SELinux and AppArmor check each read, and libvirt revokes access to the file
 * once the guest runs.  A mapping is checked only when it is created.  The
 * kernel copies from it, so that an I/O error is an errno and not SIGBUS.
 */
static ssize_t file_readv(HaliteSource *source, const struct iovec *iov,
                          unsigned iov_count, uint64_t offset, GError **error)
{
    FileSource *file = (FileSource *)source;
    ssize_t size =
        TEMP_FAILURE_RETRY(preadv(source->fd, iov, iov_count, offset));

    if (size < 0 && (errno == EACCES || errno == EPERM) &&
        offset < file->mapping_size) {
        struct iovec mapped = { file->mapping + offset,
                                file->mapping_size - offset };

        trace_halite_image_read_from_mapping(offset, errno);
        size = process_vm_readv(getpid(), iov, iov_count, &mapped, 1, 0);
    }
    if (size < 0) {
        (void)halite_fail(error, HALITE_ERROR_SYSTEM,
                          "cannot read the image: %s at file offset %" PRIu64,
                          g_strerror(errno), offset);
    }
    return size;
}

static bool file_get_size(HaliteSource *source, uint64_t *size, GError **error)
{
    struct stat st;

    if (fstat(source->fd, &st)) {
        return halite_fail_errno(error, "cannot get the size of the image");
    }
    *size = st.st_size;
    return true;
}

static bool file_pin(HaliteSource *source, uint64_t size, GError **error)
{
    FileSource *file = (FileSource *)source;
    int fd = file->owns_fd ? source->fd : fcntl(source->fd, F_DUPFD_CLOEXEC, 0);
    void *mapping = fd < 0 ? MAP_FAILED
                           : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0);

    if (mapping == MAP_FAILED) {
        (void)halite_fail(error, HALITE_ERROR_SYSTEM,
                          "cannot map the image (%" PRIu64 " bytes): %s", size,
                          g_strerror(errno));
        if (fd >= 0 && !file->owns_fd) {
            close(fd);
        }
        return false;
    }
    madvise(mapping, size, MADV_DONTDUMP);
    /*
     * The kernel's read-ahead would delay the reads that page faults wait for.
     */
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    source->fd = fd;
    file->owns_fd = true;
    file->mapping = mapping;
    file->mapping_size = size;
    return true;
}

static void file_close(HaliteSource *source)
{
    FileSource *file = (FileSource *)source;

    if (file->mapping) {
        munmap(file->mapping, file->mapping_size);
        /* The advice belongs to the open file description, which is shared. */
        posix_fadvise(source->fd, 0, 0, POSIX_FADV_NORMAL);
    }
    if (file->owns_fd) {
        close(source->fd);
    }
    source->fd = -1;
    file->owns_fd = false;
    file->mapping = nullptr;
    file->mapping_size = 0;
}

static void file_drop_cache(HaliteSource *source, uint64_t offset,
                            uint64_t size)
{
    posix_fadvise(source->fd, offset, size, POSIX_FADV_DONTNEED);
}

static const HaliteSourceOps file_ops = {
    .readv = file_readv,
    .get_size = file_get_size,
    .pin = file_pin,
    .unpin = file_close,
    .drop_cache = file_drop_cache,
    .finalize = file_close,
};

HaliteSource *halite_source_new_file(int fd, const char *name)
{
    return allocate_source(sizeof(FileSource), &file_ops, fd, name);
}

HaliteSource *halite_source_open_file(const char *path, GError **error)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    FileSource *file;

    if (fd < 0) {
        (void)halite_fail(error, HALITE_ERROR_SYSTEM, "cannot open '%s': %s",
                          path, g_strerror(errno));
        return nullptr;
    }
    file = allocate_source(sizeof(*file), &file_ops, fd, path);
    file->owns_fd = true;
    return &file->source;
}

static ssize_t stream_read_next(StreamSource *stream, void *data, size_t size,
                                GError **error)
{
    ssize_t read_size =
        stream->eof ? 0 : stream->read_cb(stream->opaque, data, size, error);

    if (read_size >= 0) {
        stream->position += read_size;
        stream->eof |= read_size < size;
    }
    return read_size;
}

static ssize_t stream_readv(HaliteSource *source, const struct iovec *iov,
                            unsigned iov_count, uint64_t offset, GError **error)
{
    StreamSource *stream = (StreamSource *)source;

    if (offset < stream->position) {
        (void)halite_fail(error, HALITE_ERROR_UNSUPPORTED,
                          "cannot seek back from byte %" PRIu64
                          " to byte %" PRIu64 " of a stream",
                          stream->position, offset);
        return -1;
    }
    while (stream->position < offset) {
        uint8_t skipped[4096];
        ssize_t size = stream_read_next(
            stream, skipped, MIN(sizeof(skipped), offset - stream->position),
            error);

        if (size <= 0) {
            return size;
        }
    }
    return stream_read_next(stream, iov->iov_base, iov->iov_len, error);
}

static const HaliteSourceOps stream_ops = {
    .readv = stream_readv,
};

HaliteSource *halite_source_new_stream(HaliteReadFn *read_cb, void *opaque,
                                       const char *name)
{
    StreamSource *stream =
        allocate_source(sizeof(*stream), &stream_ops, -1, name);

    stream->read_cb = read_cb;
    stream->opaque = opaque;
    return &stream->source;
}

HaliteSource *halite_source_ref(HaliteSource *source)
{
    return g_atomic_rc_box_acquire(source);
}

static void finalize_source(void *opaque)
{
    HaliteSource *source = opaque;

    if (source->ops->finalize) {
        source->ops->finalize(source);
    }
    g_free(source->name);
}

void halite_source_unref(HaliteSource *source)
{
    g_atomic_rc_box_release_full(source, finalize_source);
}

bool halite_source_is_seekable(const HaliteSource *source)
{
    return source->ops->get_size;
}

ssize_t halite_source_readv(HaliteSource *source, const struct iovec *iov,
                            unsigned iov_count, uint64_t offset, GError **error)
{
    return source->ops->readv(source, iov, iov_count, offset, error);
}

ssize_t halite_source_read(HaliteSource *source, void *data, size_t size,
                           uint64_t offset, GError **error)
{
    size_t total_size = 0;

    while (total_size < size) {
        struct iovec iov = { (uint8_t *)data + total_size, size - total_size };
        ssize_t read_size =
            halite_source_readv(source, &iov, 1, offset + total_size, error);

        if (read_size < 0) {
            return -1;
        }
        if (!read_size) {
            break;
        }
        total_size += read_size;
    }
    return total_size;
}

bool halite_source_get_size(HaliteSource *source, uint64_t *size,
                            GError **error)
{
    if (!halite_source_is_seekable(source)) {
        return halite_fail(error, HALITE_ERROR_UNSUPPORTED,
                           "cannot seek to the end of a stream");
    }
    return source->ops->get_size(source, size, error);
}

bool halite_source_pin(HaliteSource *source, uint64_t size, GError **error)
{
    return !source->ops->pin || source->ops->pin(source, size, error);
}

void halite_source_unpin(HaliteSource *source)
{
    if (source->ops->unpin) {
        source->ops->unpin(source);
    }
}

void halite_source_drop_cache(HaliteSource *source, uint64_t offset,
                              uint64_t size)
{
    if (source->ops->drop_cache) {
        source->ops->drop_cache(source, offset, size);
    }
}
