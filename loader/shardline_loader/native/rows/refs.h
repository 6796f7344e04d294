/* Finds packed rows, and their variable parts, by reference.
 *
 * A chunk is one buffer: `count` fixed parts of `row_size` bytes, and then the variable parts. A
 * reference is `id << 32 | row`. Another process may overwrite a chunk at any time, so each number
 * in it is read once, and checked before it is used. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *at;
    size_t size, count;
    uint64_t id;
    bool used; /* whether this slot of the table holds a chunk */
} Chunk;

/* A hash table of chunks by id. Its `mask + 1` slots, a power of two, are never all used. */
typedef struct {
    Chunk *slots;
    size_t mask;
} Chunks;

typedef struct {
    Chunks chunks;
    const int64_t *refs;
    const uint8_t **at; /* of each row's fixed part */
    size_t count;
} Rows;

/* The slot that holds this chunk, or else the unused one where it belongs. */
Chunk *slot_of(Chunks chunks, uint64_t id);

/* Fills `rows.at`. Returns false if a reference names no row. */
bool locate_rows(Rows rows, size_t row_size);

/* Where a row holds its variable part's start and size, and how to write that part's values. Row i
 * has `counts[i]` items of `item` values each, and is padded to `rooms[i]` items with `pad`: before
 * them if `pad_first`, and otherwise after. */
typedef struct {
    size_t span_at, item;
    const int64_t *counts, *rooms;
    const uint8_t *pad;
    size_t value_size;
    bool pad_first;
} Widening;

/* Writes the rows' variable parts. Returns false unless they match their counts and fill `out`. */
bool widen_rows(uint8_t *out, size_t out_size, Rows rows, Widening widening);
