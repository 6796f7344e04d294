"""The base class for sources that read shard files. It finds, orders and checks the files."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from msgspec import structs

from shardline_loader.checks import true_or_false
from shardline_loader.errors import CorruptRecord, Error, printable
from shardline_loader.shards import Cut, Manifest, Shard, is_url
from shardline_loader.tasks import Settings

from ..listing import Diagnostic, check_empty, raise_errors, search
from ..storage import Content, FileInfo, map_concurrently
from .base import Source
from .counted import chunks, shard_table
from .reports import Damage, Good, Indexed


@dataclass(frozen=True)
class ShardFiles(Source):
    """A source of the files that `patterns` match. Subclasses supply the format."""

    patterns: tuple[str, ...]
    partial: bool = field(default=False, kw_only=True)  # whether shards of a set may be missing
    by_path: bool = field(default=False, kw_only=True)  # whether to ignore the list's order

    def __post_init__(self) -> None:
        true_or_false("partial", self.partial)

    def in_sorted_order(self) -> Self:
        return self if len(self.patterns) < 2 or self.by_path else replace(self, by_path=True)

    def manifest(self) -> Manifest:
        return self.manifest_and_notes()[0]

    def manifest_and_notes(self, all_splits: bool = False) -> tuple[Manifest, list[Diagnostic]]:
        """The manifest, and the diagnostics that are not errors. See `list_shards`."""
        shards, diagnostics = self.list_shards(all_splits)
        raise_errors(diagnostics, self.partial)
        return self.manifest_of(shards), diagnostics

    def list_shards(self, all_splits: bool = False) -> tuple[list[Shard], list[Diagnostic]]:
        """The files that exist, and diagnostics for missing, ambiguous and skipped ones.

        With `all_splits`, a folder whose metadata lists several splits needs none to be named.
        """
        found = self._find()
        shards = self._shards(sorted(found.paths) if self.by_path else found.paths)
        return self._checked(shards, found)

    def scan(self, file: Shard, progress: Callable[[int], None]) -> Iterator[Good | Damage]:
        """Check every record of a listed file. `progress` gets the bytes read since its last call.

        Consecutive records with the same error are one Damage.
        """
        last = None
        try:
            for shard in self.manifest_of([file]).shards:
                for chunk in chunks(self, shard):
                    progress(0)
                    yield Good(None, len(chunk.without_faults()))
                    for origin, fault in sorted(chunk.records.faults.items()):
                        if fault is not last:
                            yield _damage(file, chunk.records.locate(origin)[1], last := fault)
        except CorruptRecord as error:
            yield _damage(file, 0, error)
        progress(file.size)

    def store_index(self, file: Shard, progress: Callable[[int], None], force: bool) -> Indexed:
        """Store what spares jobs a scan of a listed file, unless it is there and not `force`d.

        `progress` is as in `scan`. By default the format needs no index, and records are counted.
        """
        shards = self.manifest_of([file]).shards
        counts = (shard_table(self, shard, Cut(), Settings()).total for shard in shards)
        found = Indexed(file.path, None, built=False, records=sum(counts))
        progress(file.size)
        return found

    def _checked(
        self, shards: list[Shard], found: search.SearchResult
    ) -> tuple[list[Shard], list[Diagnostic]]:
        diagnostics = [*found.diagnostics, *check_empty(shards, found.explicit, self._records_in)]
        if self.partial:  # accept an empty shard, whatever record count TFDS lists for it
            shards = [s if s.size else structs.replace(s, records=None) for s in shards]
        return shards, diagnostics

    def _find(self) -> search.SearchResult:
        return search.find(self.patterns, self._content)

    def _shards(self, paths: list[str]) -> list[Shard]:
        return map_concurrently(self._identify, paths, any(map(is_url, paths)))

    @abstractmethod
    def manifest_of(self, shards: list[Shard]) -> Manifest:
        """The manifest of these shards, which also says how they can be read."""

    @abstractmethod
    def _identify(self, path: str) -> Shard:
        """Describe one file as a Shard: its size, digest and compression."""

    @abstractmethod
    def _content(self, file_info: FileInfo) -> Content:
        """Classify a file by its first bytes, when its name does not show whether it is a shard."""

    @abstractmethod
    def _records_in(self, shard: Shard) -> int:
        """Estimate the number of records in an uncompressed shard."""


def _damage(file: Shard, record: int, error: Error) -> Damage:
    offset = error.offset if isinstance(error, CorruptRecord) else 0
    where = rf"{re.escape(printable(file.path))}(: (row|record) [\d,]+( at byte [\d,]+)?)?:? "
    problem = re.sub(f"^{where}", "", str(error)).removesuffix(".")
    return Damage(file.path, record, offset, "unreadable", 0, problem)
