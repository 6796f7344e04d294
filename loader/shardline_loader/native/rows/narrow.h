/* Narrows rows of int64 to the fewest bytes per value that hold them, and widens them again. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Writes each row with 1, 2, 4 or 8 bytes a value, and its size in bytes. A row with a negative
 * value takes 8. Returns the bytes written. */
size_t narrow_rows(const int64_t *values, const int64_t *offsets, size_t rows, uint8_t *out,
                   int64_t *sizes);

/* Writes a row's `count` values, each widened from `from_size` to `to_size` bytes. Sizes that
 * differ mean a row of narrow_rows, and `to_size` 8. */
void widen_row(uint8_t *out, size_t to_size, const uint8_t *row, size_t from_size, size_t count);

/* Repeats the `size` bytes of `value`. */
void fill_values(uint8_t *out, size_t count, const uint8_t *value, size_t size);
