"""Checks that each set of shards named `-of-N` is complete, unique, and has no empty download.

A *set* is the shards of one name and count, such as `train-00000-of-00004` and its three siblings.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from shardline_loader.shards import Shard

from .diagnostics import PARTIAL_HINT, Diagnostic, join_first
from .shard_names import ShardName, parse_shard_name

_Key: TypeAlias = tuple[str, str]  # a set's stem and its "-of-N"
_FEW_RECORDS = 4


class FolderMatch(NamedTuple):
    """What one path, pattern or prefix matches in one folder."""

    folder: str
    entries: Collection[str]  # all names in the folder
    names: list[str]  # of the matching files
    would_match: Callable[[str], object]  # whether a file of this name would have matched


def check_sets(matches: list[FolderMatch], paths: Iterable[str]) -> Iterator[Diagnostic]:
    """Report missing shards, and folders that hold several sets of the same name.

    `paths` are all of the dataset's shards, since a set may be spread over several folders.
    """
    spread = _spread_sets(paths) if len(matches) > 1 else {}
    for match in matches:
        sets, counts = _sets(match.names), defaultdict[str, list[str]](list)
        for stem, of in sets:
            counts[stem].append(of)
        for (stem, of), members in sets.items():
            if len(counts[stem]) > 1 and of == counts[stem][0]:
                yield _several_sets(match.folder, stem, counts[stem])
            elsewhere = spread.get((stem, of), set())
            yield from _repeated(match.folder, members)
            yield from _missing(match, members, elsewhere)


def _sets(names: Iterable[str]) -> dict[_Key, list[ShardName]]:
    sets = defaultdict(list)
    for member in filter(None, map(parse_shard_name, names)):
        sets[member.stem, member.of].append(member)
    return sets


def _repeated(folder: str, members: list[ShardName]) -> Iterator[Diagnostic]:
    """Report a shard number that occurs twice, which shows a second set with another suffix."""
    first: dict[int, ShardName] = {}
    for member in members:
        if (other := first.setdefault(member.number, member)) != member:
            names = [f"{m.stem}{m.digits}{m.of}{m.suffix}" for m in (other, member)]
            yield Diagnostic(
                "ambiguous",
                os.path.join(folder, f"{member.stem}*{member.of}*"),
                f"{folder} holds several sets of the same name and count: {join_first(names)}.",
                "Remove the older set, or give a pattern for each set to read.",
            )
            return


def _spread_sets(paths: Iterable[str]) -> dict[_Key, set[int]]:
    """The shard numbers of each set across all folders, for sets in which no number repeats."""
    numbers = defaultdict[_Key, list[int]](list)
    for member in filter(None, map(parse_shard_name, map(os.path.basename, paths))):
        numbers[member.stem, member.of].append(member.number)
    return {key: set(found) for key, found in numbers.items() if len(set(found)) == len(found)}


def _several_sets(folder: str, stem: str, counts: list[str]) -> Diagnostic:
    options = [f"{stem}*{of}*" for of in counts]
    return Diagnostic(
        "ambiguous",
        os.path.join(folder, f"{stem}*"),
        f"{folder} holds several sets of the same name: {join_first(options)}.",
        f"Remove the older set, or name one, as '{os.path.join(folder, options[-1])}'.",
    )


def _missing(
    match: FolderMatch, members: list[ShardName], elsewhere: set[int]
) -> Iterator[Diagnostic]:
    """Report the set's absent shards, except those that the user's pattern would not match."""
    stem, _, of, suffix, _, total = members[0]
    taken = {member.number for member in members} | elsewhere
    if len(taken) == total and not {0, total} <= taken:
        return
    # A set is numbered from 0 or from 1. Without its first or last shard, it could be either.
    beside = _sets(match.entries)[stem, of]
    ends = {0, total} & (taken | {member.number for member in beside})
    numbers = sorted({*range(1, total), *(ends or {0, total})} - taken)
    width = min(len(member.digits) for member in members)
    names = {number: f"{stem}{number:0{width}}{of}{suffix}" for number in numbers}
    names = {number: name for number, name in names.items() if match.would_match(name)}
    if not ends and 0 in names and total in names:
        names[0] += f" (or {names.pop(total)}, if they are numbered from 1)"
    if names:
        path = os.path.join(match.folder, f"{stem}*{of}{suffix}")
        yield Diagnostic(
            "missing",
            path,
            f"{path} is not one whole set: it lacks {len(names):,} of its {total:,} shards, "
            f"{join_first(list(names.values()))}.",
            f"Copy the rest, list the files to read, or {PARTIAL_HINT}.",
        )


def check_empty(
    shards: list[Shard], explicit: Collection[str], records_in: Callable[[Shard], int]
) -> Iterator[Diagnostic]:
    """Report each shard of 0 bytes. In a set, it is an error unless a writer could have left it.

    Writers leave empty shards only when there are few records to distribute, and only uncompressed
    ones, since a compressed shard has a header. Shards that the user named one by one (`explicit`)
    only get a note. Where TFDS lists a shard's record count, that count decides. `records_in`
    estimates the number of records in an uncompressed shard.
    """
    if all(shard.size for shard in shards):
        return
    sets = defaultdict[object, list[Shard]](list)
    for shard in shards:
        if shard.records and not shard.size:
            problem = (
                f"{shard.path} is empty, but dataset_info.json lists {shard.records:,} records."
            )
            yield Diagnostic("empty", shard.path, problem, f"Copy it again, or {PARTIAL_HINT}.")
            continue
        folder, name = os.path.split(shard.path)
        member = (
            None if shard.path in explicit or shard.records is not None else parse_shard_name(name)
        )
        sets[member and (folder, member.stem, member.of)].append(shard)
    for key, members in sets.items():
        if not (empty := [shard.path for shard in members if not shard.size]):
            continue
        filled = [shard for shard in members if shard.size]
        plain = [shard for shard in filled if shard.compression == "none"]
        smallest = min(plain, key=lambda shard: shard.size, default=None)
        problem = f"{join_first(empty)} {'is' if len(empty) == 1 else 'are'} empty"
        if key and filled and (smallest is None or records_in(smallest) > _FEW_RECORDS):
            problem += ", unlike the rest of the set, as after an interrupted download."
            yield Diagnostic("empty", empty[0], problem, f"Copy the set again, or {PARTIAL_HINT}.")
        else:
            yield Diagnostic("note", empty[0], f"{problem}.")
