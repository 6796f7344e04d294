"""Ragged, the column whose rows have different lengths.

Its two arrays may be NumPy's, torch's or JAX's, on any device. Row numbers and lengths are worked
out with NumPy, and the values stay where they are.
"""

import operator
import reprlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal, SupportsIndex, TypeAlias, overload

import numpy as np

from ..checks import whole_number
from .arrays import Array, Ints, offsets_of, runs
from .tensors import as_tensor, is_jax, is_torch, is_traced, on_host, placed_like

Side: TypeAlias = Literal["left", "right"]  # the end of a row that is padded or truncated

_SHOWN_VALUES = 64


def left_or_right(side: Any) -> Side:
    """Check a user's `side=`."""
    if not isinstance(side, str) or side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    return "left" if side == "left" else "right"


class Ragged:
    """A column whose rows have different lengths, stored as one flat array and offsets.

    Row `i` is `values[offsets[i]:offsets[i + 1]]`. An integer index, and iteration, give views of
    `values`. A slice, a list or array of row numbers, or a boolean mask gives a Ragged.

    Args:
        values: The items of all rows, concatenated along the first axis.
        offsets: Where each row starts in `values`, and then where the last row ends.

    Example:
        >>> rows = sl.Ragged(np.array([1, 2, 3, 4]), np.array([0, 1, 4]))
        >>> [row.tolist() for row in rows]
        [[1], [2, 3, 4]]
        >>> rows[rows.lengths > 1]
        Ragged(values=array([2, 3, 4]), offsets=array([0, 3]))
        >>> rows.to_padded().tolist()
        [[1, 0, 0], [2, 3, 4]]
        >>> rows.to_padded(side="left").tolist()
        [[0, 0, 1], [2, 3, 4]]
    """

    __slots__ = ("offsets", "values")

    def __init__(self, values: Array, offsets: Array) -> None:
        self.values = values
        self.offsets = offsets

    @property
    def lengths(self) -> Array:
        """The number of items in each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        """The number of rows."""
        return len(self.offsets) - 1

    @overload
    def __getitem__(self, row: int | np.integer[Any]) -> Array: ...

    @overload
    def __getitem__(self, row: slice | Sequence[int] | Array) -> "Ragged": ...

    def __getitem__(self, row: Any) -> "Array | Ragged":
        """One row, or a Ragged of several whose offsets start at 0.

        As in NumPy, a single row and a slice without a step are views, and the rest are copies.

        Args:
            row: A row's number, a slice, a list or array of numbers, or a mask with a boolean for
                each row. A negative number counts from the end.
        """
        if is_traced(self.offsets) or is_traced(row):
            raise TypeError(
                "a Ragged can't be indexed under jax.jit, where the result's size is unknown. "
                "Index it outside, or index the array from to_padded(length=...)."
            )
        if isinstance(row, slice):
            start, stop, step = row.indices(len(self))
            if step != 1:
                return take_rows(self, np.arange(start, stop, step))
            offsets = _host_offsets(self)[start : max(start, stop) + 1]
            values = self.values[int(offsets[0]) : int(offsets[-1])]
            return Ragged(values, placed_like(self.offsets, offsets - offsets[0]))
        if isinstance(row, int | np.integer) and not isinstance(row, bool):
            return self._row(row)
        index = _index_array(row)
        return take_rows(self, _row_numbers(index, len(self))) if index.ndim else self._row(index)

    def _row(self, row: SupportsIndex) -> Array:
        _require_row(row := operator.index(row), count := len(self))
        return self.values[self.offsets[row % count] : self.offsets[row % count + 1]]

    def __iter__(self) -> Iterator[Array]:
        """Yield each row, as a view of `values`."""
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def __repr__(self) -> str:
        with np.printoptions(threshold=_SHOWN_VALUES, edgeitems=2):
            return f"Ragged(values={self.values!r}, offsets={self.offsets!r})"

    def to(
        self, device: Any = None, dtype: Any = None, non_blocking: bool = False, copy: bool = False
    ) -> "Ragged":
        """Return a Ragged of torch tensors on a device, as `torch.Tensor.to` does.

        NumPy arrays become tensors. A Ragged of bytes or text is returned as it is.

        Args:
            device: The device for the values and the offsets. As in torch, a dtype may stand here,
                or a tensor whose device and dtype to use.
            dtype: The torch dtype for the values. The offsets keep theirs.
            non_blocking: Whether the copies may be asynchronous.
            copy: Whether to copy even where nothing changes.
        """
        if is_jax(self.values) or is_jax(self.offsets):
            raise TypeError("Ragged.to is for torch. Move JAX arrays with jax.device_put(ragged).")
        if not is_torch(self.values) and self.values.dtype.kind in "OSUT":
            return self
        target = [each for each in (device, dtype) if each is not None]
        values = as_tensor(self.values).to(*target, non_blocking=non_blocking, copy=copy)
        offsets = as_tensor(self.offsets).to(values.device, non_blocking=non_blocking, copy=copy)
        return Ragged(values, offsets)

    def to_padded(self, pad: Any = 0, length: int | None = None, *, side: Side = "right") -> Array:
        """Return the rows as one new array, each padded to the same length.

        Args:
            pad: The value to pad with.
            length: The length to pad to; by default the longest row's. A longer row raises
                ValueError. Under `jax.jit` the rows' lengths are unknown, so `length` is required,
                and a longer row is truncated on `side`.
            side: "right" puts the padding after a row's items, and "left" before them.
        """
        values, left = self.values, left_or_right(side) == "left"
        length = None if length is None else whole_number("length", length)
        if is_traced(self.offsets):
            if length is None:
                raise ValueError(
                    "under jax.jit the longest row is unknown. Give to_padded a length=."
                )
            return _padded_by_jax(self, pad, length, left)
        offsets = _host_offsets(self)
        lengths = np.diff(offsets)
        longest = int(lengths.max(initial=0))
        if length is not None and length < longest:
            raise ValueError(f"a row has {longest} values, which don't fit in length={length}")
        length = longest if length is None else length
        if is_jax(values):
            return _padded_by_jax(self, pad, length, left)
        shape = (len(self), length, *values.shape[1:])
        if isinstance(values, np.ndarray):
            padded = np.empty(shape, values.dtype)
            padded.fill(pad)
        else:
            padded = values.new_full(shape, pad)
        padded[item_mask(lengths, length, side)] = values[offsets[0] : offsets[-1]]
        return padded


def item_mask(lengths: Array, length: int, side: Side) -> Array:
    """For rows padded to `length`, whether each place holds an item: shape [rows, length]."""
    places = np.arange(length)
    mask: Array = (places[::-1] if side == "left" else places) < lengths[:, None]
    return mask


def take_rows(rows: Ragged, numbers: Ints) -> Ragged:
    """Copy the rows with these numbers, which must not be negative."""
    offsets = _host_offsets(rows)
    starts = offsets[numbers]
    lengths = offsets[1:][numbers] - starts
    values = rows.values[runs(starts, lengths)]
    return Ragged(values, placed_like(rows.offsets, offsets_of(lengths)))


def _host_offsets(rows: Ragged) -> Ints:
    return on_host(rows.offsets).astype(np.int64, copy=False)


def _index_array(index: Any) -> Array:
    """A user's index as one integer, or as a one-dimensional array of integers or booleans."""
    try:
        array = None if isinstance(index, tuple) else on_host(index)
    except (TypeError, ValueError):  # such as lists of different lengths
        array = None
    if array is not None and array.shape == (0,) and array.dtype != bool:
        return np.empty(0, np.int64)  # NumPy makes floats of an empty list
    if array is None or array.ndim > 1 or array.dtype.kind not in ("iub" if array.ndim else "iu"):
        raise TypeError(
            "a Ragged's index is an integer, a slice, or a flat list or array of integers or "
            f"booleans, not {reprlib.repr(index)}. For an item of a row, use ragged[row][item]."
        )
    return array


