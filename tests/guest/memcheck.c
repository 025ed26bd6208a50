/*
 * Guest program: continuously rewrite memory and verify its content
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define USAGE                                                           \
    "usage: memcheck start [-m MiB] [-t threads] [-r MiB/s] [-a MiB]\n" \
    "                      [-f MiB] [-s seed]\n"                        \
    "       memcheck status|verify|pause|resume|corrupt|stop"

#define PAGE_BYTES 4096
#define WORDS_PER_PAGE (PAGE_BYTES / sizeof(uint64_t))
#define CHUNKS_PER_MIB 4
#define CHUNK_PAGES (256 / CHUNKS_PER_MIB)
#define CHUNK_BYTES (CHUNK_PAGES * PAGE_BYTES)

typedef enum AreaKind {
    AREA_HEAP,  /* rewritten in place */
    AREA_ALLOC, /* freed with MADV_DONTNEED, and faulted in again later */
    AREA_FILE,  /* written through the page cache to the disk */
} AreaKind;

/*
 * One thread's memory.  Its expected content is computed from @step alone.  A
 * table of checksums could lose the same write as the page, and hide the error.
 */
typedef struct Area {
    AreaKind kind;
    uint64_t id;
    uint64_t chunk_count;
    uint64_t step; /* chunks written; wraps around the area as a ring */
    double seconds_per_step;
    char *memory; /* for a file, a buffer of one chunk */
    int fd;
} Area;

/* Workers hold it shared for a step; a command holds it exclusively. */
static pthread_rwlock_t areas_lock =
    PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static Area *areas;
static size_t area_count;
static uint64_t seed = 1;
static atomic_ulong error_count;

static const struct sockaddr_un socket_address = { AF_UNIX, "\0memcheck" };

