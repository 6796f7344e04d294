#include "pixels.h"

#include <string.h>

#include "cpu.h"

KERNEL void mirror_as(uint8_t *restrict out, const uint8_t *restrict row, size_t count,
                      size_t size) {
    for (size_t i = 0; i < count; i++) memcpy(out + i * size, row + (count - 1 - i) * size, size);
}

/* Moves four bytes for each three. The next pixel overwrites the spare one. */
KERNEL void mirror_triples(uint8_t *restrict out, const uint8_t *restrict row, size_t count) {
    if (count < 2) {
        memcpy(out, row, 3 * count);
        return;
    }
    memcpy(out, row + 3 * (count - 1), 3);
    for (size_t i = 1; i + 1 < count; i++) memcpy(out + 3 * i, row + 3 * (count - 1 - i), 4);
    memcpy(out + 3 * (count - 1), row, 3);
}

static void mirror(uint8_t *out, const uint8_t *row, size_t count, size_t size) {
    if (size == 3) mirror_triples(out, row, count);
    else if (size == 1) mirror_as(out, row, count, 1);
    else if (size == 4) mirror_as(out, row, count, 4);
    else if (size == 12) mirror_as(out, row, count, 12);
    else mirror_as(out, row, count, size);
}

static size_t clamp(int64_t value, size_t most) {
    return value < 0 ? 0 : (size_t)value > most ? most : (size_t)value;
}

void crop_image(uint8_t *out, Extent size, const uint8_t *image, Extent extent, size_t pixel_size,
                int64_t top, int64_t left, int64_t flip) {
    size_t y0 = clamp(-top, size.height), y1 = clamp((int64_t)extent.height - top, size.height);
    size_t x0 = clamp(-left, size.width), x1 = clamp((int64_t)extent.width - left, size.width);
    size_t count = x1 - x0, out_row = size.width * pixel_size;
    if (count < size.width || y1 - y0 < size.height) memset(out, 0, size.height * out_row);
    out += (flip & FLIP_HORIZONTAL ? size.width - x1 : x0) * pixel_size;
    for (size_t y = y0; count && y < y1; y++) {
        const uint8_t *row = image + ((top + y) * extent.width + left + x0) * pixel_size;
        uint8_t *to = out + (flip & FLIP_VERTICAL ? size.height - 1 - y : y) * out_row;
        if (flip & FLIP_HORIZONTAL) mirror(to, row, count, pixel_size);
        else memcpy(to, row, count * pixel_size);
    }
}

KERNEL void transpose(uint8_t *restrict out, const uint8_t *restrict bytes, size_t rows,
                      size_t columns) {
    if (rows == 3) {
        for (size_t i = 0; i < columns; i++)
            for (size_t c = 0; c < 3; c++) out[3 * i + c] = bytes[c * columns + i];
    } else if (columns == 3) {
        uint8_t *restrict red = out, *restrict green = out + rows, *restrict blue = out + 2 * rows;
        for (size_t i = 0; i < rows; i++)
            red[i] = bytes[3 * i], green[i] = bytes[3 * i + 1], blue[i] = bytes[3 * i + 2];
    } else {
        for (size_t row = 0; row < rows; row++)
            for (size_t i = 0; i < columns; i++) out[i * rows + row] = bytes[row * columns + i];
    }
}

WITH_VECTORS static void transpose_vectors(uint8_t *out, const uint8_t *bytes, size_t rows,
                                           size_t columns) {
    transpose(out, bytes, rows, columns);
}

void transpose_bytes(uint8_t *out, const uint8_t *bytes, size_t rows, size_t columns) {
    if (cpu_has_vectors) transpose_vectors(out, bytes, rows, columns);
    else transpose(out, bytes, rows, columns);
}

/* LANES is a multiple of every channel count, so each lane stays with one channel. ROUNDS bytes
 * of 255 still fit a lane's 16 bits. */
enum { LANES = 48, ROUNDS = 256 };

KERNEL void sum(double *out, const uint8_t *values, size_t count, size_t channels) {
    uint64_t totals[8] = {0};
    while (count) {
        uint16_t sums[LANES] = {0};
        uint32_t squares[LANES] = {0};
        for (int round = 0; round < ROUNDS && count; round++) {
            uint8_t padded[LANES];
            size_t size = count < LANES ? count : LANES;
            const uint8_t *next =
                size == LANES ? values : memcpy(memset(padded, 0, LANES), values, size);
            for (size_t i = 0; i < LANES; i++) {
                sums[i] += next[i];
                squares[i] += (uint16_t)(next[i] * next[i]);
            }
            values += size, count -= size;
        }
        for (size_t at = 0; at < LANES; at += channels)
            for (size_t c = 0; c < channels; c++)
                totals[c] += sums[at + c], totals[channels + c] += squares[at + c];
    }
    for (size_t i = 0; i < 2 * channels; i++) out[i] = (double)totals[i];
}

WITH_VECTORS static void sum_vectors(double *out, const uint8_t *values, size_t count,
                                     size_t channels) {
    sum(out, values, count, channels);
}

void sum_channels(double *out, const uint8_t *values, size_t pixels, size_t channels) {
    if (cpu_has_vectors) sum_vectors(out, values, pixels * channels, channels);
    else sum(out, values, pixels * channels, channels);
}
