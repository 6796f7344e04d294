"""Globbing for any storage: matches a folder, a pattern or a shard prefix against file names.

Only names are examined here. `search.py` then decides which of the matches are shards.
"""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from shardline_loader.errors import Refused, printable
from shardline_loader.shards import is_url

from ..storage import map_concurrently, storage_of
from .diagnostics import Diagnostic, skipped_note
from .shard_names import MAX_SHARDS, is_temporary_folder, mark_of, parse_shard_name
from .shard_sets import FolderMatch

WILDCARD = re.compile(r"[*?[]")
_BRACES = re.compile(r"\{(?:([0-9]{1,18})\.\.([0-9]{1,18})|([^{}]*,[^{}]*))\}")
_SHARD_SUFFIX = re.compile(r"-[0-9]{5,}-of-([0-9]{5,})")
_SHARDED = re.compile(r"(.+)@([0-9]+)(\..*)?", re.DOTALL)


def expand_braces(name: str) -> list[str]:
    """The names that `{008..011}` and `{a,b}` stand for, in a shell's order."""
    if not (found := _BRACES.search(name)):
        return [name]
    first, last, listed = found.groups()
    choices: Iterable[str]
    if listed is None:
        padded = any(bound.startswith("0") and bound != "0" for bound in (first, last))
        width, step = padded * max(len(first), len(last)), 1 if int(first) <= int(last) else -1
        choices = (str(n).zfill(width) for n in range(int(first), int(last) + step, step))
    else:
        choices = listed.split(",")
    names: dict[str, None] = {}  # nested braces give some names twice
    for choice in choices:
        names |= dict.fromkeys(expand_braces(name[: found.start()] + choice + name[found.end() :]))
        if len(names) > MAX_SHARDS:
            raise Refused(
                f"the braces in '{printable(name)}' stand for over {MAX_SHARDS:,} names. "
                "Check their numbers."
            )
    return list(names)


def entries_of(folder: str) -> dict[str, bool]:
    """Map each name in the folder to whether it is a folder. "" means the working directory."""
    return storage_of(folder).entries(folder or os.curdir)


def matcher(entries: dict[str, bool], part: str) -> Callable[[str], object]:
    """A predicate for the names that match `part`, one component of a glob pattern.

    Hidden names match only if `part` starts with a dot. Brackets are taken literally if some entry
    matches that way, and otherwise as a character class.
    """
    visible = "" if part.startswith(".") else r"(?!\.)"
    literal = re.compile(visible + fnmatch.translate(part.replace("[", "[[]"))).match
    if "[" not in part or any(map(literal, entries)):
        return literal
    return re.compile(visible + fnmatch.translate(part)).match


def files_in(folder: str, entries: dict[str, bool], wanted: Callable[[str], object]) -> FolderMatch:
    """The files among a folder's entries whose names satisfy `wanted`."""
    names = [name for name, is_folder in entries.items() if not is_folder and wanted(name)]
    return FolderMatch(folder, entries, sorted(names), wanted)


def folders_in(
    folder: str, entries: dict[str, bool], part: str, diagnostics: list[Diagnostic]
) -> list[str]:
    """The subfolders that match `part`.

    Temporary folders and backups are skipped, with a note added to `diagnostics`, unless `part`
    itself is named like one.
    """
    wanted = matcher(entries, part)
    names = sorted(name for name, is_folder in entries.items() if is_folder and wanted(name))
    if is_temporary_folder(part) or mark_of(part.rstrip("*")):
        return [os.path.join(folder, name) for name in names]
    kept, skipped = [], []
    for name in names:
        path, (mark, original) = os.path.join(folder, name), mark_of(name) or (None, "")
        if is_temporary_folder(name) or (mark != "copy" and entries.get(original)):
            skipped.append(path)
        else:
            kept.append(path)
    diagnostics += skipped_note("temporary folders and backups", skipped)
    return kept


def walk(pattern: str, diagnostics: list[Diagnostic]) -> dict[str, dict[str, bool]]:
    """Expand all but the last component of a pattern. Returns those folders, with their entries."""
    parts = pattern.split("/")
    fixed = 3 if is_url(pattern) else 0
    root = "/".join(parts[:fixed]) or "/" * pattern.startswith("/")
    root += "/" * root.endswith("://")  # without a host, as in hdfs:///data, it must not gain one
    parts += ["*"] * (parts[-1] == "**")
    return dict(_walk(parts[fixed:-1], diagnostics, root)) if parts[fixed:] else {}


def _walk(
    parts: list[str], diagnostics: list[Diagnostic], folder: str
) -> Iterator[tuple[str, dict[str, bool]]]:
    if parts and not WILDCARD.search(parts[0]):
        yield from _walk(parts[1:], diagnostics, os.path.join(folder, parts[0]))
        return
    entries = entries_of(folder)
    if not parts:
        yield folder, entries
        return
    part, *rest = parts
    if part == "**":
        yield from _walk(rest, diagnostics, folder) if rest else [(folder, entries)]
        part, rest = "*", parts
    inner = [path for path in folders_in(folder, entries, part, diagnostics) if not _is_loop(path)]
    for found in map_concurrently(partial(_walked, rest, diagnostics), inner, is_url(folder)):
        yield from found


def _is_loop(folder: str) -> bool:
    """Whether the folder is a symlink to one of its own ancestors."""
    if is_url(folder) or not os.path.islink(folder):
        return False
    return any(parent.samefile(folder) for parent in Path(os.path.abspath(folder)).parents)


def _walked(
    parts: list[str], diagnostics: list[Diagnostic], folder: str
) -> list[tuple[str, dict[str, bool]]]:
    return list(_walk(parts, diagnostics, folder))


def _split_and_list(prefix: str) -> tuple[str, str, dict[str, bool]]:
    """Split a prefix into its folder and its last component, and list that folder."""
    folder, stem = os.path.split(prefix)
    is_bucket = folder.endswith(":") and is_url(prefix)
    return folder, stem, {} if is_bucket else entries_of(folder)


def set_named(prefix: str) -> FolderMatch:
    """The shards that a prefix such as `train`, `train@4` or `train@4.gz` stands for.

    A plain prefix means `train-NNNNN-of-NNNNN`, as a Writer names them. If there are none, it means
    such names with any suffix.
    """
    folder, stem, entries = _split_and_list(prefix)

    def wanted(stem: str, total: int | None, suffix: str | None, name: str) -> bool:
        member = parse_shard_name(name)
        if member is None or member.stem != f"{stem}-":
            return False
        return total in (None, member.total) and suffix in (None, member.suffix)

    readings = [partial(wanted, stem, None, ""), partial(wanted, stem, None, None)]
    if sharded := _SHARDED.fullmatch(stem):
        readings.append(partial(wanted, sharded[1], int(sharded[2]), sharded[3] or ""))
    matches = [files_in(folder, entries, reading) for reading in readings]
    return next((match for match in matches if match.names), matches[0])


def shards_named(prefix: str) -> dict[str, int]:
    """Map each file `prefix-NNNNN-of-NNNNN` to the shard count in its name."""
    folder, stem, entries = _split_and_list(prefix)
    return {
        os.path.join(folder, name): int(suffix[1])
        for name in entries
        if name.startswith(stem) and (suffix := _SHARD_SUFFIX.fullmatch(name, len(stem)))
    }
