/*
 * Byte buffers, bounds-checked readers, and LEB128 varints
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef MIGRATE_MIG_CODEC_VARINT_H
#define MIGRATE_MIG_CODEC_VARINT_H

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Unlike a GString it never reallocates, so its owner chooses the memory. */
typedef struct HmigBuffer {
    uint8_t *data;
    size_t len, capacity;
} HmigBuffer;

/* A read past @end sets @overrun, and returns 0 or NULL. */
typedef struct HmigReader {
    const uint8_t *next, *end;
    bool overrun;
} HmigReader;

static inline uint64_t hmig_get_word(const uint8_t *bytes, size_t index)
{
    uint64_t value;

    memcpy(&value, bytes + index * sizeof(value), sizeof(value));
    return value;
}

static inline void hmig_set_word(uint8_t *bytes, size_t index, uint64_t value)
{
    memcpy(bytes + index * sizeof(value), &value, sizeof(value));
}

/* Append @size uninitialised bytes, and return their address. */
static inline uint8_t *hmig_buffer_extend(HmigBuffer *buffer, size_t size)
{
    g_assert(size <= buffer->capacity - buffer->len);
    buffer->len += size;
    return buffer->data + buffer->len - size;
}

static inline void hmig_put_bytes(HmigBuffer *buffer, const void *bytes,
                                  size_t size)
{
    memcpy(hmig_buffer_extend(buffer, size), bytes, size);
}

static inline void hmig_put_byte(HmigBuffer *buffer, uint8_t value)
{
    *hmig_buffer_extend(buffer, 1) = value;
}

static inline void hmig_put_varint(HmigBuffer *buffer, uint64_t value)
{
    for (; value >= 0x80; value >>= 7) {
        hmig_put_byte(buffer, value | 0x80);
    }
    hmig_put_byte(buffer, value);
}

/* Zigzag-encode @delta, the wrapped difference of two unsigned numbers. */
static inline void hmig_put_signed_varint(HmigBuffer *buffer, uint64_t delta)
{
    hmig_put_varint(buffer, delta << 1 ^ -(delta >> 63));
}

static inline const uint8_t *hmig_get_bytes(HmigReader *reader, size_t size)
{
    if (size > (size_t)(reader->end - reader->next)) {
        reader->overrun = true;
        return NULL;
    }
    reader->next += size;
    return reader->next - size;
}

static inline uint64_t hmig_get_varint(HmigReader *reader)
{
    uint64_t value = 0;

    for (unsigned shift = 0; shift < 64 && reader->next < reader->end;
         shift += 7) {
        value |= (uint64_t)(*reader->next & 0x7f) << shift;
        if (*reader->next++ < 0x80) {
            return value;
        }
    }
    reader->overrun = true;
    return 0;
}

static inline uint64_t hmig_get_signed_varint(HmigReader *reader)
{
    uint64_t value = hmig_get_varint(reader);

    return value >> 1 ^ -(value & 1);
}

#endif
