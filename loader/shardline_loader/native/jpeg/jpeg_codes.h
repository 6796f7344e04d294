/* Lookup tables for skipping a scan's Huffman codes without decoding their values. */
#pragma once
#include "bytes.h"
#include "cpu.h"
#include "jpeg_markers.h"

enum { SYMBOL_BITS = 9, STRIDE_BITS = 12, DC_CATEGORIES = 12 };

/* A stride skips one or more symbols. It is stored as advance << 8 | bits, so strides add up. The
 * advance counts coefficients, and END more for an end-of-block code. */
enum { COEFFICIENTS = 64, END = 128, MAX_STRIDE_BITS = LONGEST_CODE + 15 };

enum { BLOCK_STATES = END + COEFFICIENTS, MAX_STATES = MAX_MCU_BLOCKS * BLOCK_STATES };

/* Finds one symbol. */
typedef struct {
    uint16_t short_codes[1 << SYMBOL_BITS]; /* length << 8 | symbol, or 0 for a longer code */
    uint32_t first[LONGEST_CODE + 1], count[LONGEST_CODE + 1], index[LONGEST_CODE + 1];
    uint8_t symbols[MAX_SYMBOLS];
} Codebook;

typedef struct {
    Codebook book;
    uint16_t codes[DC_CATEGORIES], lengths[DC_CATEGORIES];
    uint16_t singles[1 << SYMBOL_BITS]; /* Strides of one symbol, or 0 for a longer code. */
} DcCodes;

/* strides[(1 << n) + bits] passes symbols whose codes lie within those n bits. */
typedef struct {
    Codebook book;
    uint16_t singles[1 << SYMBOL_BITS], strides[2 << STRIDE_BITS];
} AcCodes;

/* One of an MCU's blocks. */
typedef struct {
    const DcCodes *dc;
    const AcCodes *ac;
    uint32_t component;
} BlockCodes;

/* What to do in each state of reading an MCU. A place is block * BLOCK_STATES + coefficient, and a
 * stride leads to the state numbered place + advance. So the states that end a block are copies of
 * the next block's first, and in those that overrun it no stride is valid. */
typedef struct {
    const uint16_t *strides[MAX_STATES]; /* Looked up by window >> shift. */
    uint32_t place[MAX_STATES], starts_block[MAX_STATES];
    uint8_t shift[MAX_STATES];
} States;

typedef struct {
    States states;
    DcCodes dc[MAX_TABLES];
    AcCodes ac[MAX_TABLES];
    BlockCodes blocks[MAX_MCU_BLOCKS];
    uint32_t block_count;
} ScanCodes;

/* False if a table is missing or invalid. Adds to the header's DC tables the categories that they
 * lack, which leaves every other code as it was. */
bool prepare_scan_codes(ScanCodes *codes, JpegHeader *header);

/* For where a table holds 0: the first symbol's stride, or 0 if it is invalid at that place. */
__attribute__((cold, pure)) uint32_t long_stride(const ScanCodes *codes, size_t place,
                                                 uint64_t window);

uint32_t find_long_symbol(const Codebook *book, uint64_t window);

/* length << 8 | symbol, or 0 if no code begins the window. */
KERNEL uint32_t find_symbol(const Codebook *book, uint64_t window) {
    uint32_t entry = book->short_codes[window >> (64 - SYMBOL_BITS)];
    return entry ? entry : find_long_symbol(book, window);
}

/* At least 57 bits from bit `at` on, the first of them highest. */
KERNEL uint64_t window_at(const uint8_t *bytes, size_t at) {
    return __builtin_bswap64(load64(bytes + at / 8)) << at % 8;
}
