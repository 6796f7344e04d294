/* Assigns documents to rows, and numbers the items of those rows, for sl.Pack. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int64_t free, row, documents;
} OpenRow;

/* Puts each document, in order, into the row with the least free room that fits it, or else into a
 * new row. Of equally full rows it takes the first. `open` is scratch space for `count` rows. */
void best_fit(const int64_t *lengths, size_t count, int64_t room, int64_t most_documents,
              OpenRow *open, int64_t *rows);

/* Fills a row with each item's segment from 1 or, if `within`, its place in that segment from 0.
 * Zeros follow the segments. Returns false if those don't fit. */
bool number_row(const int64_t *sizes, size_t count, bool within, int32_t *row, size_t length);
