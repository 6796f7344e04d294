#include "refs.h"

#include "narrow.h"
#include "rows.h"

typedef struct {
    const uint8_t *at;
    size_t size;
} Part;

Chunk *slot_of(Chunks chunks, uint64_t id) {
    size_t slot = id & chunks.mask;
    while (chunks.slots[slot].used && chunks.slots[slot].id != id) slot = (slot + 1) & chunks.mask;
    return &chunks.slots[slot];
}

bool locate_rows(Rows rows, size_t row_size) {
    for (size_t i = 0; i < rows.count; i++) {
        uint64_t ref = (uint64_t)rows.refs[i], row = ref & UINT32_MAX;
        const Chunk *chunk = slot_of(rows.chunks, ref >> 32);
        if (row >= chunk->count) return false;
        rows.at[i] = chunk->at + row * row_size;
    }
    return true;
}

/* The volatile read stops the compiler from reading the number again after it has been checked. */
static uint64_t read_once(const uint8_t *at) {
    typedef uint64_t Unaligned __attribute__((aligned(1), may_alias));
    return *(const volatile Unaligned *)at;
}

/* Its `at` is NULL if the part is not within its chunk. */
static Part part_of(Rows rows, size_t i, size_t span_at) {
    const Chunk *chunk = slot_of(rows.chunks, (uint64_t)rows.refs[i] >> 32);
    uint64_t start = read_once(rows.at[i] + span_at), size = read_once(rows.at[i] + span_at + 8);
    if (start > chunk->size || size > chunk->size - start) return (Part){0};
    return (Part){chunk->at + start, size};
}

/* Whether a part of `size` bytes can be `count` values of `to_size`, narrowed or not. */
static bool holds_values(size_t size, size_t count, size_t to_size) {
    if (size == count * to_size) return true;
    return to_size == 8 && (size == count || size == 2 * count || size == 4 * count);
}

bool widen_rows(uint8_t *out, size_t out_size, Rows rows, Widening w) {
    for (size_t i = 0; i < rows.count; i++) {
        if (i + 8 < rows.count) __builtin_prefetch(rows.at[i + 8] + w.span_at);
        if (i + 2 < rows.count) {
            Part later = part_of(rows, i + 2, w.span_at);
            prefetch_bytes(later.at, later.size);
        }
        Part part = part_of(rows, i, w.span_at);
        size_t used, whole;
        if (!part.at || __builtin_mul_overflow(w.counts[i], w.item, &used) ||
            __builtin_mul_overflow(w.rooms[i], w.item, &whole) || used > whole ||
            whole > out_size / w.value_size || !holds_values(part.size, used, w.value_size))
            return false;
        uint8_t *values = w.pad_first ? out + (whole - used) * w.value_size : out;
        uint8_t *padding = w.pad_first ? out : out + used * w.value_size;
        if (used) widen_row(values, w.value_size, part.at, part.size / used, used);
        fill_values(padding, whole - used, w.pad, w.value_size);
        out += whole * w.value_size;
        out_size -= whole * w.value_size;
    }
    return out_size == 0;
}
