/* The calls on shared memory that Python lacks. _core.pyi documents each function. */
#include "arguments.h"
/* Python.h must come first, since it turns on the C library's extensions. */
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

static bool system_call(Call *call, bool success) {
    if (!success) PyErr_SetFromErrno(PyExc_OSError);
    return succeeded(call, success);
}

static Bytes pages_argument(Call *call, PyObject *object) {
    Bytes pages = bytes_argument(call, object, WRITE);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    require(call, pages.size && (uintptr_t)pages.at % page == 0 && pages.size % page == 0,
            "whole pages");
    return pages;
}

#ifdef __linux__
/* A system call, since C libraries that wheels must support have no wrapper for it. */
static int new_memory_file(const char *name) {
    return (int)syscall(SYS_memfd_create, name, 1 /* MFD_CLOEXEC */);
}

static bool move_pages(void *from, Bytes to) {
    return mremap(from, to.size, to.size, MREMAP_MAYMOVE | MREMAP_FIXED, to.at) != MAP_FAILED;
}
#else
static int new_memory_file(const char *Py_UNUSED(name)) { return errno = ENOSYS, -1; }

static bool move_pages(void *Py_UNUSED(from), Bytes Py_UNUSED(to)) { return errno = ENOSYS, false; }
#endif

static PyObject *py_memory_file(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name;
    if (!PyArg_ParseTuple(args, "s", &name)) return NULL;
    int descriptor = new_memory_file(name);
    return descriptor < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(descriptor);
}

static PyObject *py_compare_and_swap(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *word_object;
    long long expected, wanted;
    if (!PyArg_ParseTuple(args, "OLL", &word_object, &expected, &wanted)) return NULL;
    Call call = {0};
    _Atomic long long *word = array_argument(&call, word_object, WRITE, 1, 8, 8);
    if (!call.failed) atomic_compare_exchange_strong(word, &expected, wanted);
    return finish(&call, PyLong_FromLongLong(expected));
}

static PyObject *py_make_private(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *pages_object;
    if (!PyArg_ParseTuple(args, "O", &pages_object)) return NULL;
    Call call = {0};
    Bytes pages = pages_argument(&call, pages_object);
    if (call.failed) return finish_none(&call);
    void *copy = mmap(NULL, pages.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (system_call(&call, copy != MAP_FAILED)) {
        memcpy(copy, pages.at, pages.size);
        if (!system_call(&call, move_pages(copy, pages))) munmap(copy, pages.size);
    }
    return finish_none(&call);
}

static PyObject *py_make_shared(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *pages_object;
    int descriptor;
    long long offset;
    if (!PyArg_ParseTuple(args, "OiL", &pages_object, &descriptor, &offset)) return NULL;
    Call call = {0};
    Bytes pages = pages_argument(&call, pages_object);
    if (!call.failed)
        system_call(&call, mmap(pages.at, pages.size, PROT_READ | PROT_WRITE,
                                MAP_SHARED | MAP_FIXED, descriptor, offset) != MAP_FAILED);
    return finish_none(&call);
}

PyMethodDef memory_methods[] = {
    {"memory_file", py_memory_file, METH_VARARGS, NULL},
    {"compare_and_swap", py_compare_and_swap, METH_VARARGS, NULL},
    {"make_private", py_make_private, METH_VARARGS, NULL},
    {"make_shared", py_make_shared, METH_VARARGS, NULL},
    {0},
};
