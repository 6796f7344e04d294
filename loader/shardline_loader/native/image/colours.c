#include "colours.h"

#include "cpu.h"

KERNEL float lesser(float a, float b) { return a < b ? a : b; }
KERNEL float greater(float a, float b) { return a > b ? a : b; }
KERNEL float clipped(float value) { return lesser(greater(value, 0), 1); }
KERNEL float luma(const float *rgb) { return 0.2989f * rgb[0] + 0.587f * rgb[1] + 0.114f * rgb[2]; }

/* Multiplies each value's distance from `centre` by `factor`. */
KERNEL void scale_around(float *values, size_t count, float centre, float factor) {
    for (size_t i = 0; i < count; i++) values[i] = clipped(centre + (values[i] - centre) * factor);
}

KERNEL float mean_luma(const float *pixels, size_t count, size_t channels) {
    double total = 0;
    for (size_t i = 0; i < count; i++) total += channels == 3 ? luma(pixels + 3 * i) : pixels[i];
    return (float)(total / (double)count);
}

/* How far a channel lies below the brightest one, as a fraction of the chroma, at this hue. The hue
 * is in sixths of a turn from the channel's own colour, and within one and a half turns of it. */
KERNEL float shortfall(float hue) {
    return clipped(lesser(__builtin_fabsf(hue), __builtin_fabsf(__builtin_fabsf(hue) - 6)) - 1);
}

/* Turns the hue of HSV, and keeps the value and the saturation. */
KERNEL void turn_hue(float *rgb, float sixths) {
    float red = rgb[0], green = rgb[1], blue = rgb[2];
    float value = greater(red, greater(green, blue));
    float chroma = value - lesser(red, lesser(green, blue));
    float start = value == red ? 0 : value == green ? 2 : 4;
    float rising = value == red ? green : value == green ? blue : red;
    float falling = value == red ? blue : value == green ? red : green;
    float hue = start + (rising - falling) / (chroma + 1e-30f) + sixths;
    for (int c = 0; c < 3; c++) rgb[c] = clipped(value - chroma * shortfall(hue - 2 * (float)c));
}

KERNEL void adjust(float *pixels, size_t count, size_t channels, Adjustment adjustment,
                   float amount) {
    if (adjustment == BRIGHTNESS) {
        scale_around(pixels, count * channels, 0, amount);
    } else if (adjustment == CONTRAST) {
        scale_around(pixels, count * channels, mean_luma(pixels, count, channels), amount);
    } else if (channels == 3 && adjustment == SATURATION) {
        for (size_t i = 0; i < count; i++)
            scale_around(pixels + 3 * i, 3, luma(pixels + 3 * i), amount);
    } else if (channels == 3) {
        for (size_t i = 0; i < count; i++) turn_hue(pixels + 3 * i, 6 * amount);
    }
}

WITH_VECTORS static void adjust_vectors(float *pixels, size_t count, size_t channels,
                                        Adjustment adjustment, float amount) {
    adjust(pixels, count, channels, adjustment, amount);
}

void adjust_colours(float *pixels, size_t count, size_t channels, Adjustment adjustment,
                    float amount) {
    if (cpu_has_vectors) adjust_vectors(pixels, count, channels, adjustment, amount);
    else adjust(pixels, count, channels, adjustment, amount);
}
