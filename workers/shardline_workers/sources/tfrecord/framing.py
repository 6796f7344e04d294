"""TFRecord framing: finds the record boundaries in a shard.

A record is a 12-byte header (a uint64 length and its CRC), the payload, and the payload's 4-byte
CRC. To *walk* a shard is to follow the lengths from header to header. A record's size includes its
framing, and a final size of 0 stands for a record that the end of the file truncates.
"""

import os
from collections.abc import Iterator

import numpy as np

from shardline_loader.data import Array, Ints
from shardline_loader.errors import CorruptRecord, Error, place, printable
from shardline_loader.native import _core
from shardline_loader.shards import Shard
from shardline_workers.storage import (
    REMEDY,
    Decompressed,
    ShardFile,
    describe_file,
    file_types,
    snappy,
    split_query,
)

from ..frames import FOOTER_BYTES as FOOTER_BYTES
from ..frames import HEADER_BYTES as HEADER_BYTES
from ..frames import OVERHEAD as OVERHEAD
from ..frames import frame as frame

_BAD_HEADER = 1  # a WalkStop of native/records/framing.h
_HEAD_BYTES = 1024  # enough to recognise another file format
_WALK_BYTES = 2**20
_WORTH_NO_COPY = 2**20
_BLOCK_BYTES = 16 * 2**20
_SEEK_PAST_BYTES = 32 * 1024  # records this large are cheaper to jump over than to read


def identify(path: str) -> Shard:
    """Describe a file as a Shard, and detect its compression from its first bytes."""
    size, stamp, digest, head = describe_file(path)
    # A plain file can start with gzip's or zlib's magic: those bytes are just a length.
    compression = "none" if file_types.starts_with_record(head) else file_types.compression_of(head)
    # These bytes could also be a plain file that is cut short, so only here the name decides.
    if head == snappy.EMPTY_HADOOP_FILE and split_query(path)[0].endswith(".snappy"):
        compression = "snappy"
    return Shard(os.fsencode(path), size, stamp, digest, compression)


