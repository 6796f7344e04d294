#include "jpeg_markers.h"

#include <string.h>

enum {
    SOF0 = 0xC0, SOF1 = 0xC1, DHT = 0xC4, SOI = 0xD8, SOS = 0xDA, DQT = 0xDB, DRI = 0xDD,
    JFIF = 0xE0, ADOBE = 0xEE, APP15 = 0xEF, COMMENT = 0xFE,
};
enum { MAX_SAMPLING = 4, MAX_SIDE = 65500 };

static size_t remaining(const JpegInput *in) { return (size_t)(in->end - in->at); }

/* The next `size` bytes, or NULL. */
static const uint8_t *take(JpegInput *in, size_t size) {
    if (remaining(in) < size) return NULL;
    in->at += size;
    return in->at - size;
}

static uint32_t word_at(const uint8_t *at) { return (uint32_t)at[0] << 8 | at[1]; }

/* Any number of 0xFF may stand before a marker. Returns 0 if there is no marker here. */
static uint8_t take_marker(JpegInput *in) {
    const uint8_t *byte = take(in, 1);
    if (!byte || *byte != 0xFF) return 0;
    while (byte && *byte == 0xFF) byte = take(in, 1);
    return byte ? *byte : 0;
}

static bool take_segment(JpegInput *in, JpegSegment *segment) {
    segment->marker = take_marker(in);
    const uint8_t *length = take(in, 2);
    if (!length || !take(in, (size_t)word_at(length) - 2)) return false;
    segment->body = (JpegInput){length + 2, in->at};
    return true;
}

static bool read_sampling(JpegHeader *header, const uint8_t *at) {
    uint32_t blocks = 0;
    for (uint32_t c = 0; c < header->component_count; c++, at += 3) {
        uint8_t across = at[1] >> 4, down = at[1] & 15;
        if (!across || across > MAX_SAMPLING || !down || down > MAX_SAMPLING) return false;
        /* A lone component is coded block by block, whatever its factors say. */
        if (header->component_count == 1) across = down = 1;
        header->components[c] = (JpegComponent){.id = at[0], .across = across, .down = down};
        if (8u * across > header->mcu_width) header->mcu_width = 8u * across;
        if (8u * down > header->mcu_height) header->mcu_height = 8u * down;
        blocks += across * down;
    }
    return blocks <= MAX_MCU_BLOCKS;
}

static bool read_frame(JpegInput body, JpegHeader *header) {
    const uint8_t *at = take(&body, 6);
    if (!at || at[0] != 8 || header->component_count) return false;
    header->height = word_at(at + 1);
    header->width = word_at(at + 3);
    uint32_t count = header->component_count = at[5];
    return header->width <= MAX_SIDE && header->height <= MAX_SIDE && count > 0 &&
           count <= MAX_COMPONENTS && remaining(&body) == 3 * count &&
           read_sampling(header, body.at);
}

static bool read_table(JpegInput *body, JpegHeader *header) {
    const uint8_t *at = take(body, 1 + LONGEST_CODE);
    if (!at) return false;
    uint8_t kind = at[0] >> 4, number = at[0] & 15;
    if (kind > 1 || number >= MAX_TABLES) return false;
    HuffmanTable *table = kind ? &header->ac[number] : &header->dc[number];
    memcpy(table->counts + 1, at + 1, LONGEST_CODE);
    table->symbol_count = 0;
    for (int n = 1; n <= LONGEST_CODE; n++) table->symbol_count += table->counts[n];
    const uint8_t *symbols = take(body, table->symbol_count);
    if (!symbols || table->symbol_count > MAX_SYMBOLS) return false;
    memcpy(table->symbols, symbols, table->symbol_count);
    return true;
}

static bool read_tables(JpegInput body, JpegHeader *header) {
    while (remaining(&body))
        if (!read_table(&body, header)) return false;
    return true;
}

static bool read_scan_header(JpegInput body, JpegHeader *header) {
    uint32_t count = header->component_count;
    if (!count || remaining(&body) != 2 * count + 4 || body.at[0] != count) return false;
    const uint8_t *at = body.at + 1;
    for (uint32_t c = 0; c < count; c++, at += 2) {
        JpegComponent *component = &header->components[c];
        component->dc = at[1] >> 4;
        component->ac = at[1] & 15;
        if (at[0] != component->id || component->dc >= MAX_TABLES || component->ac >= MAX_TABLES)
            return false;
    }
    const uint8_t all_coefficients[] = {0, 63, 0};
    return memcmp(at, all_coefficients, sizeof all_coefficients) == 0;
}

