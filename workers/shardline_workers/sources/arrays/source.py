"""The source behind `Dataset.from_arrays`, with one record for each row of the arrays."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from shardline_loader.data import Array, Ragged, object_codec, offsets_of, take
from shardline_loader.errors import Refused
from shardline_loader.shards import Shard
from shardline_loader.tasks import Read, Settings
from shardline_workers.chunk import Chunk
from shardline_workers.features import FeatureSpec, Fixed, VarLen

from ..base import same_sizes
from ..random_access import Table, digest_of
from .columns import Values, owned_columns
from .memory_maps import Mapped

MAX_SENT_BYTES = 2**31


class Arrays(Table):
    """Holds its own copy of each column, except that memory maps stay in their files."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self._columns = owned_columns(columns)
        self._count = len(next(iter(self._columns.values())))
        size = sum(int(sizes.sum()) for sizes in self.record_sizes())
        self.shard = Shard(b"<arrays>", size, "", digest_of(self._contents()), "none")

    def __getstate__(self) -> dict[str, Any]:
        held = [c for c in self._columns.values() if not isinstance(_values(c), Mapped)]
        size = sum(int(np.broadcast_to(_row_bytes(c), self._count).sum()) for c in held)
        if size > MAX_SENT_BYTES:
            raise Refused(
                f"from_arrays holds {size:,} bytes, of which each worker would get a copy, and the "
                f"limit is {MAX_SENT_BYTES:,}. Save the arrays with np.save, and give it "
                "np.load(path, mmap_mode='r')"
            )
        return self.__dict__

    def features(self) -> dict[str, FeatureSpec]:
        return {name: _spec(column) for name, column in self._columns.items()}

    def record_sizes(self) -> Iterable[Array]:
        sizes: Any = sum(map(_row_bytes, self._columns.values()))
        return [sizes] if np.ndim(sizes) and self._count else same_sizes(self._count, sizes)

    def place(self, path: str, record: int, offset: int) -> str:
        return f"row {record:,} of the arrays"

    def chunk(self, task: Read, ranges: Array, settings: Settings) -> Chunk:
        records = self.records(task, ranges)
        # Indexing by numbers copies, so a transform may change its row in place.
        columns = {name: take(column, records.numbers) for name, column in self._columns.items()}
        return Chunk(columns, np.arange(len(records)), records)

    def _contents(self) -> Iterator[Any]:
        """The buffers to hash, so that a saved state is accepted only for the same data."""
        for name, column in sorted(self._columns.items()):
            values = _values(column)
            yield ascii((name, _spec(column), len(values))).encode()
            if isinstance(column, Ragged):
                yield column.offsets
            if isinstance(values, Mapped):
                yield values.sample()
            elif values.dtype == object:
                yield object_codec.encode(values.reshape(-1).tolist())
            else:
                yield values


def _values(column: Values | Ragged) -> Values:
    return column.values if isinstance(column, Ragged) else column


def _spec(column: Values | Ragged) -> FeatureSpec:
    values = _values(column)
    dtype = values.dtype.name
    if isinstance(values, np.ndarray) and dtype == "object":
        dtype = "str" if isinstance(next(values.flat, b""), str) else "bytes"
    return (VarLen if isinstance(column, Ragged) else Fixed)(dtype, values.shape[1:])


def _row_bytes(column: Values | Ragged) -> Any:
    """The size of a row in bytes, or an array of sizes if the rows differ. Never 0."""
    values = _values(column)
    width = math.prod(values.shape[1:])
    sizes: Any = width * values.dtype.itemsize
    if isinstance(values, np.ndarray) and values.dtype == object:
        lengths = np.fromiter(map(len, values.flat), np.int64)
        sizes += lengths.reshape(len(values), width).sum(axis=1)
    if not isinstance(column, Ragged):
        return sizes
    ends = offsets_of(sizes)[column.offsets] if np.ndim(sizes) else column.offsets * sizes
    return np.diff(ends) + 8
