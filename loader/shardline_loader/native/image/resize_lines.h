/* AVX2 forms of resize.c's loops, for the common case of bytes and two taps. Each does the start of
 * a line, with the very same float operations, and returns how far it got. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* `count` counts values. */
size_t blend_two_rows(float *line, const uint8_t *upper, const uint8_t *lower, size_t count,
                      const float *weights);

/* `width` counts pixels of three channels, which are rounded to bytes. Pixel x blends the pixels
 * first[x] and first[x] + 1 of `line`, which needs room for one more float. */
size_t blend_two_columns(uint8_t *out, const float *line, const size_t *first,
                         const float *weights, size_t width);
