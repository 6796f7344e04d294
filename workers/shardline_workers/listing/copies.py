"""Keeps copies and unfinished downloads from being read as shards."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from shardline_loader.errors import Error
from shardline_loader.shards import is_url

from ..storage import FileInfo, each, storage_of
from .diagnostics import PARTIAL, Notice, passed_over
from .non_shards import Family, Probe
from .shard_names import (
    COMPRESSED,
    Mark,
    extending,
    has_random_suffix,
    is_companion,
    is_metadata,
    mark_of,
    member_of,
)
from .shard_sets import FolderMatch

# What wget and macOS add to a name that is taken. Shards are numbered like that too.
_NUMBER = re.compile(r"\.[0-9]+$| [0-9]+(?=(\.[^. ]+)*$)")
_BOUNDARY = re.compile(r"[\W_]")
_WHAT = {"unfinished": "an unfinished download", "backup": "a backup", "copy": "a copy"}


def is_leftover(mark: Mark, original: str) -> bool:
    """Whether the name alone rules it out. Outside a set, `x (1)` may have records of its own."""
    return mark != "copy" or member_of(original) is not None


def check_leftovers(
    folder: str,
    entries: Collection[str],
    leftovers: Mapping[str, tuple[Mark, str]],
    family: Family,
    probe: Probe,
) -> list[Notice]:
    """Leftovers are never read. One is an error if it stands for a shard that is not there."""
    notices, passed = [], []
    for name, (mark, original) in leftovers.items():
        if is_companion(original):
            continue
        path, shard = os.path.join(folder, name), os.path.join(folder, original)
        what, remedy = f"{name} is {_WHAT[mark]} of it.", f"Restore the shard, or {PARTIAL}."
        if original not in entries and _is_shard(path, shard, family, probe):
            notices.append(Notice("missing", shard, f"{shard} is missing, and {what}", remedy))
        elif original in entries and family.resembles(shard) and _is_empty(shard, path, mark):
            notices.append(Notice("empty", shard, f"{shard} is empty, and {what}", remedy))
        elif (
            original in entries and has_random_suffix(name) and _has_own_records(path, shard, probe)
        ):
            notices.append(_differs(path, original))
        else:
            passed.append(path)
    return notices + passed_over("copies and unfinished downloads", passed)


def _is_shard(leftover: str, original: str, family: Family, probe: Probe) -> bool:
    name = os.path.basename(original)
    if family.is_beside_set(original) or is_metadata(name):
        return family.resembles(original)
    named = member_of(name) is not None or family.resembles(original)
    return named or probe([leftover])[leftover] == "shard"


def _is_empty(shard: str, leftover: str, mark: Mark) -> bool:
    """Browsers hold the final name with an empty file until the download is done."""
    if storage_of(shard).kind(shard) != "file" or _file_info(shard).size:
        return False
    return mark == "unfinished" or _file_info(leftover).size > 0


def _has_own_records(path: str, shard: str, probe: Probe) -> bool:
    """Whether it holds records, and is neither a copy of the shard nor its start."""
    if storage_of(shard).kind(shard) != "file" or probe([path])[path] not in ("shard", "possible"):
        return False
    ours, theirs = _file_info(path), _file_info(shard)
    is_cut = ours.size < theirs.size and theirs.head.startswith(ours.head)
    return not (is_cut or _same(ours, theirs))


def _differs(path: str, original: str) -> Notice:
    problem = f"{path} is named like a copy of {original}, but their bytes differ."
    return Notice("ambiguous", path, problem, "Remove one of them, or list the files to read.")


def _same(ours: FileInfo, theirs: FileInfo) -> bool:
    return (ours.size, ours.head, ours.tail) == (theirs.size, theirs.head, theirs.tail)


def _copies_among(pairs: list[tuple[str, str]]) -> list[str]:
    """The first path of each pair whose files have the same size and ends, and are not empty."""

    def is_copy(pair: tuple[str, str]) -> bool:
        try:
            return (ours := _file_info(pair[0])).size > 0 and _same(ours, _file_info(pair[1]))
        except Error:  # reading the file raises this again
            return False

    verdicts = each(is_copy, pairs, any(is_url(path) for path, _ in pairs))
    return [path for (path, _), verdict in zip(pairs, verdicts, strict=True) if verdict]


def without_copied_folders(selections: list[FolderMatch]) -> tuple[list[FolderMatch], list[Notice]]:
    """Compares the shards of `day_backup/` or `day (1)/` with those of `day/`, at any depth."""
    names = {selection.folder: selection.names for selection in selections}
    notices, passed = [], set[str]()
    for folder, original in _folders_named_after(names):
        shared = sorted(set(names[folder]).intersection(names[original]))
        if same := _copies_among([(f"{folder}/{name}", f"{original}/{name}") for name in shared]):
            if len(same) == len(names[folder]):
                passed.add(folder)
            else:
                notices.append(_copied_folder(folder, original))
    for folder in sorted(names.keys() - passed):
        parts = [mark[1] if (mark := mark_of(part)) else part for part in folder.split("/")]
        if (original := "/".join(parts)) != folder and original in names:
            notices.append(_copied_folder(folder, original))
    notices = [notice for notice in notices if notice.path not in passed]
    kept = [selection for selection in selections if selection.folder not in passed]
    return kept, notices + passed_over("copies of folders", list(passed))


def _copied_folder(folder: str, original: str) -> Notice:
    problem = f"{folder} is named like a copy of {original}, but their shards are not all the same."
    return Notice("ambiguous", folder, problem, "Remove one of them, or list the folders to read.")


def _folders_named_after(folders: Collection[str]) -> Iterator[tuple[str, str]]:
    """Pairs whose paths differ in one part, where the first extends the second."""
    siblings = defaultdict[tuple[str, str], list[str]](list)
    for folder in folders:
        above, below = folder, ""
        while "/" in above:
            above, _, name = above.rpartition("/")
            siblings[above, below].append(name)
            below = f"/{name}{below}"
    for (above, below), names in siblings.items():
        for name, other in extending(names, folders=True) if len(names) > 1 else ():
            yield f"{above}/{name}{below}", f"{above}/{other}{below}"


def without_copies(
    folder: str, names: list[str], marks: Mapping[str, tuple[Mark, str]]
) -> tuple[list[str], list[Notice]]:
    """Of one folder's shards, compares each that is named after another with that one."""
    pairs = [(os.path.join(folder, a), os.path.join(folder, b)) for a, b in extending(names)]
    passed = list(set(_copies_among(pairs)))
    present, notices, copied = set(names), [], set(map(os.path.basename, passed))
    for name, original, is_copy_name in _named_after(names, marks):
        path, shard = os.path.join(folder, name), os.path.join(folder, original)
        if name in copied:
            continue
        if original not in present:
            passed.append(path)  # the check of its set finds the gap
            continue
        ours, theirs = _file_info(path), _file_info(shard)
        same_start = theirs.head.startswith(ours.head)
        is_cut = same_start and ours.size < theirs.size and member_of(name)
        if is_cut or _same(ours, theirs):
            passed.append(path)
        elif same_start or is_copy_name:
            notices.append(_differs(path, original))
    dropped = {os.path.basename(path) for path in [*passed, *(n.path for n in notices)]}
    notices += passed_over("copies and unfinished downloads", passed)
    return [name for name in names if name not in dropped], notices


