/* Converts Python arguments to checked C arrays. Only the binding files use the Python API.
 *
 * After one failure, which sets a Python exception, every later call on the same Call is a no-op
 * that fails too. So a binding takes and checks all its arguments, and looks at `failed` once. */
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Owns the buffers and memory of one call, until finish(). */
typedef struct {
    struct Held *held;
    bool failed;
} Call;

typedef struct {
    uint8_t *at;
    size_t size;
} Bytes;

typedef struct {
    int64_t *at;
    size_t count;
} Ints;

/* Span i is the bytes of `data` from starts[i] up to stops[i]. */
typedef struct {
    Bytes data;
    const int64_t *starts, *stops;
    size_t count;
} Spans;

typedef enum { READ, WRITE } Access;

bool require(Call *call, bool condition, const char *what);

/* Notes the failure of a Python API call that has set its own exception. */
bool succeeded(Call *call, bool success);

Bytes bytes_argument(Call *call, PyObject *object, Access access);

/* The buffer must hold `count` items of `size` bytes exactly, at a multiple of `alignment`. */
void *array_argument(Call *call, PyObject *object, Access access, size_t count, size_t size,
                     size_t alignment);

/* An array of `count` rows of `size` contiguous bytes each, any distance apart. */
uint8_t *strided_argument(Call *call, PyObject *object, Access access, size_t count, size_t size,
                          size_t *stride);

Ints ints_argument(Call *call, PyObject *object, Access access);

/* Each int must leave `size` units of room below `limit`. With size 1, that is an index. */
Ints index_argument(Call *call, PyObject *object, size_t size, size_t limit);

/* Rows + 1 ints that rise from 0 or more to at most `limit`. */
Ints offsets_argument(Call *call, PyObject *object, size_t limit);

/* Spans that lie within `data`. */
Spans spans_argument(Call *call, PyObject *data, PyObject *starts, PyObject *stops);

/* The number of items in a list. */
size_t list_argument(Call *call, PyObject *list);

void *allocate(Call *call, size_t count, size_t size);

/* Releases everything. Returns `result`, or NULL if the call failed. */
PyObject *finish(Call *call, PyObject *result);

static inline PyObject *finish_none(Call *call) { return finish(call, Py_NewRef(Py_None)); }
