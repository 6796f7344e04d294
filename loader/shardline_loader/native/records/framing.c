#include "framing.h"

#include "bytes.h"
#include "crc32c.h"

size_t walk_records(const uint8_t *data, size_t size, uint64_t max_payload, int64_t *ends,
                    size_t capacity, WalkStop *stop) {
    size_t count = 0;
    uint64_t at = 0;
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

size_t find_bad_payloads(const uint8_t *data, const int64_t *starts, const int64_t *stops,
                         size_t count, int64_t *bad) {
    size_t found = 0;
    for (size_t first = 0; first < count; first += 3) {
        size_t here = count - first < 3 ? count - first : 3, sizes[3] = {0};
        const uint8_t *payloads[3] = {data, data, data};
        uint32_t crcs[3];
        for (size_t i = 0; i < here; i++) {
            payloads[i] = data + starts[first + i];
            sizes[i] = (size_t)(stops[first + i] - starts[first + i]);
        }
        masked_crc32c_of_three(payloads, sizes, crcs);
        for (size_t i = 0; i < here; i++)
            if (crcs[i] != load32(data + stops[first + i])) bad[found++] = (int64_t)(first + i);
    }
    return found;
}
