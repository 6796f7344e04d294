/* Moving and measuring the pixels of images, which are height by width by channels. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef struct {
    size_t height, width;
} Extent;

/* The bits of a `flip` argument. */
enum { FLIP_HORIZONTAL = 1, FLIP_VERTICAL = 2 };

/* Copies the part of the image whose top left pixel is at (top, left), mirrored as `flip` says.
 * What lies outside the image is zero. */
void crop_image(uint8_t *out, Extent size, const uint8_t *image, Extent extent, size_t pixel_size,
                int64_t top, int64_t left, int64_t flip);

/* Turns `rows` by `columns` bytes into `columns` by `rows`: planes into pixels, or back. */
void transpose_bytes(uint8_t *out, const uint8_t *bytes, size_t rows, size_t columns);

/* Writes each channel's sum, and then each channel's sum of squares. At most four channels. */
void sum_channels(double *out, const uint8_t *values, size_t pixels, size_t channels);
