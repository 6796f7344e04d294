/* Estimates the memory that protobuf needs to parse a record, so a huge one can be refused. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t features; /* entries, of the features and of the feature lists */
    uint64_t bytes;    /* about, beyond a copy of the record */
} Weight;

/* A malformed message is weighed up to its fault. */
Weight weigh_record(const uint8_t *data, size_t size);
