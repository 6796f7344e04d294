"""Implements `outputs=`, which declares the dtype, shape and padding of the final columns."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from shardline_loader.data import Array, Column, PaddedArrays, Ragged, as_array, objects, unpadded
from shardline_loader.errors import TransformError

from ..chunk import Chunk, Op
from ..features import TEXT, Fixed, Image, Tensor, VarLen
from ..ops import cast, require_pad
from .views import as_plain, holds_arrays

Declaration: TypeAlias = Fixed | VarLen | Tensor | Image
# In an Output, a Tensor holds numbers, and varies on some axis other than the first.
Output: TypeAlias = Fixed | VarLen | Tensor
Outputs: TypeAlias = Mapping[str, Output]


def as_output(spec: Declaration) -> Output:
    """The simplest spec that gives the same batches."""
    if isinstance(spec, Image):
        spec = Tensor(spec.dtype, (*(spec.shape or (None, None)), spec.channels))
    if not isinstance(spec, Tensor):
        return spec
    if spec.dtype == "bfloat16" or (spec.dtype in TEXT and None in spec.shape[1:]):
        raise ValueError(
            f"outputs= can't give sl.{spec!r}. Use a NumPy dtype, or vary only the first size of "
            "bytes and text."
        )
    if None in spec.shape[1:]:
        return spec
    if None in spec.shape:
        return VarLen(spec.dtype, spec.shape[1:], spec.pad)
    return Fixed(spec.dtype, spec.shape)


def any_shape(dtype: str, axes: int) -> Tensor | None:
    """The spec to suggest for arrays that vary, since a few rows can't show which axes don't."""
    try:
        return Tensor(dtype, (None,) * axes) if axes > 1 and dtype not in TEXT else None
    except ValueError:  # no tensor has this dtype
        return None


def ragged_of(column: Array) -> Ragged:
    """Convert an array to a Ragged with rows of equal length. A scalar becomes a row of one."""
    rows = column.reshape(len(column), 1) if column.ndim == 1 else column
    values = rows.reshape(len(rows) * rows.shape[1], *rows.shape[2:])
    return Ragged(values, np.arange(len(rows) + 1) * rows.shape[1])


@dataclass(frozen=True)
class ApplyOutputs(Op):
    """The last stage, which checks, casts and pads the columns as `outputs=` declares."""

    outputs: Outputs

    def __repr__(self) -> str:
        return "outputs="

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        return chunk.replaced({name: self._conform(name, chunk) for name in self.outputs})

    def _conform(self, name: str, chunk: Chunk) -> Column:
        spec, column = self.outputs[name], chunk.column(name, self)
        column = as_plain(column if isinstance(spec, Fixed) else unpadded(column))
        if isinstance(spec, Tensor):
            # The other axes of a Ragged's empty row may depend on the other rows in the chunk.
            ragged = isinstance(column, Ragged)
            given: Iterable[Any] = ([] if ragged and not len(value) else value for value in column)
            arrays = objects([self._array(name, v, chunk, row) for row, v in enumerate(given)])
            return arrays if spec.pad is None else PaddedArrays(arrays, spec.pad, spec.shape)
        if isinstance(spec, Fixed):
            if isinstance(column, Ragged):
                raise self._mismatch(name, "is ragged", chunk)
            return self._typed(name, column, chunk)

        def reject(rows: Array, describe: Callable[[int], str]) -> None:
            for row in rows.tolist():
                chunk.fail(row, TransformError, f"column {name!r} {describe(row)}")

        rows = column if isinstance(column, Ragged) else ragged_of(column)
        if len(values := rows.values):
            if holds_arrays(values) and {np.shape(item) for item in values} == {spec.shape}:
                values = np.stack(list(values))
            values = self._typed(name, values, chunk.items(rows.lengths))
        else:
            values = no_items(spec)
        return spec._fit_to_length(Ragged(values, rows.offsets), reject)

    def _array(self, name: str, value: Any, chunk: Chunk, row: int) -> Array:
        """Check and cast one row of a column that is declared as a Tensor."""
        spec, array = self.outputs[name], as_array(value)
        if array.shape == (0,) and not spec.shape[0]:  # an empty list has no other axes
            return np.empty([size or 0 for size in spec.shape], spec.dtype)
        if array.size and holds_arrays(array):
            if len({np.shape(frame) for frame in array}) > 1:
                raise self._mismatch(name, "holds frames that differ in size", chunk, row)
            array = np.stack(list(array))
        is_complex = np.dtype(spec.dtype).kind == "c"
        if (
            array.dtype.kind not in ("biufc" if is_complex else "biuf")
            or array.ndim != len(spec.shape)
            or any(a not in (None, b) for a, b in zip(spec.shape, array.shape, strict=True))
        ):
            raise self._mismatch(name, f"holds {_described(array.dtype, array.shape)}", chunk, row)
        if is_complex:
            return array.astype(spec.dtype, copy=False)
        alone = Chunk({}, chunk.origins[row : row + 1], chunk.records)
        return cast(array[None], spec.dtype, alone, repr(self))[0, ...]

    def _typed(self, name: str, values: Array, chunk: Chunk) -> Array:
        spec = self.outputs[name]
        if holds_arrays(values):
            raise self._mismatch(name, "holds arrays that may differ in shape", chunk)
        if values.shape[1:] != spec.shape or (values.dtype == object) != (spec.dtype in TEXT):
            raise self._mismatch(name, f"holds {_described(values.dtype, values.shape[1:])}", chunk)
        if spec.dtype not in TEXT:
            return cast(values, spec.dtype, chunk, repr(self))
        for number, item in enumerate(values.flat):
            if not isinstance(item, bytes if spec.dtype == "bytes" else str):
                row = number * len(values) // values.size
                raise self._mismatch(name, f"holds {type(item).__name__}", chunk, row)
        return values

    def _mismatch(self, name: str, found: str, chunk: Chunk, row: int = 0) -> TransformError:
        return TransformError(
            f"{chunk.records.place(chunk.origins[row])}: column {name!r} {found}, but outputs= "
            f"declares {self.outputs[name]!r}. Make them agree."
        )


@dataclass(frozen=True)
class PadTensors(Op):
    """Pads the features that are read as a Tensor with `pad`, which transforms see unpadded.

    A column that the transforms have dropped, or given one size, is left alone.
    """

    specs: Mapping[str, Tensor]
    transformed: bool  # if so, the specs' sizes may no longer hold

    def __repr__(self) -> str:
        return "the transforms' result"

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        padded: dict[str, Column] = {}
        for name, spec in self.specs.items():
            arrays = chunk.columns.get(name)
            if not isinstance(arrays, np.ndarray) or not holds_arrays(arrays):
                continue
            if len({(array.dtype, array.ndim) for array in arrays}) > 1 or not arrays[0].ndim:
                raise TransformError(
                    f"{chunk.records.place(chunk.origins[0])}: the arrays of column {name!r} can't "
                    "be padded into one. Give them one dtype and number of axes."
                )
            require_pad(arrays[0].dtype, spec.pad, self)
            shape = (None,) * arrays[0].ndim if self.transformed else spec.shape
            padded[name] = PaddedArrays(arrays, spec.pad, shape)
        return chunk.replaced(padded)


def _described(dtype: np.dtype, shape: tuple[int, ...]) -> str:
    return f"{'bytes or text' if dtype.hasobject else dtype} of shape {shape}"


def no_items(spec: VarLen) -> Array:
    """An empty array of the spec's dtype and item shape, since an empty list has neither."""
    return np.empty((0, *spec.shape), object if spec.dtype in TEXT else spec.dtype)
