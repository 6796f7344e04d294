"""The source of Parquet files. Their row groups are the groups of `grouped.py`."""

import difflib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from shardline_loader.data import Array
from shardline_loader.errors import CorruptRecord, Error, SchemaError, printable
from shardline_loader.shards import Cut, Manifest, Shard, is_url
from shardline_loader.tasks import Read, Settings
from shardline_workers.chunk import RECORD, Chunk
from shardline_workers.listing import join_first, search
from shardline_workers.storage import (
    Content,
    FileInfo,
    ShardFile,
    describe_file,
    file_types,
    map_concurrently,
)

from ..base import Schema, Workspace
from ..file_source import ShardFiles
from ..grouped import Block, Group, part_ranges, parts_of, read_part
from . import partitions
from .batches import BatchReader
from .columns import Leaf, chosen, leaves_of
from .file import OpenFile, Undecodable, arrow, check_columns, footer
from .joining import join_files
from .rows import ParquetRows

_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}  # at least, once decoded; 8 for the others


@dataclass(frozen=True)
class Parquet(ShardFiles):
    """Parquet files, of which it reads the columns with these `keys`, or else all."""

    keys: tuple[str, ...] | None = None
    keyed: ClassVar[bool] = True
    constructor: ClassVar[str] = "Dataset.from_parquet"
    features_argument: ClassVar[str] = "columns"

    def reading(self, keys: Iterable[str]) -> Self:
        return replace(self, keys=tuple(dict.fromkeys(keys)))

    def place(self, path: str, record: int, offset: int) -> str:
        return f"{printable(path)}: row {record:,}"

    def _find(self) -> search.SearchResult:
        remote = any(map(is_url, self.patterns))
        patterns = map_concurrently(partitions.pattern_for, self.patterns, remote)
        return search.find(patterns, self._content, partitioned=True)

    def _content(self, file_info: FileInfo) -> Content:
        if file_types.format_of(file_info.head) == "Parquet":
            return "shard"
        broken = file_info.tail.endswith(b"PAR1") or file_types.download_placeholder(file_info.head)
        return "damaged" if broken else "other"

    def _identify(self, path: str) -> Shard:
        return Shard(os.fsencode(path), *describe_file(path)[:3], "none")

    def _records_in(self, shard: Shard) -> int:
        return 2**62  # a file without rows has a footer, so no writer leaves an empty one

    def manifest_of(self, shards: list[Shard]) -> Manifest:
        def groups(file: Shard) -> tuple[Shard, list[Group]]:
            columns, found = self._columns(file), _row_groups(file)
            if found:
                check_columns(file, columns)
            return file, [_group(group, columns) for group in found]

        files = map_concurrently(groups, shards, any(shard.remote for shard in shards))
        self._check_keys(shards)
        if self.keys is not None:  # otherwise `schema` reports these, among its conflicts
            for conflict in join_files(shards, self.keys).other_meanings.values():
                raise SchemaError(
                    f"{self.name()}: {conflict} Leave it out of columns=, or make a Dataset for "
                    "each kind of file and combine them with sl.Mix."
                )
        return Manifest(parts_of(files), streamed=True)

    def _check_keys(self, files: list[Shard]) -> None:
        """Raise if a key names no column in any file, or two in one."""
        unknown, known = dict.fromkeys(self.keys or ()), dict[str, None]()
        for leaves, file in {leaves_of(file): file for file in files}.items():
            unknown = {key: None for key in unknown if not chosen(leaves, [key])}
            known |= dict.fromkeys(leaf.key for leaf in leaves)
            columns = {leaves[number].path[0] for number in chosen(leaves, self.keys)}
            counts = Counter(leaf.key for leaf in leaves if leaf.path[0] in columns)
            names = footer(file)[1].names if columns else []
            counts |= Counter(name for name in names if name in columns)
            for key in (key for key, count in counts.items() if count > 1):
                raise SchemaError(
                    f"{printable(file.path)} has several columns named {key!r}. Leave them out "
                    "with columns=, or write the file again."
                )
        known |= dict.fromkeys(key for file in files for key in partitions.values_of(file.path))
        for key in (key for key in unknown if key not in known):
            close = difflib.get_close_matches(key, known, 1)
            raise SchemaError(
                f"{self.name()} has no column {key!r}. "
                + (f"Did you mean {close[0]!r}? " if close else "")
                + f"Its columns: {join_first(list(map(repr, known)), 20)}."
            )

    def schema(self, manifest: Manifest) -> Schema:
        leaves, types, meanings = join_files(manifest.files, self.keys)
        conflicts = meanings | types
        found = Schema({}, "the files' schemas", "Parquet row", conflicts=[*conflicts.values()])
        folders = [self._folders(file) for file in manifest.files]
        for key in dict.fromkeys(key for own in folders for key in own):
            dtype = partitions.dtype_of(own.get(key) for own in folders)
            leaves.setdefault(key, Leaf(key, (key,), (), dtype))
        ordered = list(leaves.values())
        for leaf in (ordered[number] for number in chosen(ordered, self.keys)):
            if leaf.dtype is None and self.keys is None:
                found.hints.append(f"column {leaf.key!r} is left out, since it has only nulls.")
            elif leaf.key not in conflicts:
                found.features[leaf.key] = replace(leaf, dtype=leaf.dtype or "int64").spec()
        return found

    def label_names(self) -> dict[str, list[str]]:
        leaves = leaves_of(self._identify(self._find().paths[0]))
        own = (leaves[number] for number in chosen(leaves, self.keys))
        return {leaf.key: list(leaf.label_names) for leaf in own if leaf.label_names}

    def ranges(
        self, shard: Shard, cut: Cut, settings: Settings, progress: Callable[[int], None]
    ) -> tuple[Array, Array]:
        return part_ranges(shard, cut)

    def read(self, task: Read, workspace: Workspace) -> tuple[Chunk, bool]:
        blocks = partial(self._blocks, limit=workspace.settings.max_record_bytes)
        records, origins, good, ended = read_part(self, task, workspace, blocks)
        (part,) = task.shards.values()
        batches: list[Any] = good
        pieces = [data.slice(start, stop - start) for data, start, stop in batches]
        leaves = leaves_of(part.file) if pieces else ()
        rows = ParquetRows(
            arrow().Table.from_batches(pieces) if pieces else None,
            np.arange(len(origins)),
            {leaves[number].key: leaves[number] for number in chosen(leaves, self.keys)},
            self._folders(part),
        )
        return Chunk({RECORD: rows}, origins, records), ended

    def _folders(self, file: Shard) -> dict[str, str | None]:
        values = partitions.values_of(file.path)
        return {key: own for key, own in values.items() if self.keys is None or key in self.keys}

    def _columns(self, file: Shard) -> list[int]:
        """The numbers of the Parquet columns to read."""
        leaves, numbers = leaves_of(file), set[int]()
        for number in chosen(leaves, self.keys):
            numbers.add(number)
            while leaves[number].with_previous:
                numbers.add(number := number - 1)
        return sorted(numbers)

    def _blocks(self, part: Shard, limit: int) -> Iterator[Block[Any]]:
        """The part's rows. Damage loses the rest of its row group, whose pages depend on it."""
        file, columns = part.file, self._columns(part.file)
        groups = list(_groups_in(part))
        extents = [[_extent(group.column(n)) for n in columns] for _, _, group in groups]
        with ShardFile(file) as stored:
            (opened := OpenFile(file, stored)).plan(extents)
            reader = None
            for place, (number, record, group) in enumerate(groups):
                opened.begin(extents[place:])
                stop = record + group.num_rows
                try:
                    with opened.decoding():
                        reader = reader or BatchReader(opened, part, columns)
                        for batch in reader.batches(number):
                            if record + len(batch) > stop:
                                raise Undecodable("it has more rows than the footer says")
                            self._check_sizes(batch, file, record, limit)
                            yield Block(batch, 0, len(batch))
                            record += len(batch)
                    if record < stop:
                        raise Undecodable("it has fewer rows than the footer says")
                except Undecodable as reason:
                    offset = min([start for start, _ in extents[place]], default=0)
                    message = (
                        f"{self.place(file.path, record, 0)}: row group {number:,}, at byte "
                        f"{offset:,}, is damaged ({reason}), so the {stop - record:,} row(s) from "
                        "here to its end are lost. Copy or write the file again."
                    )
                    yield Block(CorruptRecord(message, file.path, offset), 0, stop - record)

    def _check_sizes(self, batch: Any, file: Shard, record: int, limit: int) -> None:
        for row in range(len(batch)) if batch.get_total_buffer_size() > limit else ():
            if (size := batch.slice(row, 1).nbytes) > limit:
                raise Error(
                    f"{self.place(file.path, record + row, 0)} has {size:,} bytes, and the limit "
                    f"is {limit:,}. Read fewer columns, or raise Options(max_record_bytes=)."
                )


