"""Has pyarrow decode row groups in batches of a bounded size.

A footer gives only the encoded sizes, and a long string that many rows repeat is encoded once. So
the batches start small, and each one's size gives the number of rows in the next.
"""

from collections.abc import Iterator
from typing import Any

from shardline_loader.shards import Shard

from .file import OpenFile, arrow, footer

_BATCH_BYTES, _BATCH_ROWS = 2 * 2**20, 2**16  # the most that pyarrow decodes at once
_FIRST_ROWS, _GROWTH = 16, 64


class BatchReader:
    """Decodes these Parquet columns of a part's row groups."""

    def __init__(self, opened: OpenFile, part: Shard, columns: list[int]) -> None:
        self._reader, self._columns = opened.reader(footer(part.file)[0]).reader, columns
        self._most = sorted([1, _BATCH_BYTES * (part.records or 0) // part.size, _BATCH_ROWS])[1]
        self._rows = min(_FIRST_ROWS, self._most)
        self._measured: list[int] | None = None  # the numbers of the batches' columns that count

    def batches(self, group: int) -> Iterator[Any]:
        """The Arrow record batches of the row group with this number."""
        reader = self._reader
        for batch in reader.iter_batches(self._rows, [group], self._columns, use_threads=False):
            fitting = _BATCH_BYTES * len(batch) // max(1, self._bytes_in(batch))
            self._rows = max(1, min(fitting, _GROWTH * self._rows, self._most))
            reader.set_batch_size(self._rows)
            yield batch

    def _bytes_in(self, batch: Any) -> int:
        """Leaves out categorical columns, whose dictionary is as large in a batch of one row."""
        if self._measured is None:
            self._measured = [n for n, kind in enumerate(batch.schema.types) if _is_plain(kind)]
        return int(batch.select(self._measured).get_total_buffer_size())


def _is_plain(kind: Any) -> bool:
    """Whether this Arrow type has no dictionary at any depth."""
    inner = (kind.field(number).type for number in range(kind.num_fields))
    return not arrow().types.is_dictionary(kind) and all(map(_is_plain, inner))
