"""The Steps spec, for a SequenceExample's feature lists and for RLDS episodes.

Steps are stored in one of two forms: *listed*, as a feature list with one Feature per step, or
*flat*, as one list of all the steps' values. Either way, each step becomes a row for the inner spec
to decode, and the results are grouped by record again.
"""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from shardline_loader.checks import feature_key
from shardline_loader.data import (
    Array,
    Column,
    Ints,
    Padded,
    Picked,
    Ragged,
    concatenate,
    offsets_of,
    runs,
    take,
)

from ..chunk import Op
from ..parsing import ABSENT, IN_STEPS, KIND_DTYPES, MALFORMED, UNSET, native_parser, value_bytes
from ..printed_as_code import PrintedAsCode
from . import nested
from .audio import Audio
from .base import FeatureSpec
from .fixed_varlen import Fixed, VarLen, arrays_as_items
from .frames import Resolve, all_frames
from .image import EncodedImages, Image
from .raw import Raw
from .sizes import declared_bytes
from .tensor import Tensor
from .value_lists import ValueLists


@dataclass(frozen=True, repr=False)
class Steps(PrintedAsCode, FeatureSpec):
    """Reads a sequence, with one value of `spec` for each step. A batch is a Ragged.

    The steps come from a SequenceExample's feature list, or else from an Example's flat list cut
    into equal parts, as RLDS stores episodes. A missing key gives no steps. Steps that differ in
    size come as an object array of arrays.

    Args:
        spec: How to read one step: a Fixed, VarLen, Raw, Image, Audio or Tensor. Another Steps
            reads sequences within sequences, as TFDS stores them.
        key: The record's key to read. Defaults to the key of `spec`, or else the column's name.

    Example:
        >>> with sl.Writer("data") as writer:
        ...     writer.write({"action": [1, 2, 3, 4, 5, 6]})
        >>> dataset = sl.Dataset("data", {"action": sl.Steps(sl.Fixed("int64", 2))})
        >>> dataset.head(1)[0]["action"].tolist()
        [[1, 2], [3, 4], [5, 6]]
    """

    spec: Any
    _: KW_ONLY
    key: str | None = None

    _width = None  # a spec's width is its number of values per row; None means that it varies

    def __post_init__(self) -> None:
        spec, key = self.spec, feature_key(self.key)
        if not isinstance(spec, Fixed | VarLen | Raw | Image | Audio | Tensor | Steps):
            raise TypeError(f"Steps takes a feature spec, such as Fixed or Image, not {spec!r}")
        if isinstance(spec, VarLen) and spec.pad is not None and spec.length is None:
            raise ValueError("within Steps, a VarLen with pad= needs a length")
        if isinstance(spec, Tensor) and spec.pad is not None:
            raise ValueError("within Steps, a Tensor can't have pad=")
        if key is not None and spec.key not in (None, key):
            raise ValueError(f"Steps has key={key!r}, and its spec key={spec.key!r}. Give one.")
        self._set(spec=replace(spec, key=None), key=spec.key if key is None else key)

    def __repr__(self) -> str:
        return super().__repr__().replace("(", "(sl.", 1)

    @property
    def _kind(self) -> int:
        return int(self.spec._kind)

    @property
    def _levels(self) -> int:
        return 1 + (self.spec._levels if isinstance(self.spec, Steps) else 0)

    def _key(self, name: str) -> str:
        key = innermost(self)._key(super()._key(name))
        return key + nested.FLAT_VALUES if self._levels > 1 else key

    def _other_keys(self, name: str) -> list[str]:
        keys = innermost(self)._other_keys(super()._key(name))
        return [key + nested.FLAT_VALUES for key in keys] if self._levels > 1 else keys

    def _check(self, lists: ValueLists) -> None:
        """Do nothing: `_decode` checks the records, once it knows which form each one uses."""

    def _decode(self, lists: ValueLists) -> Column:
        if self._levels > 1:
            items = Steps(innermost(self))._decode(lists)
            items = all_frames(items, lists.chunk) if isinstance(items, Picked) else items
            assert isinstance(items, Ragged)
            return nested.grouped(items, lists, self._levels)
        lengths, counts, values = self._steps(lists)
        rows = np.repeat(np.arange(len(lengths)), lengths)
        offsets, width = values.offsets, self.spec._width
        siblings = {
            name: replace(other.spec, key=other.key)
            for name, other in lists.siblings.items()
            if isinstance(other, Steps)
        }
        steps = ValueLists(
            lists.chunk.items(lengths),
            take(lists.records, rows),
            lists.name,
            lists.key,
            lists.kind,
            counts,
            values.values if width is None else dense(lists, values, width),
            offsets if width is None else None,
            siblings,
            stepwise=True,
        )
        return by_record(self.spec._decode(steps), offsets_of(lengths))

    def _deferred_op(self, name: str) -> Op | None:
        return Resolve(name) if isinstance(self.spec, Image) else None

    def _steps(self, lists: ValueLists) -> tuple[Array, Array, Ragged]:
        """Each record's number of steps (0 if it is bad), and each step's count and values."""
        found, spans = native_parser.find_steps(lists.records, lists.key)
        listed = np.maximum(found, 0).astype(np.int64)
        counts, values = native_parser.parse_steps(spans, self._kind)
        lists.reject_malformed(np.flatnonzero(lists.counts == MALFORMED), "Example")
        lists.reject_malformed(np.flatnonzero(found == MALFORMED), "SequenceExample")
        self._check_listed(lists, offsets_of(listed), counts)
        lengths = listed + self._flat_lengths(lists, found)
        step_bytes = 0 if self._deferred_op(lists.name) else declared_bytes(self.spec)
        sizes = lengths * float(step_bytes)
        for row in np.flatnonzero(sizes > lists.chunk.records.settings.max_record_bytes).tolist():
            lists.try_reserve(row, int(sizes[row]))
        lengths[np.isin(lists.chunk.origins, list(lists.chunk.records.faults))] = 0
        lists.chunk.records.reserve(lists.key, int(lengths.sum()) * step_bytes)
        if (lengths == listed).all():
            return lengths, counts, values
        assert lists.offsets is not None
        # The steps of both forms are runs in one array: the listed values, then the flat ones.
        in_list, width = np.repeat(found >= 0, lengths), self.spec._width or 0
        kept = runs(offsets_of(listed)[:-1], np.where(found >= 0, lengths, 0))
        step_counts = np.full(len(in_list), width, np.int32)
        step_counts[in_list] = counts[kept]
        offsets = offsets_of(np.maximum(step_counts, 0))
        if not len(kept) and offsets[-1] == len(lists.values):
            return lengths, step_counts, Ragged(lists.values, offsets)
        starts = np.repeat(len(values.values) + lists.offsets[:-1], lengths)
        starts += width * runs(np.zeros_like(lengths), lengths)
        starts[in_list] = values.offsets[kept]
        both = concatenate([values.values, lists.values])
        return lengths, step_counts, Ragged(both[runs(starts, np.diff(offsets))], offsets)

    def _check_listed(self, lists: ValueLists, offsets: Array, counts: Array) -> None:
        """Reject the records whose feature list has a malformed step, or one of another kind."""

        def rows_of(steps: Array) -> Array:
            return np.unique(np.searchsorted(offsets, np.flatnonzero(steps), "right") - 1)

        def describe(row: int) -> str:
            own = counts[offsets[row] : offsets[row + 1]]
            step = int(np.argmax(own < UNSET))
            held = lists.other_kind(UNSET - own[step])
            return f"at step {step:,} {held} Use {lists.suggest_steps_spec(row)}."

        lists.reject_malformed(rows_of(counts == MALFORMED), "SequenceExample")
        lists.reject(rows_of(counts < UNSET), describe)

    def _flat_lengths(self, lists: ValueLists, found: Array) -> Array:
        """The numbers of steps in the records that have no feature list of this key."""
        counts, width = np.where(found < 0, lists.counts, 0), self.spec._width
        wrong_kind = (counts < UNSET) & (counts != IN_STEPS)
        held = np.maximum(counts, 0)
        unfit = (held > 0) & ((found != ABSENT) | (held % width > 0 if width else True))

        def describe(row: int) -> str:
            kind = UNSET - counts[row] if wrong_kind[row] else self._kind
            if found[row] != ABSENT or not width:
                where = "in the context" if found[row] != ABSENT else "a flat list"
                return f"is {where}, not a feature list. Use {lists.suggest_spec(row, kind)}."
            single = lists.code(repr(Fixed(KIND_DTYPES[kind])), True)
            if wrong_kind[row]:
                return f"{lists.other_kind(kind)} Use {single}."
            return (
                f"has {counts[row]:,} values, which are no whole number of steps of the shape "
                f"{self.spec.shape}. Correct the shape, or use {single}."
            )

        lists.reject(np.flatnonzero(wrong_kind | unfit), describe)
        return held // width if width else np.zeros_like(held)


