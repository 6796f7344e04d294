"""The feature specs for plain lists of values: Fixed and VarLen."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from shardline_loader.checks import (
    changed_by_cast,
    feature_key,
    holds,
    shape_of,
    true_or_false,
    value_dtype,
    whole_number,
)
from shardline_loader.data import (
    Array,
    Column,
    Padded,
    Ragged,
    Side,
    left_or_right,
    objects,
    offsets_of,
    runs,
)
from shardline_loader.native import _core

from ..parsing import BYTES, FLOAT, INT64
from ..printed_as_code import PrintedAsCode
from .base import FeatureSpec
from .value_lists import ValueLists

TEXT = ("bytes", "str")
ESCAPED = "surrogateescape"

# A chunk may have no items at all, and ops must still give it the dtype that other chunks get.
_SEQUENCES = np.dtype(object, metadata={"sequences": True})


def arrays_as_items(arrays: list[Array]) -> Array:
    """An object array of arrays. Arrays of bytes or text become lists, which can be packed."""
    items = (array.tolist() if array.dtype.hasobject else array for array in arrays)
    return np.fromiter(items, _SEQUENCES, len(arrays))


def holds_sequences(values: Array) -> bool:
    """Whether this is a flat object array whose items are arrays or lists, or would be."""
    if values.dtype != object or values.ndim != 1:
        return False
    if len(values):
        return isinstance(values[0], list | np.ndarray)
    return values.dtype.metadata == _SEQUENCES.metadata


def _surely_fit(values: Array, dtype: np.dtype) -> bool:
    """A quick test for the usual case, of integers that are small and not negative."""
    if dtype.kind not in "iu" or values.dtype.kind not in "iu":
        return False
    return 0 <= int(np.bitwise_or.reduce(values, axis=None)) <= np.iinfo(dtype).max


class _Values(PrintedAsCode, FeatureSpec):
    """The base of Fixed and VarLen, which only convert a list's values to their dtype."""

    dtype: str
    shape: tuple[int, ...]
    errors: str

    def __post_init__(self) -> None:
        self._set(dtype=value_dtype(self.dtype), shape=shape_of(self.shape))
        self._set(key=feature_key(self.key))
        if self.errors not in ("strict", ESCAPED):
            raise ValueError(f"errors must be 'strict' or {ESCAPED!r}, not {self.errors!r}")

    @property
    def _kind(self) -> int:
        return BYTES if self.dtype in TEXT else FLOAT if self.dtype.startswith("float") else INT64

    def _constant(self, name: str, value: Any) -> Any:
        """Check that a default or pad value fits the dtype, and return it as plain Python."""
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
            raise ValueError(
                f"{name}={value!r} is no {self.dtype} value. Use another, or a dtype that holds it."
            )
        return np.asarray(value).tolist()

    def _typed(self, lists: ValueLists) -> Array:
        """Convert the values to the spec's dtype, and reject the rows where they don't fit."""
        if self.dtype in TEXT:
            spans = lists.spans()
            items = _core.slice_bytes(spans.data, spans.starts, spans.stops)
            return objects(items if self.dtype == "bytes" else self._texts(lists, items))
        if lists.values.dtype == self.dtype:
            return lists.values
        with np.errstate(all="ignore"):
            typed = lists.values.astype(self.dtype)
        by_bits = lists.values.dtype == "int64" and self.dtype == "uint64"  # as writers store it
        if self.dtype != "float64" and not by_bits and not _surely_fit(lists.values, typed.dtype):
            lists.reject(
                lists.rows_of(np.flatnonzero(changed_by_cast(lists.values, typed))),
                lambda _: (
                    f"has a value that {self.dtype} can't hold. "
                    f"Use {self._code(lists, dtype=lists.values.dtype.name)}."
                ),
            )
        return typed

    def _texts(self, lists: ValueLists, items: list[bytes]) -> list[str]:
        texts = []
        for number, item in enumerate(items):
            try:
                texts.append(item.decode(errors=self.errors))
            except UnicodeDecodeError:
                texts.append("")
                self._reject_as_no_text(lists, np.array([number]))
        return texts

    def _reject_as_no_text(self, lists: ValueLists, values: Array) -> None:
        """Reject the rows of the values at these indices, which are not UTF-8."""
        lists.reject(
            lists.rows_of(values),
            lambda _: (
                f"is not UTF-8 text. Use {self._code(lists, dtype='bytes')}, or "
                f"{self._code(lists, errors=ESCAPED)}."
            ),
        )

    def _code(self, lists: ValueLists, **changes: Any) -> str:
        """The code for this spec with these arguments changed, for an error message."""
        return lists.code(repr(replace(self, **changes)))  # type: ignore[type-var]


