"""Groups a tar file's members into samples, as the webdataset library does, and finds their sizes.

A *member* is a regular file named `KEY.EXTENSION`, split at the first dot of its base name. A
sample's bytes run from its first member's header to the next sample's. So the samples cover the
whole file: the first one starts at byte 0, and the last one includes the end marker. A sample is
only known to be whole once the next one or the end marker follows it.
"""

import os
import re
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from shardline_loader.data import Ints
from shardline_loader.errors import CorruptRecord, Error, place
from shardline_loader.native import _core
from shardline_loader.shards import Shard
from shardline_workers.storage import REMEDY, Decompressed, ShardFile, describe_file, file_types

from . import headers
from .headers import BLOCK, Buffer

END_MARKER = bytes(2 * BLOCK)

# A sample's number in its walk, an extension as it is stored, and where the contents start and stop
# in the walk's data.
Member: TypeAlias = tuple[int, bytes, int, int]

_METADATA = re.compile(rb"__[^/]*__($|/)")
_MACOS_FILES = b"._", b".DS_Store"
# Writers pad the file with zeros to a multiple of 10 KiB, or with `tar -b`, of a power of two.
_USUAL_PADDING, _MAX_PADDING = 20 * BLOCK, 2**20
_WALK_BYTES, _HEADERS_BYTES = 2**20, 8 * BLOCK
_SEEK_PAST_BYTES = 32 * 1024  # samples this large are cheaper to jump over than to read
_BLOCK_BYTES = 16 * 2**20


class TooLong(Error):
    """A sample is over `max_record_bytes`."""


def identify(path: str) -> Shard:
    """Describe a file as a Shard, and detect its compression from its first bytes."""
    size, stamp, digest, head = describe_file(path)
    # A plain file starts with a name, which can look like zlib's magic.
    compression = "none" if headers.starts_with_header(head) else file_types.compression_of(head)
    # A reader of another format must not accept this one's index.
    return Shard(os.fsencode(path), size, stamp, _core.masked_crc(b"tar %d" % digest), compression)


class Walk:
    """Follows a shard's headers from the start of the sample with this `record` and `offset`.

    `limit` is the most bytes that a sample may take, with its headers.
    """

    def __init__(self, shard: Shard, limit: int, record: int = 0, offset: int = 0) -> None:
        self._shard, self._limit = shard, limit
        self.record, self.start = record, offset  # of the sample that is not yet complete
        self.key: bytes | None = None  # its key, once it has a member
        self.at, self.needed = offset, BLOCK  # the walk goes on with this many bytes from there
        self.end: int | None = None  # where the end marker starts
        self.error: Error | None = None

    def advance(
        self, data: Buffer, offset: int, keys: list[bytes], members: list[Member]
    ) -> list[int]:
        """Walk `data`, which starts at this offset in the shard, at or before `at`.

        Appends the new samples' keys and the new members. Returns the sizes of the samples that
        this completes, up to any `error`.
        """
        sizes: list[int] = []
        if self.end is None:
            files: list[headers.File] = []
            stop = headers.walk(data, self.at - offset, len(data), files)
            self._group(files, offset, sizes, keys, members)
            self.at, self.needed = offset + stop.at, stop.needed
            self.error = self.error or self._too_large(self.at - self.start)
            if stop.problem:
                self.error = self.error or self._bad_header(stop.problem, data)
            if stop.zeros:
                self.end, self.needed = self.at, 1
        if self.end is not None and not self.error:
            self._pass_zeros(bytes(data[self.at - offset :]), self.end)
        return sizes

    def finish(self, complete: bool) -> list[int]:
        """The last sample's size, if there is one. It is 0 if the shard is cut short.

        `complete` is whether a compressed stream had its own end.
        """
        if not self._shard.size:
            return []
        if self.end is None or self.at - self.end < len(END_MARKER) or not complete:
            return [0]
        if self.at - self.end > max(_USUAL_PADDING, self.at & -self.at) + BLOCK:
            raise self._zeroed(self.end)
        return [] if self.key is None else [self.at - self.start]

    def _group(
        self,
        files: list[headers.File],
        offset: int,
        sizes: list[int],
        keys: list[bytes],
        members: list[Member],
    ) -> None:
        current, number = self.key, len(keys) - 1
        for first, name, start, stop in files:
            base = name.rfind(b"/") + 1
            dot = name.find(b".", base)
            if (dot <= base or name[0] == ord("_")) and _is_skipped(name, base, dot):
                continue
            if (key := name[:dot]) != current:
                if current is not None:
                    if (size := offset + first - self.start) > self._limit:
                        self.error = self._too_large(size)
                        return
                    sizes.append(size)
                    self.record, self.start = self.record + 1, offset + first
                self.key = current = key
                keys.append(key)
                number += 1
            members.append((number, name[dot + 1 :], start, stop))

    def _pass_zeros(self, rest: bytes, end: int) -> None:
        self.at += len(rest)
        if data := rest.lstrip(b"\0"):
            self.error = self._corrupt(
                end,
                f"zeros end the archive here, but more follows at byte {self.at - len(data):,}. "
                "If tar files were joined with `cat`, read them separately, or join them with "
                f"`tar --concatenate`. Otherwise headers were overwritten. {REMEDY}.",
            )
        elif self.at - end > _MAX_PADDING + BLOCK:
            self.error = self._zeroed(end)

    def _zeroed(self, end: int) -> CorruptRecord:
        return self._corrupt(
            end,
            "more zeros follow than an end marker has, as after an interrupted download. "
            f"{REMEDY}.",
        )

    def _too_large(self, size: int) -> Error | None:
        if size <= self._limit:
            return None
        return TooLong(
            f"{place(self._shard.path, self.record, self.start)} has at least {size:,} bytes with "
            f"its headers, and the limit is {self._limit:,}. Write smaller samples, or raise "
            "Options(max_record_bytes=)."
        )

    def _bad_header(self, problem: str, data: Buffer) -> CorruptRecord:
        if self.at or headers.starts_with_header(head := bytes(data[:BLOCK])):
            return self._corrupt(
                self.at, f"no later sample can be found, since the tar header {problem}. {REMEDY}."
            )
        return other_format(self._shard, head) or self._corrupt(
            0,
            f"the header {problem}, so this is no tar file, or a damaged one. It starts with "
            f"{head[:24]!r}. Leave it out, or copy it again.",
        )

    def _corrupt(self, offset: int, problem: str) -> CorruptRecord:
        path = self._shard.path
        return CorruptRecord(f"{place(path, self.record, offset)}: {problem}", path, offset)


