"""TensorProtos and SequenceExamples encoded by hand."""

import numpy as np

from support.example_wire import BYTES, field, varint

CODES = {"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "bytes": 7}
CODES |= {"complex64": 8, "int64": 9, "bool": 10, "bfloat16": 14, "uint16": 17, "complex128": 18}
CODES |= {"float16": 19, "uint32": 22, "uint64": 23}


def head(dtype, shape):
    dims = b"".join(field(2, b"\x08" + varint(size) if size else b"") for size in shape)
    return b"\x08" + varint(CODES[dtype]) + field(2, dims)


def tensor(array):
    array = np.asarray(array)
    return head(array.dtype.name, array.shape) + (field(4, array.tobytes()) if array.size else b"")


def strings(*values):
    """A Feature."""
    return field(BYTES, b"".join(field(1, value) for value in values))


def sequence(**lists):
    """Feature lists, which may be joined to an Example as their context."""
    steps = {key: b"".join(field(1, step) for step in value) for key, value in lists.items()}
    return field(
        2, b"".join(field(1, field(1, k.encode()) + field(2, s)) for k, s in steps.items())
    )