static bool keep(JpegSegment segment, JpegHeader *header) {
    if (header->kept_count == MAX_KEPT) return false;
    header->kept[header->kept_count++] = segment;
    return true;
}

static bool read_segment(JpegSegment segment, JpegHeader *header) {
    switch (segment.marker) {
    case SOF0:
    case SOF1: return read_frame(segment.body, header) && keep(segment, header);
    case DHT: return read_tables(segment.body, header) && keep(segment, header);
    case SOS: return read_scan_header(segment.body, header) && keep(segment, header);
    case DQT:
    case JFIF:
    case ADOBE: return keep(segment, header);
    case DRI:
        if (remaining(&segment.body) != 2) return false;
        header->restart_interval = word_at(segment.body.at);
        return true;
    default: return segment.marker == COMMENT || (segment.marker > JFIF && segment.marker <= APP15);
    }
}

bool read_jpeg_header(JpegInput *in, JpegHeader *header) {
    memset(header, 0, sizeof *header);
    const uint8_t *start = take(in, 2);
    if (!start || start[0] != 0xFF || start[1] != SOI) return false;
    JpegSegment segment;
    do {
        if (!take_segment(in, &segment) || !read_segment(segment, header)) return false;
    } while (segment.marker != SOS);
    return true;
}

static void put(JpegOutput *out, const uint8_t *bytes, size_t size) {
    out->full |= (size_t)(out->end - out->at) < size;
    if (out->full) return;
    memcpy(out->at, bytes, size);
    out->at += size;
}

static void put_byte(JpegOutput *out, uint8_t byte) { put(out, &byte, 1); }

static void put_word(JpegOutput *out, size_t word) {
    put(out, (uint8_t[]){(uint8_t)(word >> 8), (uint8_t)word}, 2);
}

static void put_marker(JpegOutput *out, uint8_t marker) { put_word(out, 0xFF00 | marker); }

static void put_dc_table(JpegOutput *out, uint8_t number, const HuffmanTable *table) {
    put_marker(out, DHT);
    put_word(out, 3 + LONGEST_CODE + table->symbol_count);
    put_byte(out, number);
    put(out, table->counts + 1, LONGEST_CODE);
    put(out, table->symbols, table->symbol_count);
}

static void put_segment(JpegOutput *out, JpegSegment segment, const JpegHeader *header) {
    put_marker(out, segment.marker);
    put_word(out, 2 + remaining(&segment.body));
    if (segment.marker == SOF0 || segment.marker == SOF1) {
        put(out, take(&segment.body, 5), 1);
        put_word(out, header->height);
        put_word(out, header->width);
    }
    put(out, segment.body.at, remaining(&segment.body));
}

void write_jpeg_header(JpegOutput *out, const JpegHeader *header) {
    put_marker(out, SOI);
    for (uint32_t i = 0; i + 1 < header->kept_count; i++) put_segment(out, header->kept[i], header);
    /* A table replaces an earlier one of the same number. */
    for (uint8_t number = 0; number < MAX_TABLES; number++)
        if (header->dc[number].symbol_count) put_dc_table(out, number, &header->dc[number]);
    put_segment(out, header->kept[header->kept_count - 1], header);
}

uint8_t unstuff_scan(JpegInput *in, uint8_t *plain, size_t *size) {
    *size = 0;
    for (const uint8_t *found; (found = memchr(in->at, 0xFF, remaining(in)));) {
        size_t run = (size_t)(found - in->at);
        memcpy(plain + *size, take(in, run), run);
        *size += run;
        if (remaining(in) < 2 || found[1] != 0) return take_marker(in);
        plain[(*size)++] = *take(in, 2);
    }
    return 0;
}

void write_jpeg_scan(JpegOutput *out, const uint8_t *plain, size_t size, uint8_t marker) {
    JpegInput in = {plain, plain + size};
    for (const uint8_t *found; (found = memchr(in.at, 0xFF, remaining(&in))); in.at = found + 1) {
        put(out, in.at, (size_t)(found + 1 - in.at));
        put_byte(out, 0);
    }
    put(out, in.at, remaining(&in));
    put_marker(out, marker);
}
