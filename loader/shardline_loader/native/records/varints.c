#include "varints.h"

#include "bytes.h"
#include "cpu.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

enum { BLOCK = 64, SHORT_BYTES = 4 };

KERNEL int64_t count_varints(Cursor run) {
    if (run.at < run.end && run.end[-1] >= 0x80) return -1;
    uint32_t count = 0; /* a record is under 2 GiB */
    for (size_t i = 0; i < remaining(&run); i++) count += run.at[i] < 0x80;
    return count;
}

/* Bit i is set where byte i of the block is not the last of its varint. */
KERNEL uint64_t continuing_bytes(const uint8_t *block) {
    uint64_t mask = 0;
#if defined(__x86_64__)
    for (int at = 0; at < BLOCK; at += 16)
        mask |= (uint64_t)_mm_movemask_epi8(_mm_loadu_si128((const __m128i *)(block + at))) << at;
#else
    for (int at = 0; at < BLOCK; at += 8)
        mask |= (((load64(block + at) & CONTINUES) >> 7) * 0x0102040810204080u) >> 56 << at;
#endif
    return mask;
}

/* Reads the varints of up to four bytes that lead the block's first `size` bytes, and returns how
 * many. It finds all their starts first, so that no branch depends on a value's length: with
 * lengths as mixed as token ids have, such a branch is mispredicted for every other value. */
KERNEL size_t read_block(const uint8_t *block, size_t size, uint64_t *restrict out, size_t *used) {
    uint64_t continues = continuing_bytes(block);
    uint64_t finals = ~continues & (~(uint64_t)0 >> (BLOCK - size));
    uint64_t longer = continues & continues >> 1 & continues >> 2 & continues >> 3;
    finals &= (longer & -longer) - 1;
    if (!finals) return 0;
    size_t count = (size_t)__builtin_popcountll(finals);
    *used = (size_t)(BLOCK - __builtin_clzll(finals));
    uint32_t words[BLOCK];
    uint64_t starts = finals << 1 | 1;
    size_t done = 0;
    for (; done < count; done += 8) {
        for (size_t i = done; i < done + 8; i++, starts &= starts - 1)
            words[i] = load32(block + __builtin_ctzll(starts | (uint64_t)1 << 63));
    }
    for (size_t i = 0; i < done; i++) {
        uint32_t word = words[i], last = ~word & 0x80808080u;
        word &= (last ^ (last - 1)) & 0x7F7F7F7Fu;
        word = (word & 0x007F007Fu) | (word & 0x7F007F00u) >> 1;
        out[i] = (word & 0x00003FFFu) | (word & 0x3FFF0000u) >> 2;
    }
    return count;
}

KERNEL int64_t read_run(Cursor run, uint8_t *out, size_t room) {
    size_t count = 0;
    while (count < room && run.at < run.end) {
        uint8_t padded[BLOCK + SHORT_BYTES];
        uint64_t values[BLOCK];
        const uint8_t *block = run.at;
        size_t size = remaining(&run), used = 0;
        if (size < sizeof padded) block = memcpy(memset(padded, 0, sizeof padded), run.at, size);
        size_t read = read_block(block, size < BLOCK ? size : BLOCK, values, &used);
        run.at += used;
        /* Long values tend to come together, as hashes do, so several are taken one by one. */
        for (; !used && read < 8 && run.at < run.end; read++)
            if (!read_varint(&run, &values[read])) return -1;
        memcpy(out + 8 * count, values, 8 * (read < room - count ? read : room - count));
        count += read;
    }
    int64_t rest = count_varints(run);
    return rest < 0 ? -1 : (int64_t)count + rest;
}

WITH_VECTORS static int64_t read_run_vectors(Cursor run, uint8_t *out, size_t room) {
    return read_run(run, out, room);
}

int64_t read_varints(Cursor run, uint8_t *out, size_t room) {
    return cpu_has_vectors ? read_run_vectors(run, out, room) : read_run(run, out, room);
}