def innermost(spec: FeatureSpec) -> FeatureSpec:
    """The spec itself, or for Steps, that of the innermost steps."""
    return innermost(spec.spec) if isinstance(spec, Steps) else spec


def by_record(steps: Column, offsets: Ints) -> Picked | Ragged:
    """Group a column that has a row for each step."""
    if isinstance(steps, EncodedImages):
        return Picked(steps, Ragged(np.arange(len(steps)), offsets))
    return Ragged(_one_array(steps), offsets)


def dense(lists: ValueLists, rows: Ragged, width: int) -> Array:
    """Lay out exactly `width` values per row, as the parser does. Rows of other lengths get 0."""
    if (whole := rows.lengths == width).all():
        return rows.values
    value = rows.values.shape[1:]
    lists.chunk.records.reserve(lists.key, len(rows) * width * value_bytes(lists.kind))
    values = np.zeros((len(rows), width, *value), rows.values.dtype)
    values[whole] = take(rows, np.flatnonzero(whole)).values.reshape(-1, width, *value)
    return values.reshape(-1, *value)


def _one_array(column: Column) -> Array:
    """Convert the inner spec's column to a plain array, which is all that a Ragged can hold."""
    match column:
        case Padded():
            return column.to_array()
        case Ragged():
            return arrays_as_items(list(column))
    assert isinstance(column, np.ndarray)
    return np.ascontiguousarray(column)
