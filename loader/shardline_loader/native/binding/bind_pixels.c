/* The binding of the pixel loops. _core.pyi documents each function. */
#include "arguments.h"
#include "image/colours.h"
#include "image/pixels.h"
#include "image/resize.h"

enum { MAX_SIDE = 1 << 24, MAX_PIXEL_SIZE = 1 << 14 }; /* so that an image's size fits 63 bits */

static bool is_extent(Py_ssize_t height, Py_ssize_t width, Py_ssize_t pixel_size) {
    return height > 0 && height <= MAX_SIDE && width > 0 && width <= MAX_SIDE && pixel_size > 0 &&
           pixel_size <= MAX_PIXEL_SIZE;
}

static PyObject *py_crop_images(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *images_object, *windows_object, *out_object;
    Py_ssize_t height, width, pixel_size, out_height, out_width;
    if (!PyArg_ParseTuple(args, "O(nn)nO(nn)O", &images_object, &height, &width, &pixel_size,
                          &windows_object, &out_height, &out_width, &out_object))
        return NULL;
    Call call = {0};
    Ints windows = ints_argument(&call, windows_object, READ);
    bool sound = is_extent(height, width, pixel_size) && is_extent(out_height, out_width, 1);
    for (size_t i = 0; i < windows.count; i++)
        sound &= windows.at[i] >= -MAX_SIDE && windows.at[i] <= MAX_SIDE;
    if (!require(&call, sound && windows.count % 3 == 0, "sizes and windows within the limits"))
        return finish_none(&call);
    size_t count = windows.count / 3, stride, out_size = out_height * out_width * pixel_size;
    const uint8_t *images =
        strided_argument(&call, images_object, READ, count, height * width * pixel_size, &stride);
    uint8_t *out = array_argument(&call, out_object, WRITE, count, out_size, 1);
    if (call.failed) return finish_none(&call);
    Py_BEGIN_ALLOW_THREADS;
    for (size_t i = 0; i < count; i++) {
        const int64_t *window = windows.at + 3 * i;
        crop_image(out + i * out_size, (Extent){out_height, out_width}, images + i * stride,
                   (Extent){height, width}, pixel_size, window[0], window[1], window[2]);
    }
    Py_END_ALLOW_THREADS;
    return finish_none(&call);
}

static PyObject *py_transpose_bytes(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *values_object, *out_object;
    Py_ssize_t count;
    int rows, columns;
    if (!PyArg_ParseTuple(args, "OniiO", &values_object, &count, &rows, &columns, &out_object))
        return NULL;
    Call call = {0};
    require(&call, rows > 0 && columns > 0, "sizes");
    size_t size = (size_t)rows * columns, stride;
    const uint8_t *values = strided_argument(&call, values_object, READ, count, size, &stride);
    uint8_t *out = array_argument(&call, out_object, WRITE, count, size, 1);
    if (call.failed) return finish_none(&call);
    Py_BEGIN_ALLOW_THREADS;
    for (Py_ssize_t i = 0; i < count; i++)
        transpose_bytes(out + i * size, values + i * stride, rows, columns);
    Py_END_ALLOW_THREADS;
    return finish_none(&call);
}

static PyObject *py_sum_channels(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *values_object, *out_object;
    Py_ssize_t count;
    int pixels, channels;
    if (!PyArg_ParseTuple(args, "OniiO", &values_object, &count, &pixels, &channels, &out_object))
        return NULL;
    Call call = {0};
    require(&call, pixels > 0 && channels > 0 && channels <= 4, "one to four channels");
    size_t stride, size = (size_t)pixels * channels;
    const uint8_t *values = strided_argument(&call, values_object, READ, count, size, &stride);
    double *out = array_argument(&call, out_object, WRITE, count, 16 * (size_t)channels, 8);
    if (call.failed) return finish_none(&call);
    Py_BEGIN_ALLOW_THREADS;
    for (Py_ssize_t i = 0; i < count; i++)
        sum_channels(out + 2 * channels * i, values + i * stride, pixels, channels);
    Py_END_ALLOW_THREADS;
    return finish_none(&call);
}

static bool is_within(Axis axis) {
    return axis.start >= 0 && axis.length >= 1.0 / 64 &&
           axis.start + axis.length <= (double)axis.count;
}

static PyObject *py_resize_image(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *image_object, *out_object;
    Py_ssize_t height, width, channels, out_height, out_width;
    double top, left, box_height, box_width;
    int floats, antialias, flip = 0, cubic = 0;
    if (!PyArg_ParseTuple(args, "O(nnn)(dddd)pp(nn)O|ip", &image_object, &height, &width, &channels,
                          &top, &left, &box_height, &box_width, &floats, &antialias, &out_height,
                          &out_width, &out_object, &flip, &cubic))
        return NULL;
    Call call = {0};
    Axis down = {height, out_height, top, box_height, flip & FLIP_VERTICAL};
    Axis across = {width, out_width, left, box_width, flip & FLIP_HORIZONTAL};
    bool sound = is_extent(height, width, channels) && is_extent(out_height, out_width, 1);
    if (!require(&call, sound && is_within(down) && is_within(across), "a box within the image"))
        return finish_none(&call);
    size_t item = floats ? sizeof(float) : 1;
    void *image = array_argument(&call, image_object, READ, height * width, channels * item, item);
    void *out =
        array_argument(&call, out_object, WRITE, out_height * out_width, channels * item, item);
    if (call.failed) return finish_none(&call);
    bool resized;
    Py_BEGIN_ALLOW_THREADS;
    resized = resize_image(out, image, down, across, channels, floats, antialias, cubic);
    Py_END_ALLOW_THREADS;
    if (!succeeded(&call, resized)) PyErr_NoMemory();
    return finish_none(&call);
}

static PyObject *py_adjust_colours(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *pixels_object;
    Py_ssize_t count;
    int channels, adjustment;
    float amount;
    if (!PyArg_ParseTuple(args, "Oniif", &pixels_object, &count, &channels, &adjustment, &amount))
        return NULL;
    Call call = {0};
    require(&call, count > 0 && (channels == 1 || channels == 3), "grey or RGB pixels");
    require(&call, adjustment >= BRIGHTNESS && adjustment <= HUE, "an adjustment");
    if (call.failed) return finish_none(&call);
    float *pixels =
        array_argument(&call, pixels_object, WRITE, count, channels * sizeof(float), sizeof(float));
    if (call.failed) return finish_none(&call);
    Py_BEGIN_ALLOW_THREADS;
    adjust_colours(pixels, count, channels, adjustment, amount);
    Py_END_ALLOW_THREADS;
    return finish_none(&call);
}

PyMethodDef pixel_methods[] = {
    {"crop_images", py_crop_images, METH_VARARGS, NULL},
    {"transpose_bytes", py_transpose_bytes, METH_VARARGS, NULL},
    {"sum_channels", py_sum_channels, METH_VARARGS, NULL},
    {"resize_image", py_resize_image, METH_VARARGS, NULL},
    {"adjust_colours", py_adjust_colours, METH_VARARGS, NULL},
    {0},
};
