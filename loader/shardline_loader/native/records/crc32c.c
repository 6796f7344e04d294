#include "crc32c.h"

#include "bytes.h"
#include "cpu.h"

/* tables[k][b] is the CRC of byte b followed by k zero bytes. */
static uint32_t tables[8][256];

void crc32c_prepare(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int k = 0; k < 8; k++) {
            for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? 0x82F63B78u : 0);
            tables[k][byte] = crc;
        }
    }
}

static uint32_t update_portable(uint32_t crc, const uint8_t *data, size_t size) {
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word = load64(data) ^ crc;
        crc = 0;
        for (int k = 0; k < 8; k++) crc ^= tables[7 - k][(word >> (8 * k)) & 0xFF];
    }
    for (; size; data++, size--) crc = (crc >> 8) ^ tables[0][(crc ^ *data) & 0xFF];
    return crc;
}

#if defined(__x86_64__)
#include <nmmintrin.h>
#define WITH_CRC __attribute__((target("sse4.2")))

WITH_CRC KERNEL uint32_t add_word(uint32_t crc, uint64_t word) {
    return (uint32_t)_mm_crc32_u64(crc, word);
}

WITH_CRC KERNEL uint32_t add_byte(uint32_t crc, uint8_t byte) { return _mm_crc32_u8(crc, byte); }
#elif defined(__aarch64__) && defined(__clang__)
/* Before Clang 16, arm_acle.h hides these unless the whole file may use them. */
#define WITH_CRC __attribute__((target("crc")))

WITH_CRC KERNEL uint32_t add_word(uint32_t crc, uint64_t word) {
    return __builtin_arm_crc32cd(crc, word);
}

WITH_CRC KERNEL uint32_t add_byte(uint32_t crc, uint8_t byte) {
    return __builtin_arm_crc32cb(crc, byte);
}
#elif defined(__aarch64__)
#include <arm_acle.h>
#define WITH_CRC __attribute__((target("+crc")))

WITH_CRC KERNEL uint32_t add_word(uint32_t crc, uint64_t word) { return __crc32cd(crc, word); }

WITH_CRC KERNEL uint32_t add_byte(uint32_t crc, uint8_t byte) { return __crc32cb(crc, byte); }
#else
#define WITH_CRC

KERNEL uint32_t add_word(uint32_t crc, uint64_t word) {
    return update_portable(crc, (const uint8_t *)&word, 8);
}

KERNEL uint32_t add_byte(uint32_t crc, uint8_t byte) { return update_portable(crc, &byte, 1); }
#endif

WITH_CRC static uint32_t update_hardware(uint32_t crc, const uint8_t *data, size_t size) {
    for (; size >= 8; data += 8, size -= 8) crc = add_word(crc, load64(data));
    for (; size; data++, size--) crc = add_byte(crc, *data);
    return crc;
}

/* Updates three CRCs by as many whole words as the shortest buffer has. Returns that size. */
WITH_CRC static size_t update_three(const uint8_t *const data[3], const size_t sizes[3],
                                    uint32_t crcs[3]) {
    size_t size = sizes[0] < sizes[1] ? sizes[0] : sizes[1];
    size = (size < sizes[2] ? size : sizes[2]) / 8 * 8;
    /* Three short streams defeat the hardware's prefetcher, so prefetch what follows the third. */
    uintptr_t ahead = (uintptr_t)data[2] + sizes[2];
    uint32_t a = crcs[0], b = crcs[1], c = crcs[2];
    for (size_t at = 0; at < size; at += 8) {
        __builtin_prefetch((const void *)(ahead + 3 * at));
        a = add_word(a, load64(data[0] + at));
        b = add_word(b, load64(data[1] + at));
        c = add_word(c, load64(data[2] + at));
    }
    crcs[0] = a, crcs[1] = b, crcs[2] = c;
    return size;
}

static uint32_t finish(uint32_t crc, const uint8_t *data, size_t size) {
    crc = ~(cpu_has_crc ? update_hardware(crc, data, size) : update_portable(crc, data, size));
    return ((crc >> 15) | (crc << 17)) + 0xA282EAD8u;
}

uint32_t masked_crc32c(const uint8_t *data, size_t size) { return finish(~0u, data, size); }

void masked_crc32c_of_three(const uint8_t *const data[3], const size_t sizes[3], uint32_t crcs[3]) {
    crcs[0] = crcs[1] = crcs[2] = ~0u;
    size_t done = cpu_has_crc ? update_three(data, sizes, crcs) : 0;
    for (int i = 0; i < 3; i++) crcs[i] = finish(crcs[i], data[i] + done, sizes[i] - done);
}
