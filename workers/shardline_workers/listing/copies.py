"""Keeps copies, backups and unfinished downloads of shards from being read as extra shards.

A *leftover* is a file that its name alone rules out, such as `x.bak` or `x.part`. Other names only
suggest a copy, such as `x (1)` or `x_old`. Such a file is compared with its *original*, the file
that it is named after, by size and by its first and last bytes. A `Mark` is what a name suggests:
"unfinished", "backup" or "copy". `marks` and `leftovers` map a name to its mark and original.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from shardline_loader.errors import Error
from shardline_loader.shards import is_url

from ..storage import FileInfo, map_concurrently, storage_of
from .diagnostics import PARTIAL_HINT, Diagnostic, skipped_note
from .non_shards import KnownShards, Probe
from .shard_names import (
    COMPRESSED,
    Mark,
    decompressed_name,
    extended_names,
    has_random_suffix,
    is_companion,
    is_metadata,
    mark_of,
    parse_shard_name,
)
from .shard_sets import FolderMatch

# The number that wget and macOS add to a name that is taken. Real shards are numbered this way too.
_NUMBER = re.compile(r"\.[0-9]+$| [0-9]+(?=(\.[^. ]+)*$)")
_BOUNDARY = re.compile(r"[\W_]")
_WHAT = {"unfinished": "an unfinished download", "backup": "a backup", "copy": "a copy"}


def is_leftover(mark: Mark, original: str) -> bool:
    """Whether the name alone rules a file out.

    `x (1)` may have records of its own, unless `x` belongs to a `-of-N` set.
    """
    return mark != "copy" or parse_shard_name(original) is not None


def check_leftovers(
    folder: str,
    entries: Collection[str],
    leftovers: Mapping[str, tuple[Mark, str]],
    known: KnownShards,
    probe: Probe,
) -> list[Diagnostic]:
    """Report one folder's leftovers, which are never read.

    A leftover is an error if its original is a shard that is missing or empty, or if it has a
    random suffix and records of its own. The others only get a note.
    """
    diagnostics, skipped = [], []
    for name, (mark, original) in leftovers.items():
        if is_companion(original):
            continue
        path, shard = os.path.join(folder, name), os.path.join(folder, original)
        what, remedy = f"{name} is {_WHAT[mark]} of it.", f"Restore the shard, or {PARTIAL_HINT}."
        if original not in entries and _is_shard(path, shard, known, probe):
            diagnostics.append(
                Diagnostic("missing", shard, f"{shard} is missing, and {what}", remedy)
            )
        elif original in entries and known.resembles(shard) and _is_empty(shard, path, mark):
            diagnostics.append(Diagnostic("empty", shard, f"{shard} is empty, and {what}", remedy))
        elif (
            original in entries and has_random_suffix(name) and _has_own_records(path, shard, probe)
        ):
            diagnostics.append(_differs(path, original))
        else:
            skipped.append(path)
    return diagnostics + skipped_note("copies and unfinished downloads", skipped)


def _is_shard(leftover: str, original: str, known: KnownShards, probe: Probe) -> bool:
    """Whether the missing `original` of this leftover would be a shard."""
    name = os.path.basename(original)
    if known.is_beside_set(original) or is_metadata(name):
        return known.resembles(original)
    named = parse_shard_name(name) is not None or known.resembles(original)
    return named or probe([leftover])[leftover] == "shard"


def _is_empty(shard: str, leftover: str, mark: Mark) -> bool:
    """Whether the shard is an empty placeholder, as browsers keep until a download is done."""
    if storage_of(shard).kind(shard) != "file" or _file_info(shard).size:
        return False
    return mark == "unfinished" or _file_info(leftover).size > 0


def _has_own_records(path: str, shard: str, probe: Probe) -> bool:
    """Whether `path` holds records, and is neither a full nor a truncated copy of the shard."""
    if storage_of(shard).kind(shard) != "file" or probe([path])[path] not in ("shard", "possible"):
        return False
    ours, theirs = _file_info(path), _file_info(shard)
    is_truncated = ours.size < theirs.size and theirs.head.startswith(ours.head)
    return not (is_truncated or _same(ours, theirs))


def _differs(path: str, original: str) -> Diagnostic:
    problem = f"{path} is named like a copy of {original}, but their bytes differ."
    return Diagnostic("ambiguous", path, problem, "Remove one of them, or list the files to read.")


def _same(ours: FileInfo, theirs: FileInfo) -> bool:
    return (ours.size, ours.head, ours.tail) == (theirs.size, theirs.head, theirs.tail)


def _copies_among(pairs: list[tuple[str, str]]) -> list[str]:
    """The first path of each pair of non-empty files with the same size, start and end."""

    def is_copy(pair: tuple[str, str]) -> bool:
        try:
            return (ours := _file_info(pair[0])).size > 0 and _same(ours, _file_info(pair[1]))
        except Error:  # reading the file raises this again
            return False

    verdicts = map_concurrently(is_copy, pairs, any(is_url(path) for path, _ in pairs))
    return [path for (path, _), verdict in zip(pairs, verdicts, strict=True) if verdict]


def without_copied_folders(
    matches: list[FolderMatch],
) -> tuple[list[FolderMatch], list[Diagnostic]]:
    """Drop folders that are copies of another, such as `day_backup/` or `day (1)/` beside `day/`.

    The differing part of the path may be at any depth. A folder that is named like a copy but has
    different shards is reported as ambiguous.
    """
    names = {match.folder: match.names for match in matches}
    diagnostics, skipped = [], set[str]()
    for folder, original in _folders_named_after(names):
        shared = sorted(set(names[folder]).intersection(names[original]))
        if same := _copies_among([(f"{folder}/{name}", f"{original}/{name}") for name in shared]):
            if len(same) == len(names[folder]):
                skipped.add(folder)
            else:
                diagnostics.append(_copied_folder(folder, original))
    for folder in sorted(names.keys() - skipped):
        parts = [mark[1] if (mark := mark_of(part)) else part for part in folder.split("/")]
        if (original := "/".join(parts)) != folder and original in names:
            diagnostics.append(_copied_folder(folder, original))
    diagnostics = [diagnostic for diagnostic in diagnostics if diagnostic.path not in skipped]
    kept = [match for match in matches if match.folder not in skipped]
    return kept, diagnostics + skipped_note("copies of folders", list(skipped))


def _copied_folder(folder: str, original: str) -> Diagnostic:
    problem = f"{folder} is named like a copy of {original}, but their shards are not all the same."
    return Diagnostic(
        "ambiguous", folder, problem, "Remove one of them, or list the folders to read."
    )


def _folders_named_after(folders: Collection[str]) -> Iterator[tuple[str, str]]:
    """Pairs of folders that differ in one path component, where the first extends the second."""
    siblings = defaultdict[tuple[str, str], list[str]](list)
    for folder in folders:
        above, below = folder, ""
        while "/" in above:
            above, _, name = above.rpartition("/")
            siblings[above, below].append(name)
            below = f"/{name}{below}"
    for (above, below), names in siblings.items():
        for name, other in extended_names(names, folders=True) if len(names) > 1 else ():
            yield f"{above}/{name}{below}", f"{above}/{other}{below}"


def without_copies(
    folder: str, names: list[str], marks: Mapping[str, tuple[Mark, str]]
) -> tuple[list[str], list[Diagnostic]]:
    """Drop the copies among a folder's shards, by comparing each with its original."""
    pairs = [(os.path.join(folder, a), os.path.join(folder, b)) for a, b in extended_names(names)]
    skipped = list(set(_copies_among(pairs)))
    present, diagnostics, copied = set(names), [], set(map(os.path.basename, skipped))
    for name, original, is_copy_name in _named_after(names, marks):
        path, shard = os.path.join(folder, name), os.path.join(folder, original)
        if name in copied:
            continue
        if original not in present:
            skipped.append(path)  # check_sets reports the missing original
            continue
        ours, theirs = _file_info(path), _file_info(shard)
        same_start = theirs.head.startswith(ours.head)
        is_truncated = same_start and ours.size < theirs.size and parse_shard_name(name)
        if is_truncated or _same(ours, theirs):
            skipped.append(path)
        elif same_start or is_copy_name:
            diagnostics.append(_differs(path, original))
    dropped = {os.path.basename(path) for path in [*skipped, *(n.path for n in diagnostics)]}
    diagnostics += skipped_note("copies and unfinished downloads", skipped)
    return [name for name in names if name not in dropped], diagnostics


