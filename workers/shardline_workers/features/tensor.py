"""The Tensor spec, which reads a serialized TensorProto, or flat values as TFDS stores them.

If all of a chunk's tensors have the layout that TensorFlow writes, their contents are copied out in
one call. Otherwise protobuf parses them one by one. `flat_tensors.py` reshapes flat values.
"""

import math
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from shardline_loader.checks import feature_key, holds, is_addressable, open_shape_of
from shardline_loader.data import Array, Column, Padded, Ragged, Spans, objects, offsets_of
from shardline_loader.native import _core

from ..chunk import MAX_GROWTH
from ..parsing import BYTES, protos
from ..printed_as_code import PrintedAsCode
from .base import FeatureSpec
from .fixed_varlen import TEXT, VarLen, arrays_as_items
from .flat_tensors import SHAPE, VALUE, shaped
from .raw import Raw
from .value_lists import ValueLists


class _Type(NamedTuple):
    code: int
    field: str  # the field that holds the values if there is no tensor_content
    listed: str  # the dtype of that field
    stored: str  # the dtype in tensor_content


_TYPES = {
    "float32": _Type(1, "float_val", "<f4", "<f4"),
    "float64": _Type(2, "double_val", "<f8", "<f8"),
    "int32": _Type(3, "int_val", "<i4", "<i4"),
    "uint8": _Type(4, "int_val", "<i4", "u1"),
    "int16": _Type(5, "int_val", "<i4", "<i2"),
    "int8": _Type(6, "int_val", "<i4", "i1"),
    "str": _Type(7, "string_val", "O", "O"),
    "bytes": _Type(7, "string_val", "O", "O"),
    "complex64": _Type(8, "scomplex_val", "<f4", "<c8"),
    "int64": _Type(9, "int64_val", "<i8", "<i8"),
    "bool": _Type(10, "bool_val", "u1", "u1"),
    "bfloat16": _Type(14, "half_val", "<i4", "<u2"),
    "uint16": _Type(17, "int_val", "<i4", "<u2"),
    "complex128": _Type(18, "dcomplex_val", "<f8", "<c16"),
    "float16": _Type(19, "half_val", "<i4", "<u2"),
    "uint32": _Type(22, "uint32_val", "<u4", "<u4"),
    "uint64": _Type(23, "uint64_val", "<u8", "<u8"),
}
_DTYPES = {known.code: dtype for dtype, known in _TYPES.items()}

_ENCODINGS = ("proto", "list", "bytes", "zlib")

_DTYPE_TAG, _CONTENT_TAG = b"\x08", b"\x22"

_MAX_AXES = 30  # NumPy 1 has 32, and rows and steps take one each
_MAX_SHAPE_PARTS, _MAX_SHAPE_BYTES = 30, 1024  # protobuf merges a field that comes in parts


class _BadTensor(Exception):
    """A value can't be read with this spec. The message continues "feature 'key' ..."."""


