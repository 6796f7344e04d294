/* Finds the bit at which each block of a scan starts. jpeg_crop.h explains JPEG's terms.
 *
 * Where a code starts depends on the one before, so a single reader leaves most of the CPU idle.
 * Several speculative readers (*scouts*) therefore run interleaved from evenly spaced bits. Each
 * assumes that an MCU starts there, and records the block starts that it finds (its *trail*). After
 * a wrong guess, Huffman decoding soon resynchronises with the true blocks. The main reader (the
 * *walk*) takes an MCU from a trail only if it starts at exactly the bit that the walk has reached,
 * and otherwise reads the MCU itself. So the guesses affect only the speed. */
#pragma once
#include "jpeg_codes.h"

enum { SCOUTS = 4, TRAIL_BLOCKS = 8192 };

/* So that 32 bits can count the bits. */
enum { MAX_WALK_BYTES = 1 << 28 };

/* Bytes that must exist behind a reader's or a writer's bits, for a code and a window. */
enum { BITS_MARGIN = 16 };

/* The starts of blocks. Each trail begins with an MCU. */
typedef struct {
    uint32_t starts[SCOUTS][TRAIL_BLOCKS], counts[SCOUTS];
    uint32_t alone[MAX_MCU_BLOCKS + 1];
} Trails;

typedef struct {
    const ScanCodes *codes;
    Trails *trails;
    const uint8_t *bytes;
    size_t at, end, scouted; /* Bits. Scouts set out again once `at` reaches `scouted`. */
    size_t left;             /* MCUs from `at` on. */
    size_t scout, block;     /* How far the trails have been followed. */
} Walk;

/* Keeps `codes` and `trails`. The unstuffed bytes should hold `total` MCUs. */
void start_walk(Walk *walk, const uint8_t *bytes, size_t size, size_t total);

/* Skips an MCU. Returns the starts of its blocks and then its end, which last until the next
 * call, or NULL at an invalid code or at the end of the bits. */
const uint32_t *next_mcu(Walk *walk);

/* Skips the remaining MCUs. Returns false where next_mcu would return NULL. */
bool finish_walk(Walk *walk);

/* Whether the rest of a finished walk's last byte is 1 bits, which is how encoders pad it. */
bool ends_with_fill(const Walk *walk);

/* Whether the bits after a finished walk are whole blocks, followed by such padding. */
bool holds_more_blocks(const Walk *walk);
