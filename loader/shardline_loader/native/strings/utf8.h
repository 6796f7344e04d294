/* Checks that bytes are UTF-8, by the rules of Python's strict decoder. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Writes the numbers of the spans that are not UTF-8, and returns how many there are. */
size_t find_bad_utf8(const uint8_t *data, const int64_t *starts, const int64_t *stops, size_t count,
                     int64_t *bad);
