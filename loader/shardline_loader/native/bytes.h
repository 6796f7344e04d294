/* Loads from bytes of any alignment, and the sizes that prefetching goes by. */
#pragma once
#include <stdint.h>
#include <string.h>

/* A loop prefetches about PREFETCH_BYTES ahead of where it reads. */
enum { CACHE_LINE = 64, PREFETCH_BYTES = 4096 };

static inline uint32_t load32(const uint8_t *at) {
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline uint64_t load64(const uint8_t *at) {
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return value;
}
