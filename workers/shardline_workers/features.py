"""The feature specs for plain lists of values: Fixed, VarLen and Raw."""

import math
import zlib
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from shardline_loader.columns import Array, Column, Padded, Ragged, Spans, objects, offsets_of, runs
from shardline_loader.native import _core

from .lists import Feature, Lists
from .parser import BYTES, FLOAT, INT64
from .specs import (
    Spec,
    feature_key,
    holds,
    number_dtype,
    open_shape_of,
    shape_of,
    value_dtype,
    whole_number,
)

TEXT = ("bytes", "str")


def arrays_as_items(arrays: list[Array]) -> Array:
    """An object array of them. Those of bytes or text become lists, which a column can carry."""
    return objects([array.tolist() if array.dtype.hasobject else array for array in arrays])


class _Values(Spec, Feature):
    dtype: str

    @property
    def kind(self) -> int:
        return BYTES if self.dtype in TEXT else FLOAT if self.dtype.startswith("float") else INT64

    def _constant(self, name: str, value: Any) -> Any:
        """A default or a pad value as plain Python, once it is known to fit the dtype."""
        if self.dtype in TEXT:
            wanted: Any = bytes if self.dtype == "bytes" else str

            def convert(item: Any) -> Any:
                if isinstance(item, list | tuple | np.ndarray):
                    return [convert(inner) for inner in item]
                if not isinstance(item, bytes | str):
                    raise ValueError(f"{name}={value!r} is no {self.dtype} value")
                return wanted(item) if isinstance(item, wanted) else wanted(item, "utf-8")

            return convert(value)
        if not holds(self.dtype, value):
            raise ValueError(f"{name}={value!r} is no {self.dtype} value")
        return np.asarray(value).tolist()

    def _typed(self, lists: Lists) -> Array:
        if self.dtype in TEXT:
            spans = lists.spans()
            items = _core.slice_bytes(spans.data, spans.starts, spans.stops)
            return objects(items if self.dtype == "bytes" else self._texts(lists, items))
        if self.dtype in ("int64", "float32"):
            return lists.values
        with np.errstate(all="ignore"):
            typed = lists.values.astype(self.dtype)
        if self.kind == INT64 and self.dtype != "uint64":  # which writers store by its bits
            lists.reject(
                lists.rows_of(np.flatnonzero(typed != lists.values)),
                lambda _: (
                    f"has a value that {self.dtype} can't hold. "
                    f"Use {self._code(lists, dtype='int64')}."
                ),
            )
        return typed

    def _texts(self, lists: Lists, items: list[bytes]) -> list[str]:
        texts = []
        for number, item in enumerate(items):
            try:
                texts.append(item.decode())
            except UnicodeDecodeError:
                texts.append("")
                lists.reject(
                    lists.rows_of(np.array([number])),
                    lambda _: f"is not UTF-8 text. Use {self._code(lists, dtype='bytes')}.",
                )
        return texts

    def _code(self, lists: Lists, **changes: Any) -> str:
        """What to write for this spec with these changes."""
        return lists.code(repr(replace(self, **changes)))  # type: ignore[type-var]


@dataclass(frozen=True, repr=False)
class Fixed(_Values):
    """The same number of values in every record: an array `[batch, *shape]`.

    `default` stands in where the key is absent, has no kind, or has an empty list.
    """

    dtype: Any
    shape: Any = ()
    default: Any = None
    _: KW_ONLY
    key: str | None = None

    def __post_init__(self) -> None:
        self._set(dtype=value_dtype(self.dtype), shape=shape_of(self.shape))
        self._set(key=feature_key(self.key))
        if self.default is not None:
            self._set(default=self._constant("default", self.default))
            self._defaults()

    def _defaults(self) -> Array:
        default = np.array(self.default, object if self.dtype in TEXT else self.dtype)
        if default.size not in (1, self.width):
            raise ValueError(f"default={self.default!r} does not fit the shape {self.shape}")
        return default.reshape(-1)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def verbatim(self) -> bool:
        return not self.shape and self.dtype in ("int64", "float32")

    def decode(self, lists: Lists) -> Column:
        counts, width = lists.counts, self.width
        odd = counts != width
        if not odd.any():
            return self._typed(lists).reshape(len(counts), *self.shape)

        def describe(row: int) -> str:
            fixed = Fixed(self.dtype, (counts[row],) if counts[row] > 1 else ())
            return (
                f"has {counts[row]:,} values, but the shape {self.shape} takes {width:,}. "
                f"Use {lists.code(repr(fixed))}, or {varying} if the number varies."
            )

        varying = lists.code(repr(VarLen(self.dtype)))
        lists.reject(np.flatnonzero(odd & (counts > 0)), describe)
        missing = np.flatnonzero(counts <= 0)
        if self.default is None:
            filled = self._code(lists, default="" if self.dtype in TEXT else 0)
            remedy = f"give a default, as in {filled}, or use {varying}"
            lists.reject(missing, lambda row: lists.missing(row, remedy))
        lists.values.reshape(len(counts), -1)[missing] = 0
        values = self._typed(lists).reshape(len(counts), width)
        if self.default is not None:
            values[missing] = self._defaults()
        return values.reshape(len(counts), *self.shape)


