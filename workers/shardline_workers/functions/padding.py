"""Tracks padding through users' functions, so that the ops after them don't change it.

Ops skip the padding of a Padded column. But a function sees a column that is padded to a fixed
length as a plain array, and returns one, so the rows' lengths are lost. If an op follows, the
result is therefore compared with a snapshot of the input, and becomes a `Marked` column. That has
one mark for each item, which is an entry along a row's first axis:

- real: ops change it as usual.
- padding: ops skip it.
- doubtful: it may be padding, since the function moved or overwrote the row's padding. An op that
  changes it raises.
- mixed: the function spread padding over it, as `x.T` does. An op that changes a pad value within
  it raises.

`snapshots_of` runs before the function, `marked` after it, and `ProtectPadding` wraps each op.
"""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardline_loader.checks import holds
from shardline_loader.data import (
    Array,
    Column,
    Ints,
    Marked,
    Padded,
    Ragged,
    Scaled,
    as_array,
    item_mask,
    offsets_of,
    take,
)
from shardline_loader.errors import TransformError

from ..chunk import Chunk, Op
from ..features import Fixed
from ..ops import Clip, ColumnOp, Encode, GeometricOp, Reshape, Transpose, require_pad, widened
from .frames import OnFrames
from .outputs import ApplyOutputs, ragged_of
from .views import as_plain

_REAL, _PADDING, _DOUBTFUL, _MIXED = np.arange(4, dtype=np.int8)


class Snapshot(NamedTuple):
    """A column's padding before a function runs, since the function may change it in place."""

    marks: Ragged
    equals_pad: Ragged  # for each item, whether all of its values equal the pad
    pad: Any
    pad_values: Ragged  # for each single value, whether it equals the pad
    item_shape: tuple[int, ...]
    is_mask: bool


def snapshots_of(columns: Mapping[str, Column]) -> dict[str, Snapshot]:
    """A snapshot of each column that a function will see with its padding."""
    found = {}
    for name, column in columns.items():
        if isinstance(column, Padded) and column.length is not None:
            padding = ~item_mask(column.rows.lengths, column.length, column.side)
            column = Marked(as_plain(column), ragged_of(padding * _PADDING), column.pad)
        if isinstance(column, Marked):
            items, pad = _ragged(column.rows), column.pad
            found[name] = Snapshot(
                column.marks,
                Ragged(_equals_pad(items.values, pad), items.offsets),
                pad,
                _pad_values(items, pad),
                items.values.shape[1:],
                _is_mask(items.values),
            )
    return found


def marked(
    result: Column,
    sources: Sequence[str],
    rows: Ints,
    snapshots: Mapping[str, Snapshot],
    given: Container[str],
) -> Column:
    """Add padding marks to a function's result column, if it came from a padded column.

    Row i of `result` came from input row `rows[i]` of the column `sources[i]`. A source that is not
    among the columns `given` to the function is a new column.
    """
    names = [name for name in dict.fromkeys(sources) if name in snapshots]
    if not snapshots or not (
        isinstance(result, Ragged) or (isinstance(result, np.ndarray) and result.ndim > 1)
    ):
        return result
    if not names:
        new = any(source not in given for source in set(sources))
        return _marked_if_copied(result, rows, snapshots) if new else result
    items, pad = _ragged(result), snapshots[names[0]].pad
    marks = np.full(len(items.values), _REAL)
    for name in names:
        found = _marks(items, snapshots[name], rows)
        if repr(snapshots[name].pad) != repr(pad):
            found[found == _PADDING] = _DOUBTFUL
        own = np.repeat([source == name for source in sources], items.lengths)
        marks[own] = found[own]
    return Marked(result, Ragged(marks, items.offsets), pad)


def with_marks(column: Array | Ragged, marks: Sequence[bytes | None], pad: Any) -> Marked:
    """Rebuild a Marked from each row's marks as bytes. In a row without any, all items are real."""
    items = _ragged(column)
    rows = zip(marks, items.lengths.tolist(), strict=True)
    joined = b"".join(_REAL.tobytes() * length if own is None else own for own, length in rows)
    return Marked(column, Ragged(np.frombuffer(joined, np.int8).copy(), items.offsets), pad)


def _marked_if_copied(
    result: Array | Ragged, rows: Ints, snapshots: Mapping[str, Snapshot]
) -> Column:
    """Mark a new column's rows that look like copies, with pad values in the same places."""
    items = _ragged(result)
    sizes = items.lengths * math.prod(items.values.shape[1:])
    for old in snapshots.values():
        alike = (sizes == old.pad_values.lengths[rows]) & _has(old.marks)[rows]
        if not alike.any() or (_is_mask(items.values) and not old.is_mask):
            continue
        now = take(_pad_values(items, old.pad), np.flatnonzero(alike))
        differs = now.values != take(old.pad_values, rows[alike]).values
        alike[np.flatnonzero(alike)] = (_counts(differs, now) == 0) & _has(now)
        if alike.any():
            marks = np.where(_equals_pad(items.values, old.pad), _DOUBTFUL, _MIXED)
            marks[~np.repeat(alike, items.lengths)] = _REAL
            return Marked(result, Ragged(marks, items.offsets), old.pad)
    return result


