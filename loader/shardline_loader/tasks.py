"""What a client asks of a worker, and the answers. The broker passes both on unread."""

import sys
from typing import Any, TypeAlias

from msgspec import Struct, msgpack

from . import VERSION
from .data import Layout
from .errors import Fault
from .shards import Cut, Manifest, Shard

MAX_RECORD_BYTES = 2**30
MAX_IMAGE_PIXELS = 2**26
MAX_REPORTED_KEY = 200  # characters


class Settings(Struct, frozen=True):
    """The options that concern workers."""

    max_record_bytes: int = MAX_RECORD_BYTES
    index_cache: bytes | None = None
    strict: bool = True  # no record may be skipped, so damage can be reported on sight
    max_image_pixels: int = MAX_IMAGE_PIXELS


class Versions(Struct, frozen=True):
    """What made a recipe. Its pickles suit no other. Every release keeps these two fields."""

    python: str
    shardline: str


VERSIONS = Versions("{}.{}".format(*sys.version_info), VERSION)


class JobSpec(Versions, frozen=True):
    """A job, as workers get it. The client passes on `inferred` from a ShardList, unread."""

    dataset: bytes
    inferred: bytes
    settings: Settings


class _Tagged(Struct, frozen=True, tag=True):
    pass


class ListShards(_Tagged, frozen=True):
    """List the shards, and work out whatever the dataset leaves to inference."""


class ShardList(_Tagged, frozen=True):
    manifest: Manifest
    inferred: bytes


class IndexShards(_Tagged, frozen=True):
    """Cut these shards into ranges."""

    shards: list[Shard]
    cut: Cut


class ShardRanges(_Tagged, frozen=True):
    per_shard: list[int]
    counts: bytes  # int64: each range's records
    sizes: bytes  # int64: each range's bytes


class _Read(_Tagged, frozen=True):
    """Make one chunk of some ranges. It may hold only the first few, to stay within `credit`."""

    shards: dict[int, Shard]  # by their numbers in the manifest
    key: int  # for the records' randomness
    credit: int
    kept: dict[int, bytes]  # uint32: where the task's nth range is not wanted whole, which records


class ReadRanges(_Read, frozen=True):
    ranges: bytes  # manifest.RANGE


class ReadStream(_Read, frozen=True):
    """Ranges of one shard that is read from its start. Those beyond its end are left out."""

    numbers: list[int]
    cut: Cut


class KeyReport(Struct, frozen=True, array_like=True):
    """How the keys of a chunk's Examples differ from those that the specs ask for."""

    in_mix: int | None  # the dataset's number in a Mix
    records: int
    absent: list[str]  # asked for, and in none of the records
    uninferred: dict[str, int]  # left out by inference, with the number of records that have each
    warnings: list[str]  # from inference, for the trainer's log


class ChunkHeader(_Tagged, frozen=True):
    """Leads a chunk's frames. A bad record is a *hole*: it has a row, which means nothing."""

    layout: Layout | None  # None if there are only holes, and so no frames
    names: list[str]  # the columns, in the order that a batch shows them
    where: str  # the first row's record, in words
    rows: list[int]  # per range
    filtered: list[int]  # per range: the records that a transform left no row of
    holes: dict[int, Fault]  # by row
    ended: bool  # the stream has no range after these
    needs: int  # the size of the range that did not fit in the credit, or 0
    bytes_read: int
    bytes_decoded: int  # what the columns took in the worker, before they were narrowed
    seconds: dict[str, float]  # by stage
    remote: bool = False  # reading was mostly waiting, which more ranges would not have prolonged
    # With Filter or FlatMap, a uint64 for each row that tells which record it came from.
    record_keys: bytes = b""
    key_report: KeyReport | None = None  # None if no Example was parsed


class IndexProgress(_Tagged, frozen=True):
    """A long IndexShards task is alive. It is not the answer."""

    bytes_done: int


class Failed(_Tagged, frozen=True):
    fault: Fault


Read: TypeAlias = ReadRanges | ReadStream
Task: TypeAlias = ListShards | IndexShards | Read
Header: TypeAlias = ShardList | ShardRanges | ChunkHeader | IndexProgress | Failed
Answer: TypeAlias = tuple[Header, list[Any]]  # and the frames that follow the header

encode = msgpack.Encoder().encode
decode_versions = msgpack.Decoder(Versions).decode
decode_job_spec = msgpack.Decoder(JobSpec).decode
decode_task = msgpack.Decoder(Task).decode
decode_header = msgpack.Decoder(Header).decode