@dataclass(frozen=True, repr=False)
class VarLen(_Values):
    """Any number of items of `shape` in each record: a Ragged or, with `pad`, one padded array.

    Padding goes to `length`, or else to the batch's longest row. A row longer than `length` is an
    error, unless `truncate` is set. An absent key is an empty row.
    """

    dtype: Any
    shape: Any = ()
    pad: Any = None
    length: int | None = None
    truncate: bool = False
    _: KW_ONLY
    key: str | None = None

    def __post_init__(self) -> None:
        self._set(dtype=value_dtype(self.dtype), shape=shape_of(self.shape))
        self._set(key=feature_key(self.key))
        if self.pad is not None:
            self._set(pad=self._constant("pad", self.pad))
            if isinstance(self.pad, list):
                raise ValueError(f"pad must be a single value, not {self.pad!r}")
        if self.length is not None:
            self._set(length=whole_number("length", self.length, 1))
        elif self.truncate:
            raise ValueError("truncate=True needs a length")

    @property
    def width(self) -> None:
        return None

    def decode(self, lists: Lists) -> Column:
        assert lists.offsets is not None
        values, offsets, item = self._typed(lists), lists.offsets, math.prod(self.shape)
        if item > 1:
            lengths, rest = np.divmod(np.diff(offsets), item)
            if rest.any():
                lists.reject(
                    np.flatnonzero(rest),
                    lambda row: (
                        f"has {lists.counts[row]:,} values, which are no whole number of items "
                        f"of the shape {self.shape}. Use {lists.code(repr(VarLen(self.dtype)))}."
                    ),
                )
                values = values[runs(offsets[:-1], lengths * item)]
            offsets = offsets_of(lengths)
        rows = Ragged(values.reshape(-1, *self.shape), offsets)
        return self.contain(rows, lists.reject, lists.code)

    def contain(
        self,
        rows: Ragged,
        reject: Callable[[Array, Callable[[int], str]], None],
        code: Callable[[str], str] = "sl.{}".format,
    ) -> Column:
        """The rows within `length`, in the container that this spec names."""
        lengths = rows.lengths
        if self.length is not None and (lengths > self.length).any():
            if not self.truncate:
                reject(
                    np.flatnonzero(lengths > self.length),
                    lambda row: (
                        f"has {lengths[row]:,} items, more than length={self.length}. "
                        "Raise the length, or set truncate=True: "
                        f"{code(repr(replace(self, length=lengths[row])))} or "
                        f"{code(repr(replace(self, truncate=True)))}."
                    ),
                )
            kept = np.minimum(lengths, self.length)
            rows = Ragged(rows.values[runs(rows.offsets[:-1], kept)], offsets_of(kept))
        return rows if self.pad is None else Padded(rows, self.pad, self.length)


