/* AVX2 forms of resize.c's loops, for images of bytes. Each does the start of a line, with the very
 * same float operations, and returns how far it got. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Blends `taps` rows from `row` on. `count` counts values. */
size_t blend_byte_rows(float *line, const uint8_t *row, size_t row_size, size_t count,
                       const float *weights, size_t taps);

/* Each weight is spread to this many floats, one for each channel and a spare. */
enum { SPREAD = 4 };

/* Copies the weights of `width` pixels to the order and spread that blend_rgb_columns takes. */
void spread_weights(float *spread, const float *weights, size_t width, size_t taps);

/* `width` counts pixels of three channels, which are clipped and rounded to bytes. Pixel x blends
 * `taps` pixels of `line` from first[x] on. `line` needs room for one more float. */
size_t blend_rgb_columns(uint8_t *out, const float *line, const size_t *first, const float *spread,
                         size_t width, size_t taps);
