"""The base of the sources that read shard files: which files, and in what order."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

from msgspec import structs

from shardline_loader.checks import true_or_false
from shardline_loader.shards import Manifest, Shard, is_url

from ..listing import Notice, check_empty, raise_errors, search
from ..storage import Content, FileInfo, each
from .base import Source


@dataclass(frozen=True)
class ShardFiles(Source):
    patterns: tuple[str, ...]
    partial: bool = field(default=False, kw_only=True)  # whether shards of a set may be missing
    by_path: bool = field(default=False, kw_only=True)  # whether to ignore the list's order

    def __post_init__(self) -> None:
        true_or_false("partial", self.partial)

    def in_sorted_order(self) -> Self:
        return self if len(self.patterns) < 2 or self.by_path else replace(self, by_path=True)

    def manifest(self) -> Manifest:
        shards, notices = self.listed()
        raise_errors(notices, self.partial)
        return self.manifest_of(shards)

    def listed(self) -> tuple[list[Shard], list[Notice]]:
        """The shards that are there, and what is missing, in doubt or passed over."""
        found = self._find()
        shards = self._shards(sorted(found.paths) if self.by_path else found.paths)
        return self._checked(shards, found)

    def _checked(
        self, shards: list[Shard], found: search.Found
    ) -> tuple[list[Shard], list[Notice]]:
        notices = [*found.notices, *check_empty(shards, found.listed, self._records_in)]
        if self.partial:  # an empty shard is then taken as it is, whatever count TFDS lists
            shards = [s if s.size else structs.replace(s, records=None) for s in shards]
        return shards, notices

    def _find(self) -> search.Found:
        return search.find(self.patterns, self._content)

    def _shards(self, paths: list[str]) -> list[Shard]:
        return each(self._identify, paths, any(map(is_url, paths)))

    @abstractmethod
    def manifest_of(self, shards: list[Shard]) -> Manifest: ...

    @abstractmethod
    def _identify(self, path: str) -> Shard: ...

    @abstractmethod
    def _content(self, file_info: FileInfo) -> Content:
        """What a file whose name is in doubt holds."""

    @abstractmethod
    def _records_in(self, shard: Shard) -> int:
        """About how many records a plain shard has."""
