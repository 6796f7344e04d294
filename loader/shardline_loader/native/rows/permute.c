#include "permute.h"

/* SplitMix64. */
static uint64_t next_random(uint64_t *state) {
    uint64_t bits = *state += 0x9E3779B97F4A7C15u;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBu;
    return bits ^ (bits >> 31);
}

/* Fisher and Yates, from the front. */
void shuffle(int64_t *values, size_t count, uint64_t seed) {
    for (size_t i = 0; i < count; i++) {
        size_t other = (size_t)(((__uint128_t)next_random(&seed) * (i + 1)) >> 64);
        int64_t value = values[i];
        values[i] = values[other];
        values[other] = value;
    }
}