def _marks(items: Ragged, old: Snapshot, rows: Ints) -> Array:
    """The marks for a result's items. A row keeps its old ones if its pad values didn't move."""
    old_marks, equalled = take(old.marks, rows), take(old.equals_pad, rows)
    equal, same_length = _equals_pad(items.values, old.pad), items.lengths == old_marks.lengths
    now, then = np.repeat(same_length, items.lengths), np.repeat(same_length, old_marks.lengths)
    marks, differs = np.full(len(equal), _REAL), np.zeros(len(equal), bool)
    marks[now], differs[now] = old_marks.values[then], equal[now] != equalled.values[then]
    # Per row: the items that became or stopped being pad values, or all marked ones if resized.
    lost = np.where(same_length, _counts(differs, items), _counts(old_marks.values, old_marks))
    # If the padding has only moved, the items in its old places are real.
    moved = (lost > 0) & (_counts(equal, items) >= _counts(equalled.values, equalled))
    marks[np.repeat(moved, items.lengths) & (marks == _PADDING)] = _REAL
    marks[np.repeat(lost > 0, items.lengths) & (equal | (marks != _REAL))] = _DOUBTFUL
    reshaped = items.values.shape[1:] != old.item_shape
    mixed = _counts(old_marks.values == _MIXED, old_marks) > 0
    spread = mixed | (reshaped & (lost > 0) & _has(old_marks))
    marks[np.repeat(spread, items.lengths) & (marks == _REAL)] = _MIXED
    if mixed.any() and not reshaped:
        had = _counts(old.pad_values.values, old.pad_values)[rows]
        overwritten = mixed & same_length & (_pad_count(items, old.pad) < had)
        marks[np.repeat(overwritten, items.lengths)] = _DOUBTFUL
    return marks


def columns_of(op: Op) -> list[str]:
    """The columns that a built-in op or `outputs=` changes."""
    if isinstance(op, ApplyOutputs):
        return list(op.outputs)
    if not isinstance(op, ColumnOp):
        return []
    return [op.name, *op._boxes, *op._masks] if isinstance(op, GeometricOp) else [op.name]


@dataclass(frozen=True)
class CheckStepPadding(Op):
    """Runs `op`, and raises if it changes a pad value in a Steps column of padded VarLens.

    Such a column doesn't keep its steps' lengths, so any value that equals the pad may be padding.
    """

    op: Op
    pads: Mapping[str, Any]  # by column
    picked: bool  # whether Windows or a clip has made arrays of the steps

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        before = {name: self._pad_count(name, chunk) for name in self.pads}
        chunk = self.op._apply(chunk, stage)
        for name, pad in self.pads.items():
            if len(rows := np.flatnonzero(self._pad_count(name, chunk) < before[name])):
                raise TransformError(
                    f"{chunk.records.place(chunk.origins[rows[0]])}: an op would change what may "
                    f"be padding in the steps of column {name!r}. Change the column in a function, "
                    f"which can leave out the values that equal pad={pad!r}."
                )
        return chunk

    def _pad_count(self, name: str, chunk: Chunk) -> Ints:
        """How many of each row's values equal the pad value."""
        column = chunk.columns.get(name)
        if self.picked and isinstance(column, np.ndarray | Scaled):
            return _pad_count(_ragged(as_plain(column)), self.pads[name])
        if not isinstance(column, Ragged) or column.values.ndim < 2:
            return np.zeros(len(chunk), np.int64)
        return _pad_count(column, self.pads[name])


