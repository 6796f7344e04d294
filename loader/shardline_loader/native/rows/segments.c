#include "segments.h"

#include <string.h>

/* The place of the first row that is not before `key`, by free room and then by number. */
static size_t place_of(const OpenRow *open, size_t count, OpenRow key) {
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        OpenRow row = open[middle];
        if (row.free < key.free || (row.free == key.free && row.row < key.row)) low = middle + 1;
        else count = middle;
    }
    return low;
}

void best_fit(const int64_t *lengths, size_t count, int64_t room, int64_t most_documents,
              OpenRow *open, int64_t *rows) {
    size_t open_count = 0;
    int64_t row_count = 0;
    for (size_t i = 0; i < count; i++) {
        size_t at = place_of(open, open_count, (OpenRow){.free = lengths[i]});
        if (at == open_count) open[open_count++] = (OpenRow){.free = room, .row = row_count++};
        OpenRow row = open[at];
        rows[i] = row.row;
        row.free -= lengths[i];
        if (++row.documents >= most_documents || !row.free) {
            memmove(open + at, open + at + 1, (--open_count - at) * sizeof *open);
            continue;
        }
        size_t to = place_of(open, at, row);
        memmove(open + to + 1, open + to, (at - to) * sizeof *open);
        open[to] = row;
    }
}

bool number_row(const int64_t *sizes, size_t count, bool within, int32_t *row, size_t length) {
    for (size_t segment = 0; segment < count; segment++) {
        size_t size = (size_t)sizes[segment];
        if (size > length) return false;
        uint32_t first = within ? 0 : (uint32_t)segment + 1, step = within;
        for (size_t i = 0; i < size; i++, first += step) row[i] = (int32_t)first;
        row += size, length -= size;
    }
    if (length) memset(row, 0, length * sizeof *row);
    return true;
}
