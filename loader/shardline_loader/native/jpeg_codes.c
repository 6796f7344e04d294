#include "jpeg_codes.h"

#include "bytes.h"
#include "cpu.h"

/* A stride is advance << ADVANCE_SHIFT | bits, so that strides add up. The advance counts
 * coefficients. An end-of-block code advances by END, which no run of other symbols reaches. */
enum { ADVANCE_SHIFT = 6, BITS_MASK = 63, END = 512, COEFFICIENTS = 64, SIXTEEN_ZEROS = 0xF0 };

static void fill(uint16_t *entries, size_t count, uint16_t value) {
    for (size_t i = 0; i < count; i++) entries[i] = value;
}

static bool prepare_codebook(Codebook *book, const HuffmanTable *table) {
    memset(book->short_codes, 0, sizeof book->short_codes);
    memcpy(book->symbols, table->symbols, sizeof book->symbols);
    for (uint32_t length = 1, code = 0, index = 0; length <= LONGEST_CODE; length++, code *= 2) {
        uint32_t count = book->count[length] = table->counts[length];
        if (code + count >= 1u << length) return false; /* No code may be all ones. */
        book->first[length] = code;
        book->index[length] = index;
        for (uint32_t i = 0; i < count && length <= SYMBOL_BITS; i++) {
            size_t span = (size_t)1 << (SYMBOL_BITS - length);
            uint16_t entry = (uint16_t)(length << 8 | table->symbols[index + i]);
            fill(book->short_codes + (code + i) * span, span, entry);
        }
        code += count;
        index += count;
    }
    return table->symbol_count > 0;
}

/* New codes of the greatest length come after all others, so they move none. */
static bool add_missing_categories(HuffmanTable *table) {
    if (!table->symbol_count || table->symbol_count > DC_CATEGORIES) return false;
    for (uint8_t category = 0; category < DC_CATEGORIES; category++) {
        if (memchr(table->symbols, category, table->symbol_count)) continue;
        table->symbols[table->symbol_count++] = category;
        table->counts[LONGEST_CODE]++;
    }
    return table->symbol_count == DC_CATEGORIES; /* So it holds each once, and nothing else. */
}

static bool prepare_dc(DcCodes *dc, HuffmanTable *table) {
    const Codebook *book = &dc->book;
    if (!add_missing_categories(table) || !prepare_codebook(&dc->book, table)) return false;
    for (uint16_t length = 1; length <= LONGEST_CODE; length++)
        for (uint32_t i = 0; i < book->count[length]; i++) {
            uint8_t category = book->symbols[book->index[length] + i];
            dc->codes[category] = (uint16_t)(book->first[length] + i);
            dc->lengths[category] = length;
        }
    return true;
}

KERNEL uint32_t stride_of(uint32_t length, uint8_t symbol) {
    uint32_t zeros = symbol >> 4, value_bits = symbol & 15;
    uint32_t advance = value_bits || symbol == SIXTEEN_ZEROS ? zeros + 1 : END;
    return advance << ADVANCE_SHIFT | (length + value_bits);
}

/* Fills the `span` entries of a table of `width` bits that begin with one code. What follows the
 * code and its value is looked up in a narrower table. */
static void fill_strides(uint16_t *entries, size_t span, uint32_t stride, uint32_t width,
                         const uint16_t *strides) {
    uint32_t bits = stride & BITS_MASK;
    if (bits >= width || stride >> ADVANCE_SHIFT == END) {
        fill(entries, span, (uint16_t)stride);
        return;
    }
    size_t rest = (size_t)1 << (width - bits);
    for (size_t at = 0; at < span; at += rest)
        for (size_t i = 0; i < rest; i++) entries[at + i] = (uint16_t)(stride + strides[rest + i]);
}

