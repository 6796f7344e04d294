/* Strings as the parser gives them: the start and stop of each in the records' data. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *data;
    const int64_t *bounds; /* two for each string */
    size_t count;
} Strings;

static inline const uint8_t *string_at(Strings strings, size_t i) {
    return strings.data + strings.bounds[2 * i];
}

static inline size_t string_size(Strings strings, size_t i) {
    return (size_t)(strings.bounds[2 * i + 1] - strings.bounds[2 * i]);
}
