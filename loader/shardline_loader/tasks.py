"""The tasks that a trainer sends to workers, and their results. The broker relays both unparsed.

ListShards returns a ShardList, and IndexShards returns ShardRanges. ReadRanges, ReadStream and
RunLate return a *chunk*: a ChunkHeader, followed by an array of packed rows. Assemble returns
Assembled. Any task may return Failed. A range is a run of consecutive records in a shard.
"""

import sys
from typing import Any, TypeAlias

from msgspec import Struct, msgpack

from . import VERSION
from .data import BatchesHeader, Layout
from .errors import Fault
from .protocol import Problem, SharedBlock
from .shards import Cut, Manifest, Shard

MAX_RECORD_BYTES = 2**30
MAX_IMAGE_PIXELS = 2**26
DATA_CACHE_BYTES = 100 * 2**30
MAX_REPORTED_KEY = 200  # characters


class Settings(Struct, frozen=True):
    """The loader's options that workers need."""

    max_record_bytes: int = MAX_RECORD_BYTES
    index_cache: bytes | None = None
    strict: bool = True  # no record may be skipped, so a bad one can be reported at once
    max_image_pixels: int = MAX_IMAGE_PIXELS
    data_cache: bytes | None = None
    data_cache_bytes: int = DATA_CACHE_BYTES
    listing: str = ""  # a hash of the listed shards, by which the data cache tells datasets apart


class Versions(Struct, frozen=True):
    """The Python and Shardline versions that pickled the job. Workers must match both.

    Every release keeps these two fields, so that any worker can report a mismatch.
    """

    python: str
    shardline: str


VERSIONS = Versions("{}.{}".format(*sys.version_info), VERSION)


class JobSpec(Versions, frozen=True):
    """What a worker needs to run a dataset's tasks. `inferred` is copied from a ShardList.

    This is the first piece of a job spec. The other pieces are the pickled pipeline.
    """

    inferred: bytes
    settings: Settings


class _Tagged(Struct, frozen=True, tag=True):
    pass


class ListShards(_Tagged, frozen=True):
    """List the dataset's shards, and infer any features that the user did not specify."""


class ShardList(_Tagged, frozen=True):
    """The result of ListShards. `inferred` has the inferred features, which only workers decode.

    `late_starts` has the numbers of the stages that could be the first to run after the shuffle, or
    None for no such stage. The last entry is the usual choice, and any other leaves images encoded.
    """

    manifest: Manifest
    inferred: bytes
    late_starts: list[int | None]


class IndexShards(_Tagged, frozen=True):
    """Cut these shards into ranges, and count each range's rows."""

    shards: list[Shard]
    cut: Cut
    made: bool = False  # whether to count the rows that the pipeline's Pack or Windows makes
    seeks: bool = False  # whether the shards will be read as ranges, and not as streams


class ShardRanges(_Tagged, frozen=True):
    """The result of IndexShards."""

    per_shard: list[int]  # each shard's number of ranges
    counts: bytes  # int64: each range's records
    sizes: bytes  # int64: each range's bytes
    rows: bytes  # int64: each range's rows


class _ReadOptions(_Tagged, frozen=True, kw_only=True):
    late_start: int | None = None  # the first stage not to run
    origin: bool = False  # whether to add the columns "_path" and "_record"
    shuffled: bool = False  # whether a Pack may reorder a range's documents
    made_rows: list[int] = []  # if counted: the rows that Pack or Windows makes of each range
    most_made: int | None = None  # for a sample: how many of each range's windows are wanted
    # A Batched function may get neighbouring ranges in one call, if they have the same number here.
    call_groups: list[int] = []
    announcement: bool = False  # only start the downloads: the same task follows without this


class _Read(_ReadOptions, frozen=True):
    """Read ranges into one chunk. To stay within `credit`, it may hold only the first few."""

    shards: dict[int, Shard]  # by their numbers in the manifest
    key: int  # seeds the random draws of the records' transforms
    credit: int  # the bytes that the trainer has room for
    # For partly wanted ranges: the range's index in this task -> its rows' indexes (uint32).
    kept: dict[int, bytes]


class ReadRanges(_Read, frozen=True):
    """Read ranges of seekable shards."""

    ranges: bytes  # an array of shards.RANGE


class ReadStream(_Read, frozen=True):
    """Read numbered ranges of a shard that can't seek. Numbers past its end are ignored."""

    numbers: list[int]
    cut: Cut


class SharedBytes(Struct, frozen=True, array_like=True, gc=False):
    block: SharedBlock
    offset: int
    size: int


