#include "scale.h"

#include <string.h>

#include "cpu.h"
#include "rows.h"

/* A multiple of every channel count and of the vector width. */
enum { PATTERN = 96 };

KERNEL void scale_run(float *restrict out, const uint8_t *restrict values, size_t count,
                      float factor, float term) {
    for (size_t i = 0; i < count; i++) out[i] = (float)values[i] * factor + term;
}

KERNEL void scale_interleaved(float *restrict out, const uint8_t *restrict values, size_t count,
                              const float *coefficients, size_t channels) {
    float factors[PATTERN], terms[PATTERN];
    for (size_t at = 0; at < PATTERN; at += channels)
        for (size_t c = 0; c < channels; c++)
            factors[at + c] = coefficients[c], terms[at + c] = coefficients[channels + c];
    for (; count >= PATTERN; count -= PATTERN, out += PATTERN, values += PATTERN)
        for (size_t i = 0; i < PATTERN; i++) out[i] = (float)values[i] * factors[i] + terms[i];
    for (size_t i = 0; i < count; i++) out[i] = (float)values[i] * factors[i] + terms[i];
}

KERNEL void scale_row(float *out, const uint8_t *row, Scaling s) {
    float coefficients[2 * MAX_CHANNELS];
    memcpy(coefficients, row + s.coefficients_at, 2 * s.channels * sizeof(float));
    const uint8_t *values = row + s.values_at;
    if (s.channels > 1 && s.run == 1) {
        scale_interleaved(out, values, s.value_count, coefficients, s.channels);
        return;
    }
    size_t run = s.channels == 1 ? s.value_count : s.run;
    for (size_t at = 0, c = 0; at < s.value_count; at += run, c = c + 1 < s.channels ? c + 1 : 0)
        scale_run(out + at, values + at, run, coefficients[c], coefficients[s.channels + c]);
}

WITH_VECTORS static void scale_row_vectors(float *out, const uint8_t *row, Scaling scaling) {
    scale_row(out, row, scaling);
}

void scale_rows(float *out, const uint8_t *const *rows, size_t count, Scaling scaling) {
    for (size_t i = 0; i < count; i++, out += scaling.value_count) {
        if (i + 2 < count) prefetch_bytes(rows[i + 2] + scaling.values_at, scaling.value_count);
        if (cpu_has_vectors) scale_row_vectors(out, rows[i], scaling);
        else scale_row(out, rows[i], scaling);
    }
}