/* splitmix64: patterns must be cheap to generate under emulation. */
static uint64_t hash_u64(uint64_t x)
{
    x += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

/* Of 8 pages, 1 is zero, 1 a duplicate, 3 compressible and 3 incompressible. */
static void generate_page(uint64_t *words, const Area *area, uint64_t step,
                          unsigned page_index)
{
    uint64_t key = hash_u64(hash_u64(hash_u64(seed) + area->id) +
                            step * CHUNK_PAGES + page_index);
    unsigned type = key % 8;
    unsigned run_shift = type >= 5 ? 4 : 0;

    if (type == 0) {
        memset(words, 0, PAGE_BYTES);
        return;
    }
    if (type == 1) {
        key = hash_u64(seed + (key >> 60));
    }
    for (size_t i = 0; i < WORDS_PER_PAGE; i++) {
        words[i] = hash_u64(key + (i >> run_shift));
    }
}

static off_t get_chunk_offset(const Area *area, uint64_t step)
{
    return step % area->chunk_count * CHUNK_BYTES;
}

static char *get_chunk_memory(const Area *area, uint64_t step)
{
    return area->memory +
           (area->kind == AREA_FILE ? 0 : get_chunk_offset(area, step));
}

static void check_chunk(const Area *area, uint64_t step)
{
    char *chunk = get_chunk_memory(area, step);
    uint64_t expected[WORDS_PER_PAGE];

    if (area->kind == AREA_FILE &&
        pread(area->fd, chunk, CHUNK_BYTES, get_chunk_offset(area, step)) !=
            CHUNK_BYTES) {
        err(1, "cannot read the file");
    }
    for (unsigned page_index = 0; page_index < CHUNK_PAGES; page_index++) {
        generate_page(expected, area, step, page_index);
        if (memcmp(expected, chunk + page_index * PAGE_BYTES, PAGE_BYTES) !=
                0 &&
            error_count++ < 10) {
            warnx("area %" PRIu64 ", step %" PRIu64 ": wrong page at %p",
                  area->id, step, chunk + page_index * PAGE_BYTES);
        }
    }
}

static void write_chunk(const Area *area, uint64_t step)
{
    char *chunk = get_chunk_memory(area, step);

    for (unsigned page_index = 0; page_index < CHUNK_PAGES; page_index++) {
        generate_page((uint64_t *)(chunk + page_index * PAGE_BYTES), area, step,
                      page_index);
    }
    if (area->kind == AREA_FILE &&
        pwrite(area->fd, chunk, CHUNK_BYTES, get_chunk_offset(area, step)) !=
            CHUNK_BYTES) {
        err(1, "cannot write the file");
    }
}

/* Half of an AREA_ALLOC area is free at any time. */
static uint64_t count_live_chunks(const Area *area)
{
    return area->kind == AREA_ALLOC ? area->chunk_count / 2 : area->chunk_count;
}

static void run_step(Area *area)
{
    if (area->step >= count_live_chunks(area)) {
        uint64_t oldest_step = area->step - count_live_chunks(area);

        check_chunk(area, oldest_step);
        if (area->kind == AREA_ALLOC) {
            madvise(get_chunk_memory(area, oldest_step), CHUNK_BYTES,
                    MADV_DONTNEED);
        }
    }
    write_chunk(area, area->step++);

    /* Every other pass reads the file back from the disk. */
    if (area->kind == AREA_FILE && area->step % (2 * area->chunk_count) == 0) {
        if (fdatasync(area->fd) < 0) {
            err(1, "cannot sync the file");
        }
        posix_fadvise(area->fd, 0, 0, POSIX_FADV_DONTNEED);
    }
}

static double get_time_seconds(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *worker_thread_main(void *opaque)
{
    Area *area = opaque;
    double deadline_seconds = get_time_seconds();

    for (;;) {
        double remaining_seconds;

        pthread_rwlock_rdlock(&areas_lock);
        run_step(area);
        pthread_rwlock_unlock(&areas_lock);

        deadline_seconds += area->seconds_per_step;
        remaining_seconds = deadline_seconds - get_time_seconds();
        if (remaining_seconds > 0) {
            usleep(remaining_seconds * 1e6);
        } else if (remaining_seconds < -0.1) {
            /* Do not catch up after a pause. */
            deadline_seconds = get_time_seconds();
        }
    }
    return NULL;
}

static void add_area(AreaKind kind, uint64_t chunk_count,
                     double seconds_per_step)
{
    size_t size = kind == AREA_FILE ? CHUNK_BYTES : chunk_count * CHUNK_BYTES;
    Area *area = &areas[area_count];

    if (!chunk_count) {
        return;
    }
    *area = (Area){ kind, area_count++, chunk_count, 0, seconds_per_step, NULL,
                    -1 };
    area->memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area->memory == MAP_FAILED) {
        err(1, "cannot allocate %zu bytes", size);
    }
    if (kind == AREA_ALLOC) {
        /* A huge page would stay allocated while any part of it is in use. */
        madvise(area->memory, size, MADV_NOHUGEPAGE);
    } else if (kind == AREA_FILE) {
        area->fd = open("/var/tmp", O_RDWR | O_TMPFILE, 0600);
        if (area->fd < 0) {
            err(1, "cannot create a file in /var/tmp");
        }
    }
    while (area->step < count_live_chunks(area)) {
        run_step(area);
    }
}

static void verify_areas(void)
{
    for (Area *area = areas; area < areas + area_count; area++) {
        for (uint64_t age = 1; age <= count_live_chunks(area); age++) {
            check_chunk(area, area->step - age);
        }
    }
}

static void send_statistics(int client_fd)
{
    uint64_t pass_count = UINT64_MAX, step_count = 0;

    for (Area *area = areas; area < areas + area_count; area++) {
        uint64_t rewrite_count = area->step - count_live_chunks(area);

        step_count += rewrite_count;
        if (rewrite_count / area->chunk_count < pass_count) {
            pass_count = rewrite_count / area->chunk_count;
        }
    }
    dprintf(client_fd, "passes=%" PRIu64 " pages=%" PRIu64 " errors=%lu\n",
            pass_count, step_count * CHUNK_PAGES, error_count);
}

static void serve_commands(int listen_fd)
{
    bool paused = false;

    for (;;) {
        int client_fd = accept(listen_fd, NULL, NULL);
        char command[16] = "";

        if (client_fd < 0 ||
            read(client_fd, command, sizeof(command) - 1) < 0) {
            err(1, "cannot read a command");
        }
        if (!paused) {
            pthread_rwlock_wrlock(&areas_lock);
        }
        if (!strcmp(command, "verify") || !strcmp(command, "stop")) {
            verify_areas();
        } else if (!strcmp(command, "pause")) {
            paused = true;
        } else if (!strcmp(command, "resume")) {
            paused = false;
        } else if (!strcmp(command, "corrupt")) {
            *get_chunk_memory(areas, areas->step - 1) ^= 1;
        } else if (strcmp(command, "status") != 0) {
            command[0] = 0;
        }
        if (command[0]) {
            send_statistics(client_fd);
        }
        if (!strcmp(command, "stop")) {
            close(listen_fd);
            exit(0);
        }
        if (!paused) {
            pthread_rwlock_unlock(&areas_lock);
        }
        close(client_fd);
    }
}

static unsigned long parse_number(const char *text)
{
    char *end;
    unsigned long value = strtoul(text, &end, 0);

    if (end == text || *end || *text == '-') {
        errx(2, "'%s' is not a number", text);
    }
    return value;
}

/* Fill all areas, then daemonize and serve commands.  Does not return. */
static void start_daemon(int listen_fd, int argc, char **argv)
{
    unsigned long heap_mib = 32, thread_count = 2, rate_mib_per_second = 0,
                  alloc_mib = 0, file_mib = 0;
    int option;

    while ((option = getopt(argc, argv, "m:t:r:a:f:s:")) != -1) {
        switch (option) {
        case 'm':
            heap_mib = parse_number(optarg);
            break;
        case 't':
            thread_count = parse_number(optarg);
            break;
        case 'r':
            rate_mib_per_second = parse_number(optarg);
            break;
        case 'a':
            alloc_mib = parse_number(optarg);
            break;
        case 'f':
            file_mib = parse_number(optarg);
            break;
        case 's':
            seed = parse_number(optarg);
            break;
        default:
            errx(2, USAGE);
        }
    }
    if (!thread_count || heap_mib < thread_count) {
        errx(2, "need a thread, and at least 1 MiB for each");
    }
    if (bind(listen_fd, (const struct sockaddr *)&socket_address,
             sizeof(socket_address)) ||
        listen(listen_fd, 8)) {
        err(1, "cannot listen for commands");
    }

    areas = calloc(thread_count + 2, sizeof(*areas));
    if (!areas) {
        err(1, "cannot allocate %lu threads", thread_count);
    }
    for (unsigned long i = 0; i < thread_count; i++) {
        add_area(AREA_HEAP, heap_mib * CHUNKS_PER_MIB / thread_count,
                 rate_mib_per_second ? (double)thread_count /
                                           rate_mib_per_second / CHUNKS_PER_MIB
                                     : 0);
    }
    add_area(AREA_ALLOC, alloc_mib * CHUNKS_PER_MIB, 0);
    add_area(AREA_FILE, file_mib * CHUNKS_PER_MIB, 0);

    if (daemon(0, 1) < 0 || !freopen("/dev/console", "w", stderr)) {
        err(1, "cannot become a daemon");
    }
    setlinebuf(stderr);
    for (size_t i = 0; i < area_count; i++) {
        pthread_t thread;

        if (pthread_create(&thread, NULL, worker_thread_main, &areas[i])) {
            errx(1, "cannot start a thread");
        }
    }
    serve_commands(listen_fd);
}

int main(int argc, char **argv)
{
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    char reply[128] = "";

    if (argc < 2) {
        errx(2, USAGE);
    }
    if (fd < 0) {
        err(1, "cannot create a socket");
    }
    if (!strcmp(argv[1], "start")) {
        start_daemon(fd, argc - 1, argv + 1);
    }
    if (connect(fd, (const struct sockaddr *)&socket_address,
                sizeof(socket_address)) ||
        write(fd, argv[1], strlen(argv[1])) < 0) {
        err(1, "not running");
    }
    if (read(fd, reply, sizeof(reply) - 1) <= 0) {
        errx(2, "no reply to '%s'\n" USAGE, argv[1]);
    }
    fputs(reply, stdout);
    return !strstr(reply, " errors=0\n");
}
