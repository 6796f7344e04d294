/* Bilinear or bicubic resizing of one image, of bytes or of floats. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Along one axis, `length` of the source's `count` pixels, from `start` on, become `out` pixels.
 * Only the pixels that this stretch touches are read. It must lie within the source. */
typedef struct {
    size_t count, out;
    double start, length;
    bool mirrored;
} Axis;

/* Bytes are clipped and rounded to the nearest. Returns false if memory ran out. */
bool resize_image(void *out, const void *image, Axis down, Axis across, size_t channels,
                  bool floats, bool antialias, bool cubic);
