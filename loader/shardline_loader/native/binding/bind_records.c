/* The binding of framing and parsing. _core.pyi documents each function. */
#include "arguments.h"

#include <string.h>

#include "records/crc32c.h"
#include "records/example.h"
#include "records/framing.h"
#include "records/weigh.h"

static PyObject *py_masked_crc(PyObject *Py_UNUSED(module), PyObject *data_object) {
    Call call = {0};
    Bytes data = bytes_argument(&call, data_object, READ);
    return finish(&call, PyLong_FromUnsignedLong(masked_crc32c(data.at, data.size)));
}

static PyObject *py_walk_records(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data_object, *ends_object;
    unsigned int max_payload;
    if (!PyArg_ParseTuple(args, "OIO", &data_object, &max_payload, &ends_object)) return NULL;
    Call call = {0};
    Bytes data = bytes_argument(&call, data_object, READ);
    Ints ends = ints_argument(&call, ends_object, WRITE);
    if (call.failed) return finish_none(&call);
    size_t count;
    WalkStop stop;
    Py_BEGIN_ALLOW_THREADS;
    count = walk_records(data.at, data.size, max_payload, ends.at, ends.count, &stop);
    Py_END_ALLOW_THREADS;
    return finish(&call, Py_BuildValue("ni", (Py_ssize_t)count, (int)stop));
}

static PyObject *py_check_records(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data_object, *ends_object, *bad_object;
    unsigned int max_payload;
    if (!PyArg_ParseTuple(args, "OIOO", &data_object, &max_payload, &ends_object, &bad_object))
        return NULL;
    Call call = {0};
    Bytes data = bytes_argument(&call, data_object, READ);
    Ints ends = ints_argument(&call, ends_object, WRITE);
    bool *bad = array_argument(&call, bad_object, WRITE, ends.count, sizeof *bad, 1);
    if (call.failed) return finish_none(&call);
    size_t count;
    Py_BEGIN_ALLOW_THREADS;
    count = check_records(data.at, data.size, max_payload, ends.at, bad, ends.count);
    Py_END_ALLOW_THREADS;
    return finish(&call, PyLong_FromSize_t(count));
}

static void request_argument(Call *call, PyObject *tuple, size_t rows, Request *request) {
    PyObject *key_object, *room, *values;
    int kind;
    if (!require(call, PyTuple_Check(tuple), "a tuple") ||
        !succeeded(call, PyArg_ParseTuple(tuple, "OiOO", &key_object, &kind, &room, &values)) ||
        !require(call, kind >= BYTES_LIST && kind <= INT64_LIST, "a list kind"))
        return;
    Bytes key = bytes_argument(call, key_object, READ);
    *request = (Request){.key = key.at, .key_size = key.size, .kind = kind};
    size_t size = value_size(kind);
    if (PyLong_Check(room)) {
        int overflow;
        request->width = PyLong_AsLongLongAndOverflow(room, &overflow);
        require(call, request->width >= 0 && request->width <= INT32_MAX, "a width that fits");
        request->values =
            strided_argument(call, values, WRITE, rows, size * request->width, &request->stride);
        return;
    }
    Ints offsets = offsets_argument(call, room, INT64_MAX);
    if (!require(call, offsets.count == rows + 1, "an offset per row")) return;
    request->offsets = offsets.at;
    request->values = array_argument(call, values, WRITE, offsets.at[rows], size, 1);
    request->stride = size;
}

static PyObject *py_parse_examples(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data, *starts, *stops, *list, *counts_object, *key_spans = NULL, *key_rows = NULL;
    if (!PyArg_ParseTuple(args, "OOOOO|OO", &data, &starts, &stops, &list, &counts_object,
                          &key_spans, &key_rows))
        return NULL;
    Call call = {0};
    Spans spans = spans_argument(&call, data, starts, stops);
    size_t count = list_argument(&call, list);
    Request *requests = allocate(&call, count, sizeof *requests);
    for (size_t i = 0; i < count && !call.failed; i++)
        request_argument(&call, PyList_GetItem(list, i), spans.count, &requests[i]);
    int32_t *counts = array_argument(&call, counts_object, WRITE, spans.count, 4 * count, 4);
    OtherKeys others = {0};
    if (key_spans && require(&call, key_rows != NULL, "both arrays for the other keys")) {
        others.spans = array_argument(&call, key_spans, WRITE, MAX_OTHER_KEYS, 16, 8);
        others.rows = array_argument(&call, key_rows, WRITE, spans.count, 8, 8);
    }
    if (call.failed) return finish_none(&call);
    bool parsed;
    Py_BEGIN_ALLOW_THREADS;
    parsed = parse_examples(spans.data.at, spans.data.size, spans.starts, spans.stops, spans.count,
                            requests, count, counts, key_spans ? &others : NULL);
    Py_END_ALLOW_THREADS;
    if (!succeeded(&call, parsed)) PyErr_NoMemory();
    return finish_none(&call);
}

