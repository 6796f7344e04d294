#include "jpeg_walk.h"

/* With fewer MCUs each, scouts would spend most of their way on wrong guesses. */
enum { MIN_SCOUTED_MCUS = 12 };

/* This leaves room in a trail for a plain part of the image, where blocks are shorter. */
enum { MAX_SCOUTED_BLOCKS = TRAIL_BLOCKS / 4 };

enum { STEPS_BETWEEN_CHECKS = 32 };

typedef struct {
    size_t at, state, count; /* `count` is the number of block starts recorded. */
} Reader;

KERNEL void advance(Reader *reader, uint32_t stride) {
    reader->state += stride >> 8;
    reader->at += stride & 255;
}

/* Takes a stride, and returns it, or 0 at an invalid code. Where a block ends is hard to
 * predict, so no branch depends on it: every start is written, and only a block's is kept. */
KERNEL uint32_t step(const ScanCodes *codes, Reader *reader, uint64_t window, uint32_t *starts) {
    const States *states = &codes->states;
    size_t state = reader->state;
    uint32_t stride = states->strides[state][window >> states->shift[state]];
    starts[reader->count] = (uint32_t)reader->at;
    reader->count += states->starts_block[state];
    reader->state = states->place[state];
    advance(reader, stride);
    if (!stride) advance(reader, stride = long_stride(codes, reader->state, window));
    return stride;
}

/* Takes two strides from one window, whose 57 bits hold the longest stride and one more code. */
KERNEL void scout_twice(const ScanCodes *codes, Reader *scout, const uint8_t *bytes,
                        uint32_t *starts) {
    uint64_t window = window_at(bytes, scout->at);
    uint32_t stride = step(codes, scout, window, starts);
    if (!stride || !step(codes, scout, window << (stride & 63), starts))
        *scout = (Reader){.at = scout->at + 1}; /* Guess again. */
}

/* Runs the scouts until each reaches the next one's start, or one runs short of bits or trail. */
KERNEL void scout(Walk *walk, size_t spacing) {
    const ScanCodes *codes = walk->codes;
    const uint8_t *bytes = walk->bytes;
    Trails *trails = walk->trails;
    Reader scouts[SCOUTS];
    for (size_t s = 0; s < SCOUTS; s++) scouts[s] = (Reader){.at = walk->at + s * spacing};
    for (;;) {
        bool behind = false, room = true;
#pragma GCC unroll SCOUTS
        for (size_t s = 0; s < SCOUTS; s++) {
            trails->counts[s] = (uint32_t)scouts[s].count;
            behind |= scouts[s].at < walk->at + (s + 1) * spacing;
            room &= scouts[s].at + STEPS_BETWEEN_CHECKS * MAX_STRIDE_BITS <= walk->end &&
                    scouts[s].count + STEPS_BETWEEN_CHECKS <= TRAIL_BLOCKS;
        }
        if (!behind || !room) break;
        for (size_t i = 0; i < STEPS_BETWEEN_CHECKS; i += 2)
#pragma GCC unroll SCOUTS
            for (size_t s = 0; s < SCOUTS; s++)
                scout_twice(codes, &scouts[s], bytes, trails->starts[s]);
    }
    walk->scouted = scouts[SCOUTS - 1].at;
    walk->scout = walk->block = 0;
}

/* For BMI2's shifts, which take fewer instructions. */
WITH_VECTORS static void scout_vectors(Walk *walk, size_t spacing) { scout(walk, spacing); }

/* Starts the scouts, spaced as if the remaining MCUs all had the same length. */
static void send_scouts(Walk *walk) {
    size_t each = walk->left / SCOUTS;
    if (each < MIN_SCOUTED_MCUS) return;
    size_t most = MAX_SCOUTED_BLOCKS / walk->codes->block_count;
    size_t spacing = (walk->end - walk->at) * (each < most ? each : most) / walk->left;
    if (cpu_has_vectors) scout_vectors(walk, spacing);
    else scout(walk, spacing);
}

/* The MCU that starts at the walk's bit, or NULL if the present trail has none there. */
static const uint32_t *follow_trails(Walk *walk) {
    size_t blocks = walk->codes->block_count;
    for (; walk->scout < SCOUTS; walk->scout++, walk->block = 0)
        for (; walk->block + blocks < walk->trails->counts[walk->scout]; walk->block += blocks) {
            const uint32_t *starts = walk->trails->starts[walk->scout] + walk->block;
            if (*starts >= walk->at) return *starts == walk->at ? starts : NULL;
        }
    return NULL;
}

static const uint32_t *read_alone(Walk *walk) {
    uint32_t *starts = walk->trails->alone;
    Reader reader = {.at = walk->at};
    uint64_t window = window_at(walk->bytes, reader.at);
    do {
        /* Loading from where the stride begins lets the load overlap with the lookup. */
        uint64_t fresh = window_at(walk->bytes, reader.at);
        uint32_t stride = step(walk->codes, &reader, window, starts);
        if (!stride || reader.at > walk->end) return NULL;
        window = fresh << (stride & 63);
    } while (walk->codes->states.place[reader.state]); /* Place 0 starts the next MCU. */
    starts[reader.count] = (uint32_t)reader.at;
    return starts;
}

void start_walk(Walk *walk, const uint8_t *bytes, size_t size, size_t total) {
    *walk = (Walk){walk->codes, walk->trails, bytes, .end = 8 * size, .left = total,
                   .scout = SCOUTS};
}

const uint32_t *next_mcu(Walk *walk) {
    if (walk->at >= walk->scouted) send_scouts(walk);
    const uint32_t *starts = follow_trails(walk);
    if (!starts && !(starts = read_alone(walk))) return NULL;
    walk->at = starts[walk->codes->block_count];
    walk->left--;
    return starts;
}

bool finish_walk(Walk *walk) {
    while (walk->left)
        if (!next_mcu(walk)) return false;
    return true;
}

static bool starts_with_ones(uint64_t window, size_t count) {
    return !(~window >> 1 >> (63 - count));
}

bool ends_with_fill(const Walk *walk) {
    return starts_with_ones(window_at(walk->bytes, walk->at), -walk->at % 8);
}

bool holds_more_blocks(const Walk *walk) {
    uint32_t unused;
    for (Reader reader = {.at = walk->at}; reader.at <= walk->end; reader.count = 0) {
        uint64_t window = window_at(walk->bytes, reader.at);
        size_t rest = walk->end - reader.at;
        bool only_fill = rest < 8 && starts_with_ones(window, rest);
        if (only_fill && walk->codes->states.starts_block[reader.state]) return true;
        if (!step(walk->codes, &reader, window, &unused)) break;
    }
    return false;
}
