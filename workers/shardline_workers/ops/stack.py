"""The op that makes one array of several columns."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shardline_loader.checks import number_dtype
from shardline_loader.data import Array, Marked, Padded, Scaled, contiguous_rows
from shardline_loader.errors import TransformError
from shardline_loader.native import _core

from ..chunk import Chunk
from ..features import holds_sequences
from .base import ManyColumnsOp
from .values import cast


@dataclass(frozen=True, repr=False)
class Stack(ManyColumnsOp):
    """Replaces columns of one shape with a single array `[batch, columns, *shape]`.

    Args:
        names: The columns, in the order that the array has them.
        into: The new column's name.
        dtype: The dtype to convert each column to, as `Cast` does. By default, it is the smallest
            that holds all values of the columns' dtypes exactly. If there is none, as for int64
            with floats, the op raises.

    Example:
        >>> columns = {"age": [31.0], "height": [1.75], "label": [1]}
        >>> row = sl.Dataset.from_arrays(columns, transform=ops.Stack(["age", "height"])).head(1)[0]
        >>> list(row), row["dense"].tolist()
        (['label', 'dense'], [31.0, 1.75])
    """

    into: str = "dense"
    _: KW_ONLY
    dtype: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.into, str):
            raise TypeError(f"into= takes the new column's name, not {self.into!r:.80}")
        if self.dtype is not None:
            self._set(dtype=np.dtype(number_dtype(self.dtype)).name)

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        arrays = {name: self._array(name, chunk) for name in self._names}
        kept = {name: column for name, column in chunk.columns.items() if name not in arrays}
        if self.into in kept:
            raise TransformError(
                f"ops.Stack adds a column {self.into!r}, and the rows have one. Set another into=."
            )
        shapes = {array.shape[1:]: name for name, array in reversed(arrays.items())}
        if len(shapes) > 1:
            raise TransformError(
                f"ops.Stack needs columns of one shape, but {_listed(shapes)}. Use ops.Reshape "
                "first, or stack them separately."
            )
        dtype = self._dtype({array.dtype: name for name, array in reversed(arrays.items())})
        typed = [
            array if array.dtype == dtype else cast(array, dtype.name, chunk, f"stacking {name!r}")
            for name, array in arrays.items()
        ]
        return Chunk(kept | {self.into: _stacked(typed)}, chunk.origins, chunk.records)

    def _array(self, name: str, chunk: Chunk) -> Array:
        match column := chunk.column(name, self):
            case Marked():
                column = column.rows
            case Scaled():
                column = column.widened()
            case Padded(length=int()):
                column = column.to_array()
        if not isinstance(column, np.ndarray) or holds_sequences(column):
            raise TransformError(
                f"ops.Stack needs rows of one size, but those of column {name!r} vary. Leave it "
                "out, or give it one size first, as sl.VarLen(..., pad=, length=) does."
            )
        return column

    def _dtype(self, dtypes: Mapping[np.dtype, str]) -> np.dtype:
        """The result's dtype. `dtypes` names a column of each."""
        text = dtypes.get(np.dtype(object))
        if text is not None and (len(dtypes) > 1 or self.dtype):
            raise TransformError(
                f"ops.Stack can't make numbers of column {text!r}, which holds bytes or text. "
                "Use ops.Hash on it first, or leave it out."
            )
        if self.dtype:
            return np.dtype(str(self.dtype))
        common = np.result_type(*dtypes)
        # NumPy gives float64 for these, which rounds integers above 2**53.
        if common.kind == "f" and any(each.kind in "iu" and each.itemsize == 8 for each in dtypes):
            raise TransformError(
                f"ops.Stack finds no dtype that holds all its columns exactly: {_listed(dtypes)}. "
                "Choose one, as in dtype='float32', or stack them separately."
            )
        return common


def _listed(names: Mapping[Any, str]) -> str:
    """Describe the shapes or dtypes that differ, with a column of each."""
    return " and ".join(f"{name!r} has {own}" for own, name in reversed(list(names.items())))


def _stacked(arrays: list[Array]) -> Array:
    first = arrays[0]
    if first.dtype.hasobject:
        return np.stack(arrays, axis=1)
    out = np.empty((len(first), len(arrays), *first.shape[1:]), first.dtype)
    size = first[:1].nbytes
    fields = [(contiguous_rows(array), n * size, size) for n, array in enumerate(arrays)]
    _core.pack_fields(out, size * len(arrays), len(out), fields)
    return out
