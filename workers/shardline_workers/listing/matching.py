"""Matches a folder, a pattern or the prefix of a set against the names in a storage."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from shardline_loader.shards import is_url

from ..storage import each, storage_of
from .diagnostics import Notice, passed_over
from .shard_names import is_temporary_folder, mark_of, member_of
from .shard_sets import FolderMatch

WILDCARD = re.compile(r"[*?[]")
_SHARD_SUFFIX = re.compile(r"-[0-9]{5,}-of-([0-9]{5,})")
_SHARDED = re.compile(r"(.+)@([0-9]+)(\..*)?", re.DOTALL)


def entries_of(folder: str) -> dict[str, bool]:
    return storage_of(folder).entries(folder or os.curdir)


def matcher(entries: dict[str, bool], part: str) -> Callable[[str], object]:
    """Brackets are taken literally where some name has them, and else as a set of characters."""
    visible = "" if part.startswith(".") else r"(?!\.)"
    literal = re.compile(visible + fnmatch.translate(part.replace("[", "[[]"))).match
    if "[" not in part or any(map(literal, entries)):
        return literal
    return re.compile(visible + fnmatch.translate(part)).match


def files_in(folder: str, entries: dict[str, bool], wanted: Callable[[str], object]) -> FolderMatch:
    names = [name for name, is_folder in entries.items() if not is_folder and wanted(name)]
    return FolderMatch(folder, entries, sorted(names), wanted)


def folders_in(
    folder: str, entries: dict[str, bool], part: str, notices: list[Notice]
) -> list[str]:
    """The matching subfolders, without temporary ones and copies unless `part` asks for those."""
    wanted = matcher(entries, part)
    names = sorted(name for name, is_folder in entries.items() if is_folder and wanted(name))
    if is_temporary_folder(part) or mark_of(part.rstrip("*")):
        return [os.path.join(folder, name) for name in names]
    kept, passed = [], []
    for name in names:
        path, (mark, original) = os.path.join(folder, name), mark_of(name) or (None, "")
        if is_temporary_folder(name) or (mark != "copy" and entries.get(original)):
            passed.append(path)
        else:
            kept.append(path)
    notices += passed_over("temporary folders and backups", passed)
    return kept


def walk(pattern: str, notices: list[Notice]) -> dict[str, dict[str, bool]]:
    """The folders in which to match the pattern's last part, with their entries."""
    parts = pattern.split("/")
    fixed = 3 if is_url(pattern) else 0
    root = "/".join(parts[:fixed]) or "/" * pattern.startswith("/")
    parts += ["*"] * (parts[-1] == "**")
    return dict(_walk(parts[fixed:-1], notices, root)) if parts[fixed:] else {}


def _walk(
    parts: list[str], notices: list[Notice], folder: str
) -> Iterator[tuple[str, dict[str, bool]]]:
    if parts and not WILDCARD.search(parts[0]):
        yield from _walk(parts[1:], notices, os.path.join(folder, parts[0]))
        return
    entries = entries_of(folder)
    if not parts:
        yield folder, entries
        return
    part, *rest = parts
    if part == "**":
        yield from _walk(rest, notices, folder) if rest else [(folder, entries)]
        part, rest = "*", parts
    inner = [path for path in folders_in(folder, entries, part, notices) if not _is_loop(path)]
    for found in each(partial(_walked, rest, notices), inner, is_url(folder)):
        yield from found


def _is_loop(folder: str) -> bool:
    """Whether it is a link to a folder above itself."""
    if is_url(folder) or not os.path.islink(folder):
        return False
    return any(parent.samefile(folder) for parent in Path(os.path.abspath(folder)).parents)


def _walked(
    parts: list[str], notices: list[Notice], folder: str
) -> list[tuple[str, dict[str, bool]]]:
    return list(_walk(parts, notices, folder))


def _beside(prefix: str) -> tuple[str, str, dict[str, bool]]:
    folder, stem = os.path.split(prefix)
    is_bucket = folder.endswith(":") and is_url(prefix)
    return folder, stem, {} if is_bucket else entries_of(folder)


def set_named(prefix: str) -> FolderMatch:
    """The shards of `train`, `train@4` or `train@4.gz`.

    A plain prefix means the names that a Writer makes, or if there are none, those with a suffix.
    """
    folder, stem, entries = _beside(prefix)

    def wanted(stem: str, total: int | None, suffix: str | None, name: str) -> bool:
        member = member_of(name)
        if member is None or member.stem != f"{stem}-":
            return False
        return total in (None, member.total) and suffix in (None, member.suffix)

    readings = [partial(wanted, stem, None, ""), partial(wanted, stem, None, None)]
    if sharded := _SHARDED.fullmatch(stem):
        readings.append(partial(wanted, sharded[1], int(sharded[2]), sharded[3] or ""))
    selections = [files_in(folder, entries, reading) for reading in readings]
    return next((selection for selection in selections if selection.names), selections[0])


def shards_named(prefix: str) -> dict[str, int]:
    """Each file `prefix-NNNNN-of-NNNNN`, with the size of the set that it belongs to."""
    folder, stem, entries = _beside(prefix)
    return {
        os.path.join(folder, name): int(suffix[1])
        for name in entries
        if name.startswith(stem) and (suffix := _SHARD_SUFFIX.fullmatch(name, len(stem)))
    }
