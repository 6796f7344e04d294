#include "wire.h"

static const uint8_t *end_of_group(Cursor cursor, uint32_t field, int depth) {
    uint32_t tag;
    while (depth < MAX_GROUP_DEPTH && cursor.at && read_tag(&cursor, &tag)) {
        if (tag == tag_of(field, GROUP_END)) return cursor.at;
        cursor.at = end_of_field(cursor, tag, depth + 1);
    }
    return NULL;
}

const uint8_t *end_of_field(Cursor cursor, uint32_t tag, int depth) {
    uint64_t value;
    Cursor bytes;
    switch (tag & 7) {
    case VARINT: return read_varint(&cursor, &value) ? cursor.at : NULL;
    case FIXED64: return read_bytes(&cursor, 8, &bytes) ? cursor.at : NULL;
    case DELIMITED: return read_delimited(&cursor, &bytes) ? cursor.at : NULL;
    case GROUP_START: return end_of_group(cursor, tag >> 3, depth);
    case FIXED32: return read_bytes(&cursor, 4, &bytes) ? cursor.at : NULL;
    default: return NULL;
    }
}
