/* The Huffman codes of a JPEG's scan: passing over blocks, and copying them to another scan.
 * Of a block's coefficients only the DC is ever worked out. */
#pragma once
#include "jpeg_markers.h"

enum { SYMBOL_BITS = 9, STRIDE_BITS = 12, DC_CATEGORIES = 12 };

/* Bytes that must exist behind a reader's or a writer's bits: the longest block, and a load. */
enum { BITS_MARGIN = 64 * 4 + 16 };

/* Finds one symbol. */
typedef struct {
    uint16_t short_codes[1 << SYMBOL_BITS]; /* length << 8 | symbol, or 0 for a longer code */
    uint32_t first[LONGEST_CODE + 1], count[LONGEST_CODE + 1], index[LONGEST_CODE + 1];
    uint8_t symbols[MAX_SYMBOLS];
} Codebook;

typedef struct {
    Codebook book;
    uint16_t codes[DC_CATEGORIES], lengths[DC_CATEGORIES];
} DcCodes;

/* strides[(1 << n) + bits] passes all the symbols whose codes lie within those n bits. */
typedef struct {
    Codebook book;
    uint16_t strides[2 << STRIDE_BITS];
} AcCodes;

/* A component's share of each MCU. */
typedef struct {
    const DcCodes *dc;
    const AcCodes *ac;
    uint32_t blocks;
} ComponentCodes;

typedef struct {
    DcCodes dc[MAX_TABLES];
    AcCodes ac[MAX_TABLES];
    ComponentCodes components[MAX_COMPONENTS];
    uint32_t component_count;
} ScanCodes;

/* Unstuffed bytes, of which `at` and `end` count bits, and each component's latest DC. */
typedef struct {
    uint8_t *bytes;
    size_t at, end;
    int64_t dc[MAX_COMPONENTS];
} ScanBits;

/* False if a table is missing or invalid. Adds to the header's DC tables the categories that they
 * lack, which leaves every other code as it was. */
bool prepare_scan_codes(ScanCodes *codes, JpegHeader *header);

/* False at an invalid code or at the end of the bits. */
bool skip_mcus(const ScanCodes *codes, ScanBits *in, size_t count);

/* Appends one or more MCUs to `out`. False as for skip_mcus, or if they do not fit. */
bool copy_mcus(const ScanCodes *codes, ScanBits *in, size_t count, ScanBits *out);

/* Fills up the last byte, and returns the number of bytes. */
size_t finish_bits(ScanBits *out);
