#include "jpeg_bits.h"

/* Adds a block's difference to `dc`. Returns the bits that it took. */
KERNEL uint32_t read_dc(const DcCodes *codes, uint64_t window, int64_t *dc) {
    uint32_t entry = find_symbol(&codes->book, window), length = entry >> 8, category = entry & 255;
    uint64_t rest = window << length;
    int64_t value = (int64_t)(rest >> 1 >> (63 - category)), negative = (int64_t)(rest >> 63) - 1;
    *dc += value - (negative & ((1 << category) - 1));
    return length + category;
}

bool skip_mcus(ScanReader *in, size_t count) {
    const ScanCodes *codes = in->walk.codes;
    for (; count; count--) {
        const uint32_t *starts = next_mcu(&in->walk);
        if (!starts) return false;
        for (uint32_t block = 0; block < codes->block_count; block++) {
            BlockCodes own = codes->blocks[block];
            read_dc(own.dc, window_at(in->walk.bytes, starts[block]), &in->dc[own.component]);
        }
    }
    return true;
}

static void store_window(uint8_t *at, uint64_t window) {
    window = __builtin_bswap64(window);
    memcpy(at, &window, sizeof window);
}

/* Appends the highest `count` bits, at most 56. The caller must ensure that they fit. */
static void put_bits(ScanWriter *out, uint64_t window, size_t count) {
    uint8_t *byte = out->bytes + out->at / 8;
    uint64_t earlier = out->at % 8 ? (uint64_t)*byte << 56 & ~(UINT64_MAX >> out->at % 8) : 0;
    store_window(byte, earlier | window >> out->at % 8);
    out->at += count;
}

static bool copy_bits(ScanWriter *out, const uint8_t *bytes, size_t from, size_t to) {
    size_t end = out->at + (to - from), head = -out->at % 8;
    if (end > out->end) return false;
    put_bits(out, window_at(bytes, from), head);
    uint8_t *byte = out->bytes + out->at / 8;
    for (from += head; from < to; from += 56, byte += 7) store_window(byte, window_at(bytes, from));
    out->at = end;
    return true;
}

static bool put_dc(ScanWriter *out, const DcCodes *codes, int64_t difference) {
    uint64_t magnitude = (uint64_t)(difference < 0 ? -difference : difference);
    uint32_t category = magnitude ? 64 - (uint32_t)__builtin_clzll(magnitude) : 0;
    if (category >= DC_CATEGORIES) return false;
    uint64_t value = (uint64_t)(difference - (difference < 0)) & ((1u << category) - 1);
    uint32_t bits = codes->lengths[category] + category;
    put_bits(out, ((uint64_t)codes->codes[category] << category | value) << (64 - bits), bits);
    return true;
}

/* Copies an MCU, with each DC coded against the latest in `out`. */
static bool recode_mcu(ScanReader *in, ScanWriter *out) {
    const uint32_t *starts = next_mcu(&in->walk);
    if (!starts) return false;
    for (uint32_t block = 0; block < in->walk.codes->block_count; block++) {
        BlockCodes own = in->walk.codes->blocks[block];
        int64_t *dc = &in->dc[own.component], *latest = &out->dc[own.component];
        size_t ac = starts[block] + read_dc(own.dc, window_at(in->walk.bytes, starts[block]), dc);
        if (!put_dc(out, own.dc, *dc - *latest) ||
            !copy_bits(out, in->walk.bytes, ac, starts[block + 1]))
            return false;
        *latest = *dc;
    }
    return true;
}

bool copy_mcus(ScanReader *in, size_t count, ScanWriter *out) {
    if (!recode_mcu(in, out)) return false;
    size_t from = in->walk.at;
    if (!skip_mcus(in, count - 1)) return false;
    memcpy(out->dc, in->dc, sizeof out->dc);
    return copy_bits(out, in->walk.bytes, from, in->walk.at);
}

size_t finish_bits(ScanWriter *out) {
    put_bits(out, UINT64_MAX, -out->at % 8);
    return out->at / 8;
}
