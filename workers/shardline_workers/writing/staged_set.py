"""Writes a set of shards into a hidden folder, on any storage, and then puts it in place whole.

The *staging folder* of `data/train` is `data/.train.save-TOKEN`. Object stores have no locks, so a
save takes the path over instead: it creates its own folder, and then removes all others. That also
clears what a killed save has left. An earlier save that is still running can't publish any more,
since publishing moves files out of its folder. On a local path a RunLock comes first, so that the
later save is refused, and Writers are kept out too.

A reader needs every shard of a set. So the last shard is absent while the set is being replaced.
"""

import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count, groupby
from operator import itemgetter
from typing import Self

import numpy as np
from msgspec.structs import replace

from shardline_loader.errors import Error, Refused, printable
from shardline_loader.shards import Shard, is_url
from shardline_loader.tasks import MAX_RECORD_BYTES

from ..features import FeatureSpec
from ..inference import saved_features
from ..listing import shards_named
from ..sources import checkpoints, checkpoints_path, framing, store, stored_path
from ..storage import Decompressed, map_concurrently, storage_of, writing
from .cutting import Block, Limits, cut
from .path_lock import RunLock
from .shard_files import PendingShard, shard_paths

_OWNER = "owner"  # an empty file, which a staging folder has until its save is taken over


class StagedSet:
    """A new set of shards for `prefix`. Leaving the `with` block removes what is not published."""

    def __init__(self, prefix: str) -> None:
        self._given, self._remote = prefix, is_url(prefix)
        self._prefix = prefix if self._remote else os.path.abspath(prefix)
        self._storage = storage_of(self._prefix)
        self._parent, self._name = os.path.split(self._prefix)
        self._folder = os.path.join(self._parent, f".{self._name}.save-{secrets.token_hex(8)}")
        self._lock = None if self._remote else RunLock(self._prefix)
        self._numbers = count()
        self.records = self.size = 0  # of the shards that `write` returned last, uncompressed

    def __enter__(self) -> Self:
        with writing(self._prefix), ExitStack() as stack:
            if self._lock:
                stack.callback(self._lock.release)
                self._lock.acquire()
                self._lock.remove_earlier_runs()
            stack.callback(self._discard)
            self._storage.write_bytes(os.path.join(self._folder, _OWNER), b"")
            staging = re.compile(rf"\.{re.escape(self._name)}\.save-[0-9a-f]{{16}}")
            for name in filter(staging.fullmatch, self._storage.entries(self._parent)):
                if (folder := os.path.join(self._parent, name)) != self._folder:
                    self._storage.remove(os.path.join(folder, _OWNER))
                    self._storage.remove_folder(folder)
            self._clean_up = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._clean_up.close()

    def _discard(self) -> None:
        with suppress(Error):  # it would hide the first error, and the next save removes the rest
            self._storage.remove_folder(self._folder)

    def write(
        self, blocks: Iterable[Block], limits: Limits, compression: str | None
    ) -> list[Shard]:
        """Write the records to shards in the staging folder, each with its stored index."""
        self.records = self.size = 0
        return [
            self._write_shard((block for _, block in own), compression)
            for _, own in groupby(cut(blocks, limits), itemgetter(0))
        ]

    def write_empty(self, shards: int, compression: str | None) -> list[Shard]:
        return [self._write_shard([], compression) for _ in range(shards)]

    def _write_shard(self, blocks: Iterable[Block], compression: str | None) -> Shard:
        path, sizes = os.path.join(self._folder, f"part-{next(self._numbers)}"), []
        with ExitStack() as stack:
            with writing(self._prefix):
                pending = PendingShard(path, compression, fast=True)
                stack.callback(pending.discard)
            for block in blocks:
                with writing(self._prefix):
                    pending.write(block.data)
                sizes.append(block.sizes.astype(np.uint32))
                self.records += len(block.sizes)
                self.size += len(block.data)
            with self._owning(), writing(self._prefix):
                pending.finish()
                pending.publish()
                store(shard := framing.identify(path), sizes)
                if compression:
                    for _ in checkpoints.storing(shard, partial(framing.blocks, limit=2**31 - 1)):
                        pass
        return shard

    def drain(self, shards: Iterable[Shard]) -> Iterator[Block]:
        """Read staged shards back, and remove each once it is read."""
        for shard in shards:
            with self._owning():
                for data, sizes in framing.blocks(shard, Decompressed(shard), MAX_RECORD_BYTES):
                    yield Block(data, sizes)
                self._storage.remove(shard.path)
                self._storage.remove(stored_path(shard))

    def publish(self, staged: list[Shard], features: Mapping[str, FeatureSpec]) -> list[str]:
        """Replace the old set, of any count, with these shards. Returns their paths."""
        storage, paths = self._storage, shard_paths(self._prefix, len(staged))
        shards = [replace(s, location=os.fsencode(p)) for s, p in zip(staged, paths, strict=True)]
        specs = os.path.join(self._folder, "features")
        metadata = {specs: saved_features.path_of(self._prefix, len(paths))}
        metadata |= zip(map(stored_path, staged), map(stored_path, shards), strict=True)
        metadata |= {
            checkpoints_path(old): checkpoints_path(new)
            for old, new in zip(staged, shards, strict=True)
            if old.compression != "none"
        }
        moves = [*metadata.items(), *zip((shard.path for shard in staged), paths, strict=True)]
        # Without its only shard, a set would silently be absent from a folder that has others.
        # Listing takes this file for an unfinished download of that shard, and raises.
        placeholder = f"{shard_paths(self._prefix, 1)[0]}.incomplete"
        storage.write_bytes(specs, saved_features.encode(features, shards))
        with self._owning():
            outdated = self._files_of_sets() - {target for _, target in moves}
        with self._owning():
            if len(paths) == 1:
                storage.write_bytes(placeholder, b"")
            storage.remove(paths[-1])
            for group in moves[: len(metadata)], moves[len(metadata) : -1], moves[-1:]:
                map_concurrently(lambda move: storage.move(*move), group, self._remote)
        with self._owning():
            old_shards = outdated & shards_named(self._prefix).keys()
            for files in old_shards, outdated - old_shards, {placeholder}:
                map_concurrently(storage.remove, files, self._remote)
        self._require_ownership()
        return shard_paths(self._given, len(paths))

    def _files_of_sets(self) -> set[str]:
        """The shards of this name that exist, of any count, and their indexes and specs."""
        folder = os.path.join(self._parent, saved_features.FOLDER)
        ending = r"(@[0-9]+\.json|-[0-9]{5,}-of-[0-9]{5,}\.[0-9a-f]{8}(\.checkpoints)?\.index)"
        own = re.compile(re.escape(self._name) + ending)
        names = filter(own.fullmatch, self._storage.entries(folder))
        return {*shards_named(self._prefix), *(os.path.join(folder, name) for name in names)}

    @contextmanager
    def _owning(self) -> Iterator[None]:
        """Raise if the path was taken over: before a step, and in place of that step's error."""
        self._require_ownership()
        try:
            yield
        except Error:
            self._require_ownership()
            raise

    def _require_ownership(self) -> None:
        if self._storage.kind(os.path.join(self._folder, _OWNER)) is None:
            raise Refused(
                f"{printable(self._prefix)}: another save to this path began after this one, and "
                "has taken it over. Call sl.save in one process, or give each its own path."
            )
        if self._lock:
            self._lock.require_latest()
