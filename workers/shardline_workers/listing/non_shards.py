"""Separates shards from the other files that a folder or pattern matches, such as a README.

File names decide where they are clear, and contents where they are not. A file that may be a
damaged shard is kept, so that reading it raises an error and no data is silently lost.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from ..storage import Content
from . import shard_names
from .diagnostics import Diagnostic, skipped_note
from .shard_names import (
    extension,
    has_tfrecord_extension,
    is_metadata,
    name_pattern,
    parse_shard_name,
)

# Classifies each file by its first bytes: "shard", "damaged" (a broken shard), "possible" (no
# evidence), "unlikely" (looks like another format, but would be read) or "other" (not a shard).
Probe: TypeAlias = Callable[[list[str]], Mapping[str, Content]]


class KnownShards:
    """The names of known shards, to tell whether another file is named like one of them."""

    def __init__(self, paths: Iterable[str]) -> None:
        split = list(map(os.path.split, paths))
        self._patterns = {name_pattern(name) for _, name in split}
        # A `-of-N` shard with no extension doesn't make every file without one look like a shard.
        self._extensions = {
            extension(n) for _, n in split if extension(n) or not parse_shard_name(n)
        }
        self._with_sets = {folder for folder, name in split if parse_shard_name(name)}

    def resembles(self, path: str) -> bool:
        name = os.path.basename(path)
        if name_pattern(name) in self._patterns:
            return True
        if is_metadata(name) or _is_marker(name):
            return False
        return has_tfrecord_extension(name) or extension(name) in self._extensions

    def is_beside_set(self, path: str) -> bool:
        """Whether the file shares its folder with a `-of-N` set, but is not named like one."""
        folder, name = os.path.split(path)
        return folder in self._with_sets and not parse_shard_name(name)


def only_shards(paths: list[str], probe: Probe) -> tuple[list[str], list[Diagnostic]]:
    """The paths that are shards, and diagnostics for those that were skipped or are ambiguous."""
    names = {path: path.rpartition("/")[2] for path in paths}
    names = {path: name for path, name in names.items() if not shard_names.is_companion(name)}
    shards = _shards_by_name(names)
    if not (contents := probe([path for path in names if path not in shards])):
        return list(names), []
    ordinary = [path for path in contents if not _is_sidecar(names[path])]
    shards |= {p for p in contents if contents[p] == "shard" and not _may_be_other(names[p])}
    # No clear shard: keep the likeliest files. If they are wrong, the reader will say why.
    if not shards:
        kinds = ({p for p in ordinary if contents[p] == kind} for kind in ("possible", "unlikely"))
        shards = next(filter(None, kinds), set(ordinary))
    if not shards:
        shards = {p for p in contents if contents[p] == "shard" and not names[p].startswith("_")}
    known, skipped, diagnostics = KnownShards(shards), [], []
    for path, content in contents.items():
        if path in shards:
            continue
        if known.resembles(path):
            shards.add(path)
        elif (verdict := _is_data(path, content, known)) is None:
            diagnostics.append(_ambiguous(path))
        elif verdict:
            shards.add(path)
        elif not _is_sidecar(names[path]):
            skipped.append(path)
    diagnostics += skipped_note("files that are no shards", skipped)
    return [path for path in names if path in shards], diagnostics


def _shards_by_name(names: dict[str, str]) -> set[str]:
    """The paths that are shards by name alone. That is all of them if the names are alike."""
    names = {
        path: name
        for path, name in names.items()
        if not (is_metadata(name) or _is_marker(name) or _is_event_log(name))
    }
    members = {path: member for path, name in names.items() if (member := parse_shard_name(name))}
    if len(members) in (0, len(names)) and len(set(map(extension, names.values()))) < 2:
        return set(names)
    # A file named after a shard, such as its preview, has the same number as that shard.
    places = {path: path.removesuffix(member.suffix) for path, member in members.items()}
    taken = Counter(places.values())
    alone = {path for path, place in places.items() if taken[place] == 1}
    return alone | {path for path, name in names.items() if has_tfrecord_extension(name)}


def _is_data(path: str, content: Content, known: KnownShards) -> bool | None:
    """Whether a file that is named unlike the shards is one too. None if that is unclear."""
    name = os.path.basename(path)
    if content == "shard":  # Spark and Scio hide their statistics behind an underscore
        return False if name.startswith("_") or _is_event_log(name) else None
    if is_metadata(name) or content == "other":
        return False
    if content == "damaged":
        return True
    if known.is_beside_set(path):
        return False
    return True if content == "possible" and not name.startswith("_") else None


def _is_sidecar(name: str) -> bool:
    """Whether it is named like a file to skip without a note, such as `info.json` or `_stats`."""
    return is_metadata(name) or name.startswith("_")


def _is_marker(name: str) -> bool:
    """Whether it is named like a job's marker file: `_started_123`, but not `_0.tfrecord`."""
    return name.startswith("_") and not extension(name) and not parse_shard_name(name)


def _is_event_log(name: str) -> bool:
    return ".tfevents." in name


def _may_be_other(name: str) -> bool:
    """Whether tools give this name to statistics, logs or schemas that are in a shard's format."""
    summary = name in ("_metadata", "_common_metadata")  # of Parquet files
    return summary or name.lower().endswith(".pb") or _is_event_log(name)


def _ambiguous(path: str) -> Diagnostic:
    return Diagnostic(
        "ambiguous",
        path,
        f"{path} is named unlike the shards, but may hold records.",
        "Leave it out with a narrower pattern, or list the files to read it too.",
    )
