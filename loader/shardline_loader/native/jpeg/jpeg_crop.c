#include "jpeg_crop.h"

#include <string.h>

#include "jpeg_bits.h"
#include "jpeg_markers.h"

/* Measured costs: of skipping a byte without scouts, relative to decoding it, and of
 * preparing the tables, as the number of bytes that could be decoded in that time. */
static const double SKIP_COST = 0.21, SETUP_COST = 1000;

/* libjpeg upsamples an image narrower than this by another method. */
enum { MIN_SMOOTH_WIDTH = 5 };

/* Bytes: the most zeros that MCUs may end with if padding follows, and the most other padding. */
enum { MAX_FINAL_ZEROS = 3, MAX_STRAY_BYTES = 8 };

typedef struct {
    JpegHeader header;
    ScanCodes codes;
    Trails trails;
    uint8_t bytes[]; /* The original's bits, then the crop's, each with its margin. */
} Scratch;

/* Along one axis, the crop has MCUs `first` up to `stop` of `total`, and so many pixels. */
typedef struct {
    size_t first, stop, total;
    uint32_t pixels;
} Extent;

/* The original's scan, unstuffed one restart interval at a time. */
typedef struct {
    JpegInput input;
    uint8_t *plain;
    ScanReader bits;
    size_t interval, total; /* MCUs: in an interval, and in all. */
    uint8_t marker;         /* The one that ends the present interval. */
    size_t restarts;
} Source;

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static bool inside(uint32_t start, uint32_t length, uint32_t side) {
    return length > 0 && start < side && length <= side - start;
}

static Extent cover(uint32_t start, uint32_t length, uint32_t side, uint32_t mcu_side) {
    /* Upsampling blends in the nearest other sample, which the next pixel belongs to. */
    uint32_t margin = mcu_side > 8, total = (side + mcu_side - 1) / mcu_side;
    size_t first = (start - smaller(margin, start)) / mcu_side;
    size_t stop = smaller((start + length + margin + mcu_side - 1) / mcu_side, total);
    if (margin && first > 0 && side - first * mcu_side < MIN_SMOOTH_WIDTH) first--;
    size_t pixels = smaller(stop * mcu_side, side) - first * mcu_side;
    return (Extent){first, stop, total, (uint32_t)pixels};
}

static bool saves_time(Extent columns, Extent rows, size_t scan_size) {
    double kept = (double)((columns.stop - columns.first) * (rows.stop - rows.first)) /
                  (double)(columns.total * rows.total);
    return (1 - kept - SKIP_COST) * (double)scan_size > SETUP_COST;
}

static void load_interval(Source *source) {
    size_t size, left = source->total - source->restarts * source->interval;
    source->marker = unstuff_scan(&source->input, source->plain, &size);
    memset(source->plain + size, 0, BITS_MARGIN);
    memset(source->bits.dc, 0, sizeof source->bits.dc);
    start_walk(&source->bits.walk, source->plain, size, smaller(source->interval, left));
}

static void start_scan(Scratch *work, Source *source, size_t total) {
    source->total = total;
    source->interval = work->header.restart_interval ? work->header.restart_interval : total;
    source->bits.walk = (Walk){.codes = &work->codes, .trails = &work->trails};
    load_interval(source);
}

static bool in_last_interval(const Source *source) {
    return (source->restarts + 1) * source->interval >= source->total;
}

static size_t bytes_passed(const Walk *walk) { return (walk->at + 7) / 8; }

/* Whether a finished walk has left nothing but padding. Damage that makes MCUs out of too few
 * bits also leaves bytes over, but those are the true last blocks, or zeros that replaced them. */
static bool only_padding_left(const Walk *walk, bool ends_image) {
    size_t size = walk->end / 8, left = size - bytes_passed(walk), zeros = 0;
    if (!left) return true;
    while (zeros < size && !walk->bytes[size - 1 - zeros]) zeros++;
    if (zeros >= left) return zeros - left <= MAX_FINAL_ZEROS;
    return ends_image && left <= MAX_STRAY_BYTES && ends_with_fill(walk) &&
           !holds_more_blocks(walk);
}

