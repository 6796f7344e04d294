"""Checks that sets of shards named `-of-N` are whole."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from shardline_loader.shards import Shard

from .diagnostics import PARTIAL, Notice, some
from .shard_names import Member, member_of

_Key: TypeAlias = tuple[str, str]  # a set's stem and its "-of-N"
_FEW_RECORDS = 4


class FolderMatch(NamedTuple):
    """What one path, pattern or prefix matches in one folder."""

    folder: str
    entries: Collection[str]  # all names in the folder
    names: list[str]
    would_match: Callable[[str], object]


def check_sets(selections: list[FolderMatch], paths: Iterable[str]) -> Iterator[Notice]:
    """`paths` are all of the dataset's shards, since a set may be spread over several folders."""
    spread = _spread_sets(paths) if len(selections) > 1 else {}
    for selection in selections:
        sets, counts = _sets(selection.names), defaultdict[str, list[str]](list)
        for stem, of in sets:
            counts[stem].append(of)
        for (stem, of), members in sets.items():
            if len(counts[stem]) > 1 and of == counts[stem][0]:
                yield _several_sets(selection.folder, stem, counts[stem])
            elsewhere = spread.get((stem, of), set())
            yield from _repeated(selection.folder, members)
            yield from _missing(selection, members, elsewhere)


def _sets(names: Iterable[str]) -> dict[_Key, list[Member]]:
    sets = defaultdict(list)
    for member in filter(None, map(member_of, names)):
        sets[member.stem, member.of].append(member)
    return sets


def _repeated(folder: str, members: list[Member]) -> Iterator[Notice]:
    """A suffix may differ from shard to shard, but a number that repeats shows a second set."""
    first: dict[int, Member] = {}
    for member in members:
        if (other := first.setdefault(member.number, member)) != member:
            names = [f"{m.stem}{m.digits}{m.of}{m.suffix}" for m in (other, member)]
            yield Notice(
                "ambiguous",
                os.path.join(folder, f"{member.stem}*{member.of}*"),
                f"{folder} holds several sets of the same name and count: {some(names)}.",
                "Remove the older set, or give a pattern for each set to read.",
            )
            return


def _spread_sets(paths: Iterable[str]) -> dict[_Key, set[int]]:
    """The numbers of each set whose folders have no number in common."""
    numbers = defaultdict[_Key, list[int]](list)
    for member in filter(None, map(member_of, map(os.path.basename, paths))):
        numbers[member.stem, member.of].append(member.number)
    return {key: set(found) for key, found in numbers.items() if len(set(found)) == len(found)}


def _several_sets(folder: str, stem: str, counts: list[str]) -> Notice:
    options = [f"{stem}*{of}*" for of in counts]
    return Notice(
        "ambiguous",
        os.path.join(folder, f"{stem}*"),
        f"{folder} holds several sets of the same name: {some(options)}.",
        f"Remove the older set, or name one, as '{os.path.join(folder, options[-1])}'.",
    )


def _missing(
    selection: FolderMatch, members: list[Member], elsewhere: set[int]
) -> Iterator[Notice]:
    stem, _, of, suffix, _, total = members[0]
    taken = {member.number for member in members} | elsewhere
    if len(taken) == total and not {0, total} <= taken:
        return
    # A set is numbered from 0 or from 1. Without its first or last shard, it could be either.
    beside = _sets(selection.entries)[stem, of]
    ends = {0, total} & (taken | {member.number for member in beside})
    numbers = sorted({*range(1, total), *(ends or {0, total})} - taken)
    width = min(len(member.digits) for member in members)
    names = {number: f"{stem}{number:0{width}}{of}{suffix}" for number in numbers}
    names = {number: name for number, name in names.items() if selection.would_match(name)}
    if not ends and 0 in names and total in names:
        names[0] += f" (or {names.pop(total)}, if they are numbered from 1)"
    if names:
        path = os.path.join(selection.folder, f"{stem}*{of}{suffix}")
        yield Notice(
            "missing",
            path,
            f"{path} is not one whole set: it lacks {len(names):,} of its {total:,} shards, "
            f"{some(list(names.values()))}.",
            f"Copy the rest, list the files to read, or {PARTIAL}.",
        )


def check_empty(
    shards: list[Shard], listed: Collection[str], records_in: Callable[[Shard], int]
) -> Iterator[Notice]:
    """Notes each shard of 0 bytes. In a set, it is an error unless a writer could have left it.

    Writers leave empty shards when there are few records to share out, and only plain ones: a
    compressed shard has a header. Shards that the user `listed`, or whose records TFDS has
    counted, are not judged. `records_in` estimates the number of records in a plain shard.
    """
    if all(shard.size for shard in shards):
        return
    sets = defaultdict[object, list[Shard]](list)
    for shard in shards:
        if shard.records and not shard.size:
            problem = (
                f"{shard.path} is empty, but dataset_info.json lists {shard.records:,} records."
            )
            yield Notice("empty", shard.path, problem, f"Copy it again, or {PARTIAL}.")
            continue
        folder, name = os.path.split(shard.path)
        member = None if shard.path in listed or shard.records is not None else member_of(name)
        sets[member and (folder, member.stem, member.of)].append(shard)
    for key, members in sets.items():
        if not (empty := [shard.path for shard in members if not shard.size]):
            continue
        filled = [shard for shard in members if shard.size]
        plain = [shard for shard in filled if shard.compression == "none"]
        smallest = min(plain, key=lambda shard: shard.size, default=None)
        problem = f"{some(empty)} {'is' if len(empty) == 1 else 'are'} empty"
        if key and filled and (smallest is None or records_in(smallest) > _FEW_RECORDS):
            problem += ", unlike the rest of the set, as after an interrupted download."
            yield Notice("empty", empty[0], problem, f"Copy the set again, or {PARTIAL}.")
        else:
            yield Notice("note", empty[0], f"{problem}.")
