/* The binding of lossless JPEG cropping. _core.pyi documents each function. */
#include "arguments.h"
#include "jpeg/jpeg_crop.h"

static uint32_t pixels_argument(Call *call, Py_ssize_t pixels) {
    require(call, pixels >= 0 && (size_t)pixels <= UINT32_MAX, "a box of pixels");
    return (uint32_t)pixels;
}

static PyObject *py_crop_jpeg(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data_object;
    Py_ssize_t x, y, width, height;
    if (!PyArg_ParseTuple(args, "Onnnn", &data_object, &x, &y, &width, &height)) return NULL;
    Call call = {0};
    Bytes data = bytes_argument(&call, data_object, READ);
    Box box = {pixels_argument(&call, x), pixels_argument(&call, y), pixels_argument(&call, width),
               pixels_argument(&call, height)};
    if (call.failed) return finish_none(&call);
    /* Not allocate(), since zeroing this much would add a twentieth to the time. */
    size_t scratch_size = jpeg_scratch_size(data.size), size;
    uint8_t *scratch = PyMem_Malloc(scratch_size + data.size);
    if (!scratch) return finish(&call, PyErr_NoMemory());
    uint8_t *out = scratch + scratch_size;
    uint32_t left, top;
    Py_BEGIN_ALLOW_THREADS;
    size = crop_jpeg(data.at, data.size, box, scratch, out, data.size, &left, &top);
    Py_END_ALLOW_THREADS;
    PyObject *result =
        size ? Py_BuildValue("y#II", out, (Py_ssize_t)size, left, top) : Py_NewRef(Py_None);
    PyMem_Free(scratch);
    return finish(&call, result);
}

PyMethodDef jpeg_methods[] = {
    {"crop_jpeg", py_crop_jpeg, METH_VARARGS, NULL},
    {0},
};
