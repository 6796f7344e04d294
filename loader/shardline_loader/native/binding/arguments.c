#include "arguments.h"

struct Held {
    struct Held *next;
    Py_buffer view;
    max_align_t memory[];
};

bool succeeded(Call *call, bool success) {
    call->failed |= !success;
    return !call->failed;
}

bool require(Call *call, bool condition, const char *what) {
    if (!call->failed && !condition) PyErr_Format(PyExc_ValueError, "expected %s", what);
    return succeeded(call, condition);
}

static struct Held *hold(Call *call, size_t size) {
    if (call->failed) return NULL;
    struct Held *held = PyMem_Calloc(1, sizeof *held + size);
    if (!succeeded(call, held != NULL)) return (void *)PyErr_NoMemory();
    held->next = call->held;
    return call->held = held;
}

void *allocate(Call *call, size_t count, size_t size) {
    struct Held *held = hold(call, count * size);
    return held ? held->memory : NULL;
}

Bytes bytes_argument(Call *call, PyObject *object, Access access) {
    struct Held *held = hold(call, 0);
    int flags = access == WRITE ? PyBUF_WRITABLE : PyBUF_SIMPLE;
    if (!held || !succeeded(call, PyObject_GetBuffer(object, &held->view, flags) == 0))
        return (Bytes){0};
    return (Bytes){held->view.buf, (size_t)held->view.len};
}

void *array_argument(Call *call, PyObject *object, Access access, size_t count, size_t size,
                     size_t alignment) {
    Bytes bytes = bytes_argument(call, object, access);
    size_t expected;
    bool overflows = __builtin_mul_overflow(count, size, &expected);
    require(call, !overflows && bytes.size == expected, "a buffer of another size");
    require(call, !bytes.size || (uintptr_t)bytes.at % alignment == 0, "an aligned buffer");
    return bytes.at;
}

uint8_t *strided_argument(Call *call, PyObject *object, Access access, size_t count, size_t size,
                          size_t *stride) {
    struct Held *held = hold(call, 0);
    int flags = access == WRITE ? PyBUF_STRIDED : PyBUF_STRIDED_RO;
    if (!held || !succeeded(call, PyObject_GetBuffer(object, &held->view, flags) == 0)) return NULL;
    const Py_buffer *view = &held->view;
    bool fits = view->ndim > 0 && (size_t)view->shape[0] == count && view->strides[0] >= 0;
    Py_ssize_t row_size = view->itemsize;
    for (int axis = view->ndim - 1; axis > 0; row_size *= view->shape[axis--])
        fits &= view->len == 0 || view->shape[axis] == 1 || view->strides[axis] == row_size;
    if (!require(call, fits && (size_t)row_size == size, "contiguous rows of another size"))
        return NULL;
    *stride = (size_t)view->strides[0];
    return view->buf;
}

Ints ints_argument(Call *call, PyObject *object, Access access) {
    Bytes bytes = bytes_argument(call, object, access);
    bool aligned = !bytes.size || (uintptr_t)bytes.at % 8 == 0;
    if (!require(call, aligned && bytes.size % 8 == 0, "an aligned int64 array")) return (Ints){0};
    return (Ints){(int64_t *)bytes.at, bytes.size / 8};
}

Ints index_argument(Call *call, PyObject *object, size_t size, size_t limit) {
    Ints index = ints_argument(call, object, READ);
    bool inside = !index.count || size <= limit;
    for (size_t i = 0; i < index.count; i++) inside &= (uint64_t)index.at[i] <= limit - size;
    return require(call, inside, "an index within the buffer") ? index : (Ints){0};
}

Ints offsets_argument(Call *call, PyObject *object, size_t limit) {
    Ints offsets = index_argument(call, object, 0, limit);
    bool rising = offsets.count > 0;
    for (size_t i = 1; i < offsets.count; i++) rising &= offsets.at[i - 1] <= offsets.at[i];
    return require(call, rising, "rising offsets") ? offsets : (Ints){NULL, 1};
}

Spans spans_argument(Call *call, PyObject *data, PyObject *starts, PyObject *stops) {
    Bytes bytes = bytes_argument(call, data, READ);
    Ints from = index_argument(call, starts, 0, bytes.size);
    Ints to = index_argument(call, stops, 0, bytes.size);
    bool ordered = from.count == to.count;
    for (size_t i = 0; ordered && i < from.count; i++) ordered = from.at[i] <= to.at[i];
    if (!require(call, ordered, "a stop for each start, not before it")) return (Spans){0};
    return (Spans){bytes, from.at, to.at, from.count};
}

size_t list_argument(Call *call, PyObject *list) {
    return require(call, PyList_Check(list), "a list") ? (size_t)PyList_Size(list) : 0;
}

PyObject *finish(Call *call, PyObject *result) {
    while (call->held) {
        struct Held *held = call->held;
        call->held = held->next;
        if (held->view.obj) PyBuffer_Release(&held->view);
        PyMem_Free(held);
    }
    if (!call->failed) return result;
    Py_XDECREF(result);
    return NULL;
}
