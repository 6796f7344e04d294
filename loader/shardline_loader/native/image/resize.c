#include "resize.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu.h"
#include "resize_lines.h"

enum { CACHE_LINE = 64 };

/* Output pixel i is the sum of `taps` weighted source pixels from first[i] on. Those are counted
 * from `origin`, and all lie within `span` of it. */
typedef struct {
    size_t origin, span, taps;
    size_t *first;
    float *weights;
} Filter;

/* Keys' cubic convolution kernel, whose slope at a distance of 1 is `a`. */
static double cubic_weight(double distance, double a) {
    double x = fabs(distance);
    if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

/* The weight of a source pixel without antialiasing, as in PyTorch and OpenCV: the kernel is
 * sharper, and the pixels at the edges repeat beyond them. */
static double sharp_cubic_weight(size_t pixel, size_t span, double centre) {
    int before = pixel == 0 ? 2 : 0, after = pixel == span - 1 ? 2 : 0;
    double weight = 0;
    for (int step = -before; step <= after; step++)
        weight += cubic_weight((double)pixel + step - centre, -0.75);
    return weight;
}

/* A triangle or a cubic, widened by the shrinking factor to antialias, and normalised at the
 * edges. */
static bool make_filter(Filter *filter, Axis axis, bool antialias, bool cubic) {
    double scale = axis.length / (double)axis.out, widening = antialias && scale > 1 ? scale : 1;
    double radius = cubic ? 2 * widening : widening;
    size_t origin = (size_t)axis.start, span = (size_t)ceil(axis.start + axis.length) - origin;
    size_t taps = (size_t)ceil(2 * radius) < span ? (size_t)ceil(2 * radius) : span;
    *filter = (Filter){origin, span, taps, calloc(axis.out, sizeof(size_t)),
                       calloc(axis.out, taps * sizeof(float))};
    if (!filter->first || !filter->weights) return false;
    for (size_t i = 0; i < axis.out; i++) {
        double centre = axis.start - (double)origin + ((double)i + 0.5) * scale - 0.5;
        size_t first = centre - radius < -1 ? 0 : (size_t)(centre - radius + 1);
        size_t place = axis.mirrored ? axis.out - 1 - i : i;
        filter->first[place] = first = first + taps > span ? span - taps : first;
        float *weights = filter->weights + place * taps, total = 0;
        for (size_t tap = 0; tap < taps; tap++) {
            double distance = (double)(first + tap) - centre, weight = radius - fabs(distance);
            if (!cubic) weight = weight > 0 ? weight : 0;
            else if (antialias) weight = cubic_weight(distance / widening, -0.5);
            else weight = sharp_cubic_weight(first + tap, span, centre);
            total += weights[tap] = (float)weight;
        }
        for (size_t tap = 0; tap < taps; tap++) weights[tap] /= total;
    }
    return true;
}

KERNEL float value_at(const void *row, size_t i, bool floats) {
    return floats ? ((const float *)row)[i] : (float)((const uint8_t *)row)[i];
}

/* Blends source rows into one, two at a time. */
KERNEL void blend_rows(float *restrict line, const uint8_t *row, size_t row_size, size_t count,
                       const float *weights, size_t taps, bool floats) {
    for (size_t tap = 0; tap < taps; tap += 2, row += 2 * row_size) {
        bool pair = tap + 1 < taps;
        const uint8_t *next = pair ? row + row_size : row;
        float upper = weights[tap], lower = pair ? weights[tap + 1] : 0;
        for (size_t i = 0; i < count; i++) {
            float blend = value_at(row, i, floats) * upper + value_at(next, i, floats) * lower;
            line[i] = tap ? line[i] + blend : blend;
        }
    }
}

typedef float Four __attribute__((vector_size(16)));

/* Takes four channels at a time. A spare one is overwritten by the next pixel, so both `out` and
 * `line` need room for three more floats. */
KERNEL void blend_columns(float *restrict out, const float *restrict line, const Filter *filter,
                          size_t x, size_t width, size_t channels, size_t taps) {
    for (; x < width; x++) {
        const float *weights = filter->weights + x * taps;
        const float *pixels = line + filter->first[x] * channels;
        for (size_t c = 0; c < channels; c += 4) {
            Four blend = {0}, pixel;
            for (size_t tap = 0; tap < taps; tap++) {
                memcpy(&pixel, pixels + tap * channels + c, sizeof pixel);
                blend = tap ? blend + pixel * weights[tap] : pixel * weights[0];
            }
            memcpy(out + x * channels + c, &blend, sizeof blend);
        }
    }
}

typedef struct {
    uint8_t *out;
    const uint8_t *image;
    size_t height, width, source_width, channels;
    Filter down, across;
    float *line, *result;
    float *spread;   /* the weights for blend_rgb_columns, or NULL where that doesn't apply */
    bool overshoots; /* whether results may lie outside the source's range */
} Job;

/* Leaves in `line` the blend of the source rows that result row y needs. */
KERNEL void resize_down(Job job, size_t y, bool floats) {
    size_t item = floats ? sizeof(float) : 1, row_size = job.source_width * job.channels * item;
    size_t count = job.across.span * job.channels, taps = job.down.taps, done = 0;
    const float *weights = job.down.weights + y * taps;
    const uint8_t *row = job.image + (job.down.origin + job.down.first[y]) * row_size +
                         job.across.origin * job.channels * item;
    if (cpu_has_vectors && !floats)
        done = blend_byte_rows(job.line, row, row_size, count, weights, taps);
    blend_rows(job.line + done, row + done, row_size, count - done, weights, taps, floats);
}

KERNEL void clip_to_bytes(float *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        float value = values[i] > 0 ? values[i] : 0;
        values[i] = value < 255 ? value : 255;
    }
}

