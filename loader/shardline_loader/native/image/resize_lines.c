#include "resize_lines.h"

#include "cpu.h"

/* Columns are blended in groups of eight pixels. A vector holds pixels x and x + 4 of a group. */
enum { GROUP = 8, HALF = GROUP / 2 };

void spread_weights(float *spread, const float *weights, size_t width, size_t taps) {
    for (size_t group = 0; group + GROUP <= width; group += GROUP)
        for (size_t x = group; x < group + HALF; x++)
            for (size_t tap = 0; tap < taps; tap++, spread += 2 * SPREAD)
                for (size_t i = 0; i < SPREAD; i++) {
                    spread[i] = weights[x * taps + tap];
                    spread[SPREAD + i] = weights[(x + HALF) * taps + tap];
                }
}

#if defined(__x86_64__)
#include <immintrin.h>

WITH_VECTORS KERNEL __m256 weighted_bytes(const uint8_t *bytes, float weight) {
    __m256i values = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)bytes));
    return _mm256_cvtepi32_ps(values) * _mm256_set1_ps(weight);
}

WITH_VECTORS KERNEL size_t blend_rows(float *restrict line, const uint8_t *row, size_t row_size,
                                      size_t count, const float *restrict weights, size_t taps) {
    size_t i = 0;
#pragma GCC unroll 2
    for (; i + 8 <= count; i += 8) {
        __m256 sum = {0};
        for (size_t tap = 0; tap < taps; tap += 2) {
            const uint8_t *upper = row + tap * row_size + i;
            __m256 blend = weighted_bytes(upper, weights[tap]);
            if (tap + 1 < taps) blend += weighted_bytes(upper + row_size, weights[tap + 1]);
            if (tap) sum += blend;
            else sum = blend;
        }
        _mm256_storeu_ps(line + i, sum);
    }
    return i;
}

/* The usual numbers of taps get loops of their own, which the compiler unrolls. */
WITH_VECTORS size_t blend_byte_rows(float *restrict line, const uint8_t *row, size_t row_size,
                                    size_t count, const float *restrict weights, size_t taps) {
    switch (taps) {
    case 2: return blend_rows(line, row, row_size, count, weights, 2);
    case 3: return blend_rows(line, row, row_size, count, weights, 3);
    case 4: return blend_rows(line, row, row_size, count, weights, 4);
    default: return blend_rows(line, row, row_size, count, weights, taps);
    }
}

/* Pixels x and x + 4 of a group, rounded. */
WITH_VECTORS KERNEL __m256i two_pixels(const float *line, const size_t *first, const float *spread,
                                       size_t x, size_t taps) {
    const float *low = line + 3 * first[x], *high = line + 3 * first[x + HALF];
    __m256 sum = {0};
    for (size_t tap = 0; tap < taps; tap++) {
        __m256 term = _mm256_loadu2_m128(high + 3 * tap, low + 3 * tap) *
                      _mm256_loadu_ps(spread + (x * taps + tap) * 2 * SPREAD);
        if (tap) sum += term;
        else sum = term;
    }
    return _mm256_cvttps_epi32(sum + _mm256_set1_ps(0.5f));
}

/* Pixels x, x + 1, x + 4 and x + 5, as 16-bit numbers with a spare fourth channel. */
WITH_VECTORS KERNEL __m256i four_pixels(const float *line, const size_t *first, const float *spread,
                                        size_t x, size_t taps) {
    return _mm256_packs_epi32(two_pixels(line, first, spread, x, taps),
                              two_pixels(line, first, spread, x + 1, taps));
}

WITH_VECTORS KERNEL size_t blend_columns(uint8_t *out, const float *line, const size_t *first,
                                         const float *spread, size_t width, size_t taps) {
    __m256i without_spares = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
    __m256i without_gap = _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 7, 7);
    size_t x = 0;
    for (; x + GROUP <= width; x += GROUP, spread += GROUP * taps * SPREAD) {
        __m256i pixels = _mm256_packus_epi16(four_pixels(line, first + x, spread, 0, taps),
                                             four_pixels(line, first + x, spread, 2, taps));
        pixels = _mm256_shuffle_epi8(pixels, without_spares);
        pixels = _mm256_permutevar8x32_epi32(pixels, without_gap);
        _mm_storeu_si128((__m128i *)(out + 3 * x), _mm256_castsi256_si128(pixels));
        _mm_storel_epi64((__m128i *)(out + 3 * x + 16), _mm256_extracti128_si256(pixels, 1));
    }
    return x;
}

WITH_VECTORS size_t blend_rgb_columns(uint8_t *out, const float *line, const size_t *first,
                                      const float *spread, size_t width, size_t taps) {
    switch (taps) {
    case 2: return blend_columns(out, line, first, spread, width, 2);
    case 3: return blend_columns(out, line, first, spread, width, 3);
    case 4: return blend_columns(out, line, first, spread, width, 4);
    default: return blend_columns(out, line, first, spread, width, taps);
    }
}

#else

size_t blend_byte_rows(float *line, const uint8_t *row, size_t row_size, size_t count,
                       const float *weights, size_t taps) {
    (void)line, (void)row, (void)row_size, (void)count, (void)weights, (void)taps;
    return 0;
}

size_t blend_rgb_columns(uint8_t *out, const float *line, const size_t *first, const float *spread,
                         size_t width, size_t taps) {
    (void)out, (void)line, (void)first, (void)spread, (void)width, (void)taps;
    return 0;
}

#endif
