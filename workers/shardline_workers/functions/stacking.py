"""Stacks the results of users' functions into columns again.

A column keeps its container (ragged, padded or an object array) only if the function passed its
values through unchanged. Any other result becomes a plain array, unless `outputs=` declares
otherwise. So a result never depends on which rows happen to share a chunk. Errors may depend on it:
between two transforms, rows that differ in shape or dtype are noticed only if they share a chunk.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from shardline_loader.data import (
    Array,
    Column,
    Ints,
    Padded,
    Ragged,
    as_array,
    concatenate,
    objects,
    offsets_of,
    padded_like,
    take,
)
from shardline_loader.errors import TransformError

from ..chunk import Chunk, Records
from ..features import TEXT, Fixed, Tensor, VarLen
from ..ops import ImageFile, cast
from .frames import is_clip, is_frames, ragged_frames
from .outputs import Output, any_shape, no_items, ragged_of
from .views import Views, as_plain, holds_arrays

_NUMBERS = "biufc"
_DTYPE, _SHAPE = attrgetter("dtype"), attrgetter("shape")


def column_names(
    label: str, results: Sequence[Mapping[str, Any]], origins: Ints, records: Records
) -> list[str]:
    """The results' keys. Raises unless all have the same. `origins` has each one's record."""
    names, first = results[0].keys(), records.place(origins[0])
    if not names or not all(isinstance(name, str) for name in names):
        raise TransformError(
            f"{first}: {label} gives the keys {list(names)}. Return named columns."
        )
    if set(map(len, results)) == {len(names)} == {len(set().union(*results))}:
        return list(names)  # the fast path, without a loop in Python
    for number, result in enumerate(results):
        if result.keys() != names:
            raise TransformError(
                f"{records.place(origins[number])}: {label} gives the columns {list(result)}, but "
                f"{list(names)} for {first}. Return the same ones for every row."
            )
    return list(names)


@dataclass(frozen=True)
class Stacker:
    """Builds the column `name` from a function's results, or raises a TransformError."""

    label: str  # of the function, for errors
    name: str
    spec: Output | None  # from `outputs=`
    final: bool  # whether this is the last transform
    origins: Ints  # for each row, the index of its record in `records`
    records: Records

    def of_rows(self, values: Sequence[Any], views: Views) -> Column:
        """Stack one value for each row. `views` tells which values were passed through."""
        if self.spec is None and (source := self._source(values, views)) is not None:
            if isinstance(source, np.ndarray):
                return objects(values)
            items = np.concatenate(values, dtype=values[0].dtype)  # with its metadata
            rows = Ragged(items, offsets_of(list(map(len, values))))
            return padded_like(source, rows)
        varies = isinstance(self.spec, VarLen | Tensor)
        lists = varies and getattr(values[0], "ndim", 0) > 0
        if not lists and (simple := _of_simple(values)) is not None:
            return simple
        arrays = [self._checked(value, row) for row, value in enumerate(values)]
        if varies and any(map(is_frames, arrays)):
            return self._frames(arrays)
        if isinstance(self.spec, Tensor):
            if all(array.ndim and not array.dtype.hasobject for array in arrays):
                return objects(arrays)
            if all(array.shape == (0,) for array in arrays):
                return self._frames(arrays)
        # Scalars stay scalars until the last stage, as a later function may yet turn one, such as a
        # text, into the declared list.
        if isinstance(self.spec, VarLen) and any(array.ndim for array in arrays):
            return self._ragged(arrays, self.spec)
        alike = self._alike(dict(enumerate(arrays)), 0)
        return np.stack(alike) if alike[0].dtype == object else np.array(alike)

    def of_images(self, values: Sequence[Any], views: Views) -> Column:
        """Like `of_rows`, but the arrays need not share a shape."""
        arrays = [self._checked(value, row) for row, value in enumerate(values)]
        sizes = {array.shape[1:] for array in arrays if is_clip(array)}
        # A declared size is the one after the ops, which the frames need not have yet.
        if isinstance(self.spec, VarLen | Tensor) and sizes - {self.spec.shape}:
            return self._frames(arrays)
        if isinstance(views.source(values[0]), Ragged | Padded) or isinstance(self.spec, VarLen):
            return self.of_rows(values, views)
        # Clips may differ in their frames' size, but only declared ones in their length.
        lengths = {array.shape[:1] for array in arrays} if sizes else ()
        if len({array.shape for array in arrays}) == 1 or len(lengths) > 1:
            return self.of_rows(values, Views())
        return objects(arrays)

    def of_column(self, value: Any) -> Column:
        """Check and copy a column that a Batched function returned."""
        if isinstance(value, Ragged):
            return self._checked_ragged(value)
        boxed = isinstance(value, np.ndarray) and value.dtype == object and value.ndim
        listed = isinstance(value, list | tuple)
        if (isinstance(self.spec, VarLen | Tensor) and (boxed or listed)) or (
            listed and _differ_in_shape(value)  # to raise the error that suggests a declaration
        ):
            self._require_count(len(value))
            # The function may reuse its arrays, and only an object array would not copy them.
            rows = [row.copy() if isinstance(row, np.ndarray) else row for row in value]
            return self.of_rows(rows, Views())
        array = self._checked(value, 0).copy()
        self._require_count(len(array) if array.ndim else None)
        if isinstance(self.spec, Tensor) and array.ndim > 1:
            return self.of_rows(list(array), Views())
        return ragged_of(array) if isinstance(self.spec, VarLen) and array.ndim > 1 else array

    def of_parts(self, parts: Sequence[Column]) -> Column:
        """Concatenate the columns of several Batched calls. If they differ, stack them by row."""
        if len(set(map(_signature, parts))) > 1:
            views = Views()
            return self.of_rows([value for part in parts for value in views.values(part)], views)
        joined: Column = concatenate(list(map(as_plain, parts)))
        return padded_like(parts[0], joined) if isinstance(joined, Ragged) else joined

    def _error(self, row: int, problem: str) -> TransformError:
        place = self.records.place(self.origins[row])
        return TransformError(f"{place}: {self.label} gives column {self.name!r} {problem}.")

    def _source(self, values: Sequence[Any], views: Views) -> Column | None:
        """The column that all these values were passed through from, if any."""
        if not views.has_sources:
            return None
        first = views.source(values[0])
        for row, value in enumerate(values):
            if (other := views.source(value)) is first:
                continue
            if first is None or other is None or _signature(first) != _signature(other):
                passed = value if first is None else values[0]
                spec: Output | None = VarLen(_dtype_name([passed]), passed.shape[1:])
                if is_frames(passed) or isinstance(views.source(passed), np.ndarray):
                    spec = _varying_spec([passed]) or spec
                raise self._error(
                    row,
                    f"in another container than for {self.records.place(self.origins[0])}, since "
                    f"it changes only some rows. Declare it: {self._declaration(spec)}",
                )
        return first

    def _checked(self, value: Any, row: int) -> Array:
        return checked_array(value, partial(self._error, row))

    def _checked_ragged(self, rows: Ragged) -> Column:
        copy = checked_ragged(rows, partial(self._error, 0))
        self._require_count(len(copy))
        return copy

    def _require_count(self, count: int | None) -> None:
        if count != len(self.origins):
            found = "a single value" if count is None else f"{count:,} rows"
            raise self._error(
                0,
                f"{found} for {len(self.origins):,} rows. Return a value for each; only sl.Filter "
                "and sl.FlatMap change their number",
            )

    def _frames(self, arrays: Sequence[Array]) -> Ragged:
        for row, array in enumerate(arrays):
            if not is_clip(array) and array.shape[:1] != (0,):
                raise self._error(
                    row, f"as {_described(array)}, but as frames for other rows. Make them alike"
                )
        return ragged_frames(arrays)

    def _ragged(self, arrays: Sequence[Array], spec: VarLen) -> Ragged:
        arrays = list(map(np.atleast_1d, arrays))
        filled = {row: array for row, array in enumerate(arrays) if len(array)}
        for row, array in filled.items():
            if array.shape[1:] != spec.shape:
                wider = array.ndim == len(spec.shape) + 1 and any_shape(spec.dtype, array.ndim)
                raise self._error(
                    row,
                    f"items of shape {array.shape[1:]}, but outputs= declares {spec!r}, or Pack or "
                    "Windows assumes that. Make them agree, as with "
                    f"sl.{VarLen(spec.dtype, tuple(n or 1 for n in array.shape[1:]))!r}"
                    + (f", or declare it: {self._declaration(wider)}" if wider else ""),
                )
        values = np.concatenate(self._alike(filled, 1)) if filled else no_items(spec)
        return Ragged(values, offsets_of(list(map(len, arrays))))

    def _alike(self, arrays: Mapping[int, Array], axes: int) -> list[Array]:
        """Check that the shapes agree after the first `axes` axes, and undeclared dtypes too.

        `arrays` is by row. Dtypes that differ are cast to the declared one.
        """
        first = next(iter(arrays.values()))
        dtype, shape, mixed = first.dtype, first.shape[axes:], False
        for row, array in arrays.items():
            if array.shape[axes:] != shape:
                raise self._mismatch(row, arrays)
            if array.dtype != dtype:
                # Before a later transform, a common dtype would depend on the row's neighbours.
                if self.spec is None or not self.final or dtype.hasobject or array.dtype.hasobject:
                    raise self._mismatch(row, arrays)
                mixed = True
        if not (mixed and self.spec and self.spec.dtype not in TEXT):
            return list(arrays.values())
        # A dtype common to them all could round one row's integers because of another's floats.
        return [
            cast(array[None], self.spec.dtype, self._single_row_chunk(row), "outputs=")[0, ...]
            for row, array in arrays.items()
        ]

    def _single_row_chunk(self, row: int) -> Chunk:
        return Chunk({}, self.origins[row : row + 1], self.records)

    def _mismatch(self, row: int, arrays: Mapping[int, Array]) -> TransformError:
        array, (first_row, first) = arrays[row], next(iter(arrays.items()))
        spec = None if self.spec else _common_spec(list(arrays.values()))
        return self._error(
            row,
            f"as {_described(array)}, but as {_described(first)} for "
            f"{self.records.place(self.origins[first_row])}. Make them alike"
            + (f", or declare it: {self._declaration(spec)}" if spec else ""),
        )

    def _declaration(self, spec: Output | None) -> str:
        later = "" if self.final else ", but with any dtype or axes that later transforms give it"
        return f"outputs={{{self.name!r}: sl.{spec!r}}}{later}"


