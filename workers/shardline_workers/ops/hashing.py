"""The op that turns strings into bucket numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardline_loader.checks import whole_number
from shardline_loader.data import (
    Array,
    Marked,
    Padded,
    Ragged,
    Scaled,
    Spans,
    objects,
)
from shardline_loader.errors import TransformError

from ..chunk import Chunk
from ..features import hash_spans, hash_strings, holds_sequences
from .base import ManyColumnsOp

_MAX_BUCKETS = 2**63 - 1


@dataclass(frozen=True, repr=False, kw_only=True)
class Hash(ManyColumnsOp):
    """Hashes bytes or text to int64 buckets, as `tf.strings.to_hash_bucket_fast` does.

    A column keeps its name, shape and container. Text is hashed as UTF-8. A feature's `default` and
    `pad` are hashed like any other string.

    Args:
        names: The column to change, or a list of columns.
        buckets: The number of buckets, so the results are from 0 to `buckets - 1`. A list, or a
            dict by name, gives each column its own.

    Example:
        >>> op = ops.Hash("city", buckets=1000)
        >>> dataset = sl.Dataset.from_arrays({"city": ["Oslo", "Lima"]}, transform=op)
        >>> [int(row["city"]) for row in dataset.head()]
        [578, 182]
    """

    buckets: int | Sequence[int] | Mapping[str, int]

    def __post_init__(self) -> None:
        super().__post_init__()
        given, names = self.buckets, self._names
        if isinstance(given, Mapping):
            if given.keys() != set(names):
                raise ValueError(f"buckets= has numbers for {list(given)}, and Hash has {names}")
            given = [given[name] for name in names]
        if np.ndim(given) != 1:
            self._set(buckets=_bucket_count(given))
        elif len(counts := list(map(_bucket_count, given))) == len(names):  # type: ignore[arg-type]
            self._set(buckets=counts)
        else:
            raise ValueError(
                f"buckets= has {len(counts)} number(s) for {len(names)} column(s). "
                "Give one for each column, or a single number for all."
            )

    @property
    def _buckets(self) -> dict[str, int]:
        """Each column's number of buckets."""
        counts = np.broadcast_to(np.asarray(self.buckets), len(self._names)).tolist()
        return dict(zip(self._names, counts, strict=True))

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        return chunk.replaced(
            {
                name: _Hasher(name, buckets, chunk).column(chunk.column(name, self))
                for name, buckets in self._buckets.items()
            }
        )


def _bucket_count(given: Any) -> int:
    if (count := whole_number("buckets", given, 1)) > _MAX_BUCKETS:
        raise ValueError(f"buckets must fit in an int64, unlike {count}")
    return count


@dataclass(frozen=True)
class _Hasher:
    """Hashes the column `name`. The arrays that it is given have a row for each of `chunk`."""

    name: str
    buckets: int
    chunk: Chunk

    def column(self, column: Any) -> Any:
        match column:
            case Spans():
                return hash_spans(column, self.buckets)
            case Padded(rows, pad) | Marked(rows, _, pad):
                hashed = self.column(rows)
                if not isinstance(pad, bytes | str):  # a function made strings of padded numbers
                    return hashed
                return replace(column, rows=hashed, pad=hash_strings([pad], self.buckets).item())
            case Ragged(values=values, offsets=offsets):
                items = replace(self, chunk=self.chunk.items(column.lengths))
                return Ragged(items.column(values), offsets)
        # A function's empty lists may have any dtype.
        if isinstance(column, Scaled) or (column.dtype != object and column.size):
            raise TransformError(
                f"ops.Hash needs bytes or text, but column {self.name!r} holds numbers. Leave it "
                "out of Hash, or turn its values into text in a function first."
            )
        return self._objects(column)

    def _objects(self, values: Array) -> Array:
        items = values.ravel().tolist()
        if holds_sequences(values):
            return objects([self._sequence(*each) for each in enumerate(items)])
        if not all(issubclass(kind, bytes | str) for kind in set(map(type, items))):
            other = next(item for item in items if not isinstance(item, bytes | str))
            raise TransformError(
                f"ops.Hash needs bytes or text, but column {self.name!r} holds {other!r:.80}. "
                "Turn each value into bytes or text in a function first."
            )
        try:
            return hash_strings(items, self.buckets).reshape(values.shape)
        except UnicodeEncodeError:
            width = len(items) // len(values)
            hashes = [self._one(place // width, item) for place, item in enumerate(items)]
            return np.array(hashes, np.int64).reshape(values.shape)

    def _sequence(self, row: int, strings: Any) -> Any:
        """Hash one item that is a list or array of strings, or of further sequences."""
        values = np.array(strings, object, ndmin=1)
        items = Chunk({}, np.full(len(values), self.chunk.origins[row]), self.chunk.records)
        hashes = replace(self, chunk=items)._objects(values)
        return hashes.tolist() if hashes.dtype.hasobject else hashes

    def _one(self, row: int, string: bytes | str) -> int:
        try:
            return int(hash_strings([string], self.buckets)[0])
        except UnicodeEncodeError:
            self.chunk.fail(
                row,
                TransformError,
                f"ops.Hash can't encode {string!a:.80} in column {self.name!r} as UTF-8, since it "
                "has a lone surrogate. Encode it in a function first.",
            )
            return 0
