/* A bounds-checked cursor over protobuf's wire format. Every read returns false on bad input. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *at, *end;
} Cursor;

enum { VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 };
enum { MAX_VARINT_BYTES = 10, MAX_GROUP_DEPTH = 100 };

static inline uint32_t tag_of(uint32_t field, uint32_t wire_type) { return field << 3 | wire_type; }

static inline size_t remaining(const Cursor *cursor) { return (size_t)(cursor->end - cursor->at); }

static inline bool read_varint(Cursor *cursor, uint64_t *value) {
    if (__builtin_expect(cursor->at < cursor->end && *cursor->at < 0x80, 1)) {
        *value = *cursor->at++;
        return true;
    }
    *value = 0;
    for (int shift = 0; shift < 7 * MAX_VARINT_BYTES && cursor->at < cursor->end; shift += 7) {
        uint8_t byte = *cursor->at++;
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

static inline bool read_tag(Cursor *cursor, uint32_t *tag) {
    uint64_t value;
    if (!read_varint(cursor, &value) || value < 8 || value > UINT32_MAX) return false;
    *tag = (uint32_t)value;
    return true;
}

static inline bool read_bytes(Cursor *cursor, uint64_t size, Cursor *bytes) {
    if (size > remaining(cursor)) return false;
    *bytes = (Cursor){cursor->at, cursor->at + size};
    cursor->at += size;
    return true;
}

static inline bool read_delimited(Cursor *cursor, Cursor *bytes) {
    uint64_t size;
    return read_varint(cursor, &size) && read_bytes(cursor, size, bytes);
}

/* Passes over the value of a field whose tag has been read, and which lies within `depth` groups.
 * Returns where it ends, or NULL. */
const uint8_t *end_of_field(Cursor cursor, uint32_t tag, int depth);

static inline bool skip_field(Cursor *cursor, uint32_t tag) {
    cursor->at = end_of_field(*cursor, tag, 0);
    return cursor->at != NULL;
}
