"""Writes the packing benchmark's documents as TFRecord shards."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import shardline as sl
from benchmarks.documents import Tokens, documents

SHARDS = 8
# These make records of about 100 bytes, so ten million take 1 GB.
_SHORT_MEDIAN_TOKENS = 14
_BLOCK_DOCUMENTS = 12_500


def paths_in(folder: Path) -> list[Path]:
    return [folder / f"documents-{number:05}-of-{SHARDS:05}" for number in range(SHARDS)]


def write_documents(folder: Path, count: int) -> None:
    """The documents that Grain gets in memory."""
    _write(folder / "documents", documents(count), SHARDS)


def write_short_documents(folder: Path, count: int) -> None:
    """Many short documents, written quickly: each shard repeats one block of framed records."""
    short = documents(min(count, _BLOCK_DOCUMENTS), _SHORT_MEDIAN_TOKENS)
    block = _framed(short)
    for number, path in enumerate(paths_in(folder)):
        blocks, rest = divmod(len(range(number, count, SHARDS)), len(short))
        with path.open("wb") as file:
            file.writelines([*[block] * blocks, _framed(short[:rest])])


def _framed(some: Sequence[Tokens]) -> bytes:
    if not some:
        return b""
    with tempfile.TemporaryDirectory() as scratch:
        (path,) = _write(Path(scratch, "block"), some, shards=1)
        return Path(path).read_bytes()


def _write(prefix: Path, some: Iterable[Tokens], shards: int) -> list[str]:
    with sl.Writer(prefix, shards) as writer:
        for tokens in some:
            writer.write({"tokens": tokens})
    return writer.paths
