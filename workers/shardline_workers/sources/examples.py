"""TFRecord shards of Examples, as Dataset reads them: plain files, or one split of a folder."""

import os
import re
from dataclasses import dataclass

from msgspec.structs import replace

from shardline_loader.errors import NoFiles, Refused, printable
from shardline_loader.manifest import Manifest, is_url

from .. import files
from ..tfds import folder, schema
from .tfrecord import TFRecords

_SLICED = re.compile(r"[\[\]+]")


@dataclass(frozen=True)
class Examples(TFRecords):
    split: str | None = None

    def __post_init__(self) -> None:
        if self.split is None:
            return
        if not isinstance(self.split, str):
            raise TypeError(f"split must be one name, such as 'train', not {self.split!r}")
        if not self.split or _SLICED.search(self.split):
            raise Refused(
                f"split={self.split!r} is not one split's name, and slices and sums are not read. "
                "Name a whole split. For a part, give some of its shards in place of the folder."
            )

    def _folder(self) -> str | None:
        if len(self.patterns) != 1 or not files.is_folder(
            path := os.path.expanduser(self.patterns[0])
        ):
            return None
        return path.rstrip("/") if is_url(path) else os.path.abspath(path)

    def tfds(self) -> folder.Folder | None:
        return folder.find(path) if (path := self._folder()) else None

    def label_names(self) -> dict[str, list[str]]:
        return schema.label_names(prepared) if (prepared := self.tfds()) else {}

    def manifest(self) -> Manifest:
        if prepared := self.tfds():
            if not (counts := prepared.shards(self.split)):
                raise NoFiles(printable(f"the split of {prepared.path} is empty. Choose another."))
            manifest = TFRecords(tuple(counts)).manifest()
            shards = [replace(shard, records=counts.get(shard.path)) for shard in manifest.shards]
            return replace(manifest, shards=shards)
        return TFRecords(
            self.patterns if self.split is None else self._named(self.split)
        ).manifest()

    def _named(self, split: str) -> tuple[str, ...]:
        """The subfolder of this name, or else the files that have it as a word in theirs."""
        if (path := self._folder()) is None:
            if len(self.patterns) == 1:
                files.expand(self.patterns)  # a mistyped folder is reported as missing
            raise Refused(
                f"split={split!r} chooses within one folder, but the files are "
                f"{list(self.patterns[:3])}. Give their folder, or leave split= out."
            )
        children = files.children(path)
        if (inner := os.path.join(path, split)) in children and files.is_folder(inner):
            return (inner,)
        word = re.compile(rf"(?<![^\W_]){re.escape(split)}(?![^\W\d_]|_[^\W\d])")
        if any(word.search(os.path.basename(child)) for child in children):
            likely = files.expand([os.path.join(path, f"*{split}*")])
            if found := tuple(name for name in likely if word.search(os.path.basename(name))):
                return found
        names = ", ".join(map(os.path.basename, children[:8])) + ", ..." * (len(children) > 8)
        raise NoFiles(
            printable(
                f"{path} has no subfolder or shard named for the split {split!r}: it holds "
                f"{names or 'nothing'}. Check the name, or leave split= out."
            )
        )
