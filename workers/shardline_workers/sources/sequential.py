"""Reads shards from start to end in the calling process, for `sl.read`, `head()` and commands."""

from collections.abc import Iterator

from shardline_loader.data import Spans
from shardline_loader.native import _core
from shardline_loader.shards import Shard

from ..chunk import RECORD, Chunk
from ..storage import Files, as_patterns
from .counted import chunks
from .record_files import RecordFiles


def payloads_in(chunk: Chunk) -> list[bytes]:
    """The records of an unparsed chunk, as bytes."""
    spans = chunk.columns[RECORD]
    assert isinstance(spans, Spans)
    return _core.slice_bytes(spans.data, spans.starts, spans.stops)


def payloads(shard: Shard) -> Iterator[bytes]:
    """Yield the payloads of a shard's subset, and raise at the first damaged record."""
    for chunk in chunks(RecordFiles(()), shard):
        good, fault = chunk.in_subset().until_fault()
        yield from payloads_in(good)
        if fault:
            raise fault


def read(path: Files, *, partial: bool = False) -> Iterator[bytes]:
    """Yield the payload of each record in TFRecord or ArrayRecord files, as bytes, in file order.

    The files are read in this process. At a damaged record this raises `sl.CorruptRecord`, after
    yielding the records before it.

    Args:
        path: A path, pattern, folder or URL, or a list of them, as `files` in `Dataset`.
        partial: Whether to accept a set of shards in which some are missing or empty.

    Example:
        >>> with sl.Writer("raw") as writer:
        ...     writer.write(b"one")
        ...     writer.write(b"two")
        >>> list(sl.read("raw-*"))
        [b'one', b'two']
    """
    for shard in RecordFiles(as_patterns(path), partial=partial).manifest().shards:
        yield from payloads(shard)
