/* The checksum of the TFRecord format. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Call once, before any checksum. */
void crc32c_prepare(void);

/* CRC-32C, rotated and offset as TFRecord stores it. */
uint32_t masked_crc32c(const uint8_t *data, size_t size);