static bool prepare_ac(AcCodes *ac, const HuffmanTable *table) {
    const Codebook *book = &ac->book;
    if (!prepare_codebook(&ac->book, table)) return false;
    for (uint32_t width = 1; width <= STRIDE_BITS; width++) {
        uint16_t *entries = ac->strides + (1 << width), *end = entries + (1 << width);
        for (uint32_t length = 1, index = 0; length <= width; length++) {
            size_t span = (size_t)1 << (width - length);
            for (uint32_t i = 0; i < book->count[length]; i++, entries += span) {
                uint32_t stride = stride_of(length, book->symbols[index++]);
                fill_strides(entries, span, stride, width, ac->strides);
            }
        }
        fill(entries, (size_t)(end - entries), 0);
    }
    return true;
}

bool prepare_scan_codes(ScanCodes *codes, JpegHeader *header) {
    bool has_dc[MAX_TABLES] = {0}, has_ac[MAX_TABLES] = {0};
    codes->component_count = header->component_count;
    for (uint32_t c = 0; c < header->component_count; c++) {
        JpegComponent component = header->components[c];
        DcCodes *dc = &codes->dc[component.dc];
        AcCodes *ac = &codes->ac[component.ac];
        if (!has_dc[component.dc] && !prepare_dc(dc, &header->dc[component.dc])) return false;
        if (!has_ac[component.ac] && !prepare_ac(ac, &header->ac[component.ac])) return false;
        has_dc[component.dc] = has_ac[component.ac] = true;
        codes->components[c] = (ComponentCodes){dc, ac, component.across * component.down};
    }
    return true;
}

/* At least 57 bits from bit `at` on, the first of them highest. */
KERNEL uint64_t window_at(const uint8_t *bytes, size_t at) {
    return __builtin_bswap64(load64(bytes + at / 8)) << at % 8;
}

static uint32_t find_long_symbol(const Codebook *book, uint64_t window) {
    for (uint32_t length = SYMBOL_BITS + 1; length <= LONGEST_CODE; length++) {
        uint32_t rank = (uint32_t)(window >> (64 - length)) - book->first[length];
        if (rank < book->count[length])
            return length << 8 | book->symbols[book->index[length] + rank];
    }
    return 0;
}

/* length << 8 | symbol, or 0 if no code begins the window. */
KERNEL uint32_t find_symbol(const Codebook *book, uint64_t window) {
    uint32_t entry = book->short_codes[window >> (64 - SYMBOL_BITS)];
    return entry ? entry : find_long_symbol(book, window);
}

/* Adds a block's difference to `dc`. Returns the bits that it took, or 0 at an invalid code. */
KERNEL uint32_t read_dc(const DcCodes *codes, uint64_t window, int64_t *dc) {
    uint32_t entry = find_symbol(&codes->book, window), length = entry >> 8, category = entry & 255;
    uint64_t rest = window << length;
    int64_t value = (int64_t)(rest >> 1 >> (63 - category)), negative = (int64_t)(rest >> 63) - 1;
    *dc += value - (negative & ((1 << category) - 1));
    return length + category;
}

/* Passes a block's AC symbols, of which `window` holds the first STRIDE_BITS bits or more.
 * Returns the bit behind them, or SIZE_MAX if they are invalid. */
KERNEL size_t skip_ac(const AcCodes *codes, const uint8_t *bytes, size_t at, uint64_t window) {
    const uint16_t *strides = codes->strides + (1 << STRIDE_BITS);
    for (uint32_t next = 1;;) {
        uint32_t stride = strides[window >> (64 - STRIDE_BITS)];
        /* Loading from where the stride begins lets the load overlap with the lookup. */
        window = window_at(bytes, at);
        uint32_t reached = next + (stride >> ADVANCE_SHIFT);
        if (__builtin_expect(reached >= COEFFICIENTS || !stride, 0)) {
            if (reached - END < COEFFICIENTS || reached == COEFFICIENTS)
                return at + (stride & BITS_MASK);
            /* The code is a long one, or the stride runs on into the next block. */
            uint32_t entry = find_symbol(&codes->book, window);
            if (!entry) return SIZE_MAX;
            stride = stride_of(entry >> 8, (uint8_t)entry);
            reached = next + (stride >> ADVANCE_SHIFT);
            if (reached >= END || reached == COEFFICIENTS) return at + (stride & BITS_MASK);
            if (reached > COEFFICIENTS) return SIZE_MAX;
        }
        window <<= stride & BITS_MASK;
        at += stride & BITS_MASK;
        next = reached;
    }
}

