"""Finds a TensorFlow Datasets (TFDS) folder, and reads its splits, shards and label names."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from shardline_loader.errors import Error, Refused, printable
from shardline_loader.shards import is_url
from shardline_workers.listing import (
    MAX_SHARDS,
    PARTIAL_HINT,
    Diagnostic,
    is_companion,
    is_metadata,
    join_first,
    parse_shard_name,
    skipped_note,
)
from shardline_workers.storage import (
    describe_file,
    file_types,
    is_folder,
    list_folder,
    map_concurrently,
    read_bytes,
    storage_of,
)

INFO, FEATURES, _LABELS = "dataset_info.json", "features.json", ".labels.txt"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
# In order of preference. Saved states rely on it, since a folder may hold copies in both.
_FORMATS = "tfrecord", "array_record"
_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")
_PROBED = 4  # how many of a folder's entries to check for subfolders
_LISTED = 20  # splits or versions in a message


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
    alternative_file_formats: list[str] = []  # of copies that `tfds convert_format` has added

    @property
    def formats(self) -> list[str]:
        return [self.file_format, *self.alternative_file_formats]


@dataclass(frozen=True)
class Folder:
    """The folder of one version of one TFDS dataset, with its parsed dataset_info.json."""

    path: str
    info: _Info
    names: frozenset[str]  # of its files

    @property
    def splits(self) -> dict[str, int | None]:
        """Each split's number of records, or None where the metadata does not state it."""
        return {split.name: split.records for split in self.info.splits}

    def shards(self, split: str | None) -> dict[str, int | None]:
        """Map the path of each shard that the split lists to its number of records, if stated."""
        if not (readable := [name for name in _FORMATS if name in self.info.formats]):
            raise Refused(
                printable(
                    f"{self.path} is in the format {self.info.file_format!r}, and only 'tfrecord' "
                    "and 'array_record' are read. Prepare it again with file_format='tfrecord', "
                    "or add a copy with `tfds convert_format --out_file_format=tfrecord`."
                )
            )
        return self._shards_in(readable[0], split)

    def _shards_in(self, file_format: str, split: str | None) -> dict[str, int | None]:
        chosen = self._split(split)
        count = len(chosen.shard_lengths) or chosen.num_shards
        if not 0 <= count <= MAX_SHARDS:
            raise _damaged(os.path.join(self.path, INFO), f"a split has {count:,} shards")
        names = [self._shard_name(chosen, file_format, number, count) for number in range(count)]
        lengths: list[Any] = chosen.shard_lengths or [None] * count
        return {os.path.join(self.path, name): n for name, n in zip(names, lengths, strict=True)}

    def all_shards(self) -> dict[str, int | None]:
        return {path: n for split in self.splits for path, n in self.shards(split).items()}

    def present(self, split: str | None) -> tuple[list[str], list[Diagnostic]]:
        """The paths of the split's shards that exist, and diagnostics for missing or extra ones."""
        chosen, paths = self._split(split), list(self.shards(split))
        there = {os.path.join(self.path, name) for name in self.names}
        for inner in set(map(os.path.dirname, paths)) - {self.path}:
            there.update(list_folder(inner) if is_folder(inner) else ())
        listed = (self._shards_in(each, name) for each in self.info.formats for name in self.splits)
        unlisted = sorted(filter(_is_named_like_shard, there.difference(*listed)))
        diagnostics = skipped_note(f"files that {INFO} does not list", unlisted)
        if missing := [path for path in paths if path not in there]:
            problem = (
                f"{self.path} lacks {len(missing):,} of the {len(paths):,} shards of the split "
                f"{chosen.name!r}: {self._join_first(missing)}."
            )
            if unlisted:
                problem += f" It has files that {INFO} does not list: {self._join_first(unlisted)}."
            diagnostics = [
                Diagnostic("missing", missing[0], problem, f"Copy the rest, or {PARTIAL_HINT}.")
            ]
        return [path for path in paths if path in there], diagnostics

    def _join_first(self, paths: list[str]) -> str:
        return join_first([path.removeprefix(self.path).lstrip("/") for path in paths], 4)

    def _split(self, name: str | None) -> _Split:
        splits = {split.name: split for split in self.info.splits}
        if name is None and len(splits) == 1:
            return self.info.splits[0]
        if name in splits:
            return splits[name]
        problem = "several splits" if name is None else f"no split {name!r}, but"
        raise Refused(
            printable(
                f"{self.path} has {problem}: {join_first(list(map(repr, splits)), _LISTED)}. "
                f"Choose one, as with split={next(iter(splits))!r} or a command's --split."
            )
        )

    def _shard_name(self, split: _Split, file_format: str, number: int, count: int) -> str:
        digits = max(5, len(str(count)))
        parts = {
            "DATASET": self.info.name,
            "SPLIT": split.name,
            "FILEFORMAT": file_format,
            "SHARD_INDEX": f"{number:0{digits}}",
            "NUM_SHARDS": f"{count:0{digits}}",
            "SHARD_X_OF_Y": f"{number:0{digits}}-of-{count:0{digits}}",
        }
        template = split.filepath_template or _TEMPLATE
        name = re.sub(r"\{(\w+)\}", lambda part: parts.get(part[1], part[0]), template)
        if os.path.isabs(name) or ".." in name.split("/"):
            raise _damaged(os.path.join(self.path, INFO), f"{name!r} is outside the folder")
        return os.path.normpath(name)

    def features(self) -> Any:
        """The contents of features.json, which the oldest folders lack."""
        return _json(os.path.join(self.path, FEATURES)) if FEATURES in self.names else None

    def label_files(self) -> dict[str, list[str]]:
        """The class names in each `.labels.txt` file, by the file's name without that suffix."""
        found = {}
        for name in sorted(self.names):
            if name.endswith(_LABELS) and not name.startswith("."):
                text = read_bytes(os.path.join(self.path, name)).decode(errors="replace")
                lines = map(str.strip, text.split("\n"))
                found[name.removesuffix(_LABELS)] = list(filter(None, lines))
        return found