def walk(
    shard: Shard, data: bytes | bytearray | memoryview | Array, record: int, offset: int, limit: int
) -> tuple[Ints, Error | None]:
    """Return where each record in `data` ends, and an error if a header stopped the walk.

    `data` starts at this `record` and `offset` of the shard. The last end may lie beyond `data`.
    `limit` is the largest payload allowed. Payload CRCs are not checked.
    """
    ends = np.empty(len(data) // OVERHEAD + 1, np.int64)
    count, stop = _core.walk_records(data, limit, ends)
    if not stop:
        return ends[:count], None
    at = int(ends[count - 1]) if count else 0
    where = place(shard.path, record + count, offset + at)
    if stop != _BAD_HEADER:
        length = int.from_bytes(bytes(data[at : at + 8]), "little")
        return ends[:count], Error(
            f"{where} has {length:,} bytes, and the limit is {limit:,}. "
            "Write smaller records, or raise Options(max_record_bytes=)."
        )
    if offset + at == 0:
        return ends[:count], _no_shard(shard, bytes(data[:_HEAD_BYTES]))
    message = f"{where}: the header fails its CRC, so no later record can be found. {REMEDY}."
    return ends[:count], CorruptRecord(message, shard.path, offset + at)


def _no_shard(shard: Shard, head: bytes) -> CorruptRecord:
    """The error for a file whose very first header is bad."""
    if other := file_types.other_format(head):
        return file_types.wrong_format(shard, "TFRecord", other)
    return CorruptRecord(
        f"{place(shard.path, 0, 0)}: the header fails its CRC, so this is no TFRecord file, or a "
        f"damaged one. It starts with {head[:24]!r}. Leave it out, or copy it again.",
        shard.path,
        0,
    )


def cut_short(shard: Shard, record: int, offset: int) -> CorruptRecord:
    """The error for a shard that is truncated at this record."""
    what = "file" if shard.compression == "none" else f"{shard.compression} stream"
    cause = "inside this record" if what == "file" else "here, without its trailer or mid-record"
    return CorruptRecord(
        f"{place(shard.path, record, offset)}: the {what} is cut short: it ends {cause}. {REMEDY}.",
        shard.path,
        offset,
    )


def check_count(shard: Shard, records: int, offset: int) -> None:
    """Raise if the shard's record count differs from the one that TFDS lists.

    Nothing else would show that an uncompressed file was truncated exactly between two records.
    """
    if shard.records not in (None, records):
        raise CorruptRecord(
            f"{printable(shard.path)} ends after {records:,} records, at byte {offset:,}, but "
            f"dataset_info.json lists {shard.records:,}. Copy it again, or copy its good records "
            "with `shardline verify --copy-to`.",
            shard.path,
            offset,
        )


def blocks(shard: Shard, contents: Decompressed, limit: int) -> Iterator[tuple[memoryview, Ints]]:
    """Yield the shard as blocks of whole records, each with its records' sizes."""
    buffers: list[memoryview] = []
    held, needed, record, offset = 0, HEADER_BYTES, 0, 0

    def gathered() -> Iterator[None]:
        """Add to `buffers`, and pause whenever they should be walked.

        A walk has a fixed cost, so after the start of the shard it waits for several buffers.
        """
        nonlocal held
        try:
            for buffer in contents:
                rest = memoryview(buffer)
                # The end of a record is split off a large buffer, so that the rest isn't joined.
                while held and len(rest) - (end := max(0, needed - held)) > _WORTH_NO_COPY:
                    buffers.append(rest[:end])
                    held, rest = held + end, rest[end:]
                    yield
                buffers.append(rest)
                held += len(rest)
                if held >= min(offset, _WALK_BYTES):
                    yield
        except Error:
            yield
            raise
        yield

    for _ in gathered():
        if held < needed:  # wait, so that a long record's buffers are joined only once
            continue
        data = memoryview(b"".join(buffers)) if len(buffers) > 1 else buffers[0]
        ends, error = walk(shard, data, record, offset, limit)
        whole = ends[ends <= held]
        used = int(whole[-1]) if len(whole) else 0
        buffers, held = [data[used:]] if used < held else [], held - used
        needed = HEADER_BYTES if len(whole) == len(ends) else int(ends[-1]) - used
        if used:
            yield data[:used], np.diff(whole, prepend=0)
        if error:
            raise error
        record, offset = record + len(whole), offset + used
    if held or not contents.complete:
        yield memoryview(b""), np.zeros(1, np.int64)
    else:
        check_count(shard, record, offset)


def record_sizes(shard: Shard, limit: int) -> Iterator[tuple[Ints, int]]:
    """Yield blocks of record sizes, each with the number of file bytes covered so far.

    The file must be uncompressed. This seeks past large records instead of reading them.
    """
    # Large records are found one by one, and a block for each would cost more than finding it.
    found: list[Ints] = []
    reported = 0
    try:
        for sizes, offset in _local_record_sizes(shard, limit):
            found.append(sizes)
            if len(sizes) > 1 or offset - reported > _BLOCK_BYTES or offset == shard.size:
                block, found, reported = np.concatenate(found), [], offset
                yield block, offset
    except Error:
        if found:
            yield np.concatenate(found), offset
        raise


def _local_record_sizes(shard: Shard, limit: int) -> Iterator[tuple[Ints, int]]:
    record, offset, step = 0, 0, _WALK_BYTES
    with ShardFile(shard) as file:
        while offset < shard.size:
            ends, error = walk(shard, file.read(offset, step), record, offset, limit)
            if error:
                raise error
            if len(ends) and offset + ends[-1] > shard.size:
                ends = ends[:-1]
            if not len(ends):
                yield np.zeros(1, np.int64), shard.size
                return
            sizes = np.diff(ends, prepend=0) if len(ends) > 1 else ends
            record, offset = record + len(sizes), offset + int(ends[-1])
            step = HEADER_BYTES if sizes.min() > _SEEK_PAST_BYTES else _WALK_BYTES
            yield sizes, offset
