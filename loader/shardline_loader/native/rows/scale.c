#include "scale.h"

#include <string.h>

#include "bytes.h"
#include "cpu.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

/* A multiple of every channel count and of the vector width. */
enum { PATTERN = 24 };

/* The coefficients of PATTERN consecutive values. */
typedef struct {
    float factors[PATTERN], terms[PATTERN];
} Pattern;

/* Scales the values in whole patterns and returns their number. It prefetches as many of `later`,
 * a little at a time, since a burst of requests would stall. */
KERNEL size_t scale_patterns(float *restrict out, const uint8_t *restrict values, size_t count,
                             const Pattern *pattern, const uint8_t *later) {
    size_t at = 0;
    for (; at + PATTERN <= count; at += PATTERN) {
        __builtin_prefetch(later + at);
        for (size_t i = 0; i < PATTERN; i++)
            out[at + i] = (float)values[at + i] * pattern->factors[i] + pattern->terms[i];
    }
    return at;
}

/* Written out, since compilers widen bytes with several shuffles where one load would do. */
WITH_VECTORS static size_t scale_patterns_vectors(float *out, const uint8_t *values, size_t count,
                                                  const Pattern *pattern, const uint8_t *later) {
#if defined(__x86_64__)
    __m256 factors[PATTERN / 8], terms[PATTERN / 8];
    for (size_t i = 0; i < PATTERN / 8; i++) {
        factors[i] = _mm256_loadu_ps(pattern->factors + 8 * i);
        terms[i] = _mm256_loadu_ps(pattern->terms + 8 * i);
    }
    size_t at = 0;
    for (; at + PATTERN <= count; at += PATTERN) {
        __builtin_prefetch(later + at);
        for (size_t i = 0; i < PATTERN / 8; i++) {
            __m128i bytes = _mm_loadl_epi64((const __m128i *)(values + at + 8 * i));
            __m256 floats = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes));
            floats = _mm256_add_ps(_mm256_mul_ps(floats, factors[i]), terms[i]);
            _mm256_storeu_ps(out + at + 8 * i, floats);
        }
    }
    return at;
#else
    return scale_patterns(out, values, count, pattern, later);
#endif
}

/* Value i has the coefficients of channel `i % channels`. */
KERNEL void scale_run(float *out, const uint8_t *values, size_t count, const float *factors,
                      const float *terms, size_t channels, const uint8_t *later) {
    Pattern pattern;
    for (size_t at = 0; at < PATTERN; at += channels)
        for (size_t c = 0; c < channels; c++)
            pattern.factors[at + c] = factors[c], pattern.terms[at + c] = terms[c];
    size_t done = cpu_has_vectors ? scale_patterns_vectors(out, values, count, &pattern, later)
                                  : scale_patterns(out, values, count, &pattern, later);
    for (size_t i = 0; done + i < count; i++)
        out[done + i] = (float)values[done + i] * pattern.factors[i] + pattern.terms[i];
}

/* `later` is the values of a row that is needed soon. */
static void scale_row(float *out, const uint8_t *row, const uint8_t *later, Scaling s) {
    float factors[2 * MAX_CHANNELS], *terms = factors + s.channels;
    memcpy(factors, row + s.coefficients_at, 2 * s.channels * sizeof(float));
    const uint8_t *values = row + s.values_at;
    size_t count = s.value_count;
    if (s.channels == 1) {
        scale_run(out, values, count, factors, terms, 1, later);
    } else if (s.run == 1) {
        scale_run(out, values, count, factors, terms, s.channels, later);
    } else {
        for (size_t at = 0, c = 0; at < count; at += s.run, c = c + 1 < s.channels ? c + 1 : 0)
            scale_run(out + at, values + at, s.run, factors + c, terms + c, 1, later + at);
    }
}

void scale_rows(float *out, const uint8_t *const *rows, size_t count, Scaling scaling) {
    size_t ahead = 1 + PREFETCH_BYTES / (scaling.value_count + 4 * CACHE_LINE);
    for (size_t i = 0; i < count; i++, out += scaling.value_count) {
        const uint8_t *later = rows[i + ahead < count ? i + ahead : i];
        __builtin_prefetch(later + scaling.coefficients_at);
        scale_row(out, rows[i], later + scaling.values_at, scaling);
    }
}