def find(path: str) -> Folder | None:
    """The TFDS folder at `path` or below it, or None. Raises if there are several.

    `path` may be the folder of a version, or that of the config or dataset above it.
    """
    versions = _versions(path, 2)
    if len(versions) > 1:
        choices = [version.removeprefix(path).lstrip("/") for version in versions]
        raise Refused(
            printable(
                f"{path} has several TFDS configs or versions: {join_first(choices, _LISTED)}. "
                f"Name one, as '{versions[-1]}'."
            )
        )
    return _read(versions[0]) if versions else None


def folders_of_shards(paths: Iterable[str]) -> dict[str, tuple[Folder, int | None]]:
    """Map each of these shards that a TFDS folder lists to that folder and its record count.

    The metadata is beside a shard, or one level up. If the first folder of shards has none, the
    others are not checked, since a dataset may have thousands.
    """
    paths = set(paths)
    first, *others = sorted({path.rpartition("/")[0] or "/" for path in paths})
    if not (folders := _at_or_above([first])):
        return {}
    listed: dict[str, tuple[Folder, int | None]] = {}
    for folder in folders + _at_or_above(others):
        with suppress(Error):  # metadata that can't be used lists no shard
            listed |= {
                path: (folder, n) for path, n in folder.all_shards().items() if path in paths
            }
    return listed


def _at_or_above(folders: list[str]) -> list[Folder]:
    """The TFDS folders among these folders and their parents."""

    def described(folder: str) -> Folder | None:
        with suppress(Error):  # the shards may be all that these credentials can read
            if storage_of(folder).kind(os.path.join(folder, INFO)) == "file":
                return _read(folder)
        return None

    parents = {os.path.dirname(f) for f in folders if not is_url(f) or f.count("/") > 2}
    places = sorted({*folders, *parents})
    return list(filter(None, map_concurrently(described, places, any(map(is_url, places)))))


def _is_named_like_shard(path: str) -> bool:
    name = os.path.basename(path)
    return parse_shard_name(name) is not None and not (is_companion(name) or is_metadata(name))


def _read(folder: str) -> Folder | None:
    stated = _json(info_path := os.path.join(folder, INFO))
    # Other libraries use the same file name, for a file that has no list of splits.
    if not isinstance(stated, dict) or not isinstance(stated.get("splits"), list):
        return None
    try:
        info = msgspec.convert(stated, _Info, strict=False)
    except msgspec.ValidationError as error:
        raise _damaged(info_path, error) from None
    return Folder(folder, info, frozenset(_names(folder))) if info.splits else None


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
    if not depth or not any(map(is_folder, paths[:_PROBED])):
        return []
    found, others = [], []
    for path in paths:
        if not is_folder(path):
            others.append(path)
        elif _VERSION.fullmatch(os.path.basename(path)):
            found += _versions(path, 0)
        elif os.path.basename(path) != "lost+found":
            found += [version for version in _versions(path, 1) if version != path]
    # If there are shards beside the TFDS folder, using that folder alone would skip them.
    formats = (file_types.format_of(describe_file(path)[3]) for path in others)
    beside = (name in ("TFRecord", "ArrayRecord") for name in formats)
    return found if found and not any(beside) else []


def _names(folder: str) -> list[str]:
    return list(map(os.path.basename, list_folder(folder)))


def _json(path: str) -> Any:
    try:
        return msgspec.json.decode(read_bytes(path))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise _damaged(path, error) from None


def _damaged(path: str, reason: object) -> Error:
    other = "features=" if path.endswith(FEATURES) else "a pattern in place of the folder"
    return Error(printable(f"{path} is damaged ({reason}). Copy it again, or give {other}."))