/* Skips the rest of the interval. False unless its MCUs fill it, and the right marker follows. */
static bool finish_interval(Source *source) {
    bool last = in_last_interval(source);
    return source->marker == (last ? MARKER_EOI : MARKER_RST0 + source->restarts % 8) &&
           finish_walk(&source->bits.walk) && only_padding_left(&source->bits.walk, last);
}

static void restart(Source *source) {
    source->restarts++;
    load_interval(source);
}

/* Skips the rest of the scan. With `out`, also copies its intervals there without padding. */
static bool finish_scan(Source *source, JpegOutput *out) {
    for (; finish_interval(source); restart(source)) {
        size_t size = bytes_passed(&source->bits.walk);
        if (out) write_jpeg_scan(out, source->plain, size, source->marker);
        if (in_last_interval(source)) return true;
    }
    return false;
}

/* Appends MCUs `first` up to `stop`, numbered through the image. The source stands at `at`. */
static bool copy_row(Source *source, size_t at, size_t first, size_t stop, ScanWriter *out) {
    size_t interval = source->interval;
    while (first < stop) {
        while (source->restarts < first / interval) {
            if (!finish_interval(source)) return false;
            restart(source);
            at = source->restarts * interval;
        }
        size_t count = smaller(stop - first, interval - first % interval);
        if (!skip_mcus(&source->bits, first - at) || !copy_mcus(&source->bits, count, out))
            return false;
        at = first += count;
    }
    return true;
}

static bool copy_rows(Source *source, Extent columns, Extent rows, ScanWriter *out) {
    for (size_t row = rows.first, at = 0; row < rows.stop; row++) {
        size_t start = row * columns.total, stop = start + columns.stop;
        if (!copy_row(source, at, start + columns.first, stop, out)) return false;
        at = stop;
    }
    return finish_scan(source, NULL);
}

size_t jpeg_scratch_size(size_t size) { return sizeof(Scratch) + 2 * (size + BITS_MARGIN); }

size_t crop_jpeg(const uint8_t *jpeg, size_t size, Box box, void *scratch, uint8_t *out,
                 size_t capacity, uint32_t *left, uint32_t *top) {
    Scratch *work = scratch;
    JpegHeader *header = &work->header;
    Source source = {.input = {jpeg, jpeg + size}, .plain = work->bytes};
    if (size > MAX_WALK_BYTES || !read_jpeg_header(&source.input, header) ||
        !inside(box.left, box.width, header->width) || !inside(box.top, box.height, header->height))
        return 0;
    Extent columns = cover(box.left, box.width, header->width, header->mcu_width);
    Extent rows = cover(box.top, box.height, header->height, header->mcu_height);
    bool whole = box.width == header->width && box.height == header->height;
    size_t header_size = (size_t)(source.input.at - jpeg);
    if (!(whole ? header_size <= capacity : saves_time(columns, rows, size - header_size)) ||
        !prepare_scan_codes(&work->codes, header))
        return 0;
    start_scan(work, &source, rows.total * columns.total);
    JpegOutput output = {.at = out, .end = out + capacity};
    if (whole) {
        memcpy(out, jpeg, header_size);
        output.at += header_size;
        if (!finish_scan(&source, &output)) return 0;
    } else {
        ScanWriter crop = {.bytes = work->bytes + size + BITS_MARGIN, .end = 8 * size};
        if (!copy_rows(&source, columns, rows, &crop)) return 0;
        header->width = columns.pixels;
        header->height = rows.pixels;
        write_jpeg_header(&output, header);
        write_jpeg_scan(&output, crop.bytes, finish_bits(&crop), MARKER_EOI);
    }
    *left = (uint32_t)columns.first * header->mcu_width;
    *top = (uint32_t)rows.first * header->mcu_height;
    return output.full ? 0 : (size_t)(output.at - out);
}
