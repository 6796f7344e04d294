/* TFRecord framing: length, CRC of the length, payload, CRC of the payload. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { HEADER_BYTES = 12, FOOTER_BYTES = 4 };

typedef enum { WALK_OK, WALK_BAD_HEADER, WALK_TOO_LONG } WalkStop;

/* Follows the headers from byte 0 and writes where each record ends, until `capacity` records,
 * a faulty header, or one that is not wholly in `data`. The last end may lie beyond `size`. */
size_t walk_records(const uint8_t *data, size_t size, uint64_t max_payload, int64_t *ends,
                    size_t capacity, WalkStop *stop);

/* Walks as walk_records does, but only over whole records, and marks those whose payload fails its
 * CRC as `bad`. Doing both in one pass fetches each byte from memory only once. */
size_t check_records(const uint8_t *data, size_t size, uint64_t max_payload, int64_t *ends,
                     bool *bad, size_t capacity);
