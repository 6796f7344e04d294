"""The op that makes a row of each step of an episode."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from typing import Any, Self

import numpy as np

from shardline_loader.checks import whole_number
from shardline_loader.data import (
    Array,
    Column,
    Ints,
    Marked,
    Padded,
    Picked,
    Ragged,
    Spans,
    objects,
    runs,
    take,
)
from shardline_loader.errors import TransformError

from ..chunk import Chunk
from ..features import EncodedImages, FeatureSpec, Steps
from ..functions import as_plain
from ..ops import steps_of
from .row_maker import RowMaker, made_chunk

_MAX_OFFSETS, _FARTHEST = 2**16, 2**31
_WORTH_SHARING = 1024  # bytes of a row's column; fewer are copied into each row


@dataclass(frozen=True, repr=False)
class Windows(RowMaker):
    """A transform that makes one row for each step of an episode, with the steps around it.

    Each named column gets the steps at its offsets, and a boolean column "NAME/valid". Offsets past
    either end give the first or last step, and are not valid. Every other `Steps` column gives the
    step's own value, and the episode's other columns are repeated.

    The rows are counted once before the first batch, so the loader keeps `len()`, even steps and
    resuming at any world size. Frames wait in the shuffle buffer once, encoded. A function that
    follows runs after the shuffle. After a function, `Windows` has the limits of `FlatMap`.

    Args:
        offsets: A dict of column names to offsets from the row's step, such as `[-1, 0]` or
            `range(16)`. One number in place of a list gives that step, without an axis for it.
        where: A boolean column of the steps that get a row. Windows still reach the other steps.

    Example:
        >>> episodes = {"action": sl.Ragged(np.array([1, 2, 3]), np.array([0, 3]))}
        >>> dataset = sl.Dataset.from_arrays(episodes, transform=sl.Windows({"action": [0, 1]}))
        >>> [(row["action"].tolist(), row["action/valid"].tolist()) for row in dataset.head()]
        [([1, 2], [True, True]), ([2, 3], [True, True]), ([3, 3], [True, False])]
    """

    offsets: Mapping[str, Any]
    _: KW_ONLY
    where: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.offsets, Mapping) or not all(
            isinstance(name, str) for name in self.offsets
        ):
            raise TypeError(
                "Windows takes a dict of column names to offsets, such as {'image': [-1, 0]}, "
                f"not {self.offsets!r:.80}"
            )
        if not isinstance(self.where, str | None):
            raise TypeError(f"where= takes a column's name, not {self.where!r:.80}")
        self._set(offsets={name: _offsets(name, own) for name, own in self.offsets.items()})
        self._set(_steps=[])

    @property
    def _names(self) -> list[str]:
        steps: list[str] = vars(self)["_steps"]
        return list(dict.fromkeys([*self.offsets, *filter(None, [self.where]), *steps]))

    @property
    def _settings(self) -> str:
        return f"Windows(where={self.where!r})"

    def _for_features(self, features: Mapping[str, FeatureSpec]) -> Self:
        bound = copy.copy(self)
        bound._set(_steps=[name for name, spec in features.items() if isinstance(spec, Steps)])
        return bound

    def _made(self, chunk: Chunk) -> Ints:
        chunk, _, episodes, _ = self._chosen(chunk)
        records = chunk.records
        return np.bincount(records.range_of[chunk.origins[episodes]], minlength=len(records.ranges))

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        chunk, lengths, episodes, steps = self._chosen(chunk)
        if not len(made := made_chunk(chunk, episodes)):
            return made
        index_bytes = 8 * sum(map(np.size, self.offsets.values()))
        self._require_room(chunk.records, len(made), index_bytes, "Use fewer offsets")
        by_step, columns = self._step_columns(chunk), dict[str, Column]()
        for name, column in chunk.columns.items():
            if name not in by_step:
                columns[name] = _repeated(column, episodes)
                continue
            offsets = np.array(self.offsets.get(name, 0))
            per_row = (slice(None), *[None] * offsets.ndim)
            wanted = steps[per_row] + offsets
            clamped = np.clip(wanted, 0, lengths[episodes][per_row] - 1)
            items, index = by_step[name]
            columns[name] = _picked(items, index.values[index.offsets[episodes][per_row] + clamped])
            if name in self.offsets:
                if (valid := f"{name}/valid") in chunk.columns:
                    raise TransformError(f"Windows adds a column {valid!r}, and the rows have one.")
                columns[valid] = clamped == wanted
        return made.replaced(columns)

    def _step_columns(self, chunk: Chunk) -> dict[str, tuple[Any, Any]]:
        named = [*self.offsets, self.where]
        names = [name for name in self._names if name in named or name in chunk.columns]
        if not names:
            raise TransformError(
                f"{self!r} finds no steps. Name a column of them, or use sl.Steps."
            )
        return {name: steps_of(chunk, name, self) for name in names}

    def _chosen(self, chunk: Chunk) -> tuple[Chunk, Ints, Ints, Ints]:
        """The good and wanted episodes and their lengths, and each row's episode and step."""
        if len(chunk := chunk.only_wanted().without_faults()):
            self._reject_uneven(chunk)
        if not len(chunk := chunk.without_faults()):
            return chunk, chunk.origins, chunk.origins, chunk.origins
        by_step = self._step_columns(chunk)
        lengths = next(iter(by_step.values()))[1].lengths.astype(np.int64)
        episodes = np.repeat(np.arange(len(chunk)), lengths)
        steps = runs(np.zeros_like(lengths), lengths)
        if self.where is None:
            return chunk, lengths, episodes, steps
        flags, index = by_step[self.where]
        if (
            not isinstance(flags, np.ndarray)
            or flags.dtype.kind not in "biu"
            or flags.size != len(flags)
        ):
            raise TransformError(
                f"{self!r} needs one boolean for each step in column {self.where!r}. "
                "Read it as sl.Steps(sl.Fixed('bool'))."
            )
        kept = flags.reshape(-1)[index.values] != 0
        return chunk, lengths, episodes[kept], steps[kept]

    def _reject_uneven(self, chunk: Chunk) -> None:
        (first, (_, index)), *others = self._step_columns(chunk).items()
        lengths = index.lengths
        for name, (_, other) in others:
            for row in np.flatnonzero(other.lengths != lengths).tolist():
                chunk.fail(
                    row,
                    TransformError,
                    f"{first!r} has {lengths[row]:,} steps and {name!r} has "
                    f"{other.lengths[row]:,}. Check their keys and shapes, or leave one out.",
                )


