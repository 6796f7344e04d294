"""Finds a TFDS folder, and reads its splits, shards and label names."""

import os
import re
from dataclasses import dataclass
from typing import Any

import msgspec

from shardline_loader.errors import Error, NoFiles, Refused, printable

from .. import files
from ..magic import starts_like_shard

INFO, FEATURES, _LABELS = "dataset_info.json", "features.json", ".labels.txt"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")
_PROBED = 4  # of a folder's entries, to see whether it has subfolders
_MAX_SHARDS = 2**20


class _Split(msgspec.Struct, rename="camel"):
    name: str
    shard_lengths: list[int] = []
    num_shards: int = 0  # in old folders, which may lack the lengths
    filepath_template: str = ""

    @property
    def records(self) -> int | None:
        return None if self.num_shards and not self.shard_lengths else sum(self.shard_lengths)


class _Info(msgspec.Struct, rename="camel"):
    name: str
    splits: list[_Split]
    file_format: str = "tfrecord"


@dataclass(frozen=True)
class Folder:
    """One version of one dataset."""

    path: str
    info: _Info
    names: frozenset[str]  # of its files

    @property
    def splits(self) -> dict[str, int | None]:
        """Each one's number of records, where that is stated."""
        return {split.name: split.records for split in self.info.splits}

    def shards(self, split: str | None) -> dict[str, int | None]:
        """The paths of a split's shards, with their numbers of records."""
        if self.info.file_format != "tfrecord":
            raise Refused(
                printable(
                    f"{self.path} is in the format {self.info.file_format!r}, and only 'tfrecord' "
                    "is read. Prepare it again with file_format='tfrecord'."
                )
            )
        chosen = self._split(split)
        count = len(chosen.shard_lengths) or chosen.num_shards
        if not 0 <= count <= _MAX_SHARDS:
            raise _damaged(os.path.join(self.path, INFO), f"a split has {count:,} shards")
        names = [self._shard_name(chosen, number, count) for number in range(count)]
        if missing := self._missing(names):
            raise NoFiles(
                printable(
                    f"{self.path} lacks {len(missing):,} of the {count:,} shards of the split "
                    f"{chosen.name!r}: {_some(missing, 4)}. Copy the rest, or read those that are "
                    "there with a pattern in place of the folder."
                )
            )
        lengths: list[Any] = chosen.shard_lengths or [None] * count
        return {os.path.join(self.path, name): n for name, n in zip(names, lengths, strict=True)}

    def _split(self, name: str | None) -> _Split:
        splits = {split.name: split for split in self.info.splits}
        if name is None and len(splits) == 1:
            return self.info.splits[0]
        if name in splits:
            return splits[name]
        problem = "several splits" if name is None else f"no split {name!r}, but"
        raise Refused(
            printable(
                f"{self.path} has {problem}: {_some(list(map(repr, splits)))}. "
                f"Choose one, as with split={next(iter(splits))!r} or a command's --split."
            )
        )

    def _shard_name(self, split: _Split, number: int, count: int) -> str:
        digits = max(5, len(str(count)))
        parts = {
            "DATASET": self.info.name,
            "SPLIT": split.name,
            "FILEFORMAT": self.info.file_format,
            "SHARD_INDEX": f"{number:0{digits}}",
            "NUM_SHARDS": f"{count:0{digits}}",
            "SHARD_X_OF_Y": f"{number:0{digits}}-of-{count:0{digits}}",
        }
        template = split.filepath_template or _TEMPLATE
        name = re.sub(r"\{(\w+)\}", lambda part: parts.get(part[1], part[0]), template)
        if os.path.isabs(name) or ".." in name.split("/"):
            raise _damaged(os.path.join(self.path, INFO), f"{name!r} is outside the folder")
        return os.path.normpath(name)

    def _missing(self, names: list[str]) -> list[str]:
        present = set(self.names)
        for inner in set(map(os.path.dirname, names)) - {""}:
            if files.is_folder(folder := os.path.join(self.path, inner)):
                present.update(os.path.join(inner, name) for name in _names(folder))
        return [name for name in names if name not in present]

    def features(self) -> Any:
        """The contents of features.json, which the oldest folders lack."""
        return _json(os.path.join(self.path, FEATURES)) if FEATURES in self.names else None

    def label_files(self) -> dict[str, list[str]]:
        """The names of classes, by the stem of their file."""
        found = {}
        for name in sorted(self.names):
            if name.endswith(_LABELS) and not name.startswith("."):
                text = files.read_bytes(os.path.join(self.path, name)).decode(errors="replace")
                lines = map(str.strip, text.split("\n"))
                found[name.removesuffix(_LABELS)] = list(filter(None, lines))
        return found


def find(path: str) -> Folder | None:
    """`path` is a folder: that of a version, or that of the name or config above it."""
    versions = _versions(path, 2)
    if len(versions) > 1:
        choices = [version.removeprefix(path).lstrip("/") for version in versions]
        raise Refused(
            printable(
                f"{path} has several TFDS configs or versions: {_some(choices)}. "
                f"Name one, as '{versions[-1]}'."
            )
        )
    if not versions:
        return None
    stated = _json(info_path := os.path.join(versions[0], INFO))
    # Other libraries use the same file name, for a file that has no list of splits.
    if not isinstance(stated, dict) or not isinstance(stated.get("splits"), list):
        return None
    try:
        info = msgspec.convert(stated, _Info, strict=False)
    except msgspec.ValidationError as error:
        raise _damaged(info_path, error) from None
    return Folder(versions[0], info, frozenset(_names(versions[0]))) if info.splits else None


def _versions(folder: str, depth: int) -> list[str]:
    """The version folders at most `depth` below this one, as in `config/1.0.0`."""
    names = [name for name in _names(folder) if not name.startswith(".")]
    if INFO in names:
        return [folder]
    if depth == 1:
        names = list(filter(_VERSION.fullmatch, names))
    # TFDS renames a folder once it is complete.
    paths = [os.path.join(folder, name) for name in names if "incomplete" not in name]
    # A folder of plain shards is not worth a request for each of them.
    if not depth or not any(map(files.is_folder, paths[:_PROBED])):
        return []
    found, others = [], []
    for path in paths:
        if not files.is_folder(path):
            others.append(path)
        elif _VERSION.fullmatch(os.path.basename(path)):
            found += _versions(path, 0)
        elif os.path.basename(path) != "lost+found":
            found += [version for version in _versions(path, 1) if version != path]
    # To take the TFDS folder alone would pass over the shards beside it.
    beside = (starts_like_shard(files.look_at(path)[3]) for path in others)
    return found if found and not any(beside) else []


def _names(folder: str) -> list[str]:
    return list(map(os.path.basename, files.children(folder)))


def _json(path: str) -> Any:
    try:
        return msgspec.json.decode(files.read_bytes(path))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise _damaged(path, error) from None


def _damaged(path: str, reason: object) -> Error:
    return Error(
        printable(
            f"{path} is damaged ({reason}). Copy it again, or give a pattern for the shards in "
            "place of the folder."
        )
    )


def _some(names: list[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")
