"""The source behind `Dataset.from_images`, with one record for each image file."""

import copy
import operator
import os
import stat
from collections.abc import Iterable
from typing import Self

import numpy as np
from msgspec.structs import replace

from shardline_loader.data import Array, Column, Ints, offsets_of
from shardline_loader.errors import CorruptRecord, printable
from shardline_loader.shards import Shard
from shardline_loader.tasks import Read, Settings
from shardline_workers.chunk import Chunk
from shardline_workers.features import EncodedImages, FeatureSpec, Fixed, Image
from shardline_workers.storage import reading

from ..base import MAX_TASK_BYTES, as_text, same_sizes
from ..random_access import Table, digest_of
from .search import ImageList

IMAGE, LABEL = "image", "label"

_SAMPLED_FILES = 64
_LEAST_TYPICAL_BYTES = 4096


class ImageFiles(Table):
    """Reads image files as encoded bytes, with their labels.

    Getting the sizes of a million files takes minutes on some storage, so all files are assumed to
    have the typical size of a small sample.

    Paths and labels are stored sorted by path. If the user listed them in another order, `_order`
    maps each record's number to its sorted position.
    """

    def __init__(self, listed: ImageList, spec: Image) -> None:
        paths, self._labels, self._label_names = listed
        self._spec = spec
        self._order: Array | None = None
        if not all(map(operator.le, paths, paths[1:])):
            by_path = sorted(range(len(paths)), key=paths.__getitem__)
            paths, places = [paths[number] for number in by_path], np.array(by_path)
            self._labels = None if self._labels is None else self._labels[places]
            self._order = np.empty(len(paths), "<u4")
            self._order[places] = np.arange(len(paths))
        folder = os.path.join(os.path.commonpath(map(os.path.dirname, (paths[0], paths[-1]))), "")
        self._folder = os.fsencode(folder)
        # One buffer is far cheaper to send and to hold than a million strings.
        self._names = os.fsencode("\0".join([path[len(folder) :] for path in paths]) + "\0")
        ends = np.flatnonzero(np.frombuffer(self._names, np.uint8) == 0)
        if len(ends) != len(paths):
            raise ValueError("a path holds a zero byte, which no file's name does")
        self._starts = np.append(0, ends + 1)
        self._typical = _typical_size(paths)
        labels = b"" if self._labels is None else np.ascontiguousarray(self._labels)
        digest = digest_of([self._names, labels, ascii(self._label_names).encode()])
        self._sorted_digest = digest
        if self._order is not None:
            digest = digest_of([b"%d" % digest, self._order])
        self.shard = Shard(self._folder + b"*", len(paths) * self._typical, "", digest, "none")

    def in_sorted_order(self) -> Self:
        if self._order is None:
            return self
        source = copy.copy(self)
        source._order, source.shard = None, replace(self.shard, digest=self._sorted_digest)
        return source

    def features(self) -> dict[str, FeatureSpec]:
        if self._labels is None:
            return {IMAGE: self._spec}
        return {IMAGE: self._spec, LABEL: Fixed(self._labels.dtype, self._labels.shape[1:])}

    def label_names(self) -> dict[str, list[str]]:
        return {LABEL: list(self._label_names)} if self._label_names else {}

    def record_sizes(self) -> Iterable[Array]:
        return same_sizes(len(self._starts) - 1, self._typical)

    def place(self, path: str, record: int, offset: int) -> str:
        return printable(self._path(record))

    def paths(self, shard: Shard, records: Ints) -> list[str]:
        return [as_text(self._path(record)) for record in records.tolist()]

    def _path(self, record: int) -> str:
        place = self._places(record)
        name = self._names[self._starts[place] : self._starts[place + 1] - 1]
        return os.fsdecode(self._folder + name)

    def _places(self, records: int | Array) -> int | Array:
        return records if self._order is None else self._order[records]

    def chunk(self, task: Read, ranges: Array, settings: Settings) -> Chunk:
        sizes: list[int] = []
        data, faults, range_bytes = bytearray(), {}, []
        for first, count in ranges[["record", "count"]].tolist():
            if (before := len(data)) >= MAX_TASK_BYTES:
                break
            for record in range(first, first + count):
                try:
                    contents = _contents(self._path(record), settings.max_record_bytes)
                except CorruptRecord as fault:
                    contents, faults[len(sizes)] = b"", fault
                data += contents
                sizes.append(len(contents))
            range_bytes.append(len(data) - before)
        ranges = ranges[: len(range_bytes)].copy()
        ranges["size"] = range_bytes
        records, ends = self.records(task, ranges), offsets_of(sizes)
        records.faults.update(faults)
        columns: dict[str, Column] = {
            IMAGE: EncodedImages(
                np.frombuffer(data, np.uint8), ends[:-1], ends[1:], self._spec, IMAGE
            )
        }
        if self._labels is not None:
            columns[LABEL] = self._labels[self._places(records.numbers)]
        return Chunk(columns, np.arange(len(records)), records)


def _typical_size(paths: list[str]) -> int:
    """The sampled median size, rounded up to a power of two.

    The rounding means that repairing a file hardly ever changes the order of the records.
    """
    sample = paths[:: -(-len(paths) // _SAMPLED_FILES)]
    sizes = sorted(os.path.getsize(path) for path in sample if os.path.isfile(path)) or [0]
    return max(_LEAST_TYPICAL_BYTES, 1 << sizes[len(sizes) // 2].bit_length())


def _contents(path: str, limit: int) -> bytes:
    """Read an image file.

    A problem with this one file raises CorruptRecord, which `skip_errors=` can skip. A failure of
    the storage raises another error, which is never skipped.
    """

    def bad(what: str) -> CorruptRecord:
        return CorruptRecord(f"{printable(path)}: {what}, or set skip_errors=.", path)

    with reading(path):
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):  # opening a pipe could wait for ever
                raise bad("it is no regular file. Leave it out")
            if not status.st_size:
                raise bad("the file is empty. Replace it")
            if status.st_size > limit:
                raise bad(
                    f"the file has {status.st_size:,} bytes, and the limit is {limit:,}. "
                    "Raise Options(max_record_bytes=)"
                )
            with open(path, "rb", buffering=0) as file:
                return file.readall()
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise bad(f"{error.strerror}. Check that it exists and can be read") from None
