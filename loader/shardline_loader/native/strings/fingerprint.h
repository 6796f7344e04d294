/* Hashes strings to buckets by FarmHash's Fingerprint64, as TensorFlow's fast hash does. */
#pragma once
#include "bounds.h"

/* A division can take longer than the hash, so it is done once, for the reciprocal. */
typedef struct {
    uint64_t count, reciprocal;
} Buckets;

/* `count` is from 1 to INT64_MAX. */
static inline Buckets buckets_of(uint64_t count) { return (Buckets){count, UINT64_MAX / count}; }

/* The strings are whole rows of `width` columns. Writes each one's fingerprint, modulo its column's
 * number of buckets. */
void hash_strings(Strings strings, const Buckets *columns, size_t width, int64_t *out);
