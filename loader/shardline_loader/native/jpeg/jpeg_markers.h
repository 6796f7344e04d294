/* The marker segments before a JPEG's scan, and the byte stuffing that keeps markers out of it. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_COMPONENTS = 4, MAX_TABLES = 4, MAX_KEPT = 24, LONGEST_CODE = 16, MAX_SYMBOLS = 256 };
enum { MAX_MCU_BLOCKS = 10, MARKER_RST0 = 0xD0, MARKER_EOI = 0xD9 };

typedef struct {
    const uint8_t *at, *end;
} JpegInput;

/* `full` is set by a write that does not fit, and stays set. */
typedef struct {
    uint8_t *at, *end;
    bool full;
} JpegOutput;

/* A Huffman table as stored: counts[n] symbols have codes of n bits, and counts[0] is 0. */
typedef struct {
    uint8_t counts[LONGEST_CODE + 1], symbols[MAX_SYMBOLS];
    uint32_t symbol_count;
} HuffmanTable;

/* `across` and `down` count its blocks in one MCU. `dc` and `ac` number its tables. */
typedef struct {
    uint8_t id, across, down, dc, ac;
} JpegComponent;

typedef struct {
    uint8_t marker;
    JpegInput body;
} JpegSegment;

typedef struct {
    uint32_t width, height, mcu_width, mcu_height, restart_interval, component_count, kept_count;
    JpegComponent components[MAX_COMPONENTS];
    HuffmanTable dc[MAX_TABLES], ac[MAX_TABLES];
    JpegSegment kept[MAX_KEPT]; /* Those that affect decoding, the scan's header last. */
} JpegHeader;

/* Moves to the scan's first byte. False unless the image is 8-bit, sequential, Huffman coded and
 * has all its components in that scan. The header points into the input. */
bool read_jpeg_header(JpegInput *in, JpegHeader *header);

/* Writes the header, with its present size and DC tables, and without restarts. */
void write_jpeg_header(JpegOutput *out, const JpegHeader *header);

/* Copies the scan's bytes up to the next marker, and moves past that. Returns the marker, or 0 if
 * there is none. `plain` needs room for the rest of the input. */
uint8_t unstuff_scan(JpegInput *in, uint8_t *plain, size_t *size);

/* Writes a scan, or one restart interval of it, and then the marker. */
void write_jpeg_scan(JpegOutput *out, const uint8_t *plain, size_t size, uint8_t marker);