def checked_array(value: Any, error: Callable[[str], TransformError]) -> Array:
    """Convert the value to an array that a column can hold, or raise `error(the problem)`."""
    try:
        array = value if type(value) is np.ndarray else as_array(value)
        if array.dtype.kind in _NUMBERS:
            native = array.dtype.isnative
            return array if native else array.astype(array.dtype.newbyteorder("="))
        array = as_array(array)
        if array.dtype == object:
            return objects(list(map(_boxed, array.flat))).reshape(array.shape)
    except (TypeError, ValueError, RuntimeError):
        pass
    if isinstance(value, Mapping):
        raise error("a dict. Make each of its values a column, as in 'outer/inner'")
    found = "None" if value is None else f"this {type(value).__name__}"
    raise error(
        f"a value that can't be batched. In place of {found}, return numbers, bytes or text, "
        "or a regular array of one of these; outputs= declares rows of different lengths"
    )


def checked_ragged(rows: Ragged, error: Callable[[str], TransformError]) -> Ragged:
    """Like `checked_array`. The result is a copy, whose offsets start at 0."""
    values, offsets = checked_array(rows.values, error), checked_array(rows.offsets, error)
    if not (
        values.ndim
        and offsets.ndim == 1
        and offsets.size
        and offsets.dtype.kind in "iu"
        and (np.diff(offsets.astype(np.int64), prepend=0, append=len(values)) >= 0).all()
    ):
        raise error("wrong offsets. They must be whole, in order and within `values`")
    copy: Ragged = take(Ragged(values, offsets.astype(np.int64)), np.arange(len(offsets) - 1))
    return copy


