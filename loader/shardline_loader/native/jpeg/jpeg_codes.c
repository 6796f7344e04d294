#include "jpeg_codes.h"

enum { SIXTEEN_ZEROS = 0xF0 };

/* A block that is full has no end-of-block code, so a stride of several symbols could run on into
 * the next. It therefore passes at most this many coefficients, and is not taken in the last so
 * many of a block. */
enum { MAX_ADVANCE = 6 };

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

uint32_t find_long_symbol(const Codebook *book, uint64_t window) {
    for (uint32_t length = SYMBOL_BITS + 1; length <= LONGEST_CODE; length++) {
        uint32_t rank = (uint32_t)(window >> (64 - length)) - book->first[length];
        if (rank < book->count[length])
            return length << 8 | book->symbols[book->index[length] + rank];
    }
    return 0;
}

/* `entry` is as from find_symbol. */
static uint16_t stride_of(uint32_t entry, bool is_dc) {
    uint32_t length = entry >> 8, symbol = entry & 255, zeros = symbol >> 4, bits = symbol & 15;
    uint32_t advance = is_dc || bits || symbol == SIXTEEN_ZEROS ? zeros + 1 : END;
    return entry ? (uint16_t)(advance << 8 | (length + bits)) : 0;
}

static void fill_singles(uint16_t *singles, const Codebook *book, bool is_dc) {
    for (size_t i = 0; i < 1 << SYMBOL_BITS; i++)
        singles[i] = stride_of(book->short_codes[i], is_dc);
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
    Codebook *book = &dc->book;
    uint32_t own_longest = table->counts[LONGEST_CODE];
    if (!add_missing_categories(table) || !prepare_codebook(book, table)) return false;
    for (uint16_t length = 1; length <= LONGEST_CODE; length++)
        for (uint32_t i = 0; i < book->count[length]; i++) {
            uint8_t category = book->symbols[book->index[length] + i];
            dc->codes[category] = (uint16_t)(book->first[length] + i);
            dc->lengths[category] = length;
        }
    /* The added codes are only for writing. In the original they are damage. */
    book->count[LONGEST_CODE] = own_longest;
    fill_singles(dc->singles, book, true);
    return true;
}

/* Fills the `span` entries of a table of `width` bits that begin with one code. What follows the
 * code and its value is looked up in a narrower table. */
static void fill_strides(uint16_t *entries, size_t span, uint32_t stride, uint32_t width,
                         const uint16_t *strides) {
    uint32_t bits = stride & 255, advance = stride >> 8;
    if (bits >= width || advance >= MAX_ADVANCE) {
        fill(entries, span, (uint16_t)stride);
        return;
    }
    size_t rest = (size_t)1 << (width - bits);
    for (size_t at = 0; at < span; at += rest)
        for (size_t i = 0; i < rest; i++) {
            uint16_t both = (uint16_t)(stride + strides[rest + i]);
            entries[at + i] = (both >> 8) % END <= MAX_ADVANCE ? both : (uint16_t)stride;
        }
}

static bool prepare_ac(AcCodes *ac, const HuffmanTable *table) {
    const Codebook *book = &ac->book;
    if (!prepare_codebook(&ac->book, table)) return false;
    for (uint32_t width = 1; width <= STRIDE_BITS; width++) {
        uint16_t *entries = ac->strides + (1 << width), *end = entries + (1 << width);
        for (uint32_t length = 1, index = 0; length <= width; length++) {
            size_t span = (size_t)1 << (width - length);
            for (uint32_t i = 0; i < book->count[length]; i++, entries += span) {
                uint32_t stride = stride_of(length << 8 | book->symbols[index++], false);
                fill_strides(entries, span, stride, width, ac->strides);
            }
        }
        fill(entries, (size_t)(end - entries), 0);
    }
    fill_singles(ac->singles, book, false);
    return true;
}

static void set_state(ScanCodes *codes, size_t state, uint32_t block, uint32_t coefficient) {
    static const uint16_t invalid[1 << SYMBOL_BITS] = {0};
    BlockCodes own = codes->blocks[block];
    States *states = &codes->states;
    bool several = coefficient > 0 && coefficient + MAX_ADVANCE < COEFFICIENTS;
    if (several) states->strides[state] = own.ac->strides + (1 << STRIDE_BITS);
    else if (coefficient == 0) states->strides[state] = own.dc->singles;
    else states->strides[state] = coefficient < COEFFICIENTS ? own.ac->singles : invalid;
    states->shift[state] = 64 - (several ? STRIDE_BITS : SYMBOL_BITS);
    states->place[state] = block * BLOCK_STATES + coefficient;
    states->starts_block[state] = coefficient == 0;
}

static void prepare_states(ScanCodes *codes) {
    for (uint32_t block = 0, state = 0; block < codes->block_count; block++) {
        uint32_t next = (block + 1) % codes->block_count;
        for (uint32_t reached = 0; reached < BLOCK_STATES; reached++, state++)
            if (reached == COEFFICIENTS || reached >= END) set_state(codes, state, next, 0);
            else set_state(codes, state, block, reached);
    }
}

bool prepare_scan_codes(ScanCodes *codes, JpegHeader *header) {
    bool has_dc[MAX_TABLES] = {0}, has_ac[MAX_TABLES] = {0};
    codes->block_count = 0;
    for (uint32_t c = 0; c < header->component_count; c++) {
        JpegComponent component = header->components[c];
        DcCodes *dc = &codes->dc[component.dc];
        AcCodes *ac = &codes->ac[component.ac];
        if (!has_dc[component.dc] && !prepare_dc(dc, &header->dc[component.dc])) return false;
        if (!has_ac[component.ac] && !prepare_ac(ac, &header->ac[component.ac])) return false;
        has_dc[component.dc] = has_ac[component.ac] = true;
        for (int block = 0; block < component.across * component.down; block++)
            codes->blocks[codes->block_count++] = (BlockCodes){dc, ac, c};
    }
    prepare_states(codes);
    return true;
}

uint32_t long_stride(const ScanCodes *codes, size_t place, uint64_t window) {
    size_t coefficient = place % BLOCK_STATES;
    BlockCodes own = codes->blocks[place / BLOCK_STATES];
    if (coefficient == 0) return stride_of(find_symbol(&own.dc->book, window), true);
    return coefficient < COEFFICIENTS ? stride_of(find_symbol(&own.ac->book, window), false) : 0;
}