@dataclass(frozen=True, repr=False)
class Raw(Spec, Feature):
    """One bytes value, seen from `offset` on as an array of this dtype and shape.

    No byte at its end may be left over, unless another Raw of the same key reads it. If the
    shape's first size is None, it takes the rest of the value, and a batch is a Ragged. With
    `compression="zlib"`, the value is inflated first.
    """

    dtype: Any
    shape: Any
    offset: int = 0
    _: KW_ONLY
    compression: str | None = None
    key: str | None = None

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
    def kind(self) -> int:
        return BYTES

    @property
    def width(self) -> int:
        return 1

    @property
    def varies(self) -> bool:
        return None in self.shape

    @property
    def end(self) -> int:
        """Where it ends in the value, or if it varies, where its first item does."""
        return self.offset + math.prod(filter(None, self.shape)) * int(
            np.dtype(self.dtype).itemsize
        )

    def decode(self, lists: Lists) -> Column:
        spans = lists.single_values("Raw")
        readers = [
            other
            for name, other in lists.siblings.items()
            if isinstance(other, Raw) and (name if other.key is None else other.key) == lists.key
        ]
        size = max(other.end for other in readers)
        open_ended = any(other.varies for other in readers)
        if self.compression:
            spans = self._inflated(spans, lists, None if open_ended else size)
        sizes = spans.stops - spans.starts

        def describe(row: int) -> str:
            needs = f"items of {self.end - self.offset:,}" if self.varies else f"{size:,}"
            advice = self._advice(lists, sizes[row])
            return f"has {sizes[row]:,} bytes, but {self!r} needs {needs}. {advice}"

        if self.varies:
            lengths, rest = np.divmod(sizes - self.offset, self.end - self.offset)
            lists.reject(np.flatnonzero((lengths < 0) | (rest > 0)), describe)
            return self._ragged(spans, np.maximum(lengths, 0))
        good = sizes >= self.end if open_ended else sizes == size
        if good.all():
            return self.view(spans.data, spans.starts, readers)
        lists.reject(np.flatnonzero(~good), describe)
        found = self.view(spans.data, spans.starts[good], readers)
        values = np.zeros((len(good), *self.shape), found.dtype)
        values[good] = found
        return values

    def _advice(self, lists: Lists, size: int) -> str:
        count, rest = divmod(int(size) - self.offset, np.dtype(self.dtype).itemsize)
        if count < 0 or rest:
            return f"Use {lists.code(repr(Fixed('bytes')))} to get it as it is."
        varying = lists.code(repr(replace(self, shape=(None,))))
        if self.varies or not count:
            return f"Use {varying}."
        return (
            f"Use {lists.code(repr(replace(self, shape=count)))}, or {varying} if the size varies."
        )

    def _inflated(self, spans: Spans, lists: Lists, size: int | None) -> Spans:
        """Inflating stops one byte past `size`, or else past the record's allowance."""
        values = _core.slice_bytes(spans.data, spans.starts, spans.stops)
        for row, value in enumerate(values):
            limit, stream = lists.allowance(row) if size is None else size, zlib.decompressobj()
            try:
                values[row] = stream.decompress(value, limit + 1)
            except zlib.error:
                values[row] = b""
            if len(values[row]) > limit and size is not None:
                spec = lists.code(repr(replace(self, shape=(None,))))
                lists.refuse(row, f"inflates to more than {size:,} bytes. Use {spec}.")
            elif size is None and not lists.afford(row, len(values[row])):
                values[row] = b""
            elif not stream.eof or stream.unused_data:
                spec = lists.code(repr(replace(self, compression=None)))
                lists.refuse(row, f"is not one whole zlib stream. If it is plain, use {spec}.")
        offsets = offsets_of(list(map(len, values)))
        return Spans(np.frombuffer(bytearray().join(values), np.uint8), offsets[:-1], offsets[1:])

    def _ragged(self, spans: Spans, lengths: Array) -> Ragged:
        starts = spans.starts + self.offset
        stops = starts + lengths * (self.end - self.offset)
        data = spans.data.data
        joined = bytearray().join(
            map(data.__getitem__, map(slice, starts.tolist(), stops.tolist()))
        )
        values = np.frombuffer(joined, self.dtype).reshape(-1, *self.shape[1:])
        return Ragged(
            values.astype(values.dtype.newbyteorder("="), copy=False), offsets_of(lengths)
        )

    def view(self, data: Array, starts: Array, readers: Iterable["Raw"]) -> Array:
        """The arrays in the values that start at these places.

        Evenly spaced bytes that none of the other `readers` of the value shares are not copied:
        the column then owns that part of `data`.
        """
        others = (other for other in readers if not other.varies)  # those are copied
        shared = sum(other.offset < self.end and self.offset < other.end for other in others) > 1
        steps = np.diff(starts)
        if np.dtype(self.dtype).itemsize == 1 and len(steps) and not shared and not np.ptp(steps):
            strides = (steps[0], *np.empty(self.shape, self.dtype).strides)
            first = starts[0] + self.offset
            return np.ndarray((len(starts), *self.shape), self.dtype, data, first, strides)
        values = np.empty((len(starts), *self.shape), self.dtype)
        _core.gather_bytes(data, starts + self.offset, self.end - self.offset, values)
        return values.astype(values.dtype.newbyteorder("="), copy=False)
