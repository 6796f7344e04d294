#include "rows.h"

#include <string.h>

#include "cpu.h"

/* Rows are taken a few at a time, so that they stay in cache while every column visits them. */
enum { TILE = 16 };

KERNEL void copy_value(uint8_t *to, const uint8_t *from, size_t size) {
    if (size == 8) memcpy(to, from, 8);
    else if (size == 4) memcpy(to, from, 4);
    else memcpy(to, from, size);
}

static size_t tile_stop(size_t start, size_t count) {
    return start + TILE < count ? start + TILE : count;
}

void pack_fields(uint8_t *rows, size_t row_size, size_t count, const Field *fields,
                 size_t field_count) {
    for (size_t start = 0; start < count; start += TILE) {
        size_t stop = tile_stop(start, count);
        for (size_t f = 0; f < field_count; f++) {
            Field field = fields[f];
            for (size_t i = start; i < stop; i++)
                copy_value(rows + i * row_size + field.offset, field.column + i * field.size,
                           field.size);
        }
    }
}

void unpack_fields(const uint8_t *rows, size_t row_size, const int64_t *index, size_t count,
                   const Field *fields, size_t field_count) {
    if (!field_count) return;
    const Field *last = &fields[field_count - 1];
    size_t head = fields->offset, span = last->offset + last->size - head;
    for (size_t start = 0; start < count; start += TILE) {
        size_t stop = tile_stop(start, count);
        for (size_t i = stop; i < tile_stop(stop, count); i++)
            prefetch_bytes(rows + index[i] * row_size + head, span);
        for (size_t f = 0; f < field_count; f++) {
            Field field = fields[f];
            for (size_t i = start; i < stop; i++)
                copy_value(field.column + i * field.size,
                           rows + index[i] * row_size + field.offset, field.size);
        }
    }
}

void scatter_rows(uint8_t *slots, const uint8_t *rows, size_t row_size, const int64_t *index,
                  size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (i + 4 < count) prefetch_bytes(slots + index[i + 4] * row_size, row_size);
        copy_value(slots + index[i] * row_size, rows + i * row_size, row_size);
    }
}

void gather_bytes(uint8_t *out, const uint8_t *data, const int64_t *starts, size_t count,
                  size_t size) {
    for (size_t i = 0; i < count; i++) copy_value(out + i * size, data + starts[i], size);
}
