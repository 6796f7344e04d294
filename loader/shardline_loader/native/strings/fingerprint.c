/* Every constant and rotation here is part of Fingerprint64's definition, which never changes. It
 * has a formula for each range of sizes. Each reads words from both ends, which may overlap. */
#include "fingerprint.h"

#include "bytes.h"

static const uint64_t PRIME_0 = 0xC3A5C85C97CB3127u, PRIME_1 = 0xB492B66FBE98F273u,
                      PRIME_2 = 0x9AE16A3B2F90404Fu;

enum { BLOCK = 64, PREFETCH_AHEAD = 64 };

typedef struct {
    uint64_t low, high;
} Pair;

static inline uint64_t rotate_right(uint64_t word, int bits) {
    return word >> bits | word << (64 - bits);
}

/* Multiplying carries bits only upwards, so this brings the top ones down. */
static inline uint64_t fold(uint64_t word) { return word ^ word >> 47; }

static inline uint64_t merge(uint64_t first, uint64_t second, uint64_t factor) {
    return fold((second ^ fold((first ^ second) * factor)) * factor) * factor;
}

static inline uint64_t factor_for(size_t size) { return PRIME_2 + 2 * size; }

static inline uint64_t hash_1_to_3(const uint8_t *at, size_t size) {
    uint64_t front = at[0] + 256u * at[size / 2], back = size + 4u * at[size - 1];
    return fold(front * PRIME_2 ^ back * PRIME_0) * PRIME_2;
}

static inline uint64_t hash_4_to_7(const uint8_t *at, size_t size) {
    return merge(size + 8 * (uint64_t)load32(at), load32(at + size - 4), factor_for(size));
}

static inline uint64_t hash_8_to_16(const uint8_t *at, size_t size) {
    uint64_t factor = factor_for(size), front = load64(at) + PRIME_2, back = load64(at + size - 8);
    return merge(rotate_right(back, 37) * factor + front,
                 (rotate_right(front, 25) + back) * factor, factor);
}

/* Mixes two words from the front of a string with two from its back. */
static inline Pair mix_ends(Pair front, Pair back, uint64_t salt) {
    return (Pair){rotate_right(front.low + front.high, 43) + rotate_right(back.low, 30) + back.high,
                  front.low + rotate_right(front.high + salt, 18) + back.low};
}

static uint64_t hash_17_to_64(const uint8_t *at, size_t size) {
    const uint8_t *end = at + size;
    uint64_t factor = factor_for(size), lead = load64(at) * (size <= 32 ? PRIME_1 : PRIME_2);
    Pair outer = mix_ends((Pair){lead, load64(at + 8)},
                          (Pair){load64(end - 8) * factor, load64(end - 16) * PRIME_2}, PRIME_2);
    uint64_t hash = merge(outer.low, outer.high, factor);
    if (size <= 32) return hash;
    Pair back = {(outer.low + load64(end - 32)) * factor, (hash + load64(end - 24)) * factor};
    Pair inner = mix_ends((Pair){load64(at + 16) * factor, load64(at + 24)}, back, lead);
    return merge(inner.low, inner.high, factor);
}

/* What a longer string carries from block to block: a pair for each half, and three words. */
typedef struct {
    Pair left, right;
    uint64_t x, y, z;
} State;

static inline Pair mix_half_block(const uint8_t *at, Pair seed) {
    uint64_t first = seed.low + load64(at), last = load64(at + 24);
    uint64_t sum = first + load64(at + 8) + load64(at + 16);
    return (Pair){sum + last,
                  first + rotate_right(seed.high + first + last, 21) + rotate_right(sum, 44)};
}

static inline State mix_block(State old, const uint8_t *at, uint64_t factor, uint64_t weight) {
    uint64_t x = rotate_right(old.x + old.y + old.left.low + load64(at + 8), 37) * factor ^
                 old.right.high * weight;
    uint64_t y = rotate_right(old.y + old.left.high + load64(at + 48), 42) * factor +
                 old.left.low * weight + load64(at + 40);
    uint64_t z = rotate_right(old.z + old.right.low, 33) * factor;
    return (State){
        .left = mix_half_block(at, (Pair){old.left.high * factor, x + old.right.low}),
        .right = mix_half_block(at + 32, (Pair){z + old.right.high, y + load64(at + 16)}),
        .x = z,
        .y = y,
        .z = x,
    };
}

static uint64_t hash_blocks(const uint8_t *at, size_t size) {
    State state = {.x = 81 * PRIME_2 + load64(at), .y = 81 * PRIME_1 + 113};
    state.z = fold(state.y * PRIME_2 + 113) * PRIME_2;
    for (size_t done = 0; size - done > BLOCK; done += BLOCK)
        state = mix_block(state, at + done, PRIME_1, 1);
    uint64_t factor = PRIME_1 + 2 * (state.z & 0xFF);
    state.right.low += (size - 1) % BLOCK;
    state.left.low += state.right.low;
    state.right.low += state.left.low;
    state = mix_block(state, at + size - BLOCK, factor, 9);
    return merge(merge(state.left.low, state.right.low, factor) + fold(state.y) * PRIME_0 + state.z,
                 merge(state.left.high, state.right.high, factor) + state.x, factor);
}

static inline uint64_t fingerprint(const uint8_t *at, size_t size) {
    if (size > 16) return size > BLOCK ? hash_blocks(at, size) : hash_17_to_64(at, size);
    if (size >= 8) return hash_8_to_16(at, size);
    if (size >= 4) return hash_4_to_7(at, size);
    return size ? hash_1_to_3(at, size) : PRIME_2;
}

static inline uint64_t bucket_for(uint64_t hash, Buckets buckets) {
    uint64_t quotient = (__uint128_t)hash * buckets.reciprocal >> 64; /* exact, or 1 too small */
    uint64_t rest = hash - quotient * buckets.count;
    return rest < buckets.count ? rest : rest - buckets.count;
}

void hash_strings(Strings strings, const Buckets *columns, size_t width, int64_t *out) {
    for (size_t row = 0; row < strings.count; row += width)
        for (size_t i = row; i < row + width; i++) {
            if (i + PREFETCH_AHEAD < strings.count)
                __builtin_prefetch(string_at(strings, i + PREFETCH_AHEAD));
            uint64_t hash = fingerprint(string_at(strings, i), string_size(strings, i));
            out[i] = (int64_t)bucket_for(hash, columns[i - row]);
        }
}
