#include "narrow.h"

#include <string.h>

#include "cpu.h"

KERNEL void narrow_as(uint8_t *restrict out, const int64_t *restrict values, size_t count,
                      size_t size) {
    for (size_t i = 0; i < count; i++) {
        uint16_t two = (uint16_t)values[i];
        uint32_t four = (uint32_t)values[i];
        if (size == 1) out[i] = (uint8_t)values[i];
        else if (size == 2) memcpy(out + 2 * i, &two, 2);
        else memcpy(out + 4 * i, &four, 4);
    }
}

KERNEL size_t narrow(uint8_t *out, const int64_t *values, size_t count) {
    uint64_t bits = 0;
    for (size_t i = 0; i < count; i++) bits |= (uint64_t)values[i];
    size_t size = bits >> 32 ? 8 : bits >> 16 ? 4 : bits >> 8 ? 2 : 1;
    if (size == 1) narrow_as(out, values, count, 1);
    else if (size == 2) narrow_as(out, values, count, 2);
    else if (size == 4) narrow_as(out, values, count, 4);
    else memcpy(out, values, 8 * count);
    return size * count;
}

WITH_VECTORS static size_t narrow_vectors(uint8_t *out, const int64_t *values, size_t count) {
    return narrow(out, values, count);
}

size_t narrow_rows(const int64_t *values, const int64_t *offsets, size_t rows, uint8_t *out,
                   int64_t *sizes) {
    size_t written = 0;
    for (size_t row = 0; row < rows; row++) {
        size_t count = (size_t)(offsets[row + 1] - offsets[row]);
        const int64_t *first = values + offsets[row];
        size_t size = cpu_has_vectors ? narrow_vectors(out + written, first, count)
                                      : narrow(out + written, first, count);
        sizes[row] = (int64_t)size;
        written += size;
    }
    return written;
}

KERNEL void widen_as(uint8_t *restrict out, const uint8_t *restrict row, size_t count,
                     size_t size) {
    for (size_t i = 0; i < count; i++) {
        uint16_t two;
        uint32_t four;
        uint64_t value;
        if (size == 1) value = row[i];
        else if (size == 2) memcpy(&two, row + 2 * i, 2), value = two;
        else memcpy(&four, row + 4 * i, 4), value = four;
        memcpy(out + 8 * i, &value, 8);
    }
}

KERNEL void widen(uint8_t *out, const uint8_t *row, size_t size, size_t count) {
    if (size == 1) widen_as(out, row, count, 1);
    else if (size == 2) widen_as(out, row, count, 2);
    else widen_as(out, row, count, 4);
}

WITH_VECTORS static void widen_vectors(uint8_t *out, const uint8_t *row, size_t size,
                                       size_t count) {
    widen(out, row, size, count);
}

void widen_row(uint8_t *out, size_t to_size, const uint8_t *row, size_t from_size, size_t count) {
    if (from_size == to_size) memcpy(out, row, count * to_size);
    else if (cpu_has_vectors) widen_vectors(out, row, from_size, count);
    else widen(out, row, from_size, count);
}

void fill_values(uint8_t *out, size_t count, const uint8_t *value, size_t size) {
    size_t total = count * size;
    if (memcmp(value, value + 1, size - 1) == 0) {
        memset(out, *value, total);
    } else if (count) {
        memcpy(out, value, size);
        for (size_t done = size; done < total; done *= 2)
            memcpy(out + done, out, done < total - done ? done : total - done);
    }
}