def _of_simple(values: Sequence[Any]) -> Array | None:
    """The fast path: stack values of one type, dtype and shape. Otherwise return None."""
    if len(types := set(map(type, values))) > 1:
        return None
    if types in ({bytes}, {ImageFile}) or (types == {str} and all(map(str.isascii, values))):
        return objects(values)
    if types == {int}:
        return (
            np.array(values, np.int64) if -(2**63) <= min(values) <= max(values) < 2**63 else None
        )
    if types == {np.ndarray}:
        alike = len(set(map(_DTYPE, values))) == len(set(map(_SHAPE, values))) == 1
        plain = values[0].dtype.kind in _NUMBERS and values[0].dtype.isnative
        return np.array(values) if alike and plain else None
    if isinstance(values[0], np.generic | float | bool):
        array = np.array(values)
        return array if array.dtype.kind in _NUMBERS else None
    return None


def _boxed(item: Any) -> bytes | str | Array:
    """Convert an object array's item to plain bytes, str or ndarray, which can be packed.

    An ImageFile stays one, since `sl.save` needs its spec.
    """
    if type(item) is np.ndarray and item.dtype.kind in _NUMBERS and item.dtype.isnative:
        return item
    if isinstance(item, str):
        return str.encode(item, errors="surrogatepass").decode(errors="surrogatepass")
    if isinstance(item, bytes):
        return item if type(item) in (bytes, ImageFile) else memoryview(item).tobytes()
    raise TypeError(item)