typedef void StepReader(const uint8_t *data, const int64_t *starts, const int64_t *stops,
                        size_t rows, const Request *request, int32_t *counts);

static PyObject *call_step_reader(StepReader *reader, PyObject *args) {
    PyObject *data, *starts, *stops, *tuple, *counts_object;
    if (!PyArg_ParseTuple(args, "OOOOO", &data, &starts, &stops, &tuple, &counts_object))
        return NULL;
    Call call = {0};
    Request request = {0};
    Spans spans = spans_argument(&call, data, starts, stops);
    request_argument(&call, tuple, spans.count, &request);
    require(&call, reader != find_steps || request.kind == BYTES_LIST, "a request for bytes");
    int32_t *counts = array_argument(&call, counts_object, WRITE, spans.count, 4, 4);
    if (call.failed) return finish_none(&call);
    Py_BEGIN_ALLOW_THREADS;
    reader(spans.data.at, spans.starts, spans.stops, spans.count, &request, counts);
    Py_END_ALLOW_THREADS;
    return finish_none(&call);
}

static PyObject *py_find_steps(PyObject *Py_UNUSED(module), PyObject *args) {
    return call_step_reader(find_steps, args);
}

static PyObject *py_parse_steps(PyObject *Py_UNUSED(module), PyObject *args) {
    return call_step_reader(parse_steps, args);
}

static PyObject *py_weigh_record(PyObject *Py_UNUSED(module), PyObject *data_object) {
    Call call = {0};
    Bytes data = bytes_argument(&call, data_object, READ);
    if (call.failed) return finish_none(&call);
    Weight weight = weigh_record(data.at, data.size);
    return finish(&call, Py_BuildValue("KK", (unsigned long long)weight.features,
                                       (unsigned long long)weight.bytes));
}

static PyObject *py_slice_bytes(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data, *starts, *stops;
    if (!PyArg_ParseTuple(args, "OOO", &data, &starts, &stops)) return NULL;
    Call call = {0};
    Spans spans = spans_argument(&call, data, starts, stops);
    PyObject *list = call.failed ? NULL : PyList_New((Py_ssize_t)spans.count);
    for (size_t i = 0; i < spans.count && succeeded(&call, list != NULL); i++) {
        PyObject *item = PyBytes_FromStringAndSize((char *)spans.data.at + spans.starts[i],
                                                   spans.stops[i] - spans.starts[i]);
        if (succeeded(&call, item != NULL)) PyList_SetItem(list, (Py_ssize_t)i, item);
    }
    return finish(&call, list);
}

static PyObject *py_copy_spans(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data, *starts, *stops, *out_object, *places_object;
    if (!PyArg_ParseTuple(args, "OOOOO", &data, &starts, &stops, &out_object, &places_object))
        return NULL;
    Call call = {0};
    Spans spans = spans_argument(&call, data, starts, stops);
    Bytes out = bytes_argument(&call, out_object, WRITE);
    Ints places = index_argument(&call, places_object, 0, out.size);
    require(&call, places.count == spans.count, "a place for each span");
    for (size_t i = 0; i < spans.count && !call.failed; i++) {
        size_t size = spans.stops[i] - spans.starts[i];
        if (require(&call, size <= out.size - places.at[i], "spans within the output") && size)
            memmove(out.at + places.at[i], spans.data.at + spans.starts[i], size);
    }
    return finish_none(&call);
}

PyMethodDef record_methods[] = {
    {"masked_crc", py_masked_crc, METH_O, NULL},
    {"walk_records", py_walk_records, METH_VARARGS, NULL},
    {"check_records", py_check_records, METH_VARARGS, NULL},
    {"parse_examples", py_parse_examples, METH_VARARGS, NULL},
    {"find_steps", py_find_steps, METH_VARARGS, NULL},
    {"parse_steps", py_parse_steps, METH_VARARGS, NULL},
    {"weigh_record", py_weigh_record, METH_O, NULL},
    {"slice_bytes", py_slice_bytes, METH_VARARGS, NULL},
    {"copy_spans", py_copy_spans, METH_VARARGS, NULL},
    {0},
};