bool skip_mcus(const ScanCodes *codes, ScanBits *in, size_t count) {
    const uint8_t *bytes = in->bytes;
    size_t at = in->at, end = in->end;
    for (; count; count--)
        for (uint32_t c = 0; c < codes->component_count; c++) {
            const ComponentCodes *component = &codes->components[c];
            for (uint32_t block = 0; block < component->blocks; block++) {
                uint64_t window = window_at(bytes, at);
                uint32_t bits = read_dc(component->dc, window, &in->dc[c]);
                at = skip_ac(component->ac, bytes, at + bits, window << bits);
                if (!bits || at > end) return false;
            }
        }
    in->at = at;
    return true;
}

static void store_window(uint8_t *at, uint64_t window) {
    window = __builtin_bswap64(window);
    memcpy(at, &window, sizeof window);
}

/* Appends the highest `count` bits, at most 56. The caller sees to the room. */
static void put_bits(ScanBits *out, uint64_t window, size_t count) {
    uint8_t *byte = out->bytes + out->at / 8;
    uint64_t earlier = out->at % 8 ? (uint64_t)*byte << 56 & ~(UINT64_MAX >> out->at % 8) : 0;
    store_window(byte, earlier | window >> out->at % 8);
    out->at += count;
}

static bool copy_bits(ScanBits *out, const uint8_t *bytes, size_t from, size_t to) {
    size_t end = out->at + (to - from), head = -out->at % 8;
    if (end > out->end) return false;
    put_bits(out, window_at(bytes, from), head);
    uint8_t *byte = out->bytes + out->at / 8;
    for (from += head; from < to; from += 56, byte += 7) store_window(byte, window_at(bytes, from));
    out->at = end;
    return true;
}

static bool put_dc(ScanBits *out, const DcCodes *codes, int64_t difference) {
    uint64_t magnitude = (uint64_t)(difference < 0 ? -difference : difference);
    uint32_t category = magnitude ? 64 - (uint32_t)__builtin_clzll(magnitude) : 0;
    if (category >= DC_CATEGORIES) return false;
    uint64_t value = (uint64_t)(difference - (difference < 0)) & ((1u << category) - 1);
    uint32_t bits = codes->lengths[category] + category;
    put_bits(out, ((uint64_t)codes->codes[category] << category | value) << (64 - bits), bits);
    return true;
}

/* Copies a block of component `c`, with its DC coded against the latest in `out`. */
static bool recode_block(const ComponentCodes *codes, uint32_t c, ScanBits *in, ScanBits *out) {
    uint32_t bits = read_dc(codes->dc, window_at(in->bytes, in->at), &in->dc[c]);
    size_t ac = in->at + bits;
    in->at = skip_ac(codes->ac, in->bytes, ac, window_at(in->bytes, ac));
    if (!bits || in->at > in->end || !put_dc(out, codes->dc, in->dc[c] - out->dc[c])) return false;
    out->dc[c] = in->dc[c];
    return copy_bits(out, in->bytes, ac, in->at);
}

bool copy_mcus(const ScanCodes *codes, ScanBits *in, size_t count, ScanBits *out) {
    for (uint32_t c = 0; c < codes->component_count; c++)
        for (uint32_t block = 0; block < codes->components[c].blocks; block++)
            if (!recode_block(&codes->components[c], c, in, out)) return false;
    size_t from = in->at;
    if (!skip_mcus(codes, in, count - 1)) return false;
    memcpy(out->dc, in->dc, sizeof out->dc);
    return copy_bits(out, in->bytes, from, in->at);
}

size_t finish_bits(ScanBits *out) {
    put_bits(out, UINT64_MAX, -out->at % 8);
    return out->at / 8;
}
