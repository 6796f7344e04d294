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

/* Fills the columns, which must be contiguous, from these rows. */
void unpack_fields(const uint8_t *const *rows, size_t count, const Field *fields,
                   size_t field_count);

/* The size of a msgpack bin of `size` bytes, which must be under 2**32. */
static inline size_t bin_size(size_t size) { return size + (size >> 16 ? 5 : size >> 8 ? 3 : 2); }

/* Writes `size` bytes as a msgpack bin, and returns the end of what it wrote. */
uint8_t *write_bin(uint8_t *out, const uint8_t *data, size_t size);

/* Copies `size` bytes from each of `starts`, one after another. */
void gather_bytes(uint8_t *out, const uint8_t *data, const int64_t *starts, size_t count,
                  size_t size);

/* Prefetches the start of a row that is needed soon; the hardware prefetches the rest. */
static inline void prefetch_bytes(const uint8_t *row, size_t size) {
    size = size < 1024 ? size : 1024;
    for (size_t at = 0; at < size; at += 64) __builtin_prefetch(row + at);
    if (size) __builtin_prefetch(row + size - 1);
}