def _is_skipped(name: bytes, base: int, dot: int) -> bool:
    """Whether the file is no member. `base` and `dot` are where its base name and extension start.

    The webdataset library gives `a/.jpg` the key `a/`, but skips `.jpg` and `a.b/.jpg`. Unlike that
    library, this also skips what macOS adds in a folder, which would split the samples around it.
    """
    if dot < 0 or _METADATA.match(name) or name.startswith(_MACOS_FILES, base):
        return True
    return dot == base and (not base or b"." in name[: base - 1].rpartition(b"/")[2])


def other_format(shard: Shard, head: bytes) -> CorruptRecord | None:
    """The error for a shard whose contents start like those of a known format other than tar."""
    if file_types.format_of(head) == "tar" or not (other := file_types.other_format(head)):
        return None
    return file_types.wrong_format(shard, "tar", other)


def cut_short(shard: Shard, record: int, offset: int) -> CorruptRecord:
    """The error for a shard that is truncated in this sample, or just after it."""
    what = "file" if shard.compression == "none" else f"{shard.compression} stream"
    return CorruptRecord(
        f"{place(shard.path, record, offset)}: the {what} is cut short in or just after this "
        f"sample, so it may lack members, and later samples are missing. {REMEDY}.",
        shard.path,
        offset,
    )


def blocks(shard: Shard, contents: Decompressed, limit: int) -> Iterator[tuple[memoryview, Ints]]:
    """Yield the shard as blocks of whole samples, each with its samples' sizes."""
    walk, held, offset = Walk(shard, limit), bytearray(), 0
    for buffer in contents:
        held += buffer
        if offset + len(held) < walk.at + walk.needed:
            continue
        if sizes := walk.advance(held, offset, [], []):
            used = walk.start - offset
            data, held, offset = held, held[used:], walk.start
            yield memoryview(data)[:used], np.array(sizes)
        if walk.error:
            raise walk.error
    if offset + len(held) < BLOCK and (error := other_format(shard, bytes(held))):
        raise error
    if sizes := walk.finish(contents.complete):
        yield memoryview(held)[: sizes[0]], np.array(sizes)


def local_sizes(shard: Shard, limit: int) -> Iterator[tuple[Ints, int]]:
    """Yield blocks of an uncompressed file's sample sizes, each with the bytes covered so far.

    This seeks past large members instead of reading them.
    """
    walk, sizes, reported = Walk(shard, limit), [], 0
    with ShardFile(shard) as file:
        if shard.size < BLOCK and (error := other_format(shard, bytes(file.read(0, BLOCK)))):
            raise error
        while (at := walk.at) + walk.needed <= shard.size:
            step = _HEADERS_BYTES if at > _SEEK_PAST_BYTES * (walk.record + 1) else _WALK_BYTES
            sizes += walk.advance(file.read(at, max(step, walk.needed)), at, [], [])
            if walk.error:
                raise walk.error
            if walk.start - reported > _BLOCK_BYTES:
                yield np.array(sizes), (reported := walk.start)
                sizes = []
    if sizes := sizes + walk.finish(complete=True):
        yield np.array(sizes), shard.size
