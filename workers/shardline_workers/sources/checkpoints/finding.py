"""Opens a compressed shard's checkpoints: the stored ones, or else cached ones, or else new ones.

A loader needs the last two for a compressed shard among others that allow random access, and for a
state that was saved when checkpoints were stored.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO, TypeVar

from msgspec.structs import replace

from shardline_loader.errors import Error, NoFiles, printable
from shardline_loader.shards import Shard
from shardline_workers.storage import Forbidden, writing

from .. import index_cache
from ..stored import UnusableIndex, checkpoints_path
from .building import Blocks, building
from .file_format import CheckpointFile, CheckpointWriter
from .pages import KEPT, LocalPages, Pages, RemotePages
from .scratch import SCRATCH

Result = TypeVar("Result")

_COPY_BYTES = 2**20


@dataclass(frozen=True)
class Checkpoints:
    """One shard's checkpoints, with what it takes to build them."""

    shard: Shard
    blocks: Blocks
    header_bytes: int
    cache_folder: bytes | None
    progress: Callable[[int], None] = lambda _: None

    def use(self, action: Callable[[CheckpointFile], Result]) -> Result:
        """Run `action` on the best file that does not turn out to be unusable."""
        if file := already_open(self.shard):
            # A remote file may have been replaced since. If not, the error comes again below.
            with suppress(UnusableIndex, *([Error] if self.shard.remote else [])):
                return action(file)
        for opener in self._openers():
            with suppress(UnusableIndex):
                file = opener()
                KEPT.put(self.shard, file, file.kept_bytes)
                return action(file)
        if not (self.shard.checkpoints and self.shard.remote):  # even new ones don't fit
            raise Error(
                f"{printable(self.shard.path)} has fewer records than its index says. The file was "
                "changed in place: run `shardline index --force`."
            )
        raise Error(
            f"{printable(checkpoints_path(self.shard))} is missing, damaged, or of a "
            "later format. Run `shardline index` on the shards again."
        )

    def _openers(self) -> Iterator[Callable[[], CheckpointFile]]:
        shard = self.shard
        if shard.checkpoints:
            yield partial(_stored, shard)
            if shard.remote:  # the user did not ask to download all of it
                return
        if path := index_cache.cache_path(shard, self.cache_folder):
            path = path.removesuffix(".index") + ".checkpoints"
            yield partial(self._cached, path)
        yield self._in_scratch
        yield partial(self._built, path)

    def _cached(self, path: str) -> CheckpointFile:
        return CheckpointFile(LocalPages(partial(index_cache.reading, path)), self.shard)

    def _in_scratch(self) -> CheckpointFile:
        return CheckpointFile(SCRATCH.pages(self.shard), self.shard)

    def _built(self, path: str | None) -> CheckpointFile:
        with writing(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
            writer = CheckpointWriter(self.shard, file.write)
            for _, done in building(self.shard, self.blocks, self.header_bytes, writer):
                self.progress(done)
            if path:
                file.seek(0)
                with index_cache.writing(path) as write:
                    while data := file.read(_COPY_BYTES):
                        write(data)
                with suppress(UnusableIndex):
                    (cached := self._cached(path)).check()  # a damaged one may have stayed there
                    return cached
            file.seek(0)
            SCRATCH.add(self.shard, file)
        return self._in_scratch()


def already_open(shard: Shard) -> CheckpointFile | None:
    """The file that this process used last for the shard, if it still has that open."""
    file: CheckpointFile | None = KEPT.get(shard)
    return file


def close(shard: Shard) -> None:
    """Have the next use open the shard's checkpoints again."""
    KEPT.take(shard)


def _stored(shard: Shard) -> CheckpointFile:
    path = checkpoints_path(shard)
    pages: Pages
    try:
        pages = RemotePages(path, shard) if shard.remote else LocalPages(partial(_open, path))
    except (NoFiles, Forbidden):
        raise UnusableIndex from None
    return CheckpointFile(pages, replace(shard, stamp=""))


def _open(path: str) -> BinaryIO:
    return open(path, "rb")


def check_stored(shard: Shard) -> None:
    """Raise UnusableIndex unless the shard has stored checkpoints, and all of them are intact."""
    _stored(shard).check()
