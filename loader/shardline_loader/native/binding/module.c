/* The extension module: gathers the bindings and prepares the kernels. */
#include "arguments.h"
#include "cpu.h"
#include "records/crc32c.h"
#include "records/varints.h"

extern PyMethodDef record_methods[], row_methods[], string_methods[], memory_methods[],
    pixel_methods[], jpeg_methods[];

static PyObject *py_use_portable_code(PyObject *Py_UNUSED(module), PyObject *flag) {
    cpu_select(flag == Py_True);
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {{"use_portable_code", py_use_portable_code, METH_O, NULL}, {0}};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_core", .m_size = -1,
                                        .m_methods = methods};

PyMODINIT_FUNC PyInit__core(void) {
    cpu_select(false);
    crc32c_prepare();
    varints_prepare();
    PyObject *module = PyModule_Create(&definition);
    PyMethodDef *tables[] = {record_methods, row_methods,   string_methods,
                             memory_methods, pixel_methods, jpeg_methods};
    for (size_t i = 0; module && i < sizeof tables / sizeof *tables; i++)
        if (PyModule_AddFunctions(module, tables[i]) < 0) Py_CLEAR(module);
    return module;
}
