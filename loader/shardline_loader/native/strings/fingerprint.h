/* Hashes strings to buckets by FarmHash's Fingerprint64, as TensorFlow's fast hash does. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Writes each span's fingerprint modulo `buckets`, which is from 1 to INT64_MAX. */
void hash_spans(const uint8_t *data, const int64_t *starts, const int64_t *stops, size_t count,
                uint64_t buckets, int64_t *out);
