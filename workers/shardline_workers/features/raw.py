"""The Raw spec, which reinterprets one bytes value as an array of numbers."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from shardline_loader.checks import feature_key, number_dtype, open_shape_of, whole_number
from shardline_loader.data import Array, Column, Ragged, Spans, offsets_of
from shardline_loader.native import _core

from ..parsing import BYTES
from ..printed_as_code import PrintedAsCode
from ..storage import is_image
from .base import FeatureSpec
from .fixed_varlen import Fixed
from .image import Image
from .value_lists import ValueLists


@dataclass(frozen=True, repr=False)
class Raw(PrintedAsCode, FeatureSpec):
    """Reads one bytes value as an array of numbers, as `np.frombuffer` does.

    Bytes left over at the end are an error, unless another Raw of the same key reads them.

    Args:
        dtype: The numbers' dtype. Little-endian, unless it says otherwise, as ">u2" does.
        shape: The array's shape. If the first size is None, the array takes the rest of the value,
            and a batch is a Ragged.
        offset: The number of bytes to skip at the start.
        compression: "zlib" to decompress the value first, or None.
        key: The record's key to read. Defaults to the column's name.

    Example:
        >>> with sl.Writer("data") as writer:
        ...     writer.write({"pixels": bytes([1, 2, 3, 4])})
        >>> dataset = sl.Dataset("data", {"pixels": sl.Raw("uint8", (2, 2))})
        >>> dataset.head(1)[0]["pixels"].tolist()
        [[1, 2], [3, 4]]
    """

    dtype: Any
    shape: Any
    offset: int = 0
    _: KW_ONLY
    compression: str | None = None
    key: str | None = None

    _kind, _width = BYTES, 1

    def __post_init__(self) -> None:
        shape = open_shape_of(self.shape)
        if None in shape[1:] or 0 in shape:
            raise ValueError(
                f"a Raw's shape is positive whole numbers, of which only the first may be None, "
                f"not {self.shape!r}"
            )
        if self.compression not in (None, "zlib"):
            raise ValueError(f"compression must be None or 'zlib', not {self.compression!r}")
        self._set(dtype=number_dtype(self.dtype), shape=shape)
        self._set(key=feature_key(self.key), offset=whole_number("offset", self.offset))

    @property
    def _varies(self) -> bool:
        return None in self.shape

    @property
    def _end(self) -> int:
        """The byte offset at which the array ends, or its first item if the length varies."""
        itemsize: int = np.dtype(self.dtype).itemsize
        return self.offset + math.prod(filter(None, self.shape)) * itemsize

    def _decode(self, lists: ValueLists) -> Column:
        spans = lists.single_values("Raw")
        readers = self._readers(lists)
        size = max(other._end for other in readers)
        open_ended = any(other._varies for other in readers)
        if self.compression:
            spans = self._inflated(spans, lists, None if open_ended else size)
        sizes = spans.stops - spans.starts

        def describe(row: int) -> str:
            needs = f"items of {self._end - self.offset:,}" if self._varies else f"{size:,}"
            advice = self._advice(lists, spans.data[spans.starts[row] : spans.stops[row]])
            return f"has {sizes[row]:,} bytes, but {self!r} needs {needs}. {advice}"

        if self._varies:
            lengths, rest = np.divmod(sizes - self.offset, self._end - self.offset)
            lists.reject(np.flatnonzero((lengths < 0) | (rest > 0)), describe)
            return self._ragged(spans, np.maximum(lengths, 0))
        good = sizes >= self._end if open_ended else sizes == size
        if good.all():
            return self._view(spans.data, spans.starts, readers)
        lists.reject(np.flatnonzero(~good), describe)
        found = self._view(spans.data, spans.starts[good], readers)
        values = np.zeros((len(good), *self.shape), found.dtype)
        values[good] = found
        return values

    def _readers(self, lists: ValueLists) -> list["Raw"]:
        """The Raw specs that read the same value, this one included."""
        return [self] + [
            other
            for name, other in lists.siblings.items()
            if isinstance(other, Raw) and other.compression == self.compression
            if name != lists.name and other._key(name) == lists.key
        ]

    def _advice(self, lists: ValueLists, value: Array) -> str:
        """Suggest a spec that would fit this value, for an error message."""
        if is_image(value[:16].tobytes()):
            return f"It starts as an encoded image does. Use {lists.code(repr(Image()))}."
        count, rest = divmod(len(value) - self.offset, np.dtype(self.dtype).itemsize)
        if count < 0 or rest:
            return f"Use {lists.code(repr(Fixed('bytes')))} to get it as it is."
        varying = lists.code(repr(replace(self, shape=(None,))))
        if self._varies or not count:
            return f"Use {varying}."
        return (
            f"Use {lists.code(repr(replace(self, shape=count)))}, or {varying} if the size varies."
        )

    def _inflated(self, spans: Spans, lists: ValueLists, size: int | None) -> Spans:
        """Decompress each value, stopping one byte past `size`, or else past the record's limit."""
        values = _core.slice_bytes(spans.data, spans.starts, spans.stops)
        lists.chunk.records.reserve(lists.key, len(values) * (size or 0))
        for row, value in enumerate(values):
            limit, stream = lists.bytes_left(row) if size is None else size, zlib.decompressobj()
            try:
                values[row] = stream.decompress(value, limit + 1)
            except zlib.error:
                values[row] = b""
            if len(values[row]) > limit and size is not None:
                spec = lists.code(repr(replace(self, shape=(None,))))
                lists.reject_row(row, f"inflates to more than {size:,} bytes. Use {spec}.")
            elif size is None and not lists.try_reserve(row, len(values[row])):
                values[row] = b""
            elif not stream.eof or stream.unused_data:
                spec = lists.code(repr(replace(self, compression=None)))
                lists.reject_row(row, f"is not one whole zlib stream. If it is plain, use {spec}.")
        offsets = offsets_of(list(map(len, values)))
        return Spans(np.frombuffer(bytearray().join(values), np.uint8), offsets[:-1], offsets[1:])

    def _ragged(self, spans: Spans, lengths: Array) -> Ragged:
        starts = spans.starts + self.offset
        stops = starts + lengths * (self._end - self.offset)
        data = spans.data.data
        joined = bytearray().join(
            map(data.__getitem__, map(slice, starts.tolist(), stops.tolist()))
        )
        values = np.frombuffer(joined, self.dtype).reshape(-1, *self.shape[1:])
        return Ragged(_native(values), offsets_of(lengths))

    def _view(self, data: Array, starts: Array, readers: Iterable["Raw"]) -> Array:
        """The arrays of the values at these start offsets.

        If the items are single bytes, evenly spaced, and overlap none of the other `readers`, the
        result is a view, and the column owns that part of `data`. Otherwise it is a copy.
        """
        others = (other for other in readers if not other._varies)  # those are copied
        shared = sum(other.offset < self._end and self.offset < other._end for other in others) > 1
        steps = np.diff(starts)
        if np.dtype(self.dtype).itemsize == 1 and len(steps) and not shared and not np.ptp(steps):
            strides = (steps[0], *np.empty(self.shape, self.dtype).strides)
            first = starts[0] + self.offset
            return np.ndarray((len(starts), *self.shape), self.dtype, data, first, strides)
        values = np.empty((len(starts), *self.shape), self.dtype)
        _core.gather_bytes(data, starts + self.offset, self._end - self.offset, values)
        return _native(values)


def _native(values: Array) -> Array:
    return values.astype(values.dtype.newbyteorder("="), copy=False)
