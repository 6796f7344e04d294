#include "rows.h"

#include <string.h>

#include "cpu.h"

/* Rows are taken a few at a time, so that they stay in cache while every column visits them. */
enum { TILE = 32 };

KERNEL void copy_value(uint8_t *to, const uint8_t *from, size_t size) {
    if (size == 8) memcpy(to, from, 8);
    else if (size == 4) memcpy(to, from, 4);
    else memcpy(to, from, size);
}

static size_t tile_stop(size_t start, size_t count) {
    return start + TILE < count ? start + TILE : count;
}

/* Neighbours that already lie side by side, as the parser leaves single numbers, are one copy. */
static size_t merge_fields(Field *fields, size_t count) {
    size_t merged = 0;
    for (size_t f = 0; f < count; f++) {
        Field *last = merged ? &fields[merged - 1] : NULL;
        if (last && fields[f].stride == last->stride &&
            fields[f].column == last->column + last->size &&
            fields[f].offset == last->offset + last->size)
            last->size += fields[f].size;
        else
            fields[merged++] = fields[f];
    }
    return merged;
}

KERNEL void copy_strided(uint8_t *to, size_t to_stride, const uint8_t *from, size_t from_stride,
                         size_t count, size_t size) {
    for (size_t i = 0; i < count; i++) copy_value(to + i * to_stride, from + i * from_stride, size);
}

void pack_fields(uint8_t *rows, size_t row_size, size_t count, Field *fields, size_t field_count) {
    field_count = merge_fields(fields, field_count);
    for (size_t start = 0; start < count; start += TILE)
        for (const Field *field = fields; field < fields + field_count; field++)
            copy_strided(rows + start * row_size + field->offset, row_size,
                         field->column + start * field->stride, field->stride,
                         tile_stop(start, count) - start, field->size);
}

KERNEL void unpack_tile(const uint8_t *const *tile, size_t start, size_t count, Field field,
                        size_t size) {
    for (size_t i = 0; i < count; i++)
        memcpy(field.column + (start + i) * size, tile[i] + field.offset, size);
}

void unpack_fields(const uint8_t *const *rows, size_t count, const Field *fields,
                   size_t field_count) {
    if (!field_count) return;
    const Field *last = &fields[field_count - 1];
    size_t head = fields->offset, span = last->offset + last->size - head;
    for (size_t start = 0; start < count; start += TILE) {
        size_t stop = tile_stop(start, count), ahead = stop, until = tile_stop(stop, count);
        const uint8_t *const *tile = rows + start;
        for (size_t f = 0; f < field_count; f++) {
            /* Prefetch the next tile gradually, as a burst of requests would stall. */
            for (; ahead < until && (ahead - stop) * field_count < (f + 1) * TILE; ahead++)
                prefetch_bytes(rows[ahead] + head, span);
            if (fields[f].size == 8) unpack_tile(tile, start, stop - start, fields[f], 8);
            else if (fields[f].size == 4) unpack_tile(tile, start, stop - start, fields[f], 4);
            else unpack_tile(tile, start, stop - start, fields[f], fields[f].size);
        }
    }
}

uint8_t *write_bin(uint8_t *out, const uint8_t *data, size_t size) {
    size_t size_bytes = bin_size(size) - size - 1;
    *out++ = (uint8_t)(0xc4 + size_bytes / 2);
    while (size_bytes--) *out++ = (uint8_t)(size >> 8 * size_bytes);
    if (size) memcpy(out, data, size);
    return out + size;
}

void gather_bytes(uint8_t *out, const uint8_t *data, const int64_t *starts, size_t count,
                  size_t size) {
    for (size_t i = 0; i < count; i++) copy_value(out + i * size, data + starts[i], size);
}
