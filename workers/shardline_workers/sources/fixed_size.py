"""The source behind `Dataset.from_fixed`: files of equally sized records without framing.

`FixedRecords` reads the records as bytes, and `Fields` parses them into columns. A record that the
end of its file truncates is given size 0, and is reported as a bad record.
"""

import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from shardline_loader.data import Array, Column, Ints, Spans, runs
from shardline_loader.errors import CorruptRecord, Error, place, printable
from shardline_loader.native import _core
from shardline_loader.shards import Cut, Manifest, Shard, must_stream
from shardline_loader.tasks import Read, Settings

from ..chunk import RECORD, Chunk, Op, Records
from ..features import Raw
from ..storage import (
    Content,
    Decompressed,
    FileInfo,
    ShardFile,
    compression_of,
    describe_file,
    download_placeholder,
    is_text_or_image,
    split_query,
)
from .base import Workspace, range_sizes, same_sizes
from .byte_ranges import fetch, prefetch, prepare
from .file_source import ShardFiles

_COMPRESSED_NAMES = (".gz", ".gzip", ".z", ".zz", ".zlib")
_GZIP_TRAILER_BYTES, _ZLIB_HEADER_BYTES, _ZLIB_TRAILER_BYTES = 8, 2, 4
_TRIAL_BYTES = 4096


