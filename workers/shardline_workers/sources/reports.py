"""What a source reports of a shard for `shardline verify` and `shardline index`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Good:
    """A run of `count` intact records. `data` has them as stored, if they can be copied so."""

    data: bytes | bytearray | None
    count: int


@dataclass(frozen=True)
class Damage:
    """A damaged part of a shard: `lost_bytes` from `offset` on, both in decompressed bytes."""

    path: str
    record: int
    offset: int
    kind: str
    lost_bytes: int
    problem: str


@dataclass
class Indexed:
    """The result of indexing one file. The field names are keys of the JSON output."""

    path: str
    index: str | None  # its path, or None if the format has an index of its own
    built: bool
    records: int = 0
    cut_short: bool = False
    checkpoints: str | None = None  # their path, if the shard has any