def _offsets(name: str, given: Any) -> int | list[int]:
    def checked(offset: Any) -> int:
        return max(
            -_FARTHEST, min(whole_number(f"an offset of {name!r}", offset, -(2**63)), _FARTHEST)
        )

    if not isinstance(given, Iterable):
        return checked(given)
    if not 0 < len(offsets := list(islice(given, _MAX_OFFSETS + 1))) <= _MAX_OFFSETS:
        raise ValueError(f"{name!r} needs from 1 to {_MAX_OFFSETS:,} offsets")
    return list(map(checked, offsets))


def _repeated(column: Column, episodes: Ints) -> Column:
    """An episode's own column, for each of its rows."""
    if isinstance(column, EncodedImages):
        return Picked(column, episodes)
    if isinstance(column, Ragged | Padded):
        rows = column.rows if isinstance(column, Padded) else column
        if not rows.values.dtype.hasobject:
            return Picked(objects(list(rows)), episodes, take(column, episodes[:0]))
    elif not isinstance(column, Marked):
        return _picked(as_plain(column), episodes)
    repeated: Column = take(column, episodes)
    return repeated


def _picked(items: Any, index: Array) -> Column:
    """The items at `index`. Unless they are small, the rows share them until a later stage."""
    if isinstance(items, Spans) or (items.dtype.hasobject and items.ndim == 1):
        return Picked(items, index)
    row_bytes = items.itemsize * math.prod(items.shape[1:] + index.shape[1:])
    shared = row_bytes >= _WORTH_SHARING and not items.dtype.hasobject
    return Picked(items, index) if shared else items[index]