@dataclass(frozen=True)
class ProtectPadding(Op):
    """Wraps an op that follows a function: removes marked padding, and restores it afterwards."""

    op: Op
    last: bool  # whether no op follows, so that the marks can be dropped

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        used = {n: c for n in columns_of(self.op) if isinstance(c := chunk.columns.get(n), Marked)}
        given: dict[str, Column] = {
            name: column.rows if self._takes_whole_rows(name, column) else _without_padding(column)
            for name, column in used.items()
        }
        chunk = OnFrames(self.op, columns_of(self.op))._apply(chunk.replaced(given), stage)
        if not isinstance(self.op, ApplyOutputs | Clip | Encode):
            chunk = chunk.replaced({n: self._restored(n, c, chunk) for n, c in used.items()})
        if not self.last:
            return chunk
        return chunk.replaced(
            {n: c.rows for n, c in chunk.columns.items() if isinstance(c, Marked)}
        )

    def _takes_whole_rows(self, name: str, column: Marked) -> bool:
        """Whether the op depends on the whole padded row's shape, and so must get the padding."""
        op, rows = self.op, column.rows
        if isinstance(op, ApplyOutputs):
            return isinstance(op.outputs[name], Fixed)
        if isinstance(rows, Ragged):
            return False
        if isinstance(op, GeometricOp) and name == op.name:
            return rows.ndim < 4 or bool(op._boxes)  # the items are not separate images
        return isinstance(op, Reshape | Transpose)

    def _restored(self, name: str, old: Marked, chunk: Chunk) -> Column:
        """The op's result with the padding put back. Raises if it may have changed padding."""
        result, marks = chunk.columns[name], old.marks.values
        if self._takes_whole_rows(name, old):
            return _rearranged(old, as_plain(result))
        assert isinstance(result, Ragged)
        items, padding = widened(result.values), marks == _PADDING
        values = np.empty((len(marks), *items.shape[1:]), items.dtype)
        values[~padding] = items
        if padding.any():
            require_pad(items.dtype, old.pad, self.op)
            values[padding] = old.pad
        was, changed = _ragged(old.rows).values, np.zeros(len(marks), bool)
        doubtful, mixed = marks == _DOUBTFUL, marks == _MIXED
        changed[doubtful] = _differ(was[doubtful], values[doubtful])
        moves_pixels = isinstance(self.op, GeometricOp) and name == self.op.name
        if mixed.any() and was.shape == values.shape and not moves_pixels:
            pads = _equals_pad(was.reshape(-1), old.pad).reshape(was.shape)
            pads[~mixed] = False
            changed[np.nonzero(pads)[0][_differ(was[pads], values[pads])]] = True
        origins = chunk.items(old.marks.lengths).origins[changed].tolist()
        if good := [origin for origin in origins if origin not in chunk.records.faults]:
            raise TransformError(
                f"{chunk.records.place(good[0])}: {self.op!r} would change what may be padding in "
                f"column {name!r}, since an earlier transform has moved, copied or overwritten "
                "it. Put the op first. Or read the column without pad= and length=, and pad "
                f"it last: outputs={{{name!r}: sl.VarLen(..., pad={old.pad!r}, length=...)}}, "
                "with its side= if it has one."
            )
        if isinstance(old.rows, Ragged):
            return Marked(Ragged(values, old.marks.offsets), old.marks, old.pad)
        return Marked(values.reshape(*old.rows.shape[:2], *values.shape[1:]), old.marks, old.pad)


def _rearranged(old: Marked, result: Array | Ragged) -> Column:
    """Mark a result whose items were rearranged: rows that had padding become all doubtful."""
    if isinstance(result, Ragged) or result.ndim < 2:
        return result
    doubtful = _has(old.marks) * _DOUBTFUL
    marks = np.repeat(doubtful[:, None], result.shape[1], 1)
    return Marked(result, ragged_of(marks), old.pad)


def _differ(old: Array, new: Array) -> Array:
    """For each item, whether its least or greatest value changed, beyond a change of dtype."""
    if not old.size:
        return np.zeros(len(old), bool)
    with np.errstate(all="ignore"):
        flat = old.astype(new.dtype).reshape(len(old), -1), new.reshape(len(new), -1)
        was, now = (np.array([each.min(axis=1), each.max(axis=1)], float) for each in flat)
        differ: Array = ~np.isclose(was, now, equal_nan=True).all(axis=0)
    return differ


def _without_padding(column: Marked) -> Ragged:
    kept = column.marks.values != _PADDING
    return Ragged(_ragged(column.rows).values[kept], offsets_of(kept)[column.marks.offsets])


def _equals_pad(items: Array, pad: Any) -> Array:
    """For each item, whether all of its values equal `pad`."""
    if items.dtype == object:
        if isinstance(next(items.flat, None), np.ndarray):
            return np.zeros(len(items), bool)
        equal = items == as_array(pad)
    elif not holds(items.dtype, pad):
        return np.zeros(len(items), bool)
    else:
        equal = np.isnan(items) if pad != pad else items == np.array(pad, items.dtype)
    whole: Array = equal.all(axis=tuple(range(1, items.ndim)))
    return whole


def _pad_values(rows: Ragged, pad: Any) -> Ragged:
    """For each of a row's values, whatever the shape of its items, whether it equals `pad`."""
    equal = _equals_pad(rows.values.reshape(-1), pad)
    return Ragged(equal, rows.offsets * math.prod(rows.values.shape[1:]))


def _pad_count(rows: Ragged, pad: Any) -> Ints:
    equal = _pad_values(rows, pad)
    return _counts(equal.values, equal)


def _is_mask(values: Array) -> bool:
    """Whether the values are all zeros and ones."""
    return values.dtype.kind in "biuf" and bool(((values == 0) | (values == 1)).all())


def _has(flags: Ragged) -> Array:
    """Whether each row has a flag that is not 0."""
    return _counts(flags.values, flags) > 0


def _counts(flags: Array, rows: Ragged) -> Ints:
    """How many of each row's items have a flag that is not 0."""
    return np.diff(offsets_of(flags != 0)[rows.offsets])


def _ragged(rows: Array | Ragged) -> Ragged:
    return rows if isinstance(rows, Ragged) else ragged_of(rows)
