#include "varints.h"

#include "bytes.h"

enum { BLOCK = 64 };
static const uint64_t CONTINUES = 0x8080808080808080u;

static int64_t count_varints(Cursor run) {
    if (run.at < run.end && run.end[-1] >= 0x80) return -1;
    int64_t count = 0;
    for (; remaining(&run) >= 8; run.at += 8)
        count += (int64_t)((((~load64(run.at) & CONTINUES) >> 7) * 0x0101010101010101u) >> 56);
    for (; run.at < run.end; run.at++) count += *run.at < 0x80;
    return count;
}

/* Bit i is set where byte i of the block ends a varint. */
static inline uint64_t final_bytes(const uint8_t *block) {
    uint64_t mask = 0;
    for (int word = 0; word < BLOCK / 8; word++) {
        uint64_t finals = (~load64(block + 8 * word) & CONTINUES) >> 7;
        mask |= (finals * 0x0102040810204080u) >> 56 << (8 * word);
    }
    return mask;
}

/* The value of a varint that ends within these eight bytes. */
static inline uint64_t join_groups(uint64_t word) {
    uint64_t finals = ~word & CONTINUES;
    word &= (finals ^ (finals - 1)) & ~CONTINUES;
    word = (word & 0x007F007F007F007Fu) | (word & 0x7F007F007F007F00u) >> 1;
    word = (word & 0x00003FFF00003FFFu) | (word & 0x3FFF00003FFF0000u) >> 2;
    return (word & 0x000000000FFFFFFFu) | (word & 0x0FFFFFFF00000000u) >> 4;
}

/* Finds all the ends in a block first, so that no branch depends on a value's length: with
 * lengths as mixed as token ids have, such a branch is mispredicted for every other value. */
static inline int64_t read_block(Cursor *run, int64_t *out, int64_t room) {
    const uint8_t *block = run->at;
    int64_t count = 0;
    int start = 0;
    for (uint64_t finals = final_bytes(block); finals && count < room; finals &= finals - 1) {
        int stop = __builtin_ctzll(finals) + 1;
        if (stop - start > 8) break;
        out[count++] = (int64_t)join_groups(load64(block + start));
        start = stop;
    }
    run->at += start;
    return count;
}

int64_t read_varints(Cursor run, int64_t *out, int64_t room) {
    int64_t count = 0;
    while (count < room && run.at < run.end) {
        int64_t read = remaining(&run) >= BLOCK + 8 ? read_block(&run, out + count, room - count) : 0;
        if (read == 0) {
            if (!read_varint(&run, (uint64_t *)out + count)) return -1;
            read = 1;
        }
        count += read;
    }
    int64_t rest = count_varints(run);
    return rest < 0 ? -1 : count + rest;
}