@dataclass(frozen=True)
class FixedRecords(ShardFiles):
    """Files that hold a header, records of `record_bytes` each, and a footer."""

    record_bytes: int
    header_bytes: int
    footer_bytes: int

    def manifest_of(self, shards: list[Shard]) -> Manifest:
        streamed = must_stream(shards)
        return Manifest(shards, streamed, wide=not streamed and any(s.remote for s in shards))

    def _content(self, file_info: FileInfo) -> Content:
        """Raw records can look like anything, so only a size that does not fit rules a file out."""
        if download_placeholder(file_info.head):
            return "damaged"
        if not is_text_or_image(file_info.head):
            return "possible"
        body = file_info.size - self.header_bytes - self.footer_bytes
        return "unlikely" if body > 0 and not body % self.record_bytes else "other"

    def _records_in(self, shard: Shard) -> int:
        return (shard.size - self.header_bytes - self.footer_bytes) // self.record_bytes

    def _identify(self, path: str) -> Shard:
        size, stamp, digest, head = describe_file(path)
        if other := download_placeholder(head):
            raise CorruptRecord(f"{printable(path)} is {other[0]}. {other[1]}", path, 0)
        # Other sizes split the same bytes into other records, so a saved state must not match.
        framing = digest, self.record_bytes, self.header_bytes, self.footer_bytes
        digest = _core.masked_crc(b"%d %d %d %d" % framing)
        shard = Shard(os.fsencode(path), size, stamp, digest, compression_of(head))
        if shard.takes_checkpoints and _is_compressed(shard):  # gzip or zlib
            return shard
        return replace(shard, compression="none")

    def ranges(
        self, shard: Shard, cut: Cut, settings: Settings, progress: Callable[[int], None]
    ) -> tuple[Array, Array]:
        size, complete = shard.size, True
        if shard.compression != "none":
            size, contents = 0, Decompressed(shard)
            for buffer in contents:
                size += len(buffer)
                progress(contents.bytes_read)
            complete = contents.complete
        count, fault = self._count(shard, size, complete)
        if fault and settings.strict:
            raise fault
        truncated = [np.zeros(1, np.int64)] if fault else []
        return range_sizes([*same_sizes(count, self.record_bytes), *truncated], cut)

    def prepare(self, shard: Shard, settings: Settings, progress: Callable[[int], None]) -> None:
        prepare(shard, settings, progress, self._blocks, self.header_bytes)

    def prefetch(self, task: Read) -> None:
        prefetch(task, self.header_bytes)

    def read(self, task: Read, workspace: Workspace) -> tuple[Chunk, bool]:
        if self.record_bytes > (limit := workspace.settings.max_record_bytes):
            raise Error(
                f"record_bytes is {self.record_bytes:,}, and the limit is {limit:,}. "
                "Raise Options(max_record_bytes=)."
            )
        ranges, data, ended = fetch(task, workspace, self._blocks, self.header_bytes)
        offsets = self.header_bytes + runs(ranges["record"], ranges["count"]) * self.record_bytes
        records = Records(task.shards, ranges, offsets, task.key)
        whole = np.repeat(ranges["size"] > 0, ranges["count"])
        for origin in np.flatnonzero(~whole).tolist():
            records.faults[origin] = self._fault(task.shards[int(records.shard_of[origin])])
        starts = np.arange(0, len(data), self.record_bytes)
        spans = Spans(data, starts, starts + self.record_bytes)
        return Chunk({RECORD: spans}, np.flatnonzero(whole), records), ended

    def _blocks(self, shard: Shard, contents: Decompressed) -> Iterator[tuple[memoryview, Ints]]:
        """Yield blocks of whole records, with their sizes. A final size of 0 is a truncated one."""
        size, held = 0, bytearray()
        for buffer in contents:
            held += memoryview(buffer)[max(0, self.header_bytes - size) :]
            size += len(buffer)
            if (count := (len(held) - self.footer_bytes) // self.record_bytes) > 0:
                used = count * self.record_bytes
                data, held = held, held[used:]
                yield memoryview(data)[:used], np.full(count, self.record_bytes, np.int64)
        if self._count(shard, size, contents.complete)[1]:
            yield memoryview(b""), np.zeros(1, np.int64)

    def _fault(self, shard: Shard) -> Error:
        """The error for a shard whose last record is truncated."""
        contents = Decompressed(shard)
        size = shard.size if shard.compression == "none" else sum(map(len, contents))
        fault = self._count(shard, size, contents.complete)[1]
        assert fault is not None
        return fault

    def _count(self, shard: Shard, size: int, complete: bool) -> tuple[int, Error | None]:
        """Count the whole records in `size` bytes, with an error if the size does not fit."""
        body = size - self.header_bytes - self.footer_bytes
        count, rest = divmod(max(0, body), self.record_bytes)
        if complete and body >= 0 and not rest:
            return count, None
        has = f"the file {'has' if shard.compression == 'none' else 'inflates to'} {size:,} bytes"
        frame = f"header_bytes={self.header_bytes} and footer_bytes={self.footer_bytes}"
        if not complete:
            what = f"{has}, and then its {shard.compression} stream is cut short. Copy it again."
        elif body < 0:
            what = f"{has}, too few for {frame}. Correct these, or copy the file again."
        else:
            what = (
                f"{has}. With {frame}, that is {count:,} times "
                f"record_bytes={self.record_bytes}, and {rest:,} bytes left over. "
                "Correct these sizes, or copy the file again."
            )
        offset = self.header_bytes + count * self.record_bytes
        message = f"{place(shard.path, count, offset)}: {what}"
        return count, CorruptRecord(message, shard.path, offset)


@dataclass(frozen=True)
class Fields(Op):
    """Parses fixed-size records into a column for each Raw spec. Every spec must fit the record."""

    features: Mapping[str, Raw]

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        spans, specs = chunk.columns[RECORD], self.features.values()
        assert isinstance(spans, Spans)
        columns: dict[str, Column] = {
            name: spec._view(spans.data, spans.starts, specs)
            for name, spec in self.features.items()
        }
        return Chunk(columns, chunk.origins, chunk.records)


def _is_compressed(shard: Shard) -> bool:
    """Whether a file with gzip or zlib magic bytes is compressed. Raw records can match by chance.

    A correct checksum proves it. But a damaged stream has none, and must not be read as raw
    records. So a file also counts as compressed if its name says so, or if its start decompresses
    further than random bytes would.
    """
    if split_query(shard.path)[0].lower().endswith(_COMPRESSED_NAMES):
        return True
    with ShardFile(shard) as file:
        start = file.read(0, 2 * _TRIAL_BYTES)
    try:
        if _decompresses_well(bytes(start)):
            return True
        for _ in (contents := Decompressed(shard)):
            pass
    except (zlib.error, CorruptRecord):
        return False
    return contents.complete


def _decompresses_well(start: bytes) -> bool:
    """Whether the start of a file decompresses too well for chance, ignoring checksums.

    zlib's header is only two bytes, so it needs more evidence than gzip's. May raise `zlib.error`.
    """
    if start.startswith(b"\x1f\x8b\x08"):
        gzip = zlib.decompressobj(16 + zlib.MAX_WBITS)
        gzip.decompress(start[:-_GZIP_TRAILER_BYTES], _TRIAL_BYTES)
        return True
    if not start.startswith(b"\x78"):  # the first byte from every common zlib writer
        return False
    deflate = zlib.decompressobj(-zlib.MAX_WBITS)
    inflated = deflate.decompress(start[_ZLIB_HEADER_BYTES:], _TRIAL_BYTES)
    return len(inflated) == _TRIAL_BYTES or len(deflate.unused_data) == _ZLIB_TRAILER_BYTES
