/* The checksum of the TFRecord format. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Call once, before any checksum. */
void crc32c_prepare(void);

/* CRC-32C, rotated and offset as TFRecord stores it. */
uint32_t masked_crc32c(const uint8_t *data, size_t size);

/* The same for three buffers, and quicker: each step of one CRC must wait for the step before. */
void masked_crc32c_of_three(const uint8_t *const data[3], const size_t sizes[3], uint32_t crcs[3]);
