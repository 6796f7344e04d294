/* The binding of hashing and the check of UTF-8. _core.pyi documents each function. */
#include "arguments.h"
#include "strings/fingerprint.h"
#include "strings/utf8.h"

static Strings strings_argument(Call *call, PyObject *data_object, PyObject *bounds_object) {
    Bytes data = bytes_argument(call, data_object, READ);
    Ints bounds = ints_argument(call, bounds_object, READ);
    bool inside = bounds.count % 2 == 0;
    for (size_t i = 0; i + 1 < bounds.count; i += 2) {
        uint64_t start = (uint64_t)bounds.at[i], stop = (uint64_t)bounds.at[i + 1];
        inside &= (start <= stop) & (stop <= data.size);
    }
    require(call, inside, "pairs of a start and a stop within the buffer");
    return (Strings){data.at, bounds.at, bounds.count / 2};
}

static PyObject *py_hash_strings(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data, *bounds, *buckets_object, *out_object;
    if (!PyArg_ParseTuple(args, "OOOO", &data, &bounds, &buckets_object, &out_object)) return NULL;
    Call call = {0};
    Strings strings = strings_argument(&call, data, bounds);
    Ints counts = ints_argument(&call, buckets_object, READ);
    require(&call, counts.count && strings.count % counts.count == 0, "whole rows of strings");
    Buckets *columns = allocate(&call, counts.count, sizeof *columns);
    for (size_t i = 0; i < counts.count && require(&call, counts.at[i] > 0, "some buckets"); i++)
        columns[i] = buckets_of((uint64_t)counts.at[i]);
    int64_t *out = array_argument(&call, out_object, WRITE, strings.count, 8, 8);
    if (call.failed) return finish_none(&call);
    Py_BEGIN_ALLOW_THREADS;
    hash_strings(strings, columns, counts.count, out);
    Py_END_ALLOW_THREADS;
    return finish_none(&call);
}

static PyObject *py_find_bad_utf8(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data, *bounds, *bad_object;
    if (!PyArg_ParseTuple(args, "OOO", &data, &bounds, &bad_object)) return NULL;
    Call call = {0};
    Strings strings = strings_argument(&call, data, bounds);
    int64_t *bad = array_argument(&call, bad_object, WRITE, strings.count, 8, 8);
    if (call.failed) return finish_none(&call);
    size_t count;
    Py_BEGIN_ALLOW_THREADS;
    count = find_bad_utf8(strings, bad);
    Py_END_ALLOW_THREADS;
    return finish(&call, PyLong_FromSize_t(count));
}

PyMethodDef string_methods[] = {
    {"hash_strings", py_hash_strings, METH_VARARGS, NULL},
    {"find_bad_utf8", py_find_bad_utf8, METH_VARARGS, NULL},
    {0},
};
