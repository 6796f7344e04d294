"""Hashes strings to buckets, and the specs that do so while they decode.

Where `ops.Hash` is the first transform to use a string feature, the pipeline reads that feature
with one of these specs instead. The values then go from the parser's spans to the hash, and never
become Python objects.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from shardline_loader.data import Array, Column, Ints, Padded, Spans, offsets_of
from shardline_loader.native import _core

from .base import FeatureSpec
from .fixed_varlen import ESCAPED, TEXT, Fixed, VarLen, _Values
from .value_lists import ValueLists


def hash_spans(spans: Spans, buckets: int) -> Ints:
    """Each span's bucket, as `tf.strings.to_hash_bucket_fast` gives it."""
    return _hashes(spans.data, np.column_stack([spans.starts, spans.stops]), [buckets])


def hash_strings(strings: Sequence[bytes | str], buckets: int) -> Ints:
    """Each string's bucket. Text is hashed as UTF-8, with any escaped bytes as they were stored."""
    encoded = [each.encode(errors=ESCAPED) if isinstance(each, str) else each for each in strings]
    offsets = offsets_of(np.fromiter(map(len, encoded), np.int64, len(encoded)))
    data = np.frombuffer(b"".join(encoded), np.uint8)
    return hash_spans(Spans(data, offsets[:-1], offsets[1:]), buckets)


def hash_together(specs: Mapping[str, "HashedFixed"], data: Array, bounds: Ints) -> dict[str, Ints]:
    """Hash columns of one string each, for `ValueLists.hashes`. `bounds` is [rows, columns, 2].

    This goes through the records once. A pass for each column would miss the CPU's cache at every
    value. If any text may be invalid, nothing is returned, and each spec checks its own column.
    """
    if not specs or (any(s._strict for s in specs.values()) and len(_not_utf8(data, bounds))):
        return {}
    hashes = _hashes(data, bounds, [spec.buckets for spec in specs.values()])
    return dict(zip(specs, hashes.T, strict=True))


def _hashes(data: Array, bounds: Array, buckets: list[int]) -> Ints:
    hashes = np.empty(bounds.shape[:-1], np.int64)
    _core.hash_strings(data, np.ascontiguousarray(bounds, np.int64), np.array(buckets), hashes)
    return hashes


def _not_utf8(data: Array, bounds: Array) -> Ints:
    bad = np.empty(bounds.size // 2, np.int64)
    return bad[: _core.find_bad_utf8(data, np.ascontiguousarray(bounds, np.int64), bad)]


def with_hashing(spec: FeatureSpec | None, buckets: int) -> FeatureSpec | None:
    """The spec that gives the hashes of this one's strings, or None if there is no such spec."""
    if not isinstance(spec, Fixed | VarLen) or spec.dtype not in TEXT or isinstance(spec, _Hashed):
        return None
    kind = HashedFixed if isinstance(spec, Fixed) else HashedVarLen
    return kind(**_arguments(spec), buckets=buckets)


def _arguments(spec: Any) -> dict[str, Any]:
    return {each.name: getattr(spec, each.name) for each in fields(spec) if each.name != "buckets"}


class _Hashed(_Values):
    """Gives int64 buckets. Its dtype, default and pad still describe the stored strings."""

    buckets: int

    def __repr__(self) -> str:
        """The spec that the user wrote, since errors suggest changes to that."""
        return repr((Fixed if isinstance(self, Fixed) else VarLen)(**_arguments(self)))

    @property
    def _strict(self) -> bool:
        """Whether a value that is not UTF-8 makes a bad record."""
        return self.dtype == "str" and self.errors != ESCAPED

    def _typed(self, lists: ValueLists) -> Array:
        if lists.hashes is not None:
            return lists.hashes
        if self._strict and len(bad := _not_utf8(lists.records.data, lists.values)):
            self._reject_as_no_text(lists, bad)
        return _hashes(lists.records.data, lists.values, [self.buckets])


@dataclass(frozen=True, repr=False, kw_only=True)
class HashedFixed(_Hashed, Fixed):
    buckets: int

    def _defaults(self) -> Array:
        return hash_strings(super()._defaults().tolist(), self.buckets)


@dataclass(frozen=True, repr=False, kw_only=True)
class HashedVarLen(_Hashed, VarLen):
    buckets: int

    def _decode(self, lists: ValueLists) -> Column:
        if not isinstance(column := super()._decode(lists), Padded):
            return column
        return replace(column, pad=hash_strings([self.pad], self.buckets).item())