def _row_groups(file: Shard) -> list[Any]:
    if not file.size:
        return []
    metadata = footer(file)[0]
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    counts = [group.num_rows for group in groups]
    whole = all(group.num_columns == len(leaves_of(file)) for group in groups)
    if not whole or min(counts, default=0) < 0 or sum(counts) != metadata.num_rows:
        raise CorruptRecord(
            f"{printable(file.path)}: the Parquet footer, which ends at byte {file.size:,}, is "
            "damaged: its counts disagree. Copy or write the file again.",
            file.path,
            file.size,
        )
    return groups


def _groups_in(part: Shard) -> Iterator[tuple[int, int, Any]]:
    """The part's row groups, each with its number and that of its first row."""
    record, stop = 0, part.first_record + (part.records or 0)
    for number, group in enumerate(_row_groups(part.file)):
        if part.first_record <= record < stop and group.num_rows:
            yield number, record, group
        record += group.num_rows


def _group(group: Any, columns: list[int]) -> Group:
    chunks = [group.column(number) for number in columns]
    decoded = sum(
        max(own.total_uncompressed_size, own.num_values * _VALUE_BYTES.get(own.physical_type, 8))
        for own in chunks
    )
    return Group(group.num_rows, group.total_byte_size, decoded)


def _extent(chunk: Any) -> tuple[int, int]:
    """Where a column's bytes in one row group start and stop."""
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return start, start + chunk.total_compressed_size
