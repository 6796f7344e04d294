/* Seeded permutations. Saved states replay them, so their output must never change. */
#pragma once
#include <stddef.h>
#include <stdint.h>

void permutation(int64_t *out, size_t count, uint64_t seed);