KERNEL void resize_across(Job job, size_t y, bool floats) {
    size_t count = job.width * job.channels, taps = job.across.taps, done = 0;
    uint8_t *restrict out = job.out + y * count * (floats ? sizeof(float) : 1);
    if (job.spread)
        done = blend_rgb_columns(out, job.line, job.across.first, job.spread, job.width, taps);
    if (job.channels == 3 && taps == 2)
        blend_columns(job.result, job.line, &job.across, done, job.width, 3, 2);
    else blend_columns(job.result, job.line, &job.across, done, job.width, job.channels, taps);
    if (job.overshoots && !floats) clip_to_bytes(job.result + 3 * done, count - 3 * done);
    if (floats) memcpy(out, job.result, count * sizeof(float));
    else
        for (size_t i = 3 * done; i < count; i++) out[i] = (uint8_t)(int32_t)(job.result[i] + 0.5f);
}

KERNEL void resize_as(Job job, bool floats) {
    for (size_t y = 0; y < job.height; y++) {
        resize_down(job, y, floats);
        resize_across(job, y, floats);
    }
}

KERNEL void resize(Job job, bool floats) {
    if (floats) resize_as(job, true);
    else resize_as(job, false);
}

WITH_VECTORS static void resize_vectors(Job job, bool floats) { resize(job, floats); }

/* Zeroed, and aligned so that no vector straddles two cache lines. */
static float *new_floats(size_t count) {
    size_t size = (count * sizeof(float) / CACHE_LINE + 1) * CACHE_LINE;
    float *floats = aligned_alloc(CACHE_LINE, size);
    return floats ? memset(floats, 0, size) : NULL;
}

static bool make_spread(Job *job) {
    if (!(job->spread = new_floats(job->width * job->across.taps * SPREAD))) return false;
    spread_weights(job->spread, job->across.weights, job->width, job->across.taps);
    return true;
}

bool resize_image(void *out, const void *image, Axis down, Axis across, size_t channels,
                  bool floats, bool antialias, bool cubic) {
    Job job = {out, image, down.out, across.out, across.count, channels, .overshoots = cubic};
    job.line = new_floats(across.count * channels + 3);
    job.result = new_floats(across.out * channels + 3);
    bool ready = job.line && job.result && make_filter(&job.down, down, antialias, cubic) &&
                 make_filter(&job.across, across, antialias, cubic);
    if (ready && cpu_has_vectors && !floats && channels == 3) ready = make_spread(&job);
    if (ready && cpu_has_vectors) resize_vectors(job, floats);
    else if (ready) resize(job, floats);
    void *held[] = {job.line, job.result, job.spread, job.down.first, job.down.weights,
                    job.across.first, job.across.weights};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++) free(held[i]);
    return ready;
}
