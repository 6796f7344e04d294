/* Parses serialized Examples and SequenceExamples into columns, following protobuf's rules. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A list's kind is its field number in a Feature. */
typedef enum { NO_LIST, BYTES_LIST, FLOAT_LIST, INT64_LIST } Kind;

/* Codes stored in place of a count of values. A list of the wrong kind gives OTHER_KIND minus that
 * kind. A key is IN_STEPS if only a SequenceExample's feature lists have it. */
enum { ABSENT = -1, UNSET = -2, OTHER_KIND = -2, MALFORMED = -6, IN_STEPS = -7 };

/* One key's values from every record. A value is an int64, a float, or, for bytes, the int64
 * start and stop of the value in the records' data. Values beyond a row's room are only counted. */
typedef struct Request {
    const uint8_t *key;
    size_t key_size;
    Kind kind;
    int64_t width;          /* each row's room, unless `offsets` is given */
    const int64_t *offsets; /* row i has room from value offsets[i] to offsets[i + 1] */
    uint8_t *values;
    size_t stride; /* bytes from one row's values to the next, or with `offsets` from one value */

    /* Set by the parser. */
    size_t number;
    struct Request *same_key;
} Request;

static inline size_t value_size(Kind kind) {
    return kind == FLOAT_LIST ? 4 : kind == INT64_LIST ? 8 : 16;
}

enum { MAX_OTHER_KEYS = 64 };

/* Room for the first MAX_OTHER_KEYS distinct keys that the records have and nobody requests. */
typedef struct {
    int64_t *spans; /* each key's start and stop in the records' data */
    uint64_t *rows; /* zeros, in which bit i is set for each record that has key i */
} OtherKeys;

/* Answers every request for every record. Features that nobody requests are not looked into, and
 * `others` may be NULL. `counts` gets a line for each record, with each request's number of values.
 * Returns false if memory ran out. */
bool parse_examples(const uint8_t *data, size_t size, const int64_t *starts, const int64_t *stops,
                    size_t rows, Request *requests, size_t request_count, int32_t *counts,
                    const OtherKeys *others);

/* Finds the steps of each SequenceExample's feature list with this key, each of them a Feature.
 * The request is for bytes, and gets their spans. A record's count is UNSET if it has only other
 * feature lists, and ABSENT if it has none. */
void find_steps(const uint8_t *data, const int64_t *starts, const int64_t *stops, size_t rows,
                const Request *request, int32_t *counts);

/* Answers one request, whatever its key, where each row is a step. */
void parse_steps(const uint8_t *data, const int64_t *starts, const int64_t *stops, size_t rows,
                 const Request *request, int32_t *counts);
