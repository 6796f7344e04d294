/* The binding of packed rows and their permutation. _core.pyi documents each function. */
#include "arguments.h"
#include "rows/narrow.h"
#include "rows/permute.h"
#include "rows/refs.h"
#include "rows/rows.h"
#include "rows/scale.h"
#include "rows/segments.h"

/* A list of (id, buffer, number of rows). */
static Chunks chunks_argument(Call *call, PyObject *list, Py_ssize_t row_size) {
    size_t count = list_argument(call, list), slots = 2;
    while (slots < 2 * count) slots *= 2;
    Chunks chunks = {allocate(call, slots, sizeof(Chunk)), slots - 1};
    require(call, row_size >= 0, "a row size");
    for (size_t i = 0; i < count && !call->failed; i++) {
        PyObject *tuple = PyList_GetItem(list, i), *buffer;
        Py_ssize_t id, rows;
        if (!require(call, tuple && PyTuple_Check(tuple), "a tuple") ||
            !succeeded(call, PyArg_ParseTuple(tuple, "nOn", &id, &buffer, &rows)))
            break;
        Bytes bytes = bytes_argument(call, buffer, READ);
        require(call, rows >= 0 && (!row_size || (size_t)rows <= bytes.size / (size_t)row_size),
                "rows within their chunk");
        *slot_of(chunks, id) = (Chunk){bytes.at, bytes.size, rows, id, true};
    }
    return chunks;
}

static Rows rows_argument(Call *call, PyObject *chunks, Py_ssize_t row_size, PyObject *refs) {
    Ints index = ints_argument(call, refs, READ);
    Rows rows = {chunks_argument(call, chunks, row_size), index.at, NULL, index.count};
    rows.at = allocate(call, rows.count, sizeof *rows.at);
    require(call, !call->failed && locate_rows(rows, row_size), "references to rows");
    return rows;
}

static bool within_row(Py_ssize_t offset, Py_ssize_t size, Py_ssize_t row_size) {
    return offset >= 0 && size >= 0 && offset <= row_size && size <= row_size - offset;
}

static Field *fields_argument(Call *call, PyObject *list, size_t count, Access access, size_t rows,
                              Py_ssize_t row_size) {
    Field *fields = allocate(call, count, sizeof *fields);
    Py_ssize_t previous = 0, offset, size;
    for (size_t i = 0; i < count && !call->failed; i++, previous = offset) {
        PyObject *tuple = PyList_GetItem(list, i), *column;
        if (!require(call, PyTuple_Check(tuple), "a tuple") ||
            !succeeded(call, PyArg_ParseTuple(tuple, "Onn", &column, &offset, &size)))
            break;
        require(call, offset >= previous && within_row(offset, size, row_size), "fields in order");
        Field *field = &fields[i];
        *field = (Field){.stride = size, .offset = offset, .size = size};
        field->column = access == READ
                            ? strided_argument(call, column, READ, rows, size, &field->stride)
                            : array_argument(call, column, WRITE, rows, size, 1);
    }
    return fields;
}

static PyObject *py_pack_fields(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *rows_object, *list;
    Py_ssize_t row_size, count;
    if (!PyArg_ParseTuple(args, "OnnO", &rows_object, &row_size, &count, &list)) return NULL;
    Call call = {0};
    require(&call, row_size >= 0 && count >= 0, "sizes");
    uint8_t *rows = array_argument(&call, rows_object, WRITE, count, row_size, 1);
    size_t field_count = list_argument(&call, list);
    Field *fields = fields_argument(&call, list, field_count, READ, count, row_size);
    if (call.failed) return finish_none(&call);
    Py_BEGIN_ALLOW_THREADS;
    pack_fields(rows, row_size, count, fields, field_count);
    Py_END_ALLOW_THREADS;
    return finish_none(&call);
}

