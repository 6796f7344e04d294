/* The binding of hashing and the check of UTF-8. _core.pyi documents each function. */
#include "arguments.h"
#include "strings/fingerprint.h"
#include "strings/utf8.h"

static PyObject *py_hash_spans(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data, *starts, *stops, *out_object;
    long long buckets;
    if (!PyArg_ParseTuple(args, "OOOLO", &data, &starts, &stops, &buckets, &out_object))
        return NULL;
    Call call = {0};
    Spans spans = spans_argument(&call, data, starts, stops, 0);
    require(&call, buckets > 0, "at least one bucket");
    int64_t *out = array_argument(&call, out_object, WRITE, spans.count, 8, 8);
    if (call.failed) return finish_none(&call);
    Py_BEGIN_ALLOW_THREADS;
    hash_spans(spans.data.at, spans.starts, spans.stops, spans.count, (uint64_t)buckets, out);
    Py_END_ALLOW_THREADS;
    return finish_none(&call);
}

static PyObject *py_find_bad_utf8(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data, *starts, *stops, *bad_object;
    if (!PyArg_ParseTuple(args, "OOOO", &data, &starts, &stops, &bad_object)) return NULL;
    Call call = {0};
    Spans spans = spans_argument(&call, data, starts, stops, 0);
    int64_t *bad = array_argument(&call, bad_object, WRITE, spans.count, 8, 8);
    if (call.failed) return finish_none(&call);
    size_t count;
    Py_BEGIN_ALLOW_THREADS;
    count = find_bad_utf8(spans.data.at, spans.starts, spans.stops, spans.count, bad);
    Py_END_ALLOW_THREADS;
    return finish(&call, PyLong_FromSize_t(count));
}

PyMethodDef string_methods[] = {
    {"hash_spans", py_hash_spans, METH_VARARGS, NULL},
    {"find_bad_utf8", py_find_bad_utf8, METH_VARARGS, NULL},
    {0},
};
