"""Opens a Parquet file for pyarrow through our storage, and fetches remote columns ahead."""

import io
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from shardline_loader.errors import CorruptRecord, Error, printable
from shardline_loader.shards import Shard
from shardline_workers.extras import require
from shardline_workers.storage import ShardFile, describe_file, file_types, storage_of

# pyarrow reads a column a buffer or a page at a time, so a row group may have any size.
_BUFFER_BYTES = 64 * 1024
# A request has at most this share of the bytes for each column, within these bounds.
_REQUESTS_BYTES, _LEAST_REQUEST, _MOST_REQUEST = 8 * 2**20, 128 * 1024, 2 * 2**20
_AHEAD_BYTES = 4 * 2**20  # of the following row groups


def arrow(module: str = "") -> Any:
    """pyarrow, or this module of it."""
    return require(f"pyarrow.{module}".rstrip("."), "parquet")


class Undecodable(Exception):
    """pyarrow finds the file damaged, for this reason."""


class OpenFile(io.RawIOBase):
    """A Parquet file, whose reads are served from the planned blocks where those cover them."""

    def __init__(self, file: Shard, stored: ShardFile) -> None:
        self._file, self._stored, self._position = file, stored, 0
        self._starts: list[int] = []
        self._stops: list[int] = []
        self._requested: set[int] = set()
        self._held: dict[int, tuple[bytearray, int]] = {}  # with the bytes that are still unread
        self._failure: Error | None = None

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> Any:
        start = self._position
        self._position = stop = max(start, min(start + size, self._file.size))
        if start < 0:
            raise OSError("an offset is negative")
        try:
            return self._read(start, stop)
        except Error as error:
            self._failure = error
            raise

    def _read(self, start: int, stop: int) -> bytearray:
        pieces = []
        while start < stop:
            block = bisect_right(self._starts, start) - 1
            if block < 0 or start >= self._stops[block]:
                pieces.append(self._stored.read(start, stop - start))
                break
            first, last = self._starts[block], self._stops[block]
            if block not in self._held:
                self._request(block + 1)
                self._requested.add(block)
                self._held[block] = self._stored.read(first, last - first), last - first
            data, unread = self._held.pop(block)
            pieces.append(data[start - first : stop - first])
            if unread > len(pieces[-1]):
                self._held[block] = data, unread - len(pieces[-1])
            start = last
        return pieces[0] if len(pieces) == 1 else bytearray().join(pieces)

    def plan(self, groups: Sequence[Sequence[tuple[int, int]]]) -> None:
        """Divide the extents that will be read, by row group, into blocks of one request each."""
        extents = sorted(extent for group in groups for extent in group)
        share = _REQUESTS_BYTES // max([1, *map(len, groups)])
        size = sorted([_LEAST_REQUEST, share, _MOST_REQUEST])[1]
        for start, stop in extents if self._file.remote else ():
            start, stop = max([start, 0, *self._stops[-1:]]), min(stop, self._file.size)
            if self._stops and self._stops[-1] == start < stop <= self._starts[-1] + _MOST_REQUEST:
                self._stops[-1] = stop
            elif start < stop:
                self._starts += (starts := range(start, stop, size))
                self._stops += [*starts[1:], stop]

    def begin(self, groups: Sequence[Sequence[tuple[int, int]]]) -> None:
        """Request the first block of each column of the first group, and of some later groups."""
        ahead = 0
        for group in groups if self._starts else ():
            for start, _ in group:
                self._request(bisect_right(self._starts, start) - 1)
            if (ahead := ahead + sum(stop - start for start, stop in group)) > _AHEAD_BYTES:
                break

    def _request(self, block: int) -> None:
        if 0 <= block < len(self._starts) and block not in self._requested:
            self._requested.add(block)
            start, stop = self._starts[block], self._stops[block]
            storage_of(self._file.path).prefetch(self._file, start, stop - start)

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Turn pyarrow's errors into Undecodable, unless the storage or the machine caused them."""
        try:
            yield
        except (OSError, ValueError, arrow().ArrowException) as error:
            if self._failure:
                raise self._failure from None
            reason = printable(" ".join(str(error).split()))[:200].rstrip(".")
            if isinstance(error, MemoryError | NotImplementedError):
                path = printable(self._file.path)
                raise Error(f"{path}: pyarrow can't read it here ({reason}).") from None
            raise Undecodable(reason) from None

    def reader(self, metadata: Any = None, pre_buffer: bool = False) -> Any:
        """pyarrow's reader of the file."""
        return arrow("parquet").ParquetFile(
            arrow().PythonFile(self, "r"),
            metadata=metadata,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=pre_buffer,
            page_checksum_verification=True,
        )


@lru_cache(maxsize=64)
def footer(file: Shard) -> tuple[Any, Any]:
    """The file's metadata, and its Arrow schema."""
    with ShardFile(file) as stored:
        try:
            with (opened := OpenFile(file, stored)).decoding():
                reader = opened.reader()
                return reader.metadata, reader.schema_arrow
        except Undecodable as reason:
            raise _no_footer(file, reason) from None


class _Unread(OpenFile):
    """A file that ends pyarrow's work at its first read."""

    def _read(self, start: int, stop: int) -> bytearray:
        raise _FirstRead


class _FirstRead(Error):
    pass


def check_columns(file: Shard, columns: list[int]) -> None:
    """Raise if these columns' entries in the footer are damaged. Call this before using them.

    pyarrow's `RowGroupMetaData.column` aborts the process on such an entry. Planning the reads of
    all row groups makes the same checks, and raises instead.
    """
    metadata = footer(file)[0]
    with ShardFile(file) as stored, suppress(_FirstRead):
        try:
            with (unread := _Unread(file, stored)).decoding():
                reader = unread.reader(metadata, pre_buffer=True).reader
                groups = range(metadata.num_row_groups)
                next(reader.iter_batches(1, groups, columns, use_threads=False), None)
        except Undecodable as reason:
            raise _no_footer(file, reason) from None


def _no_footer(file: Shard, reason: Undecodable) -> CorruptRecord:
    path, head = printable(file.path), describe_file(file.path)[3]
    if file_types.format_of(head) == "Parquet":
        return CorruptRecord(
            f"{path}: the Parquet footer, which ends at byte {file.size:,}, can't be read "
            f"({reason}). The file is cut short, damaged or encrypted. Copy or write it again.",
            file.path,
            file.size,
        )
    unknown = f"unknown, and starts with {head[:24]!r}", "Leave it out, or copy it again."
    return file_types.wrong_format(file, "Parquet", file_types.other_format(head) or unknown)