def _named_after(
    names: list[str], marks: Mapping[str, tuple[Mark, str]]
) -> Iterator[tuple[str, str, bool]]:
    """Each such name, the other name, and whether shards are seldom named so on purpose."""
    present, first_copies = set(names), dict[str, str]()
    suffixes = defaultdict[tuple[str, str], set[str]](set)
    for member in filter(None, map(member_of, names)):
        suffixes[member.stem, member.of].add(member.suffix)
    for name in names:
        if name in marks:
            if (original := marks[name][1]) in present:
                yield name, original, True
            elif (first := first_copies.setdefault(original, name)) != name:
                yield name, first, False
        elif (inflated := COMPRESSED.sub("", name)) != name and inflated in present:
            yield name, inflated, True
        elif own := member_of(name):
            if original := _plain_name(name, own.suffix, suffixes[own.stem, own.of]):
                yield name, original, True
        elif (original := _NUMBER.sub("", name)) != name and original in present:
            yield name, original, False


def _plain_name(name: str, suffix: str, others: set[str]) -> str:
    """For a shard of a set that has more in its suffix than another has: its name without that."""
    for cut in (found.start() for found in _BOUNDARY.finditer(suffix)):
        start, end = suffix[:cut], suffix[cut:]
        if start in others and not COMPRESSED.fullmatch(end):
            return name.removesuffix(suffix) + start
        if start and end in others:
            return name.removesuffix(suffix) + end
    return ""


def _file_info(path: str) -> FileInfo:
    return storage_of(path).file_info(path)
