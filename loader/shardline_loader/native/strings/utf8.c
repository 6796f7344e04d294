#include "utf8.h"

#include <stdbool.h>

#include "bytes.h"

/* The size of the character that starts the `left` bytes at `at`, or 0 if it is invalid. */
static size_t character_size(const uint8_t *at, size_t left) {
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000}; /* by size */
    if (at[0] < 0x80) return 1;
    size_t size = at[0] < 0xE0 ? 2 : at[0] < 0xF0 ? 3 : 4;
    if (at[0] < 0xC0 || at[0] >= 0xF8 || size > left) return 0;
    uint32_t code = at[0] & 0x7Fu >> size;
    for (size_t i = 1; i < size; i++) {
        if ((at[i] & 0xC0) != 0x80) return 0;
        code = code << 6 | (at[i] & 0x3F);
    }
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= least[size] && code <= 0x10FFFF && !surrogate ? size : 0;
}

static bool is_utf8(const uint8_t *at, size_t left) {
    while (left) {
        bool ascii_word = left >= 8 && !(load64(at) & 0x8080808080808080u);
        size_t size = ascii_word ? 8 : character_size(at, left);
        if (!size) return false;
        at += size, left -= size;
    }
    return true;
}

size_t find_bad_utf8(Strings strings, int64_t *bad) {
    size_t found = 0;
    for (size_t i = 0; i < strings.count; i++)
        if (!is_utf8(string_at(strings, i), string_size(strings, i))) bad[found++] = (int64_t)i;
    return found;
}