InputBytes: TypeAlias = memoryview | SharedBytes  # in the task itself, or in shared memory


class InputChunk(Struct, frozen=True, array_like=True, gc=False):
    id: int
    layout: int  # an index into the task's layouts
    count: int
    data: InputBytes


class InputRows(Struct, frozen=True, array_like=True):
    """The rows that a task reads, as in a Refs without holes."""

    layouts: list[Layout]
    names: list[str]
    chunks: list[InputChunk]
    index: InputBytes


class RunLate(_Tagged, frozen=True):
    """Run the stages from `late_start` on. The chunk may hold only the first few rows."""

    rows: InputRows
    late_start: int
    containers: bytes  # copied from a ChunkHeader
    shards: dict[int, Shard]  # those that the rows are from


class BatchSpec(Struct, frozen=True, array_like=True):
    """How to divide rows into batches, and which columns to add."""

    sizes: list[int]
    valid: list[int] | None = None  # with last="pad": how many rows of each batch are real
    sources: bytes | None = None  # in a Mix: each row's dataset, as int64
    keys: list[int] | None = None  # with a batch_transform: the seed for each batch
    widen: bool = True  # False if the device will turn Scaled columns into float32


class Assemble(_Tagged, frozen=True):
    """Gather rows into batches, and call the batch_transform on each."""

    rows: InputRows
    spec: BatchSpec


class Assembled(_Tagged, frozen=True):
    """The result of Assemble, which describes the arrays that follow it."""

    batches: list[BatchesHeader]
    seconds: dict[str, float]  # by stage
    fault: Fault | None = None  # the batch_transform's error on the batch after these
    problem: Problem | None = None  # set if another host might not have that error


class KeyReport(Struct, frozen=True, array_like=True):
    """How the keys of a chunk's Examples differ from those that the specs ask for."""

    in_mix: int | None  # the dataset's number in a Mix
    records: int
    absent: list[str]  # asked for, and in none of the records
    uninferred: dict[str, int]  # left out by inference, with the number of records that have each
    warnings: list[str]  # from inference, for the trainer's log


class ChunkHeader(_Tagged, frozen=True):
    """Describes the packed rows in the array that follows it.

    A bad record leaves a *hole*, which counts as a row here, but takes no room in the array.
    """

    layout: Layout | None  # None if there are only holes, and so no array
    names: list[str]  # the columns, in the order that a batch shows them
    where: str  # names the first row's record, for error messages
    rows: list[int]  # per range
    filtered: list[int]  # per range: the records that Filter or FlatMap dropped
    holes: dict[int, Fault]  # by row
    bytes_decoded: int  # the most that the columns took in the worker, which packing may shrink
    seconds: dict[str, float]  # by stage
    ended: bool = False  # the stream has no range after these
    needs: int = 0  # the expected size of the next range, if the credit was too little for it
    bytes_read: int = 0
    remote: bool = False  # read time was mostly network latency, which doesn't grow with ranges
    # With Filter or FlatMap, a uint64 for each row that tells which record it came from.
    record_keys: bytes = b""
    key_report: KeyReport | None = None  # None if no Example was parsed
    containers: bytes = b""  # for late stages: pickled, and only workers decode it
    problem: Problem | None = None  # set if another host might not have one of the holes
    cache_hit_bytes: int = 0  # read from the data cache
    cache_miss_bytes: int = 0  # downloaded, as the data cache lacked them
    features: int = 0  # how many were parsed


class Announced(_Tagged, frozen=True):
    """The result of a read task that is an `announcement`."""


class IndexProgress(_Tagged, frozen=True):
    """Reports the progress of a long IndexShards task. The result is still to come."""

    bytes_done: int


class Failed(_Tagged, frozen=True):
    """The result of a task that raised an error."""

    fault: Fault


Read: TypeAlias = ReadRanges | ReadStream
Task: TypeAlias = ListShards | IndexShards | Read | RunLate | Assemble
Header: TypeAlias = (
    ShardList | ShardRanges | ChunkHeader | Announced | Assembled | IndexProgress | Failed
)
Answer: TypeAlias = tuple[Header, list[Any]]  # and the arrays of bytes that follow it

encode = msgpack.Encoder().encode
decode_versions = msgpack.Decoder(Versions).decode
decode_job_spec = msgpack.Decoder(JobSpec).decode
decode_task = msgpack.Decoder(Task).decode
decode_header = msgpack.Decoder(Header).decode