def _signature(column: Column) -> tuple[Any, ...]:
    """A value that is equal for columns that can be concatenated."""
    seen = as_plain(column)
    values = seen.values if isinstance(seen, Ragged) else seen
    padding = (repr(column.pad), column.side) if isinstance(column, Padded) else None
    return type(column), padding, holds_arrays(seen), values.dtype, values.shape[1:]


def _dtype_name(arrays: Sequence[Array]) -> str:
    if arrays[0].dtype == object:
        return "str" if isinstance(next(arrays[0].flat, b""), str) else "bytes"
    return np.result_type(*{array.dtype for array in arrays}).name


def _described(array: Array) -> str:
    if is_frames(array):
        return f"{len(array):,} frames"
    return f"{_dtype_name([array])} of shape {array.shape}"


def _differ_in_shape(values: Sequence[Any]) -> bool:
    return len({value.shape for value in values if isinstance(value, np.ndarray)}) > 1


def _common_spec(arrays: Sequence[Array]) -> Output | None:
    """The `outputs=` spec that would accept all the arrays, if there is one."""
    filled = [array for array in arrays if array.size]
    if len({(array.dtype == object, array.ndim) for array in filled}) != 1:
        return None
    first, dtype = filled[0], _dtype_name(filled)
    items = {array.shape[1:] for array in arrays if array.shape[:1] != (0,)}
    if len(items) > 1 or is_frames(first) or dtype.startswith("complex"):
        return _varying_spec(filled)
    if len({array.shape for array in arrays}) == 1:
        return Fixed(dtype, first.shape)
    # Images whose heights differ may only happen to have one width.
    return (first.ndim > 2 and _varying_spec(filled)) or VarLen(dtype, first.shape[1:])


def _varying_spec(arrays: Sequence[Array]) -> Tensor | None:
    if is_frames(arrays[0]):
        return any_shape(arrays[0][0].dtype.name, arrays[0][0].ndim + 1)
    return any_shape(_dtype_name(arrays), arrays[0].ndim)
