#include "resize_lines.h"

#include "cpu.h"

#if defined(__x86_64__)
#include <immintrin.h>

WITH_VECTORS KERNEL __m256 eight_floats(const uint8_t *bytes) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)bytes)));
}

WITH_VECTORS size_t blend_two_rows(float *line, const uint8_t *upper, const uint8_t *lower,
                                   size_t count, const float *weights) {
    __m256 above = _mm256_set1_ps(weights[0]), below = _mm256_set1_ps(weights[1]);
    size_t i = 0;
#pragma GCC unroll 2
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(line + i,
                         eight_floats(upper + i) * above + eight_floats(lower + i) * below);
    return i;
}

/* Pixels x and x + 4, one in each half. */
WITH_VECTORS KERNEL __m256i two_pixels(const float *line, const size_t *first, __m256 left_weight,
                                       __m256 right_weight) {
    const float *low = line + 3 * first[0], *high = line + 3 * first[4];
    __m256 blend = _mm256_loadu2_m128(high, low) * left_weight +
                   _mm256_loadu2_m128(high + 3, low + 3) * right_weight;
    return _mm256_cvttps_epi32(blend + _mm256_set1_ps(0.5f));
}

/* Pixels x, x + 1, x + 4 and x + 5, as 16-bit numbers with a spare fourth channel. */
WITH_VECTORS KERNEL __m256i four_pixels(const float *line, const size_t *first,
                                        const float *weights) {
    __m256 all = _mm256_loadu2_m128(weights + 8, weights);
    return _mm256_packs_epi32(
        two_pixels(line, first, _mm256_permute_ps(all, 0x00), _mm256_permute_ps(all, 0x55)),
        two_pixels(line, first + 1, _mm256_permute_ps(all, 0xAA), _mm256_permute_ps(all, 0xFF)));
}

WITH_VECTORS size_t blend_two_columns(uint8_t *out, const float *line, const size_t *first,
                                      const float *weights, size_t width) {
    __m256i without_spares = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
    size_t x = 0;
    for (; x + 10 <= width; x += 8) { /* The second store reaches into two more pixels. */
        __m256i pixels = _mm256_packus_epi16(four_pixels(line, first + x, weights + 2 * x),
                                             four_pixels(line, first + x + 2, weights + 2 * x + 4));
        pixels = _mm256_shuffle_epi8(pixels, without_spares);
        _mm_storeu_si128((__m128i *)(out + 3 * x), _mm256_castsi256_si128(pixels));
        _mm_storeu_si128((__m128i *)(out + 3 * x + 12), _mm256_extracti128_si256(pixels, 1));
    }
    return x;
}

#else

size_t blend_two_rows(float *line, const uint8_t *upper, const uint8_t *lower, size_t count,
                      const float *weights) {
    (void)line, (void)upper, (void)lower, (void)count, (void)weights;
    return 0;
}

size_t blend_two_columns(uint8_t *out, const float *line, const size_t *first,
                         const float *weights, size_t width) {
    (void)out, (void)line, (void)first, (void)weights, (void)width;
    return 0;
}

#endif
