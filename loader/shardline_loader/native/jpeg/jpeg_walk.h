/* Finds the bit at which each block of a scan starts.
 *
 * Where a code starts depends on the one before, so a single reader leaves most of the CPU idle.
 * Several scouts therefore set out in step from evenly spaced bits, each as if an MCU started
 * there, and note the blocks that they see. A wrong guess soon falls in with the true blocks.
 * The walk takes an MCU from a scout's trail only if it starts at the very bit that the walk has
 * reached, and otherwise reads it alone, so the guesses affect nothing but the time. */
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

/* Passes an MCU. Returns the starts of its blocks and then its end, which last until the next
 * call, or NULL at an invalid code or at the end of the bits. */
const uint32_t *next_mcu(Walk *walk);

/* Passes the MCUs that are left. False as for next_mcu. */
bool finish_walk(Walk *walk);

/* Whether ones fill up the byte in which a finished walk stands, as an encoder leaves it. */
bool ends_with_fill(const Walk *walk);

/* Whether the bits behind a finished walk are whole blocks, and then such a fill. */
bool holds_more_blocks(const Walk *walk);