class _Message(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    proto: Any


def _message(payload: bytes) -> _Message | None:
    """Parse a TensorProto, or return None if it is invalid, unsupported or over the limits."""
    proto = protos.parsed("Tensor", payload)
    if proto is None or proto.dtype not in _DTYPES or len(proto.shape) > _MAX_SHAPE_PARTS:
        return None
    if sum(map(len, proto.shape)) > _MAX_SHAPE_BYTES:
        return None
    # Each part is a Shape of its own: two broken ones must not be joined into a whole one.
    shape = None if None in map(_shape, proto.shape) else _shape(b"".join(proto.shape))
    return None if shape is None else _Message(_DTYPES[proto.dtype], shape, proto)


@lru_cache(maxsize=4096)
def _shape(encoded: bytes) -> tuple[int, ...] | None:
    shape = protos.parsed("Shape", encoded)
    if shape is None or shape.unknown_rank or len(shape.dim) > _MAX_AXES:
        return None
    sizes = tuple(dim.size for dim in shape.dim)
    possible = min(sizes, default=0) >= 0 and is_addressable(sizes)
    return sizes if possible else None


def _values(message: _Message) -> Array:
    """The message's values, flat and in the stored dtype. There may be fewer than its shape."""
    known, count = _TYPES[message.dtype], math.prod(message.shape)
    stored = np.dtype(known.stored)
    if content := message.proto.tensor_content:
        if stored.hasobject:
            raise _BadTensor("is a tensor with strings in tensor_content, which is not read.")
        if len(content) != count * stored.itemsize:
            raise _BadTensor(
                f"is a tensor of the shape {message.shape} with {len(content):,} bytes."
            )
        return np.frombuffer(content, stored)
    given, parts = getattr(message.proto, known.field), 2 if stored.kind == "c" else 1
    if len(given) > count * parts or len(given) % parts:
        raise _BadTensor(f"is a tensor of the shape {message.shape} with {len(given):,} values.")
    listed = np.fromiter(given, known.listed, len(given))
    if parts == 2:
        return listed.view(stored)
    values = listed.astype(stored, copy=False)
    if values is not listed and (values != listed).any():
        raise _BadTensor(f"is a tensor with a value that {message.dtype} can't hold.")
    return values


def _fill_value_and_size(message: _Message, values: Array) -> tuple[Any, int]:
    """The value that fills up a tensor with too few values, and its size in bytes once filled."""
    text = message.dtype in TEXT
    last = values[-1] if len(values) else {"bytes": b"", "str": ""}.get(message.dtype, 0)
    # Also count what takes memory later: each copy of a string, each row of an empty tensor, and
    # each of the nested lists that represent a tensor of strings.
    rows = takewhile(bool, message.shape if text else message.shape[:1])
    item = values.itemsize + (len(last) if text else 0)  # type: ignore[arg-type]
    return last, (math.prod(message.shape) or math.prod(rows)) * item


def filled_bytes(payload: bytes) -> int:
    """A tensor's size in bytes once filled to its shape. `describe_tensor` must accept it."""
    message = _message(payload)
    assert message is not None
    return _fill_value_and_size(message, _values(message))[1]


def describe_tensor(payload: bytes) -> tuple[str, tuple[int, ...]] | None:
    """The dtype and shape, if this is a tensor byte for byte as TensorFlow would write it."""
    if not payload.startswith(_DTYPE_TAG) or (message := _message(payload)) is None:
        return None
    proto, count = message.proto, math.prod(message.shape)
    proto.DiscardUnknownFields()
    fields = [field.name for field, _ in proto.ListFields()]
    bodies = [["tensor_content"], [_TYPES[message.dtype].field]] if count else [[]]
    if (
        fields not in [["dtype", "shape", *body] for body in bodies]
        or list(proto.shape) != [_encoded_shape(message.shape)]
        or proto.SerializeToString() != payload
    ):
        return None
    try:
        _values(message)
    except _BadTensor:
        return None
    return message.dtype, message.shape


def serialize_tensor(array: Array) -> bytes:
    """A TensorProto of the array, whose dtype must be a tensor's, or object for bytes."""
    dtype = "bytes" if array.dtype.hasobject else array.dtype.name
    proto = protos.message_class("Tensor")(
        dtype=_TYPES[dtype].code, shape=[_encoded_shape(array.shape)]
    )
    if array.dtype.hasobject:
        proto.string_val.extend(array.flat)
    else:
        proto.tensor_content = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return bytes(proto.SerializeToString())


def _encoded_shape(shape: tuple[int, ...]) -> bytes:
    return bytes(
        protos.message_class("Shape")(dim=[{"size": n} for n in shape]).SerializeToString()
    )


@lru_cache(maxsize=256)
def _header(dtype: str, shape: tuple[int, ...], size: int) -> Array:
    """The bytes that TensorFlow writes before `size` bytes of tensor_content."""
    proto = protos.message_class("Tensor")(dtype=_TYPES[dtype].code, shape=[_encoded_shape(shape)])
    # A Dim is a tag and a varint, so with another tag it is the start of tensor_content.
    length = protos.message_class("Dim")(size=size).SerializeToString()[1:]
    return np.frombuffer(proto.SerializeToString() + _CONTENT_TAG + length, np.uint8)


@dataclass(frozen=True, repr=False)
class Tensor(PrintedAsCode, FeatureSpec):
    """Reads a serialized TensorProto, as written by `tf.io.serialize_tensor`, or a TFDS tensor.

    Args:
        dtype: A NumPy dtype, "bytes" or "str" for strings, or "bfloat16", which is read as float32.
        shape: The tensor's shape, with None for a size that varies. If only the first size varies,
            a batch is a Ragged; if any other does, it is an object array of arrays.
        pad: A number, which makes such a batch one array. Each size that varies is then padded, at
            its end, to the batch's largest.
        encoding: "proto" for a TensorProto. The others are TFDS's, and store only the values:
            "list" in the Example's own list, "bytes" raw in one value, and "zlib" compressed. If
            several sizes vary, those read the keys "KEY/value" and "KEY/shape".
        key: The record's key to read. Defaults to the column's name.

    Example:
        >>> serialized = bytes.fromhex("0804 120412020803 2203010203")  # uint8 [1, 2, 3]
        >>> with sl.Writer("data") as writer:
        ...     writer.write({"x": serialized})
        >>> sl.Dataset("data", {"x": sl.Tensor("uint8", (3,))}).head(1)[0]["x"].tolist()
        [1, 2, 3]
    """

    dtype: Any
    shape: Any
    _: KW_ONLY
    pad: Any = None
    encoding: str = "proto"
    key: str | None = None

    def __post_init__(self) -> None:
        dtype = getattr(self.dtype, "__name__", str(self.dtype))
        if dtype not in _TYPES:
            raise ValueError(f"{self.dtype!r} is no tensor dtype. Use one of {', '.join(_TYPES)}.")
        self._set(dtype=dtype, shape=open_shape_of(self.shape), key=feature_key(self.key))
        if self.pad is not None:
            self._set(pad=self._checked_pad())
        if self.encoding not in _ENCODINGS:
            raise ValueError(f"encoding must be one of {_ENCODINGS}, not {self.encoding!r}")
        if self.encoding != "proto":
            self._flat_spec()
            if self.shape.count(None) == 1 and 0 in self.shape:
                raise ValueError(f"the unknown size in {self.shape} can't be told from no values")

    def _checked_pad(self) -> Any:
        if self.dtype in TEXT or None not in self.shape:
            raise ValueError("pad= needs a tensor of numbers, with None for a size that varies")
        dtype = "float32" if self.dtype == "bfloat16" else self.dtype
        if np.ndim(self.pad) or not holds(dtype, self.pad):
            raise ValueError(f"pad must be a single {dtype} value, not {self.pad!r}")
        return np.asarray(self.pad).item()

    def _flat_spec(self) -> VarLen | Raw:
        """The spec that reads the values, for any encoding but "proto"."""
        if self.encoding == "list":
            return VarLen("float32" if self.dtype == "bfloat16" else self.dtype)
        if self.dtype in TEXT:
            raise ValueError(f"encoding={self.encoding!r} is for numbers. Use encoding='list'.")
        known, compression = _TYPES[self.dtype], "zlib" if self.encoding == "zlib" else None
        if self.dtype.startswith("complex"):
            return Raw(known.listed, (None, 2), compression=compression)
        return Raw(known.stored, (None,), compression=compression)

    @property
    def _kind(self) -> int:
        return self._flat_spec()._kind if self.encoding == "list" else BYTES

    @property
    def _width(self) -> int | None:
        return None if self.encoding == "list" else 1

    @property
    def _stores_shape(self) -> bool:
        return self.encoding != "proto" and bool(self.shape.count(None) > 1)

    def _key(self, name: str) -> str:
        return super()._key(name) + (VALUE if self._stores_shape else "")

    def _other_keys(self, name: str) -> list[str]:
        return [super()._key(name) + SHAPE] if self._stores_shape else []

    def _decode(self, lists: ValueLists) -> Column:
        if self.encoding == "proto":
            return self._decode_protos(lists)
        flat = self._flat_spec()._decode(lists)
        assert isinstance(flat, Ragged)
        if self.encoding != "list":
            stored = flat.values.reshape(-1).view(_TYPES[self.dtype].stored)
            flat = Ragged(self._typed(stored), flat.offsets)
        return shaped(flat, self.shape, lists)

    def _decode_protos(self, lists: ValueLists) -> Column:
        spans, stored = lists.single_values("Tensor"), np.dtype(_TYPES[self.dtype].stored)
        if None not in self.shape and (gathered := self._gathered(spans, stored)) is not None:
            return self._typed(gathered)
        as_objects = None in self.shape[1:]  # then a bad row needs no particular shape
        blank = np.zeros([0] if as_objects else [size or 0 for size in self.shape], stored)
        arrays = [blank] * len(spans)
        for row, payload in enumerate(_core.slice_bytes(spans.data, spans.starts, spans.stops)):
            try:
                arrays[row] = self._array(payload, lists, row, blank)
            except _BadTensor as error:
                lists.reject_row(row, str(error))
        if as_objects:
            return arrays_as_items([self._typed(array.copy()) for array in arrays])
        if None in self.shape:
            lengths = [len(array) for array in arrays]
            rows = Ragged(self._typed(np.concatenate([blank, *arrays])), offsets_of(lengths))
            return rows if self.pad is None else Padded(rows, self.pad)
        return self._typed(np.concatenate([blank[None][:0], *(array[None] for array in arrays)]))

    def _gathered(self, spans: Spans, stored: np.dtype) -> Array | None:
        """The fast path: copy all rows at once if each is the usual header plus tensor_content."""
        size = math.prod(self.shape) * stored.itemsize
        header = _header(self.dtype, self.shape, size)
        if stored.hasobject or not size or (spans.stops - spans.starts != len(header) + size).any():
            return None
        headers = np.empty((len(spans), len(header)), np.uint8)
        _core.gather_bytes(spans.data, spans.starts, len(header), headers)
        if (headers != header).any():
            return None
        values = np.empty((len(spans), *self.shape), stored)
        _core.gather_bytes(spans.data, spans.starts + len(header), size, values)
        return values

    def _array(self, payload: bytes, lists: ValueLists, row: int, blank: Array) -> Array:
        """Parse one row's tensor. As in TensorFlow, missing values repeat the last one."""
        message = self._matching_message(payload, lists)
        try:
            values, count = _values(message), math.prod(message.shape)
        except _BadTensor as error:
            raise _BadTensor(f"{error} {_suggest_bytes(lists)}") from None
        if self.dtype == "str":
            try:
                values = objects([value.decode() for value in values])
            except UnicodeDecodeError:
                spec = lists.code(repr(Tensor("bytes", self.shape)))
                raise _BadTensor(f"is not UTF-8 text. Use {spec}.") from None
        if len(values) == count > 0:
            return values.reshape(message.shape)
        last, size = _fill_value_and_size(message._replace(dtype=self.dtype), values)
        if None in self.shape and size > MAX_GROWTH * len(payload):
            raise _BadTensor(
                f"is a tensor of {len(payload):,} bytes that asks to be filled up to {size:,}. "
                f"If that is right, use {lists.code(repr(Tensor(self.dtype, message.shape)))}."
            )
        if not lists.try_reserve(row, size):
            return blank
        filled = np.empty(count, values.dtype)
        filled.fill(last)
        filled[: len(values)] = values
        return filled.reshape(message.shape)

    def _matching_message(self, payload: bytes, lists: ValueLists) -> _Message:
        """Parse the payload, and raise unless its dtype and shape match this spec."""
        if (message := _message(payload)) is None:
            raise _BadTensor(
                f"is no serialized tensor of numbers or strings. {_suggest_bytes(lists)}"
            )
        found = shape = message.shape
        if len(found) == len(self.shape):
            shape = tuple(
                size if size == other else None  # type: ignore[misc]
                for size, other in zip(self.shape, found, strict=True)
            )
        same_dtype = _TYPES[message.dtype] == _TYPES[self.dtype]
        if same_dtype and shape == self.shape:
            return message
        dtype = self.dtype if same_dtype else message.dtype
        advice = lists.code(repr(Tensor(dtype, shape)))
        if shape not in (found, self.shape):
            advice = f"{lists.code(repr(Tensor(dtype, found)))}, or {advice} if the size varies"
        raise _BadTensor(f"is a tensor of {message.dtype} with the shape {found}. Use {advice}.")

    def _typed(self, values: Array) -> Array:
        """Convert from the stored dtype to the column's."""
        if self.dtype == "bfloat16":
            wide = values.astype(np.uint32)
            wide <<= 16
            return wide.view(np.float32)
        if self.dtype == "float16":
            return values.view(np.float16)
        return values.astype(bool) if self.dtype == "bool" else values


def _suggest_bytes(lists: ValueLists) -> str:
    spec = lists.code("Fixed('bytes')")
    return f"Use {spec} to get it as it is."
