/* Converts uint8 to float32 with a multiply-add, whose coefficients vary by row and channel. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { MAX_CHANNELS = 4 };

/* Where a packed row holds its bytes and its coefficients: `channels` float32 factors, then as
 * many terms. Value i belongs to channel (i / run) % channels. */
typedef struct {
    size_t values_at, value_count, coefficients_at, channels, run;
} Scaling;

/* Writes the scaled values of these rows. */
void scale_rows(float *out, const uint8_t *const *rows, size_t count, Scaling scaling);
