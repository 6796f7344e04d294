/* Packed runs of varints, as an Int64List holds them. */
#pragma once
#include "wire.h"

/* In each of eight bytes, the bit which says that its varint goes on. */
static const uint64_t CONTINUES = 0x8080808080808080u;

/* The value of the varint that starts these eight bytes and ends within them. */
static inline uint64_t join_groups(uint64_t word) {
    uint64_t finals = ~word & CONTINUES;
    word &= (finals ^ (finals - 1)) & ~CONTINUES;
    word = (word & 0x007F007F007F007Fu) | (word & 0x7F007F007F007F00u) >> 1;
    word = (word & 0x00003FFF00003FFFu) | (word & 0x3FFF00003FFF0000u) >> 2;
    return (word & 0x000000000FFFFFFFu) | (word & 0x0FFFFFFF00000000u) >> 4;
}

/* Call this once, before read_varints. */
void varints_prepare(void);

/* Stores the run's first `room` values in `out` as int64 and returns how many it holds, or -1 if
 * it is malformed. Values past the room are only counted, so an overlong one may go unnoticed. */
int64_t read_varints(Cursor run, uint8_t *out, size_t room);
