#include "varints.h"

#include "bytes.h"
#include "cpu.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

enum { BLOCK = 64, SHORT_BYTES = 4 };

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

KERNEL int64_t count_varints(Cursor run) {
    size_t count = remaining(&run);
    if (count && run.end[-1] >= 0x80) return -1;
    if (count < BLOCK) {
        while (run.at < run.end) count -= *run.at++ >> 7;
        return (int64_t)count;
    }
    for (; remaining(&run) > BLOCK; run.at += BLOCK)
        count -= (size_t)__builtin_popcountll(continuing_bytes(run.at));
    /* The last block overlaps the one before, whose bytes are shifted out. */
    uint64_t last = continuing_bytes(run.end - BLOCK) >> (BLOCK - remaining(&run));
    return (int64_t)count - __builtin_popcountll(last);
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

#if defined(__x86_64__)
/* For each set of starts among eight bytes, the shuffle that gives each start's four bytes a lane. */
static _Alignas(32) uint32_t words_at[256][8];

void varints_prepare(void) {
    for (unsigned starts = 0; starts < 256; starts++)
        for (unsigned at = 0, lane = 0; at < 8; at++)
            if (starts >> at & 1) words_at[starts][lane++] = 0x03020100u + at * 0x01010101u;
}

/* Reads leading varints of up to four bytes, eight bytes at a time, and returns how many. It may
 * write up to seven values more, within `room`. */
WITH_VECTORS static size_t read_short_values(Cursor *run, uint8_t *out, size_t room) {
    const uint8_t *at = run->at;
    size_t count = 0;
    unsigned within = 0; /* whether `at` is within a varint that has been read */
    for (; run->end - at >= 16 && room - count >= 8; at += 8) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)at);
        unsigned continues = (unsigned)_mm_movemask_epi8(bytes);
        if (continues & continues >> 1 & continues >> 2 & continues >> 3 & 0xFF) break;
        unsigned starts = ~(continues << 1 | within) & 0xFF;
        __m256i words = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytes),
                                            _mm256_load_si256((const __m256i *)words_at[starts]));
        __m256i last = _mm256_andnot_si256(words, _mm256_set1_epi8((char)0x80));
        __m256i own = _mm256_xor_si256(last, _mm256_sub_epi32(last, _mm256_set1_epi32(1)));
        words = _mm256_and_si256(_mm256_and_si256(words, _mm256_set1_epi8(0x7F)), own);
        /* Multiply-adds join the groups of 7 bits into 14, and then into 28. */
        words = _mm256_maddubs_epi16(_mm256_set1_epi16((short)0x8001), words);
        words = _mm256_madd_epi16(words, _mm256_set1_epi32(0x40000001));
        __m256i *to = (__m256i *)(out + 8 * count);
        _mm256_storeu_si256(to, _mm256_cvtepu32_epi64(_mm256_castsi256_si128(words)));
        _mm256_storeu_si256(to + 1, _mm256_cvtepu32_epi64(_mm256_extracti128_si256(words, 1)));
        count += (size_t)__builtin_popcount(starts);
        within = continues >> 7 & 1;
    }
    while (within) within = *at++ >> 7;
    run->at = at;
    return count;
}
#else
void varints_prepare(void) {}

static size_t read_short_values(Cursor *run, uint8_t *out, size_t room) {
    (void)run, (void)out, (void)room;
    return 0;
}
#endif

WITH_VECTORS static int64_t read_run_vectors(Cursor run, uint8_t *out, size_t room) {
    size_t count = read_short_values(&run, out, room);
    int64_t rest = read_run(run, count ? out + 8 * count : out, room - count);
    return rest < 0 ? -1 : (int64_t)count + rest;
}

int64_t read_varints(Cursor run, uint8_t *out, size_t room) {
    return cpu_has_vectors ? read_run_vectors(run, out, room) : read_run(run, out, room);
}
