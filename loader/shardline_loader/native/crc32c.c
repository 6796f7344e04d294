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

__attribute__((target("sse4.2"))) static uint32_t update_hardware(uint32_t crc,
                                                                  const uint8_t *data,
                                                                  size_t size) {
    uint64_t wide = crc;
    for (; size >= 8; data += 8, size -= 8) wide = _mm_crc32_u64(wide, load64(data));
    crc = (uint32_t)wide;
    for (; size; data++, size--) crc = _mm_crc32_u8(crc, *data);
    return crc;
}
#elif defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>

static uint32_t update_hardware(uint32_t crc, const uint8_t *data, size_t size) {
    for (; size >= 8; data += 8, size -= 8) crc = __crc32cd(crc, load64(data));
    for (; size; data++, size--) crc = __crc32cb(crc, *data);
    return crc;
}
#else
#define update_hardware update_portable
#endif

uint32_t masked_crc32c(const uint8_t *data, size_t size) {
    uint32_t crc = ~(cpu_has_crc ? update_hardware(~0u, data, size)
                                 : update_portable(~0u, data, size));
    return ((crc >> 15) | (crc << 17)) + 0xA282EAD8u;
}