def _named_after(
    names: list[str], marks: Mapping[str, tuple[Mark, str]]
) -> Iterator[tuple[str, str, bool]]:
    """Yield (name, original, is_copy_name) for each file that is named after another.

    `is_copy_name` is true if real shards are seldom named that way on purpose.
    """
    present, first_copies = set(names), dict[str, str]()
    suffixes = defaultdict[tuple[str, str], set[str]](set)
    for member in filter(None, map(parse_shard_name, names)):
        suffixes[member.stem, member.of].add(member.suffix)
    for name in names:
        if name in marks:
            if (original := marks[name][1]) in present:
                yield name, original, True
            elif (first := first_copies.setdefault(original, name)) != name:
                yield name, first, False
        elif (inflated := decompressed_name(name)) != name and inflated in present:
            yield name, inflated, True
        elif own := parse_shard_name(name):
            if original := _plain_name(name, own.suffix, suffixes[own.stem, own.of]):
                yield name, original, True
        elif (original := _NUMBER.sub("", name)) != name and original in present:
            yield name, original, False


def _plain_name(name: str, suffix: str, others: set[str]) -> str:
    """The name without the extra part of its suffix, judged by the `others` suffixes in its set.

    For example, `a-0-of-2.old.gz` gives `a-0-of-2.gz` if another shard ends in `.gz`. Returns "" if
    the suffix has no extra part.
    """
    for cut in (found.start() for found in _BOUNDARY.finditer(suffix)):
        start, end = suffix[:cut], suffix[cut:]
        if start in others and not COMPRESSED.fullmatch(end):
            return name.removesuffix(suffix) + start
        if start and end in others:
            return name.removesuffix(suffix) + end
    return ""


def _file_info(path: str) -> FileInfo:
    return storage_of(path).file_info(path)
