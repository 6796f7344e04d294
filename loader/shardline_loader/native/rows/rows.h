/* Copies between columns and packed rows, in which one row's values lie side by side. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* One column, whose rows are `stride` bytes apart, and the bytes that it takes in a packed row. */
typedef struct {
    uint8_t *column;
    size_t stride, offset, size;
} Field;

/* Overwrites `fields`. */
void pack_fields(uint8_t *rows, size_t row_size, size_t count, Field *fields, size_t field_count);

/* Fills the columns, which must be contiguous, from rows[index[0]], rows[index[1]], ... */
void unpack_fields(const uint8_t *rows, size_t row_size, const int64_t *index, size_t count,
                   const Field *fields, size_t field_count);

/* Copies consecutive rows to slots[index[0]], slots[index[1]], ... */
void scatter_rows(uint8_t *slots, const uint8_t *rows, size_t row_size, const int64_t *index,
                  size_t count);

/* Copies `size` bytes from each of `starts`, one after another. */
void gather_bytes(uint8_t *out, const uint8_t *data, const int64_t *starts, size_t count,
                  size_t size);

/* Prefetches the start of a row that is needed soon; the hardware prefetches the rest. */
static inline void prefetch_bytes(const uint8_t *row, size_t size) {
    size = size < 1024 ? size : 1024;
    for (size_t at = 0; at < size; at += 64) __builtin_prefetch(row + at);
    if (size) __builtin_prefetch(row + size - 1);
}
