"""A Tensor spec gives what a plain reading of the TensorProto does, or else refuses the record.

An input is a byte whose bits say which sizes the spec leaves open, and then the message.
"""

import math

import numpy as np
from google.protobuf.message import DecodeError

import shardline as sl
from shardline_workers.features import tensor as tensors
from support.example_wire import example, field, message_classes, varint
from support.tensor_wire import CODES, head, strings, tensor

from ..inputs import parsed

MAX_INPUT_BYTES = 300
COVERED = [tensors]
DTYPES = {code: dtype for dtype, code in CODES.items()}
# By field number: its type in the message, and the dtypes whose values it lists.
LISTS = {
    5: ("FLOAT", "float32"),
    6: ("DOUBLE", "float64"),
    7: ("INT32", "int32 uint8 int16 int8 uint16"),
    8: ("BYTES", "bytes"),
    9: ("FLOAT", "complex64"),
    10: ("INT64", "int64"),
    11: ("BOOL", "bool"),
    12: ("DOUBLE", "complex128"),
    13: ("INT32", "float16 bfloat16"),
    16: ("UINT32", "uint32"),
    17: ("UINT64", "uint64"),
}
STORED = {"bytes": "O", "bool": "u1", "float16": "u2", "bfloat16": "u2"}
LIST_OF = {dtype: number for number, (_, dtypes) in LISTS.items() for dtype in dtypes.split()}
TENSOR = message_classes(
    """
    message_type { name: "Dim" field { name: "size" number: 1 type: TYPE_INT64 } }
    message_type {
      name: "Shape" field { name: "dim" number: 2 type_name: ".Dim" label: 3 }
      field { name: "unknown_rank" number: 3 type: TYPE_BOOL }
    }
    message_type {
      name: "Tensor" field { name: "dtype" number: 1 type: TYPE_INT32 }
      field { name: "shape" number: 2 type_name: ".Shape" }
      field { name: "content" number: 4 type: TYPE_BYTES }
    """
    + "".join(
        f'field {{ name: "list{number}" number: {number} type: TYPE_{kind} label: 3 }}'
        for number, (kind, _) in LISTS.items()
    )
    + "}"
)["Tensor"]


def seeds():
    for dtype, number in LIST_OF.items():
        values = bytes(16) if LISTS[number][0] in ("FLOAT", "DOUBLE") else varint(1) + varint(100)
        for open_sizes in (b"\0", b"\1", b"\2"):
            yield open_sizes + head(dtype, [2, 3]) + field(number, values)
            if dtype not in ("bytes", "bfloat16"):
                yield open_sizes + tensor(np.arange(4).reshape(2, 2).astype(dtype))
    yield from (b"\1" + head("int32", shape) for shape in ([], [0, 5], [2**40], [1] * 8))


def described(payload):
    """The dtype, shape and message, or None if it has no such things."""
    try:
        message = TENSOR.FromString(payload)
    except DecodeError:
        return None
    shape = tuple(dim.size for dim in message.shape.dim)
    if message.dtype not in DTYPES or message.shape.unknown_rank or min(shape, default=0) < 0:
        return None
    return DTYPES[message.dtype], shape, message


def values_of(dtype, count, message):
    """As a flat list, or None if they don't fit. The last that is listed fills up the rest."""
    stored = np.dtype(STORED.get(dtype, dtype))
    if message.content:
        if dtype == "bytes" or len(message.content) != count * stored.itemsize:
            return None
        values = np.frombuffer(message.content, stored)
    else:
        given = list(getattr(message, f"list{LIST_OF[dtype]}"))
        if stored.kind == "c":
            if len(given) % 2:
                return None
            given = list(map(complex, given[::2], given[1::2]))
        limits = np.iinfo(stored) if stored.kind in "iu" else None
        if len(given) > count or (limits and any(not limits.min <= v <= limits.max for v in given)):
            return None
        last = given[-1] if given else b"" if dtype == "bytes" else 0
        values = np.array(given + [last] * (count - len(given)), stored)
    if dtype == "bfloat16":
        return (values.astype("u4") << 16).view("f4").tolist()
    if dtype == "float16":
        return values.view(dtype).tolist()
    return (values != 0 if dtype == "bool" else values).tolist()


def check(data):
    open_sizes, payload = int.from_bytes(data[:1]), data[1:]
    dtype, shape, message = described(payload) or ("int32", (2,), None)
    extent = math.prod(max(size, 1) for size in shape)
    # A spec's shape is trusted, so a huge tensor is only read with one whose sizes vary.
    modest = extent <= 256 and len(shape) <= 8
    sizes = [None if open_sizes >> axis & 1 or not modest else n for axis, n in enumerate(shape)]
    (row,) = parsed([example(x=strings(payload))], sl.Tensor(dtype, sizes[:8]))
    assert tensors.describe_tensor(payload) in (None, (dtype, shape) if message else None)
    if row is None and not modest:
        return
    expected = message and values_of(dtype, math.prod(shape), message)
    if expected is None:
        assert row is None and tensors.describe_tensor(payload) is None
    elif row is None:  # only for being filled up too far, or for a shape in very many parts
        assert (None in sizes and extent > 64) or payload.count(b"\x12") > 30
    else:
        array = np.array(row, object if dtype == "bytes" else None)
        assert array.shape == shape or (dtype == "bytes" and not expected)
        assert repr(array.reshape(-1).tolist()) == repr(expected)