def _row_numbers(index: Array, count: int) -> Ints:
    """The rows that a mask or an array of numbers selects from `count` rows."""
    if index.dtype == bool:
        if len(index) != count:
            raise IndexError(
                f"a mask of {len(index):,} booleans does not fit a Ragged of {count:,} rows"
            )
        return np.flatnonzero(index)
    if len(index):
        _require_row(int(index.min()), count)
        _require_row(int(index.max()), count)
    return index.astype(np.int64) % count


def _require_row(row: int, count: int) -> None:
    if not -count <= row < count:
        raise IndexError(f"there is no row {row} in a Ragged of {count:,} rows")


def _padded_by_jax(rows: Ragged, pad: Any, length: int, left: bool) -> Array:
    """Pad with one gather, since JAX can't write in place, or trace a mask that selects items."""
    import jax.numpy as jnp

    values, offsets = jnp.asarray(rows.values), jnp.asarray(rows.offsets, int)
    starts, stops = offsets[:-1, None], offsets[1:, None]
    places = (stops - length if left else starts) + jnp.arange(length)
    with_pad = jnp.concatenate([values, jnp.full((1, *values.shape[1:]), pad, values.dtype)])
    padded: Array = with_pad[jnp.where((starts <= places) & (places < stops), places, len(values))]
    return padded
