"""The source behind `Dataset.from_tar`. Chunks have the `Samples` in the column "record"."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from shardline_loader.data import Array, Ints
from shardline_loader.errors import CorruptRecord, place
from shardline_loader.shards import Manifest, Shard
from shardline_loader.tasks import MAX_RECORD_BYTES, Read
from shardline_workers.chunk import RECORD, Chunk, Records
from shardline_workers.listing import PARTIAL_HINT, Diagnostic, search
from shardline_workers.storage import REMEDY, Content, Decompressed, FileInfo, file_types

from ..base import Schema
from ..indexed_files import IndexedFiles, moved_records
from ..reports import Damage, Good
from . import framing, headers, schema
from .framing import END_MARKER, Member, Walk
from .samples import Samples

_USUAL_SAMPLE_BYTES = 2048


@dataclass(frozen=True)
class Tars(IndexedFiles):
    """WebDataset shards, plain or compressed."""

    keyed = True
    constructor = "Dataset.from_tar"
    _has_trailer = True

    def schema(self, manifest: Manifest) -> Schema:
        return schema.infer(self, manifest)

    def scan(self, file: Shard, progress: Callable[[int], None]) -> Iterator[Good | Damage]:
        """The Goods' data, which ends with an end marker, is a tar file of the good samples.

        Nothing after a damaged header is trusted, since a member may itself be a tar file.
        """
        contents, record, offset, read = Decompressed(file), 0, 0, 0
        kind, problem = "cut", ""
        try:
            for data, sizes in framing.blocks(file, contents, MAX_RECORD_BYTES):
                progress(contents.bytes_read - read)
                read = contents.bytes_read
                if sizes.all():
                    yield from _checked_block(file, data, record, offset)
                    record, offset = record + len(sizes), offset + len(data)
                else:
                    problem = _problem(file, record, framing.cut_short(file, record, offset))
        except CorruptRecord as error:
            kind, problem = "unreadable", _problem(file, record, error)
        except framing.TooLong:
            kind, problem = "too-long", "the sample is over the limit of 1 GiB"
        if problem:
            lost = file.size - offset if file.compression == "none" else 0
            yield Damage(file.path, record, offset, kind, lost, problem)
        yield Good(END_MARKER, 0)
        progress(file.size - read)

    def _identify(self, path: str) -> Shard:
        return framing.identify(path)

    def _content(self, file_info: FileInfo) -> Content:
        head = file_info.head
        if headers.starts_with_header(head) or (found := file_types.format_of(head)) == "tar":
            return "shard"
        if file_types.download_placeholder(head):
            return "damaged"
        return "other" if found or file_types.is_text_or_image(head) else "possible"

    def _checked(
        self, shards: list[Shard], found: search.SearchResult
    ) -> tuple[list[Shard], list[Diagnostic]]:
        """Even a tar file without samples has an end marker, so no writer leaves one empty."""
        shards, diagnostics = super()._checked(shards, found)
        reported = {diagnostic.path for diagnostic in diagnostics if diagnostic.kind == "empty"}
        remedy = f"Copy it again, or {PARTIAL_HINT}."
        return shards, diagnostics + [
            Diagnostic("empty", path, f"{path} is empty, which no tar file is.", remedy)
            for path in (shard.path for shard in shards if not shard.size)
            if path not in reported
        ]

    def _records_in(self, shard: Shard) -> int:
        return shard.size // _USUAL_SAMPLE_BYTES

    def _local_sizes(self, shard: Shard, limit: int) -> Iterator[tuple[Ints, int]]:
        return framing.local_sizes(shard, limit)

    def _blocks(
        self, shard: Shard, contents: Decompressed, limit: int
    ) -> Iterator[tuple[memoryview, Ints]]:
        return framing.blocks(shard, contents, limit)

    def _cut_short(self, shard: Shard, record: int, offset: int) -> CorruptRecord:
        return framing.cut_short(shard, record, offset)

    def _chunk(self, task: Read, ranges: Array, data: Array, limit: int) -> Chunk:
        keys: list[bytes] = []
        members: list[Member] = []
        offsets: list[int] = []
        view, start = data.data, 0
        for number, record, count, offset, size in ranges.tolist():
            walk, before = Walk(shard := task.shards[number], limit, record, offset), len(keys)
            # The view starts where `data` does, so that the members' places are in `data`.
            sizes = walk.advance(view[: start + size], offset - start, keys, members)
            if walk.error:
                raise walk.error
            # A compressed shard's size is not known here, but its checkpoints have CRCs.
            ends_early = (
                walk.end is not None and shard.compression == "none" and walk.at < shard.size
            )
            if size and (len(keys) - before != count or walk.at != offset + size or ends_early):
                raise moved_records(shard, record, offset)
            if walk.end is not None:
                walk.finish(complete=True)
            offsets += accumulate(sizes, initial=offset)
            start += size
        records = Records(task.shards, ranges, np.array(offsets, np.int64), task.key)
        whole = np.repeat(ranges["size"] > 0, ranges["count"])
        for origin in np.flatnonzero(~whole).tolist():
            shard = task.shards[int(records.shard_of[origin])]
            records.faults[origin] = framing.cut_short(shard, *records.locate(origin)[1:])
        samples = Samples.of(data, keys, members)
        chunk = Chunk({RECORD: samples}, np.flatnonzero(whole), records)
        for row, problem in samples.duplicates().items():
            path, record, offset = records.locate(origin := int(chunk.origins[row]))
            message = f"{place(path, record, offset)}: {problem}. Give each sample its own key."
            records.faults[origin] = CorruptRecord(message, path, offset)
        return chunk


def _problem(file: Shard, record: int, error: CorruptRecord) -> str:
    """The error's message without its place and its remedy, which `verify` adds."""
    message = str(error).removeprefix(f"{place(file.path, record, error.offset)}: ")
    return message.removesuffix(f". {REMEDY}.").removesuffix(".")


def _checked_block(
    file: Shard, data: memoryview, record: int, offset: int
) -> Iterator[Good | Damage]:
    """Divide a block of whole samples at those that have a member twice."""
    keys: list[bytes] = []
    members: list[Member] = []
    walk = Walk(file, MAX_RECORD_BYTES, record, offset)
    starts = list(accumulate(walk.advance(data, offset, keys, members), initial=0))
    starts.append(len(data) if walk.end is None else walk.end - offset)
    bad, done = Samples.of(np.frombuffer(data, np.uint8), keys, members).duplicates(), 0
    for row in [*sorted(bad), len(keys)]:
        if row > done:
            yield Good(bytes(data[starts[done] : starts[row]]), row - done)
        if row in bad:
            size = starts[row + 1] - starts[row]
            yield Damage(file.path, record + row, offset + starts[row], "duplicate", size, bad[row])
        done = row + 1
