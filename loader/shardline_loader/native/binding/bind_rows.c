/* The binding of packed rows and their permutation. _core.pyi documents each function. */
#include "arguments.h"
#include "rows/narrow.h"
#include "rows/permute.h"
#include "rows/rows.h"
#include "rows/scale.h"

/* The number of rows in a buffer. Rows of no bytes fit any index. */
static size_t row_count(Call *call, Bytes rows, Py_ssize_t row_size) {
    require(call, row_size >= 0, "a row size");
    return row_size > 0 ? rows.size / (size_t)row_size : INT64_MAX;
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

static PyObject *py_unpack_fields(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *rows_object, *index_object, *list;
    Py_ssize_t row_size;
    if (!PyArg_ParseTuple(args, "OnOO", &rows_object, &row_size, &index_object, &list)) return NULL;
    Call call = {0};
    Bytes rows = bytes_argument(&call, rows_object, READ);
    Ints index = index_argument(&call, index_object, 1, row_count(&call, rows, row_size));
    size_t field_count = list_argument(&call, list);
    Field *fields = fields_argument(&call, list, field_count, WRITE, index.count, row_size);
    if (call.failed) return finish_none(&call);
    Py_BEGIN_ALLOW_THREADS;
    unpack_fields(rows.at, row_size, index.at, index.count, fields, field_count);
    Py_END_ALLOW_THREADS;
    return finish_none(&call);
}

static PyObject *py_scatter_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *slots_object, *index_object, *rows_object;
    Py_ssize_t row_size;
    if (!PyArg_ParseTuple(args, "OnOO", &slots_object, &row_size, &index_object, &rows_object))
        return NULL;
    Call call = {0};
    Bytes slots = bytes_argument(&call, slots_object, WRITE);
    Ints index = index_argument(&call, index_object, 1, row_count(&call, slots, row_size));
    const uint8_t *rows = array_argument(&call, rows_object, READ, index.count, row_size, 1);
    if (call.failed) return finish_none(&call);
    Py_BEGIN_ALLOW_THREADS;
    scatter_rows(slots.at, rows, row_size, index.at, index.count);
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
    PyObject *rows_object, *index_object, *out_object;
    Py_ssize_t row_size, values_at, value_count, coefficients_at, channels, run;
    if (!PyArg_ParseTuple(args, "OnO(nnnnn)O", &rows_object, &row_size, &index_object, &values_at,
                          &value_count, &coefficients_at, &channels, &run, &out_object))
        return NULL;
    Call call = {0};
    Bytes rows = bytes_argument(&call, rows_object, READ);
    Ints index = index_argument(&call, index_object, 1, row_count(&call, rows, row_size));
    require(&call,
            channels >= 1 && channels <= MAX_CHANNELS && run >= 1 && value_count % run == 0 &&
                within_row(values_at, value_count, row_size) &&
                within_row(coefficients_at, 8 * channels, row_size),
            "values and coefficients within the row");
    float *out = array_argument(&call, out_object, WRITE, index.count, 4 * (size_t)value_count, 4);
    if (call.failed) return finish_none(&call);
    Scaling scaling = {values_at, value_count, coefficients_at, channels, run};
    Py_BEGIN_ALLOW_THREADS;
    scale_rows(out, rows.at, row_size, index.at, index.count, scaling);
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

/* Whether a row of `size` bytes can be `count` values of `to_size`, narrowed or not. */
static bool holds_values(size_t size, size_t count, size_t to_size) {
    if (size == count * to_size) return true;
    return to_size == 8 && (size == count || size == 2 * count || size == 4 * count);
}

static PyObject *py_store_variable_parts(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *list, *index_object, *data_object, *offsets_object;
    if (!PyArg_ParseTuple(args, "OOOO", &list, &index_object, &data_object, &offsets_object))
        return NULL;
    Call call = {0};
    Ints index = index_argument(&call, index_object, 1, list_argument(&call, list));
    Bytes data = bytes_argument(&call, data_object, READ);
    Ints offsets = offsets_argument(&call, offsets_object, data.size);
    require(&call, offsets.count == index.count + 1, "an offset per row");
    for (size_t i = 0; i < index.count && !call.failed; i++) {
        if (i + 4 < index.count) __builtin_prefetch(PyList_GetItem(list, index.at[i + 4]));
        PyObject *tail = PyBytes_FromStringAndSize((char *)data.at + offsets.at[i],
                                                   offsets.at[i + 1] - offsets.at[i]);
        succeeded(&call, tail && PyList_SetItem(list, index.at[i], tail) == 0);
    }
    return finish_none(&call);
}

/* Holds the GIL throughout, so that the list's items stay alive. */
static PyObject *py_widen_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *list, *index_object, *counts_object, *pad_object, *out_object;
    Py_ssize_t item, room;
    if (!PyArg_ParseTuple(args, "OOOnnOO", &list, &index_object, &counts_object, &item, &room,
                          &pad_object, &out_object))
        return NULL;
    Call call = {0};
    Ints index = index_argument(&call, index_object, 1, list_argument(&call, list));
    const int64_t *counts = array_argument(&call, counts_object, READ, index.count, 8, 8);
    Bytes pad = bytes_argument(&call, pad_object, READ);
    Bytes out = bytes_argument(&call, out_object, WRITE);
    require(&call, pad.size > 0 && item >= 0, "a pad value and an item size");
    for (size_t i = 0; i < index.count && !call.failed; i++) {
        char *tail;
        Py_ssize_t size;
        size_t used = 0, whole = 0;
        if (i + 2 < index.count)
            prefetch_bytes((uint8_t *)PyList_GetItem(list, index.at[i + 2]), 512);
        if (!succeeded(&call, PyBytes_AsStringAndSize(PyList_GetItem(list, index.at[i]), &tail,
                                                      &size) == 0))
            break;
        bool fits = !__builtin_mul_overflow(counts[i], item, &used) &&
                    !__builtin_mul_overflow(room < 0 ? counts[i] : room, item, &whole) &&
                    used <= whole && whole <= out.size / pad.size &&
                    holds_values(size, used, pad.size);
        if (!require(&call, fits, "rows that match their counts")) break;
        if (used) widen_row(out.at, pad.size, (uint8_t *)tail, size / used, used);
        fill_values(out.at + used * pad.size, whole - used, pad.at, pad.size);
        out.at += whole * pad.size;
        out.size -= whole * pad.size;
    }
    require(&call, out.size == 0, "rows that fill the output");
    return finish_none(&call);
}

static PyObject *py_permute(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *out_object;
    unsigned long long seed;
    if (!PyArg_ParseTuple(args, "OK", &out_object, &seed)) return NULL;
    Call call = {0};
    Ints out = ints_argument(&call, out_object, WRITE);
    Py_BEGIN_ALLOW_THREADS;
    permutation(out.at, out.count, seed);
    Py_END_ALLOW_THREADS;
    return finish_none(&call);
}

PyMethodDef row_methods[] = {
    {"pack_fields", py_pack_fields, METH_VARARGS, NULL},
    {"unpack_fields", py_unpack_fields, METH_VARARGS, NULL},
    {"scatter_rows", py_scatter_rows, METH_VARARGS, NULL},
    {"gather_bytes", py_gather_bytes, METH_VARARGS, NULL},
    {"scale_rows", py_scale_rows, METH_VARARGS, NULL},
    {"narrow_rows", py_narrow_rows, METH_VARARGS, NULL},
    {"store_variable_parts", py_store_variable_parts, METH_VARARGS, NULL},
    {"widen_rows", py_widen_rows, METH_VARARGS, NULL},
    {"permute", py_permute, METH_VARARGS, NULL},
    {0},
};
