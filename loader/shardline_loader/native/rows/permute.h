/* Seeded permutations. Saved states replay them, so their output must never change. */
#pragma once
#include <stddef.h>
#include <stdint.h>

void shuffle(int64_t *values, size_t count, uint64_t seed);