static PyObject *py_pack_spans(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data, *starts, *stops, *out_object;
    if (!PyArg_ParseTuple(args, "OOOO", &data, &starts, &stops, &out_object)) return NULL;
    Call call = {0};
    Spans spans = spans_argument(&call, data, starts, stops);
    size_t total = 0;
    for (size_t i = 0; i < spans.count; i++) {
        require(&call, spans.stops[i] - spans.starts[i] <= UINT32_MAX, "spans under 4 GiB");
        total += bin_size(spans.stops[i] - spans.starts[i]);
    }
    uint8_t *out = array_argument(&call, out_object, WRITE, total, 1, 1);
    if (call.failed) return finish_none(&call);
    Py_BEGIN_ALLOW_THREADS;
    for (size_t i = 0; i < spans.count; i++)
        out = write_bin(out, spans.data.at + spans.starts[i], spans.stops[i] - spans.starts[i]);
    Py_END_ALLOW_THREADS;
    return finish_none(&call);
}

static PyObject *py_unpack_fields(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *chunks, *refs, *list;
    Py_ssize_t row_size;
    if (!PyArg_ParseTuple(args, "(OnO)O", &chunks, &row_size, &refs, &list)) return NULL;
    Call call = {0};
    Rows rows = rows_argument(&call, chunks, row_size, refs);
    size_t field_count = list_argument(&call, list);
    Field *fields = fields_argument(&call, list, field_count, WRITE, rows.count, row_size);
    if (call.failed) return finish_none(&call);
    Py_BEGIN_ALLOW_THREADS;
    unpack_fields(rows.at, rows.count, fields, field_count);
    Py_END_ALLOW_THREADS;
    return finish_none(&call);
}

static PyObject *py_gather_bytes(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data_object, *starts_object, *out_object;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "OOnO", &data_object, &starts_object, &size, &out_object))
        return NULL;
    Call call = {0};
    require(&call, size >= 0, "a size");
    Bytes data = bytes_argument(&call, data_object, READ);
    Ints starts = index_argument(&call, starts_object, size, data.size);
    uint8_t *out = array_argument(&call, out_object, WRITE, starts.count, size, 1);
    if (call.failed) return finish_none(&call);
    Py_BEGIN_ALLOW_THREADS;
    gather_bytes(out, data.at, starts.at, starts.count, size);
    Py_END_ALLOW_THREADS;
    return finish_none(&call);
}

static PyObject *py_scale_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *chunks, *refs, *out_object;
    Py_ssize_t row_size, values_at, value_count, coefficients_at, channels, run;
    if (!PyArg_ParseTuple(args, "(OnO)(nnnnn)O", &chunks, &row_size, &refs, &values_at,
                          &value_count, &coefficients_at, &channels, &run, &out_object))
        return NULL;
    Call call = {0};
    Rows rows = rows_argument(&call, chunks, row_size, refs);
    require(&call,
            channels >= 1 && channels <= MAX_CHANNELS && run >= 1 && value_count % run == 0 &&
                within_row(values_at, value_count, row_size) &&
                within_row(coefficients_at, 8 * channels, row_size),
            "values and coefficients within the row");
    float *out = array_argument(&call, out_object, WRITE, rows.count, 4 * (size_t)value_count, 4);
    if (call.failed) return finish_none(&call);
    Scaling scaling = {values_at, value_count, coefficients_at, channels, run};
    Py_BEGIN_ALLOW_THREADS;
    scale_rows(out, rows.at, rows.count, scaling);
    Py_END_ALLOW_THREADS;
    return finish_none(&call);
}

static PyObject *py_narrow_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *values_object, *offsets_object, *out_object, *sizes_object;
    if (!PyArg_ParseTuple(args, "OOOO", &values_object, &offsets_object, &out_object,
                          &sizes_object))
        return NULL;
    Call call = {0};
    Ints values = ints_argument(&call, values_object, READ);
    Ints offsets = offsets_argument(&call, offsets_object, values.count);
    uint8_t *out = array_argument(&call, out_object, WRITE, values.count, 8, 1);
    int64_t *sizes = array_argument(&call, sizes_object, WRITE, offsets.count - 1, 8, 8);
    if (call.failed) return finish_none(&call);
    size_t written;
    Py_BEGIN_ALLOW_THREADS;
    written = narrow_rows(values.at, offsets.at, offsets.count - 1, out, sizes);
    Py_END_ALLOW_THREADS;
    return finish(&call, PyLong_FromSize_t(written));
}

