/*
 * The name, type, default and range of each parameter
 *
 * A row is X(name, field, type, default, ...).  @field is the member that
 * stores the value in QEMU, @type is a HaliteParamType without its prefix, and
 * the remaining arguments initialize members of HaliteParamSpec.  The rows are
 * macros because QEMU's Property arrays need constant initializers.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef COMMON_PARAMETER_TABLE_H
#define COMMON_PARAMETER_TABLE_H

#include <stdint.h>

#define HALITE_BUFFER_SIZE_MIN (UINT64_C(16) << 20)

/* clang-format off */

#define HALITE_PARAM_CHOICES(...) \
    .choices = (const char *const[]){ __VA_ARGS__, NULL }

/* The migration object.  The fields are those of QAPI's HaliteParameters. */
#define HALITE_MIGRATION_PARAMS(X)                                             \
    /* In the order of HaliteCodecId */                                        \
    X("halite-codec", halite_codec, ENUM, 3 /* auto */,                        \
      HALITE_PARAM_CHOICES("zstd", "lz4", "zlib", "auto"),                     \
      .max_levels = (const uint8_t[]){ 19, 12, 9, 19 })                        \
    X("halite-level", halite_level, UINT8, 1,                                  \
      .range = { 1, 19 }, .checked_at_save = true)                             \
    X("halite-lazy", halite_lazy, BOOL, true)                                  \
    X("halite-retry-time", halite_retry_time, UINT32, UINT32_MAX,              \
      .range = { 0, UINT32_MAX })                                              \
    X("halite-trace-time", halite_trace_time, UINT32, 500,                     \
      .range = { 0, UINT32_MAX })                                              \
    X("halite-buffer-size", halite_buffer_size, SIZE, 0,                       \
      .range = { HALITE_BUFFER_SIZE_MIN, UINT64_MAX, .allows_zero = true },    \
      .checked_at_save = true)                                                 \
    /* Under libvirt, the kernel breaks the image's lease after 45 s. */       \
    X("halite-record-time", halite_record_time, UINT32, 0,                     \
      .range = { 0, UINT32_MAX }, .xml_max = 30000)                            \
    X("mig-auto", mig_auto, BOOL, false,                                       \
      .no_xml_attribute = true)                                                \
    X("mig-history-size", mig_history_size, SIZE, 0,                           \
      .range = { UINT64_C(16) << 20, UINT64_C(64) << 30,                       \
                 .allows_zero = true })                                        \
    X("mig-level", mig_level, UINT8, 0,                                        \
      .range = { 0, 7 })                                                       \
    X("mig-references", mig_references, PATH, 0)                               \
    /* In the order of HmigFeature */                                          \
    X("mig-without", mig_without, FLAGS, 0,                                    \
      HALITE_PARAM_CHOICES("free", "base-disk", "writable-disk", "image",      \
                           "history", "primer", "delta", "grouping"),          \
      .no_xml_attribute = true)

/* virtio-scsi.  The fields are those of VicDevice. */
#define HALITE_VIC_PARAMS(X)                                                   \
    X("vic", enabled, BOOL, false,                                             \
      .no_xml_attribute = true,                                                \
      .description = "Coalesce interrupts under load")                         \
    X("vic-policy", policy, ENUM, 0 /* adaptive */,                            \
      HALITE_PARAM_CHOICES("adaptive", "paper"),                               \
      .description = "adaptive/paper")                                         \
    /* A threshold of 1 would delay a guest that waits for each command. */    \
    X("vic-cif-threshold", config.cif_threshold, UINT32, 4,                    \
      .range = { 2, 1024 /* VIRTQUEUE_MAX_SIZE */ },                           \
      .description = "Queue depth below which interrupts are not delayed")     \
    X("vic-iops-threshold", config.iops_threshold, UINT32, 2000,               \
      .range = { 1, 10000000 },                                                \
      .description = "IOPS of a queue below which interrupts are not delayed") \
    X("vic-epoch-ms", config.epoch_ms, UINT32, 200,                            \
      .range = { 1, 60000 },                                                   \
      .description = "Period over which IOPS is measured")                     \
    X("vic-deadline-us", config.deadline_us, UINT32, 500,                      \
      .range = { 1, 1000000 },                                                 \
      .description = "Maximum delay of an interrupt")                          \
    X("vic-min-interval-us", config.min_interval_us, UINT32, 100,              \
      .range = { 0, 1000000 },                                                 \
      .description =                                                           \
          "Minimum interval between coalesced interrupts (policy 'paper')")    \
    X("vic-disk-depth", config.disk_depth, UINT32, 48,                         \
      .range = { 1, 1024 /* VIRTQUEUE_MAX_SIZE */ },                           \
      .description =                                                           \
          "Commands in flight that saturate the disk (policy 'adaptive')")

/* clang-format on */

#endif
