/* Changes the brightness, contrast, saturation or hue of one image of floats from 0 to 1. */
#pragma once
#include <stddef.h>

typedef enum { BRIGHTNESS, CONTRAST, SATURATION, HUE } Adjustment;

/* Works in place on `count` pixels, which are grey or RGB. `amount` is a factor or, for the hue, a
 * fraction of a turn from -0.5 to 0.5. The results are clipped to the range 0 to 1. */
void adjust_colours(float *pixels, size_t count, size_t channels, Adjustment adjustment,
                    float amount);