static PyObject *py_widen_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *chunks, *refs, *counts_object, *rooms_object, *pad_object, *out_object;
    Py_ssize_t row_size, span_at, item;
    int pad_first = false;
    if (!PyArg_ParseTuple(args, "(OnO)nOOnOO|p", &chunks, &row_size, &refs, &span_at,
                          &counts_object, &rooms_object, &item, &pad_object, &out_object,
                          &pad_first))
        return NULL;
    Call call = {0};
    Rows rows = rows_argument(&call, chunks, row_size, refs);
    const int64_t *counts = array_argument(&call, counts_object, READ, rows.count, 8, 8);
    const int64_t *rooms = array_argument(&call, rooms_object, READ, rows.count, 8, 8);
    Bytes pad = bytes_argument(&call, pad_object, READ);
    Bytes out = bytes_argument(&call, out_object, WRITE);
    require(&call, within_row(span_at, 16, row_size), "a span within the row");
    require(&call, pad.size > 0 && item >= 0, "a pad value and an item size");
    if (call.failed) return finish_none(&call);
    Widening widening = {span_at, item, counts, rooms, pad.at, pad.size, pad_first};
    bool matched;
    Py_BEGIN_ALLOW_THREADS;
    matched = widen_rows(out.at, out.size, rows, widening);
    Py_END_ALLOW_THREADS;
    require(&call, matched, "rows that match their counts, and fill the output");
    return finish_none(&call);
}

static PyObject *py_permute(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *out_object;
    unsigned long long seed;
    if (!PyArg_ParseTuple(args, "OK", &out_object, &seed)) return NULL;
    Call call = {0};
    Ints out = ints_argument(&call, out_object, WRITE);
    Py_BEGIN_ALLOW_THREADS;
    shuffle(out.at, out.count, seed);
    Py_END_ALLOW_THREADS;
    return finish_none(&call);
}

static PyObject *py_best_fit(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *lengths_object, *out_object;
    Py_ssize_t room, most;
    if (!PyArg_ParseTuple(args, "OnnO", &lengths_object, &room, &most, &out_object)) return NULL;
    Call call = {0};
    require(&call, room > 0, "a row's length");
    Ints lengths = index_argument(&call, lengths_object, 0, room);
    Ints out = ints_argument(&call, out_object, WRITE);
    require(&call, out.count == lengths.count, "a row for each length");
    OpenRow *open = allocate(&call, lengths.count, sizeof *open);
    if (!call.failed) best_fit(lengths.at, lengths.count, room, most, open, out.at);
    return finish_none(&call);
}

static PyObject *py_number_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *sizes_object, *offsets_object, *out_object;
    Py_ssize_t length;
    int within;
    if (!PyArg_ParseTuple(args, "OOnpO", &sizes_object, &offsets_object, &length, &within,
                          &out_object))
        return NULL;
    Call call = {0};
    Ints sizes = ints_argument(&call, sizes_object, READ);
    Ints offsets = offsets_argument(&call, offsets_object, sizes.count);
    require(&call, length >= 0 && length <= INT32_MAX, "a row's length");
    size_t rows = offsets.count - 1;
    int32_t *out = array_argument(&call, out_object, WRITE, rows, 4 * (size_t)length, 4);
    for (size_t row = 0; row < rows && !call.failed; row++) {
        size_t first = offsets.at[row], count = offsets.at[row + 1] - first;
        require(&call, number_row(sizes.at + first, count, within, out + row * length, length),
                "segments within their row");
    }
    return finish_none(&call);
}

PyMethodDef row_methods[] = {
    {"pack_fields", py_pack_fields, METH_VARARGS, NULL},
    {"pack_spans", py_pack_spans, METH_VARARGS, NULL},
    {"unpack_fields", py_unpack_fields, METH_VARARGS, NULL},
    {"gather_bytes", py_gather_bytes, METH_VARARGS, NULL},
    {"scale_rows", py_scale_rows, METH_VARARGS, NULL},
    {"narrow_rows", py_narrow_rows, METH_VARARGS, NULL},
    {"widen_rows", py_widen_rows, METH_VARARGS, NULL},
    {"best_fit", py_best_fit, METH_VARARGS, NULL},
    {"number_rows", py_number_rows, METH_VARARGS, NULL},
    {"permute", py_permute, METH_VARARGS, NULL},
    {0},
};
