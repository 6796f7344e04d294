#include "framing.h"

#include "bytes.h"
#include "crc32c.h"

/* Follows the headers from byte `at`, as walk_records does. */
static size_t walk_from(uint64_t at, const uint8_t *data, size_t size, uint64_t max_payload,
                        int64_t *ends, size_t capacity, WalkStop *stop) {
    size_t count = 0;
    *stop = WALK_OK;
    while (count < capacity && at + HEADER_BYTES <= size) {
        uint64_t length = load64(data + at);
        if (masked_crc32c(data + at, 8) != load32(data + at + 8)) {
            *stop = WALK_BAD_HEADER;
            break;
        }
        if (length > max_payload) {
            *stop = WALK_TOO_LONG;
            break;
        }
        at += HEADER_BYTES + length + FOOTER_BYTES;
        /* A header's place depends on the one before, so prefetch as if lengths were equal. */
        uint64_t guess = at + 6 * (HEADER_BYTES + length + FOOTER_BYTES);
        if (guess < size) __builtin_prefetch(data + guess);
        ends[count++] = (int64_t)at;
    }
    return count;
}

size_t walk_records(const uint8_t *data, size_t size, uint64_t max_payload, int64_t *ends,
                    size_t capacity, WalkStop *stop) {
    return walk_from(0, data, size, max_payload, ends, capacity, stop);
}

/* Checks up to three consecutive records, the first of which starts at byte `at`. */
static void check_payloads(uint64_t at, const uint8_t *data, const int64_t *ends, size_t count,
                           bool *bad) {
    const uint8_t *payloads[3] = {data, data, data};
    size_t sizes[3] = {0};
    uint32_t crcs[3];
    for (size_t i = 0; i < count; at = (uint64_t)ends[i++]) {
        payloads[i] = data + at + HEADER_BYTES;
        sizes[i] = (size_t)ends[i] - at - HEADER_BYTES - FOOTER_BYTES;
    }
    masked_crc32c_of_three(payloads, sizes, crcs);
    for (size_t i = 0; i < count; i++) bad[i] = crcs[i] != load32(payloads[i] + sizes[i]);
}

size_t check_records(const uint8_t *data, size_t size, uint64_t max_payload, int64_t *ends,
                     bool *bad, size_t capacity) {
    size_t count = 0, found = 3;
    for (uint64_t at = 0, fetched = 0; found == 3; count += found) {
        int64_t own[3];
        WalkStop stop;
        size_t room = capacity - count < 3 ? capacity - count : 3;
        found = walk_from(at, data, size, max_payload, own, room, &stop);
        if (found && (uint64_t)own[found - 1] > size) found--;
        if (!found) break;
        uint64_t next = (uint64_t)own[found - 1];
        if (fetched < next) fetched = next;
        for (; fetched < next + PREFETCH_BYTES && fetched < size; fetched += CACHE_LINE)
            __builtin_prefetch(data + fetched);
        check_payloads(at, data, own, found, bad + count);
        memcpy(ends + count, own, found * sizeof *own);
        at = next;
    }
    return count;
}