@dataclass(frozen=True, repr=False)
class Fixed(_Values):
    """Reads the same number of values from every record. A batch is an array `[batch, *shape]`.

    Args:
        dtype: An integer or float dtype, "bool", "bytes" or "str".
        shape: The shape of one record's values. The default is a single value.
        default: The value to use if the key is missing, has no list, or has an empty one. With
            None, such a record is an error.
        errors: For "str", what to do with bytes that are not UTF-8, as in `bytes.decode`: "strict"
            makes the record an error, and "surrogateescape" keeps them.
        key: The record's key to read. Defaults to the column's name.

    Example:
        >>> with sl.Writer("data") as writer:
        ...     writer.write({"point": [3, 4]})
        >>> features = {"point": sl.Fixed("int64", 2), "weight": sl.Fixed("float32", default=1)}
        >>> row = sl.Dataset("data", features).head(1)[0]
        >>> row["point"].tolist(), row["weight"].tolist()
        ([3, 4], 1.0)
    """

    dtype: Any
    shape: Any = ()
    default: Any = None
    _: KW_ONLY
    errors: str = "strict"
    key: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.default is not None:
            self._set(default=self._constant("default", self.default))
            self._defaults()

    def _defaults(self) -> Array:
        default = np.array(self.default, object if self.dtype in TEXT else self.dtype)
        if default.size not in (1, self._width):
            raise ValueError(f"default={self.default!r} does not fit the shape {self.shape}")
        return default.reshape(-1)

    @property
    def _width(self) -> int:
        return math.prod(self.shape)

    @property
    def _optional(self) -> bool:
        return self.default is not None

    @property
    def _is_plain_scalar(self) -> bool:
        return not self.shape and self.dtype in ("int64", "float32")

    def _decode(self, lists: ValueLists) -> Column:
        counts, width = lists.counts, self._width
        wrong_count = counts != width
        if not wrong_count.any():
            return self._typed(lists).reshape(len(counts), *self.shape)

        def describe(row: int) -> str:
            fixed = Fixed(self.dtype, (counts[row],) if counts[row] > 1 else ())
            items = VarLen(self.dtype, () if counts[row] % width else self.shape)
            return (
                f"has {counts[row]:,} values, but the shape {self.shape} takes {width:,}. "
                f"Use {lists.code(repr(fixed))}, or {lists.code(repr(items))} if the number varies."
            )

        varying = lists.code(repr(VarLen(self.dtype)))
        lists.reject(np.flatnonzero(wrong_count & (counts > 0)), describe)
        missing = np.flatnonzero(counts <= 0)
        if self.default is None:
            filled = self._code(lists, default="" if self.dtype in TEXT else 0)
            remedy = f"give a default, as in {filled}, or use {varying}"
            lists.reject(missing, lambda row: lists.missing(row, remedy))
        # What the parser left in the missing rows is uninitialized, and must not be range-checked.
        lists.values.reshape(len(counts), -1)[missing] = 0
        values = self._typed(lists).reshape(len(counts), width)
        if self.default is not None:
            values[missing] = self._defaults()
        return values.reshape(len(counts), *self.shape)


@dataclass(frozen=True, repr=False)
class VarLen(_Values):
    """Reads any number of items from each record. A batch is a Ragged, or a padded array.

    A missing key gives an empty row.

    Args:
        dtype: An integer or float dtype, "bool", "bytes" or "str".
        shape: The shape of one item. The default is a single value.
        pad: The value to pad rows with, which makes a batch one array. With None, it is a Ragged.
        length: The most items that a row may have, and the length to pad to. With None, rows are
            padded to the longest in the batch.
        truncate: Whether to cut off a row that is longer than `length`. Otherwise it is an error.
        side: The end of a row to pad and to truncate. "left" puts the padding before the items,
            and keeps the last items of a row that is too long.
        default: In a format that has nulls, the value of a null item. With it, a null list gives
            an empty row. With None, a record with either is an error.
        errors: For "str", what to do with bytes that are not UTF-8, as in `Fixed`.
        key: The record's key to read. Defaults to the column's name.

    Example:
        >>> with sl.Writer("data") as writer:
        ...     writer.write({"tokens": [7, 8]})
        >>> dataset = sl.Dataset("data", {"tokens": sl.VarLen("int64", pad=0, length=4)})
        >>> dataset.head(1)[0]["tokens"].tolist()
        [7, 8, 0, 0]
        >>> spec = sl.VarLen("int64", pad=0, length=4, side="left")
        >>> sl.Dataset("data", {"tokens": spec}).head(1)[0]["tokens"].tolist()
        [0, 0, 7, 8]
    """

    dtype: Any
    shape: Any = ()
    pad: Any = None
    length: int | None = None
    truncate: bool = False
    _: KW_ONLY
    side: Side = "right"
    default: Any = None
    errors: str = "strict"
    key: str | None = None

    _width = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(truncate=true_or_false("truncate", self.truncate), side=left_or_right(self.side))
        for name in ("pad", "default"):
            if (given := getattr(self, name)) is not None:
                self._set(**{name: self._constant(name, given)})
                if isinstance(getattr(self, name), list):
                    raise ValueError(f"{name} must be a single value, not {given!r}")
        if self.length is not None:
            self._set(length=whole_number("length", self.length, 1))
        elif self.truncate:
            raise ValueError("truncate=True needs a length")

    def _decode(self, lists: ValueLists) -> Column:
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
        return self._fit_to_length(rows, lists.reject, lists.code)

    def _fit_to_length(
        self,
        rows: Ragged,
        reject: Callable[[Array, Callable[[int], str]], None],
        code: Callable[[str], str] = "sl.{}".format,
    ) -> Column:
        """Truncate or reject rows longer than `length`, and return a Ragged or Padded column.

        `reject` and `code` work as in ValueLists. They are arguments because `outputs=` also calls
        this, and has no ValueLists.
        """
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
            starts = rows.offsets[1:] - kept if self.side == "left" else rows.offsets[:-1]
            rows = Ragged(rows.values[runs(starts, kept)], offsets_of(kept))
        return rows if self.pad is None else Padded(rows, self.pad, self.length, self.side)
